"""Moves quantised graphs onto the integer kernels, and fuses the conversions around them."""

import math
from typing import NamedTuple

import numpy as np

from ..graph.dtypes import FLOAT32, Array
from ..ops.base import Operator, OpGraph
from ..ops.elementwise.maps import Cast, Chain, Elementwise
from ..ops.elementwise.quantization import (
    BYTES,
    AddBytes,
    Dequantize,
    DynamicQuantize,
    Quantize,
    ScalarDequantize,
    ScalarQuantize,
)
from ..ops.movement.views import Transpose
from ..ops.products.conv import Conv
from ..ops.products.integer import ByteSum, IntegerConv, IntegerMatMul, IntegerProduct
from ..ops.products.matmul import MatMul
from .constants import fold_constants
from .matcher import Index

_SUM = [("dequantize", 0), ("dequantize", 1), ("add", 2, 3)]


class _Weights(NamedTuple):
    values: Array
    scales: Array  # for each output channel
    zero: str


def choose_integer_products(graph: OpGraph) -> None:
    """A product of dequantised bytes with dequantised constants multiplies the bytes themselves."""
    if not any(isinstance(op, Dequantize) for op in graph.nodes):
        return
    fold_constants(graph, spared=Dequantize)
    index = Index(graph)
    for position, op in enumerate(graph.nodes):
        if isinstance(op, Conv | MatMul) and (product := _integer_product(op, index)):
            graph.nodes[position] = product


def _integer_product(op: Conv | MatMul, index: Index) -> IntegerProduct | None:
    data, weights = _dequantizer(op.inputs[0], index), _weights(op, index)
    if not data or not weights or not all(_is_single(name, index) for name in data.inputs[1:]):
        return None
    values, scale, zero = (*data.inputs, "")[:3]
    scales = weights.scales
    if (constant := index.scalar(scale)) is not None:
        scales, scale = scales * constant.reshape(()), ""
    name = index.graph.add_constant(op.inputs[1], weights.values)
    inputs = (values, name, (*op.inputs, "")[2], "", zero, weights.zero, "", scale)
    product = IntegerConv(window=op.window, groups=op.groups) if isinstance(op, Conv) else IntegerMatMul()
    return product.replaced(name=op.name, inputs=inputs, outputs=op.outputs, real=True, weight_scale=scales)


def _dequantizer(name: str, index: Index) -> Dequantize | None:
    op, dtypes = index.producers.get(name), index.graph.dtypes
    fits = isinstance(op, Dequantize) and dtypes[op.inputs[0]] in BYTES and op.to == dtypes[op.inputs[1]] == FLOAT32
    return op if fits and isinstance(op, Dequantize) else None


def _is_single(name: str, index: Index) -> bool:
    """Whether a tensor has one element, whatever the inputs."""
    constant, op = index.constant(name), index.producers.get(name)
    return (constant is not None and constant.size == 1) or (isinstance(op, DynamicQuantize) and name in op.outputs[1:])


def _weights(op: Conv | MatMul, index: Index) -> _Weights | None:
    source = index.producers.get(op.inputs[1])
    swapped = isinstance(op, MatMul) and isinstance(source, Transpose) and source.permutation in (None, (1, 0))
    dequantizer = _dequantizer(source.inputs[0] if source and swapped else op.inputs[1], index)
    constants = (
        [array for name in dequantizer.inputs if (array := index.constant(name)) is not None] if dequantizer else []
    )
    if not dequantizer or len(constants) < len(dequantizer.inputs):
        return None
    values, *parameters = constants
    if values.ndim < 3 if isinstance(op, Conv) else values.ndim != 2:
        return None
    axis = 0 if swapped or isinstance(op, Conv) else 1
    along_channels = not dequantizer.block_size and dequantizer.axis in (axis, axis - values.ndim)
    if not all(p.size == 1 or (along_channels and p.shape == (values.shape[axis],)) for p in parameters):
        return None
    scales = np.broadcast_to(parameters[0].ravel(), values.shape[axis]).copy()
    return _Weights(values.T if swapped else values, scales, (*dequantizer.inputs, "")[2])


def fuse_integer_scales(graph: OpGraph) -> None:
    """Makes an integer product real if it is cast to float32, and takes in the scale of a dynamic quantisation."""
    index = Index(graph)
    for position, op in enumerate(graph.nodes):
        if fused := _with_cast(op, index) or _with_dynamic_scale(op, index):
            graph.nodes[position] = index.producers[op.outputs[0]] = fused.replaced(outputs=op.outputs)


def _sole_product(name: str, index: Index) -> IntegerProduct | None:
    op = index.producers.get(name)
    return op if isinstance(op, IntegerProduct) and index.readers[name] == 1 else None


