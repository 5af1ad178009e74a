"""Lowerings of sequences and optionals."""

from ....graph.dtypes import container_of
from ....ops.host import containers
from ....ops.host.containers import ConcatFromSequence, Forward, SequenceConstruct, SplitToSequence, present
from ...builder import GraphBuilder
from ..data import element_type, read_type
from ..node import OnnxNode, lowers
from ..proto import TypeProto


@lowers("OptionalHasElement", "SequenceAt", "SequenceErase", "SequenceInsert", "SequenceLength")
def _plain(g: GraphBuilder, node: OnnxNode) -> str:
    return g.add(getattr(containers, node.type)(), *node.inputs)


@lowers("Optional")
def _optional(g: GraphBuilder, node: OnnxNode) -> str:
    content = g.dtype(node.input(0)) if node.input(0) else read_type(node.required("type", TypeProto))
    return g.add(Forward(dtype=container_of("optional", content)), *node.inputs)


@lowers("OptionalGetElement")
def _optional_element(g: GraphBuilder, node: OnnxNode) -> str:
    [value] = node.exactly(1)
    content = present(g.dtype(value))
    return value if content == g.dtype(value) else g.add(Forward(dtype=content), value)


@lowers("SequenceConstruct", "SequenceEmpty")
def _sequence(g: GraphBuilder, node: OnnxNode) -> str:
    element = element_type(node.get("dtype", 1)) if node.type == "SequenceEmpty" else g.dtype(node.inputs[0])
    return g.add(SequenceConstruct(element=element), *node.inputs)


@lowers("SplitToSequence")
def _split(g: GraphBuilder, node: OnnxNode) -> str:
    return g.add(SplitToSequence(axis=node.get("axis", 0), keep_dims=node.flag("keepdims", True)), *node.inputs)


@lowers("ConcatFromSequence")
def _concat(g: GraphBuilder, node: OnnxNode) -> str:
    return g.add(ConcatFromSequence(axis=node.required("axis", int), stacks=node.flag("new_axis")), *node.inputs)
