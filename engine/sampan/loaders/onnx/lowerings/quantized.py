"""Lowerings of the standard's quantised operators."""

from ....errors import OperandError
from ....graph.dtypes import FLOAT16, FLOAT32, DType
from ....ops.elementwise.gguf import FORMATS, DequantizePacked
from ....ops.elementwise.quantization import BYTES, UINT8, AlongAxis, Dequantize, DynamicQuantize, Quantize
from ....ops.movement.views import AlignAxes, Reshape
from ....ops.products.integer import IntegerConv, IntegerMatMul
from ....ops.products.matmul import MatMul
from ...builder import GraphBuilder
from ..data import element_type
from ..node import OnnxNode, lowers
from .nn import window_of


def _type_attribute(node: OnnxNode, name: str, default: DType) -> DType:
    return element_type(code) if (code := node.get(name, 0)) else default


def _granularity(node: OnnxNode) -> dict[str, int]:
    if node.get("block_size", 0) < 0:
        raise OperandError("block_size must not be negative")
    return {"axis": node.get("axis", 1), "block_size": node.get("block_size", 0)}


def _real_type(scale: DType) -> DType:
    return scale if scale == FLOAT16 or scale.name == "bfloat16" else FLOAT32


@lowers("QuantizeLinear")
@lowers("QuantizeLinear", domain="com.microsoft")
def _quantize(g: GraphBuilder, node: OnnxNode) -> str:
    to = _type_attribute(node, "output_dtype", g.dtype(node.inputs[2]) if node.input(2) else UINT8)
    precision = _type_attribute(node, "precision", _real_type(g.dtype(node.inputs[1])))
    saturate = node.flag("saturate", True) or not to.name.startswith("float8")
    return g.add(Quantize(to=to, precision=precision, saturate=saturate).replaced(**_granularity(node)), *node.inputs)


@lowers("DequantizeLinear")
@lowers("DequantizeLinear", domain="com.microsoft")
def _dequantize(g: GraphBuilder, node: OnnxNode) -> str:
    to = _type_attribute(node, "output_dtype", _real_type(g.dtype(node.inputs[1])))
    return g.add(Dequantize(to=to).replaced(**_granularity(node)), *node.inputs)


@lowers("DequantizePacked")
def _dequantize_packed(g: GraphBuilder, node: OnnxNode) -> str:
    node.required("format", str)
    name = node.choice("format", *["gguf:" + name for name in FORMATS]).removeprefix("gguf:")
    real = g.add(DequantizePacked(format=name, shape=node.ints("shape")), *node.inputs)
    return g.cast(real, _type_attribute(node, "output_dtype", FLOAT32))


@lowers("DynamicQuantizeLinear")
def _dynamic_quantize(g: GraphBuilder, node: OnnxNode) -> list[str]:
    return g.add_many(DynamicQuantize(), node.inputs, 3)


def integer_matmul(g: GraphBuilder, a: str, b: str, a_zero: str, b_zero: str, offsets: str = "") -> str:
    return g.add(IntegerMatMul(), a, b, "", "", a_zero, b_zero, offsets)


def _integer_conv(g: GraphBuilder, node: OnnxNode, x: str, w: str, x_zero: str, w_zero: str, offsets: str = "") -> str:
    op = IntegerConv(window=window_of(node), groups=node.get("group", 1))
    return g.add(op, x, w, "", "", x_zero, w_zero, offsets)


def scaled(g: GraphBuilder, sums: str, factor: str) -> str:
    return g.apply("Mul", g.cast(sums, FLOAT32), factor)


def requantized(g: GraphBuilder, sums: str, factor: str, scale: str, zero: str) -> str:
    """The output's scale divides the factor, which saves a rounding for every element."""
    real = scaled(g, sums, g.apply("Div", factor, single(g, scale)))
    return g.add(Quantize(to=g.dtype(zero)), real, g.constant(1, FLOAT32), single(g, zero, g.dtype(zero)))


def single(g: GraphBuilder, name: str, dtype: DType = FLOAT32) -> str:
    """Drops the axis that some tools give to a scalar."""
    return g.add(Reshape(), g.cast(name, dtype), g.constant([]))


def matmul_factor(g: GraphBuilder, a_scale: str, b_scale: str) -> str:
    """A vector of scales goes along the rows of `a`, and along the columns of `b`."""
    rows, columns = (g.cast(name, FLOAT32) for name in (a_scale, b_scale))
    return g.apply("Mul", g.add(AlongAxis(trailing=1), rows), g.add(AlongAxis(trailing=0), columns))


@lowers("MatMulInteger")
def _matmul_integer(g: GraphBuilder, node: OnnxNode) -> str:
    return integer_matmul(g, node.inputs[0], node.inputs[1], node.input(2), node.input(3))


@lowers("ConvInteger")
def _conv_integer(g: GraphBuilder, node: OnnxNode) -> str:
    return _integer_conv(g, node, node.inputs[0], node.inputs[1], node.input(2), node.input(3))


@lowers("QLinearMatMul")
def _quantized_matmul(g: GraphBuilder, node: OnnxNode) -> str:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = node.exactly(8)
    if g.dtype(a) in BYTES and g.dtype(b) in BYTES:
        sums = integer_matmul(g, a, b, a_zero, b_zero)
    else:  # 8-bit floats
        operands = [(a, a_zero, 1), (b, b_zero, 0)]
        shifted = [
            g.apply("Sub", g.cast(x, FLOAT32), g.add(AlongAxis(trailing=trailing), g.cast(x_zero, FLOAT32)))
            for x, x_zero, trailing in operands
        ]
        sums = g.add(MatMul(), *shifted)
    return requantized(g, sums, matmul_factor(g, a_scale, b_scale), scale, zero)


@lowers("QLinearConv")
def _quantized_conv(g: GraphBuilder, node: OnnxNode) -> str:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero = node.first(8)
    sums = _integer_conv(g, node, x, w, x_zero, w_zero, node.input(8))
    factor = g.add(AlignAxes(axis=1), g.apply("Mul", single(g, x_scale), w_scale), w)  # w has the output's rank
    return requantized(g, sums, factor, scale, zero)
