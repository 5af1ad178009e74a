"""Matrix products and convolutions of 8-bit integers, with exact sums."""

import math
from typing import Any

from ...errors import OperandError
from ...graph.dtypes import FLOAT32, INT32, Array, DType
from ...graph.fields import Record, Unsaved
from ...graph.shapes import Order, Shape, broadcast, show, with_rank
from ...graph.value import Value
from ..base import OpGraph, require
from ..elementwise.maps import Instruction, emit_map
from ..elementwise.quantization import BYTES, UINT8, ScalarQuantize
from ..steps import Steps, dtype_code, scalar
from ..window import WindowAxis, window_arguments
from .conv import ForwardConvolution
from .formats import INT8, WeightFormat
from .matmul import matmul_shape
from .product import Product


class ByteSum(Record):
    """Adds a product's bytes to others of their type, keeps the real sum between two bounds, and quantises it."""

    addend_scale: float
    addend_zero: float
    low: float
    high: float
    scale: float
    zero: float

    def suits(self, quantizer: ScalarQuantize) -> bool:
        """The kernel multiplies by the ratios of the scales, which would amplify its rounding if they were large."""
        terms = quantizer.alpha, self.addend_scale
        return all(1e-15 < scale < 1e15 for scale in (*terms, self.scale)) and max(terms) <= 256 * self.scale

    def program(self, quantizer: ScalarQuantize) -> list[Instruction]:
        return [
            Instruction("dequantize", (0,), quantizer.alpha, quantizer.beta),
            Instruction("dequantize", (1,), self.addend_scale, self.addend_zero),
            Instruction("add", (2, 3)),
            Instruction("clip", (4,), self.low, self.high),
            quantizer.replaced(alpha=self.scale, beta=self.zero).instruction([5]),
        ]


