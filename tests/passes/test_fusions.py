"""Each fusion fires where it should, and a near miss changes no answer."""

import math

import numpy as np
import pytest

from support.models import check, node, noise, types

NUMBERS = {
    "half": 0.5,
    "one": 1,
    "two": 2,
    "three": 3,
    "six": 6,
    "zero": 0,
    "root": math.sqrt(2),
    "eps": 1e-5,
    "odd": 1.41,
}
NUMBERS |= {"cubic": 0.044715, "slope": math.sqrt(2 / math.pi), "sixth": 1 / 6, "minus": -1.5}
CONSTANTS = {name: np.float32(value) for name, value in NUMBERS.items()} | {
    "six4d": np.full((1, 1, 1, 1, 1), 6, np.float32),
    "pair": np.float32([1, 2]),
    "last": np.array([-1]),
    "middle": np.array([1]),
    "both": np.array([1, 2]),
    "g8": noise(8),
    "b8": noise(8, seed=1),
    "v8": noise(8, seed=2) + 2,
    "g31": noise(3, 1),
    "c811": noise(8, 1, 1),
    "w88": noise(8, 8),
    "k": noise(8, 8, 3, 3) / 4,
    "spatial": np.array([0, 0, 1, 2, 0, 0, 2, 1]),
    "cropping": np.array([0, 0, -1, 2, 0, 0, 2, 1]),
}


def fused(text, shape=(2, 3, 8), outputs="y", **others):
    """Checks a graph written as `out = Kind(in in; attribute=value)` steps, and returns its optimised types."""
    nodes = []
    for step in filter(str.strip, text.replace("\n", "|").split("|")):
        out, call = step.split("=", 1)
        kind, _, rest = call.strip().rstrip(")").partition("(")
        operands, _, attributes = rest.partition(";")
        nodes.append(node(kind, operands, out, **eval(f"dict({attributes})")))
    used = {name for step in nodes for name in step.input}
    feeds = {"x": noise(*shape) * 4} | {name: noise(*size, seed=3) for name, size in others.items()}
    return types(check(nodes, feeds, {name: CONSTANTS[name] for name in used & CONSTANTS.keys()}, outputs=outputs))


GELU = "d = Div(x root) | e = Erf(d) | a = Add(e one) | m = Mul(x a) | y = Mul(m half)"
HARD_SWISH = "a = Add(x three) | c = Clip(a zero six) | m = Mul(x c) | y = Div(m six)"
LAYER_NORM = """m = ReduceMean(x last) | d = Sub(x m) | p = Pow(d two) | v = ReduceMean(p last) | e = Add(v eps)
    s = Sqrt(e) | n = Div(d s) | g = Mul(n g8) | y = Add(g b8)"""
ATTENTION = """t = Transpose(x; perm=[0, 2, 1]) | p = MatMul(x t) | s = Mul(p half) | a = Add(s mask) | w = Softmax(a)
    y = MatMul(w x)"""
CONV = "c = Conv(x k; pads=[1, 1, 1, 1]) | "
IMAGE = (2, 8, 5, 8)


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (GELU, "Gelu"),
        ("h = Mul(half x) | d = Div(x root) | e = Erf(d) | a = Add(one e) | y = Mul(a h)", "Gelu"),
        (
            """p = Pow(x three) | c = Mul(cubic p) | s = Add(x c) | i = Mul(s slope) | t = Tanh(i) | a = Add(t one)
            h = Mul(x half) | y = Mul(h a)""",
            "GeluTanh",
        ),
        (HARD_SWISH, "HardSwish"),
        (HARD_SWISH.replace("Div(m six)", "Mul(sixth m)"), "HardSwish"),
        (HARD_SWISH.replace("m six", "m six4d"), "HardSwish"),
        ("s = HardSigmoid(x; alpha=0.3) | y = Mul(s x)", "HardSwish"),
        ("s = Sigmoid(x) | y = Mul(x s)", "Swish"),
        ("m = Mul(x odd) | s = Sigmoid(m) | y = Mul(s x)", "Swish"),
        (LAYER_NORM, "LayerNorm"),
        (LAYER_NORM.replace("last", "middle"), "LayerNorm"),
        (LAYER_NORM.replace("last", "both").replace("g8", "g31"), "LayerNorm"),
        ("p = Mul(x x) | v = ReduceMean(p last) | e = Add(v eps) | s = Sqrt(e) | y = Div(x s)", "RMSNorm"),
        ("p = MatMul(x w88) | a = Add(b8 p) | r = Add(a x) | y = Relu(r)", "Linear+Add+Relu"),
        ("p = MatMul(x w88) | a = Mul(p g8) | y = Sub(six4d a)", "Linear"),
    ],
)
def test_fuses_into_one(text, wanted):
    assert fused(text) == [wanted]


