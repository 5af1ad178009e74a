"""Writes JSON in pieces. All at once, an array would take ten times its memory on the way."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

Pieces = Callable[[], Iterable[bytes | memoryview]]  # gives the same bytes each time

PIECE = 1 << 13  # values
_CHARACTERS_A_VALUE = 16
_OBJECT_BYTES = 64


def count_values(value: Any) -> int:
    """A measure of how long its JSON is, so an empty array and a long string count too."""
    if isinstance(value, np.ndarray):
        if value.dtype.hasobject and value.size:
            return sum(map(count_values, value.flat))
        return value.size or math.prod(value.shape[: value.shape.index(0)])
    if isinstance(value, dict | list | tuple):
        return 1 + sum(map(count_values, value.values() if isinstance(value, dict) else value))
    return 1 + len(value) // _CHARACTERS_A_VALUE if isinstance(value, str) else 1


def memory_of(value: Any) -> int:
    """Roughly, in bytes."""
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.nbytes
    return sum(map(memory_of, value.values())) if isinstance(value, dict) else _OBJECT_BYTES * count_values(value)


def json_pieces(value: Any, dump: Callable[[Any], bytes]) -> Iterator[bytes]:
    """Together they are `dump(value)`, which is given only a little at a time."""
    divisible = isinstance(value, dict | list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)
    if not divisible or (count := count_values(value)) <= PIECE:
        yield dump(value)
    elif isinstance(value, dict):
        for position, (key, item) in enumerate(value.items()):
            yield (b"," if position else b"{") + dump(str(key)) + b":"
            yield from json_pieces(item, dump)
        yield b"}"
    else:
        yield b"["
        yield from _rows(value, count, dump)
        yield b"]"


def _rows(rows: Any, count: int, dump: Callable[[Any], bytes]) -> Iterator[bytes]:
    if count <= PIECE:
        yield dump(rows)[1:-1]
    elif len(rows) == 1:
        yield from json_pieces(rows[0], dump)
    else:
        step = max(1, len(rows) * PIECE // count)
        for start in range(0, len(rows), step):
            yield b"," if start else b""
            yield from _rows(part := rows[start : start + step], count_values(part), dump)
