"""The matrix unit's tiles, on its stand-in, and on the unit itself where the CPU has one."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import sampan
from sampan import native
from sampan.ops.products import tile_check
from support.models import assert_same, kernels, model, node, noise, oracle

UNITS = [name for name in ("amx-f32", "amx-f32-stand-in") if native.kernel_set(name) and not native.refusal(name)]
pytestmark = [pytest.mark.cpu, pytest.mark.skipif(not UNITS, reason="the stand-in needs AVX-512")]
needs_bf16 = pytest.mark.skipif(not native.has_bf16("avx512"), reason="bfloat16 is rounded by AVX-512's instruction")
FORMATS = [pytest.param("bf16", marks=needs_bf16), "fp32"]

# Around the edges of a register, a strip, a buffer of sums, a step, a slice and a group.
ROWS = [1, 3, 5, 16, 17, 32, 33, 48, 96, 113]
SHAPES = [(16, 1), (31, 16), (64, 17), (127, 33), (128, 64), (161, 81), (1024, 130), (1100, 150), (2112, 257)]


@pytest.fixture(params=UNITS)
def unit(request, monkeypatch):
    monkeypatch.setenv("SAMPAN_ISA", request.param)
    return request.param


def whole(*shape, seed=0, dtype=np.float32):
    """Their sums are exact, so any slip shows."""
    return np.random.default_rng([seed, *shape]).integers(-8, 9, shape).astype(dtype)


def on_vectors(source, feeds, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SAMPAN_ISA", "avx512")
        return sampan.load(source, **options).run(feeds)["y"]


def linear(x, w):
    return model([node("MatMul", "x w")], {"x": x}, {"w": w})


@pytest.mark.parametrize("precision", FORMATS)
@pytest.mark.parametrize(("depth", "columns"), SHAPES)
def test_floats_at_every_edge(unit, precision, depth, columns):
    w, b = whole(depth, columns), whole(columns)
    nodes = [node("MatMul", "x w"), node("MatMul", "v u", "p"), node("Add", "p b", "s"), node("Add", "s r", "t")]
    feeds = {"x": whole(1, depth), "v": whole(1, depth), "r": whole(1, columns)}
    source = model([*nodes, node("Relu", "t", "z")], feeds, {"w": w, "u": -w, "b": b}, "y z")
    predictor = sampan.load(source, precision=precision, threads=1)
    for rows in ROWS:
        x, r = whole(rows, depth), whole(rows, columns, seed=1)
        got = predictor.run({"x": x, "v": x, "r": r})
        np.testing.assert_array_equal(got["y"], x @ w)
        np.testing.assert_array_equal(got["z"], np.maximum(b + r - x @ w, 0))


@pytest.mark.parametrize(("left", "zero"), [(np.uint8, 0), (np.int8, 0), (np.uint8, 3), (np.int8, -5)])
@pytest.mark.parametrize(("depth", "columns"), SHAPES)
def test_bytes_at_every_edge(unit, left, zero, depth, columns):
    random = np.random.default_rng(depth)
    w = random.integers(-128, 128, (depth, columns), np.int8)
    constants = {"w": w, "xz": left(7), "wz": np.int8(zero)}
    source = model([node("MatMulInteger", "x w xz wz")], {"x": np.zeros((1, depth), left)}, constants)
    predictor = sampan.load(source, threads=1)
    for rows in ROWS:
        x = random.integers(0, 256, (rows, depth)).astype(left)
        np.testing.assert_array_equal(predictor.run({"x": x})["y"], (x - 7.0) @ (w - float(zero)))


WINDOWS = [
    ((1, 3, 29, 30), (70, 3, 7, 7), {"pads": [3] * 4, "strides": [2, 2]}),
    ((2, 67, 9, 8), (150, 67, 3, 3), {"pads": [1, 0, 1, 2]}),
    ((1, 128, 23, 21), (64, 128, 1, 1), {"strides": [2, 2]}),
    ((1, 40, 130), (65, 40, 5), {"dilations": [3], "pads": [6, 6]}),
]


@pytest.mark.parametrize("precision", [*FORMATS, "bytes"])
@pytest.mark.parametrize(("data", "weights", "attributes"), WINDOWS)
def test_convolutions(unit, precision, data, weights, attributes):
    x, w = whole(*data), whole(*weights)
    source = model([node("Conv", "x w", **attributes)], {"x": x}, {"w": w})
    [wanted] = oracle(source)({"x": x})
    if precision == "bytes":
        x, constants, precision = (x + 100).astype(np.uint8), {"w": w.astype(np.int8), "z": np.uint8(100)}, "fp32"
        source = model([node("ConvInteger", "x w z", **attributes)], {"x": x}, constants)
    np.testing.assert_array_equal(sampan.load(source, precision=precision).run({"x": x})["y"], wanted)


@pytest.mark.parametrize(("data", "weights", "attributes"), WINDOWS)
def test_rows_that_are_quantised_as_they_run_give_the_bits_of_the_vectors(unit, data, weights, attributes):
    feeds = {"x": noise(*data)}
    nodes = [node("Conv", "x w", "c", **attributes), node("Gelu", "c")]
    source = model(nodes, feeds, {"w": noise(*weights)})
    got = sampan.load(source, precision="int8").run(feeds)["y"]
    np.testing.assert_array_equal(got, on_vectors(source, feeds, precision="int8"))


@needs_bf16
def test_small_convolutions_take_bf16_and_no_winograd(unit):
    x, w = noise(1, 16, 20, 20), noise(16, 16, 3, 3)
    rounded = [array.astype(ml_dtypes.bfloat16).astype(np.float32) for array in (x, w)]
    predictor = sampan.load(model([node("Conv", "x w")], {"x": x}, {"w": w}), precision="bf16")
    assert "winograd" not in kernels(predictor, {"x": x})
    [wanted] = oracle(model([node("Conv", "x w")], {"x": x}, {"w": rounded[1]}))({"x": rounded[0]})
    assert_same(predictor.run({"x": x})["y"], wanted)


@needs_bf16
@pytest.mark.parametrize(("queries", "keys", "depth"), [(32, 64, 64), (50, 197, 32), (20, 1, 15), (40, 600, 8)])
def test_attention(unit, queries, keys, depth):
    feeds = {"q": whole(2, queries, depth) / 8, "k": whole(2, depth, keys, seed=1) / 8, "v": whole(2, keys, 48) / 8}
    source = model([node("MatMul", "q k", "s"), node("Softmax", "s", "p"), node("MatMul", "p v")], feeds)
    assert_same(sampan.load(source, precision="bf16").run(feeds)["y"], oracle(source)(feeds)[0], atol=2**-9)


@needs_bf16
def test_padding_of_the_depth_meets_no_infinity(unit):
    x, w = np.ones((5, 40), np.float32), np.ones((40, 32), np.float32)
    x[1, 0] = w[0, 17] = w[30, 3] = np.inf
    np.testing.assert_array_equal(sampan.load(linear(x, w), precision="bf16").run({"x": x})["y"], x @ w)


@pytest.mark.parametrize("precision", FORMATS)
def test_the_unit_takes_many_rows_and_leaves_few_to_the_vectors(unit, precision):
    """The two round differently."""
    source = linear(noise(1, 256), noise(256, 64))
    for rows, same in ((2, True), (100, False)):
        feeds = {"x": noise(rows, 256)}
        got = sampan.load(source, precision=precision).run(feeds)["y"]
        assert np.array_equal(got, on_vectors(source, feeds, precision=precision)) == same


def test_float32_stays_on_the_vectors_unless_it_is_named(unit, monkeypatch):
    monkeypatch.setenv("SAMPAN_ISA", unit.replace("-f32", ""))
    feeds, source = {"x": noise(100, 256)}, linear(noise(1, 256), noise(256, 64))
    np.testing.assert_array_equal(sampan.load(source).run(feeds)["y"], on_vectors(source, feeds))


@pytest.mark.parametrize(("row_scale", "weight_scale"), [(1, 1), (2.0**-45, 2.0**-15), (2.0**45, 2.0**45)])
@pytest.mark.parametrize("shift", [0, 1])
def test_three_parts_are_as_accurate_as_fma(unit, row_scale, weight_scale, shift):
    x, w = (noise(100, 700) + shift) * np.float32(row_scale), (noise(700, 80) + shift) * np.float32(weight_scale)
    exact = x.astype(float) @ w.astype(float)
    got, fma = sampan.load(linear(x, w)).run({"x": x})["y"], on_vectors(linear(x, w), {"x": x})
    assert np.linalg.norm(got - exact) < np.linalg.norm(fma - exact)


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan, 3.4e38, 1e-25, 1e-36, 1e-42])
@pytest.mark.parametrize("kind", ["MatMul", "Conv"])
def test_rows_and_panels_out_of_range_take_fma(unit, kind, value):
    x, w = noise(100, 200), noise(200, 150)
    x[[3, 4, 99], [0, 199, 170]] = w[[5, 199], [20, 149]] = value
    x[50], w[:, 70] = x[50] * np.float32(1e-33), w[:, 70] * np.float32(1e-33)
    if kind == "Conv":  # the same product, with two taps
        x, w = x.reshape(1, 200, 100).transpose(0, 2, 1), w.reshape(2, 100, 150).T.copy()
    product = node(kind, "x w", "p", **({"strides": [2]} if kind == "Conv" else {}))
    source = model([product, node("Mul", "p two")], {"x": x}, {"w": w, "two": np.float32(2)})
    got, fma = sampan.load(source).run({"x": x})["y"], on_vectors(source, {"x": x})
    if kind == "Conv":
        got, fma = got[0].T, fma[0].T
    redone = np.zeros(got.shape, bool)
    redone[[3, 4, 50, 99]] = redone[:, 16:32] = redone[:, 64:80] = redone[:, 144:] = True
    np.testing.assert_array_equal(got[redone], fma[redone])
    assert_same(got[~redone], fma[~redone])
    assert (got[~redone] != fma[~redone]).mean() > 0.5


@pytest.mark.parametrize("precision", FORMATS)
def test_threads_and_bands_change_no_bit(unit, precision):
    nodes = [node("MatMul", "x w", "a"), node("Gelu", "a", "b"), node("MatMul", "b v", "c"), node("Add", "c x")]
    feeds = {"x": noise(1001, 130)}
    feeds["x"][500, 7] = 1e-30
    source = model(nodes, feeds, {"w": noise(130, 600) / 8, "v": noise(600, 130) / 8})
    wanted = sampan.load(source, precision=precision, threads=1, l3_size=0).run(feeds)["y"]
    assert_same(wanted, on_vectors(source, feeds, precision=precision), atol=0.02 if precision == "bf16" else 2e-5)
    for threads, l3_size in [(3, 0), (7, 1 << 20), (2, 1 << 21), (1, 1 << 21)]:
        predictor = sampan.load(source, precision=precision, threads=threads, l3_size=l3_size)
        np.testing.assert_array_equal(predictor.run(feeds)["y"], wanted)
    assert all(segment.last.is_large for segment in predictor._session()._segments())


def test_each_calling_thread_configures_its_own_unit(unit):
    x, w = whole(100, 128), whole(128, 64)
    predictor = sampan.load(linear(x, w), threads=2)
    with ThreadPoolExecutor(3) as pool:
        for got in pool.map(predictor.run, [{"x": x}] * 6):
            np.testing.assert_array_equal(got["y"], x @ w)


@pytest.mark.parametrize("function", ["_of_floats", "_of_bytes"])
def test_a_unit_that_gives_wrong_products_is_not_used(unit, monkeypatch, request, function):
    right, calls = getattr(tile_check, function), []

    def wrong_at_first(*arguments):
        calls.append(right(*arguments))
        calls[0][-1] += len(calls) == 1
        return calls[-1]

    monkeypatch.setattr(tile_check, function, wrong_at_first)
    tile_check.fault_of.cache_clear()
    request.addfinalizer(tile_check.fault_of.cache_clear)
    feeds, source = {"x": noise(100, 256)}, linear(noise(1, 256), noise(256, 64))
    with pytest.warns(UserWarning, match=f"The {unit} kernels give wrong products of .*, so the avx512 kernels run"):
        predictor = sampan.load(source)
    np.testing.assert_array_equal(predictor.run(feeds)["y"], on_vectors(source, feeds))


REFUSED = """
import ctypes, sys
import numpy as np

stack = ctypes.create_string_buffer(8192)  # too small for the unit's state
assert ctypes.CDLL(None).sigaltstack((ctypes.c_size_t * 3)(ctypes.addressof(stack), 0, len(stack)), None) == 0

import sampan
from sampan import native

native.kernel_set = native.library.kernel_set = lambda isa: "avx512"  # as if the CPU had the unit
predictor = sampan.load(sys.argv[1])
print(predictor.run({"x": np.ones((100, 128), np.float32)})["y"].max(), predictor.context.settings.isa)
"""


def test_a_refusal_by_the_system_leads_to_the_vectors(tmp_path, monkeypatch):
    (path := tmp_path / "model.onnx").write_bytes(linear(whole(1, 128), np.ones((128, 64), np.float32)))
    monkeypatch.setenv("SAMPAN_ISA", "amx-f32")
    done = subprocess.run([sys.executable, "-c", REFUSED, path], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["128.0", "avx512"]
    assert "UserWarning: The system refuses this process the CPU's matrix unit" in done.stderr
