"""Remainders, bit operations and integer reductions, which must not leave C."""

import itertools

import numpy as np
import pytest

from support.models import check, kernels, node, noise

INTEGERS = ["int8", "uint8", "uint16", "int32", "uint32", "int64"]


def pairs(values, dtype):
    x, z = np.array(list(itertools.product(values, repeat=2)), dtype).T
    return {"x": x.copy(), "z": z.copy()}


def check_in_c(nodes, feeds, function, constants=None, **options):
    with np.errstate(all="ignore"):
        want = np.asarray(function(*feeds.values()))
    predictor = check(nodes, feeds, constants, reference=lambda _: [want], opset=28, **options)
    assert "numpy" not in kernels(predictor, feeds)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_functions_at_the_edges(isa, dtype):
    limits = np.iinfo(dtype)
    values = [limits.min, limits.max, -1, -7, 0, 1, 3, 7, limits.bits - 1, limits.bits, 64, 100]
    feeds = pairs([value for value in values if value >= limits.min], dtype)
    for kind, attributes, function in [
        ("Mod", {}, np.mod),
        ("Mod", {"fmod": 1}, np.fmod),
        ("BitwiseAnd", {}, np.bitwise_and),
        ("BitwiseOr", {}, np.bitwise_or),
        ("BitwiseXor", {}, np.bitwise_xor),
        ("BitShift", {"direction": "LEFT"}, np.left_shift),
        ("BitShift", {"direction": "RIGHT"}, np.right_shift),
    ]:
        check_in_c([node(kind, "x z", **attributes)], feeds, function)
    for kind, function in [("BitwiseNot", np.invert), ("Sign", np.sign)]:
        check_in_c([node(kind, "x")], {"x": feeds["x"]}, function)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_remainders_and_infinities_of_floats(isa, dtype):
    feeds = pairs([0, -0.0, 1.5, -1.5, 7, -7, 1e20, np.inf, -np.inf, np.nan], dtype)
    check_in_c([node("Mod", "x z")], feeds, np.mod, rtol=0, atol=0)
    check_in_c([node("Mod", "x z", fmod=1)], feeds, np.fmod, rtol=0, atol=0)
    for positive, negative in itertools.product((0, 1), repeat=2):
        nodes = [node("IsInf", "x", detect_positive=positive, detect_negative=negative)]
        found = [np.inf] * positive + [-np.inf] * negative
        check_in_c(nodes, {"x": feeds["x"]}, lambda x, found=found: np.isin(x, found))


@pytest.mark.parametrize("kind", ["Log1p", "Expm1", "Tan", "Asin", "Acos", "Atan"])
def test_functions_keep_small_results(isa, kind):
    x = np.append(noise(35), np.float32([1e-8, -1e-20]))
    check_in_c([node(kind, "x")], {"x": x}, getattr(np, kind.lower().replace("a", "arc", kind[0] == "A")), atol=0)


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64"])
@pytest.mark.parametrize("axes", [(0,), (2,), (0, 2), (0, 1, 2)])
def test_integer_reductions(isa, dtype, axes):
    limits = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(limits.min, limits.max, (5, 3, 9), dtype)
    for kind, function in {"Sum": np.add, "Prod": np.multiply, "Min": np.minimum, "Max": np.maximum}.items():
        nodes = [node("Transpose", "x", "t"), node("Reduce" + kind, "t axes", keepdims=0)]
        check_in_c(nodes, {"x": x}, lambda x, f=function: f.reduce(x.T, axes, dtype), {"axes": axes})
    mean = [node("ReduceMean", "x axes", keepdims=0)]
    check_in_c(mean, {"x": x >> limits.bits - 7}, lambda x: x.mean(axes).astype(dtype), {"axes": axes})


@pytest.mark.parametrize("shape", [(4, 3), (4, 0)])
def test_any_and_all(isa, shape):
    for kind, function in (("ReduceMax", np.any), ("ReduceMin", np.all)):
        nodes = [node(kind, "x axes", keepdims=0)]
        check_in_c(nodes, {"x": noise(*shape) > 0}, lambda x, f=function: f(x, 1), {"axes": [1]})


@pytest.mark.parametrize("kind", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("last", [0, 1])
def test_integer_extremes_are_exact(isa, kind, axis, last):
    feeds = {"x": np.random.default_rng(0).integers(0, 3, (9, 11)) + (1 << 60)}
    assert "numpy" not in kernels(check([node(kind, "x", axis=axis, select_last_index=last)], feeds), feeds)
