"""Items that run together get what they would get alone."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sampan
from support.deployments import together, tokens_model
from support.models import assert_same, model, node, noise

TEXT = "model: m.onnx\npreprocess: [text: {tokenizer: tokenizer.json}]\n"
TEXTS = ["a boat", "new york", "a light boat", "", "boat " * 70, "york"]
AXIS = {"rows": [0], "tokens": [1]}
ROWS = {"x": ("float32", [None, 3])}


def runs_for(deployment, items):
    """Checks the results against single runs, and counts the model's runs."""

    def count():
        plans = deployment.predictor.stats()["plans"]
        return plans["hits"] + plans["misses"]

    start = count()
    alone = [deployment.run(item) for item in items]
    segments, start = (count() - start) // len(items), count()
    for got, want in zip(together(deployment, items), alone, strict=True):
        assert got.keys() == want.keys()
        for name in want:
            assert_same(got[name], want[name], 1e-6, 1e-6)
    return (count() - start) // segments


def test_texts_of_like_length_are_padded_into_one_batch(deploy):
    """Padding is cut from both axes of `pairs`. The 4 of `first` is no token axis, though two texts have 4 tokens."""
    nodes = [
        node("Einsum", "states states", "pairs", equation="bic,bjc->bij"),
        node("Gather", "states zero", "first", axis=1),
    ]
    files = {"m.onnx": tokens_model(*nodes, outputs="states pairs first", constants={"zero": np.int64(0)})}
    assert runs_for(deploy(TEXT, files=files), ["a boat", "york", "", "new york"]) == 1
    assert runs_for(deploy(TEXT), TEXTS) == 2
    assert runs_for(deploy(TEXT + "run_alone: true"), TEXTS) == 6


def test_a_model_that_ignores_its_mask_is_not_padded(deploy):
    files = {"m.onnx": tokens_model(node("ReduceMean", "states tokens"), constants=AXIS)}
    assert runs_for(deploy(TEXT, files=files), TEXTS) == 5


@pytest.mark.parametrize(
    ("nodes", "runs"),
    [
        ([node("Relu", "x")], 1),
        ([node("Softmax", "x", axis=0)], 3),
        ([node("ReduceSum", "x rows")], 3),
        ([node("Transpose", "x")], 1),
        ([node("DynamicQuantizeLinear", "x", "y scale zero")], 3),
    ],
)
def test_arrays_are_joined_only_if_the_model_keeps_rows_apart(deploy, nodes, runs):
    items = [noise(1, 3), noise(1, 3, seed=1), noise(1, 3, seed=2)]
    assert runs_for(deploy("model: m.onnx", files={"m.onnx": model(nodes, ROWS, AXIS)}), items) == runs


def test_earlier_batches_prove_nothing(deploy):
    """Recordings that end in silence look as if they could be joined along time."""
    nodes = [node("Pad", "x pads", "a"), node("Slice", "a zero last", "b"), node("Sub", "x b")]
    files = {"m.onnx": model(nodes, {"x": ("float32", [None])}, {"pads": [1, 0], "zero": [0], "last": [-1]})}
    deployment = deploy("model: m.onnx", files=files)
    assert runs_for(deployment, [[1, 2, 0], [3, 4, 0]]) == 2
    assert runs_for(deployment, [[1, 2, 3], [3, 4, 5]]) == 2


def test_sizes_that_depend_on_data_rule_batches_out(deploy):
    keep = [node("Greater", "x zero", "positive"), node("Compress", "x positive", axis=0)]
    files = {"m.onnx": model(keep, {"x": ("float32", [None])}, {"zero": np.float32(0)})}
    deployment = deploy("model: m.onnx", files=files)
    assert runs_for(deployment, [[1], [2]]) == 2


def test_items_with_several_rows_or_other_shapes(deploy):
    assert runs_for(deploy("model: same.onnx"), [noise(2, 3), noise(1, 4), noise(5, 3), noise(), noise(0, 3)]) == 4


def test_sequences_join_into_one_lod_batch(deploy):
    files = {"m.onnx": model([node("Neg", "x")], {"x": ("int64", [None, 1])})}
    deployment = deploy("model: m.onnx\npreprocess: [characters: {vocabulary: [a, b, c]}]", files=files)
    assert runs_for(deployment, ["abc", "b", "ca"]) == 1
    assert deployment.predictor.ops[0].last_input_lods == [[[0, 1, 3, 6]]]


def test_one_bad_item_does_not_harm_the_others(deploy):
    files = {"m.onnx": model([node("Gather", "table x")], {"x": ("int64", [None])}, {"table": np.float32([5, 6])})}
    deployment = deploy("model: m.onnx\npostprocess: [top_k: {labels: [one]}]", files=files)
    first, outside, too_long, last = together(deployment, [[0], [7], [0, 1], [1]])
    assert (first["top_k"][0]["score"], last["top_k"][0]["score"]) == (5, 6)
    assert isinstance(outside, sampan.InputError) and "2 scores" in str(too_long)


def test_threads_share_a_deployment(deploy):
    deployment = deploy(TEXT + "postprocess: [embedding]", files={"m.onnx": tokens_model()})
    want = [deployment.run(text)["embedding"] for text in TEXTS]
    with ThreadPoolExecutor(4) as pool:
        for results in pool.map(lambda _: together(deployment, TEXTS), range(20)):
            np.testing.assert_array_equal([result["embedding"] for result in results], want)
