"""Drops operators that change nothing or repeat an earlier one, and rewrites costly ones."""

from typing import Any

import numpy as np

from ..graph.dtypes import FLOAT32
from ..ops.base import Operator, OpGraph
from ..ops.elementwise.maps import Cast, Elementwise
from ..ops.host.containers import Forward
from ..ops.images.sampling import Sampling
from ..ops.movement.views import Identity
from .matcher import Index
from .prune import prune

SMALL_CONSTANT_BYTES = 64


def simplify(graph: OpGraph) -> None:
    index, outputs = Index(graph), {info.name for info in graph.outputs}
    captured = {name for op in graph.nodes if op.subgraphs for name in op.inputs}  # known by name inside
    aliases = _equal_constants(graph)
    seen: dict[Any, Operator] = {}
    kept = []
    for op in graph.nodes:
        if not op.subgraphs and not aliases.keys().isdisjoint(op.inputs):
            op = op.replaced(inputs=tuple(aliases.get(name, name) for name in op.inputs))
        op = _cheaper(op, index)
        sources = op.inputs[:1] if _changes_nothing(op, graph) else _repeated(op, seen)
        if sources and outputs.isdisjoint(op.outputs) and captured.isdisjoint(op.outputs):
            aliases.update(zip(op.outputs, sources, strict=True))
        else:
            kept.append(op)
    graph.nodes = kept


def bypass_output_copies(subgraph: OpGraph) -> None:
    """Exporters copy what a body only hands on, but nobody reads a subgraph's outputs by name or writes to them."""
    sources: dict[str, str] = {}
    for op in subgraph.nodes:
        if _changes_nothing(op, subgraph):
            sources[op.outputs[0]] = sources.get(op.inputs[0], op.inputs[0])
    subgraph.outputs = [info._replace(name=sources.get(info.name, info.name)) for info in subgraph.outputs]
    prune(subgraph)


def _equal_constants(graph: OpGraph) -> dict[str, str]:
    first: dict[Any, str] = {}
    return {
        name: first.setdefault((constant.dtype, constant.shape, constant.tobytes()), name)
        for name, constant in graph.constants.items()
        if isinstance(constant, np.ndarray) and constant.nbytes <= SMALL_CONSTANT_BYTES and constant.dtype.kind in "iu"
    }


def _changes_nothing(op: Operator, graph: OpGraph) -> bool:
    if not isinstance(op, Identity | Cast | Forward) or not op.inputs:
        return False
    return graph.dtypes[op.inputs[0]] == graph.dtypes[op.outputs[0]]


def _repeated(op: Operator, seen: dict[Any, Operator]) -> tuple[str, ...]:
    """The outputs of an equal, earlier operator. Exporters repeat shape arithmetic for every layer."""
    if not op.deterministic or op.subgraphs or not all(op.outputs):
        return ()
    attributes = [item for item in vars(op).items() if item[0] not in ("name", "outputs")]
    if not all(isinstance(value, int | str | tuple | np.dtype | Sampling | None) for _, value in attributes):
        return ()
    earlier = seen.setdefault((op.__class__, len(op.outputs), frozenset(attributes)), op)
    return () if earlier is op else earlier.outputs


def _cheaper(op: Operator, index: Index) -> Operator:
    if not isinstance(op, Elementwise) or op.function != "Pow" or index.graph.dtypes[op.inputs[0]] != FLOAT32:
        return op
    exponent = index.scalar(op.inputs[1])
    if exponent is None or exponent.item() not in (2, 3):
        return op
    function = "Square" if exponent.item() == 2 else "Cube"
    return op.replaced(function=function, inputs=op.inputs[:1], least_rank=exponent.ndim)
