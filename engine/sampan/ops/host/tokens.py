"""The text operators that converters of scikit-learn take from ONNX Runtime's own domain."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...errors import OperandError
from ...graph.dtypes import INT32, STRING, Array, DType, dtype_name
from ...graph.fields import Count
from ...graph.shapes import show
from ..base import Host, Operator
from .strings import StringOperator, compile_pattern, each, utf8

START_MARK, END_MARK = "\x02", "\x03"
WORD = 0xFFFFFFFF


class Tokenizer(StringOperator):
    """Gives each text's tokens along a new last axis: the matches of `pattern`, or what lies between `separators`."""

    data_dependent = True
    pattern: str = ""
    separators: tuple[str, ...] = ()  # patterns too. An empty one stands for every character.
    least_length: Count = 1
    marks: bool = False
    filler: str = ""

    def compiled(self) -> list[Any]:
        return [compile_pattern(text, longest=True) for text in (self.pattern, *self.separators) if text]

    def evaluate(self, host: Host, arrays: Sequence[Array]) -> list[Array]:
        [data], patterns = arrays, self.compiled()
        if data.ndim not in (1, 2):
            raise OperandError(f"it takes one or two axes, not {show(data.shape)}")
        rows = [self._tokens(text, patterns) for text in data.ravel()]
        if self.marks and any(rows):
            rows = [[START_MARK, *row, END_MARK] for row in rows]
        width = max(map(len, rows), default=0)
        host.check_memory(len(rows) * width * STRING.itemsize)
        return [
            np.array([row + [self.filler] * (width - len(row)) for row in rows], STRING).reshape(*data.shape, width)
        ]

    def _tokens(self, text: str, patterns: list[Any]) -> list[str]:
        if not patterns:
            return list(text)
        tokens = [utf8(text)]
        for pattern in patterns:
            find = _matches if self.pattern else _gaps
            tokens = [part for token in tokens for part in find(pattern, token)]
        texts = (token.decode(errors="replace") for token in tokens)
        return [token for token in texts if len(token) >= max(1, self.least_length)]


def _matches(pattern: Any, text: bytes) -> Iterator[bytes]:
    return (match.group() for match in pattern.finditer(text))


def _gaps(pattern: Any, text: bytes) -> Iterator[bytes]:
    start = 0
    for match in pattern.finditer(text):
        yield text[start : match.start()]
        start = match.end()
    yield text[start:]


class MurmurHash3(Operator):
    """The 32-bit hash of each string's UTF-8, or of each number's bytes."""

    seed: int = 0
    unsigned: bool = True

    def output_dtypes(self, dtype: DType) -> list[DType]:
        if dtype != STRING and (dtype.kind not in "iuf" or dtype.itemsize < 4):
            raise OperandError(f"it takes strings and numbers of 32 or 64 bits, not {dtype_name(dtype)}")
        return [np.dtype(np.uint32) if self.unsigned else INT32]

    def compute(self, data: Array) -> list[Array]:
        keys = each(utf8, data, STRING) if data.dtype == STRING else data.copy().view(f"V{data.itemsize}")
        return [each(self._hash, keys, np.dtype(np.uint32)).view(self.output_dtypes(data.dtype)[0])]

    def _hash(self, key: bytes) -> int:
        state = self.seed & WORD
        for start in range(0, len(key), 4):
            state ^= _rotated(int.from_bytes(key[start : start + 4], "little") * 0xCC9E2D51, 15) * 0x1B873593 & WORD
            if start + 4 <= len(key):
                state = _rotated(state, 13) * 5 + 0xE6546B64 & WORD
        state ^= len(key)
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
            state = (state ^ state >> shift) * factor & WORD
        return state


def _rotated(number: int, bits: int) -> int:
    return (number << bits | (number & WORD) >> 32 - bits) & WORD
