import math

import numpy as np
import pytest
from onnx import helper

from support.models import check, kernels, node, noise, types

ERF = np.vectorize(math.erf)
UNARY = {
    "Abs": np.abs,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Erf": ERF,
    "Exp": np.exp,
    "Floor": np.floor,
    "Gelu": lambda x: x * (1 + ERF(x / math.sqrt(2))) / 2,
    "HardSigmoid": lambda x: np.clip(0.2 * x + 0.5, 0, 1),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "LeakyRelu": lambda x: np.where(x < 0, 0.01 * x, x),
    "Log": np.log,
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "Neg": np.negative,
    "Reciprocal": np.reciprocal,
    "Relu": lambda x: np.maximum(x, 0),
    "Round": np.rint,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sign": np.sign,
    "Sin": np.sin,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Sqrt": np.sqrt,
    "Tanh": np.tanh,
}
BINARY = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Min": np.minimum, "Max": np.maximum}
COMPARISONS = {"Equal": np.equal, "Less": np.less, "LessOrEqual": np.less_equal, "Greater": np.greater}
SPECIAL = [0, 0.5, -0.5, 1.5, 2.5, -2.5, 87, -87, 88.5, 89, -200, 1e10, -1e10, 8388609, np.inf, -np.inf, np.nan]
DTYPES = "float16 float32 float64 bool int8 uint8 int16 uint16 int32 uint32 int64".split()


def in_float64(function):
    def reference(feeds):
        with np.errstate(all="ignore"):
            result = np.asarray(function(*[array.astype(np.float64) for array in feeds.values()]))
            return [result if result.dtype == bool else result.astype(np.float32)]

    return reference


@pytest.mark.parametrize("function", UNARY)
def test_unary_over_the_whole_range(isa, function):
    sizes = np.geomspace(1e-30, 1e30, 601)
    x = np.concatenate([np.linspace(-20, 20, 4001), sizes, -sizes, SPECIAL]).astype(np.float32)
    cancels = function in ("Elu", "Gelu", "HardSigmoid", "HardSwish")  # near a zero, only the absolute error is small
    check(
        [node(function, "x")],
        {"x": x},
        reference=in_float64(UNARY[function]),
        rtol=6e-7,
        atol=6e-7 if cancels else 1e-35,
    )


def test_every_length_around_a_vector_and_a_block(isa):
    runs = [{"x": noise(length)} for length in [*range(1, 35), 1023, 1024, 1025, 70001]]
    check([node("Exp", "x")], runs, reference=in_float64(np.exp))


@pytest.mark.parametrize("function", [*BINARY, *COMPARISONS])
def test_binary_on_special_values(isa, function):
    feeds = {"a": np.float32(SPECIAL)[:, None], "b": np.float32(SPECIAL)}
    check([node(function, "a b")], feeds, reference=in_float64((BINARY | COMPARISONS)[function]), atol=0)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((), ()),
        ((3, 19), ()),
        ((5, 1), (1, 21)),
        ((2, 3, 4, 5), (3, 1, 1)),
        ((2, 1, 4, 1), (3, 1, 17)),
        ((700, 3), (3,)),
        ((0, 3), (1, 3)),
    ],
)
def test_broadcasting(isa, a, b):
    check([node("Sub", "a b")], {"a": noise(*a), "b": noise(*b, seed=1)}, reference=in_float64(np.subtract))
    check([node("Sub", "b a")], {"b": noise(*b, seed=1), "a": noise(*a)}, reference=in_float64(np.subtract))


