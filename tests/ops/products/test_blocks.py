"""Weights and tables that are quantised in blocks, and stay so."""

import ml_dtypes
import numpy as np
import pytest

import sampan
from support.models import assert_same, check, model, node, noise, oracle, types
from support.weights import blocks_model, codes, contrib, formats, nbits, packed, reloaded, rounded_left, weight_bytes

pytestmark = pytest.mark.cpu

ROWS = [1, 2, 3, 4, 5, 6, 7, 9, 13, 40]


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize("zeros", [None, "packed", "float"])
@pytest.mark.parametrize(
    ("bits", "block", "depth", "columns"),
    [(4, 32, 96, 64), (4, 16, 43, 17), (4, 256, 300, 37), (8, 32, 70, 49), (8, 128, 256, 5), (2, 64, 130, 33)],
)
def test_products_in_blocks(isa, bits, block, depth, columns, zeros, level):
    product, constants, weights = nbits(depth, columns, bits, block, zeros, accuracy_level=level)
    x = noise(ROWS[-1], depth)
    predictor = sampan.load(model([product], {"x": x}, constants))
    whole = predictor.run({"x": x})["y"]
    assert_same(whole, np.float32(np.float64(rounded_left(x, block) if level else x) @ weights), 1e-5, 1e-5)
    for rows in ROWS[:-1]:
        np.testing.assert_array_equal(predictor.run({"x": x[:rows]})["y"], whole[:rows])


@pytest.mark.parametrize("bits", [4, 8])
def test_the_largest_codes_do_not_saturate(isa, bits):
    product, constants, _ = nbits(512, 20, bits, 256, accuracy_level=4)
    constants |= {"w": np.full_like(constants["w"], 255), "s": np.ones_like(constants["s"])}
    x = np.float32([[127] * 512, [-127] * 512])
    y = sampan.load(model([product], {"x": x}, constants)).run({"x": x})["y"]
    np.testing.assert_array_equal(y, x[:, :20] * 512 * ((1 << bits - 1) - 1))


