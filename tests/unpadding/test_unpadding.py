"""A padded batch costs its real tokens, and gives what the whole batch gives."""

import numpy as np
import pytest

import sampan
from sampan.unpadding.packing import PackedGraph
from support.batches import TEXT_INPUTS, padded_batch, runs_of, text
from support.models import assert_same, model, node, noise, oracle

pytestmark = pytest.mark.cpu

WIDTH = 16
LAYER_FLOPS = 2 * WIDTH * WIDTH


@pytest.fixture(autouse=True)
def small_models_gain_too(monkeypatch):
    monkeypatch.setattr("sampan.unpadding.groups.PRODUCTS_A_RUN", 0)


def encoder(*head):
    """Two layers before the attention, and `head` makes `y` of `h`."""
    nodes = [
        node("Gather", "table ids", "x"),
        node("Cast", "mask", "flags", to=9),
        node("Where", "flags zero never", "bias"),
        node("Unsqueeze", "bias one", "row"),
        node("Cast", "mask", "weights", to=1),
        node("Unsqueeze", "weights two", "column"),
        node("MatMul", "x u", "a"),
        node("Add", "a x", "b"),
        node("LayerNormalization", "b gain", "c"),
        node("MatMul", "c v", "q"),
        node("Transpose", "c", "k", perm=[0, 2, 1]),
        node("MatMul", "q k", "scores"),
        node("Add", "scores row", "masked"),
        node("Softmax", "masked", "p"),
        node("MatMul", "p c", "h"),
        *head,
    ]
    constants = {name: noise(WIDTH, WIDTH, seed=seed) / 4 for seed, name in enumerate("uvw")}
    constants |= {"table": noise(11, WIDTH), "gain": noise(WIDTH), "zero": np.float32(0), "never": np.float32(-np.inf)}
    return model(nodes, TEXT_INPUTS, constants | {"first": np.int64(0), "one": [1], "two": [2], "end": [1 << 40]})


FIRST_TOKEN = [node("Gather", "h first", axis=1)]


def tokens_computed(source, feeds, **options):
    predictor = sampan.load(source, threads=2, **options)
    assert_same(predictor.run(feeds)["y"], oracle(source)(feeds)[0], atol=1e-4)
    return sum(step.flops for step in predictor.profile(feeds) if step.type == "Linear+Add") / LAYER_FLOPS


@pytest.mark.parametrize("lengths", [(8,), (8, 8, 8), (30, 1, 12, 3), (300, *[2, 9] * 10), (1, 1)])
def test_only_real_tokens_are_computed(lengths):
    assert tokens_computed(encoder(*FIRST_TOKEN), padded_batch(lengths, 300)) == sum(lengths)


@pytest.mark.parametrize(
    "head",
    [
        [node("Mul", "h column", "kept"), node("ReduceSum", "kept one")],
        [node("MatMul", "h w", "g"), node("Mul", "g column", "kept"), node("ReduceSum", "kept one")],
        [node("Slice", "h one end one", "rest"), node("MatMul", "rest w", "g"), node("Gather", "g first", axis=1)],
    ],
)
def test_other_heads(head):
    assert tokens_computed(encoder(*head), padded_batch((30, 4, 12), 40)) == 46


@pytest.mark.parametrize(
    "head",
    [
        [node("Identity", "h")],
        [node("ReduceMean", "h one")],
        [node("Gather", "h first", "g", axis=1), node("Softmax", "g", axis=0)],
        [node("Gather", "h first", "g", axis=1), node("Flatten", "g", axis=0)],
    ],
)
def test_outputs_that_depend_on_the_padding_or_the_batch_stay(head):
    assert tokens_computed(encoder(*head), padded_batch((30, 4, 12), 40)) == 120


@pytest.mark.parametrize("row", [[0] * 20 + [1] * 20, [1, 0] * 20, [2] * 20 + [0] * 20, [0] * 40])
def test_other_masks_run_as_they_are(row):
    feeds = padded_batch((30, 4, 12), 40)
    feeds["mask"][1] = row
    assert tokens_computed(encoder(*FIRST_TOKEN), feeds) == 120


def test_a_deployment_packs_also_where_the_model_returns_each_position():
    predictor = sampan.load(encoder(node("MatMul", "h w")))
    assert runs_of(predictor, [text(3), text(5), text(9)]) == 1
    assert any(isinstance(each, PackedGraph) for each in predictor._model.derived.values())


def test_the_graph_as_written_keeps_its_padding():
    predictor = sampan.load(encoder(*FIRST_TOKEN), optimize=False, plans=True)
    assert {step.shape[:2] for step in predictor.profile(padded_batch((3, 4), 40))} >= {(2, 40)}


def test_a_bad_real_token_is_an_error():
    feeds = padded_batch((30, 4), 40)
    feeds["ids"][1, 3] = 11
    with pytest.raises(sampan.InputError, match="11"):
        sampan.load(encoder(*FIRST_TOKEN)).run(feeds)
