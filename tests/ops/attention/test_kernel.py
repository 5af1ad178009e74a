"""The ways of the attention kernel: keys in chunks for few queries, and skipped keys for many."""

import numpy as np
import pytest

import sampan
from support.models import assert_same, check, kernels, model, node, noise

LOWEST = np.finfo(np.float32).min
PLAIN = [node("Transpose", "k", "kt", perm=[0, 1, 3, 2]), node("MatMul", "q kt", "s"), node("Add", "s mask", "t")]
PLAIN += [node("Softmax", "t", "w"), node("MatMul", "w v")]
STANDARD = [node("Attention", "q k v mask", scale=1.0)]


def window(queries, keys, before, hidden):
    behind = np.arange(keys - queries, keys)[:, None] - np.arange(keys)
    return np.where((behind >= 0) & (behind <= before), 0, hidden).astype(np.float32)


def operands(queries, keys, depth=16, width=16, heads=2, groups=2):
    return {
        "q": noise(1, heads, queries, depth),
        "k": noise(1, groups, keys, depth),
        "v": noise(1, groups, keys, width, seed=1),
    }


def by_definition(feeds):
    query, key, value = (feeds[name].astype(np.float64) for name in "qkv")
    key, value = (np.repeat(part, query.shape[1] // key.shape[1], 1) for part in (key, value))
    with np.errstate(all="ignore"):
        scores = (query @ key.swapaxes(2, 3)).astype(np.float32) + feeds["mask"]
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return [(weights / weights.sum(-1, keepdims=True) @ value).astype(np.float32)]


@pytest.mark.parametrize(("depth", "width", "members"), [(64, 64, 3), (5, 83, 1), (40, 7, 7), (16, 16, 2), (8, 8, 16)])
def test_one_token(depth, width, members, isa):
    runs = [
        operands(1, keys, depth, width, 2 * members) | {"mask": window(1, keys, before, -np.inf)}
        for keys, before in [(1, 0), (3, 9), (63, 99), (64, 99), (67, 2), (257, 999), (700, 300)]
    ]
    check(STANDARD, runs, reference=by_definition, opset=23)


@pytest.mark.parametrize("nodes", [PLAIN, STANDARD])
@pytest.mark.parametrize("hidden", [-np.inf, LOWEST, -30])
def test_masks_that_hide_whole_blocks(nodes, hidden, isa):
    cases = [(150, 150, 999), (150, 150, 20), (60, 290, 70), (2, 600, 40), (9, 300, 999)]
    runs = [
        operands(queries, keys) | {"mask": window(queries, keys, before, hidden)} for queries, keys, before in cases
    ]
    check(nodes, runs, reference=by_definition, opset=23)


def test_grouped_heads_share_their_packed_keys_only_under_one_mask(isa):
    masks = np.stack([window(70, 100, 10 * head, -np.inf)[:, ::-1] for head in range(1, 7)])
    masks[0, :, 50:], masks[:, :, 0] = -np.inf, 0
    runs = [operands(70, 100, heads=6) | {"mask": mask} for mask in (masks, masks[:1])]
    check(STANDARD, runs, reference=by_definition, opset=23)


@pytest.mark.parametrize(("name", "odd"), [("k", np.nan), ("v", np.inf), ("k", 3e38), ("q", 3e38), ("mask", LOWEST)])
def test_a_plain_mask_skips_no_key_that_could_count(name, odd):
    """Hidden keys still spread NaN, a huge score outweighs the mask, and a row that hides all attends to all."""
    feeds = operands(100, 100) | {"mask": window(100, 100, 99, LOWEST)}
    if name in "kv":
        feeds[name][0, 0, -1, 0] = odd
        feeds["q"][..., 0] *= 2
    elif name == "q":
        feeds["q"][0, 0, 0, 0], feeds["k"][..., 0], feeds["k"][0, 0, -1, 0] = odd, -1, 1
    else:
        feeds["mask"][3] = odd
    source = model(PLAIN, feeds)
    assert_same(sampan.load(source).run(feeds)["y"], sampan.load(source, optimize=False).run(feeds)["y"])


@pytest.mark.cpu
@pytest.mark.parametrize(("queries", "keys", "before"), [(1, 900, 500), (400, 400, 90), (200, 4500, 4200)])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.filterwarnings("ignore:.*no bfloat16")
def test_the_threads_change_no_bit(queries, keys, before, precision):
    feeds = operands(queries, keys, heads=1, groups=1) | {"mask": window(queries, keys, before, LOWEST)}
    results = [sampan.load(model(PLAIN, feeds), threads=n, precision=precision).run(feeds)["y"] for n in (1, 2, 5)]
    assert all((result == results[0]).all() for result in results)
    assert_same(results[0], by_definition(feeds)[0], atol=2e-5 if precision == "fp32" else 2e-2)


@pytest.mark.parametrize("read_again", [False, True])
def test_repeated_heads_are_read_by_stride(read_again):
    nodes = [node("Unsqueeze", f"{n}_few two", f"{n}_5") for n in "kv"]
    nodes += [node("Expand", f"{n}_5 thrice", f"{n}_spread") for n in "kv"]
    nodes += [node("Reshape", f"{n}_spread merged", n) for n in "kv"] + PLAIN + [node("Neg", "v", "z")]
    constants = {"two": [2], "thrice": [1, 1, 3, 1, 1], "merged": [0, 6, -1, 16]}
    runs = [
        {
            "q": noise(batch, 6, queries, 16),
            "k_few": noise(batch, 2, 30, 16),
            "v_few": noise(batch, 2, 30, 16, seed=1),
            "mask": noise(queries, 30),
        }
        for batch, queries in [(1, 1), (1, 20), (2, 1), (2, 20)]
    ]
    predictor = check(nodes, runs, constants, outputs="y z" if read_again else "y")
    for feeds in runs:
        assert [kernel for kernel in kernels(predictor, feeds) if kernel != "attention"] == ["copy", "map"] * read_again