@pytest.mark.parametrize("level", [0, 1, 4])
@pytest.mark.parametrize("zeros", [None, "packed"])
@pytest.mark.parametrize(("bits", "block"), [(4, 32), (4, 128), (8, 64)])
def test_onnx_runtime_agrees(bits, block, zeros, level):
    product, constants, _ = nbits(256, 40, bits, block, zeros, accuracy_level=level)
    product.input.extend(["", "b"])
    x = np.float32(codes(8, 2, 5, 256) // 2)
    x[..., ::32] = 127  # so that rounding changes nothing, on whichever path it takes
    check([product], {"x": x / 128}, constants | {"b": noise(40)})


def test_float_products_have_the_bits_of_widened_weights(isa):
    product, constants, weights = nbits(200, 70, 4, 32, "packed")
    for x in (noise(1, 200), noise(50, 200)):
        sources = model([product], {"x": x}, constants), model([node("MatMul", "x w")], {"x": x}, {"w": weights})
        np.testing.assert_array_equal(*(sampan.load(source).run({"x": x})["y"] for source in sources))


@pytest.mark.parametrize("level", [0, 4])
def test_the_epilogue_and_threads(level):
    product, constants, weights = nbits(320, 300, accuracy_level=level, output="p")
    nodes = [product, node("Add", "p b", "q"), node("Add", "q r", "t"), node("Sigmoid", "t", "u"), node("Mul", "u k")]
    constants |= {"b": noise(300), "k": np.float32(3)}
    for rows in (1, 300):
        feeds = {"x": noise(rows, 320), "r": noise(rows, 300)}
        alone, shared = (sampan.load(model(nodes, feeds, constants), threads=threads) for threads in (1, 3))
        sums = (rounded_left(feeds["x"], 32) if level else feeds["x"]) @ weights + constants["b"] + feeds["r"]
        assert_same(alone.run(feeds)["y"], 3 / (1 + np.exp(-sums)))
        np.testing.assert_array_equal(alone.run(feeds)["y"], shared.run(feeds)["y"])
        assert types(alone) == ["Linear+Add+Sigmoid"]


def test_a_factor_for_each_column_is_not_lost():
    product, constants, _ = nbits(64, 20, output="p")
    check([product, node("Mul", "p k")], {"x": noise(3, 64)}, constants | {"k": noise(20)})


@pytest.mark.parametrize("value", [np.nan, np.inf, 0, 1e-38])
def test_an_extreme_row_stays_alone(isa, value):
    product, constants, _ = nbits(64, 20, accuracy_level=4)
    predictor, x = sampan.load(model([product], {"x": noise(3, 64)}, constants)), noise(3, 64)
    before = predictor.run({"x": x})["y"]
    x[1] = 0
    x[1, 40] = value
    after = predictor.run({"x": x})["y"]
    np.testing.assert_array_equal(after[::2], before[::2])
    assert (np.abs(after[1]) < 1e-30).all() if np.isfinite(value) else np.isnan(after[1]).all()


@pytest.mark.parametrize("level", [0, 4])
def test_float16_scales(isa, level):
    product, constants, weights = nbits(96, 33, zeros="packed", scales=np.float16, accuracy_level=level)
    x = noise(7, 96).astype(np.float16)
    predictor = sampan.load(model([product], {"x": x}, constants))
    left = rounded_left(np.float32(x), 32) if level else x
    assert_same(predictor.run({"x": x})["y"], np.float16(left @ weights), 1e-3, 1e-3)
    assert weight_bytes(predictor) == 48 * 3 * (16 + 2 + 1)


def test_groups_in_any_order():
    product, constants, _ = nbits(64, 8, block=16, zeros="packed")
    product.input.append("g")
    x, groups = noise(3, 64), np.random.default_rng(0).permutation(np.arange(64, dtype=np.int32) // 16)
    weights = (np.float32(codes(4, 8, 4, 16).reshape(8, 64)) - codes(4, 8, 4)[:, groups]) * constants["s"][:, groups]
    check([product], {"x": x}, constants | {"g": groups}, reference=lambda _: [x @ weights.T])


@pytest.mark.parametrize("kind", [0, 1])
@pytest.mark.parametrize(("depth", "block"), [(128, 64), (48, 32), (21, 16)])
def test_bitsandbytes(isa, kind, depth, block):
    constants = {"w": codes(8, (19 * depth + 1) // 2), "s": np.abs(noise(-(-19 * depth // block)))}
    sizes = {"K": depth, "N": 19, "block_size": block, "quant_type": kind}
    runs = [{"x": noise(rows, depth)} for rows in (1, 4, 20)]
    predictor = check([contrib("MatMulBnb4", "x w s", **sizes)], runs, constants)
    assert formats(predictor)[0].startswith("f32" if depth == 21 else ("fp4", "nf4")[kind])
    weights, x = predictor.run({"x": np.eye(depth, dtype=np.float32)})["y"], noise(3, 19)
    check([contrib("MatMulBnb4", "x w s", **sizes, transB=0)], {"x": x}, constants, reference=lambda _: [x @ weights.T])


def quantized(dtype, shape):
    values = codes(8 if np.dtype(dtype).kind in "iu" else 4, *shape).astype(np.int16)
    return (values - (0 if "uint" in np.dtype(dtype).name else 128 if dtype == np.int8 else 8)).astype(dtype)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8, np.uint8])
@pytest.mark.parametrize("zeros", ["", " z"])
@pytest.mark.parametrize(
    ("kind", "shape", "parameters", "attributes", "name"),
    [
        ("MatMul", (75, 20), (3, 20), {"axis": 0, "block_size": 32}, "/32"),
        ("Gemm", (20, 75), (20, 5), {"axis": -1, "block_size": 16}, "/16"),
        ("MatMul", (75, 20), (20,), {"axis": 1}, "/80"),
        ("MatMul", (75, 20), (), {}, "/80"),
        ("MatMul", (75, 20), (75,), {"axis": 0}, "f32"),
        ("MatMul", (75, 20), (75, 2), {"axis": 1, "block_size": 16}, "f32"),
        ("MatMul", (75, 20), (15, 20), {"axis": 0, "block_size": 5}, "f32"),
    ],
)
def test_dequantised_weights(dtype, zeros, kind, shape, parameters, attributes, name):
    constants = {"q": quantized(dtype, shape), "s": noise(*parameters) / 50, "z": quantized(dtype, parameters)}
    nodes = [node("DequantizeLinear", "q s" + zeros, "w", **attributes)]
    nodes.append(node(kind, "x w", **({"transB": 1} if kind == "Gemm" else {})))
    assert formats(check(nodes, {"x": noise(3, 75)}, constants))[0].endswith(name)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8])
