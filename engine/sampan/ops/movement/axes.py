"""Views that are defined for any rank."""

import math
from typing import Any

import numpy as np

from ...errors import OperandError
from ...graph.dtypes import INT64, Array
from ...graph.fields import Axis, Rank, Unsaved
from ...graph.lod import Lod
from ...graph.shapes import Shape, broadcast, normalize_axis, replace
from ...graph.tracing import minimum
from ...graph.value import Value
from ..base import Operator
from ..flow import Flow
from ..steps import Steps
from .views import Split, Transpose, View


class MergeAxes(View):
    """Makes one axis of those from `first` to `last`."""

    first: Axis = 0
    last: Axis = -1

    def output_shapes(self, data: Value) -> list[Shape]:
        shape = data.shape or (1,)
        first, last = normalize_axis(self.first, len(shape)), normalize_axis(self.last, len(shape))
        if first > last:
            raise OperandError(f"there are no axes from {self.first} to {self.last}")
        return [(*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :])]


class SwapLastAxes(Transpose):
    """Transposes each matrix of a batch. A vector stays as it is."""

    permutation: Unsaved[None] = None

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
    def output_shapes(self, data: Value) -> list[Shape]:
        return [data.shape]

    def keeps_rows(self, data: Value) -> bool:
        return False


class EndOfAxis(Operator):
    """Cuts an axis down to its first or last entry, unless it is the batch's or the channels'.

    `axis` counts among the axes that all operands have once their rows are broadcast. Only the first operand is read.
    """

    axis: Axis = 1
    last: bool = False
    least_rank: Rank = 0

    def _own_axis(self, data: Value, *peers: Value) -> int | None:
        rows = broadcast(*[value.shape[:-1] for value in (data, *peers)])
        rank = max(len(rows) + 1, self.least_rank)
        axis = normalize_axis(self.axis, rank)
        own = axis - (rank - data.rank)
        return own if 0 < axis < rank - 1 and own >= 0 else None

    def output_shapes(self, data: Value, *peers: Value) -> list[Shape]:
        axis = self._own_axis(data, *peers)
        return [data.shape if axis is None else replace(data.shape, axis, minimum(data.shape[axis], 1))]

    def output_lods(self, shapes: list[Shape], data: Value, *peers: Value) -> list[Lod]:
        return [() if self._own_axis(data, *peers) == 0 else data.lod]

    def axis_flow(self, outs: list[Value], data: Value, *peers: Value) -> Flow:
        axes, axis = tuple(range(data.rank)), self._own_axis(data, *peers)
        cuts: Any = {} if axis is None else {axis: (data.shape[axis] - 1 if self.last else 0, 1)}
        return Flow([axes, *[None] * len(peers)], [axes], cuts=cuts)

    def emit(self, steps: Steps, outs: list[Value], data: Value, *peers: Value) -> list[Value]:
        axis = self._own_axis(data, *peers)
        return [data if axis is None else data.sliced(axis, data.shape[axis] - 1 if self.last else 0, 1)]

    def compute(self, data: Array, *peers: Array) -> list[Array]:
        axis = self._own_axis(*map(Value.of, (data, *peers)))
        end = slice(-1, None) if self.last else slice(1)
        return [data if axis is None else data[(*[slice(None)] * axis, end)]]


class LastRow(Operator):
    """Cuts every axis but the last down to its last entry."""

    def output_shapes(self, data: Value) -> list[Shape]:
        return [(*[minimum(size, 1) for size in data.shape[:-1]], *data.shape[-1:])]

    def keeps_rows(self, data: Value) -> bool:
        return False

    def emit(self, steps: Steps, outs: list[Value], data: Value) -> list[Value]:
        for axis in range(data.rank - 1):
            data = data.sliced(axis, data.shape[axis] - 1, 1)
        return [data]

    def compute(self, data: Array) -> list[Array]:
        index: list[Any] = [slice(-1, None)] * (data.ndim - 1)
        return [data[(*index, ...)]]
