"""Lowerings of the operators that order, count and tell apart values."""

import math
from collections.abc import Callable, Sequence

from ....graph.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64
from ....ops.host.rare import Unique
from ....ops.host.statistics import Running, RunStarts, SearchSorted
from ....ops.movement.copies import Concat, Gather
from ....ops.movement.indexing import GatherElements, ScatterElements
from ....ops.movement.selection import TopK
from ....ops.movement.sizes import ShapeOf
from ....ops.movement.views import Expand, Squeeze
from ....ops.reductions.cumulative import Cumulate
from ....ops.reductions.reduce import ArgExtreme
from ...builder import GraphBuilder, Unsupported
from ...selections import nonzero
from ..node import PaddleNode, lowers
from .compose import counted, counting, reduced, reshaped, scaled, size_of, sliced, spread_like, transposed, vector


def _along(
    g: GraphBuilder, x: str, rank: int, axis: int, on_last: Callable[[str], Sequence[str]], keep: bool = True
) -> list[str]:
    """Runs a lowering that works along the last axis along another."""
    order = list(range(max(rank, 1)))
    axis %= len(order)
    order[axis], order[-1] = order[-1], axis
    results = [transposed(g, y, *order) for y in on_last(transposed(g, x if rank else reshaped(g, x, 1), *order))]
    return results if keep and rank else [g.add(Squeeze(), y, g.constant([axis])) for y in results]


def _sorted(g: GraphBuilder, x: str) -> list[str]:
    return g.add_many(TopK(smallest=True), [x, size_of(g, x, -1)], 2)


@lowers("kthvalue(X) Out Indices", "mode(X) Out Indices")
def _order_statistic(g: GraphBuilder, node: PaddleNode) -> dict[str, str]:
    def kth(x: str) -> list[str]:
        return [sliced(g, y, -1, -1) for y in g.add_many(TopK(smallest=True), [x, g.constant(node.get("k", 1))], 2)]

    def mode(x: str) -> list[str]:
        """The smallest of the most frequent values, where it last occurs."""
        values, places = _sorted(g, x)
        repeats = g.apply("Sub", counting(g, size_of(g, x, -1)), g.add(RunStarts(), values))
        end = g.add(ArgExtreme(axis=-1, keep_dims=True), repeats)
        return [g.add(GatherElements(axis=-1), y, end) for y in (values, places)]

    chosen = kth if node.type == "kthvalue" else mode
    values, places = _along(g, node["X"], node.rank("X"), node.get("axis", -1), chosen, node.flag("keepdim"))
    return {"Out": values, "Indices": places}


@lowers("median(X) Out Indices")
def _median(g: GraphBuilder, node: PaddleNode) -> dict[str, str]:
    averages, axes = node.choice("mode", "avg", "min") == "avg", node.ints("axis")

    def median(x: str) -> list[str]:
        (values, places), count = _sorted(g, x), size_of(g, x, -1)
        lower, upper = (g.apply("Div", scaled(g, count, 1, shift), 2) for shift in (-1, 0))
        result = g.add(Gather(axis=-1), values, lower)
        if averages:
            dtype = FLOAT64 if g.dtype(x) == FLOAT64 else FLOAT32
            both = (scaled(g, g.cast(y, dtype), 0.5) for y in (result, g.add(Gather(axis=-1), values, upper)))
            result = g.apply("Add", *both)
        if g.dtype(x).kind == "f":  # a NaN is sorted last
            largest = sliced(g, values, -1, -1)
            result = g.apply("Where", g.apply("IsNaN", largest), g.cast(largest, g.dtype(result)), result)
        return [result, g.add(Gather(axis=-1), places, lower)]

    if len(axes) > 1:
        raise Unsupported("over several axes")
    if axes:
        values, places = _along(g, node["X"], node.rank("X"), axes[0], median, node.flag("keepdim"))
    else:
        values, places = (reshaped(g, y, *[1] * node.rank("Out")) for y in median(reshaped(g, node["X"], -1)))
    return {"Out": values} if averages else {"Out": values, "Indices": places}


@lowers("cummax(x) out indices", "cummin(x) out indices")
def _running_extreme(g: GraphBuilder, node: PaddleNode) -> dict[str, str]:
    def extreme(x: str) -> list[str]:
        values = g.add(Running(function="maximum" if node.type == "cummax" else "minimum"), x)
        is_best = g.apply("Or", g.apply("Equal", x, values), g.apply("Not", g.apply("Equal", x, x)))
        return [
            values,
            g.add(Running(function="maximum"), g.apply("Where", is_best, counting(g, size_of(g, x, -1)), 0)),
        ]

    values, places = _along(g, node["x"], node.rank("x"), node.get("axis", -1), extreme)
    return {"out": values, "indices": g.cast(places, node.dtype("dtype", INT64))}


@lowers("logcumsumexp(X)")
def _running_log_sum_exp(g: GraphBuilder, node: PaddleNode) -> list[str]:
    if node.flag("exclusive") or node.flag("reverse"):
        raise Unsupported("with exclusive or reverse")
    x, rank = (reshaped(g, node["X"], -1), 1) if node.flag("flatten") else (node["X"], node.rank("X"))
    return _along(g, x, rank, node.get("axis", -1), lambda rows: [g.add(Running(function="logaddexp"), rows)])


@lowers("searchsorted(SortedSequence Values)")
def _search_sorted(g: GraphBuilder, node: PaddleNode) -> str:
    places = g.add(SearchSorted(after_equals=node.flag("right")), node["SortedSequence"], node["Values"])
    return g.cast(places, INT32 if node.flag("out_int32") else INT64)


