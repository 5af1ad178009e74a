"""Numbers at both ends of float32's range, and what is no number."""

import numpy as np
import pytest

import sampan
from support.models import assert_same, model, node, noise, types

STEP = 2.0**-149  # between denormals
TINY = np.float32([0, STEP, 3 * STEP, 1e-44, 1e-42, 1e-40, 1e-38, 1.2e-38, 1e-30, 1e-10, 0.5])
LOW = np.float32([*np.linspace(-110, -80, 301), -1e4, -np.inf, -1, 0, 3])


def run(nodes, feeds, constants=None, **options):
    return sampan.load(model(nodes, feeds, constants, **options)).run(feeds)["y"]


def assert_close(got, exact, rtol=2e-6, atol=STEP):
    with np.errstate(over="ignore"):
        assert_same(got, exact.astype(np.float32), rtol, atol)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


@pytest.mark.parametrize(
    ("kind", "x", "function"),
    [
        ("Exp", LOW, np.exp),
        ("Sigmoid", LOW, lambda x: np.exp(x) / (1 + np.exp(x))),
        ("Softplus", LOW, lambda x: np.log1p(np.exp(x))),
        ("Log", TINY, np.log),
        ("Sqrt", TINY, np.sqrt),
        ("Reciprocal", TINY, np.reciprocal),
        ("Tanh", TINY, np.tanh),
        ("Sin", TINY, np.sin),
        ("Relu", TINY, np.abs),
        ("Sign", -TINY, np.sign),
        ("Floor", -TINY, np.floor),
        ("Elu", -np.append(TINY, np.float32([1e-3, 0.06, 0.07])), np.expm1),
        ("ReduceSum", TINY[:6], lambda x: x.sum(keepdims=True)),
        ("ReduceMax", TINY[:6], lambda x: x.max(keepdims=True)),
    ],
)
def test_functions_on_and_into_denormals(isa, kind, x, function):
    with np.errstate(divide="ignore"):
        assert_close(run([node(kind, "x")], {"x": x}), function(x.astype(float)))


def test_softmax_reaches_into_denormals(isa):
    x = np.stack([LOW, LOW[::-1]])
    assert_close(run([node("Softmax", "x")], {"x": x}), softmax(x.astype(float)), 2e-5)


def test_denormals_count_on_every_thread_and_after_a_product(isa):
    feeds = {"x": noise(600, 64), "t": np.full((600, 640), 1e-40, np.float32)}
    nodes = [node("MatMul", "x w", "p"), node("Abs", "p", "a"), node("Min", "a t", "m"), node("Cast", "m", to=9)]
    assert sampan.load(model(nodes, feeds, {"w": noise(64, 640)}), threads=2).run(feeds)["y"].all()


PRODUCTS = {
    "linear": (node("MatMul", "x w", "p"), (5, 20), (20, 20)),
    "conv": (node("Conv", "x w", "p", pads=[1] * 4), (1, 3, 5, 5), (3, 3, 3, 3)),
    "depthwise": (node("Conv", "x w", "p", pads=[1] * 4, group=3), (1, 3, 5, 5), (3, 1, 3, 3)),
    "winograd": (node("Conv", "x w", "p", pads=[1] * 4), (1, 16, 9, 9), (16, 16, 3, 3)),
    "line": (node("Conv", "x w", "p", pads=[1, 1]), (1, 16, 130), (16, 16, 3)),
}


@pytest.mark.parametrize("product", PRODUCTS)
@pytest.mark.parametrize(
    ("nodes", "wanted"),
    [
        ([node("Add", "p tiny", "a"), node("Log", "a")], np.log(float(np.float32(1e-40)))),
        ([node("Relu", "p", "a"), node("Add", "a tiny")], 1e-40),
        ([node("Clip", "p tiny")], 1e-40),
        ([node("Add", "p r")], 1e-40),
        ([node("Add", "p low", "a"), node("Exp", "a")], np.exp(-90)),
    ],
    ids=["bias", "shift", "clip", "residual", "exp"],
)
def test_what_follows_a_product_keeps_tiny_numbers(isa, product, nodes, wanted):
    first, shape, weights = PRODUCTS[product]
    feeds = {"x": np.zeros(shape, np.float32), "r": np.full(shape, 1e-40, np.float32)}
    constants = {"w": noise(*weights), "tiny": np.float32(1e-40), "low": np.float32(-90)}
    assert_close(run([first, *nodes], feeds, constants), np.full(shape, wanted))


