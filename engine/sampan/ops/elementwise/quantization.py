"""Linear quantisation: real = (quantised - zero) * scale."""

from typing import Annotated, Any

import numpy as np

from ...errors import OperandError
from ...graph.dtypes import COMPUTABLE, FLOAT16, FLOAT32, FLOAT64, Array, DType, dtype_name, kind_of
from ...graph.fields import Count, Rank, Unsaved
from ...graph.shapes import Shape, ceil_div, normalize_axis, replace, show, with_rank
from ...graph.tracing import minimum
from ...graph.value import Value
from ..base import Operator, OpGraph, require
from ..flow import Flow, along, broadcasting
from ..movement.views import View
from ..steps import Steps, dtype_code, prevailing_order, scalar
from .maps import Cast, Chain, Elementwise, Instruction, emit_map

INT8: DType = np.dtype(np.int8)
UINT8: DType = np.dtype(np.uint8)
BYTES = (INT8, UINT8)


def limits(dtype: DType) -> tuple[float, float]:
    library: Any = np
    if dtype not in COMPUTABLE:
        import ml_dtypes as library
    info = library.iinfo(dtype) if "int" in dtype.name else library.finfo(dtype)
    return float(info.min), float(info.max)


class Scaled(Operator, abstract=True):
    """The operands are the data, the scale and an optional zero point.

    There is one scale for the tensor, one for each position along `axis`, or one for each block along that axis.
    """

    real_only = True
    to: DType
    axis: int = 1  # a single scale does not look at it
    block_size: Count = 0

    def output_shapes(self, data: Value, scale: Value, zero: Value | None = None) -> list[Shape]:
        for what, given in (("scale", scale), ("zero point", zero)):
            if given and given.size != 1 and given.shape != (wanted := self._parameter_shape(data.shape)):
                raise OperandError(f"the {what} must have one element or the shape {show(wanted)}")
        return [data.shape]

    def axis_flow(self, outs: list[Value], data: Value, *parameters: Value | None) -> Flow:
        return along([self.axis] if any(value and value.size != 1 for value in parameters) else [], outs, data)

    def _parameter_shape(self, shape: Shape) -> Shape:
        axis = normalize_axis(self.axis, len(shape))
        return replace(shape, axis, ceil_div(shape[axis], self.block_size)) if self.block_size else (shape[axis],)

    def spread(self, steps: Steps, parameter: Value, shape: Shape) -> Value:
        """A scale or zero point that broadcasts to the data."""
        if parameter.size == 1:
            return parameter.view((), ())
        axis = self.axis % len(shape)
        if not self.block_size:
            return steps.reshaped(parameter, (shape[axis], *[1] * (len(shape) - axis - 1)))
        blocks, size = parameter.shape[axis], minimum(self.block_size, shape[axis])
        strides = replace(parameter.strides, axis, parameter.strides[axis], 0)
        repeated = parameter.view(replace(shape, axis, blocks, size), strides)
        return steps.reshaped(repeated, replace(shape, axis, blocks * size)).sliced(axis, 0, shape[axis])

    def spread_array(self, parameter: Array | None, shape: Shape, dtype: DType) -> Array:
        parameter = np.zeros((), dtype) if parameter is None else parameter.astype(dtype)
        if parameter.size == 1:
            return parameter.reshape(())
        axis = self.axis % len(shape)
        if self.block_size:
            return parameter.take(np.arange(shape[axis]) // self.block_size, axis)
        return parameter.reshape(-1, *[1] * (len(shape) - axis - 1))


class Quantize(Scaled):
    """Integers are rounded half to even and always saturate; small floats saturate if asked to."""

    precision: DType = FLOAT32  # of the division
    saturate: bool = True

    def output_dtypes(self, data: DType, scale: DType, zero: DType | None = None) -> list[DType]:
        if kind_of(self.to) not in "iuf" or kind_of(self.precision) != "f":
            raise OperandError(f"it cannot quantise to {dtype_name(self.to)} in {dtype_name(self.precision)}")
        if zero is not None and zero != self.to:
            raise OperandError(f"the zero point must be {self.to}, not {zero}")
        return [self.to]

    def has_kernel(self, data: DType, scale: DType, zero: DType | None = None) -> bool:
        small_integer = self.to.kind in "iu" and self.to.itemsize <= 2
        return small_integer and self.precision in (FLOAT32, FLOAT16) and COMPUTABLE.issuperset([data, scale])

    def emit(
        self, steps: Steps, outs: list[Value], data: Value, scale: Value, zero: Value | None = None
    ) -> list[Value]:
        scale, zero = (self.spread(steps, value, data.shape) for value in (scale, zero or scalar(0, self.to)))
        if self.precision != FLOAT32:
            operands = [Cast(to=self.precision).apply(steps, value) for value in (data, scale)]
            data, scale = Elementwise(function="Div").apply(steps, *operands), scalar(1, FLOAT32)
        program = [
            Instruction("div", (0, 1)),
            Instruction("round", (3,)),
            Instruction("add", (4, 2)),
            Instruction("clip", (5,), *limits(self.to)),
        ]
        return [emit_map(steps, outs[0], [data, scale, zero], program, FLOAT32)]

    def compute(self, data: Array, scale: Array, zero: Array | None = None) -> list[Array]:
        wide = FLOAT64 if self.precision == FLOAT64 or self.to.itemsize > 2 else FLOAT32
        quotient = (data.astype(self.precision) / self.spread_array(scale, data.shape, self.precision)).astype(wide)
        shift = self.spread_array(zero, data.shape, wide)
        if "int" in self.to.name:
            whole = np.clip(np.rint(quotient) + shift, *limits(self.to))
            return [np.where(np.isnan(whole), 0, whole).astype(np.int64).astype(self.to)]
        shifted = quotient if zero is None else quotient + shift
        return [np.asarray(np.clip(shifted, *limits(self.to)) if self.saturate else shifted).astype(self.to)]


class Dequantize(Scaled):
    to: DType = FLOAT32

    def output_dtypes(self, data: DType, scale: DType, zero: DType | None = None) -> list[DType]:
        if zero is not None and zero != data:
            raise OperandError(f"the zero point must be {data}, not {zero}")
        return [self.to]

    def has_kernel(self, data: DType, scale: DType, zero: DType | None = None) -> bool:
        return COMPUTABLE.issuperset([data, scale, self.to])

    def emit(
        self, steps: Steps, outs: list[Value], data: Value, scale: Value, zero: Value | None = None
    ) -> list[Value]:
        scale, zero = (self.spread(steps, value, data.shape) for value in (scale, zero or scalar(0, data.dtype)))
        program = [Instruction("sub", (0, 2)), Instruction("mul", (3, 1))]
        return [emit_map(steps, outs[0], [data, scale, zero], program, FLOAT32)]

    def compute(self, data: Array, scale: Array, zero: Array | None = None) -> list[Array]:
        real = data.astype(FLOAT32)
        real -= self.spread_array(zero, data.shape, FLOAT32)
        real *= self.spread_array(scale, data.shape, FLOAT32)
        return [real.astype(self.to, copy=False)]


class DynamicQuantize(Operator):
    """Gives uint8 values, with the scale and the zero point that just cover the input and 0."""

    def output_dtypes(self, data: DType) -> list[DType]:
        if data != FLOAT32:
            raise OperandError(f"the input must be float32, not {data}")
        return [UINT8, FLOAT32, UINT8]

    def output_shapes(self, data: Value) -> list[Shape]:
        return [data.shape, (), ()]

    def emit(self, steps: Steps, outs: list[Value], data: Value) -> list[Value]:
        order = prevailing_order([data], data.rank)
        out, scale, zero = steps.new(outs[0], order), steps.new(outs[1]), steps.new(outs[2])
        arguments = {"in": steps.arranged(data, order), "out": out, "scale": scale, "zero": zero}
        steps.call("dynamic_quantize", count=data.size, **arguments)
        return [out, scale, zero]


class ScalarQuantize(Elementwise):
    """float32 to bytes, with `alpha` as the scale and `beta` as the zero point, so that it can join a chain."""

    function: Annotated[str, ("QuantizeInt8", "QuantizeUint8")]
    to: DType

    def output_dtypes(self, *dtypes: DType) -> list[DType]:
        require(dtypes == (FLOAT32,), "it takes one float32 operand")
        require(self.function == "Quantize" + self.to.name.capitalize(), "it must quantise to its function's type")
        return [self.to]


class ScalarDequantize(Elementwise):
    """The way back."""

    function: Unsaved[str] = "Dequantize"

    def output_dtypes(self, *dtypes: DType) -> list[DType]:
        require(len(dtypes) == 1 and dtypes[0] in BYTES, "it takes one int8 or uint8 operand")
        return [FLOAT32]

    def has_kernel(self, *dtypes: DType) -> bool:
        return True

    def emit(self, steps: Steps, outs: list[Value], *inputs: Value) -> list[Value]:
        return [emit_map(steps, outs[0], inputs, [self.instruction([0])], FLOAT32)]


class AlongAxis(View):
    """Shapes the scales of a matrix to broadcast: one is a scalar, and a vector gets `trailing` axes of size 1."""

    trailing: Rank = 0

    def output_shapes(self, scales: Value) -> list[Shape]:
        return [() if scales.size == 1 else scales.shape + (1,) * (self.trailing * (scales.rank == 1))]


class ByteTable(Operator):
    """Any function from bytes to bytes. The second operand has a result for each bit pattern."""

    least_rank: Rank = 0

    def output_dtypes(self, data: DType, table: DType) -> list[DType]:
        return [table]

    def output_shapes(self, data: Value, table: Value) -> list[Shape]:
        if table.shape != (256,):
            raise OperandError(f"the table must have the shape [256], not {show(table.shape)}")
        return [with_rank(data.shape, self.least_rank)]

    def axis_flow(self, outs: list[Value], data: Value, table: Value) -> Flow:
        return broadcasting(outs, data)

    def emit(self, steps: Steps, outs: list[Value], data: Value, table: Value) -> list[Value]:
        order = prevailing_order([data], data.rank)
        data, out = steps.arranged(data, order), steps.new(Value(data.shape, table.dtype), order)
        steps.call("lookup", **{"in": data}, table=table, out=out, count=data.size)
        return [out.expanded(outs[0].shape) if outs[0].rank > out.rank else out]

    def check_saved(self, graph: OpGraph) -> None:
        require(all(graph.dtypes[name] in BYTES for name in self.inputs), "its operands must be int8 or uint8")
        require(self.constant_shape(1, graph) == (256,), "its table must have 256 entries")


class AddBytes(Chain):
    """The chain that dequantises its two inputs, adds them, may clip the sum, and quantises it."""

    def emit(self, steps: Steps, outs: list[Value], *inputs: Value) -> list[Value]:
        if any(value.shape != outs[0].shape for value in inputs):
            return super().emit(steps, outs, *inputs)
        order = prevailing_order(inputs, outs[0].rank)
        values = [*(steps.arranged(inputs[i.operands[0]], order) for i in self.program[:2]), steps.new(outs[0], order)]
        a, b, out = (
            {"data": value, "dtype": dtype_code(value.dtype), "scale": conversion.alpha, "zero": conversion.beta}
            for value, conversion in zip(values, (*self.program[:2], self.program[-1]), strict=True)
        )
        low, high = next(((i.alpha, i.beta) for i in self.program if i.kernel == "clip"), (-np.inf, np.inf))
        steps.call("add_bytes", a=a, b=b, out=out, count=outs[0].size, low=low, high=high)
        return values[2:]

    def check_saved(self, graph: OpGraph) -> None:
        super().check_saved(graph)
        require([graph.dtypes[name] in BYTES for name in self.inputs] == [True] * 2, "it takes two tensors of bytes")
        kernels = [instruction.kernel for instruction in self.program]
        usual = kernels[:3] == ["dequantize", "dequantize", "add"] and kernels[3:-1] in ([], ["clip"])
        fits = usual and kernels[-1] == "quantize_" + self.result.name and self.program[1].operands[0] < 2
        require(fits, "its program is no sum of bytes")
