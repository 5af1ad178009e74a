"""Operators that show the same elements another way. They leave no step, unless a reshape has to copy."""

import math
from typing import Any, ClassVar

import numpy as np

from ...errors import OperandError
from ...graph.dtypes import Array, DType
from ...graph.fields import Axis
from ...graph.limits import MOST_RANK
from ...graph.shapes import Shape, broadcast, ceil_div, normalize_axes, normalize_axis, replace, show
from ...graph.tracing import lift, maximum, minimum
from ...graph.value import Value
from ..base import Operator
from ..flow import Flow, along, broadcasting, from_end
from ..steps import Steps


class View(Operator, abstract=True):
    """Keeps the order of the elements and changes only the shape."""

    moves_elements = True

    def emit(self, steps: Steps, outs: list[Value], data: Value, *_: Value | None) -> list[Value]:
        return [steps.reshaped(data, outs[0].shape)]

    def compute(self, data: Array, *others: Array | None) -> list[Array]:
        return [data.reshape(self.shape_for(data, *others))]


class Identity(Operator):
    moves_elements = True

    def axis_flow(self, outs: list[Value], *inputs: Value) -> Flow:
        return broadcasting(outs, *inputs)

    def emit(self, steps: Steps, outs: list[Value], data: Value) -> list[Value]:
        return [data]

    def compute(self, data: Array) -> list[Array]:
        return [data]


class Reshape(View):
    """Gives its input another shape; -1 takes the rest, and 0 keeps the input's size unless `allow_zero`."""

    shape_inputs = (1,)
    allow_zero: bool = False

    def output_shapes(self, data: Value, target: Value) -> list[Shape]:
        sizes = target.ints
        if not self.allow_zero:
            sizes = [data.shape[axis] if axis < data.rank and size == 0 else size for axis, size in enumerate(sizes)]
        unknown = [axis for axis, size in enumerate(sizes) if size < 0]
        if len(unknown) == 1 and sizes[unknown[0]] == -1:
            rest = math.prod(replace(tuple(sizes), unknown[0]))
            sizes[unknown.pop()] = data.size // rest if rest != 0 else 0
        if unknown or math.prod(sizes) != data.size:
            raise OperandError(f"{show(data.shape)} cannot be reshaped to {show(target.ints)}")
        return [tuple(sizes)]


class Flatten(View):
    """Makes a matrix whose rows are the axes before `axis`."""

    axis: Axis = 1

    def output_shapes(self, data: Value) -> list[Shape]:
        axis = data.rank if self.axis == data.rank else normalize_axis(self.axis, data.rank)
        return [(math.prod(data.shape[:axis]), math.prod(data.shape[axis:]))]


class Squeeze(View):
    """Removes the given axes of size 1, or all of them."""

    shape_inputs = (1,)

    def output_shapes(self, data: Value, axes: Value | None = None) -> list[Shape]:
        if axes is None:
            return [tuple(size for size in data.shape if size != 1)]
        removed = normalize_axes(axes.ints, data.rank)
        if any(data.shape[axis] != 1 for axis in removed):
            raise OperandError(f"the axes {show(removed)} of {show(data.shape)} must have size 1")
        return [tuple(size for axis, size in enumerate(data.shape) if axis not in removed)]


class Unsqueeze(View):
    shape_inputs = (1,)

    def output_shapes(self, data: Value, axes: Value) -> list[Shape]:
        rank, sizes = data.rank + axes.size, iter(data.shape)
        added = normalize_axes(axes.ints, rank)
        return [tuple(1 if axis in added else next(sizes) for axis in range(rank))]


class AlignAxes(View):
    """Appends axes of size 1, so that the input broadcasts against `other` from `axis` on."""

    axis: Axis = 1

    def output_shapes(self, data: Value, other: Value) -> list[Shape]:
        return [data.shape + (1,) * min(other.rank - self.axis - data.rank, MOST_RANK + 1)]


class Transpose(Operator):
    """Permutes the axes, or reverses them."""

    moves_elements = True
    permutation: tuple[int, ...] | None = None

    def axes(self, rank: int) -> tuple[int, ...]:
        if self.permutation is None:
            return tuple(reversed(range(rank)))
        if len(self.permutation) != rank:
            raise OperandError(f"the permutation {show(self.permutation)} does not suit a tensor of rank {rank}")
        return normalize_axes(self.permutation, rank)

    def output_shapes(self, data: Value) -> list[Shape]:
        return [tuple(data.shape[axis] for axis in self.axes(data.rank))]

    def keeps_rows(self, data: Value) -> bool:
        return self.axes(data.rank)[0] == 0

    def axis_flow(self, outs: list[Value], data: Value) -> Flow:
        return Flow([tuple(range(data.rank))], [self.axes(data.rank)])

    def emit(self, steps: Steps, outs: list[Value], data: Value) -> list[Value]:
        return [data.transposed(self.axes(data.rank))]

    def compute(self, data: Array) -> list[Array]:
        return [data.transpose(self.axes(data.ndim))]


class Expand(Operator):
    shape_inputs = (1,)
    unbounded_size = True
    moves_elements = True

    def output_shapes(self, data: Value, target: Value) -> list[Shape]:
        return [broadcast(data.shape, tuple(target.ints))]

    def axis_flow(self, outs: list[Value], data: Value, target: Value) -> Flow:
        return Flow([from_end(data), None], [from_end(outs[0])])

    def emit(self, steps: Steps, outs: list[Value], data: Value, target: Value) -> list[Value]:
        return [data.expanded(outs[0].shape)]

    def compute(self, data: Array, target: Array) -> list[Array]:
        return [np.broadcast_to(data, self.shape_for(data, target))]


