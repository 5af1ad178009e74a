"""Gives the layers of a float model the formats of precision="int8". It runs only when the caller asks for that."""

import math

from ..graph.dtypes import FLOAT32, Array
from ..graph.value import Packed
from ..ops.attention.fused import Attention
from ..ops.base import OpGraph
from ..ops.products.conv import Conv
from ..ops.products.conv_transpose import ConvTranspose
from ..ops.products.formats import BF16, SCALED_INT8
from ..ops.products.matmul import Linear
from .weights import choose_linear

LEAST_DEPTH, LEAST_COLUMNS = 32, 16  # rounding the left side of a smaller product costs more than it saves


def quantize(graph: OpGraph) -> None:
    choose_linear(graph)
    for position, op in enumerate(graph.nodes):
        for inner in op.subgraphs:
            quantize(inner)
        if not isinstance(op, Linear | Conv | ConvTranspose):
            continue
        weights = graph.constants.get(op.inputs[1])
        floats = graph.dtypes[op.inputs[1]] == FLOAT32 and op.weight_format.from_floats
        if floats and weights is not None and _gains(op, weights):
            graph.nodes[position] = op.replaced(weight_format=SCALED_INT8)


def lower_attention(graph: OpGraph) -> None:
    """Its products have no weights to store, so each load decides this for its own CPU."""
    for position, op in enumerate(graph.nodes):
        for inner in op.subgraphs:
            lower_attention(inner)
        if isinstance(op, Attention) and graph.dtypes[op.inputs[0]] == FLOAT32:
            graph.nodes[position] = op.replaced(weight_format=BF16)


def _gains(op: Linear | Conv | ConvTranspose, weights: Array | Packed) -> bool:
    shape = weights.shape
    if isinstance(op, Linear):
        depth, columns = shape
    elif len(shape) < 3:
        return False
    elif isinstance(op, Conv):
        depth, columns = math.prod(shape[1:]), shape[0] // op.groups
    else:
        depth, columns = shape[0] // op.groups * math.prod(shape[2:]), shape[1]
    return LEAST_DEPTH <= depth <= SCALED_INT8.MOST_DEPTH and columns >= LEAST_COLUMNS
