"""Reads a request's JSON in little more memory than its text.

As Python objects, JSON takes up to 30 times its length. So its values are counted first. Where they are too many, the
long arrays that hold tensors stay text, to be read in pieces, and what is left must be few.
"""

import math
import re
import secrets
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from pydantic_core import from_json

from ...errors import InputError

MOST_CONTAINERS = 1 << 16  # objects, keys and arrays
MOST_VALUES = 1 << 20
EXPANSION = 6  # about how much more than its text a tensor can take: the masked copy, and 8 bytes for "1,"
MOST_AXES = 32
PIECE = 1 << 16  # bytes of text; too few to hold too many parts
SHORTEST_LONG_ARRAY = 1024  # bytes of text

_NOT_STRUCTURE = bytes(set(range(256)) - set(b"[,]"))
_IRREGULAR = "the rows of a nested array must all have one shape"


class TooLarge(InputError):
    """The request is well formed, as far as it was read, but would take too much memory."""


class LongArray:
    """An array that is still text. `masked` is the whole text, as from `_without_strings`."""

    def __init__(self, text: bytes, masked: bytearray, start: int, end: int) -> None:
        self._text, self._masked, self._start, self._end = text, masked, start, end

    def holds(self, characters: bytes) -> bool:
        """Whether any of these is in it, outside the content of its strings."""
        return any(self._masked.find(character, self._start, self._end) >= 0 for character in characters)

    @cached_property
    def shape(self) -> list[int]:
        """Read from the brackets and commas alone. Only `pieces` finds whether each place holds a value."""
        outline = bytearray()
        for start, end in self._cuts():
            outline += self._masked[start : end + (end < self._end)].translate(None, _NOT_STRUCTURE)
        head = outline[: MOST_AXES + 1]
        if (rank := len(head) - len(head.lstrip(b"["))) > MOST_AXES:
            raise InputError(f"an array must have at most {MOST_AXES} axes")
        sizes, row_length, view = list[int](), 0, memoryview(outline)
        for axis in reversed(range(rank)):
            # The first array along this axis must be its first row and a comma over and over, less the last comma.
            first, period = axis + 1, row_length + 1
            last = outline.find(b"]" * (rank - axis)) + rank - axis - 1
            size, rest = divmod(last + 1 - first, period)
            repeats = outline.startswith(view[first + period : last], first)
            if rest or size < 1 or not repeats or (size > 1 and outline[first + row_length] != ord(",")):
                raise InputError(_IRREGULAR)
            sizes.insert(0, size)
            row_length = last + 1 - axis
        if row_length != len(outline):
            raise InputError(_IRREGULAR)
        if sizes[-1] == 1 and not next(self._values(rank)):
            sizes[-1] = 0
        return sizes

    def pieces(self) -> Iterator[list[Any]]:
        """The values in order, a few thousand at a time. They are never more than the shape holds."""
        missing = math.prod(self.shape)
        if not missing and not any(
            self._masked[start:end].translate(None, b"[,] \t\r\n") for start, end in self._cuts()
        ):
            return  # without making millions of empty lists
        for values in self._values(len(self.shape)):
            if (missing := missing - len(values)) < 0:
                break
            yield values
        if missing:
            raise InputError(_IRREGULAR)

    def _cuts(self) -> Iterator[tuple[int, int]]:
        """The spans between some of the commas."""
        start = self._start
        while (end := self._masked.find(b",", start + PIECE, self._end)) >= 0:
            yield start, end
            start = end + 1
        yield start, self._end

    def _values(self, rank: int) -> Iterator[list[Any]]:
        """Each span is made whole JSON, with the brackets that are open at its two ends."""
        depth = 0
        for start, end in self._cuts():
            opening = b"[" * depth
            depth += self._masked.count(b"[", start, end) - self._masked.count(b"]", start, end)
            values = _parsed(opening + self._text[start:end] + b"]" * depth, whole=False)
            for _ in range(rank - 1):
                if set(map(type, values)) != {list}:
                    raise InputError(_IRREGULAR)
                values = list(chain.from_iterable(values))
            yield values


