"""Depth-first order gives the bits of the plain order, for every kernel that it cuts."""

import os

import numpy as np
import pytest

import sampan
from sampan import native
from support.models import model, node, noise
from support.random_graphs import RandomGraph

pytestmark = pytest.mark.cpu


def conv(source, weights, target, **attributes):
    return node("Conv", f"{source} {weights}", target, **attributes)


PADS = {"pads": [1, 1, 1, 1]}
CHAINS = {
    "separable": (
        [
            conv("x", "stem", "a", strides=[2, 2], **PADS),
            conv("a", "depth", "b", group=16, **PADS),
            conv("b", "point", "c"),
            conv("c", "depth", "y", group=16, strides=[2, 2], dilations=[2, 2], pads=[5, 0, 3, 1]),
        ],
        (3, 101, 18),
        {"stem": (16, 3, 3, 3), "depth": (16, 1, 3, 3), "point": (16, 16, 1, 1)},
    ),
    "residual_winograd": (
        [
            node("Tanh", "x", "a"),
            conv("a", "w", "b", **PADS),
            conv("b", "w", "c", **PADS),
            node("Add", "c a", "d"),
            conv("d", "w", "y"),
        ],
        (16, 403, 9),
        {"w": (16, 16, 3, 3)},
    ),
    "overwritten_while_read": (
        [
            conv("x", "point", "a"),
            node("MaxPool", "a", "b", kernel_shape=[5, 3], pads=[2, 1, 2, 1]),
            node("Mul", "a b", "c"),
            node(
                "AveragePool", "c", "y", kernel_shape=[3, 3], strides=[2, 1], count_include_pad=1, ceil_mode=1, **PADS
            ),
        ],
        (4, 90, 9),
        {"point": (8, 4, 1, 1)},
    ),
    "decoder": (
        [
            node("Resize", "x _ twice", "a", mode="cubic"),
            node("ConvTranspose", "x up", "b", strides=[2, 2], **PADS),
            node("Resize", "x _ twice", "c"),
            node("Concat", "a b c", "d", axis=1),
            conv("d", "mix", "y", **PADS),
        ],
        (4, 60, 7),
        {"twice": np.float32([1, 1, 2, 2]), "up": (4, 5, 4, 4), "mix": (3, 13, 3, 3)},
    ),
    "vocoder": (
        [
            node("ConvTranspose", "x up", "a", strides=[4], pads=[2, 2]),
            conv("a", "seven", "b", dilations=[3], pads=[9, 9]),
            conv("b", "three", "c", dilations=[5], pads=[5, 5]),
            node("Add", "a c", "d"),
            conv("d", "depth", "e", group=16, pads=[4, 0]),
            node("Resize", "e _ stretch", mode="linear"),
        ],
        (4, 700),
        {
            "up": (4, 16, 8),
            "seven": (16, 16, 7),
            "three": (16, 16, 3),
            "depth": (16, 1, 5),
            "stretch": np.float32([1, 1, 0.7]),
        },
    ),
    "volume": (
        [conv("x", "w", "a", pads=[1] * 6), conv("a", "w", "b", pads=[1] * 6), node("Sigmoid", "b")],
        (3, 60, 5, 6),
        {"w": (3, 3, 3, 3, 3)},
    ),
    "rows": (
        [
            node("MatMul", "x wide", "a"),
            node("LayerNormalization", "a gain", "b"),
            node("Softmax", "b", "c"),
            node("Mul", "c b", "d"),
            node("ReduceMax", "d last"),
        ],
        (300, 8),
        {"wide": (8, 24), "gain": (24,), "last": np.int64([-1])},
    ),
    "attention": (
        [
            node("MatMul", "x w", "q"),
            node("Transpose", "q", "k", perm=[0, 1, 3, 2]),
            node("MatMul", "q k", "scores"),
            node("Softmax", "scores", "shares"),
            node("MatMul", "shares q", "mixed"),
            node("MatMul", "mixed k"),
        ],
        (30, 9, 8),
        {"w": (8, 8)},
    ),
    "second_reader_and_reversal": (
        [
            node("Exp", "x", "a"),
            node("MatMul", "a w", "b"),
            node("MatMul", "b w", "c"),
            node("MatMul", "c w", "d"),
            node("Slice", "b end start axis step", "e"),
            node("Concat", "d e", axis=1),
        ],
        (400, 8),
        {"w": (8, 8)} | {k: np.int64([v]) for k, v in {"end": -1, "start": -999, "axis": 1, "step": -1}.items()},
    ),
}


