"""The fused nodes of ONNX Runtime's optimiser, against ONNX Runtime itself."""

from functools import partial

import numpy as np
import pytest

import sampan
from support import models
from support.models import check, model, noise, types

node = partial(models.node, domain="com.microsoft")


@pytest.mark.parametrize(
    ("kind", "inputs"), [("Gelu", "x"), ("BiasGelu", "x b"), ("FastGelu", "x b"), ("QuickGelu", "x")]
)
def test_activations(kind, inputs):
    check([node(kind, inputs)], {"x": noise(2, 3, 8) * 4}, {"b": noise(8)})


def test_normalisations():
    nodes = [
        models.node("MatMul", "x w", "p"),
        node("SkipLayerNormalization", "p x gamma beta bias", "a _ _ sum", epsilon=1e-3),
        node("SkipSimplifiedLayerNormalization", "a x gamma bias", "b"),
        models.node("SimplifiedLayerNormalization", "b beta"),
    ]
    constants = {name: noise(8, seed=i) for i, name in enumerate(["gamma", "beta", "bias"])} | {"w": noise(8, 8)}
    assert "Linear+Add" in types(check(nodes, {"x": noise(2, 3, 8)}, constants, outputs="y sum"))


@pytest.mark.parametrize(
    "optional", ["segments words places kinds gamma beta mask", "_ words places _ gamma beta _ at"]
)
def test_embeddings(optional):
    ids = np.arange(10, dtype=np.int32).reshape(2, 5)
    feeds = {"ids": ids, "segments": ids % 2, "mask": (ids < 8).astype(np.int32), "at": ids % 3}
    shapes = {"words": (10, 8), "places": (6, 8), "kinds": (2, 8), "gamma": (8,), "beta": (8,)}
    constants = {name: noise(*shape, seed=len(name)) for name, shape in shapes.items()}
    check([node("EmbedLayerNormalization", "ids " + optional, "y n sum")], feeds, constants, outputs="y n sum")


@pytest.mark.parametrize("flags", [(0, 1, 0, 0), (1, 0, 0, 0), (0, 0, 1, 0), (1, 1, 1, 1)])
def test_fused_matmul(flags):
    attributes = dict(zip(["transA", "transB", "transBatchA", "transBatchB"], flags, strict=True))
    check(
        [node("FusedMatMul", "a b", alpha=0.5, **attributes)], {"a": noise(3, 3, 3, 3), "b": noise(3, 3, 3, 3, seed=1)}
    )


@pytest.mark.parametrize(("kind", "parameters"), [("Tanh", None), ("Clip", [-0.5, 0.25]), ("HardSigmoid", [0.3, 0.4])])
def test_fused_conv(kind, parameters):
    conv = node("FusedConv", "x w b z", activation=kind, activation_params=parameters, pads=[1] * 4)
    feeds = {"x": noise(1, 3, 5, 5), "z": noise(1, 4, 5, 5)}
    assert types(check([conv], feeds, {"w": noise(4, 3, 3, 3), "b": noise(4)})) == [f"Conv+Add+{kind}"]


def test_fused_gemm():
    gemm = node("FusedGemm", "x w b", activation="LeakyRelu", activation_alpha=0.3, transB=1)
    check([gemm], {"x": noise(3, 5)}, {"w": noise(4, 5), "b": noise(4)})


MASKS = [np.int32([3, 5]), np.int32([4, 5, 1, 0]), np.int32(noise(2, 5) > -0.5), np.int32(noise(2, 5, 5) > -0.5)]


@pytest.mark.parametrize("mask", MASKS)
def test_attention_with_each_kind_of_mask(mask):
    attention = node("Attention", "x w b mask _ bias", num_heads=2, qkv_hidden_sizes=[8, 8, 4])
    check(
        [attention], {"x": noise(2, 5, 6), "mask": mask, "bias": noise(1, 2, 5, 5)}, {"w": noise(6, 20), "b": noise(20)}
    )