@pytest.mark.parametrize(
    ("text", "outputs", "absent"),
    [
        (GELU.replace("root", "odd"), "y", "Gelu"),
        (GELU.replace("Mul(x a)", "Mul(d a)"), "y", "Gelu"),
        (GELU.replace("Div(x root)", "Div(root x)"), "y", "Gelu"),
        (GELU, "y e", "Gelu"),
        (HARD_SWISH.replace("zero six", "zero three"), "y", "HardSwish"),
        (HARD_SWISH.replace("x three", "x g8"), "y", "HardSwish"),
        (HARD_SWISH + " | z = Neg(c)", "y z", "HardSwish"),
        (LAYER_NORM.replace("p last", "p middle"), "y", "LayerNorm"),
        (LAYER_NORM.replace("Sub(x m)", "Sub(m x)"), "y", "LayerNorm"),
        (LAYER_NORM.replace("Pow(d two)", "Pow(x two)"), "y", "LayerNorm"),
        (LAYER_NORM.replace("v eps", "v v8"), "y", "LayerNorm"),
        (LAYER_NORM, "y m", "LayerNorm"),
    ],
)
def test_near_misses_stay_apart(text, outputs, absent):
    assert absent not in fused(text, outputs=outputs)


def test_layer_norm_without_kept_axes_is_another_function():
    assert "LayerNorm" not in fused(LAYER_NORM.replace(" last)", " last; keepdims=0)"), (8, 8))


@pytest.mark.parametrize("mask", [(3,), (2, 1, 3), (3, 1), (), (4, 1, 3, 3)])
def test_attention_with_any_mask(mask):
    assert fused(ATTENTION, mask=mask) == ["Transpose", "Attention"]


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_attention_over_any_axis(axis):
    assert "Attention" in fused(ATTENTION.replace("Softmax(a)", f"Softmax(a; axis={axis})"), mask=(3, 3))


def test_attention_whose_weights_are_an_output_keeps_them():
    assert "Softmax" in fused(ATTENTION, outputs="y w", mask=(3,))


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("n = BatchNormalization(c g8 b8 g8 v8) | y = Clip(n zero six)", ["Conv+Clip"]),
        ("m = Mul(c811 c) | a = Add(m odd) | h = HardSwish(a) | s = Mul(h minus) | y = Add(s two)", ["Conv+HardSwish"]),
        ("r = Add(x c) | t = Tanh(r) | y = Div(t two)", ["Conv+Add+Tanh"]),
        ("y = Div(c six)", ["Conv", "Div"]),
        ("m = Mul(c six4d) | y = BatchNormalization(m pair pair pair pair)", ["Conv", "ChannelAffine"]),
        ("r = Add(c x) | y = Mul(r half)", ["Conv+Add"]),
        ("y = Add(c b8)", ["Conv+Add"]),  # along the width, so it is no bias
        ("y = Mul(c g8)", ["Conv", "Mul"]),
        ("y = Div(c811 c)", ["Conv", "Div"]),
        ("r = Relu(c) | y = Mul(r c811)", ["Conv+Relu", "Mul"]),
        ("r = Add(c x) | y = BatchNormalization(r g8 b8 g8 v8)", ["Conv+Add", "ChannelAffine"]),
        ("r = Relu(c) | y = Add(r c)", ["Conv", "Relu+Add"]),
    ],
)
def test_convolution_epilogues(text, wanted):
    assert fused(CONV + text, IMAGE) == wanted


@pytest.mark.parametrize("residual", [(8, 1, 1), (3, 1, 1, 1, 1), ()])
def test_a_residual_may_broadcast_either_way(residual):
    assert fused(CONV + "a = Add(c r) | t = Relu(a) | y = Mul(t two)", IMAGE, r=residual) == ["Conv+Add+Relu"]


def test_a_tapped_convolution_and_shared_weights_are_left_alone():
    text = (
        CONV + "y = BatchNormalization(c g8 b8 g8 v8) | d = Conv(x k) | z = Mul(d c811) | u = Conv(x k; strides=[2, 2])"
    )
    assert fused(text, IMAGE, "y c z u") == ["Conv", "ChannelAffine", "Conv", "Conv"]


@pytest.mark.parametrize(
    ("pad", "wanted"),
    [
        ("Pad(x spatial)", ["Conv"]),
        ("Pad(x spatial zero)", ["Conv"]),
        ("Pad(x spatial one)", ["Pad", "Conv"]),
        ("Pad(x cropping)", ["Pad", "Conv"]),
        ("Pad(x spatial; mode='edge')", ["Pad", "Conv"]),
    ],
)
def test_only_zeros_move_into_a_convolution(pad, wanted):
    assert fused(f"p = {pad} | y = Conv(p k; pads=[1, 0, 0, 1])", IMAGE) == wanted


