"""A token that is selected early gives the same answer, for every rank and every way to broadcast."""

import numpy as np
import pytest

import sampan
from support.models import check, model, node, noise, types

LAYERS = [
    node("MatMul", "x w1", "projected"),
    node("Add", "projected skip", "sum"),
    node("LayerNormalization", "sum gain", "normal"),
    node("MatMul", "normal w2", "wide"),
    node("Relu", "wide", "active"),
    node("MatMul", "active w3", "narrow"),
    node("Add", "narrow sum", "tokens"),
]
CONSTANTS = {"w1": noise(4, 6), "w2": noise(6, 9), "w3": noise(9, 6), "gain": noise(6), "end": np.int64([2**63 - 1])}
CONSTANTS |= {"first": np.int64(0), "last": np.int64(-1), "second": np.int64(1)}
CONSTANTS |= {"zero": np.int64([0]), "one": np.int64([1]), "minus": np.int64([-1])}
FIRST = node("Gather", "tokens first", axis=1)
ENDS = [
    FIRST,
    node("Gather", "tokens last", axis=1),
    node("Gather", "tokens minus", axis=-2),
    node("Slice", "tokens zero one one"),
    node("Slice", "tokens minus end one one"),
]


def feeds(x, skip):
    return {"x": noise(*x, 4), "skip": noise(*skip, 6)}


def product_shapes(predictor):
    return [op.last_output_shapes[0] for op in predictor.ops if op.type.startswith("Linear")]


@pytest.mark.parametrize("selection", ENDS)
def test_only_the_selected_token_is_computed(selection):
    runs = [feeds(rows, rows) for rows in [(1, 1), (3, 3), (2, 5), (2, 7)]]
    predictor = check([*LAYERS, selection], runs, CONSTANTS)
    assert product_shapes(predictor) == [(2, 1, 6), (2, 1, 9), (2, 1, 6)]


@pytest.mark.parametrize("selection", ENDS)
@pytest.mark.parametrize(
    ("x", "skip"),
    [((2, 5), (2, 1)), ((2, 1), (1, 5)), ((5,), (2, 5)), ((2, 5), ()), ((2, 5), (3, 2, 5)), ((5,), (5,)), ((), (2, 5))],
)
def test_operands_broadcast_as_before(selection, x, skip):
    assert "EndOfAxis" in types(check([*LAYERS, selection], feeds(x, skip), CONSTANTS))


def test_constants_count_for_the_rank_and_the_rows():
    nodes = [*LAYERS, node("Mul", "tokens deep", "scaled"), node("Add", "scaled places", "placed")]
    constants = CONSTANTS | {"deep": noise(1, 1, 1, 6), "places": noise(5, 6)}
    for axis in (1, 2):
        check([*nodes, node("Gather", "placed last", axis=axis)], feeds((2, 5), (2, 5)), constants)


@pytest.mark.parametrize(
    ("tail", "outputs"),
    [
        ([node("Gather", "tokens second", axis=1)], "y"),
        ([node("Slice", "tokens one end one")], "y"),
        ([node("Slice", "tokens minus zero one minus")], "y"),
        ([FIRST], "y tokens"),
        ([node("Softmax", "tokens", "mixed", axis=1), node("Gather", "mixed first", axis=1)], "y"),
        ([node("LayerNormalization", "tokens gain", "mixed", axis=1), node("Gather", "mixed first", axis=1)], "y"),
    ],
)
def test_tokens_that_are_needed_stay(tail, outputs):
    assert "EndOfAxis" not in types(check([*LAYERS, *tail], feeds((2, 5), (2, 5)), CONSTANTS, outputs=outputs))


def test_a_tensor_that_is_also_an_output_stays_whole():
    predictor = check([*LAYERS, FIRST], feeds((2, 5), (2, 5)), CONSTANTS, outputs="y sum")
    assert product_shapes(predictor) == [(2, 5, 6), (2, 1, 9), (2, 1, 6)]


@pytest.mark.parametrize(
    ("x", "skip", "cause"), [((2, 5), (2, 7), "do not broadcast"), ((2, 0), (2, 0), "out of range")]
)
def test_bad_inputs_are_still_refused(x, skip, cause):
    given = feeds(x, skip)
    with pytest.raises(sampan.InputError, match=cause):
        sampan.load(model([*LAYERS, FIRST], given, CONSTANTS)).run(given)


def test_the_lod_passes():
    given = feeds((3, 5), (3, 5))
    predictor = sampan.load(model([*LAYERS, FIRST], given, CONSTANTS))
    assert predictor.run(given, lods={"skip": [[0, 1, 3]]}).lods == {"y": [[0, 1, 3]]}
