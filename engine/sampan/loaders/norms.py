"""The Euclidean norm, for every format."""

from ..graph.dtypes import FLOAT32
from ..ops.reductions.reduce import Reduce
from .builder import GraphBuilder


def euclidean_norm(g: GraphBuilder, x: str, axes: str, keep_dims: bool = True, first_axis: int | None = 0) -> str:
    """Where float32 could not hold the squares, the numbers are first scaled by a power of two, which is exact."""

    def reduced(function: str, terms: str, keep_dims: bool) -> str:
        return g.add(Reduce(function=function, keep_dims=keep_dims, first_axis=first_axis), terms, axes)

    if g.dtype(x) != FLOAT32:
        return g.apply("Sqrt", reduced("Sum", g.apply("Square", x), keep_dims))
    largest = reduced("Max", g.apply("Abs", x), True)
    factor = g.apply("Where", g.apply("Greater", largest, 2.0**40), 2.0**-80, g.constant(1, FLOAT32))
    factor = g.apply("Where", g.apply("Less", largest, 2.0**-40), 2.0**90, factor)
    norm = g.apply("Sqrt", reduced("Sum", g.apply("Square", g.apply("Mul", x, factor)), keep_dims))
    return g.apply("Div", norm, factor if keep_dims else reduced("Max", factor, False))
