"""Lets products and lookups read float16 and bfloat16 constants as they are, before the graph is widened.

Such weights count as float32 from here on, though their array keeps its 16 bits until it is packed.
"""

from ..graph.dtypes import FLOAT32, Array, is_half, widened
from ..ops.base import Operator, OpGraph
from ..ops.elementwise.conversion import Convert
from ..ops.elementwise.maps import Cast
from ..ops.movement.copies import Gather
from ..ops.movement.views import Identity, Transpose
from ..ops.products.conv import Conv
from ..ops.products.conv_transpose import ConvTranspose
from ..ops.products.matmul import Linear, MatMul
from ..ops.products.tables import UINT16, GatherHalves
from .matcher import Index
from .prune import prune
from .subgraphs import all_graphs


def keep_half_weights(graph: OpGraph) -> None:
    for owner in all_graphs(graph):
        index = Index(owner)
        owner.nodes = [_as_product(op, index) or _as_lookup(op, index) or op for op in owner.nodes]
        prune(owner)


def _stored(name: str, index: Index) -> Array | None:
    """The 16-bit constant that a tensor is, or is only a widened or transposed copy of."""
    swaps = 0
    while (op := index.producers.get(name)) and (
        isinstance(op, Identity)
        or (isinstance(op, Cast | Convert) and op.to == FLOAT32)
        or (isinstance(op, Transpose) and op.permutation in (None, (1, 0)))
    ):
        name, swaps = op.inputs[0], swaps + isinstance(op, Transpose)
    array = index.constant(name)
    if array is None or not is_half(array.dtype) or array.size == 0 or array.ndim < 2 or (swaps and array.ndim > 2):
        return None
    return array.T if swaps % 2 else array


def _as_product(op: Operator, index: Index) -> Operator | None:
    graph = index.graph
    if not isinstance(op, MatMul | Conv | ConvTranspose) or widened(graph.dtypes[op.inputs[0]]) != FLOAT32:
        return None
    weights = _stored(op.inputs[1], index)
    if weights is None or (isinstance(op, MatMul) and weights.ndim != 2):
        return None
    name = graph.add_constant(op.inputs[1], weights)
    graph.dtypes[name] = FLOAT32
    product = Linear(name=op.name, outputs=op.outputs) if isinstance(op, MatMul) else op
    return product.replaced(inputs=(op.inputs[0], name, *op.inputs[2:]))


def _as_lookup(op: Operator, index: Index) -> Operator | None:
    if type(op) is not Gather or op.axis != 0 or op.inputs[1] in index.graph.constants:
        return None
    if (table := _stored(op.inputs[0], index)) is None:
        return None
    inputs = index.graph.add_constant(op.inputs[0], table.view(UINT16)), op.inputs[1]
    return GatherHalves(name=op.name, inputs=inputs, outputs=op.outputs, coding=table.dtype.name, wraps=op.wraps)
