"""An output of a convolution depends on its own window only, also where Winograd computes it."""

import numpy as np
import pytest

import sampan
from sampan import native
from support.models import assert_same, kernels, model, node, noise
from support.saved import reloaded

pytestmark = pytest.mark.cpu

# The weights' shape, the input's, the attributes, and the kernel.
LAYERS = {
    "4 x 4": ((20, 19, 3, 3), (2, 19, 26, 27), {"pads": [1] * 4}, "winograd"),
    "2 x 2": ((100, 96, 3, 3), (1, 96, 7, 10), {"pads": [1] * 4}, "winograd"),
    "three taps": ((20, 19, 3), (2, 19, 150), {"pads": [1, 1]}, "winograd_line"),
    "causal": ((20, 19, 7), (2, 19, 150), {"pads": [6, 0]}, "winograd_line"),
    "dilated": ((20, 19, 11), (1, 19, 301), {"pads": [15, 15], "dilations": [3]}, "winograd_line"),
}


def layer(name, weights=None):
    """A model with the whole epilogue, whose residual is 0, and an input for it."""
    shape, size, attributes, _ = LAYERS[name]
    weights = noise(*shape) / np.float32(np.prod(shape[1:]) ** 0.5) if weights is None else weights
    nodes = [node("Conv", "x w", "c", **attributes), node("Add", "c r", "s"), node("LeakyRelu", "s", alpha=0.5)]
    feeds = {"x": noise(*size), "r": np.zeros((size[0], shape[0], *size[2:]), np.float32)}
    return model(nodes, feeds, {"w": weights}), feeds


def scattered(x, channels=slice(None)):
    """Pixels that fall on every place of a tile."""
    return (0, channels, *[slice(2, None, 5 if x.ndim == 4 else 37)] * (x.ndim - 2))


@pytest.mark.parametrize("channels", [slice(None), 18], ids=["all", "one"])
@pytest.mark.parametrize("name", LAYERS)
def test_an_outlier_spoils_no_neighbour(isa, name, channels):
    source, feeds = layer(name)
    predictor, direct = sampan.load(source), sampan.load(source, optimize=False)
    assert LAYERS[name][3] in kernels(predictor, feeds)
    clean = direct.run(feeds)["y"]
    for outlier in (30, 300, -9999, 1e7, 1e25, -3.4e38, np.inf, np.nan):
        feeds["x"][scattered(feeds["x"], channels)] = outlier
        got, wanted = predictor.run(feeds)["y"], direct.run(feeds)["y"]
        apart = wanted == clean
        assert 0.2 < apart.mean() < 1
        assert_same(got[apart], clean[apart], 0, 3e-5)
        assert_same(got, wanted, 0, 1e-5 * abs(outlier) if np.isfinite(outlier) else 3e-5)


@pytest.mark.parametrize("name", LAYERS)
def test_a_large_channel_with_small_weights_hides_no_outlier(name):
    weights = noise(*LAYERS[name][0]) / 10
    weights[:, 0] /= 1e6
    source, feeds = layer(name, weights)
    feeds["x"][:, 0] = 1e6
    direct = sampan.load(source, optimize=False)
    clean = direct.run(feeds)["y"]
    feeds["x"][scattered(feeds["x"], 5)] = -9999
    apart = direct.run(feeds)["y"] == clean
    assert_same(sampan.load(source).run(feeds)["y"][apart], clean[apart], 0, 3e-5)


@pytest.mark.parametrize("size", [1e-30, 1, 1e37])
@pytest.mark.parametrize("name", LAYERS)
def test_zeros_stay_exact_beside_data_of_any_size(isa, name, size):
    source, feeds = layer(name)
    edge = feeds["x"].shape[-1] // 2
    feeds["x"][..., :edge] = 0
    feeds["x"] *= np.float32(size)
    got, wanted = (sampan.load(source, optimize=optimize).run(feeds)["y"] for optimize in (True, False))
    assert (wanted == 0).any() and not got[wanted == 0].any()
    assert_same(got, wanted, 0, 2e-5 * size)


@pytest.mark.parametrize("shape", [(20, 19, 3, 3), (20, 19, 5)])
@pytest.mark.parametrize(
    "special",
    [
        np.abs,
        lambda w: -np.abs(w),
        lambda w: np.rint(w * 500),
        lambda w: np.rint(w * 4) / 8,
        lambda w: w * (np.arange(len(w)) < 3).reshape(-1, *[1] * (w.ndim - 1)),
        lambda w: w * (np.arange(w[0].size) != 4).reshape(w.shape[1:]),
        lambda w: w * 1e30,
    ],
    ids=["positive", "negative", "whole", "eighths", "sparse", "without a tap", "huge"],
)
def test_one_filter_that_must_be_exact_calls_for_the_direct_sum(isa, shape, special):
    weights, feeds = noise(*shape), {"x": noise(1, 19, *[20, 20] if len(shape) == 4 else [200])}
    weights[3], weights[:, 7] = 0, 0  # dead ones do not matter
    assert "conv" not in kernels(sampan.load(model([node("Conv", "x w")], feeds, {"w": weights})), feeds)
    weights[17] = special(weights[17])
    predictor = sampan.load(model([node("Conv", "x w")], feeds, {"w": weights}))
    assert "conv" in kernels(predictor, feeds) and "conv" in kernels(reloaded(predictor), feeds)


@pytest.mark.parametrize("name", ["4 x 4", "causal", "dilated"])
@pytest.mark.parametrize("kernel_set", native.instruction_sets())
def test_doubtful_tiles_keep_their_bits(monkeypatch, kernel_set, name):
    """Under threads and bands, beside other items, and after saving."""
    monkeypatch.setenv("SAMPAN_ISA", kernel_set)
    (_, _, *kernel), size, attributes, _ = LAYERS[name]
    x = noise(3, 19, size[2] * 12, *size[3:])
    x[0] *= 10 ** (4 * noise(*x.shape[2:]) ** 31)
    x[1, ..., 40:60] = 0
    nodes = [node("Conv", f"{a} w", b, **attributes) for a, b in ("xa", "ab", "bc", "cy")]
    source = model(nodes, {"x": x}, {"w": noise(19, 19, *kernel) / 8})
    plain = sampan.load(source, l3_size=0, threads=1)
    wanted = plain.run({"x": x})["y"]
    banded = sampan.load(source, l3_size=plain.stats()["arena_bytes"] // 4, threads=2)
    for other in (sampan.load(source, l3_size=0, threads=5), banded, reloaded(plain)):
        np.testing.assert_array_equal(other.run({"x": x})["y"], wanted)
    assert any(segment.last.is_large for segment in banded._session()._segments())
    np.testing.assert_array_equal(plain.run({"x": x[1:2]})["y"], wanted[1:2])
