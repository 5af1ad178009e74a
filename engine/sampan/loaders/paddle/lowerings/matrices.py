"""Lowerings of diagonals, and of the rarer products and functions of matrices."""

from ....errors import OperandError
from ....graph.dtypes import BOOL
from ....ops.host.rare import Eye, Inverse
from ....ops.movement.copies import Gather, Pad
from ....ops.movement.indexing import GatherElements
from ....ops.movement.sizes import ShapeOf
from ....ops.movement.views import Expand, Squeeze
from ....ops.products.einsum import Einsum
from ...builder import GraphBuilder
from ..node import PaddleNode, lowers
from .compose import counting, reduced, reshaped, scaled, size_of, sliced, transposed, unsqueezed, vector

ANY_AXIS_OF_THREE = 9  # what `cross` holds where no axis was given


def _last_two(rank: int, first: int, second: int) -> list[int]:
    """The order that puts two axes last."""
    if rank < 2 or first % rank == second % rank:
        raise OperandError("it needs two different axes")
    pair = [first % rank, second % rank]
    return [axis for axis in range(rank) if axis not in pair] + pair


def _diagonal(g: GraphBuilder, matrices: str, offset: int) -> str:
    corner = sliced(g, matrices, -1 if offset > 0 else -2, abs(offset))
    length = g.apply("Min", size_of(g, corner, -2), size_of(g, corner, -1))
    rows = sliced(g, corner, -2, 0, length)
    places = g.add(Expand(), unsqueezed(g, counting(g, length), 1), vector(g, g.add(ShapeOf(end=-1), rows), 1))
    return g.add(Squeeze(), g.add(GatherElements(axis=-1), rows, places), g.constant([-1]))


def _on_diagonal(g: GraphBuilder, vectors: str, offset: int, elsewhere: float) -> str:
    size = scaled(g, size_of(g, vectors, -1), 1, abs(offset))
    pads = g.constant([max(offset, 0), max(-offset, 0)])
    row = unsqueezed(g, g.add(Pad(), vectors, pads, "", g.constant([-1])), -2)
    return g.apply("Where", g.add(Eye(dtype=BOOL, offset=offset), vector(g, size, size)), row, elsewhere)


@lowers("diagonal(Input)", "trace(Input)")
def _take_diagonal(g: GraphBuilder, node: PaddleNode) -> str:
    order = _last_two(node.rank("Input"), node.get("axis1", 0), node.get("axis2", 1))
    diagonal = _diagonal(g, transposed(g, node["Input"], *order), node.get("offset", 0))
    return diagonal if node.type == "diagonal" else reduced(g, "Sum", diagonal, -1)


@lowers("diag_v2", "diag(X)")
def _diag(g: GraphBuilder, node: PaddleNode) -> str:
    if node.rank("X") == 2:
        return _diagonal(g, node["X"], node.get("offset", 0))
    return _on_diagonal(g, reshaped(g, node["X"], -1), node.get("offset", 0), node.get("padding_value", 0.0))


@lowers("diag_embed(Input)")
def _embed_diagonal(g: GraphBuilder, node: PaddleNode) -> str:
    order = _last_two(node.rank("Input") + 1, node.get("dim1", -2), node.get("dim2", -1))
    return transposed(g, _on_diagonal(g, node["Input"], node.get("offset", 0), 0), *map(order.index, range(len(order))))


@lowers("inverse(Input) Output")
def _inverse(g: GraphBuilder, node: PaddleNode) -> str:
    return g.add(Inverse(), node["Input"])


@lowers("cross(X Y axis=dim)")
def _cross(g: GraphBuilder, node: PaddleNode) -> str:
    axis = node.get("dim", ANY_AXIS_OF_THREE)
    if axis == ANY_AXIS_OF_THREE:
        if 3 not in node.shape("X"):
            raise OperandError("it needs an axis of size 3")
        axis = node.shape("X").index(3)
    (x1, x2), (y1, y2) = (
        [g.add(Gather(axis=axis), node[slot], g.constant(turn)) for turn in ([1, 2, 0], [2, 0, 1])] for slot in "XY"
    )
    return g.apply("Sub", g.apply("Mul", x1, y2), g.apply("Mul", x2, y1))


@lowers("kron(X Y)")
def _kronecker(g: GraphBuilder, node: PaddleNode) -> str:
    rank = max(node.rank("X"), node.rank("Y"))
    x, y = (unsqueezed(g, node[slot], *range(rank - node.rank(slot))) for slot in "XY")
    product = g.apply("Mul", unsqueezed(g, x, *range(1, 2 * rank, 2)), unsqueezed(g, y, *range(0, 2 * rank, 2)))
    return reshaped(g, product, g.apply("Mul", g.add(ShapeOf(), x), g.add(ShapeOf(), y)))


@lowers("bilinear_tensor_product", "bilinear(X Y Weight Bias)")
def _bilinear(g: GraphBuilder, node: PaddleNode) -> str:
    product = g.add(Einsum(equation="bi,oij,bj->bo"), node["X"], node["Weight"], node["Y"])
    return g.apply("Add", product, node["Bias"]) if node.input("Bias") else product
