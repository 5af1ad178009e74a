"""Lowerings of the operators that fold, scan or rank along axes."""

import math

from ....graph.dtypes import BOOL, FLOAT32, INT32, INT64
from ....ops.movement.selection import TopK
from ....ops.reductions.cumulative import Cumulate
from ....ops.reductions.reduce import ArgExtreme, Reduce
from ...builder import GraphBuilder
from ...norms import euclidean_norm
from ..node import PaddleNode, lowers
from .compose import old_scalar, reshaped, size_of

_FUNCTIONS = {"sum": "Sum", "mean": "Mean", "prod": "Prod", "min": "Min", "max": "Max", "all": "Min", "any": "Max"}


def _axes(node: PaddleNode, name: str) -> str:
    return "" if node.flag("reduce_all") or node.flag("asvector") else node.sizes(name)


@lowers(*[f"reduce_{name}" for name in [*_FUNCTIONS, "amin", "amax"]], "mean_all(X)")
@lowers(*[f"{name}(X dim axis=dim keepdim=keep_dim dtype=out_dtype)" for name in [*_FUNCTIONS, "amin", "amax"]])
def _reduce(g: GraphBuilder, node: PaddleNode) -> str:
    name = {"mean_all": "mean"}.get(node.type, node.type.removeprefix("reduce_").replace("am", "m"))
    dtype = g.dtype(node["X"])
    if name == "sum":
        dtype = node.dtype("out_dtype", INT64 if dtype in (BOOL, INT32) else dtype)
    op, x = Reduce(function=_FUNCTIONS[name], keep_dims=node.flag("keep_dim")), node["X"]
    if name in ("all", "any"):  # as floats they stay in C, and an empty axis gives an infinity of the right sign
        result = g.apply("Greater", g.add(op, g.cast(g.cast(x, BOOL), FLOAT32), _axes(node, "dim")), 0)
    else:
        result = g.add(op, g.cast(x, dtype), _axes(node, "dim"))
    return old_scalar(g, node, result)


@lowers("logsumexp(X)")
def _log_sum_exp(g: GraphBuilder, node: PaddleNode) -> str:
    x, axes, total = node["X"], _axes(node, "axis"), Reduce(function="Sum", keep_dims=node.flag("keepdim"))
    shift = g.add(Reduce(function="Max"), x, axes)
    shift = g.apply("Where", g.apply("Less", g.apply("Abs", shift), math.inf), shift, 0)
    logarithm = g.apply("Log", g.add(total, g.apply("Exp", g.apply("Sub", x, shift)), axes))
    return old_scalar(g, node, g.apply("Add", logarithm, g.add(total.replaced(), shift, axes)))


@lowers("p_norm(X)", "frobenius_norm(X dim axis=dim)", "dist(X Y)")
def _p_norm(g: GraphBuilder, node: PaddleNode) -> str:
    x, order = node["X"], node.get("porder", node.get("p", 2.0))
    x = g.apply("Sub", x, node["Y"]) if node.type == "dist" else x
    axes, keep_dims = (
        _axes(node, "axis" if node.type == "p_norm" else "dim"),
        node.flag("keepdim", node.flag("keep_dim")),
    )

    def reduced(function: str, terms: str) -> str:
        return old_scalar(g, node, g.add(Reduce(function=function, keep_dims=keep_dims), terms, axes))

    if math.isinf(order):
        return reduced("Max" if order > 0 else "Min", g.apply("Abs", x))
    if order == 0:
        return reduced("Sum", g.apply("Sign", g.apply("Abs", x)))
    if order == 2:
        return old_scalar(g, node, euclidean_norm(g, x, axes, keep_dims))
    return g.apply("Pow", reduced("Sum", g.apply("Pow", g.apply("Abs", x), order)), 1 / order)


@lowers("norm(X) Out Norm")
def _normalize(g: GraphBuilder, node: PaddleNode) -> dict[str, str]:
    total = g.add(Reduce(function="Sum"), g.apply("Square", node["X"]), node.sizes("axis"))
    norm = g.apply("Sqrt", g.apply("Add", total, node.get("epsilon", 1e-10)))
    return {"Out": g.apply("Div", node["X"], norm), "Norm": norm}


@lowers("arg_max", "arg_min", "argmax(X axis)", "argmin(X axis)")
def _arg_extreme(g: GraphBuilder, node: PaddleNode) -> str:
    flat, keep_dims = node.flag("flatten"), node.flag("keepdims")
    op = ArgExtreme(axis=0 if flat else node.get("axis", 0), keep_dims=keep_dims, smallest=node.type.endswith("min"))
    result = g.add(op, reshaped(g, node["X"], -1) if flat else node["X"])
    result = reshaped(g, result, *[1] * node.rank("Out")) if flat else old_scalar(g, node, result)
    return g.cast(result, node.dtype("dtype", INT64))


@lowers("top_k", "top_k_v2", "topk(X k) Out Indices", "argsort(X) Out Indices")
def _top_k(g: GraphBuilder, node: PaddleNode) -> dict[str, str]:
    x, axis = node["X"], node.get("axis", -1)
    count = size_of(g, x, axis) if node.type == "argsort" else node.sizes("k", "K")
    largest = node.flag("descending") if node.type == "argsort" else node.flag("largest", True)
    values, indices = g.add_many(TopK(axis=axis, smallest=not largest), [x, count], 2)
    return {"Out": values, "Indices": indices}


@lowers("cumsum(X axis)", "cumprod(X)")
def _cumulate(g: GraphBuilder, node: PaddleNode) -> str:
    op = Cumulate(product=node.type == "cumprod", exclusive=node.flag("exclusive"), reverse=node.flag("reverse"))
    if node.flag("flatten"):
        return g.add(op, reshaped(g, node["X"], -1), g.constant(0))
    return g.add(op, node["X"], g.constant(node.get("axis", node.get("dim", -1))))
