"""Weights and tables that are stored in 16 bits."""

import warnings

import ml_dtypes
import numpy as np
import pytest

import sampan
from sampan import native
from sampan.passes import small_weights
from support.models import assert_same, model, node, noise, types
from support.weights import formats, reloaded, weight_bytes

pytestmark = pytest.mark.cpu

HALVES = {"f16": np.float16, "bf16_weights": ml_dtypes.bfloat16}
LAYERS = {
    "linear": (node("MatMul", "x w"), [(rows, 131) for rows in (1, 2, 3, 4, 5, 6, 7, 23, 25, 90)], (131, 83)),
    "transposed": (node("Gemm", "x w", transB=1), [(1, 131), (30, 131)], (83, 131)),
    "pointwise": (node("Conv", "x w"), [(1, 70, 1, 1), (2, 70, 5, 5)], (61, 70, 1, 1)),
    "strided": (node("Conv", "x w", strides=[2, 2], pads=[1] * 4), [(1, 7, 9, 9)], (67, 7, 3, 3)),
    "grouped": (node("Conv", "x w", group=3), [(1, 45, 6, 6)], (33, 15, 3, 3)),
    "winograd": (node("Conv", "x w", pads=[1] * 4), [(1, 33, 2, 2), (1, 33, 24, 24)], (19, 33, 3, 3)),
    "line": (node("Conv", "x w"), [(1, 33, 200)], (40, 33, 5)),
    "up": (node("ConvTranspose", "x w", strides=[2, 4]), [(1, 21, 4, 4)], (21, 23, 3, 3)),
}


def exact(name, *shape):
    return noise(*shape).astype(HALVES[name]).astype(np.float32)


