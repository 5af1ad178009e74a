"""Operators that fill or rearrange a tensor in a regular pattern."""

import numpy as np

from ...errors import OperandError
from ...graph.dtypes import BOOL, COMPUTABLE, INT64, STRING, Array, DType
from ...graph.fields import Axis, Positive
from ...graph.shapes import Shape, normalize_axis, replace, show
from ...graph.value import Value
from ..base import Operator
from ..elementwise.maps import Elementwise, Instruction, emit_map
from ..flow import Flow, broadcasting, by_batch, from_end
from ..products.product import split_axis
from ..steps import Steps, dtype_code, prevailing_order, scalar
from .selection import only_integer


def positions(steps: Steps, count: int, later_axes: int = 0) -> Value:
    """0, 1, 2, ..., followed by axes of size 1."""
    out = steps.new(Value((count, *[1] * later_axes), INT64))
    steps.call("range", start=scalar(0, INT64), delta=scalar(1, INT64), out=out, count=count, dtype=dtype_code(INT64))
    return out


class OneHot(Operator):
    """Takes int64 indices, a depth, and the values for off and on. An index out of range turns nothing on."""

    shape_inputs = (1,)
    axis: Axis = -1
    wraps: bool = True  # a negative index counts from the end

    def output_dtypes(self, indices: DType, depth: DType, values: DType) -> list[DType]:
        return [values]

    def output_shapes(self, indices: Value, depth: Value, values: Value) -> list[Shape]:
        if values.shape != (2,):
            raise OperandError("the values must be two, for off and on")
        axis = normalize_axis(self.axis, indices.rank + 1)
        return [(*indices.shape[:axis], only_integer(depth, "the depth"), *indices.shape[axis:])]

    def keeps_rows(self, indices: Value, *_: Value) -> bool:
        return self.axis % (indices.rank + 1) != 0

    def axis_flow(self, outs: list[Value], indices: Value, *_: Value) -> Flow:
        axes, axis = from_end(indices), self.axis % (indices.rank + 1)
        return Flow([axes], [(*axes[:axis], None, *axes[axis:])])

    def has_kernel(self, indices: DType, depth: DType, values: DType) -> bool:
        return values in COMPUTABLE

    def emit(self, steps: Steps, outs: list[Value], indices: Value, depth: Value, values: Value) -> list[Value]:
        axis = self.axis % outs[0].rank
        if self.wraps:
            program = [Instruction("less", (0, 2)), Instruction("add", (0, 1)), Instruction("where", (3, 4, 0))]
            indices = emit_map(steps, indices, [indices, depth.view((), ()), scalar(0, INT64)], program)
        places = positions(steps, outs[0].shape[axis], indices.rank - axis)
        indices = steps.reshaped(indices, replace(outs[0].shape, axis, 1))
        hot = emit_map(steps, Value(outs[0].shape, BOOL), [indices, places], [Instruction("equal", (0, 1))])
        return [Elementwise(function="Where").apply(steps, hot, values.sliced(0, 1, 1), values.sliced(0, 0, 1))]

    def compute(self, indices: Array, depth: Array, values: Array) -> list[Array]:
        wrapped = np.where(self.wraps & (indices < 0), indices + depth.item(), indices)
        hot = wrapped[..., None] == np.arange(depth.item())
        return [np.moveaxis(values[hot.astype(INT64)], -1, self.axis)]


class Trilu(Operator):
    """Keeps a triangle of each matrix, from the diagonal in the second operand on, and zeroes the rest."""

    shape_inputs = (1,)
    upper: bool = True

    def output_shapes(self, data: Value, diagonal: Value) -> list[Shape]:
        only_integer(diagonal, "the diagonal")
        if data.rank < 2:
            raise OperandError("the input must have at least two axes")
        return [data.shape]

    def axis_flow(self, outs: list[Value], data: Value, diagonal: Value) -> Flow:
        return broadcasting(outs, data)._replace(causal=[-2, -1])  # it counts positions, from the start

    def has_kernel(self, data: DType, diagonal: DType) -> bool:
        return data in COMPUTABLE

    def emit(self, steps: Steps, outs: list[Value], data: Value, diagonal: Value) -> list[Value]:
        rows, columns = data.shape[-2:]
        # Each diagonal is kept or not as a whole, so one vector, seen with a backward stride, masks the matrix.
        operands = [positions(steps, rows + columns - 1), Value.of_elements(np.array(rows - 1, object), INT64)]
        program = [
            Instruction("sub", (0, 1)),
            Instruction("greater_or_equal" if self.upper else "less_or_equal", (3, 2)),
        ]
        kept = emit_map(steps, Value(operands[0].shape, BOOL), [*operands, diagonal.view((), ())], program)
        mask = kept.view((rows, columns), (-1, 1), rows - 1)
        return [Elementwise(function="Where").apply(steps, mask, data, scalar(0, data.dtype))]

    def compute(self, data: Array, diagonal: Array) -> list[Array]:
        offsets = np.arange(data.shape[-1]) - np.arange(data.shape[-2])[:, None]
        kept = offsets >= diagonal.item() if self.upper else offsets <= diagonal.item()
        return [np.where(kept, data, np.array("" if data.dtype == STRING else 0, data.dtype))]


class MoveBlocks(Operator):
    """Moves square blocks of an image's positions into its channels, or back if `to_space`."""

    moves_elements = True
    size: Positive
    to_space: bool = False
    channels_first: bool = False  # the positions of a block lie next to each other among the channels

    @property
    def type(self) -> str:
        return "DepthToSpace" if self.to_space else "SpaceToDepth"

    def output_shapes(self, data: Value) -> list[Shape]:
        if data.rank != 4:
            raise OperandError(f"it takes four axes, not {show(data.shape)}")
        (batch, channels, height, width), size = data.shape, self.size
        if channels % size**2 != 0 if self.to_space else height % size != 0 or width % size != 0:
            raise OperandError(f"{show(data.shape)} cannot be cut into blocks of {size} x {size}")
        if self.to_space:
            return [(batch, channels // size**2, height * size, width * size)]
        return [(batch, channels * size**2, height // size, width // size)]

    def axis_flow(self, outs: list[Value], *_: Value | None) -> Flow:
        return by_batch(outs)

    @property
    def _axes(self) -> tuple[int, ...]:
        """From [batch, channel, row, block row, column, block column] to the order of the deep tensor."""
        return (0, 1, 3, 5, 2, 4) if self.channels_first else (0, 3, 5, 1, 2, 4)

    def emit(self, steps: Steps, outs: list[Value], data: Value) -> list[Value]:
        out = steps.new(outs[0], prevailing_order([data], 4))
        wide, deep = (out, data) if self.to_space else (data, out)
        wide = split_axis(split_axis(wide, 3, (deep.shape[3], self.size)), 2, (deep.shape[2], self.size))
        wide = wide.transposed(self._axes)
        deep = split_axis(split_axis(deep, 1, (wide.shape[1], wide.shape[2] * wide.shape[3])), 2, wide.shape[2:4])
        steps.copy(*((deep, wide) if self.to_space else (wide, deep)))
        return [out]

    def compute(self, data: Array) -> list[Array]:
        shape, size = self.shape_for(data), self.size
        batch, channels, height, width = shape if self.to_space else data.shape
        blocks = batch, channels, height // size, size, width // size, size
        if self.to_space:
            return [data.reshape([blocks[a] for a in self._axes]).transpose(np.argsort(self._axes)).reshape(shape)]
        return [data.reshape(blocks).transpose(self._axes).reshape(shape)]
