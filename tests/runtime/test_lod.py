"""LoD at the boundary, and in the shape cache's key."""

import numpy as np
import pytest

import sampan
from sampan import pack_sequences, unpack_sequences
from support.models import assert_same, model, node, noise
from support.programs import load_program, op

ROWS = noise(7, 2)


@pytest.fixture(params=[pytest.param(False, marks=pytest.mark.cpu), True])
def plans(request):
    return request.param


@pytest.fixture
def pooling(plans):
    operations = [op("tanh", "X=x", "Out=t"), op("sequence_pool", "X=t", pooltype="SUM")]
    return load_program(operations, {"x": ROWS}, outputs="t y", plans=plans)


def counted(predictor, *arguments):
    """A run's outputs, and the hits and misses of the cache that serves it: the plans', or else the operators'."""
    cache = "plans" if predictor._model.planned else "shape_cache"
    before = predictor.stats()[cache]
    outputs = predictor.run(*arguments)
    after = predictor.stats()[cache]
    return outputs, (after["hits"] - before["hits"], after["misses"] - before["misses"])


def test_equal_shapes_with_another_lod_miss_and_an_identical_call_hits(pooling, plans):
    first, second, longer = [[0, 3, 7]], [[0, 5, 7]], [[0, 1, 2, 7]]
    for lod, hits in [(first, False), (first, True), (second, False), (longer, False), (longer, True), (first, plans)]:
        outputs, counts = counted(pooling, {"x": ROWS}, {"x": lod})
        assert counts == ((1 if plans else 2, 0) if hits else (0, 1 if plans else 2))
        assert_same(outputs["y"], np.add.reduceat(np.tanh(ROWS), lod[0][:-1]))
        tanh, pool = pooling.ops
        assert tanh.last_input_lods == tanh.last_output_lods == pool.last_input_lods == [lod]
        assert (pool.last_output_shapes, pool.last_output_lods) == ([(len(lod[0]) - 1, 2)], [[]])
    assert pooling.stats()["plans"]["traces"] == plans


def test_a_lod_that_its_owner_changes_in_place_misses(pooling, plans):
    lods = {"x": [[0, 3, 7]]}
    pooling.run({"x": ROWS}, lods).lods["t"][0][1] = 4
    assert pooling.run({"x": ROWS}, lods).lods["t"] == [[0, 3, 7]]
    lods["x"][0][1] = 6
    assert counted(pooling, {"x": ROWS}, lods)[1] == (0, 1 if plans else 2)


def onnx_reshape(feeds, plans):
    return sampan.load(
        model([node("Concat", "a b", "s", axis=0), node("Reshape", "x s")], feeds, dynamic=False), plans=plans
    )


def paddle_reshape_by_list(feeds, plans):
    return load_program([op("reshape2", "X=x ShapeTensor=a,b")], feeds, plans=plans)


def paddle_reshape_by_vector(feeds, plans):
    return load_program([op("concat", "X=a,b", "Out=s", axis=0), op("reshape2", "X=x Shape=s")], feeds, plans=plans)


@pytest.mark.parametrize("build", [onnx_reshape, paddle_reshape_by_list, paddle_reshape_by_vector])
def test_equal_shapes_with_other_shape_values_miss_and_an_identical_call_hits(build, plans):
    feeds = {"x": noise(24), "a": np.int64([0]), "b": np.int64([0])}
    predictor = build(feeds, plans)
    for shape, hits in [((2, 12), False), ((2, 12), True), ((4, 6), False), ((4, 6), True), ((2, 12), plans)]:
        feeds["a"][0], feeds["b"][0] = shape
        outputs, (hit, missed) = counted(predictor, feeds)
        assert (hit > 0 and missed == 0) if hits else missed > 0
        assert_same(outputs["y"], feeds["x"].reshape(shape))
        assert predictor.ops[-1].last_input_shapes == [(24,), (2,)]
        assert predictor.ops[-1].last_output_shapes == [shape]


