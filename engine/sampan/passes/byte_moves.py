"""Operators that only pick or move values do so on bytes, if they stand between a dequantisation and a quantisation."""

import numpy as np

from ..ops.base import Operator, OpGraph
from ..ops.elementwise.quantization import UINT8, ScalarDequantize, ScalarQuantize
from ..ops.movement.copies import Concat
from ..ops.movement.views import Slice, Transpose, View
from ..ops.reductions.pooling import Pool
from .matcher import Index


def move_bytes(graph: OpGraph) -> None:
    """quantize(move(x)) is move(quantize(x)). What then stands before the move is nothing, or a table."""
    if not any(isinstance(op, ScalarDequantize) for op in graph.nodes):
        return
    index, nodes = Index(graph), list[Operator]()
    for op in graph.nodes:
        nodes += (isinstance(op, ScalarQuantize) and _moved(op, index)) or [op]
    graph.nodes = nodes


def _moved(quantizer: ScalarQuantize, index: Index) -> list[Operator]:
    graph, move = index.graph, index.producers.get(quantizer.inputs[0])
    if not move or index.readers[quantizer.inputs[0]] != 1 or not _only_picks(move) or not 0 < quantizer.alpha < np.inf:
        return []
    nodes, inputs = list[Operator](), list(move.inputs)
    for position in range(len(inputs) if isinstance(move, Concat) else 1):
        source = index.producers.get(inputs[position])
        if not isinstance(source, ScalarDequantize) or not abs(source.alpha) < 1e30:
            return []
        if _undoes(quantizer, source, graph):
            inputs[position] = source.inputs[0]
        elif isinstance(move, Concat):
            inputs[position] = name = graph.unused_name(quantizer.outputs[0])
            graph.dtypes[name] = quantizer.to
            nodes.append(quantizer.replaced(name=name, inputs=source.outputs, outputs=(name,)))
        else:
            return []
    return [*nodes, move.replaced(inputs=tuple(inputs), outputs=quantizer.outputs)]


def _only_picks(op: Operator) -> bool:
    is_maximum = isinstance(op, Pool) and op.pooling == "max" and len(op.outputs) == 1
    return is_maximum or isinstance(op, View | Transpose | Slice | Concat)


def _undoes(quantizer: ScalarQuantize, source: ScalarDequantize, graph: OpGraph) -> bool:
    """Whether every byte comes back as it was."""
    values = np.arange(256, dtype=UINT8).view(graph.dtypes[source.inputs[0]])
    with np.errstate(all="ignore"):
        [result] = quantizer.compute(source.compute(values)[0].astype(np.float32))
    return values.dtype == quantizer.to and np.array_equal(result, values)