def in_float32(source, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(small_weights, "LEAST_WEIGHTS", 1 << 60)
        return sampan.load(source)


def same_bits(a, b, feeds):
    for got, want in zip(a.run(feeds).values(), b.run(feeds).values(), strict=True):
        assert got.tobytes() == want.tobytes()


def in_bf16(source):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*no bfloat16 instructions")
        return sampan.load(source, precision="bf16")


@pytest.mark.parametrize("name", HALVES)
@pytest.mark.parametrize("layer", LAYERS)
def test_exact_weights_take_16_bits_and_change_no_result(isa, monkeypatch, tmp_path, layer, name):
    product, shapes, weights = LAYERS[layer]
    source = model([product], {"x": noise(*shapes[0])}, {"w": exact(name, *weights)})
    small, wide = sampan.load(source), in_float32(source, monkeypatch)
    assert (formats(small), formats(wide)) == ([name], ["f32"])
    assert weight_bytes(small) < 0.53 * weight_bytes(wide)
    again = reloaded(small, tmp_path)
    assert formats(again) == [name]
    for shape in shapes:
        x = noise(*shape)
        same_bits(small, wide, {"x": x})
        x.flat[x.size // 2] = 1e9  # which Winograd leaves to the direct sum
        same_bits(again, wide, {"x": x})


@pytest.mark.parametrize("name", HALVES)
def test_epilogues_and_cells(isa, monkeypatch, name):
    nodes = [node("MatMul", "x w", "p"), node("Add", "p b", "q"), node("Add", "q x", "r"), node("Tanh", "r", "t")]
    nodes.append(node("LSTM", "t u v", "y", hidden_size=70))
    constants = {"w": exact(name, 70, 70), "b": noise(70), "u": exact(name, 1, 280, 70), "v": exact(name, 1, 280, 70)}
    source = model(nodes, {"x": noise(3, 1, 70)}, constants)
    small, wide = sampan.load(source), in_float32(source, monkeypatch)
    assert set(formats(small)) == {name}
    for shape in [(1, 1, 70), (3, 2, 70), (2, 30, 70)]:
        same_bits(small, wide, {"x": noise(*shape)})


@pytest.mark.parametrize("name", HALVES)
def test_every_value_survives(isa, name):
    values = np.arange(1 << 16, dtype=np.uint16).view(HALVES[name]).astype(np.float32)
    table = np.where(np.isnan(values), 0, values).reshape(256, 256)
    feeds = {"ids": np.arange(256)}
    predictor = sampan.load(model([node("Gather", "t ids")], feeds, {"t": table}))
    assert types(predictor) == ["GatherHalves"]
    assert predictor.run(feeds)["y"].tobytes() == table.tobytes()


@pytest.mark.parametrize("odd", [1 + 2.0**-11, 65536 + 64, 2.0**-24 + 2.0**-33, 2.0**-25 + 2.0**-35, np.nan])
def test_one_value_that_would_change_keeps_all_wide(isa, odd):
    weights = np.ones((67, 67), np.float32)
    weights[-1, -1] = odd
    assert formats(sampan.load(model([node("MatMul", "x w")], {"x": noise(1, 67)}, {"w": weights}))) == ["f32"]


@pytest.mark.parametrize("name", HALVES)
@pytest.mark.parametrize("cast", [False, True])
def test_a_model_of_16_bits_keeps_them(tmp_path, name, cast):
    half, ids = HALVES[name], np.int64([[5, -1, 79]])
    constants = {"t": noise(80, 64), "w": noise(64, 64), "v": noise(96, 64), "k": np.float32(0.3)}
    constants = {key: value.astype(half) for key, value in constants.items()}
    t, w, v, k = (np.float32(value) for value in constants.values())
    nodes = [node("Cast", key, key.upper(), to=1) if cast else node("Identity", key, key.upper()) for key in constants]
    nodes += [node("Gather", "T ids", "e"), node("MatMul", "e W", "p"), node("Mul", "p K", "q")]
    nodes += [node("Transpose", "V", "u"), node("MatMul", "q u")]
    predictor = sampan.load(model(nodes, {"ids": ids}, constants))
    got = predictor.run({"ids": ids})["y"]
    assert got.dtype == (np.float32 if cast else half)
    assert_same(np.float32(got), t[ids] @ w * k @ v.T, 1e-4 if cast else 1e-2)
    assert weight_bytes(predictor) < 2.05 * (80 + 64 + 96) * 64
    same_bits(reloaded(predictor, tmp_path), predictor, {"ids": ids})


@pytest.mark.parametrize("way", ["one constant", "two copies", "other weights"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_tied_table_has_no_copy(tmp_path, way, dtype):
    table, feeds = noise(112, 64).astype(dtype), {"ids": np.int64([[111, 0, -2]])}
    weights = table.T.copy()
    weights[-1, -1] += way == "other weights"
    first = node("Transpose", "t", "w") if way == "one constant" else node("Identity", "own", "w")
    nodes = [first, node("Gather", "t ids", "e"), node("MatMul", "e w")]
    predictor = sampan.load(model(nodes, feeds, {"t": table, "own": weights}, outputs="y e"))
    np.testing.assert_array_equal(predictor.run(feeds)["e"], table[feeds["ids"]])
    assert weight_bytes(predictor) == table.nbytes * (2 if way == "other weights" else 1)
    same_bits(reloaded(predictor, tmp_path), predictor, feeds)
    np.testing.assert_array_equal(reloaded(predictor, tmp_path, outputs=["e"]).run(feeds)["e"], table[feeds["ids"]])
    with pytest.raises(sampan.SampanError, match="index 112 is out of range"):
        predictor.run({"ids": np.int64([[112]])})


def encoder():
    nodes = [node("Gather", "t ids", "e"), node("MatMul", "e w", "p"), node("MatMul", "p v")]
    constants, feeds = {"t": noise(500, 65), "w": noise(65, 256), "v": noise(256, 64)}, {"ids": np.int64([[1, 499]])}
    return model(nodes, feeds, constants), constants, feeds


def test_bf16_is_saved_small(isa, tmp_path):
    source, _, feeds = encoder()
    predictor = in_bf16(source)
    assert set(formats(predictor)) == {"bf16" if native.has_bf16(sampan.Config().settings().isa) else "bf16_weights"}
    predictor.save(tmp_path / "small.sampan")
    assert (tmp_path / "small.sampan").stat().st_size < 0.52 * len(source)
    same_bits(in_bf16(tmp_path / "small.sampan"), predictor, feeds)


def test_bf16_files_move_between_cpus(monkeypatch, tmp_path):
    source, _, feeds = encoder()
    for writer in native.instruction_sets():
        monkeypatch.setenv("SAMPAN_ISA", writer)
        in_bf16(source).save(tmp_path / "small.sampan")
        for reader in native.instruction_sets():
            monkeypatch.setenv("SAMPAN_ISA", reader)
            same_bits(in_bf16(tmp_path / "small.sampan"), in_bf16(source), feeds)


def test_a_rounded_table_stays_finite():
    table, feeds = noise(64, 64), {"ids": np.int64([0])}
    table[0, :3] = np.finfo(np.float32).min, np.inf, np.nan
    got = in_bf16(model([node("Gather", "t ids")], feeds, {"t": table})).run(feeds)["y"]
    np.testing.assert_allclose(got, table[:1], 2**-7)
