"""Lowerings of control flow."""

from ...ops.control import If
from ..builder import GraphBuilder
from .node import OnnxNode, lowers


@lowers("If")
def _if(g: GraphBuilder, node: OnnxNode) -> list[str]:
    then, captured = node.read_graph(node.required("then_branch"))
    otherwise, more = node.read_graph(node.required("else_branch"))
    inputs = [node.inputs[0], *dict.fromkeys(captured + more)]
    return g.add_many(If(branches=(then, otherwise)), inputs, len(then.outputs))
