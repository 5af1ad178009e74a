"""Computes at load what depends on constants alone."""

import sys
from collections import Counter

import numpy as np

from ..errors import OperandError
from ..graph.dtypes import STRING, Array
from ..graph.value import Packed, Value
from ..ops.base import Operator, OpGraph

# A result may outgrow its operands this far; a larger broadcast is cheaper to compute than to keep.
SMALL_BYTES, MOST_GROWTH = 1 << 16, 8
# All constants together may grow this far, or a chain of small steps would have no end. The rest is left to the runs.
SPARE_BYTES, MOST_TOTAL_GROWTH = 1 << 22, 32


def fold_constants(graph: OpGraph, spared: type[Operator] | tuple[()] = ()) -> None:
    readers = Counter([name for op in graph.nodes for name in op.inputs] + [info.name for info in graph.outputs])
    room, kept = SPARE_BYTES + MOST_TOTAL_GROWTH * sum(map(_bytes, graph.constants.values())), []
    for op in graph.nodes:
        constant = not isinstance(op, spared) and all(name in graph.constants for name in op.inputs if name)
        results = _folded(op, graph) if constant and room > 0 else None
        if results is None:
            kept.append(op)
            continue
        graph.constants.update(results)
        room -= sum(map(_bytes, results.values()))
        for name in filter(None, op.inputs):
            readers[name] -= 1
            room += 0 if readers[name] else _bytes(graph.constants.pop(name))
    graph.nodes = kept


def _bytes(constant: Array | Packed) -> int:
    if isinstance(constant, Packed):
        return 0
    return constant.nbytes + (sum(map(sys.getsizeof, constant.ravel())) if constant.dtype == STRING else 0)


def _folded(op: Operator, graph: OpGraph) -> dict[str, Array] | None:
    if not op.computes or not op.deterministic or op.data_dependent:
        return None
    inputs = [Value.of(graph.constants[name]) if name else None for name in op.inputs]
    try:
        outs = op.replaced().infer_shape(inputs)
        given = sum(value.size * value.dtype.itemsize for value in inputs if value)
        if sum(out.size * out.dtype.itemsize for out in outs) > max(SMALL_BYTES, MOST_GROWTH * given):
            return None
        with np.errstate(all="ignore"):
            results = zip(op.outputs, outs, op.fold(outs, *inputs), strict=False)
            return {name: np.asarray(result, out.dtype) for name, out, result in results if name}
    except OperandError:
        return None  # it is reported if a run ever reaches it, which in a branch may be never
