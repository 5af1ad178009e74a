"""Gives the layers of a float model the formats of precision="int8" and "int4", if the caller asks for that."""

import math

import numpy as np

from .. import native
from ..graph.dtypes import FLOAT32, Array
from ..graph.mapping import evict
from ..graph.shapes import Shape
from ..graph.value import Packed, Value
from ..ops.attention.fused import Attention
from ..ops.base import OpGraph, all_operators
from ..ops.products.blocks import BlockLayout, block_format
from ..ops.products.conv import Conv
from ..ops.products.conv_transpose import ConvTranspose
from ..ops.products.formats import BF16, F32, INT8_WEIGHTS, SCALED_INT8
from ..ops.products.matmul import Linear, pack_matrix
from ..ops.products.product import Product
from ..ops.products.winograd import winograd_forms
from ..ops.steps import WeightSteps
from .prune import prune
from .subgraphs import all_graphs
from .weights import choose_linear, identity

LEAST_DEPTH, LEAST_COLUMNS = 32, 16  # rounding the left side of a smaller product costs more than it saves
LEAST_WEIGHTS_A_VALUE = 128  # that is rounded or scaled, for bytes to pay where they have no dot product
INT4 = block_format(BlockLayout("int4", block=32, scale_bytes=2, zero_bytes=0, rounds_left=True))
LEAST_INT4_WEIGHTS = 128 * 128  # fewer save little, and multiply too slowly
MOST_INT4_ERROR = 0.1  # normally distributed weights lose 0.08, and those with outliers more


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


def lower_to_int4(graph: OpGraph, steps: WeightSteps) -> None:
    """Takes linear layers on from 8 bits to 4. The last keep 8, since nothing averages their errors out."""
    done: dict[object, Packed | None] = {}
    for owner in all_graphs(graph):
        inner = _read_by_later_layers(owner)
        for position, op in enumerate(owner.nodes):
            if not (isinstance(op, Linear) and op.weight_format is SCALED_INT8 and op.outputs[0] in inner):
                continue
            weights = owner.constants[op.inputs[1]]
            if math.prod(weights.shape) < LEAST_INT4_WEIGHTS:
                continue
            key = identity(weights), None if op.weight_scale is None else op.weight_scale.tobytes()
            if key not in done:
                done[key] = _in_nibbles(weights, op.weight_scale, steps)
            if packed := done[key]:
                inputs = op.inputs[0], owner.add_constant(op.inputs[1], packed), *op.inputs[2:]
                owner.nodes[position] = op.replaced(inputs=inputs, weight_format=INT4, weight_scale=None)
    for owner in all_graphs(graph):
        prune(owner)


def _read_by_later_layers(graph: OpGraph) -> set[str]:
    read: set[str] = set()
    for op in reversed(graph.nodes):
        nested = (each for inner in op.subgraphs for each, _ in all_operators(inner))
        if any(isinstance(each, Product) for each in (op, *nested)) or read.intersection(op.outputs):
            read.update(op.inputs)
    return read


def _in_nibbles(weights: Array | Packed, scale: Array | None, steps: WeightSteps) -> Packed | None:
    """None if they would lose too much."""
    (depth, columns), scratch = weights.shape, steps.temporary()
    if isinstance(weights, Packed):
        floats = weights.format.widened(scratch, weights.forms["direct"], (depth,))
    else:
        floats = pack_matrix(scratch, F32, Value.of(weights), scale)
        evict(weights)
    panels = INT4.pack(scratch, Value.dense((1, columns, depth), FLOAT32))
    losses = np.empty((panels.shape[1], native.PANEL), FLOAT32)
    sizes = {"count": len(losses), "depth": depth}
    scratch.call("to_nibbles", **{"in": floats}, out=panels, losses=Value.of(losses), **sizes, **INT4.arguments)
    losses = losses.ravel()[:columns]
    # A column that float16 scales cannot reach loses all, however few there are of it.
    if not (losses.mean() <= MOST_INT4_ERROR**2 and losses.max() <= (4 * MOST_INT4_ERROR) ** 2):
        return None
    kept = steps.new(panels)
    kept.memory[:] = panels.memory
    return Packed(weights.shape, FLOAT32, {"direct": kept}, INT4)


def lower_attention(graph: OpGraph) -> None:
    """Its products have no weights to store, so each load decides this for its own CPU."""
    for position, op in enumerate(graph.nodes):
        for inner in op.subgraphs:
            lower_attention(inner)
        if isinstance(op, Attention) and graph.dtypes[op.inputs[0]] == FLOAT32:
            graph.nodes[position] = op.replaced(weight_format=BF16)


def prefer_floats(graph: OpGraph) -> None:
    """Without a dot product, bytes multiply little faster than floats, and so lose to Winograd and in small layers."""
    for owner in all_graphs(graph):
        for position, op in enumerate(owner.nodes):
            if isinstance(op, Linear | Conv | ConvTranspose) and op.weight_format is SCALED_INT8:
                wide, shape = op.replaced(weight_format=INT8_WEIGHTS), owner.constants[op.inputs[1]].shape
                depth, columns = _sizes(op, shape)
                small = depth * columns < LEAST_WEIGHTS_A_VALUE * (depth + columns)
                if small or (isinstance(wide, Conv) and winograd_forms(wide, shape)):
                    owner.nodes[position] = wide


def _sizes(op: Linear | Conv | ConvTranspose, shape: Shape) -> Shape:
    """The depth and the columns of its product."""
    if isinstance(op, Linear):
        return shape
    if len(shape) < 3:
        return 0, 0
    if isinstance(op, Conv):
        return math.prod(shape[1:]), shape[0] // op.groups
    return shape[0] // op.groups * math.prod(shape[2:]), shape[1]


def _gains(op: Linear | Conv | ConvTranspose, weights: Array | Packed) -> bool:
    depth, columns = _sizes(op, weights.shape)
    return LEAST_DEPTH <= depth <= SCALED_INT8.MOST_DEPTH and columns >= LEAST_COLUMNS
