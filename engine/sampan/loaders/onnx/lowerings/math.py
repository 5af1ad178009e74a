"""Lowerings of arithmetic: elementwise functions, reductions and products."""

import math
from functools import partial, reduce

from ....errors import OperandError
from ....graph.dtypes import FLOAT32, FLOAT64, kind_of, widened
from ....ops.base import only_element
from ....ops.elementwise.maps import relu
from ....ops.movement.axes import SwapLastAxes
from ....ops.movement.views import AlignAxes, Transpose
from ....ops.products.matmul import MatMul
from ....ops.reductions.reduce import ArgExtreme, Reduce
from ...builder import GraphBuilder
from ...norms import euclidean_norm
from ..node import OnnxNode, lowers

_AS_IN_THE_TABLE = """Abs Acos Acosh Add And Asin Asinh Atan Atanh Ceil Cos Cosh Div Equal Erf Exp Floor Greater
    GreaterOrEqual IsNaN Less LessOrEqual Log Mish Mul Neg Not Or PRelu Reciprocal Round Sigmoid Sign Sin Sinh Softplus
    Sqrt Sub Tan Tanh Where Xor BitwiseAnd BitwiseOr BitwiseXor Expm1 Log1p""".split()


@lowers(*_AS_IN_THE_TABLE)
def _function(g: GraphBuilder, node: OnnxNode) -> str:
    return g.apply(node.type, *_aligned(g, node))


def _aligned(g: GraphBuilder, node: OnnxNode) -> list[str]:
    """Before opset 7, a second operand may line up with a given axis of the first, and a slope does with channels."""
    if node.opset >= 7 or not (node.type == "PRelu" or (node.flag("broadcast") and "axis" in node.attributes)):
        return node.inputs
    first, second = node.exactly(2)
    return [first, g.add(AlignAxes(axis=node.get("axis", 1)), second, first)]


@lowers("Relu")
def _relu(g: GraphBuilder, node: OnnxNode) -> str:
    [x] = node.exactly(1)
    return g.add(relu(), x) if kind_of(g.dtype(x)) == "f" else g.apply("Max", x, 0)


@lowers("LeakyRelu", "Swish")
def _with_alpha(g: GraphBuilder, node: OnnxNode) -> str:
    return g.apply(node.type, *node.inputs, alpha=node.get("alpha", 0.01 if node.type == "LeakyRelu" else 1.0))


@lowers("HardSigmoid")
def _hard_sigmoid(g: GraphBuilder, node: OnnxNode) -> str:
    return g.apply(node.type, *node.inputs, alpha=node.get("alpha", 0.2), beta=node.get("beta", 0.5))


@lowers("HardSwish")
def _hard_swish(g: GraphBuilder, node: OnnxNode) -> str:
    return g.apply(node.type, *node.inputs, alpha=1 / 6, beta=0.5)


@lowers("Elu", "Celu")
def _elu(g: GraphBuilder, node: OnnxNode) -> str:
    alpha = node.get("alpha", 1.0)
    if node.type == "Celu" and alpha == 0:
        raise OperandError("alpha must not be 0")
    return g.apply("Elu", *node.inputs, alpha=alpha, beta=1.0 if node.type == "Elu" else 1 / alpha)


@lowers("Selu")
def _selu(g: GraphBuilder, node: OnnxNode) -> str:
    unscaled = g.apply("Elu", *node.inputs, alpha=node.get("alpha", 1.6732631921768188), beta=1.0)
    return g.apply("Mul", unscaled, node.get("gamma", 1.0507010221481323))


@lowers("Gelu")
def _gelu(g: GraphBuilder, node: OnnxNode) -> str:
    return g.apply("Gelu" if node.choice("approximate", "none", "tanh") == "none" else "GeluTanh", *node.inputs)


@lowers("Softsign")
def _softsign(g: GraphBuilder, node: OnnxNode) -> str:
    [x] = node.exactly(1)
    return g.apply("Div", x, g.apply("Add", g.apply("Abs", x), 1))


@lowers("ThresholdedRelu")
def _thresholded_relu(g: GraphBuilder, node: OnnxNode) -> str:
    [x] = node.exactly(1)
    return g.apply("Where", g.apply("Greater", x, node.get("alpha", 1.0)), x, 0)


@lowers("Mod")
def _mod(g: GraphBuilder, node: OnnxNode) -> str:
    return g.apply("FMod" if node.flag("fmod") else "Mod", *node.inputs)


@lowers("BitShift")
def _bit_shift(g: GraphBuilder, node: OnnxNode) -> str:
    node.required("direction", str)
    return g.apply("Shift" + node.choice("direction", "LEFT", "RIGHT").title(), *node.inputs)


@lowers("BitwiseNot")
def _bitwise_not(g: GraphBuilder, node: OnnxNode) -> str:
    [x] = node.exactly(1)
    return g.apply("BitwiseXor", x, g.all_bits(x))


@lowers("IsInf")
def _is_inf(g: GraphBuilder, node: OnnxNode) -> str:
    [x] = node.exactly(1)
    x = g.cast(x, FLOAT32) if g.dtype(x).itemsize == 1 else x
    positive, negative = node.flag("detect_positive", True), node.flag("detect_negative", True)
    if positive == negative:
        return g.apply("Equal", g.apply("Abs", x), math.inf if positive else -1)
    return g.apply("Equal", x, math.inf if positive else -math.inf)


