"""Softmax, normalisation, reductions and attention."""

from itertools import combinations

import numpy as np
import pytest

from support.models import check, kernels, node, noise

LENGTHS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65, 130, 4099]


def softmax(x, axis=-1):
    with np.errstate(invalid="ignore"):
        powers = np.exp(x.astype(np.float64) - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


@pytest.mark.parametrize(("kind", "finish"), [("Softmax", np.asarray), ("LogSoftmax", np.log)])
def test_softmax_at_every_length(isa, kind, finish):
    runs = [{"x": noise(3, length) * 30 + 500} for length in LENGTHS]
    check([node(kind, "x")], runs, reference=lambda feeds: [finish(softmax(feeds["x"])).astype(np.float32)], atol=1e-6)


@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_softmax_axes(opset, axis):
    check([node("Softmax", "x", axis=axis)], {"x": noise(3, 4, 5)}, opset=opset)


def test_softmax_of_masked_rows(isa):
    x = np.float32([[0, -np.inf, 1], [-np.inf] * 3, [1, np.nan, 2]])
    check([node("Softmax", "x")], {"x": x}, reference=lambda _: [softmax(x).astype(np.float32)])


@pytest.mark.parametrize("length", LENGTHS)
def test_layer_norm_far_from_zero(isa, length):
    x, constants = noise(5, length) + 100, {"g": noise(length), "b": noise(length, seed=1)}
    wide = x.astype(np.float64)
    normal = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5)
    wanted = (normal * constants["g"] + constants["b"]).astype(np.float32)
    # The mean is a float32 near 100, so it is off by up to 8e-6 of the input's spread.
    check(
        [node("LayerNormalization", "x g b")],
        {"x": x},
        constants,
        reference=lambda _: [wanted],
        atol=2e-5 / wide.std(1).min().clip(0.01),
    )


def test_other_normalisations(isa):
    factors = {"g": noise(6), "b": noise(6, seed=1), "m": noise(6, seed=2), "v": noise(6, seed=3) + 2}
    for normalize in ("InstanceNormalization x g b", "BatchNormalization x g b m v"):
        check([node(*normalize.split(" ", 1))], {"x": noise(2, 6, 5, 7)}, factors)
    check([node("GroupNormalization", "x g b", num_groups=3)], {"x": noise(2, 6, 5, 7)}, factors)
    check([node("RMSNormalization", "x g")], {"x": noise(2, 5, 6)}, factors, opset=23)


@pytest.mark.parametrize("function", ["Sum", "Mean", "Prod", "Min", "Max"])
def test_reductions_over_any_axes(isa, function):
    x = noise(3, 4, 5, 19) / 4 + 1
    for axes in [axes for count in (1, 2, 3, 4) for axes in combinations(range(4), count)]:
        nodes = [
            node("Transpose", "x", "t", perm=[0, 3, 1, 2]),
            node("Reduce" + function, "t axes", keepdims=len(axes) % 2),
        ]
        result = getattr(np, function.lower())(x.transpose(0, 3, 1, 2).astype(np.float64), axes, keepdims=len(axes) % 2)
        wanted = np.asarray(result, np.float32)
        check(nodes, {"x": x}, {"axes": np.array(axes)}, reference=lambda _, wanted=wanted: [wanted], atol=0)


@pytest.mark.parametrize("shape", [(1, 300_001, 1), (2, 70_000, 3), (1, 600, 300), *[(2, n, 1) for n in LENGTHS]])
def test_long_sums_stay_accurate(isa, shape):
    x = noise(*shape) + 2
    wanted = x.astype(np.float64).sum(1, keepdims=True).astype(np.float32)
    check([node("ReduceSum", "x axes")], {"x": x}, {"axes": np.array([1])}, reference=lambda _: [wanted], rtol=1e-6)


@pytest.mark.parametrize("kind", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize(("axis", "last"), [(0, 0), (1, 0), (1, 1)])
def test_arg_extremes_with_ties(isa, kind, axis, last):
    runs = [{"x": np.round(noise(5, length) * 2)} for length in (1, 7, 70)]
    check([node(kind, "x", axis=axis, select_last_index=last, keepdims=0)], runs)


ATTENTION = [
    node("Transpose", "q", "qt", perm=[0, 2, 1, 3]),
    node("Transpose", "k", "kt", perm=[0, 2, 3, 1]),
    node("Transpose", "v", "vt", perm=[0, 2, 1, 3]),
    node("MatMul", "qt kt", "products"),
    node("Div", "products root", "scores"),
    node("Add", "scores mask", "masked"),
    node("Softmax", "masked", "weights"),
    node("MatMul", "weights vt", "heads"),
    node("Transpose", "heads", perm=[0, 2, 1, 3]),
]


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (1, 40), (7, 15), (13, 17), (50, 64), (110, 131)])
@pytest.mark.parametrize(("depth", "value_depth"), [(8, 8), (15, 33)])
def test_attention_needs_no_copies(isa, queries, keys, depth, value_depth):
    feeds = {
        "q": noise(2, queries, 3, depth),
        "k": noise(2, keys, 3, depth, seed=1),
        "v": noise(2, keys, 3, value_depth),
    }
    feeds["mask"] = np.where(noise(2, 1, queries if queries % 2 else 1, keys) > 0.5, np.float32(-1e4), np.float32(0))
    feeds["mask"][..., 0] = 0
    weights = softmax(np.einsum("bqhd,bkhd->bhqk", feeds["q"], feeds["k"]) / 0.7 + feeds["mask"])
    wanted = np.einsum("bhqk,bkhd->bqhd", weights, feeds["v"]).astype(np.float32)
    predictor = check(ATTENTION, feeds, {"root": np.float32(0.7)}, reference=lambda _: [wanted])
    assert kernels(predictor, feeds) == ["attention"]
