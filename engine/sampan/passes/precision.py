"""Marks the products that may round their operands to bfloat16. It runs only when the caller asks for that."""

from ..graph.dtypes import FLOAT32
from ..ops.attention.fused import Attention
from ..ops.base import Operator, OpGraph
from ..ops.products.conv import Conv
from ..ops.products.conv_transpose import ConvTranspose
from ..ops.products.matmul import Linear
from .weights import choose_linear

# Winograd's large tiles in float32 are as fast as its small ones in bfloat16, until their weights grow to this size.
WINOGRAD_CHANNEL_PAIRS = 256 * 256


def lower_to_bf16(graph: OpGraph, has_winograd: bool) -> None:
    choose_linear(graph)
    for position, op in enumerate(graph.nodes):
        for inner in op.subgraphs:
            lower_to_bf16(inner, has_winograd)
        if _gains(op, graph, has_winograd) and graph.dtypes[op.inputs[0]] == FLOAT32:
            graph.nodes[position] = op.replaced(bf16=True)


def _gains(op: Operator, graph: OpGraph, has_winograd: bool) -> bool:
    if has_winograd and type(op) is Conv and op.allow_winograd and set(op.window.strides + op.window.dilations) <= {1}:
        shape = graph.constants[op.inputs[1]].shape if op.inputs[1] in graph.constants else ()
        if shape[2:] == (3, 3) and min(shape[:2]) >= 16 and shape[0] * shape[1] < WINOGRAD_CHANNEL_PAIRS:
            return False
    return type(op) in (Linear, Conv, ConvTranspose, Attention) and getattr(op, "groups", 1) == 1