def test_operands_that_lie_differently(isa):
    nodes = [node("Transpose", "a", "t", perm=[2, 0, 1]), node("Mul", "t b")]
    check(nodes, {"a": noise(5, 37, 18), "b": noise(18, 5, 37)})


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "float64"])
@pytest.mark.parametrize("function", ["Add", "Sub", "Mul", "Min", "Max", "Less"])
def test_other_types_wrap_as_numpy_does(isa, dtype, function):
    top = 1e300 if dtype == "float64" else np.iinfo(dtype).max
    values = np.array([0, 1, 7, top - 1, top], dtype)
    with np.errstate(over="ignore"):
        wanted = (BINARY | COMPARISONS)[function](values[:, None], values)
    check([node(function, "a b")], {"a": values[:, None], "b": values}, reference=lambda _: [wanted])


def test_integer_division_truncates_and_never_traps(isa):
    lowest = np.iinfo(np.int64).min
    feeds = {"a": np.array([7, -7, 7, -7, 5, lowest]), "b": np.array([2, 2, -2, -2, 0, -1])}
    check([node("Div", "a b")], feeds, reference=lambda _: [np.array([3, -3, -3, 3, 0, lowest])])


@pytest.mark.parametrize("source", DTYPES)
def test_casts(isa, source):
    x = np.array([0, 1, 2.75, 99.5, 127] * 5).astype(source)
    nodes = [node("Cast", "x", to, to=helper.np_dtype_to_tensor_dtype(np.dtype(to))) for to in DTYPES]
    check(
        nodes, {"x": x}, outputs=" ".join(DTYPES), reference=lambda _: [x.astype(to) for to in DTYPES], rtol=0, atol=0
    )


def test_every_float16_converts_exactly_and_rounds_to_even(isa):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    check([node("Cast", "x", to=1)], {"x": halves}, reference=lambda _: [halves.astype(np.float32)], rtol=0, atol=0)
    finite = np.sort(halves[np.isfinite(halves)].astype(np.float32))
    ties = np.append((finite[1:] + finite[:-1]) / 2, np.float32([65519, 65520, 1e9]))
    x = np.concatenate([ties, np.nextafter(ties, np.float32(np.inf)), np.nextafter(ties, np.float32(-np.inf))])
    with np.errstate(over="ignore"):
        wanted = x.astype(np.float16)
    check([node("Cast", "x", to=10)], {"x": x}, reference=lambda _: [wanted], rtol=0, atol=0)


def test_a_chain_is_one_step(isa):
    nodes = [
        node("Mul", "a half", "m"),
        node("Add", "m b", "s"),
        node("Greater", "s m", "g"),
        node("Tanh", "s", "t"),
        node("Where", "g t b"),
    ]
    feeds = {"a": noise(9, 130), "b": noise(130)}
    predictor = check(nodes, feeds, {"half": np.float32(0.5)})
    assert (types(predictor), kernels(predictor, feeds)) == (["Mul+Add+Greater+Tanh+Where"], ["map"])


def test_a_small_part_of_a_chain_is_not_repeated_for_each_element(isa):
    feeds = {"a": noise(40, 50), "b": noise(40, 1)}
    assert (
        kernels(check([node("Exp", "b", "e"), node("Neg", "e", "n"), node("Div", "a n")], feeds), feeds) == ["map"] * 2
    )


def test_a_chain_longer_than_the_kernel_takes(isa):
    feeds = {f"x{i}": noise(3, 20, seed=i) for i in range(9)}
    nodes = [node("Sum", " ".join(feeds), "t0")] + [node("Tanh", f"t{i}", f"t{i + 1}") for i in range(20)]
    check(nodes, feeds, outputs="t20")


@pytest.mark.parametrize("kind", ["Sin", "Cos"])
def test_sines_of_small_and_large_arguments(isa, kind):
    turns = np.arange(-9000, 9000, 7) * (np.pi / 2)
    x = np.float32([*noise(3000) * 7, *noise(3000) * 13000, *turns, 1e-30, 1e9, -3e38, np.inf, np.nan])
    with np.errstate(invalid="ignore"):
        wanted = getattr(np, kind.lower())(x.astype(np.float64)).astype(np.float32)
    check([node(kind, "x")], {"x": x}, reference=lambda _: [wanted], rtol=4e-7, atol=1e-11)
