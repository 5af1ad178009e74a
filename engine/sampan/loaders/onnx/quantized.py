"""Lowerings of the standard's quantised operators."""

from ...errors import OperandError
from ...graph.dtypes import FLOAT16, FLOAT32, DType
from ...ops.quantization import UINT8, Dequantize, Quantize
from ..builder import GraphBuilder
from .data import element_type
from .node import OnnxNode, lowers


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