def test_attention_with_a_past():
    attention = node("Attention", "x w b _ past", "y present", num_heads=2, unidirectional=1)
    runs = [{"x": noise(2, tokens, 8), "past": noise(2, 2, 2, past, 4)} for tokens, past in [(4, 0), (1, 4), (3, 5)]]
    check([attention], runs, {"w": noise(8, 24), "b": noise(24)}, outputs="y present")


def test_multi_head_attention():
    feeds = {"q": noise(2, 2, 8), "k": noise(2, 2, 8, seed=1), "v": noise(2, 2, 8, seed=2), "mask": MASKS[2]}
    feeds |= {"bias": noise(2, 1, 2, 5), "pk": noise(2, 2, 3, 4), "pv": noise(2, 2, 3, 4, seed=1)}
    attention = node(
        "MultiHeadAttention", "q k v b mask bias pk pv", "y nk nv", num_heads=2, unidirectional=1, scale=0.3
    )
    check([attention], feeds, {"b": noise(24)}, outputs="y nk nv")


def test_cross_attention_on_cached_heads():
    feeds = {"q": noise(2, 3, 8), "k": noise(2, 2, 7, 4), "v": noise(2, 2, 7, 4, seed=1)}
    check([node("MultiHeadAttention", "q k v b", num_heads=2)], feeds, {"b": noise(24)})


@pytest.mark.parametrize("queries", [1, 3, 7])
def test_causal_queries_line_up_with_the_last_cached_keys(queries):
    """They give what the last rows of a whole sequence give."""
    feeds = {"q": noise(2, 7, 8), "k": noise(2, 2, 7, 4), "v": noise(2, 2, 7, 4, seed=1)}
    predictor = sampan.load(model([node("MultiHeadAttention", "q k v", num_heads=2, unidirectional=1)], feeds))
    whole, last = (predictor.run(feeds | {"q": feeds["q"][:, -count:]})["y"] for count in (7, queries))
    models.assert_same(last, whole[:, -queries:])
    models.assert_same(whole[:, 0], feeds["v"][:, :, 0].reshape(2, 8))


@pytest.mark.parametrize("places", [np.array([2]), np.arange(6).reshape(2, 3)])
def test_rotary_embedding(places):
    tables = {"cos": noise(9, 4), "sin": noise(9, 4, seed=1)}
    check([node("RotaryEmbedding", "x at cos sin")], {"x": noise(2, 3, 16), "at": places}, tables)


@pytest.mark.parametrize("options", [{}, {"do_rotary": 1, "softcap": 2.0}, {"local_window_size": 3}])
@pytest.mark.parametrize("packed", [False, True])
def test_group_query_attention(options, packed):
    def feeds(tokens, past):
        new = {"q": noise(1, tokens, 128)}
        if not packed:
            new = {"q": noise(1, tokens, 64), "k": noise(1, tokens, 32), "v": noise(1, tokens, 32, seed=1)}
        cache = {"pk": noise(1, 2, past, 16), "pv": noise(1, 2, past, 16, seed=1)}
        return new | cache | {"last": np.int32([past + tokens - 1]), "total": np.array(past + tokens, np.int32)}

    inputs = ("q _ _" if packed else "q k v") + " pk pv last total" + " cos sin" * ("do_rotary" in options)
    attention = node("GroupQueryAttention", inputs, "y nk nv", num_heads=4, kv_num_heads=2, **options)
    tables = {"cos": noise(12, 8), "sin": noise(12, 8, seed=1)}
    check([attention], [feeds(5, 0), feeds(1, 5), feeds(1, 6), feeds(3, 7)], tables, outputs="y nk nv")


