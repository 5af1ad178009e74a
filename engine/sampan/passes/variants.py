"""Cuts other graphs from one that is ready to run. They share its constants, and leave it as it is."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from ..graph.dtypes import Array
from ..graph.graph import TensorInfo
from ..ops.base import OpGraph
from ..ops.control import If
from ..ops.movement.views import Identity
from .prune import prune


def with_outputs(graph: OpGraph, names: Sequence[str]) -> OpGraph:
    """It has only the operators and constants that these tensors need, but all the inputs."""
    declared = {info.name: info for info in graph.outputs}
    outputs = [declared.get(name) or TensorInfo(name, graph.dtypes[name], None) for name in names]
    cut = replace(graph, outputs=outputs, nodes=[op.replaced() for op in graph.nodes], dtypes=dict(graph.dtypes))
    prune(cut)
    return cut


def with_input_fixed(graph: OpGraph, name: str, value: Array) -> OpGraph:
    """The input becomes a constant, and each `If` on it gives way to the branch that it chooses."""
    inputs = [info for info in graph.inputs if info.name != name]
    cut = replace(graph, inputs=inputs, nodes=[], constants=graph.constants | {name: value}, dtypes=dict(graph.dtypes))
    for op in graph.nodes:
        if not isinstance(op, If) or op.inputs[0] != name:
            cut.nodes.append(op)
            continue
        branch = op.chosen(value.ravel().tolist())
        cut.constants |= branch.constants
        cut.dtypes |= branch.dtypes
        results = zip(branch.outputs, op.outputs, strict=True)
        cut.nodes += branch.nodes
        cut.nodes += [Identity(name=op.name, inputs=(info.name,), outputs=(outer,)) for info, outer in results if outer]
    return cut


def split_off_products(graph: OpGraph, steady: Collection[str]) -> tuple[OpGraph | None, OpGraph]:
    """A graph for the products that depend on the `steady` inputs alone, if there are any, and one that takes them."""
    known = {"", *steady, *graph.constants}
    products: set[str] = set()
    for op in graph.nodes:
        if op.deterministic and known.issuperset(op.inputs):
            known.update(op.outputs)
            products.update(op.outputs if op.packs else ())
    if not products:
        return None, graph
    others = replace(graph, nodes=[op for op in graph.nodes if products.isdisjoint(op.outputs)])
    rest = with_outputs(others, [info.name for info in graph.outputs])
    read = [*(name for op in rest.nodes for name in op.inputs), *(info.name for info in rest.outputs)]
    setup = with_outputs(graph, [name for name in dict.fromkeys(read) if name in products])
    setup.inputs = [info for info in graph.inputs if info.name in steady]
    rest.inputs = [*graph.inputs, *setup.outputs]
    return setup, rest
