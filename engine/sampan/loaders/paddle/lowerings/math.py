"""Lowerings of arithmetic: binary functions, scaling and products."""

import math
from functools import partial, reduce

import numpy as np

from ....graph.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64
from ....ops.base import only_element
from ....ops.elementwise.maps import relu
from ....ops.movement.axes import MergeAxes, SwapLastAxes
from ....ops.movement.sizes import ShapeOf
from ....ops.movement.views import Flatten, Slice
from ....ops.products.einsum import Einsum
from ....ops.products.matmul import MatMul
from ...builder import GraphBuilder, Unsupported
from ..node import PaddleNode, lowers
from .compose import reshaped, scaled, unsqueezed

_BINARY = {
    "Add": ("elementwise_add", "add"),
    "Sub": ("elementwise_sub", "subtract"),
    "Mul": ("elementwise_mul", "multiply"),
    "Div": ("elementwise_div", "divide"),
    "Max": ("elementwise_max", "maximum"),
    "Min": ("elementwise_min", "minimum"),
    "Mod": ("elementwise_mod", "remainder"),
    "Pow": ("elementwise_pow",),
    "Equal": ("equal",),
    "Less": ("less_than",),
    "LessOrEqual": ("less_equal",),
    "Greater": ("greater_than",),
    "GreaterOrEqual": ("greater_equal",),
}
_FUNCTION_OF = {name: function for function, names in _BINARY.items() for name in names}


def _operands(g: GraphBuilder, node: PaddleNode) -> tuple[str, str]:
    """X and Y in one type. The one of lower rank starts at `axis` of the other, or ends with it if that is -1."""
    x, y, axis = node["X"], node["Y"], node.get("axis", -1)
    if axis >= 0:
        excess = node.rank("X") - node.rank("Y")
        x, y = unsqueezed(g, x, *range(axis + excess, 0)), unsqueezed(g, y, *range(axis - excess, 0))
    floats = [dtype for dtype in (g.dtype(x), g.dtype(y)) if dtype.kind == "f"]
    dtype = np.result_type(*floats or (g.dtype(x), g.dtype(y)))
    return g.cast(x, dtype), g.cast(y, dtype)


@lowers(*[f"{name}(X Y)" for name in _FUNCTION_OF])
def _binary(g: GraphBuilder, node: PaddleNode) -> str:
    return g.apply(_FUNCTION_OF[node.type], *_operands(g, node))


@lowers("elementwise_floordiv", "floor_divide(X Y)")
def _floor_divide(g: GraphBuilder, node: PaddleNode) -> str:
    x, y = _operands(g, node)
    quotient = g.apply("Div", g.apply("Sub", x, g.apply("Mod", x, y)), y)
    return g.apply("Round", quotient) if g.dtype(x).kind == "f" else quotient


@lowers("elementwise_fmax", "elementwise_fmin", "fmax(X Y)", "fmin(X Y)")
def _extreme_of_numbers(g: GraphBuilder, node: PaddleNode) -> str:
    """A NaN loses against a number."""
    x, y = _operands(g, node)
    beats = g.apply("Greater" if node.type.endswith("max") else "Less", y, x)
    return g.apply("Where", g.apply("Or", beats, g.apply("Not", g.apply("Equal", x, x))), y, x)


@lowers("elementwise_heaviside", "heaviside(X Y)")
def _heaviside(g: GraphBuilder, node: PaddleNode) -> str:
    x, y = _operands(g, node)
    return g.apply("Where", g.apply("Equal", x, 0), y, g.cast(g.apply("Greater", x, 0), g.dtype(x)))


@lowers("atan2(X1 X2)")
def _angle(g: GraphBuilder, node: PaddleNode) -> str:
    dtype = g.dtype(node["X1"]) if g.dtype(node["X1"]).kind == "f" else FLOAT64
    return g.apply("Atan2", g.cast(node["X1"], dtype), g.cast(node["X2"], dtype))


@lowers("not_equal(X Y)")
def _not_equal(g: GraphBuilder, node: PaddleNode) -> str:
    return g.apply("Not", g.apply("Equal", *_operands(g, node)))


@lowers("logical_and(X Y)", "logical_or(X Y)", "logical_xor(X Y)", "logical_not(X)")
def _logical(g: GraphBuilder, node: PaddleNode) -> str:
    operands = [g.cast(name, BOOL) for name in node.inputs("X") + node.inputs("Y")]
    return g.apply(node.type.removeprefix("logical_").title(), *operands)


@lowers("bitwise_and(X Y)", "bitwise_or(X Y)", "bitwise_xor(X Y)", "bitwise_not(X)")
def _bitwise(g: GraphBuilder, node: PaddleNode) -> str:
    x, function = node["X"], node.type.removeprefix("bitwise_").title()
    if g.dtype(x) == BOOL:
        return g.apply(function, x, *node.inputs("Y"))
    if function == "Not":
        return g.apply("BitwiseXor", x, g.all_bits(x))
    return g.apply("Bitwise" + function, x, node["Y"])


@lowers("where(Condition X Y)")
def _where(g: GraphBuilder, node: PaddleNode) -> str:
    return g.apply("Where", node["Condition"], *_operands(g, node))


@lowers("lerp(X Y Weight)")
def _lerp(g: GraphBuilder, node: PaddleNode) -> str:
    return g.apply("Add", node["X"], g.apply("Mul", node["Weight"], g.apply("Sub", node["Y"], node["X"])))


@lowers("add_n(X)")
def _add_all(g: GraphBuilder, node: PaddleNode) -> str:
    return reduce(partial(g.apply, "Add"), node.inputs("X")[1:], node["X"])


