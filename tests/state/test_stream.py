"""Streams: what they carry, how they start, and what they refuse."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sampan
from support.models import model, node, noise

F = np.float32


def summing(state=("batch", 3), **options):
    nodes = [node("Add", "sum x", "next"), node("Gather", "next pick", axis=1)]
    inputs = {"x": (F, ["batch", 3]), "pick": (np.int64, []), "sum": (F, state)}
    return sampan.load(model(nodes, inputs, outputs="y next"), **options)


def feeds(seed, pick=0):
    return {"x": noise(2, 3, seed=seed), "pick": pick}


@pytest.mark.parametrize("declared", [("batch", 3), (None, 3), (2, 3)])
@pytest.mark.parametrize("optimize", [True, False])
def test_state_starts_as_zeros_and_is_carried(declared, optimize):
    stream, total = summing(declared, optimize=optimize).stream({"next": "sum"}), np.zeros((2, 3), F)
    assert stream.state == {} and isinstance(stream, sampan.Stream)
    for seed in range(3):
        total = total + feeds(seed)["x"]
        outputs = stream.run(feeds(seed))
        assert list(outputs) == ["y"] and (outputs["y"] == total[:, 0]).all()
        assert (stream.state["sum"] == total).all()


def test_a_growing_axis_starts_empty_even_if_a_feed_shares_its_name():
    inputs = {"x": (F, ["batch", "length"]), "past": (F, ["batch", "length"])}
    stream = sampan.load(model([node("Concat", "past x", axis=-1)], inputs)).stream({"y": "past"})
    pieces = [noise(2, length) for length in (3, 1, 4)]
    for piece in pieces:
        stream.run({"x": piece})
    assert (stream.state["past"] == np.concatenate(pieces, 1)).all()


def test_reset_clone_and_feeding_the_state():
    stream = summing().stream({"next": "sum"})
    first = stream.run(feeds(0))["y"]
    clone = stream.clone()
    second = stream.run(feeds(1))["y"]
    assert (clone.run(feeds(1))["y"] == second).all()
    stream.reset()
    assert (stream.run(feeds(0))["y"] == first).all()
    with pytest.raises(ValueError, match="read-only"):
        stream.state["sum"][:] = 7
    assert (stream.run(feeds(1))["y"] == second).all()
    assert (stream.run(feeds(0) | {"sum": np.ones((2, 3))})["y"] == first + 1).all()


def test_a_stream_moves_between_threads():
    stream = summing().stream({"next": "sum"})
    for seed in range(3):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(stream.run, feeds(seed)).result()
    assert (stream.state["sum"] == sum(feeds(seed)["x"] for seed in range(3))).all()


def test_a_failed_run_leaves_the_state():
    stream = summing().stream({"next": "sum"})
    stream.run(feeds(0))
    with pytest.raises(sampan.InputError, match="out of range"):
        stream.run(feeds(1, pick=9) | {"sum": noise(2, 3)})
    with pytest.raises(sampan.SampanError, match="timeout"):
        stream.run(feeds(1), timeout=0)
    assert (stream.state["sum"] == feeds(0)["x"]).all()


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ({"nex": "sum"}, "no output 'nex'. Did you mean 'next'"),
        ({"next": "summ"}, "no input 'summ'. Did you mean 'sum'"),
        ({"sum": "next"}, "write {'next': 'sum'}"),
        ({"next": "pick"}, "cannot feed the input 'pick', which must be int64"),
        ({"next": "sum", "y": "sum"}, "fed by two outputs"),
        (["next"], "takes a dict"),
    ],
)
def test_wrong_pairs(pairs, message):
    with pytest.raises(sampan.ConfigError, match=message):
        summing().stream(pairs)


def test_a_result_that_cannot_feed_its_input():
    stream = summing().stream({"y": "sum"})
    with pytest.raises(sampan.InputError, match=r"'y' has the shape \[2\], so it cannot feed the input 'sum'"):
        stream.run(feeds(0))
    assert stream.state == {}


@pytest.mark.parametrize("declared", [None, ("batch", "width")])
def test_a_state_of_unknown_size_must_be_fed_first(declared):
    stream = summing(declared).stream({"next": "sum"})
    with pytest.raises(sampan.InputError, match="the first run must feed it"):
        stream.run(feeds(0))
    stream.run(feeds(0) | {"sum": np.zeros((2, 3), F)})
    assert stream.run(feeds(0))["y"].shape == (2,)