@pytest.mark.cpu
def test_a_product_takes_denormals_as_zero(isa):
    """That is why they cost it no time."""
    feeds = {"x": np.full((600, 64), 1e-40, np.float32)}
    source = model([node("MatMul", "x w")], feeds, {"w": np.full((64, 640), 1e30, np.float32)})
    assert not sampan.load(source, threads=2).run(feeds)["y"].any()


@pytest.mark.parametrize(("weight", "factor"), [(1e36, 1e3), (1e-30, 1e-10)])
def test_a_factor_is_not_folded_into_weights_that_cannot_hold_it(weight, factor):
    feeds, constants = {"x": np.float32([[1 / weight]])}, {"w": np.float32([[weight]]), "k": np.float32(factor)}
    assert_close(run([node("MatMul", "x w", "p"), node("Mul", "p k")], feeds, constants), np.array([[factor]]))


SIZES = [1e-42, 1e-30, 1e-20, 1e19, 1e37]


@pytest.mark.parametrize("size", SIZES)
def test_euclidean_norms(isa, size):
    x = noise(3, 50) * np.float32([[size], [1], [0]])
    norms = np.linalg.norm(x.astype(float), axis=1)
    assert_close(run([node("ReduceL2", "x axes", keepdims=0)], {"x": x}, {"axes": np.array([1])}), norms)
    rtol = max(2e-6, STEP / size)
    assert_close(run([node("LpNormalization", "x")], {"x": x[:2]}), x[:2] / norms[:2, None], rtol)


@pytest.mark.parametrize("size", [*SIZES[1:], 3e38])
@pytest.mark.parametrize("kind", ["LayerNormalization", "RMSNormalization", "InstanceNormalization"])
def test_normalisation(isa, kind, size):
    x = noise(2, 3, 300) * np.float32([[size], [1], [size]])
    length = 3 if kind == "InstanceNormalization" else 300
    constants = {"scale": np.full(length, 2, np.float32), "bias": np.zeros(length, np.float32)}
    nodes = [node(kind, "x scale" + " bias" * (kind != "RMSNormalization"), epsilon=0.0)]
    centered = x - x.mean(-1, float, keepdims=True) * (kind != "RMSNormalization")
    wanted = 2 * centered / np.sqrt((centered**2).mean(-1, keepdims=True))
    assert_close(run(nodes, {"x": x / 2}, constants, opset=23), wanted, atol=2e-6)


@pytest.mark.parametrize("shape", [(1, 3, 9, 9), (2, 3, 80, 80)])
def test_an_average_that_was_moved_before_a_convolution(isa, shape):
    feeds, weights = {"x": np.abs(noise(*shape)) * np.float32(3e38)}, np.abs(noise(8, 3, 1, 1)) / 1e9
    wanted = feeds["x"].mean((2, 3), float) @ weights[..., 0, 0].T
    got = run([node("Conv", "x w", "c"), node("GlobalAveragePool", "c")], feeds, {"w": weights})
    assert_close(got[..., 0, 0], wanted)


def attention(place, guarded=False):
    q, k, s = ("qs" if place == "query" else "q"), ("ks" if place == "key" else "k"), "ss" if place == "scores" else "s"
    nodes = [node("MatMul", f"{q} {k}", "s"), node("Softmax", s, "p")]
    nodes.insert(place == "scores", node("Mul", f"{place[0]} scale", place[0] + "s"))
    if guarded:
        nodes += [node("IsNaN", "p", "bad"), node("Where", "bad zero p", "g")]
    return [*nodes, node("MatMul", "g v" if guarded else "p v")]


@pytest.mark.parametrize("queries", [1, 9])
@pytest.mark.parametrize("place", ["query", "key", "scores"])
def test_attention_averages_huge_values(isa, place, queries):
    feeds = {"q": noise(2, queries, 8), "k": noise(2, 8, 40), "v": np.abs(noise(2, 40, 19)) * np.float32(3e38)}
    predictor = sampan.load(model(attention(place), feeds, {"scale": np.float32(0.25)}))
    assert types(predictor) == ["Attention"]
    assert_close(predictor.run(feeds)["y"], softmax(feeds["q"].astype(float) @ feeds["k"] / 4) @ feeds["v"], 1e-5)


