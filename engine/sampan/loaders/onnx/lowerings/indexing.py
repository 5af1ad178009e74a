"""Lowerings of the operators that pick, place and rank elements."""

from ....graph.dtypes import INT64
from ....ops.movement.copies import Gather
from ....ops.movement.indexing import GatherElements, GatherND, ScatterElements, ScatterND
from ....ops.movement.patterns import MoveBlocks, OneHot, Trilu
from ....ops.movement.selection import NonMaxSuppression, TopK
from ....ops.movement.views import Reshape, Squeeze
from ....ops.products.einsum import Einsum
from ....ops.reductions.cumulative import Cumulate
from ...builder import GraphBuilder
from ...selections import nonzero, suppressed
from ..node import OnnxNode, lowers


@lowers("GatherElements")
def _gather_elements(g: GraphBuilder, node: OnnxNode) -> str:
    return g.add(GatherElements(axis=node.get("axis", 0)), *node.inputs)


@lowers("GatherND")
def _gather_nd(g: GraphBuilder, node: OnnxNode) -> str:
    return g.add(GatherND(batch_axes=node.get("batch_dims", 0)), *node.inputs)


@lowers("Scatter", "ScatterElements", "ScatterND")
def _scatter(g: GraphBuilder, node: OnnxNode) -> str:
    reduction = node.choice("reduction", "none", "add", "mul", "min", "max", "mean")
    data, indices, updates = node.exactly(3)
    if node.type == "ScatterND":
        return g.add(ScatterND(reduction=reduction), data, indices, updates)
    return g.add(ScatterElements(axis=node.get("axis", 0), reduction=reduction), data, indices, updates)


@lowers("TopK")
def _top_k(g: GraphBuilder, node: OnnxNode) -> list[str]:
    count = g.constant(node.required("k", int)) if node.opset < 10 else node.inputs[1]
    op = TopK(axis=node.get("axis", -1), smallest=not node.flag("largest", True))
    return g.add_many(op, [node.inputs[0], count], 2)


@lowers("CumSum", "CumProd")
def _cumulate(g: GraphBuilder, node: OnnxNode) -> str:
    op = Cumulate(product=node.type == "CumProd", exclusive=node.flag("exclusive"), reverse=node.flag("reverse"))
    return g.add(op, *node.inputs)


@lowers("NonZero")
def _nonzero(g: GraphBuilder, node: OnnxNode) -> str:
    return nonzero(g, *node.exactly(1))


@lowers("Compress")
def _compress(g: GraphBuilder, node: OnnxNode) -> str:
    data, condition = node.exactly(2)
    if "axis" not in node.attributes:
        data = g.add(Reshape(), data, g.constant([-1]))
    return g.add(Gather(axis=node.get("axis", 0)), data, g.add(Squeeze(), nonzero(g, condition), g.constant([0])))


@lowers("NonMaxSuppression")
def _non_max_suppression(g: GraphBuilder, node: OnnxNode) -> str:
    op = NonMaxSuppression(centered=node.flag("center_point_box"))
    return suppressed(g, op, node.inputs[0], node.inputs[1], node.input(2) or g.constant(0), *node.inputs[3:])


@lowers("OneHot")
def _one_hot(g: GraphBuilder, node: OnnxNode) -> str:
    indices, depth, values = node.exactly(3)
    op = OneHot(axis=node.get("axis", -1), wraps=node.opset >= 11)
    return g.add(op, g.cast(indices, INT64), g.cast(depth, INT64), values)


@lowers("Trilu")
def _trilu(g: GraphBuilder, node: OnnxNode) -> str:
    return g.add(Trilu(upper=node.flag("upper", True)), node.inputs[0], node.input(1) or g.constant(0))


@lowers("DepthToSpace", "SpaceToDepth")
def _move_blocks(g: GraphBuilder, node: OnnxNode) -> str:
    channels_first = node.choice("mode", "DCR", "CRD") == "CRD"
    op = MoveBlocks(size=node.get("blocksize", 0), to_space=node.type == "DepthToSpace", channels_first=channels_first)
    return g.add(op, *node.inputs)


@lowers("Einsum")
def _einsum(g: GraphBuilder, node: OnnxNode) -> str:
    return g.add(Einsum(equation=node.get("equation", "")), *node.inputs)
