"""Lowerings of arithmetic: elementwise functions, reductions and products."""

import math
from functools import partial, reduce

from ...graph.dtypes import FLOAT16, FLOAT32
from ...ops.matmul import MatMul
from ...ops.reduction import ArgExtreme, Reduce
from ...ops.views import Transpose
from ..builder import GraphBuilder
from .node import OnnxNode, lowers

_AS_IN_THE_TABLE = """Abs Acos Acosh Add And Asin Asinh Atan Atanh Ceil Cos Cosh Div Equal Erf Exp Floor Greater
    GreaterOrEqual IsNaN Less LessOrEqual Log Mish Mul Neg Not Or PRelu Reciprocal Round Sigmoid Sign Sin Sinh Softplus
    Sqrt Sub Tan Tanh Where Xor""".split()


@lowers(*_AS_IN_THE_TABLE)
def _function(g: GraphBuilder, node: OnnxNode) -> str:
    return g.apply(node.type, *node.inputs)


@lowers("Relu")
def _relu(g: GraphBuilder, node: OnnxNode) -> str:
    [x] = node.inputs
    return g.apply("Relu", x, beta=math.inf) if g.dtype(x).kind == "f" else g.apply("Max", x, 0)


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
    [x] = node.inputs
    return g.apply("Div", x, g.apply("Add", g.apply("Abs", x), 1))


@lowers("ThresholdedRelu")
def _thresholded_relu(g: GraphBuilder, node: OnnxNode) -> str:
    [x] = node.inputs
    return g.apply("Where", g.apply("Greater", x, node.get("alpha", 1.0)), x, 0)


@lowers("Pow")
def _power(g: GraphBuilder, node: OnnxNode) -> str:
    base, exponent = node.inputs
    return g.apply("Pow", base, g.cast(exponent, FLOAT32) if g.dtype(base) == FLOAT32 else exponent)


@lowers("Clip")
def _clip(g: GraphBuilder, node: OnnxNode) -> str:
    x, bounds = node.inputs[0], {"Max": node.input(1), "Min": node.input(2)}
    if node.opset < 11:
        return g.apply("Clip", x, alpha=node.get("min", -math.inf), beta=node.get("max", math.inf))
    if g.dtype(x) in (FLOAT32, FLOAT16) and all(g.known(bound) is not None for bound in bounds.values() if bound):
        low = g.known(bounds["Max"]).item() if bounds["Max"] else -math.inf
        return g.apply("Clip", x, alpha=low, beta=g.known(bounds["Min"]).item() if bounds["Min"] else math.inf)
    for function, bound in bounds.items():
        x = g.apply(function, x, bound) if bound else x
    return x


@lowers("Sum", "Mean", "Min", "Max")
def _variadic(g: GraphBuilder, node: OnnxNode) -> str:
    result = reduce(partial(g.apply, node.type if node.type in ("Min", "Max") else "Add"), node.inputs)
    return g.apply("Div", result, len(node.inputs)) if node.type == "Mean" else result


def _reduced(g: GraphBuilder, node: OnnxNode, function: str, x: str, keep_dims: bool | None = None) -> str:
    keep_dims = node.flag("keepdims", True) if keep_dims is None else keep_dims
    op = Reduce(function=function, keep_dims=keep_dims, first_axis=None if node.flag("noop_with_empty_axes") else 0)
    return g.add(op, x, node.operand(g, 1, "axes"))


@lowers("ReduceSum", "ReduceMean", "ReduceProd", "ReduceMin", "ReduceMax")
def _reduce(g: GraphBuilder, node: OnnxNode) -> str:
    return _reduced(g, node, node.type.removeprefix("Reduce"), node.inputs[0])


@lowers("ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum")
def _reduce_through_sum(g: GraphBuilder, node: OnnxNode) -> str:
    x = node.inputs[0]
    if node.type != "ReduceLogSum":
        x = g.apply("Abs", x) if node.type == "ReduceL1" else g.apply("Mul", x, x)
    total, last = _reduced(g, node, "Sum", x), {"ReduceL2": "Sqrt", "ReduceLogSum": "Log"}.get(node.type)
    return g.apply(last, total) if last else total


@lowers("ReduceLogSumExp")
def _log_sum_exp(g: GraphBuilder, node: OnnxNode) -> str:
    x = node.inputs[0]
    largest = _reduced(g, node, "Max", x, keep_dims=True)
    if g.dtype(x).kind == "f":  # an infinite shift would turn an infinite result into NaN
        largest = g.apply("Where", g.apply("Less", g.apply("Abs", largest), math.inf), largest, 0)
    total = _reduced(g, node, "Sum", g.apply("Exp", g.apply("Sub", x, largest)))
    return g.apply("Add", g.apply("Log", total), _reduced(g, node, "Sum", largest))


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

    a, b = (
        g.add(Transpose(permutation=(1, 0)), name) if node.flag(flag) else name
        for name, flag in zip(node.inputs[:2], ("transA", "transB"), strict=True)
    )
    result, beta = scaled(g.add(MatMul(), a, b), node.get("alpha", 1.0)), node.get("beta", 1.0)
    return g.apply("Add", result, scaled(node.inputs[2], beta)) if node.input(2) and beta else result
