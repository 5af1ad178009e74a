"""Removes what no output depends on."""

from ..ops.base import OpGraph


def prune(graph: OpGraph) -> None:
    needed = {info.name for info in graph.outputs}
    kept = []
    for op in reversed(graph.nodes):
        if not needed.isdisjoint(filter(None, op.outputs)):
            while op.optional_outputs and op.outputs[-1] not in needed:
                op.outputs = op.outputs[:-1]
            needed.update(op.inputs)
            kept.append(op)
    graph.nodes = kept[::-1]
    graph.constants = {name: constant for name, constant in graph.constants.items() if name in needed}
