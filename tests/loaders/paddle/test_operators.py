"""What recordings cannot show: operators that today's Paddle does not run, and the kernels that are chosen."""

import numpy as np
import pytest

import sampan
from support.models import assert_same, kernels, noise, types
from support.program_files import combined, program
from support.programs import op

X = noise(1, 2, 3, 4)


def load(ops, x=X, parameters=None):
    return sampan.load((program(ops, {"x": (x.dtype, x.shape)}, parameters), combined(parameters or {})))


def test_pad2d():
    predictor = load([op("pad2d", "X=x", paddings=[1, 0, 2, 1], mode="reflect")])
    assert_same(predictor.run({"x": X})["y"], np.pad(X, [(0, 0), (0, 0), (1, 0), (2, 1)], "reflect"))


def test_the_first_expand_as_tiles():
    predictor = load([op("expand_as", "X=x target_tensor=t")], parameters={"t": noise(2, 2, 6, 4)})
    assert_same(predictor.run({"x": X})["y"], np.tile(X, (2, 1, 2, 1)))


def test_the_first_one_hot_replaces_the_last_axis():
    ids = np.int64([[2], [0]])
    assert_same(load([op("one_hot", "X=x", depth=3)], ids).run({"x": ids})["y"], np.float32([[0, 0, 1], [1, 0, 0]]))


def test_rms_norm():
    predictor = load([op("rms_norm", "X=x Scale=w", normalized_shape=[4], epsilon=0.1)], parameters={"w": noise(4)})
    assert_same(predictor.run({"x": X})["y"], X / np.sqrt((X * X).mean(-1, keepdims=True) + 0.1) * noise(4))


@pytest.mark.parametrize(
    ("kind", "attributes"),
    [("uniform_random", {"min": 0.0, "max": 6.0}), ("gaussian_random", {"mean": 3.0, "std": 1.7})],
)
def test_random_tensors(kind, attributes):
    drawn = load([op(kind, "", shape=[50, 80], seed=7, **attributes)]).run({"x": X})["y"]
    assert (drawn.shape, drawn.mean(), drawn.std()) == ((50, 80), pytest.approx(3, 0.05), pytest.approx(1.7, 0.05))


@pytest.mark.parametrize("method", ["nearest", "bilinear", "bicubic"])
def test_float16_is_interpolated_as_it_is(method):
    half = X.astype(np.float16)
    predictor = load([op(f"{method}_interp_v2", "X=x", out_h=5, out_w=7)], half)
    assert kernels(predictor, {"x": half}) == ["resample"]
    assert predictor.run({"x": half})["y"].dtype == np.float16


def test_a_quantised_product_runs_on_integers():
    x, levels, scales = noise(5, 32), np.rint(noise(32, 16) * 127), np.abs(noise(16)) + 0.5
    ops = [
        op("quantize_linear", "X=x Scale=s", "Y=q", quant_axis=-1),
        op("dequantize_linear", "X=q Scale=s", "Y=d", quant_axis=-1),
        op("dequantize_linear", "X=w Scale=ws", "Y=v", quant_axis=1),
        op("matmul_v2", "X=d Y=v"),
    ]
    predictor = load(ops, x, {"s": np.float32([1]), "w": levels, "ws": scales})
    assert_same(predictor.run({"x": x})["y"], (np.rint(x * 127) / 127) @ (levels * scales / 127))
    assert types(predictor) == ["QuantizeInt8", "IntegerMatMul"]


@pytest.mark.parametrize(("scale", "width"), [(0.7, 7), (1.05, 10)])
def test_a_scale_of_paddle_2_is_float32(scale, width):
    """In float64, ten times the stored 0.7 is less than 7."""
    x = noise(1, 1, 10, 10)
    y = load([op("bilinear_interp_v2", "X=x", scale=scale, align_corners=False)], x).run({"x": x})["y"]
    assert y.shape == (1, 1, width, width) and (width != 10 or (y == x).all())
