"""Gives the products that gain by it the weight format bfloat16. It runs only when the caller asks for that."""

from ..graph.dtypes import FLOAT32
from ..ops.attention.fused import Attention
from ..ops.base import OpGraph
from ..ops.products.conv import Conv
from ..ops.products.conv_transpose import ConvTranspose
from ..ops.products.formats import BF16, Multiplier
from ..ops.products.matmul import Linear
from ..ops.products.winograd import winograd_forms
from .weights import choose_linear

# Winograd's large tiles in float32 are as fast as its small ones in bfloat16, up to so many weights in a tap.
WINOGRAD_TAP_WEIGHTS = 256 * 256


def lower_to_bf16(graph: OpGraph, has_winograd: bool) -> None:
    """`has_winograd` says whether the transforms pay beside bfloat16 products. On a matrix unit they never do."""
    choose_linear(graph)
    for position, op in enumerate(graph.nodes):
        for inner in op.subgraphs:
            lower_to_bf16(inner, has_winograd)
        if isinstance(op, Multiplier) and _gains(op, graph, has_winograd) and graph.dtypes[op.inputs[0]] == FLOAT32:
            graph.nodes[position] = op.replaced(weight_format=BF16)


def _gains(op: Multiplier, graph: OpGraph, has_winograd: bool) -> bool:
    if not op.weight_format.from_floats:  # it has fewer bits already
        return False
    if has_winograd and isinstance(op, Conv) and op.inputs[1] in graph.constants:
        shape = graph.constants[op.inputs[1]].shape
        if 4 in winograd_forms(op, shape) and shape[0] * shape[1] < WINOGRAD_TAP_WEIGHTS:
            return False
    return type(op) in (Linear, Conv, ConvTranspose, Attention) and getattr(op, "groups", 1) == 1