def read_json(text: bytes, long_key: str | None = None) -> Any:
    """If the text has too many parts, long arrays under `long_key` come as LongArray. "" stands for any key or none."""
    text = text.removeprefix(BOM_UTF8)
    if len(text) <= PIECE or _are_few([memoryview(text)]):  # even with the signs in its strings
        return _parsed(text)
    masked = _without_strings(text)
    return _parsed(text) if _are_few([memoryview(masked)]) else _with_long_arrays(text, masked, long_key)


def _with_long_arrays(text: bytes, masked: bytearray, long_key: str | None) -> Any:
    """Each is swapped for a name that no client can know, while the rest is parsed."""
    spans = [] if long_key is None else list(_long_arrays(text, masked, long_key))
    bounds = [0, *chain.from_iterable(spans), len(text)]
    gaps = list(zip(bounds[::2], bounds[1::2], strict=True))
    if not _are_few(memoryview(masked)[start:end] for start, end in gaps):
        limits = f"{MOST_CONTAINERS:,} objects, keys and arrays, and {MOST_VALUES:,} values"
        raise TooLarge(f"The JSON has too many parts. Apart from the data of its tensors, the limits are {limits}.")
    arrays = {secrets.token_hex(): LongArray(text, masked, *span) for span in spans}
    parts: list[bytes | memoryview] = []
    for name, (start, end) in zip([*arrays, ""], gaps, strict=True):
        parts += memoryview(text)[start:end], f'"{name}"'.encode() if name else b""
    return _restored(_parsed(b"".join(parts), whole=not arrays), arrays)


def _parsed(text: bytes, whole: bool = True) -> Any:
    try:
        return from_json(text)
    except ValueError as error:
        cause = str(error) if whole else str(error).partition(" at line ")[0]  # a place in a part would mislead
        raise InputError(f"The request is not valid JSON: {cause}.") from None


def _without_strings(text: bytes) -> bytearray:
    """The text with zeros for each string, all but its closing quote, so that a search finds only JSON's own signs."""
    masked = bytearray(text.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in text else text)
    characters, in_string = np.frombuffer(masked, np.uint8), False
    for start in range(0, len(masked), PIECE):
        if in_string or masked.find(b'"', start, start + PIECE) >= 0:
            piece = characters[start : start + PIECE]
            inside = np.logical_xor.accumulate(piece == ord('"')) ^ in_string
            piece[inside] = 0
            in_string = inside[-1]
    return masked


def _are_few(spans: Iterable[memoryview]) -> bool:
    containers = values = 0
    for span in spans:
        for start in range(0, len(span), PIECE):
            piece = np.frombuffer(span[start : start + PIECE], np.uint8)  # NumPy counts faster than bytes do
            containers += sum(int(np.count_nonzero(piece == sign)) for sign in b"{[:")
            values += int(np.count_nonzero(piece == ord(",")))
            if containers > MOST_CONTAINERS or values > MOST_VALUES:
                return False
    return True


def _long_arrays(text: bytes, masked: bytearray, key: str) -> Iterator[tuple[int, int]]:
    array = rb"\s*(\[[^:{}]{%d,}\])" % SHORTEST_LONG_ARRAY  # one that holds no object ends before the next key
    if whole := re.match(array, masked):
        found = [] if key else [whole]
    else:
        ending = f'"{key}'.encode() if key else b""
        found = [match for match in re.finditer(rb'"\s*:' + array, masked) if text.endswith(ending, 0, match.start())]
    for start, end in (match.span(1) for match in found):
        if masked.count(b"[", start, end) == masked.count(b"]", start, end):
            yield start, end


def _restored(value: Any, arrays: dict[str, LongArray]) -> Any:
    if isinstance(value, dict):
        return {key: _restored(item, arrays) for key, item in value.items()}
    if isinstance(value, list):
        return [_restored(item, arrays) for item in value]
    return arrays.get(value, value)
