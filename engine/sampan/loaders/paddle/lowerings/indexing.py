"""Lowerings of the operators that pick and place elements."""

import math

from ....graph.dtypes import BOOL, INT64
from ....ops.movement.copies import Concat, Gather
from ....ops.movement.indexing import GatherElements, GatherND, ScatterElements, ScatterND
from ....ops.movement.sizes import ShapeOf, Size
from ....ops.movement.views import Expand
from ...builder import GraphBuilder, Unsupported
from ...selections import nonzero
from ..node import PaddleNode, lowers
from .compose import (
    broadcast_all,
    counting,
    reshaped,
    shaped_like,
    size_of,
    spread_like,
    transposed,
    unsqueezed,
    vector,
)
from .constants import listed_values
from .tensors import axis_of, slice_of

_REDUCTIONS = {"assign": "none", "add": "add", "mul": "mul", "multiply": "mul", "amin": "min", "amax": "max"}


@lowers("gather(X Index axis)")
def _gather(g: GraphBuilder, node: PaddleNode) -> str:
    indices = reshaped(g, node["Index"], -1) if node.rank("Index") == 2 else node["Index"]
    return g.add(Gather(axis=axis_of(node, "Axis")), node["X"], indices)


@lowers("index_select(X Index axis=dim)")
def _index_select(g: GraphBuilder, node: PaddleNode) -> str:
    return g.add(Gather(axis=node.get("dim", 0)), node["X"], reshaped(g, node["Index"], -1))


@lowers("repeat_interleave(X repeats=Repeats axis=dim)")
def _repeat_each(g: GraphBuilder, node: PaddleNode) -> str:
    if node.input("RepeatsTensor"):
        raise Unsupported("with a count for each position")
    x, axis, repeats = node["X"], node.get("dim", 0), node.get("Repeats", 1)
    positions = counting(g, g.apply("Mul", size_of(g, x, axis), repeats))
    return g.add(Gather(axis=axis), x, g.apply("Div", positions, repeats))


@lowers("gather_nd(X Index)")
def _gather_nd(g: GraphBuilder, node: PaddleNode) -> str:
    return g.add(GatherND(), node["X"], node["Index"])


@lowers("index_sample(X Index)")
def _index_sample(g: GraphBuilder, node: PaddleNode) -> str:
    return g.add(GatherElements(axis=1), node["X"], node["Index"])


@lowers("take_along_axis(Input Index axis=Axis)")
def _take_along_axis(g: GraphBuilder, node: PaddleNode) -> str:
    return g.add(GatherElements(axis=node.get("Axis", 0)), node["Input"], node["Index"])


@lowers("put_along_axis(Input Index Value axis=Axis reduce=Reduce include_self=Include_self)")
def _put_along_axis(g: GraphBuilder, node: PaddleNode) -> str:
    reduction = _REDUCTIONS[node.choice("Reduce", *_REDUCTIONS)]
    if reduction != "none" and not node.flag("Include_self", True):
        raise Unsupported("without include_self")
    op = ScatterElements(axis=node.get("Axis", 0), reduction=reduction)
    return g.add(op, node["Input"], node["Index"], spread_like(g, node["Value"], node["Index"]))


@lowers("scatter(X Ids Updates)")
def _scatter(g: GraphBuilder, node: PaddleNode) -> str:
    """Without `overwrite`, the updates of one row add up, but still replace what the row held."""
    x, rows = node["X"], reshaped(g, node["Ids"], -1, 1)
    updates = reshaped(g, node["Updates"], -1, g.add(ShapeOf(start=1), x))
    if node.flag("overwrite", True):
        return g.add(ScatterND(), x, rows, updates)
    cleared = g.add(ScatterND(), x, rows, spread_like(g, g.constant(0, g.dtype(x)), updates))
    return g.add(ScatterND(reduction="add"), cleared, rows, updates)


@lowers("scatter_nd_add(X Index Updates)")
def _scatter_nd_add(g: GraphBuilder, node: PaddleNode) -> str:
    return g.add(ScatterND(reduction="add"), node["X"], node["Index"], node["Updates"])


