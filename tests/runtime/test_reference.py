"""Runs without plans, and the counts of the shape cache."""

import pickle

import numpy as np
import pytest

import sampan
from sampan.graph.tracing import Tape
from sampan.ops.base import Operator
from sampan.runtime.linker import LinkedProgram
from support.models import assert_same, graph, kernels, model, node, noise, oracle, three_ways
from support.saved import saved_bytes

NODES = [
    node("Conv", "x w", "c"),
    node("Flatten", "c", "f"),
    node("Hardmax", "f", "h"),
    node("NonZero", "h", "y"),
    node("Gather", "table at", "z", name="picker"),
]
FEEDS = {"x": noise(2, 3, 5, 5), "at": np.array([0, 2])}
SOURCE = model(NODES, FEEDS, {"w": noise(4, 3, 3, 3), "table": noise(3, 2)}, "y z")


def test_an_unoptimised_model_needs_no_tracer_linker_or_arena(monkeypatch):
    monkeypatch.delattr(Tape, "record")
    monkeypatch.delattr(LinkedProgram, "bind")
    loaded = sampan.load(SOURCE, optimize=False)
    for predictor in (loaded, sampan.load(saved_bytes(loaded)), pickle.loads(pickle.dumps(loaded))):
        for got, want in zip(predictor.run(FEEDS).values(), oracle(SOURCE)(FEEDS), strict=True):
            assert_same(got, want)
        stats = predictor.stats()
        assert (stats["plans"], stats["arena_bytes"]) == ({"hits": 0, "misses": 0, "traces": 0}, 0)


@pytest.mark.parametrize(("plans", "hits", "misses"), [(False, 5, 3), (True, 0, 2)])
def test_the_shape_cache_counts_calls_and_nothing_else(monkeypatch, plans, hits, misses):
    """Only running tells the shape of Unique, so it never asks."""
    nodes = [node("Neg", "fixed", "a"), node("Exp", "open", "b"), node("Unique", "b")]
    source = model(nodes, {"fixed": noise(4), "open": noise(5)}, outputs="a y")
    predictor, calls, infer_shape = sampan.load(source, optimize=False, plans=plans), [], Operator.infer_shape
    monkeypatch.setattr(Operator, "infer_shape", lambda op, inputs: calls.append(op.name) or infer_shape(op, inputs))
    for size in (5, 5, 6, 6):
        predictor.run({"fixed": noise(4), "open": noise(size)})
    assert predictor.stats()["shape_cache"] == {"hits": hits, "misses": misses}
    assert hits + misses == len(calls)


def test_errors_and_profiles_name_their_nodes():
    predictor = sampan.load(SOURCE, optimize=False, memory_limit="1MB")
    with pytest.raises(sampan.InputError, match="node 'picker'.*index 7 is out of range"):
        predictor.run(FEEDS | {"at": np.array([7])})
    with pytest.raises(sampan.SampanError, match="memory_limit"):
        predictor.run(FEEDS | {"x": noise(1, 3, 300, 300)})
    with pytest.raises(sampan.SampanError, match="timeout"):
        predictor.run(FEEDS, timeout=0)
    assert {"conv", "numpy", "gather"} <= set(kernels(predictor, FEEDS))
    assert sum(step.flops for step in predictor.profile(FEEDS) if step.type == "Conv") == 2 * (2 * 4 * 3 * 3) * 27


def test_a_lod_passes_through_a_branch():
    branches = {f"{side}_branch": graph([node("Neg", "x", side)], {}, outputs=side) for side in ("then", "else")}
    feeds = {"x": noise(3, 2), "which": np.array(True)}
    for predictor in three_ways(model([node("If", "which", **branches)], feeds)):
        assert predictor.run(feeds, {"x": [[0, 1, 3]]}).lods == {"y": [[0, 1, 3]]}


def test_a_gpu_cannot_do_without_plans():
    with pytest.raises(sampan.ConfigError, match="cuda:0 runs plans only"):
        sampan.load(SOURCE, place="cuda", plans=False)
