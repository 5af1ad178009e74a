"""Which layers and tables precision="int4" and "int8" round, and what they lose."""

import json

import numpy as np
import pytest

import sampan
from sampan.cli import main
from support.models import model, node, noise
from support.saved import saved_bytes

pytestmark = pytest.mark.cpu


@pytest.fixture(autouse=True)
def rows_are_rounded_on_any_cpu(monkeypatch):
    monkeypatch.setattr("sampan.native.has_byte_dot", lambda _: True)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def distance(got, wanted):
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def formats(predictor):
    return [op.weight_format.name for op in predictor.ops if op.packs]


def two_layers(weights, *between):
    """`y` is the first layer's result, and `z` the second's."""
    nodes = [node("MatMul", "x w", "p" if between else "y"), *between, node("MatMul", "y v", "z")]
    constants = {"w": weights, "v": normal(weights.shape[1], 16), "factors": 1 + noise(weights.shape[1]) / 2}
    return model(nodes, {"x": noise(1, len(weights))}, constants, outputs="y z"), constants


@pytest.mark.parametrize(("depth", "columns"), [(32, 512), (67, 257), (300, 150)])
@pytest.mark.parametrize("rows", [1, 5, 70])
def test_weights_that_four_bits_hold_lose_nothing(isa, depth, columns, rows):
    rng = np.random.default_rng(0)
    codes = rng.integers(-8, 8, (depth, columns))
    codes[::32], codes[1::32] = -8, 1
    steps = rng.choice([-0.5, 2.0**-9, 3], (-(-depth // 32), columns)).repeat(32, 0)[:depth]
    x = rng.integers(-127, 128, (rows, depth)).astype(np.float32)
    x[:, ::32] = 127
    predictor = sampan.load(two_layers((codes * steps).astype(np.float32))[0], precision="int4")
    assert formats(predictor) == ["int4/32", "scaled_int8"]
    assert distance(predictor.run({"x": x})["y"], x @ (codes * steps)) < 1e-6


def test_errors_cancel_for_inputs_with_a_mean_and_a_fused_scale_is_kept(isa):
    source, constants = two_layers(normal(512, 96), node("Mul", "p factors"))
    predictor = sampan.load(source, precision="int4")
    assert formats(predictor) == ["int4/32", "scaled_int8"]
    weights, centred, flat = constants["w"] * constants["factors"], normal(64, 512, seed=1), np.ones((1, 512), "f")
    assert 0.07 < distance(predictor.run({"x": centred})["y"], centred @ weights) < 0.087
    assert distance(predictor.run({"x": flat})["y"], flat @ weights) < 0.03


@pytest.mark.parametrize("factor", [np.nan, np.inf, 1e-9, 1e-30, 1e7, 1e30])
def test_a_column_beyond_float16_scales_keeps_its_layer_in_8_bits(isa, factor):
    weights = normal(64, 4096)
    weights[:, 17] *= factor
    assert formats(sampan.load(two_layers(weights)[0], precision="int4")) == ["scaled_int8"] * 2


def test_outliers_keep_their_layer_in_8_bits_and_zeros_do_not():
    weights = normal(64, 256)
    weights[:, 5] = weights[:32, 6] = 0
    predictor = sampan.load(two_layers(weights)[0], precision="int4")
    assert formats(predictor)[0] == "int4/32" and not predictor.run({"x": noise(3, 64)})["y"][:, 5].any()
    weights[::32] = 6
    for kept in weights, normal(64, 255):
        assert formats(sampan.load(two_layers(kept)[0], precision="int4"))[0] == "scaled_int8"


def embedder(table):
    width = table.shape[1]
    nodes = [
        node("Gather", "table ids"),
        node("MatMul", "y u", "a"),
        node("Relu", "a", "b"),
        node("MatMul", "b v", "z"),
    ]
    constants = {"table": table, "u": normal(width, 1024, seed=1), "v": normal(1024, 32, seed=2)}
    return model(nodes, {"ids": np.zeros(1, np.int64)}, constants, outputs="y z")


@pytest.mark.parametrize(
    ("width", "poison", "lookup"),
    [(32, 0, "GatherBlocks"), (200, 0, "GatherBlocks"), (16, 0, "GatherHalves"), (200, -np.inf, "GatherHalves")],
)
@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_each_row_of_a_table_keeps_its_own_precision(width, poison, lookup, precision):
    table = normal(300, width) * np.logspace(-20, 20, 300, dtype=np.float32)[:, None]
    table[299, 0] = poison
    predictor, ids = sampan.load(embedder(table), precision=precision), np.arange(-300, -1)
    assert predictor.ops[0].type == lookup
    errors = np.abs(predictor.run({"ids": ids})["y"] - table[ids]).max(1)
    assert errors.all() and (errors <= np.abs(table[ids]).max(1) / 253).all()


@pytest.mark.filterwarnings("ignore:.*no bfloat16 instructions")
@pytest.mark.parametrize(("precision", "share"), [("bf16", 0.52), ("int8", 0.3), ("int4", 0.2)])
@pytest.mark.parametrize("exact_in_halves", [False, True])
def test_a_saved_file_is_small_and_gives_the_same_bits(precision, share, exact_in_halves):
    table = normal(300, 512).astype(np.float16 if exact_in_halves else np.float32).astype(np.float32)
    source, feeds = embedder(table), {"ids": np.arange(40)}
    original = sampan.load(source, precision=precision)
    small, wide = saved_bytes(original), saved_bytes(sampan.load(source))
    assert len(small) < share * len(source)
    for predictor in sampan.load(small), sampan.load(wide, precision=precision):
        np.testing.assert_array_equal(predictor.run(feeds)["z"], original.run(feeds)["z"])
    np.testing.assert_array_equal(original.run({"ids": [7]})["y"][0], original.run(feeds)["y"][7])


def test_inspect_names_the_formats(tmp_path, capsys):
    (path := tmp_path / "model.onnx").write_bytes(embedder(normal(300, 64)))
    assert main(["inspect", str(path), "--precision", "int4", "--json"]) == 0
    ops = json.loads(capsys.readouterr().out)["ops_after"]
    assert [op["format"] for op in ops] == ["int8/128", "int4/32", "scaled_int8"]
    assert main(["inspect", str(path), "--precision", "int4"]) == 0
    assert "int4/32" in capsys.readouterr().out