@lowers("Pow")
def _power(g: GraphBuilder, node: OnnxNode) -> str:
    node.exactly(2)
    base, exponent = _aligned(g, node)[:2]
    return g.apply("Pow", base, g.cast(exponent, FLOAT32) if widened(g.dtype(base)) == FLOAT32 else exponent)


@lowers("Clip")
def _clip(g: GraphBuilder, node: OnnxNode) -> str:
    x, bounds = node.inputs[0], {"Max": node.input(1), "Min": node.input(2)}
    if node.opset < 11:
        return g.apply("Clip", x, alpha=node.get("min", -math.inf), beta=node.get("max", math.inf))
    if widened(g.dtype(x)) == FLOAT32 and all(g.known(bound) is not None for bound in bounds.values() if bound):
        low = only_element(g.known(bounds["Max"]), "the minimum") if bounds["Max"] else -math.inf
        return g.apply(
            "Clip",
            x,
            alpha=low,
            beta=only_element(g.known(bounds["Min"]), "the maximum") if bounds["Min"] else math.inf,
        )
    for function, bound in bounds.items():
        x = g.apply(function, x, bound) if bound else x
    return x


@lowers("Sum", "Mean", "Min", "Max")
def _variadic(g: GraphBuilder, node: OnnxNode) -> str:
    result = reduce(
        partial(g.apply, node.type if node.type in ("Min", "Max") else "Add"), node.first(len(node.inputs) or 1)
    )
    return g.apply("Div", result, len(node.inputs)) if node.type == "Mean" else result


def _reduced(g: GraphBuilder, node: OnnxNode, function: str, x: str, keep_dims: bool | None = None) -> str:
    keep_dims = node.flag("keepdims", True) if keep_dims is None else keep_dims
    op = Reduce(function=function, keep_dims=keep_dims, first_axis=None if node.flag("noop_with_empty_axes") else 0)
    return g.add(op, x, node.operand(g, 1, "axes"))


@lowers("ReduceSum", "ReduceMean", "ReduceProd", "ReduceMin", "ReduceMax")
def _reduce(g: GraphBuilder, node: OnnxNode) -> str:
    return _reduced(g, node, node.type.removeprefix("Reduce"), node.inputs[0])


@lowers("ReduceL1", "ReduceSumSquare")
def _reduce_through_sum(g: GraphBuilder, node: OnnxNode) -> str:
    x = node.inputs[0]
    return _reduced(g, node, "Sum", g.apply("Abs", x) if node.type == "ReduceL1" else g.apply("Mul", x, x))


@lowers("ReduceL2")
def _reduce_l2(g: GraphBuilder, node: OnnxNode) -> str:
    x, first_axis = as_real(g, node.inputs[0]), None if node.flag("noop_with_empty_axes") else 0
    norm = euclidean_norm(g, x, node.operand(g, 1, "axes"), node.flag("keepdims", True), first_axis)
    return g.cast(norm, g.dtype(node.inputs[0]))


@lowers("ReduceLogSum")
def _log_sum(g: GraphBuilder, node: OnnxNode) -> str:
    return g.cast(g.apply("Log", _reduced(g, node, "Sum", as_real(g, node.inputs[0]))), g.dtype(node.inputs[0]))


@lowers("ReduceLogSumExp")
def _log_sum_exp(g: GraphBuilder, node: OnnxNode) -> str:
    x = as_real(g, node.inputs[0])
    largest = _reduced(g, node, "Max", x, keep_dims=True)
    # An infinite shift would turn an infinite result into NaN.
    largest = g.apply("Where", g.apply("Less", g.apply("Abs", largest), math.inf), largest, 0)
    total = _reduced(g, node, "Sum", g.apply("Exp", g.apply("Sub", x, largest)))
    return g.cast(g.apply("Add", g.apply("Log", total), _reduced(g, node, "Sum", largest)), g.dtype(node.inputs[0]))


def as_real(g: GraphBuilder, x: str) -> str:
    return x if kind_of(g.dtype(x)) == "f" else g.cast(x, FLOAT64)


@lowers("ArgMax", "ArgMin")
def _arg_extreme(g: GraphBuilder, node: OnnxNode) -> str:
    op = ArgExtreme(
        axis=node.get("axis", 0),
        keep_dims=node.flag("keepdims", True),
        smallest=node.type == "ArgMin",
        last=node.flag("select_last_index"),
    )
    return g.add(op, *node.inputs)


@lowers("MatMul")
def _matmul(g: GraphBuilder, node: OnnxNode) -> str:
    return g.add(MatMul(), *node.inputs)


@lowers("Gemm")
def _gemm(g: GraphBuilder, node: OnnxNode) -> str:
    def scaled(x: str, factor: float) -> str:
        return x if factor == 1 else g.apply("Mul", x, factor)

    a, b = node.first(2)
    if node.flag("transA"):
        a = g.add(Transpose(permutation=(1, 0)) if node.opset < 29 else SwapLastAxes(), a)
    if node.flag("transB"):
        b = g.add(Transpose(permutation=(1, 0)), b)
    alpha, beta, product = node.get("alpha", 1.0), node.get("beta", 1.0), g.add(MatMul(), a, b)
    terms = [product, node.inputs[2]] if node.input(2) and beta else [product]
    if not (alpha.is_integer() and beta.is_integer()):
        terms = [as_real(g, term) for term in terms]
    return g.cast(reduce(partial(g.apply, "Add"), map(scaled, terms, (alpha, beta))), g.dtype(a))
