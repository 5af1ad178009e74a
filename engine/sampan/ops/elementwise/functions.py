"""The table of elementwise functions."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...graph.dtypes import BOOL, FLOAT16, FLOAT32, INT64, Array, DType, kind_of, narrow_type


class Function(NamedTuple):
    """`numpy` takes the operands, then alpha and beta if the function `has_parameters`."""

    numpy: Callable[..., Any]
    kernel: str = ""  # the name in sampan_function, if C has it for floats
    wide: bool = False  # C also has it for integers and float64
    gives_bool: bool = False
    has_parameters: bool = False
    integers_only: bool = False


def _with_parameters(numpy: Callable[[Array, float, float], Any], kernel: str = "") -> Function:
    return Function(numpy, kernel, has_parameters=True)


def _comparison(numpy: Callable[..., Any], kernel: str) -> Function:
    return Function(numpy, kernel, wide=True, gives_bool=True)


def _on_bits(numpy: Callable[..., Any], kernel: str) -> Function:
    return Function(numpy, kernel, wide=True, integers_only=True)


def _erf(x: Array) -> Any:
    return np.vectorize(math.erf, [np.float64])(x)


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def _divide(a: Array, b: Array) -> Any:
    """Integers are rounded towards zero."""
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b


def _power(base: Array, exponent: Array) -> Any:
    exact = base.dtype.kind in "iu" and exponent.dtype.kind in "iu" and (exponent >= 0).all()
    return np.power(base, exponent.astype(base.dtype)) if exact else np.power(base, exponent, dtype=np.float64)


FUNCTIONS = {
    "Abs": Function(np.abs, "abs", wide=True),
    "Acos": Function(np.arccos, "acos"),
    "Acosh": Function(np.arccosh),
    "Add": Function(np.add, "add", wide=True),
    "Affine": _with_parameters(lambda x, a, b: x * a + b, "affine"),
    "And": _comparison(np.logical_and, "and"),
    "Asin": Function(np.arcsin, "asin"),
    "Asinh": Function(np.arcsinh),
    "Atan": Function(np.arctan, "atan"),
    "Atan2": Function(np.arctan2),
    "Atanh": Function(np.arctanh),
    "BitwiseAnd": _on_bits(np.bitwise_and, "bit_and"),
    "BitwiseOr": _on_bits(np.bitwise_or, "bit_or"),
    "BitwiseXor": _on_bits(np.bitwise_xor, "bit_xor"),
    "Ceil": Function(np.ceil, "ceil"),
    "Clip": _with_parameters(lambda x, a, b: np.minimum(np.maximum(x, a), b), "clip"),
    "Cos": Function(np.cos, "cos"),
    "Cosh": Function(np.cosh),
    "Cube": Function(lambda x: x * x * x, "cube"),
    "Dequantize": _with_parameters(lambda x, a, b: (x.astype(np.float32) - b) * a, "dequantize"),
    "Div": Function(_divide, "div", wide=True),
    "Elu": _with_parameters(lambda x, a, b: np.where(x < 0, a * np.expm1(x * b), x), "elu"),
    "Equal": _comparison(np.equal, "equal"),
    "Erf": Function(_erf, "erf"),
    "Exp": Function(np.exp, "exp"),
    "Expm1": Function(np.expm1, "expm1"),
    "Floor": Function(np.floor, "floor"),
    "FMod": Function(np.fmod, "fmod", wide=True),
    "Gelu": Function(lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2, "gelu"),
    "GeluTanh": Function(lambda x: x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)), "gelu_tanh"),
    "Greater": _comparison(np.greater, "greater"),
    "GreaterOrEqual": _comparison(np.greater_equal, "greater_or_equal"),
    "HardSigmoid": _with_parameters(lambda x, a, b: np.clip(x * a + b, 0, 1), "hard_sigmoid"),
    "HardSwish": _with_parameters(lambda x, a, b: x * np.clip(x * a + b, 0, 1), "hard_swish"),
    "IsNaN": Function(np.isnan, "is_nan", gives_bool=True),
    "LeakyRelu": _with_parameters(lambda x, a, b: np.where(x < 0, x * a, x), "leaky_relu"),
    "Less": _comparison(np.less, "less"),
    "LessOrEqual": _comparison(np.less_equal, "less_or_equal"),
    "Log": Function(np.log, "log"),
    "Log1p": Function(np.log1p, "log1p"),
    "Max": Function(np.maximum, "max", wide=True),
    "Min": Function(np.minimum, "min", wide=True),
    "Mish": Function(lambda x: x * np.tanh(np.logaddexp(x, 0)), "mish"),
    "Mod": Function(np.mod, "mod", wide=True),
    "Mul": Function(np.multiply, "mul", wide=True),
    "Neg": Function(np.negative, "neg", wide=True),
    "Not": _comparison(np.logical_not, "not"),
    "Or": _comparison(np.logical_or, "or"),
    "Pow": Function(_power, "pow"),
    "PRelu": Function(lambda x, slope: np.where(x < 0, x * slope, x), "prelu"),
    "QuantizeInt8": _with_parameters(lambda x, a, b: np.clip(np.rint(x / a) + b, -128, 127), "quantize_int8"),
    "QuantizeUint8": _with_parameters(lambda x, a, b: np.clip(np.rint(x / a) + b, 0, 255), "quantize_uint8"),
    "Reciprocal": Function(np.reciprocal, "reciprocal"),
    "Relu": _with_parameters(lambda x, a, b: np.maximum(x, 0), "clip"),
    "Round": Function(np.rint, "round"),
    "RoundToBfloat16": Function(lambda x: x.astype(narrow_type("bfloat16")), "round_to_bfloat16"),
    "RoundToFloat16": Function(lambda x: x.astype(FLOAT16), "round_to_float16"),
    "ShiftLeft": _on_bits(np.left_shift, "shift_left"),
    "ShiftRight": _on_bits(np.right_shift, "shift_right"),
    "Sigmoid": Function(_sigmoid, "sigmoid"),
    "Sign": Function(np.sign, "sign", wide=True),
    "Sin": Function(np.sin, "sin"),
    "Sinh": Function(np.sinh),
    "Softplus": Function(lambda x: np.logaddexp(x, 0), "softplus"),
    "Sqrt": Function(np.sqrt, "sqrt"),
    "Square": Function(np.square, "square"),
    "Sub": Function(np.subtract, "sub", wide=True),
    "Swish": _with_parameters(lambda x, a, b: x * _sigmoid(x * a), "swish"),
    "Tan": Function(np.tan, "tan"),
    "Tanh": Function(np.tanh, "tanh"),
    "Where": Function(np.where, "where", wide=True),
    "Xor": _comparison(np.logical_xor, "xor"),
}

FUNCTION_OF_KERNEL = {entry.kernel: name for name, entry in reversed(FUNCTIONS.items()) if entry.kernel}

TWO_OPERANDS = frozenset(
    """Add And Atan2 BitwiseAnd BitwiseOr BitwiseXor Div Equal FMod Greater GreaterOrEqual Less LessOrEqual Max Min Mod
    Mul Or Pow PRelu ShiftLeft ShiftRight Sub Xor""".split()
)


def arity(function: str) -> int:
    return 3 if function == "Where" else 2 if function in TWO_OPERANDS else 1


def runs_in_c(function: str, domain: DType) -> bool:
    """Whether C has it for the type that a map computes in: float32, float64 or int64."""
    entry = FUNCTIONS.get(function)
    if not entry or not entry.kernel:
        return False
    return domain == INT64 if entry.integers_only else entry.wide or domain == FLOAT32


def takes(function: str, dtype: DType) -> bool:
    if dtype == BOOL:
        return FUNCTIONS[function].wide and function not in ("Neg", "Sign", "Sub")
    return kind_of(dtype) in "iuf" or function in ("Equal", "Where")