def _with_cast(op: Operator, index: Index) -> IntegerProduct | None:
    product = _sole_product(op.inputs[0], index) if isinstance(op, Cast) and op.to == FLOAT32 else None
    weights = index.constant(product.inputs[1]) if isinstance(product, IntegerMatMul) else None
    # A stack of matrices has more columns than the output has channels, which later fusions rely on.
    return product.replaced(real=True) if product and (weights is None or weights.ndim == 2) else None


def _with_dynamic_scale(op: Operator, index: Index) -> IntegerProduct | None:
    """sums * (the input's scale * the weights' scales)"""
    for name, factor in _both_ways(op):
        product = _sole_product(name, index)
        if not product or not product.real or product.weight_scale is not None or product.operand(7):
            continue
        weights = index.constant(product.inputs[1])
        for dynamic, fixed in _both_ways(index.producers.get(factor)):
            scales = index.constant(fixed)
            if weights is None or scales is None or dynamic in index.graph.constants or not _is_single(dynamic, index):
                continue
            shape = (
                weights.shape[1:]
                if isinstance(product, IntegerMatMul)
                else (*weights.shape[:1], *[1] * (weights.ndim - 2))
            )
            if scales.size == 1 or (scales.size == shape[0] and scales.shape[-len(shape) :] == shape):
                return product.replaced(
                    inputs=(*map(product.operand, range(7)), dynamic),
                    weight_scale=np.broadcast_to(scales.ravel(), shape[0]).copy(),
                    least_rank=scales.ndim,
                )
    return None


def _both_ways(op: Operator | None) -> list[tuple[str, ...]]:
    return [op.inputs, op.inputs[::-1]] if isinstance(op, Elementwise) and op.function == "Mul" else []


def fuse_quantizers(graph: OpGraph) -> None:
    """A conversion with one constant scale ends the integer product before it, or becomes a part for a chain."""
    index = Index(graph)
    for position, op in enumerate(graph.nodes):
        function = _as_function(op, index) if isinstance(op, Quantize | Dequantize) else None
        if isinstance(function, ScalarQuantize) and (product := _sole_product(op.inputs[0], index)):
            graph.nodes[position] = product.replaced(quantizer=function, outputs=op.outputs)
        elif function:
            graph.nodes[position] = function.replaced(name=op.name, inputs=op.inputs[:1], outputs=op.outputs)


def _as_function(op: Quantize | Dequantize, index: Index) -> Elementwise | None:
    data, scale = index.graph.dtypes[op.inputs[0]], index.scalar(op.inputs[1])
    zero = index.constant(op.inputs[2]) if len(op.inputs) > 2 else np.zeros(())
    if scale is None or zero is None or zero.size != 1:
        return None
    alpha, beta = scale.item(), float(zero.item())
    if isinstance(op, Dequantize):
        return ScalarDequantize(alpha=alpha, beta=beta) if data in BYTES and op.to == FLOAT32 else None
    if op.to not in BYTES or not data == op.precision == FLOAT32:
        return None
    return ScalarQuantize(function="Quantize" + op.to.name.capitalize(), to=op.to, alpha=alpha, beta=beta)


def choose_byte_sums(graph: OpGraph) -> None:
    """A sum of two tensors of bytes ends the product that gives one of them, or else has a kernel of its own."""
    index = None
    for position, op in enumerate(graph.nodes):
        if not isinstance(op, Chain) or len(op.inputs) != 2 or op.result not in BYTES:
            continue
        steps = [(instruction.kernel, *sorted(instruction.operands)) for instruction in op.program[:-1]]
        if sorted(steps[:2]) + steps[2:] in (_SUM, [*_SUM, ("clip", 4)]):
            index = index or Index(graph)
            fused = _with_byte_sum(op, 0, index) or _with_byte_sum(op, 1, index)
            graph.nodes[position] = index.producers[op.outputs[0]] = fused or AddBytes(**vars(op))


def _with_byte_sum(op: Chain, side: int, index: Index) -> IntegerProduct | None:
    product, addend = _sole_product(op.inputs[side], index), op.inputs[1 - side]
    if not product or not (quantizer := product.quantizer) or product.operand(3):
        return None
    own, other = sorted(op.program[:2], key=lambda instruction: instruction.operands != (side,))
    low, high = next(((i.alpha, i.beta) for i in op.program if i.kernel == "clip"), (-math.inf, math.inf))
    byte_sum = ByteSum(other.alpha, other.beta, low, high, op.program[-1].alpha, op.program[-1].beta)
    one_type = quantizer.to == index.graph.dtypes[addend] == op.result
    if not one_type or (own.alpha, own.beta) != (quantizer.alpha, quantizer.beta) or not byte_sum.suits(quantizer):
        return None
    return product.replaced(
        inputs=(*map(product.operand, range(3)), addend, *product.inputs[4:]),
        outputs=op.outputs,
        byte_sum=byte_sum,
        residual_first=side == 1,
        least_rank=max(product.least_rank, op.least_rank),
    )
