"""Optimised, plain and ONNX Runtime results on random graphs, over changing shapes. SAMPAN_SEEDS asks for more."""

import os

import numpy as np
import pytest

import sampan
from support.models import assert_same, oracle, three_ways
from support.random_graphs import RandomGraph

# Equal sizes and sizes of 1 come before others, so that a trace that took them for granted is found out.
SIZES = [(1, 1, 1), (3, 3, 3), (2, 5, 4), (1, 4, 7), (0, 2, 3), (2, 1, 6), (2, 3, 0), (3, 9, 1), (2, 5, 4)]


@pytest.mark.parametrize("seed", range(int(os.environ.get("SAMPAN_SEEDS", 40))))
def test_all_ways_agree(seed):
    graph = RandomGraph(seed)
    source = graph.source()
    plain, *planned = three_ways(source, threads=2)
    reference = oracle(source)
    for n, h, w in SIZES[seed % 3 :]:
        feeds = graph.feeds(n=n, h=h, w=w)
        expected = list(plain.run(feeds).values())
        results = [predictor.run(feeds).values() for predictor in planned]
        try:
            results.append(reference(feeds))
        except Exception:
            # ONNX Runtime refuses several operators on empty tensors, and must refuse nothing else.
            everything = [name for name, shape in graph.shapes.items() if shape is not None]
            assert min(a.size for a in sampan.load(source, outputs=everything).run(feeds).values()) == 0
        for result in results:
            for got, want in zip(result, expected, strict=True):
                assert np.isfinite(want).all()
                assert_same(got, want, atol=2e-5 * np.abs(want).max(initial=1))
