"""Proves from the graph what a run does to each state: whether it only appends to it, or hands it on unchanged."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

from ..graph.dtypes import FLOAT16, FLOAT32, MOVABLE
from ..ops.attention.caches import WriteCache
from ..ops.base import Operator, OpGraph
from ..ops.control import If
from ..ops.elementwise.maps import Cast
from ..ops.movement.copies import Concat
from ..ops.movement.views import Identity

Conditions = tuple[bytes, ...]  # the values of the inputs that choose a branch


class Appending(NamedTuple):
    """`op` appends to its first operand. If the state is `widened`, that is its float32 form."""

    op: Concat | WriteCache
    widened: bool


class StateFlow:
    """For runs whose inputs give the `If` operators these `conditions`. `graph` has their branches in their place."""

    def __init__(self, graph: OpGraph, sources: Mapping[str, str], conditions: Mapping[str, bool]) -> None:
        self.graph = _with_branches(graph, conditions)
        self._producers = {name: op for op in self.graph.nodes for name in op.outputs}
        self.unchanged = {name for name, output in sources.items() if self._origin(output) == name}
        self.appended = {name: found for name, output in sources.items() if (found := self._appending(name, output))}

    def _origin(self, name: str) -> str:
        while isinstance(op := self._producers.get(name), Identity | Cast) and self._types(op)[0] == self._types(op)[1]:
            name = op.inputs[0]
        return name

    def _types(self, op: Operator) -> tuple[object, object]:
        return self.graph.dtypes[op.inputs[0]], self.graph.dtypes[op.outputs[0]]

    def _appending(self, name: str, output: str) -> Appending | None:
        op = self._producers.get(self._origin(output))
        widened = isinstance(op, Cast) and self._types(op) == (FLOAT32, FLOAT16)
        if op and widened:
            op = self._producers.get(self._origin(op.inputs[0]))
        if not isinstance(op, Concat | WriteCache) or self.graph.dtypes[op.outputs[0]] not in MOVABLE:
            return None
        past = self._origin(op.inputs[0])
        if widened:
            cast = self._producers.get(past)
            past = self._origin(cast.inputs[0]) if isinstance(cast, Cast) else ""
        return Appending(op, widened) if past == name and len(op.inputs) > 1 else None


def condition_inputs(graph: OpGraph) -> list[str]:
    """The inputs that choose a branch, as the flag of a decoder that is merged with its first step does."""
    inputs = {info.name for info in graph.inputs}
    return list(dict.fromkeys(op.inputs[0] for op in graph.nodes if isinstance(op, If) and op.inputs[0] in inputs))


def _with_branches(graph: OpGraph, conditions: Mapping[str, bool]) -> OpGraph:
    flat = dataclasses.replace(graph, nodes=[], constants=dict(graph.constants), dtypes=dict(graph.dtypes))
    for op in graph.nodes:
        branch = op.chosen([conditions[op.inputs[0]]]) if isinstance(op, If) and op.inputs[0] in conditions else None
        if branch is None or any(info.dtype not in MOVABLE for info in branch.inputs + branch.outputs):
            flat.nodes.append(op)
            continue
        flat.nodes += branch.nodes
        flat.constants |= branch.constants
        flat.dtypes |= branch.dtypes
        results = zip(branch.outputs, op.outputs, strict=False)
        flat.nodes += [Identity(name=op.name, inputs=(info.name,), outputs=(name,)) for info, name in results if name]
    return flat
