"""precision="int8" must give what float64 gives on operands that were rounded as the docs say."""

import itertools

import numpy as np
import pytest

import sampan
from sampan import ConfigError, ModelError
from support.models import assert_same, kernels, model, node, noise, oracle
from support.saved import repacked, saved_bytes, unpacked

pytestmark = pytest.mark.cpu


@pytest.fixture(autouse=True)
def rows_are_rounded_on_any_cpu(monkeypatch):
    monkeypatch.setattr("sampan.native.has_byte_dot", lambda _: True)


def formats(predictor):
    return [op.weight_format.name for op in predictor.ops if op.packs]


def on_grid(*shape, axes, seed=0):
    """Weights that 8 bits hold exactly, with another power of two as the step of each output channel."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(-127, 128, shape).astype(np.float32)
    codes[tuple(0 if axis in axes else slice(None) for axis in range(len(shape)))] = 127
    return codes * 2.0 ** rng.integers(-12, -8, [1 if axis in axes else n for axis, n in enumerate(shape)], np.int8)


def rounded_rows(x):
    low, high = x.min(-1, keepdims=True, initial=0), x.max(-1, keepdims=True, initial=0)
    step = np.maximum((high - low) / 255, 1e-38)
    zero = np.round(-low / step)
    return (np.clip(np.round(x / step + zero), 0, 255) - zero) * step


def far_from_ties(x):
    """Rounds to the same bytes, whatever the last bits of the arithmetic."""
    return rounded_rows(x.astype(float)).astype(np.float32)


@pytest.mark.parametrize(("depth", "columns"), [(32, 48), (67, 17), (128, 64), (300, 150)])
@pytest.mark.parametrize("activation", ["Identity", "Relu", "Tanh"])
def test_linear_layers_round_each_row_and_column(isa, depth, columns, activation):
    constants = {"w": on_grid(depth, columns, axes=[0]).astype(np.float32), "b": noise(columns)}
    nodes = [node("MatMul", "x w", "p"), node("Add", "p b", "s"), node("Add", "s r", "t"), node(activation, "t")]
    source = model(nodes, {"x": noise(1, depth), "r": noise(1, columns)}, constants)
    predictor, reference = sampan.load(source, precision="int8"), oracle(source)
    assert formats(predictor) == ["scaled_int8"]
    for rows in (1, 2, 7, 33, 301):
        exact = far_from_ties(noise(rows, depth) * noise(rows, 1, seed=1) + noise(rows, 1, seed=2))
        step, inside = np.ptp(exact, axis=1, keepdims=True) / 255, (exact > exact.min(1, keepdims=True))
        inside &= exact < exact.max(1, keepdims=True)
        feeds = {"x": exact + 0.3 * step * inside * noise(rows, depth, seed=3), "r": noise(rows, columns)}
        assert_same(predictor.run(feeds)["y"], reference(feeds | {"x": exact})[0], atol=2e-4)


CONVOLUTIONS = [
    ("Conv", (40, 3, 7, 7), {"strides": [2, 2], "pads": [3, 3, 3, 3]}),
    ("Conv", (20, 64, 3, 3), {"pads": [1, 1, 1, 1]}),
    ("Conv", (20, 67, 2, 3), {"pads": [1, 0, 1, 2], "dilations": [1, 2]}),
    ("Conv", (40, 33, 1, 1), {}),
    ("Conv", (40, 64, 1, 1), {"strides": [2, 2]}),
    ("Conv", (48, 16, 3, 3), {"group": 2, "pads": [1, 1, 1, 1]}),
    ("Conv", (24, 24, 5), {"pads": [2, 2]}),
    ("ConvTranspose", (64, 32, 2, 2), {"strides": [2, 2]}),
    ("ConvTranspose", (48, 32, 3, 4), {"strides": [2, 2], "pads": [1, 0, 0, 1]}),
    ("ConvTranspose", (64, 32, 2, 2), {"strides": [3, 3]}),
]


def convolution(kind, shape, attributes):
    channels = shape[1] * attributes.get("group", 1) if kind == "Conv" else shape[0]
    x = noise(3, channels, *(9, 21)[4 - len(shape) :])
    constants = {"w": noise(*shape, seed=1), "b": noise(shape[kind != "Conv"])}
    return model([node(kind, "x w b", **attributes)], {"x": x}, constants), x


@pytest.mark.parametrize(("kind", "shape", "attributes"), CONVOLUTIONS)
def test_convolutions_lose_what_8_bits_must(isa, kind, shape, attributes):
    source, x = convolution(kind, shape, attributes)
    predictor = sampan.load(source, precision="int8")
    assert formats(predictor) == ["scaled_int8"]
    got, [wanted] = predictor.run({"x": x})["y"], oracle(source)({"x": x})
    # Uniform operands each lose 1/255 of their size.
    assert 0.003 < np.linalg.norm(got - wanted) / np.linalg.norm(wanted) < 0.007
    assert np.abs(got - wanted).max() < 0.05 * wanted.std()


@pytest.mark.parametrize(("kind", "shape", "attributes"), CONVOLUTIONS)
def test_no_other_item_thread_or_band_changes_a_bit(kind, shape, attributes):
    source, x = convolution(kind, shape, attributes)
    x[1] *= 1000
    alone = sampan.load(source, precision="int8", threads=1)
    wanted = np.concatenate([alone.run({"x": item[None]})["y"] for item in x])
    for threads, cache in itertools.product((1, 2, 5), (0, 4096)):
        got = sampan.load(source, precision="int8", threads=threads, l3_size=cache).run({"x": x})["y"]
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("bad", [np.nan, -np.nan, np.inf, -np.inf])
def test_what_is_not_finite_gives_nan_under_its_windows_alone(isa, bad):
    source, x = convolution(*CONVOLUTIONS[1])
    predictor = sampan.load(source, precision="int8")
    wanted = predictor.run({"x": x})["y"]
    x[1, 5, 4, 20], wanted[1, :, 3:6, 19:] = bad, np.nan
    np.testing.assert_array_equal(predictor.run({"x": x})["y"], wanted)


@pytest.mark.parametrize("has_byte_dot", [False, True])
def test_winograd_takes_over_where_bytes_have_no_dot_product(isa, monkeypatch, has_byte_dot):
    monkeypatch.setattr("sampan.native.has_byte_dot", lambda _: has_byte_dot)
    weights, x = on_grid(32, 48, 3, 3, axes=[1, 2, 3]).astype(np.float32), noise(4, 48, 16, 16)
    x[1, 3, 5, 5] = -9999  # whose tiles are summed directly
    source = model([node("Conv", "x w", pads=[1, 1, 1, 1])], {"x": x}, {"w": weights})
    predictor = sampan.load(saved_bytes(sampan.load(source, precision="int8")))
    assert formats(predictor) == ["scaled_int8" if has_byte_dot else "int8_weights"]
    assert ("winograd" in kernels(predictor, {"x": x})) != has_byte_dot
    if not has_byte_dot:
        np.testing.assert_allclose(predictor.run({"x": x})["y"], oracle(source)({"x": x})[0], rtol=1e-4, atol=2e-4)


@pytest.mark.parametrize(("depth", "columns", "name"), [(67, 300, "int8_weights"), (256, 256, "scaled_int8")])
def test_small_layers_compute_in_floats_where_bytes_have_no_dot_product(isa, monkeypatch, depth, columns, name):
    monkeypatch.setattr("sampan.native.has_byte_dot", lambda _: False)
    weights, x = on_grid(depth, columns, axes=[0]).astype(np.float32), noise(9, depth)
    predictor = sampan.load(model([node("MatMul", "x w")], {"x": x}, {"w": weights}), precision="int8")
    assert formats(predictor) == [name]
    assert np.allclose(predictor.run({"x": x})["y"], x @ weights, atol=1e-5) == (name == "int8_weights")


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_weight_that_is_not_finite_spoils_only_its_column(isa, bad):
    weights, x = noise(64, 32), noise(3, 64)
    weights[7, 20] = bad
    y = sampan.load(model([node("MatMul", "x w")], {"x": x}, {"w": weights}), precision="int8").run({"x": x})["y"]
    assert (np.isfinite(y) == (np.arange(32) != 20)).all()


def test_rows_of_any_size_keep_their_precision(isa):
    weights, sizes = noise(64, 32) / 64, np.float32([0, 1e-30, 1, 3e38])[:, None]
    x = noise(4, 64) * sizes
    y = sampan.load(model([node("MatMul", "x w")], {"x": x}, {"w": weights}), precision="int8").run({"x": x})["y"]
    assert (np.abs(y - x.astype(float) @ weights) <= 1e-3 * sizes).all()


@pytest.mark.parametrize(("kind", "shape", "attributes"), CONVOLUTIONS[::3])
@pytest.mark.parametrize("map_weights", [False, True])
def test_saved_files_give_the_originals_bits(tmp_path, kind, shape, attributes, map_weights):
    source, x = convolution(kind, shape, attributes)
    original = sampan.load(source, precision="int8")
    original.save(small := tmp_path / "small.sampan")
    sampan.load(source).save(wide := tmp_path / "wide.sampan")
    assert small.stat().st_size < 0.6 * wide.stat().st_size
    for predictor in sampan.load(small, map_weights=map_weights), sampan.load(wide, precision="int8"):
        np.testing.assert_array_equal(predictor.run({"x": x})["y"], original.run({"x": x})["y"])
    for other in ("fp32", "bf16"):
        with pytest.raises(ConfigError, match=f"saved with precision='int8'.* in {other}"):
            sampan.load(small, precision=other)


def test_damaged_panels_are_refused():
    data = saved_bytes(sampan.load(convolution(*CONVOLUTIONS[1])[0], precision="int8"))
    document, weights = unpacked(data)
    [entry] = [entry for entry in document["arrays"] if "panels" in entry]
    [panels] = entry["panels"]
    classes = panels["offset"] + 64 + 64 * 9 * 16
    with pytest.raises(ModelError, match="saturation classes"):
        sampan.load(repacked(document, bytes(weights[:classes]) + b"\xff" * 4 + bytes(weights[classes + 4 :])))
    entry["shape"][1] += 8
    with pytest.raises(ModelError, match="panels do not suit"):
        sampan.load(repacked(document, weights))
    entry["shape"][1], document["graph"]["nodes"][0]["groups"] = 1, 20
    with pytest.raises(ModelError, match="cannot read weights in the format scaled_int8"):
        sampan.load(repacked(document, weights))
    entry["format"] = "int8"
    with pytest.raises(ModelError, match="cannot read weights in the format int8"):
        sampan.load(repacked(document, weights))
