"""Small codes packed into words along an axis, lowest bits first."""

import numpy as np

from ...errors import OperandError
from ...graph.dtypes import INT64, Array, DType
from ...graph.fields import Axis, Count
from ...graph.shapes import Shape, ceil_div, normalize_axis, replace
from ...graph.value import Value
from ..base import Operator
from ..movement.selection import only_integer

UINT8 = np.dtype(np.uint8)


class Packing(Operator, abstract=True):
    """Each `group` of codes is stored as the number that has them as its digits."""

    axis: Axis = -1
    radix: Count
    group: Count = 1

    @property
    def width(self) -> int:
        return int(self.radix**self.group - 1).bit_length()

    @property
    def places(self) -> Array:
        return np.array([self.radix**place for place in range(self.group)], INT64)

    def words_for(self, count: int, word: DType) -> int:
        return ceil_div(ceil_div(count, self.group) * self.width, 8 * word.itemsize)

    def check(self, codes: DType, word: DType) -> None:
        if codes != UINT8 or word not in (UINT8, np.uint32):
            raise OperandError("codes must be uint8, and words uint8 or uint32")
        if not (2 <= self.radix <= 256 and 0 < self.group < 64 and self.radix**self.group < 1 << 63):
            raise OperandError(f"groups of {self.group} codes below {self.radix} cannot be packed")


def _padded(rows: Array, length: int) -> Array:
    return np.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, length - rows.shape[-1])])


class Pack(Packing):
    word: DType

    def output_dtypes(self, codes: DType) -> list[DType]:
        self.check(codes, self.word)
        return [self.word]

    def output_shapes(self, codes: Value) -> list[Shape]:
        axis = normalize_axis(self.axis, codes.rank)
        return [replace(codes.shape, axis, self.words_for(codes.shape[axis], self.word))]

    def compute(self, codes: Array) -> list[Array]:
        rows = np.moveaxis(codes, self.axis, -1)
        *batch, count = rows.shape
        groups = ceil_div(count, self.group)
        numbers = _padded(rows, groups * self.group).reshape(*batch, groups, self.group) @ self.places
        bits = (numbers[..., None] >> np.arange(self.width) & 1).reshape(*batch, groups * self.width)
        data = _padded(np.packbits(bits, -1, "little"), self.words_for(count, self.word) * self.word.itemsize)
        return [np.moveaxis(np.ascontiguousarray(data).view(self.word), -1, self.axis)]


class Unpack(Packing):
    shape_inputs = (1,)

    def output_dtypes(self, word: DType, count: DType) -> list[DType]:
        self.check(UINT8, word)
        return [UINT8]

    def output_shapes(self, words: Value, given: Value) -> list[Shape]:
        axis, count = normalize_axis(self.axis, words.rank), only_integer(given, "the count")
        if words.shape[axis] != self.words_for(count, words.dtype):
            raise OperandError(f"{count} codes take {self.words_for(count, words.dtype)} words")
        return [replace(words.shape, axis, count)]

    def compute(self, words: Array, count: Array) -> list[Array]:
        rows, groups = np.ascontiguousarray(np.moveaxis(words, self.axis, -1)), ceil_div(count.item(), self.group)
        bits = np.unpackbits(rows.view(UINT8), -1, groups * self.width, "little")
        numbers = bits.reshape(*rows.shape[:-1], groups, self.width) @ (1 << np.arange(self.width))
        codes = (numbers[..., None] // self.places % self.radix).reshape(*rows.shape[:-1], groups * self.group)
        return [np.moveaxis(codes[..., : count.item()], -1, self.axis)]