@pytest.mark.parametrize("guarded", [False, True])
@pytest.mark.parametrize("queries", [1, 9])
@pytest.mark.parametrize("place", ["query", "key"])
@pytest.mark.parametrize("keys", [[[2, 3], [1, 2]], [[-2, -3], [-2, -3]], [[-5, 0.1], [3, 0], [3, 0]]], ids=str)
def test_attention_whose_scores_are_finite_only_once_scaled(isa, keys, place, queries, guarded):
    """They overflow upwards, or downwards, or downwards on the way to the largest score."""
    k = np.float32([keys]) * np.float32(1e19)
    feeds = {"q": np.full((1, queries, len(keys)), 1e19, np.float32), "k": k, "v": noise(1, 2, 5)}
    predictor = sampan.load(model(attention(place, guarded), feeds, {"scale": np.float32(1e-3), "zero": np.float32(0)}))
    assert types(predictor) == ["Attention"]
    assert_close(predictor.run(feeds)["y"], softmax(feeds["q"].astype(float) @ k) @ feeds["v"])


@pytest.mark.parametrize("garbage", [np.nan, np.inf, 1e30])
@pytest.mark.parametrize("tokens", [1, 5])
@pytest.mark.parametrize("kind", ["grouped", "multi-head", "standard", "causal", "with scores"])
def test_cache_slots_past_each_length_are_not_read(isa, kind, tokens, garbage):
    lengths = np.array([21, 6])
    feeds = {"q": noise(2, tokens, 32), "k": noise(2, 2, 40, 16), "v": noise(2, 2, 40, 16, seed=1), "n": lengths}
    if kind == "grouped":
        options = {"domain": "com.microsoft", "num_heads": 2, "kv_num_heads": 2}
        layer = node("GroupQueryAttention", "q q q k v n total", "y a b", **options)
        feeds |= {"n": np.int32(lengths - 1), "total": np.array(21, np.int32)}
    elif kind == "multi-head":
        layer = node("MultiHeadAttention", "q k v _ n", domain="com.microsoft", num_heads=2)
        feeds["n"] = np.int32(lengths)
    else:
        outputs = "y _ _ scores" if kind == "with scores" else "y"
        layer = node("Attention", "q k v _ _ _ n", outputs, is_causal=int(kind == "causal"))
        feeds["q"] = noise(2, 4, tokens, 16)
    predictor = sampan.load(model([layer], feeds, opset=24))
    wanted = predictor.run(feeds)["y"]
    for entry, length in enumerate(lengths):
        feeds["k"][entry, :, length:] = feeds["v"][entry, :, length:] = garbage
    assert np.isfinite(wanted).all()
    assert_same(predictor.run(feeds)["y"], wanted, 0, 1e-6)


@pytest.mark.parametrize("tokens", [3, 20])
def test_causal_attention_does_not_see_a_later_nan(isa, tokens):
    feeds = {name: noise(1, 2, tokens, 8, seed=seed) for seed, name in enumerate("qkv")}
    predictor = sampan.load(model([node("Attention", "q k v", is_causal=1)], feeds, opset=23))
    wanted = predictor.run(feeds)["y"]
    feeds["k"][:, 0, -1] = feeds["v"][:, 1, -1] = wanted[:, :, -1] = np.nan
    assert_same(predictor.run(feeds)["y"], wanted, 0, 1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64])
@pytest.mark.parametrize("outputs", ["y", "y at"])
def test_a_maximum_over_nan_is_nan(isa, dtype, outputs):
    windows = dtype([[np.nan, np.nan], [np.nan, 1], [1, np.nan], [-np.inf, -np.inf], [-np.inf, np.nan], [1, 2]])
    feeds = {"x": np.tile(windows.ravel(), (1, 70, 1))}
    pool = node("MaxPool", "x", outputs, kernel_shape=[2], strides=[2])
    maxima, *indices = sampan.load(model([pool], feeds, outputs=outputs)).run(feeds).values()
    assert_same(maxima, np.tile(windows.max(1), (1, 70, 1)))
    for found in indices:
        assert found[0, 0].tolist() == (windows.argmax(1) + np.arange(0, 12, 2)).tolist()
    assert_same(run([node("GlobalMaxPool", "x")], {"x": windows[None]}), windows.max(1)[None, :, None])


@pytest.mark.parametrize(
    "pool", [node("MaxRoiPool", "x boxes", pooled_shape=[1, 1]), node("RoiAlign", "x box owner", mode="max")]
)
def test_a_region_of_nan_is_nan(isa, pool):
    x = np.ones((1, 2, 4, 4), np.float32)
    x[0, 0], x[0, 1, 0, 0] = np.nan, np.nan
    constants = {"boxes": np.float32([[0, 0, 0, 3, 3]]), "box": np.float32([[0, 0, 3, 3]]), "owner": np.int64([0])}
    assert np.isnan(run([pool], {"x": x}, constants)).all()
