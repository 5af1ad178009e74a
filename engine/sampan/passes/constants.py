"""Computes at load what depends on constants alone."""

import numpy as np

from ..errors import OPERAND_FAULTS
from ..graph.dtypes import Array
from ..graph.value import Value
from ..ops.base import Operator, OpGraph

# A result may outgrow its operands this far; a larger broadcast is cheaper to compute than to keep.
SMALL_BYTES, MOST_GROWTH = 1 << 16, 8


def fold_constants(graph: OpGraph, spared: type[Operator] | tuple[()] = ()) -> None:
    kept = []
    for op in graph.nodes:
        constant = not isinstance(op, spared) and all(name in graph.constants for name in op.inputs if name)
        results = _folded(op, graph) if constant else None
        if results is None:
            kept.append(op)
        else:
            graph.constants.update(results)
    graph.nodes = kept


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
    except OPERAND_FAULTS:
        return None  # it is reported if a run ever reaches it, which in a branch may be never