def grouped_feeds(tokens, totals, room, new_keys=True):
    batch, new = len(totals), tokens * new_keys
    feeds = {"q": noise(batch, tokens, 64), "k": noise(batch, new, 32), "v": noise(batch, new, 32, seed=1)}
    feeds |= {"pk": noise(batch, 2, room, 16), "pv": noise(batch, 2, room, 16, seed=1)}
    return feeds | {"last": np.int32(totals) - 1, "total": np.array(max(totals), np.int32)}


def grouped(more="", outputs="y nk nv", **options):
    return node(
        "GroupQueryAttention", "q k v pk pv last total " + more, outputs, num_heads=4, kv_num_heads=2, **options
    )


GROWING = [(30, [30], 0), (1, [6], 5), (1, [90], 89), (20, [27], 7)]


@pytest.mark.parametrize("interleaved", [0, 1])
def test_group_query_attention_with_computed_tables(interleaved):
    nodes = [models.node("Cos", "angles", "cos"), models.node("Sin", "angles", "sin")]
    nodes += [grouped("cos sin", do_rotary=1, rotary_interleaved=interleaved)]
    check(nodes, [grouped_feeds(*sizes) | {"angles": noise(99, 8) * 3} for sizes in GROWING], outputs="y nk nv")


@pytest.mark.parametrize("options", [{}, {"do_rotary": 1}, {"local_window_size": 3}])
def test_group_query_attention_without_new_keys(options):
    runs = [grouped_feeds(tokens, [total], total, new_keys=False) for tokens, total in [(1, 9), (5, 5), (3, 8)]]
    tables = {"cos": noise(12, 8), "sin": noise(12, 8, seed=1)}
    check([grouped("cos sin" * ("do_rotary" in options), **options)], runs, tables, outputs="y nk nv")


@pytest.mark.parametrize(
    ("more", "options"),
    [("_ _ _ _ sinks", {}), ("_ _ _ _ sinks", {"local_window_size": 4}), ("", {"smooth_softmax": 1})],
)
def test_group_query_attention_with_sinks(more, options, isa):
    runs = [grouped_feeds(*sizes) | {"sinks": np.float32([0.5, -3, 4, 200])} for sizes in GROWING]
    check([grouped(more, **options)], runs, outputs="y nk nv")


@pytest.mark.parametrize("room", [4, 7])
@pytest.mark.parametrize("biased", [False, True])
def test_group_query_attention_with_a_cache_of_the_window(room, biased):
    attention = grouped("cos sin" + " _ bias" * biased, do_rotary=1, local_window_size=4, sliding_window_cache=1)
    cases = [(3, [3]), (12, [12]), (9, [20]), *[(1, [total]) for total in range(4, 14)], (1, [5, 13])]
    runs = [grouped_feeds(n, totals, room) | {"bias": noise(1, 4, n, max(totals))} for n, totals in cases]
    source = model([attention], runs[0], {"cos": noise(20, 8), "sin": noise(20, 8, seed=1)}, "y nk nv")
    reference, predictors = models.oracle(source), models.three_ways(source)
    for feeds in runs:
        wanted = reference(feeds)
        for result, *caches in (predictor.run(feeds).values() for predictor in predictors):
            models.assert_same(result, wanted[0])
            for entry, total in enumerate(feeds["last"] + 1):  # the rows after the kept ones are unspecified
                kept = total - max(0, total - 4) // (room - 3) * (room - 3)
                for got, want in zip(caches, wanted[1:], strict=True):
                    models.assert_same(got[entry, :, :kept], want[entry, :, :kept])
    with pytest.raises(sampan.InputError, match="a window of 4 tokens needs a cache of that length, not 3"):
        predictors[-1].run(runs[0] | grouped_feeds(3, [3], 3))


def test_an_option_that_is_not_built_is_refused():
    attention = node("Attention", "x w b", num_heads=2, do_rotary=1)
    with pytest.raises(sampan.ModelError, match="Attention with do_rotary"):
        sampan.load(model([attention], {"x": noise(1, 2, 8)}, {"w": noise(8, 24), "b": noise(24)}))
