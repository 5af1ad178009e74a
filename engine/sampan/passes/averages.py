"""Takes a global average before a pointwise convolution that adds channels, instead of after it.

The two commute. The average then reads the narrow tensor, and no longer forces the wide one to exist as a whole.
"""

from ..graph.dtypes import FLOAT32
from ..ops.base import Operator, OpGraph
from ..ops.products.conv import Conv
from ..ops.reductions.reduce import Reduce
from .matcher import Index


def average_before_widening(graph: OpGraph) -> None:
    index = Index(graph)
    nodes: list[Operator] = []
    for op in graph.nodes:
        conv = index.producers.get(op.inputs[0]) if isinstance(op, Reduce) else None
        if isinstance(op, Reduce) and isinstance(conv, Conv) and _commute(op, conv, index):
            narrow = graph.unused_name(op.outputs[0] + ".narrow")
            graph.dtypes[narrow] = FLOAT32
            nodes.append(op.replaced(inputs=(conv.inputs[0], *op.inputs[1:]), outputs=(narrow,)))
            op = conv.replaced(inputs=(narrow, *conv.inputs[1:]), outputs=op.outputs)
        nodes.append(op)
    graph.nodes = nodes


def _commute(average: Reduce, conv: Conv, index: Index) -> bool:
    weights, window = index.constant(conv.inputs[1]), conv.window
    if weights is None or weights.ndim < 3 or conv.activation or conv.operand(3):
        return False
    pointwise = {*weights.shape[2:], *window.strides} == {1} and not any(window.pads)
    widens = weights.shape[0] >= 2 * weights.shape[1] * conv.groups and conv.least_rank <= weights.ndim
    floats = index.graph.dtypes[conv.inputs[1]] == FLOAT32
    return floats and pointwise and widens and _is_global_average(average, weights.ndim, index)


def _is_global_average(op: Reduce, rank: int, index: Index) -> bool:
    if op.function != "Mean" or not op.keep_dims:
        return False
    if not any(op.inputs[1:]):
        return op.first_axis == 2
    axes = index.constant(op.inputs[1])
    return axes is not None and sorted(axis + rank * (axis < 0) for axis in axes.ravel().tolist()) == [*range(2, rank)]
