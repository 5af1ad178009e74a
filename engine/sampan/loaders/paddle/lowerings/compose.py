"""Short ways to add the views that lowerings are composed of."""

from functools import partial, reduce

from ....errors import OperandError
from ....graph.dtypes import INT64
from ....ops.movement.copies import Concat
from ....ops.movement.sizes import Range, ShapeOf
from ....ops.movement.views import Expand, Reshape, Slice, Transpose, Unsqueeze
from ....ops.reductions.reduce import Reduce
from ...builder import GraphBuilder
from ..node import PaddleNode

END = Slice.BEYOND_ANY_SIZE


def vector(g: GraphBuilder, *parts: int | str) -> str:
    """Joins numbers and vectors of int64."""
    if not any(isinstance(part, str) for part in parts):
        return g.constant(parts)
    return g.add(Concat(), *[part if isinstance(part, str) else g.constant([part]) for part in parts])


def size_of(g: GraphBuilder, x: str, axis: int) -> str:
    return g.add(ShapeOf(start=axis, end=axis + 1 or None), x)


def reshaped(g: GraphBuilder, x: str, *sizes: int | str) -> str:
    return g.add(Reshape(), x, vector(g, *sizes))


def shaped_like(g: GraphBuilder, x: str, other: str) -> str:
    return g.add(Reshape(allow_zero=True), x, g.add(ShapeOf(), other))


def spread_like(g: GraphBuilder, x: str, other: str) -> str:
    return g.add(Expand(), x, g.add(ShapeOf(), other))


def broadcast_all(g: GraphBuilder, tensors: list[str]) -> list[str]:
    if not tensors:
        raise OperandError("it has no operands")
    widest = reduce(partial(spread_like, g), tensors)
    return [spread_like(g, tensor, widest) for tensor in tensors]


def transposed(g: GraphBuilder, x: str, *axes: int) -> str:
    return g.add(Transpose(permutation=axes), x)


def sliced(g: GraphBuilder, x: str, axis: int, start: int | str, end: int | str = END) -> str:
    return g.add(Slice(), x, vector(g, start), vector(g, end), g.constant([axis]))


def unsqueezed(g: GraphBuilder, x: str, *axes: int) -> str:
    return g.add(Unsqueeze(), x, g.constant(axes)) if axes else x


def counting(g: GraphBuilder, count: str) -> str:
    """0, 1, 2, ... in int64."""
    return g.add(Range(), g.constant(0), count, g.constant(1))


def scaled(g: GraphBuilder, x: str, factor: float, shift: float = 0.0) -> str:
    x = x if factor == 1 else g.apply("Mul", x, factor)
    return x if shift == 0 else g.apply("Add", x, shift)


def old_scalar(g: GraphBuilder, node: PaddleNode, result: str) -> str:
    """Before Paddle 2.5 there were no scalars, and results that would be one have the shape [1]."""
    return reshaped(g, result, -1) if node.shape("Out") == (1,) else result


def is_channels_last(node: PaddleNode) -> bool:
    return any(node.get(name, "").endswith("C") for name in ("data_format", "data_layout"))


def to_channels_first(g: GraphBuilder, node: PaddleNode, slot: str) -> str:
    """With `from_channels_first` it lets a layer serve NHWC tensors, at no cost."""
    if not is_channels_last(node):
        return node[slot]
    return transposed(g, node[slot], 0, -1, *range(1, node.rank(slot) - 1))


def from_channels_first(g: GraphBuilder, node: PaddleNode, slot: str, result: str) -> str:
    return transposed(g, result, 0, *range(2, node.rank(slot)), 1) if is_channels_last(node) else result


def reduced(g: GraphBuilder, function: str, x: str, axis: int) -> str:
    return g.add(Reduce(function=function, keep_dims=False), x, g.constant([axis]))


def counted(g: GraphBuilder, mask: str, axis: int) -> str:
    return reduced(g, "Sum", g.cast(mask, INT64), axis)
