"""Lowerings of the operators that make tensors."""

import math
from typing import Any

import numpy as np

from ....errors import OperandError
from ....graph.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType
from ....graph.limits import check_shape
from ....graph.shapes import normalize_axis
from ....ops.host.random import Random
from ....ops.movement.patterns import OneHot
from ....ops.movement.sizes import Range
from ....ops.movement.views import Expand, Squeeze
from ...builder import GraphBuilder
from ..node import PaddleNode, lowers
from ..program import number_from
from .compose import counting, reshaped, size_of, spread_like, unsqueezed, vector

MOST_FILLED = 64  # a larger tensor of one value stays a broadcast

_VALUE_LISTS = ("values", "fp32_values", "fp64_values", "int32_values", "int64_values", "bool_values")


def listed_values(node: PaddleNode) -> Any:
    return next(filter(None, map(node.operation.attributes.get, _VALUE_LISTS)), ())


def _fill_value(g: GraphBuilder, node: PaddleNode, dtype: DType) -> str:
    if tensor := node.input("ValueTensor") or node.input("value"):
        return reshaped(g, g.cast(tensor, dtype))
    text = node.get("str_value", "")  # exact where the float32 attribute is not
    value: Any = number_from(text) if text else node.get("value", None) or 0
    if not isinstance(value, int | float):
        raise OperandError("its value must be a number")
    if dtype.kind in "iu":
        value = min(max(value, np.iinfo(dtype).min), np.iinfo(dtype).max)
    with np.errstate(over="ignore"):
        return g.constant(value, dtype)


@lowers("fill_constant", "full()", "full_with_tensor(value shape)")
def _fill(g: GraphBuilder, node: PaddleNode) -> str:
    dtype = node.dtype("dtype", FLOAT32)
    value, shape = _fill_value(g, node, dtype), node.sizes("shape", "ShapeTensor", "ShapeTensorList")
    if g.known(value) is None or g.known(shape) is None or math.prod(g.known(shape).tolist()) > MOST_FILLED:
        return g.add(Expand(), value, shape)
    check_shape(tuple(g.known(shape).tolist()))
    return g.constant(np.full(g.known(shape), g.known(value)), dtype)


@lowers("fill_any_like", "fill_zeros_like", "full_like(X value)")
def _fill_like(g: GraphBuilder, node: PaddleNode) -> str:
    x = node["X"]
    value = _fill_value(g, node, node.dtype("dtype", g.dtype(x)))
    if node.declared("X").has_lod:  # reading the input passes its LoD on
        return g.apply("Where", g.cast(x, BOOL), value, value)
    return spread_like(g, value, x)


@lowers("fill_constant_batch_size_like", "full_batch_size_like(Input)")
def _fill_batch(g: GraphBuilder, node: PaddleNode) -> str:
    shape: list[int | str] = list(node.ints("shape"))
    shape[normalize_axis(node.get("output_dim_idx", 0), len(shape))] = size_of(
        g, node["Input"], node.get("input_dim_idx", 0)
    )
    return g.add(Expand(), _fill_value(g, node, node.dtype("dtype", FLOAT32)), vector(g, *shape))


@lowers("full_int_array()")
def _integers(g: GraphBuilder, node: PaddleNode) -> str:
    return g.constant(node.ints("value"), node.dtype("dtype", INT64))


@lowers("assign_value()")
def _values(g: GraphBuilder, node: PaddleNode) -> str:
    return g.constant(listed_values(node), node.dtype("dtype", FLOAT32), node.ints("shape"))


@lowers("range", "arange(Start End Step)")
def _range(g: GraphBuilder, node: PaddleNode) -> str:
    dtype = node.dtype("dtype", g.dtype(node["Start"]))
    return g.add(Range(), *[reshaped(g, g.cast(node[slot], dtype)) for slot in ("Start", "End", "Step")])


@lowers("linspace(Start Stop Num)")
def _linspace(g: GraphBuilder, node: PaddleNode) -> str:
    dtype, count = node.dtype("dtype", FLOAT32), g.cast(node["Num"], INT64)
    start, stop = (g.cast(g.cast(node[slot], dtype), FLOAT64) for slot in ("Start", "Stop"))
    covered = g.apply("Mul", g.cast(counting(g, count), FLOAT64), g.apply("Sub", stop, start))
    gaps = g.cast(g.apply("Max", g.apply("Sub", count, 1), 1), FLOAT64)
    return g.cast(g.apply("Add", start, g.apply("Div", covered, gaps)), dtype)


@lowers("eye(num_rows num_columns)")
def _eye(g: GraphBuilder, node: PaddleNode) -> str:
    rows, columns = node.sizes("num_rows"), node.sizes("num_columns")
    columns = g.apply("Where", g.apply("Less", columns, 0), rows, columns)
    diagonal = g.apply("Equal", unsqueezed(g, counting(g, rows), 1), counting(g, columns))
    return g.cast(diagonal, node.dtype("dtype", FLOAT32))


@lowers("one_hot_v1", "one_hot_v2", "one_hot(X depth)")
def _one_hot(g: GraphBuilder, node: PaddleNode) -> str:
    indices = g.add(Squeeze(), node["X"], g.constant([-1])) if node.type == "one_hot_v1" else node["X"]
    values = g.constant([0, 1], node.dtype("dtype", FLOAT32))
    return g.add(OneHot(wraps=False), g.cast(indices, INT64), node.sizes("depth", "depth_tensor"), values)


@lowers("uniform_random", "uniform(shape min max)", "gaussian_random", "gaussian(shape)")
def _random(g: GraphBuilder, node: PaddleNode) -> str:
    uniform = node.type.startswith("uniform")
    op = Random(
        distribution="uniform" if uniform else "normal",
        parameters=(
            node.get("min", -1.0) if uniform else node.get("mean", 0.0),
            node.get("max" if uniform else "std", 1.0),
        ),
        dtype=node.dtype("dtype", FLOAT32),
        seed=node.get("seed", 0) % (1 << 32) or None,
    )
    return g.add(op, node.sizes("shape", "ShapeTensor", "ShapeTensorList"))
