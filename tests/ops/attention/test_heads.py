import numpy as np
import pytest

import sampan
from support.models import check, kernels, model, node, noise


def attended(q, k, v, bias=0, cap=0):
    k, v = (np.repeat(shared, q.shape[1] // k.shape[1], 1) for shared in (k, v))
    scores = q.astype(np.float64) @ k.swapaxes(2, 3) / np.sqrt(q.shape[3])
    weights = np.exp((cap * np.tanh(scores / cap) if cap else scores) + bias)
    return (weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ v).astype(q.dtype)


def hidden_unless(seen):
    return np.where(seen, 0, -np.inf)


@pytest.mark.parametrize("groups", [1, 2, 6])
@pytest.mark.parametrize(("depth", "width"), [(5, 3), (16, 70)])
def test_causal_attention_with_a_growing_cache(isa, groups, depth, width):
    def feeds(tokens, past):
        new = {"q": noise(2, 6, tokens, depth), "k": noise(2, groups, tokens, depth, seed=1)}
        new |= {"v": noise(2, groups, tokens, width, seed=2)}
        return new | {"pk": noise(2, groups, past, depth, seed=3), "pv": noise(2, groups, past, width, seed=4)}

    def reference(f):
        k, v = np.concatenate([f["pk"], f["k"]], 2), np.concatenate([f["pv"], f["v"]], 2)
        seen = np.tri(f["q"].shape[2], k.shape[2], f["pk"].shape[2])
        return [attended(f["q"], k, v, hidden_unless(seen), cap=0.5), k, v]

    runs = [feeds(*sizes) for sizes in [(7, 0), (1, 7), (1, 8), (2, 15), (13, 20)]]
    attention = node("Attention", "q k v _ pk pv", "y nk nv", is_causal=1, softcap=0.5)
    predictor = check([attention], runs, outputs="y nk nv", opset=23, reference=reference)
    assert "attention" in kernels(predictor, runs[1]) and "softmax" not in kernels(predictor, runs[1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_windows_lengths_and_a_short_mask_combine(isa, dtype):
    lengths, mask = np.array([9, 2]), noise(5, 10) > -0.5
    feeds = {"q": noise(2, 2, 5, 4), "k": noise(2, 1, 12, 4), "v": noise(2, 1, 12, 3)}
    feeds = {name: array.astype(dtype) for name, array in feeds.items()}
    ahead = np.arange(12) - np.arange(5)[:, None] - (lengths[:, None, None, None] - 5)
    seen = (
        (ahead >= -2) & (ahead <= 1) & (np.arange(12) < lengths[:, None, None, None]) & np.pad(mask, [(0, 0), (0, 2)])
    )
    assert not seen[1, 0, 0].any()
    attention = node("Attention", "q k v mask _ _ lengths", left_window_size=2, right_window_size=1)
    wanted = attended(*feeds.values(), hidden_unless(seen))
    check([attention], feeds | {"mask": mask, "lengths": lengths}, opset=25, reference=lambda _: [wanted])


def test_nan_in_a_query_is_not_taken_for_a_masked_row(isa):
    feeds = {"q": noise(1, 1, 4, 4), "k": noise(1, 1, 4, 4, seed=1), "v": noise(1, 1, 4, 4, seed=2)}
    feeds["q"][0, 0, 1, 2] = np.nan
    y = sampan.load(model([node("Attention", "q k v", is_causal=1)], feeds, opset=23)).run(feeds)["y"]
    assert np.isnan(y[0, 0]).all(1).tolist() == [False, True, False, False]


def test_merged_heads_need_no_copy(isa):
    feeds = {"q": noise(2, 7, 12), "k": noise(2, 9, 12), "v": noise(2, 9, 6)}
    predictor = check([node("Attention", "q k v", q_num_heads=3, kv_num_heads=3)], feeds, opset=23)
    assert kernels(predictor, feeds) == ["attention"]


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(("shape", "width"), [((2, 5, 72), 0), ((2, 2, 5, 36), 6)])
def test_rotary_embedding(isa, interleaved, shape, width):
    rotate = node("RotaryEmbedding", "x cos sin at", interleaved=interleaved, rotary_embedding_dim=width, num_heads=2)
    tables = {"cos": noise(11, (width or 36) // 2), "sin": noise(11, (width or 36) // 2, seed=1)}
    check([rotate], {"x": noise(*shape), "at": np.arange(10).reshape(2, 5)}, tables, opset=23)


@pytest.mark.parametrize("dtype", [np.float32, object])
def test_a_circular_cache_wraps_around(dtype):
    cache, update = (noise(2, 3, n, 2).astype(str if dtype is object else dtype).astype(dtype) for n in (5, 3))
    wanted = cache.copy()
    wanted[0][:, [1, 2, 3]], wanted[1][:, [4, 0, 1]] = update
    feeds = {"cache": cache, "update": update, "at": np.array([1, 9])}
    check([node("TensorScatter", "cache update at", mode="circular")], feeds, opset=24, reference=lambda _: [wanted])
    with pytest.raises(sampan.InputError, match="out of range for an axis of size 5"):
        sampan.load(model([node("TensorScatter", "cache update at")], feeds, opset=24)).run(feeds)