@lowers("unique(X) Out Indices Index Counts")
def _unique(g: GraphBuilder, node: PaddleNode) -> dict[str, str]:
    op = Unique(axis=next(iter(node.ints("axis")), None), ascending=node.flag("is_sorted"))
    values, *places = g.add_many(op, [node["X"]], 4)
    numbers = [g.cast(result, node.dtype("dtype", INT64)) for result in places]
    return {"Out": values} | dict(zip(("Indices", "Index", "Counts"), numbers, strict=True))


@lowers("unique_consecutive(X) Out Index Counts")
def _unique_consecutive(g: GraphBuilder, node: PaddleNode) -> dict[str, str]:
    axes, dtype = node.ints("axis"), node.dtype("dtype", INT64)
    x, axis = (node["X"], axes[0]) if axes else (reshaped(g, node["X"], -1), 0)
    kinds = g.add_many(Unique(axis=axis), [x], 4)[2] if axes else x
    is_first = g.apply("Equal", g.add(RunStarts(), kinds), counting(g, size_of(g, kinds, 0)))
    firsts = reshaped(g, nonzero(g, is_first), -1)
    ends = sliced(g, vector(g, firsts, size_of(g, kinds, 0)), 0, 1)
    return {
        "Out": g.add(Gather(axis=axis), x, firsts),
        "Index": g.cast(scaled(g, g.add(Cumulate(), g.cast(is_first, INT64), g.constant(0)), 1, -1), dtype),
        "Counts": g.cast(g.apply("Sub", ends, firsts), dtype),
    }


def _tally(g: GraphBuilder, bins: str, weights: str, count: str) -> str:
    zeros = g.add(Expand(), g.constant(0, g.dtype(weights)), count)
    return g.add(ScatterElements(reduction="add"), zeros, bins, spread_like(g, weights, bins))


@lowers("bincount(X Weights minlength)")
def _bincount(g: GraphBuilder, node: PaddleNode) -> str:
    x, weights = g.cast(node["X"], INT64), node.input("Weights")
    sizes = g.add(Concat(), scaled(g, x, 1, 1), node.sizes("minlength"))
    weights = g.cast(weights, FLOAT32 if g.dtype(weights) == FLOAT32 else FLOAT64) if weights else g.constant(1)
    return _tally(g, x, weights, reshaped(g, reduced(g, "Max", sizes, 0), 1))


@lowers("histogram(X Weight)")
def _histogram(g: GraphBuilder, node: PaddleNode) -> str:
    if node.input("Weight") or node.flag("density"):
        raise Unsupported("with weights or as a density")
    x, bins = reshaped(g, node["X"], -1), node.get("bins", 100)
    x = x if g.dtype(x).kind == "f" else g.cast(x, FLOAT64)
    low, high = (g.constant(node.get(name, 0.0), g.dtype(x)) for name in ("min", "max"))
    if node.get("min", 0.0) == node.get("max", 0.0):
        low, high = reduced(g, "Min", x, 0), reduced(g, "Max", x, 0)
        margin = g.cast(g.apply("Equal", low, high), g.dtype(x))
        low, high = g.apply("Sub", low, margin), g.apply("Add", high, margin)
    inside = g.apply("And", g.apply("GreaterOrEqual", x, low), g.apply("LessOrEqual", x, high))
    place = g.apply("Div", scaled(g, g.apply("Sub", x, low), bins), g.apply("Sub", high, low))
    place = g.cast(g.apply("Where", inside, g.apply("Min", place, bins - 1), 0), INT64)
    return _tally(g, place, g.cast(inside, INT64), g.constant([bins]))


@lowers("isclose(Input Other Rtol Atol)", "allclose(Input Other Rtol Atol)")
def _is_close(g: GraphBuilder, node: PaddleNode) -> str:
    x, y = node["Input"], node["Other"]
    relative, absolute = (
        reshaped(g, g.cast(node[slot], g.dtype(x))) if node.input(slot) else float(node.get(slot.lower(), "0"))
        for slot in ("Rtol", "Atol")
    )
    gap, room = (
        g.apply("Abs", g.apply("Sub", x, y)),
        g.apply("Add", g.apply("Mul", g.apply("Abs", y), relative), absolute),
    )
    near = g.apply("And", g.apply("LessOrEqual", gap, room), g.apply("Less", gap, math.inf))
    close = g.apply("Or", g.apply("Equal", x, y), near)
    if node.flag("equal_nan"):
        close = g.apply("Or", close, g.apply("And", g.apply("IsNaN", x), g.apply("IsNaN", y)))
    return close if node.type == "isclose" else _all(g, close)


def _all(g: GraphBuilder, mask: str) -> str:
    return g.apply("Not", g.cast(counted(g, reshaped(g, g.apply("Not", mask), -1), 0), BOOL))


@lowers("equal_all(X Y)")
def _equal_all(g: GraphBuilder, node: PaddleNode) -> str:
    """Tensors of different shapes are simply not equal."""
    if node.rank("X") != node.rank("Y"):
        return g.constant(False, BOOL)
    x, y = (reshaped(g, node[slot], -1) for slot in "XY")
    shared = g.apply("Min", size_of(g, x, 0), size_of(g, y, 0))
    same_shape = _all(g, g.apply("Equal", g.add(ShapeOf(), node["X"]), g.add(ShapeOf(), node["Y"])))
    return g.apply("And", same_shape, _all(g, g.apply("Equal", sliced(g, x, 0, 0, shared), sliced(g, y, 0, 0, shared))))