class Slice(Operator):
    """Takes starts, ends, and optional axes and steps. Bounds count from the end if negative, and are clamped."""

    shape_inputs = (1, 2, 3, 4)
    moves_elements = True
    BEYOND_ANY_SIZE: ClassVar[int] = 1 << 62

    def ranges(
        self, data: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
    ) -> list[tuple[int, int, int, int]]:
        """Each sliced axis with its start, count and step."""
        chosen = normalize_axes(axes.ints if axes else range(starts.size), data.rank)
        strides = list(map(int, steps.ints)) if steps else [1] * len(chosen)
        if not len(chosen) == starts.size == ends.size == len(strides):
            raise OperandError("the starts, ends, axes and steps must be equally many")
        ranges = []
        for axis, start, end, step in zip(chosen, starts.ints, ends.ints, strides, strict=True):
            if step == 0:
                raise OperandError("a slice's step must not be 0")
            first, count = self._range(data.shape[axis], start, end, step)
            ranges.append((axis, first, count, step if count > 1 else 1))
        return ranges

    def _range(self, size: int, start: int, end: int, step: int) -> tuple[int, int]:
        if step < 0:
            first = lift(_clamp, start, size, 0, size - 1)
            return first, maximum(ceil_div(first - lift(_clamp, end, size, -1, size - 1), -step), 0) if size else 0
        first, last = self._forward_bound(start, size), self._forward_bound(end, size)
        return first, ceil_div(last - first, step) if last >= first else 0

    def _forward_bound(self, bound: int, size: int) -> int:
        """Guards, where `_clamp` would not: a result that stays a plain sum lets later sizes cancel."""
        if bound < 0:
            return bound + size if bound + size >= 0 else 0
        return size if bound >= self.BEYOND_ANY_SIZE or bound > size else bound

    def output_shapes(
        self, data: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
    ) -> list[Shape]:
        shape = list(data.shape)
        for axis, _, count, _ in self.ranges(data, starts, ends, axes, steps):
            shape[axis] = count
        return [tuple(shape)]

    def keeps_rows(self, data: Value, *bounds: Value) -> bool:
        return all(axis != 0 or step > 0 for axis, _, _, step in self.ranges(data, *bounds))

    def axis_flow(self, outs: list[Value], data: Value, *bounds: Value) -> Flow:
        axes, ranges = tuple(range(data.rank)), self.ranges(data, *bounds)
        return Flow(
            [axes, *[None] * len(bounds)], [axes], cuts={axis: (start, step) for axis, start, _, step in ranges}
        )

    def emit(self, steps: Steps, outs: list[Value], data: Value, *bounds: Value) -> list[Value]:
        for axis, start, count, step in self.ranges(data, *bounds):
            data = data.sliced(axis, start, count, step)
        return [data]

    def compute(self, data: Array, *bounds: Array) -> list[Array]:
        index: list[Any] = [slice(None)] * data.ndim
        operands = [bound if bound is None else Value.of(bound) for bound in bounds]
        for axis, start, count, step in self.ranges(Value.of(data), *operands):
            end = start + count * step
            index[axis] = slice(start, end if end >= 0 else None, step) if count else slice(0)
        return [data[(*index, ...)]]


def _clamp(bound: int, size: int, low: int, high: int) -> int:
    return max(low, min(bound + size if bound < 0 else bound, high))


class Split(Operator):
    """Cuts an axis into the given sizes, or into equal parts of which the last may be smaller."""

    shape_inputs = (1,)
    long_shape_inputs = True
    moves_elements = True
    axis: Axis = 0

    def sizes(self, data: Value, given: Value | None) -> list[int]:
        length, parts = data.shape[normalize_axis(self.axis, data.rank)], len(self.outputs)
        if given is None and length % parts == 0:
            return [length // parts] * parts
        if given is None:
            size = ceil_div(length, parts)
            return [maximum(minimum(size, length - part * size), 0) for part in range(parts)]
        if len(given.ints) != parts or sum(given.ints) != length:
            raise OperandError(f"an axis of {length} cannot be split into {parts} parts of {show(given.ints)}")
        return given.ints

    def output_dtypes(self, data: DType, given: DType | None = None) -> list[DType]:
        return [data] * max(1, len(self.outputs))

    def output_shapes(self, data: Value, given: Value | None = None) -> list[Shape]:
        return [replace(data.shape, self.axis % data.rank, size) for size in self.sizes(data, given)]

    def axis_flow(self, outs: list[Value], data: Value, given: Value | None = None) -> Flow:
        return along([self.axis], outs, data)

    def emit(self, steps: Steps, outs: list[Value], data: Value, given: Value | None = None) -> list[Value]:
        parts, start = [], 0
        for size in self.sizes(data, given):
            parts.append(data.sliced(self.axis % data.rank, start, size))
            start = start + size
        return parts

    def compute(self, data: Array, given: Array | None = None) -> list[Array]:
        sizes = self.sizes(Value.of(data), None if given is None else Value.of(given))
        return np.split(data, np.cumsum(sizes[:-1], dtype=np.int64), self.axis)