def _number(g: GraphBuilder, node: PaddleNode, name: str, slot: str, default: float) -> str | float:
    """An attribute that may also come as a tensor of one element."""
    tensor = node.input(slot) or node.input(name)
    if not tensor:
        return node.get(name, default)
    if g.known(tensor) is None:
        return reshaped(g, tensor)
    value: float = only_element(g.known(tensor), name)
    return value


@lowers("scale(X scale)")
def _scale(g: GraphBuilder, node: PaddleNode) -> str:
    """Integers stay integers: the factor and the bias are cut to their type."""
    x, factor, bias = node["X"], _number(g, node, "scale", "ScaleTensor", 1.0), node.get("bias", 0.0)
    before, after = (0.0, bias) if node.flag("bias_after_scale", True) else (bias, 0.0)
    x = scaled(g, x, 1, before)
    if isinstance(factor, str):
        x, factor = g.apply("Mul", x, g.cast(factor, g.dtype(x))), 1
    return scaled(g, x, factor, after)


@lowers("increment(X value=step)")
def _increment(g: GraphBuilder, node: PaddleNode) -> str:
    return g.apply("Add", node["X"], node.get("step", 1.0))


@lowers("pow(X y=factor)")
def _power(g: GraphBuilder, node: PaddleNode) -> str:
    x, exponent = node["X"], _number(g, node, "factor", "FactorTensor", 1.0)
    return g.apply("Pow", x, g.cast(exponent, g.dtype(x)) if isinstance(exponent, str) else exponent)


@lowers("clip(X min max)")
def _clip(g: GraphBuilder, node: PaddleNode) -> str:
    x, dtype = node["X"], g.dtype(node["X"])
    low, high = _number(g, node, "min", "Min", -math.inf), _number(g, node, "max", "Max", math.inf)
    if dtype in (FLOAT32, FLOAT16) and not isinstance(low, str) and not isinstance(high, str):
        return g.apply("Clip", x, alpha=low, beta=high)
    for function, bound in (("Max", low), ("Min", high)):
        if isinstance(bound, str):
            x = g.apply(function, x, g.cast(bound, dtype))
        elif dtype.kind not in "iu" or np.iinfo(dtype).min < bound < np.iinfo(dtype).max:
            x = g.apply(function, x, bound)
    return x


@lowers("matmul(X Y transpose_x=transpose_X transpose_y=transpose_Y)", "matmul_v2", "bmm(X Y)", "mv(X Vec)")
def _matmul(g: GraphBuilder, node: PaddleNode) -> str:
    x, y = (
        g.add(SwapLastAxes(), name) if node.flag(f"transpose_{side}") or node.flag(f"trans_{side.lower()}") else name
        for side, name in (("X", node["X"]), ("Y", node.input("Vec") or node["Y"]))
    )
    return scaled(g, g.add(MatMul(), x, y), node.get("alpha", 1.0))


def _rows_times(g: GraphBuilder, node: PaddleNode, slot: str, row_axes: int, matrix: str) -> str:
    """The axes after the first `row_axes` are merged into one."""
    x = node[slot]
    return g.add(MatMul(), x if node.rank(slot) == row_axes + 1 else g.add(MergeAxes(first=row_axes), x), matrix)


@lowers("mul", "matmul_with_flatten(X Y)")
def _flattening_product(g: GraphBuilder, node: PaddleNode) -> str:
    y, depth_axes = node["Y"], node.get("y_num_col_dims", 1)
    if node.rank("Y") == 2:
        return _rows_times(g, node, "X", node.get("x_num_col_dims", 1), y)
    result = _rows_times(g, node, "X", node.get("x_num_col_dims", 1), g.add(Flatten(axis=depth_axes), y))
    return reshaped(g, result, g.add(ShapeOf(end=-1), result), g.add(ShapeOf(start=depth_axes), y))


@lowers("fc(Input W Bias)")
def _fully_connected(g: GraphBuilder, node: PaddleNode) -> str:
    weights = node["W"]
    if node.flag("padding_weights"):  # four spare rows and columns
        weights = g.add(Slice(), weights, g.constant([0, 0]), g.constant([-4, -4]))
    result = _rows_times(g, node, "Input", node.get("in_num_col_dims", 1), weights)
    if bias := node.input("Bias"):
        result = g.apply("Add", result, g.add(MergeAxes(), bias))
    activation = node.get("activation_type", "")
    if activation not in ("", "relu"):
        raise Unsupported(f"with activation_type {activation!r}")
    return g.add(relu(), result) if activation else result


@lowers("linear_v2(X W Bias)")
def _linear(g: GraphBuilder, node: PaddleNode) -> str:
    weights = g.add(SwapLastAxes(), node["W"]) if node.flag("transpose_weight") else node["W"]
    return g.apply("Add", g.add(MatMul(), node["X"], weights), node["Bias"])


@lowers("addmm(Input X Y alpha=Alpha beta=Beta)")
def _add_product(g: GraphBuilder, node: PaddleNode) -> str:
    product = scaled(g, g.add(MatMul(), node["X"], node["Y"]), node.get("Alpha", 1.0))
    return g.apply("Add", product, scaled(g, node["Input"], node.get("Beta", 1.0)))


@lowers("einsum(Operands)")
def _einsum(g: GraphBuilder, node: PaddleNode) -> str:
    return g.add(Einsum(equation=node.get("equation", "")), *node.inputs("Operands"))


@lowers("dot(X Y)")
def _dot(g: GraphBuilder, node: PaddleNode) -> str:
    return g.add(Einsum(equation="...i,...i->..."), node["X"], node["Y"])