@pytest.mark.parametrize(
    ("classes", "ids", "wanted"),
    [
        ([[[0, 1, 2, 3]]], [[0], [3], [4], [-1], [2]], "OneHotProduct"),
        ([0, 1, 2, 3], [[0, 1, 5, 3], [1, 1, 2, 0]], "OneHotProduct"),
        ([0, 1, 3, 2], [[3], [2]], "Linear"),
        ([[0], [1], [2], [3]], [[3, 2, 0, 0]], "Linear"),
    ],
)
def test_a_one_hot_times_a_matrix_is_a_lookup(classes, ids, wanted):
    nodes = [node("Equal", "ids classes", "e"), node("Cast", "e", "hot", to=1), node("MatMul", "hot w")]
    predictor = check(nodes, {"ids": np.int32(ids)}, {"classes": np.int32(classes), "w": noise(4, 7)})
    assert types(predictor)[-1] == wanted


@pytest.mark.parametrize(
    ("steps", "constants"),
    [
        (["Div", "Floor"], [41]),
        (["Sub", "Mul"], [41, -1.2345678e9]),
        (["Mul", "Add", "Sub"], [0.25, 12582912, 12582912]),
        (["Mul", "Mul"], [[1, 1e-30], 1e30]),
        (["Neg", "Relu", "Mul", "Reciprocal"], [-1]),
        (["Sub", "Relu", "Mul", "Reciprocal"], [50, -1]),
    ],
)
def test_epilogues_keep_what_exact_arithmetic_relies_on(steps, constants):
    nodes, operands = [node("MatMul", "x w", "t0")], {"w": np.float32([[1, 1], [1e-10, 1e-10]])}
    for i, kind in enumerate(steps):
        if kind in ("Add", "Sub", "Mul", "Div"):
            operands[f"c{i}"] = np.float32(constants[len(operands) - 1])
        nodes.append(node(kind, f"t{i} c{i}" if f"c{i}" in operands else f"t{i}", f"t{i + 1}"))
    check(nodes, {"x": np.float32([[41, 0], [0, 1e10]])}, operands, outputs=f"t{len(steps)}", atol=0)


@pytest.mark.parametrize("inner", [node("MatMul", "x w", "t"), node("Relu", "x", "t")])
@pytest.mark.parametrize(("operands", "winner"), [("z t", "z"), ("t z", "x")])
def test_the_first_operands_lod_wins_after_fusion_too(inner, operands, winner):
    feeds, lods = {"x": noise(4, 2), "z": noise(4, 2)}, {"x": [[0, 4]], "z": [[0, 1, 4]]}
    predictor = check([inner, node("Add", operands)], feeds, {"w": noise(2, 2)})
    assert (len(predictor.ops), predictor.run(feeds, lods).lods) == (1, {"y": lods[winner]})


def test_fusions_on_empty_axes():
    nodes = [node("MatMul", "x w", "p"), node("Mul", "p c")]
    check(nodes, {"x": noise(3, 4)}, {"w": noise(4, 0), "c": noise(0)}, reference=lambda _: [noise(3, 0)])
    nodes = [node("MatMul", "q k", "s"), node("Softmax", "s", "p"), node("MatMul", "p v")]
    check(nodes, {"q": noise(2, 3), "k": noise(3, 0), "v": noise(0)}, reference=lambda _: [np.zeros(2, np.float32)])


def test_constants_and_repeats_are_folded():
    text = "k2 = Mul(g8 two) | i = Identity(x) | a = Shape(i) | b = Shape(x) | s = Max(a b) | y = Expand(k2 s)"
    assert fused(text) == ["Shape", "Max", "Expand"]


@pytest.mark.parametrize(
    ("conv", "average", "moved"),
    [
        ({}, node("GlobalAveragePool", "wide", "mean"), True),
        ({}, node("ReduceMean", "wide both", "mean"), True),
        ({}, node("ReduceMean", "wide last", "mean"), False),
        ({}, node("GlobalMaxPool", "wide", "mean"), False),
        ({"strides": [2, 1]}, node("GlobalAveragePool", "wide", "mean"), False),
        ({"pads": [0, 1, 0, 0]}, node("GlobalAveragePool", "wide", "mean"), False),
    ],
)
def test_a_global_average_moves_before_a_widening_convolution(conv, average, moved):
    nodes = [node("Conv", "x w b", "wide", **conv), average, node("Mul", "wide mean")]
    constants = {"w": noise(12, 4, 1, 1), "b": noise(12), "both": np.int64([-1, 2]), "last": np.int64([3])}
    predictor = check(nodes, {"x": noise(2, 4, 5, 6)}, constants)
    assert types(predictor).count("Conv") == 1 + moved
