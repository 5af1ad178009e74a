"""Lowerings of the com.microsoft operators that ONNX Runtime's quantisers write.

Products run on the integer kernels. The others are their float operator between two conversions, which later fuse.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ....errors import OperandError
from ....graph.dtypes import FLOAT32, kind_of
from ....graph.shapes import ceil_div
from ....ops.elementwise.gguf import bit_fields
from ....ops.elementwise.quantization import UINT8, Dequantize, DynamicQuantize, Quantize
from ....ops.movement.views import Reshape, Transpose
from ....ops.products.matmul import MatMul
from ...builder import GraphBuilder, Unsupported
from ..node import LOWERINGS, OnnxNode, lowers
from .quantized import integer_matmul, matmul_factor, requantized, scaled

DOMAIN = "com.microsoft"


def _as_float_node(
    g: GraphBuilder, node: OnnxNode, kind: str, inputs: list[str], domain: str = "", opset: int = 13
) -> Sequence[str]:
    results = LOWERINGS[domain, kind](g, replace(node, type=kind, inputs=inputs, opset=opset))
    return [results] if isinstance(results, str) else results


@lowers(
    *["QLinear" + kind for kind in "Add Mul Sigmoid LeakyRelu Softmax Where Concat".split()],
    *["QLinear" + kind for kind in "AveragePool GlobalAveragePool ReduceMean".split()],
    domain=DOMAIN,
)
def _between_conversions(g: GraphBuilder, node: OnnxNode) -> str:
    """Each operand comes with its scale and zero point. Those of the result come last, but first for Concat."""
    if node.flag("channels_last"):
        raise Unsupported("with channels_last")
    kind = node.type.removeprefix("QLinear")
    plain, rest = (node.inputs[:1], node.inputs[1:]) if kind == "Where" else ([], node.inputs)
    if len(rest) < 4:
        raise OperandError("an input that it needs is left out")
    rest = rest + [""] * (len(rest) % 3 == 1)
    (scale, zero), triples = (rest[:2], rest[2:]) if kind == "Concat" else (rest[-2:], rest[:-2])
    operands = [g.add(Dequantize(), *triples[start : start + 3]) for start in range(0, len(triples), 3)]
    [result] = _as_float_node(g, node, kind, plain + operands, opset=node.get("opset", 13))
    return g.add(Quantize(to=g.dtype(zero or triples[0])), result, scale, zero)


@lowers("QGemm", domain=DOMAIN)
def _gemm(g: GraphBuilder, node: OnnxNode) -> str:
    a, a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero = map(node.input, range(9))
    a, b = (
        g.add(Transpose(permutation=(1, 0)), name) if node.flag(flag) else name
        for name, flag in ((a, "transA"), (b, "transB"))
    )
    known = g.known(bias)
    if not bias or (known is not None and known.shape[-1:] == (known.size,) != (1,)):
        sums = integer_matmul(g, a, b, a_zero, b_zero, bias)
    else:
        sums = g.apply("Add", integer_matmul(g, a, b, a_zero, b_zero), bias)
    factor = matmul_factor(g, g.apply("Mul", a_scale, node.get("alpha", 1.0)), b_scale)
    return requantized(g, sums, factor, scale, zero) if scale else scaled(g, sums, factor)


@lowers("MatMulIntegerToFloat", domain=DOMAIN)
def _integer_to_float(g: GraphBuilder, node: OnnxNode) -> str:
    a, b, a_scale, b_scale, a_zero, b_zero, bias = map(node.input, range(7))
    result = scaled(g, integer_matmul(g, a, b, a_zero, b_zero), matmul_factor(g, a_scale, b_scale))
    return g.cast(g.apply("Add", result, g.cast(bias, FLOAT32)) if bias else result, g.dtype(a_scale))


@lowers("DynamicQuantizeMatMul", domain=DOMAIN)
def _dynamic_matmul(g: GraphBuilder, node: OnnxNode) -> str:
    x, b, b_scale, b_zero, bias = map(node.input, range(5))
    a, a_scale, a_zero = g.add_many(DynamicQuantize(), [x], 3)
    result = scaled(g, integer_matmul(g, a, b, a_zero, b_zero), g.apply("Mul", a_scale, b_scale))
    return g.apply("Add", result, bias) if bias else result


@lowers("DynamicQuantizeLSTM", domain=DOMAIN)
def _lstm(g: GraphBuilder, node: OnnxNode) -> Sequence[str]:
    """Runs in float32 on the dequantised weights, so the inputs and the state are never rounded to 8 bits."""

    def weights(values: str, *parameters: str) -> str:
        scale, zero = (g.add(Reshape(), g.cast(name, FLOAT32), g.constant([0, 1, -1])) for name in parameters)
        real = g.apply("Mul", g.apply("Sub", g.cast(values, FLOAT32), zero), scale)
        return g.add(Transpose(permutation=(0, 2, 1)), real)

    x, w, r, *others, w_scale, w_zero, r_scale, r_zero = map(node.input, range(12))
    return _as_float_node(g, node, "LSTM", [x, weights(w, w_scale, w_zero), weights(r, r_scale, r_zero), *others])


@lowers("QAttention", domain=DOMAIN)
def _attention(g: GraphBuilder, node: OnnxNode) -> Sequence[str]:
    x, w, bias, x_scale, w_scale, mask, x_zero, w_zero, past = map(node.input, range(9))
    operands = [g.add(Dequantize(to=g.dtype(bias)), *parts) for parts in ((x, x_scale, x_zero), (w, w_scale, w_zero))]
    return _as_float_node(g, node, "Attention", [*operands, bias, mask, past], DOMAIN)


@lowers("QEmbedLayerNormalization", domain=DOMAIN)
def _embed_norm(g: GraphBuilder, node: OnnxNode) -> Sequence[str]:
    """Three tables and two vectors follow the ids. After the mask come their scales, then their zero points."""
    parts = [[node.input(first + i) for first in (2, 8, 13)] for i in range(5)]
    weights = [part[0] and g.add(Dequantize(), *part) for part in parts]
    return _as_float_node(g, node, "EmbedLayerNormalization", [*node.inputs[:2], *weights, node.input(7)], DOMAIN)


def _check_blocks(g: GraphBuilder, node: OnnxNode, bits: int, block: int, columns: int, depth: int) -> None:
    packed, scales, zeros = (g.known(node.input(index)) for index in (1, 2, 3))
    if min(block, columns, depth) > 0 and packed.ndim and kind_of(scales.dtype) == "f":
        blocks = ceil_div(depth, block)
        fits = (packed.size * 8, scales.size) == (columns * blocks * block * bits, columns * blocks)
        if zeros is not None:
            each = ceil_div(blocks * bits, 8) if zeros.dtype == UINT8 else blocks
            fits = fits and zeros.ndim > 0 and zeros.size == columns * each and kind_of(zeros.dtype) in "uf"
        if fits:
            return
    raise OperandError(f"its weights, scales or zero points do not suit {columns} x {depth} in blocks of {block}")


@lowers("MatMulNBits", domain=DOMAIN)
def _matmul_bits(g: GraphBuilder, node: OnnxNode) -> str:
    """The weights are widened once, at load."""
    x, packed, scales, zeros, groups, bias = map(node.input, range(6))
    bits, block, columns, depth = (
        node.get("bits", 4),
        node.required("block_size", int),
        node.required("N", int),
        node.required("K", int),
    )
    if bits not in (2, 4, 8) or groups or node.flag("weight_prepacked"):
        raise Unsupported(f"with {bits} bits" if bits not in (2, 4, 8) else "with g_idx or prepacked weights")
    if any(name and g.known(name) is None for name in (*node.first(3)[1:], zeros)):
        raise Unsupported("with weights that are not constant")
    if g.dtype(packed) != UINT8:
        raise OperandError(f"the weights must be uint8, not {g.dtype(packed)}")
    _check_blocks(g, node, bits, block, columns, depth)
    weights = bit_fields(g.known(packed), bits).reshape(columns, -1, block).astype(FLOAT32)
    zero = g.known(zeros) if zeros else np.full(columns, 1 << bits - 1)
    zero = (bit_fields(zero, bits) if zero.dtype == UINT8 else zero).reshape(columns, -1, 1)
    weights -= zero[:, : weights.shape[1]]
    weights *= g.known(scales).reshape(columns, -1, 1)
    matrix = g.graph.add_constant(packed, weights.reshape(columns, -1)[:, :depth].T)
    result = g.add(MatMul(), g.cast(x, FLOAT32), matrix)
    return g.cast(g.apply("Add", result, g.cast(bias, FLOAT32)) if bias else result, g.dtype(x))
