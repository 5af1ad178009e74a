"""Views that are defined for any rank."""

import math

import numpy as np

from ..errors import OperandError
from ..graph.dtypes import INT64
from ..graph.shapes import Shape, normalize_axis
from ..graph.value import Value
from .views import Split, Transpose, View


class MergeAxes(View):
    """Makes one axis of those from `first` to `last`."""

    first: int = 0
    last: int = -1

    def output_shapes(self, data: Value) -> list[Shape]:
        shape = data.shape or (1,)
        first, last = normalize_axis(self.first, len(shape)), normalize_axis(self.last, len(shape))
        if first > last:
            raise OperandError(f"there are no axes from {self.first} to {self.last}")
        return [(*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :])]


class SwapLastAxes(Transpose):
    """Transposes each matrix of a batch. A vector stays as it is."""

    def axes(self, rank: int) -> tuple[int, ...]:
        return (*range(rank - 2), rank - 1, rank - 2) if rank > 1 else tuple(range(rank))


class DropUnitAxes(View):
    """Removes those of the given axes that have size 1. Without any given, it removes all such axes."""

    shape_inputs = (1,)

    def output_shapes(self, data: Value, axes: Value) -> list[Shape]:
        chosen = [normalize_axis(axis, max(data.rank, 1)) for axis in axes.ints] or range(data.rank)
        return [tuple(size for axis, size in enumerate(data.shape) if axis not in chosen or size != 1)]


class InsertAxes(View):
    """Inserts axes of size 1 one after the other, so that each position counts the earlier ones."""

    shape_inputs = (1,)

    def output_shapes(self, data: Value, axes: Value) -> list[Shape]:
        shape = list(data.shape)
        for axis in axes.ints:
            shape.insert(normalize_axis(axis, len(shape) + 1), 1)
        return [tuple(shape)]


class Partition(Split):
    """A split in which one size may be -1, for the rest. Without sizes, the parts must come out equal."""

    def sizes(self, data: Value, given: Value | None) -> list[int]:
        length, parts = data.shape[normalize_axis(self.axis, data.rank)], len(self.outputs)
        sizes = given.ints if given and given.size else [length // parts] * parts
        filled = [length - sum(sizes) - 1 if size == -1 else size for size in sizes]
        return super().sizes(data, Value.of_elements(np.array(filled, object), INT64))


class MatrixAxes(SwapLastAxes):
    """Makes a batch of matrices of a tensor whose rows may come before the batch, and may transpose them."""

    rows_first: bool = False
    transposed: bool = False

    def axes(self, rank: int) -> tuple[int, ...]:
        order = (*range(1, rank - 1), 0, rank - 1) if self.rows_first and rank > 2 else tuple(range(rank))
        return tuple(order[axis] for axis in super().axes(rank)) if self.transposed else order


class WithoutLod(View):
    def keeps_rows(self, data: Value) -> bool:
        return False