class IntegerProduct(Product, abstract=True):
    """The sums of (input - its zero point) * (weights - theirs), plus an int32 offset for each output channel.

    Fusion makes the result real: the sums are then multiplied by the input's scale and go on as in any `Product`,
    and a `quantizer` may turn them into bytes again. After a product's four operands come the two zero points, the
    offsets and the input's scale. With a `byte_sum`, the residual consists of bytes, and is added after the quantizer.
    """

    weight_format: Unsaved[WeightFormat] = INT8
    weight_scale: Array | None = None  # saved, since bytes cannot absorb it
    real: bool = False
    quantizer: ScalarQuantize | None = None
    byte_sum: ByteSum | None = None

    @property
    def type(self) -> str:
        return super().type + "+Quantize" * bool(self.quantizer)

    def output_dtypes(self, data: DType, weights: DType, *others: DType | None) -> list[DType]:
        if data not in BYTES or weights not in BYTES:
            raise OperandError(f"the operands must be int8 or uint8, not {data} and {weights}")
        residual = self.quantizer.to if self.quantizer and self.byte_sum else FLOAT32
        for given, wanted in zip(others, (FLOAT32, residual, data, weights, INT32, FLOAT32), strict=False):
            if given is not None and given != wanted:
                raise OperandError(f"a zero point, bias or residual must be {wanted}, not {given}")
        return [self.quantizer.to if self.quantizer else FLOAT32 if self.real else INT32]

    def has_kernel(self, data: DType, *_: DType | None) -> bool:
        return True

    def output_shapes(
        self,
        data: Value,
        weights: Value,
        bias: Value | None = None,
        residual: Value | None = None,
        data_zero: Value | None = None,
        weight_zero: Value | None = None,
        offsets: Value | None = None,
        data_scale: Value | None = None,
    ) -> list[Shape]:
        shapes = super().output_shapes(data, weights, bias, residual)
        if offsets:
            super().output_shapes(data, weights, offsets)
        if (data_scale and data_scale.size != 1) or (offsets and self.channel_axis() == -1 and weights.rank != 2):
            raise OperandError("the input must have one scale, and only a single matrix can have offsets")
        for zero, fitting in zip((data_zero, weight_zero), self.zero_shapes(data, weights), strict=True):
            if zero and zero.size != 1 and zero.shape not in fitting:
                wanted = " or the shape ".join(["one element", *dict.fromkeys(map(show, fitting))])
                raise OperandError(f"a zero point must have {wanted}, but has the shape {show(zero.shape)}")
        return shapes

    def zero_shapes(self, data: Value, weights: Value) -> tuple[list[Shape], list[Shape]]:
        """What each operand may have besides a single zero point."""
        raise NotImplementedError

    def result_order(self, data: Value, weights: Value) -> Order | None:
        return self.product_order(data.rank)

    def geometry(
        self, steps: Steps, data: Value, weights: Value, out: Value, data_zero: Value, weight_zero: Value
    ) -> tuple[str, dict[str, Any]]:
        """The kernel, with its window and groups, and both `zeros` in the kernel's order."""
        raise NotImplementedError

    def emit(self, steps: Steps, outs: list[Value], data: Value, weights: Value, *others: Value | None) -> list[Value]:
        bias, residual, data_zero, weight_zero, offsets, data_scale = (*others, *[None] * 6)[:6]
        shape, order = self.product_shape(data, weights), self.result_order(data, weights)
        if residual and residual.shape != shape and self.byte_sum and self.quantizer:
            bare = self.replaced(byte_sum=None, least_rank=0, shape_cache=None)
            terms = [bare.apply(steps, data, weights, bias, None, *others[2:]), residual]
            return [emit_map(steps, outs[0], terms, self.byte_sum.program(self.quantizer), FLOAT32)]
        if residual and residual.shape != shape:
            bare = self.replaced(activation=None, scale=1.0, shift=0.0, quantizer=None, least_rank=0, shape_cache=None)
            program = self._finishing_program()
            program += [self.quantizer.instruction([len(program) + 1])] if self.quantizer else []
            return [
                emit_map(steps, outs[0], [bare.apply(steps, data, weights, bias, None, *others[2:]), residual], program)
            ]
        out = steps.new(Value(shape, outs[0].dtype), order)
        zeros = data_zero or scalar(0, data.dtype), weight_zero or scalar(0, weights.dtype)
        kernel, arguments = self.geometry(steps, data, weights, out, *zeros)
        in_zero, weight_zero = arguments.pop("zeros")
        quantization: dict[str, Any] = {
            "in_dtype": dtype_code(data.dtype),
            "weight_dtype": dtype_code(weights.dtype),
            "out_dtype": dtype_code(out.dtype),
            "in_zero": in_zero,
            "weight_zero": None if _is_central(zeros[1]) else weight_zero,
            "in_zero_stride": int(in_zero.size != 1),
            "weight_zero_stride": int(weight_zero.size != 1),
            "offsets": offsets and steps.arranged(offsets),
            "in_scale": data_scale,
            "weight_scale": None if self.weight_scale is None else Value.of(self.weight_scale),
        }
        if self.quantizer:
            quantization |= {"out_scale": self.quantizer.alpha, "out_zero": self.quantizer.beta}
        if self.byte_sum and residual:
            quantization["sum"], residual = vars(self.byte_sum) | {"addend": steps.arranged(residual, order)}, None
        panels, epilogue = (
            self.weight_forms(steps, weights)["direct"],
            self.epilogue_arguments(steps, bias, residual, order),
        )
        steps.call(kernel, **arguments, panels=panels, quantization=quantization, epilogue=epilogue)
        return [out.expanded(outs[0].shape) if outs[0].rank > out.rank else out]

    def check_saved(self, graph: OpGraph) -> None:
        super().check_saved(graph)
        if self.quantizer:
            self.quantizer.output_dtypes(FLOAT32)
        if self.byte_sum:
            fits = self.quantizer and self.operand(3) and self.byte_sum.suits(self.quantizer)
            require(bool(fits), "its sum of bytes needs a quantizer, a residual and moderate scales")
        scale = self.weight_scale
        fused = self.quantizer or self.activation or scale is not None or any(map(self.operand, (2, 3, 7)))
        require(self.real or not fused, "integer sums take no scale, bias, residual or activation")
        if scale is not None or self.operand(2):
            shape = self.constant_shape(1, graph)
            require(self.channel_axis() == 1 or len(shape) == 2, "its weights must be a matrix")
            channels = shape[:1] if self.channel_axis() == 1 else shape[1:]
            fits = scale is None or (scale.dtype == FLOAT32 and scale.shape == channels)
            require(fits, "it needs a float32 scale for each output channel")


def _is_central(zero: Value) -> bool:
    """Whether packing, which makes all weights signed, turns this zero point into 0."""
    known = zero.known is not None and not zero.has_traced_elements
    return known and bool((zero.elements == (128 if zero.dtype == UINT8 else 0)).all())