@pytest.mark.parametrize("scales", [np.float32, np.float16])
def test_dequantised_tables_and_weights_in_one(dtype, scales):
    constants = {"q": quantized(dtype, (90, 75)), "s": (noise(90, 3) / 50).astype(scales)}
    nodes = [node("DequantizeLinear", "q s", "w", axis=1, block_size=32), node("Gather", "w ids", "e")]
    ids, limits = {"ids": np.int64([[3, -1, 89], [0, 3, 17]])}, {"rtol": 2e-3, "atol": 2e-3}
    assert types(check(nodes, ids, constants, outputs="e", **limits))[0] == "GatherBlocks"
    nodes += [node("Transpose", "w", "t"), node("MatMul", "e t")]
    limits["atol"] *= 10
    assert types(check(nodes, ids, constants, **limits))[:2] == ["GatherColumns", "Linear"]


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("zeros", ["", " z"])
@pytest.mark.parametrize("scales", [np.float32, np.float16])
@pytest.mark.parametrize("shape", [(9,), (9, 3)])
def test_tables_in_blocks(isa, bits, zeros, scales, shape):
    table, points, factors = codes(bits, *shape, 40), codes(bits, *shape, 3), noise(*shape, 3).astype(scales)
    middle = points if zeros else np.full_like(points, 1 << bits - 1)
    wide = (np.float32(table) - middle.repeat(16, -1)[..., :40]) * factors.repeat(16, -1)[..., :40]
    lookup = contrib("GatherBlockQuantized", "t ids s" + zeros, bits=bits, block_size=16, quantize_axis=-1)
    ids = np.int32([[8, -9, 2], [9, -10, 2]])
    want = np.where((ids < 9) & (ids >= -9), wide[ids % 9].T.swapaxes(-1, -2), 0).swapaxes(-1, -2).T.astype(scales)
    constants = {"t": packed(table, bits), "s": factors, "z": packed(points, bits)}
    check([lookup], {"ids": ids}, constants, reference=lambda _: [want], rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize("zeros", ["", " z"])
@pytest.mark.parametrize(("axis", "blocked", "parameters"), [(0, 1, (20, 3)), (1, 1, (20, 3)), (0, 0, (2, 37))])
def test_tables_of_four_bit_types(dtype, zeros, axis, blocked, parameters):
    constants = {"t": quantized(dtype, (20, 37)), "s": noise(*parameters), "z": quantized(dtype, parameters)}
    lookup = contrib("GatherBlockQuantized", "t ids s" + zeros, block_size=16, gather_axis=axis, quantize_axis=blocked)
    check([lookup], {"ids": np.int64([[19, -3], [0, 7]])}, constants)


@pytest.mark.parametrize("tied", [True, False])
def test_a_language_model_keeps_one_small_copy(tmp_path, tied):
    source, feeds = blocks_model(tied)
    predictor = sampan.load(source)
    assert_same(predictor.run(feeds)["y"], oracle(source)(feeds)[0])
    assert types(predictor) == ["GatherColumns" if tied else "GatherBlocks", "Linear"]
    assert weight_bytes(predictor) == 96 * 2 * (16 + 4) * (1 if tied else 2)
    for options in ({}, {"map_weights": True}):
        again = reloaded(predictor, tmp_path, **options)
        np.testing.assert_array_equal(again.run(feeds)["y"], predictor.run(feeds)["y"])
        assert weight_bytes(again) == weight_bytes(predictor)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"s": noise(20, 3)}, "do not suit 20 x 64 in blocks of 32"),
        ({"w": codes(8, 20, 2, 15)}, "do not suit 20 x 64 in blocks of 32"),
        ({"z": codes(8, 20, 2)}, "do not suit 20 x 64 in blocks of 32"),
        ({"w": np.zeros((20, 2, 16), np.int8)}, "must be uint8"),
    ],
)
def test_weights_that_do_not_fit_are_refused(change, message):
    product, constants, _ = nbits(64, 20, zeros="packed")
    with pytest.raises(sampan.ModelError, match=message):
        sampan.load(model([product], {"x": noise(1, 64)}, constants | change))


def test_scales_that_do_not_fit_their_table_are_refused():
    lookup, feeds = contrib("GatherBlockQuantized", "t ids s", block_size=16), {"ids": np.int64([1])}
    with pytest.raises(sampan.SampanError, match=r"scales must have the shape \[9, 4\]"):
        sampan.load(model([lookup], feeds, {"t": codes(8, 9, 32), "s": noise(9, 3)})).run(feeds)