def test_a_lod_from_values_needs_no_trace_for_other_values():
    feeds = {"x": ROWS, "offsets": np.int32([0, 7])}
    predictor = load_program([op("lod_reset", "X=x Y=offsets")], feeds)
    for offsets in ([0, 3, 7], [0, 0, 1, 7], [0] * 99 + [7]):
        assert predictor.run(feeds | {"offsets": offsets}).lods == {"y": [offsets]}
    assert predictor.stats()["plans"]["traces"] == 1
    with pytest.raises(sampan.InputError, match="not decrease"):
        predictor.run(feeds | {"offsets": [0, 9, 7]})


@pytest.mark.parametrize(
    "lod", [[[0, 7]], [[0, 0, 7, 7]], [[0, 2, 2, 3], [0, 3, 3, 7]], [[0, 1], [0, 2], [0, 1, 7]], np.uint64([[0, 2, 7]])]
)
def test_a_valid_lod_is_passed_on(pooling, lod):
    assert pooling.run({"x": ROWS}, {"x": lod}).lods["t"] == [list(level) for level in lod]


@pytest.mark.parametrize(
    ("lods", "message"),
    [
        ({"x": [[3, 4]]}, r"looks like lengths: pass \[0, 3, 7\]"),
        ({"x": [[0, 5, 3, 7]]}, "must not decrease, but goes from 5 to 3"),
        ({"x": [[0, -1, 7]]}, "must not decrease"),
        ({"x": [[0, 3, 6]]}, "must end at 7, the number of rows, but ends at 6"),
        ({"x": [[1, 7]]}, "start at 0"),
        ({"x": [[]]}, "two or more offsets"),
        ({"x": [[0, 3], [0, 3, 7]]}, "level 0 of the LoD of 'x' must end at 2, the number of sequences"),
        ({"x": [0, 3, 7]}, "must be a list of lists"),
        ({"x": [[0, 3.5, 7]]}, "integer offsets"),
        ({"z": [[0, 7]]}, "'z', which is no input"),
        ([[0, 7]], "must map input names"),
        ({"x": []}, "has no LoD"),
    ],
)
def test_a_bad_lod_is_explained(pooling, lods, message):
    with pytest.raises(sampan.InputError, match=message):
        pooling.run({"x": ROWS}, lods)


def test_packing_and_unpacking():
    rows, lod = pack_sequences([[1, 2], [], [3]])
    assert (rows.tolist(), rows.dtype, lod) == ([1, 2, 3], np.int64, [[0, 2, 2, 3]])
    assert [part.tolist() for part in unpack_sequences(rows, lod)] == [[1, 2], [], [3]]


def test_packing_and_unpacking_two_levels():
    rows, lod = pack_sequences([[ROWS[:2], ROWS[2:3]], [], [ROWS[3:]]])
    assert lod == [[0, 2, 2, 3], [0, 2, 3, 7]]
    assert_same(rows, ROWS)
    documents = unpack_sequences(rows, lod)
    assert [[len(sentence) for sentence in document] for document in documents] == [[2, 1], [], [4]]
    assert np.shares_memory(documents[2][0], rows)


def test_packing_only_empty_sequences_keeps_the_row_shape():
    rows, lod = pack_sequences([ROWS[:0], ROWS[:0]])
    assert (rows.shape, rows.dtype, lod) == ((0, 2), np.float32, [[0, 0, 0]])


@pytest.mark.parametrize("sequences", [[], [1, 2], [noise(2, 3), noise(2, 4)]])
def test_what_cannot_be_packed(sequences):
    with pytest.raises(sampan.InputError, match="one or more arrays whose rows have one shape"):
        pack_sequences(sequences)


@pytest.mark.parametrize(("lod", "message"), [([], "at least one level"), ([[0, 9]], "must end at 7")])
def test_what_cannot_be_unpacked(lod, message):
    with pytest.raises(sampan.InputError, match=message):
        unpack_sequences(ROWS, lod)