def _as_matrices(weights: Value) -> Value:
    if weights.rank == 0:
        raise OperandError("the weights must not be a scalar")
    return weights.view((*weights.shape, 1), (*weights.strides, 1)) if weights.rank == 1 else weights


class IntegerMatMul(IntegerProduct):
    """Broadcasts as `MatMul` does. The input may have a zero point for each row, and the weights for each column."""

    def product_shape(self, data: Value, weights: Value) -> Shape:
        return matmul_shape(data.shape, weights.shape)

    def channel_axis(self) -> int:
        return -1

    def flops(self, outs: list[Value], data: Value, *_: Value | None) -> int:
        return 2 * outs[0].size * data.shape[-1]

    def zero_shapes(self, data: Value, weights: Value) -> tuple[list[Shape], list[Shape]]:
        columns = [weights.shape[-1:], (*weights.shape[:-2], 1, weights.shape[-1])] if weights.rank > 1 else []
        return [data.shape[-2:-1], (*data.shape[:-1], 1)], columns

    def pack(self, steps: Steps, weights: Value) -> dict[Any, Value]:
        matrices = _as_matrices(weights)
        stacked = steps.reshaped(matrices, (math.prod(matrices.shape[:-2]), *matrices.shape[-2:]))
        return {"direct": self.weight_format.pack(steps, stacked.transposed((0, 2, 1)))}

    def _batch_order(self, data: Value, weights: Value) -> list[int]:
        """The batch axes along which the weights change come first. The others only add rows."""
        sizes = with_rank(weights.shape[:-2], data.rank - 2)
        return sorted(range(len(sizes)), key=lambda axis: bool(sizes[axis] == 1))

    def result_order(self, data: Value, weights: Value) -> Order:
        order = self._batch_order(data, weights)
        return (*order, *range(len(order), len(self.product_shape(data, weights))))

    def geometry(
        self, steps: Steps, data: Value, weights: Value, out: Value, data_zero: Value, weight_zero: Value
    ) -> tuple[str, dict[str, Any]]:
        batch, order = broadcast(data.shape[:-2], weights.shape[:-2]), self._batch_order(data, weights)
        height, depth = with_rank(data.shape, 2)[-2:]
        groups, columns = math.prod(weights.shape[:-2]), weights.shape[-1] if weights.rank > 1 else 1
        count = height * math.prod(batch) // groups

        def as_rows(value: Value, length: int) -> Value:
            spread = value.expanded((*batch, height, length)).transposed((*order, len(batch), len(batch) + 1))
            return steps.reshaped(spread, (groups, count, length))

        if data_zero.size != 1:
            data_zero = steps.arranged(
                as_rows(steps.reshaped(data_zero, (*data_zero.shape[: max(data_zero.rank - 1, 1)], 1)), 1)
            )
        if weight_zero.size != 1:
            weight_zero = steps.arranged(weight_zero.expanded((*weights.shape[:-2], 1, columns)))
        rows = steps.with_unit_stride(as_rows(data, depth), -1)
        pixels = rows.view((1, depth, count), (0, 1, rows.strides[1])), out.view((1, columns, count), (0, 1, columns))
        return "integer_product", {
            "window": window_arguments(*pixels, [WindowAxis(count, 1)]),
            "groups": groups,
            "in_channels": depth,
            "out_channels": columns,
            "in_group_stride": rows.strides[0],
            "out_group_stride": count * columns,
            "zeros": (data_zero, weight_zero),
        }


class IntegerConv(IntegerProduct, ForwardConvolution):
    """Pads with the input's zero point. The weights may have a zero point for each output channel."""

    def zero_shapes(self, data: Value, weights: Value) -> tuple[list[Shape], list[Shape]]:
        return [], [weights.shape[:1]]

    def geometry(
        self, steps: Steps, data: Value, weights: Value, out: Value, data_zero: Value, weight_zero: Value
    ) -> tuple[str, dict[str, Any]]:
        axes = self.window.axes(data.shape, weights.shape[2:])
        window = window_arguments(steps.with_unit_stride(data, 1), out, axes)
        common = {"window": window, "zeros": (data_zero, steps.arranged(weight_zero))}
        if self.is_depthwise(weights):
            return "integer_depthwise", common | {"channels": self.groups}
        depth, columns = weights.shape[1], weights.shape[0] // self.groups
        sizes = {"in_channels": depth, "in_group_stride": depth, "out_channels": columns, "out_group_stride": columns}
        return "integer_product", common | sizes | {"groups": self.groups}