@lowers("index_put(x indices value)")
def _index_put(g: GraphBuilder, node: PaddleNode) -> str:
    x, indices = node["x"], node.inputs("indices")
    if BOOL not in map(g.dtype, indices):
        count, columns = len(indices), [unsqueezed(g, g.cast(index, INT64), -1) for index in broadcast_all(g, indices)]
        places = g.add(Concat(axis=-1), *columns)
    elif len(indices) == 1:
        count, places = node.rank("indices"), transposed(g, nonzero(g, indices[0]), 1, 0)
    else:
        raise Unsupported("with a mask among several indices")
    shape = vector(g, g.add(ShapeOf(end=-1), places), g.add(ShapeOf(start=count), x))
    op = ScatterND(reduction="add" if node.flag("accumulate") else "none")
    return g.add(op, x, places, g.add(Expand(), g.cast(node["value"], g.dtype(x)), shape))


@lowers("masked_fill(X Mask Value)")
def _masked_fill(g: GraphBuilder, node: PaddleNode) -> str:
    return g.apply("Where", node["Mask"], g.cast(node["Value"], g.dtype(node["X"])), node["X"])


@lowers("set_value_v1")
@lowers("set_value(Input starts ends steps)", "set_value_with_tensor(Input ValueTensor starts ends steps)")
def _set_value(g: GraphBuilder, node: PaddleNode) -> str:
    """Slices a tensor of positions as the target is sliced, and scatters the values to those."""
    x, dtype = node["Input"], g.dtype(node["Input"])
    values = node.input("ValueTensor") or g.constant(listed_values(node), dtype, node.ints("shape") or [-1])
    positions = shaped_like(g, counting(g, g.add(Size(), x)), x)
    positions = slice_of(g, node, positions, node.sizes("steps", "StepsTensorList"), node.ints("decrease_axes"))
    positions = unsqueezed(g, positions, *_inserted_axes(node.ints("none_axes"), node.ints("decrease_axes")))
    updates = reshaped(g, spread_like(g, g.cast(values, dtype), positions), -1)
    return shaped_like(g, g.add(ScatterND(), reshaped(g, x, -1), reshaped(g, positions, -1, 1), updates), x)


def _inserted_axes(inserted: tuple[int, ...], dropped: tuple[int, ...]) -> list[int]:
    """Both are given as axes of the whole tensor."""
    return [axis - sum(other < axis for other in dropped) + earlier for earlier, axis in enumerate(inserted)]


@lowers("where_index", "nonzero(Condition)")
def _nonzero(g: GraphBuilder, node: PaddleNode) -> str:
    return transposed(g, nonzero(g, node["Condition"]), 1, 0)


@lowers("masked_select(X Mask)")
def _masked_select(g: GraphBuilder, node: PaddleNode) -> str:
    x = spread_like(g, node["X"], node["Mask"])
    positions = nonzero(g, reshaped(g, spread_like(g, node["Mask"], x), -1))
    return g.add(Gather(), reshaped(g, x, -1), reshaped(g, positions, -1))


@lowers("index_add(X Index AddValue)")
def _index_add(g: GraphBuilder, node: PaddleNode) -> str:
    axis, values = node.get("axis", 0), node["AddValue"]
    places = unsqueezed(g, node["Index"], *range(1, -axis if axis < 0 else node.rank("X") - axis))
    return g.add(ScatterElements(axis=axis, reduction="add"), node["X"], spread_like(g, places, values), values)


@lowers("multiplex(X Ids)")
def _multiplex(g: GraphBuilder, node: PaddleNode) -> str:
    """Each row comes from the tensor that its number names."""
    choices = g.add(Concat(axis=1), *[unsqueezed(g, tensor, 1) for tensor in node.inputs("X")])
    return g.add(GatherND(batch_axes=1), choices, g.cast(node["Ids"], INT64))


@lowers("shard_index(X)")
def _shard_index(g: GraphBuilder, node: PaddleNode) -> str:
    x, size = node["X"], max(math.ceil(node.get("index_num", 1) / node.divisor("nshards", 1)), 1)
    is_here = g.apply("Equal", g.apply("Div", x, size), node.get("shard_id", 0))
    return g.apply("Where", is_here, g.apply("Mod", x, size), node.get("ignore_value", -1))