def load_chain(name, batch):
    nodes, shape, constants = CHAINS[name]
    weights = {key: noise(*value) / 4 if isinstance(value, tuple) else value for key, value in constants.items()}
    feeds = {"x": noise(batch, *shape)}
    return model(nodes, feeds, weights), feeds


@pytest.mark.parametrize("batch", [1, 2, 13])
@pytest.mark.parametrize("name", CHAINS)
@pytest.mark.parametrize("kernel_set", native.instruction_sets())
def test_bands_change_no_bit(monkeypatch, kernel_set, name, batch):
    monkeypatch.setenv("SAMPAN_ISA", kernel_set)
    source, feeds = load_chain(name, batch)
    plain = sampan.load(source, l3_size=0, threads=2)
    wanted, whole = plain.run(feeds)["y"], plain.stats()["arena_bytes"]
    assert np.isfinite(wanted).all()
    in_bands = []
    for budget in (whole // 16, whole // 3, whole, whole * 3 // 2):
        banded = sampan.load(source, l3_size=budget, threads=2)
        np.testing.assert_array_equal(banded.run(feeds)["y"], wanted)
        in_bands += [segment.last.is_large for segment in banded._session()._segments()]
    assert any(in_bands)


def test_bands_need_a_fraction_of_the_memory():
    source, _ = load_chain("separable", 1)
    feeds = {"x": noise(1, 3, 4000, 32)}
    with pytest.raises(sampan.SampanError, match="memory_limit"):
        sampan.load(source, l3_size=0, memory_limit="2MB").run(feeds)
    banded = sampan.load(source, l3_size="1MB", memory_limit="2MB", threads=2)
    np.testing.assert_array_equal(banded.run(feeds)["y"], sampan.load(source, l3_size=0).run(feeds)["y"])


@pytest.mark.parametrize("name", CHAINS)
def test_threads_may_begin_at_any_chunk(name):
    """More threads than cores are descheduled at random, so their chunks are stolen."""
    source, feeds = load_chain(name, 40)
    plain = sampan.load(source, l3_size=0)
    wanted = plain.run(feeds)["y"]
    banded = sampan.load(source, l3_size=plain.stats()["arena_bytes"] // 2, threads=5)
    for _ in range(6):
        np.testing.assert_array_equal(banded.run(feeds)["y"], wanted)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SAMPAN_SEEDS", 12))))
def test_random_graphs_keep_their_bits_under_every_candidate(seed):
    graph = RandomGraph(seed)
    source = graph.source()
    plain = sampan.load(source, l3_size=0)
    for budget in (3000, 40_000):
        banded = sampan.load(source, l3_size=budget, threads=2)
        for n, h, w in [(1, 70, 9), (3, 33, 12), (11, 5, 6)]:
            feeds = graph.feeds(n=n, h=h, w=w)
            wanted = plain.run(feeds)
            for _ in range(5):
                for name, got in banded.run(feeds).items():
                    np.testing.assert_array_equal(got, wanted[name])


def test_a_profile_sums_the_parts_of_each_step():
    source, feeds = load_chain("separable", 2)
    plain, banded = (sampan.load(source, l3_size=size).profile(feeds) for size in (0, 60_000))
    assert [step._replace(seconds=0) for step in banded] == [step._replace(seconds=0) for step in plain]
    assert all(step.seconds > 0 for step in banded)


def test_a_failure_after_a_banded_chain_names_its_node():
    nodes = [node("MatMul", "x w", "a"), node("MatMul", "a w", "b"), node("Gather", "b i", name="picker")]
    feeds = {"x": noise(900, 8), "i": np.arange(890, 910)}
    with pytest.raises(sampan.InputError, match="picker.*900"):
        sampan.load(model(nodes, feeds, {"w": noise(8, 8)}), l3_size=20_000).run(feeds)
