"""float16 and bfloat16 models, which compute in float32."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import sampan
from support.models import assert_same, graph, kernels, model, node, noise, oracle, types

HALVES = [np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)]


def cast(source, result, dtype):
    return node("Cast", source, result, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_a_network_runs_on_the_float32_operators_and_rounds_once(dtype, optimize):
    nodes = [
        node("Conv", "x w b", "c", pads=[1] * 4),
        node("Selu", "c", "r"),
        node("MaxPool", "r", "p", kernel_shape=[2, 2], strides=[2, 2]),
        node("Flatten", "p", "f"),
        node("Gemm", "f m", "g", transB=1, alpha=0.3),
        node("LayerNormalization", "g s"),
    ]
    weights = {"w": noise(8, 3, 3, 3), "b": noise(8), "m": noise(5, 32), "s": noise(5)}
    weights, x = {name: array.astype(dtype) for name, array in weights.items()}, noise(2, 3, 4, 4).astype(dtype)
    wide_x, wide_weights = x.astype(np.float32), {name: array.astype(np.float32) for name, array in weights.items()}
    narrow = sampan.load(model(nodes, {"x": x}, weights, opset=22), optimize=optimize)
    wide = sampan.load(model(nodes, {"x": wide_x}, wide_weights, opset=22), optimize=optimize)
    assert types(narrow) == ["Cast", *types(wide), "Cast"]
    got, want = narrow.run({"x": x})["y"], wide.run({"x": wide_x})["y"].astype(dtype)
    assert (got.dtype, got.tobytes()) == (dtype, want.tobytes())


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_a_cast_rounds_every_value_as_numpy_does(isa, dtype, optimize):
    with np.errstate(all="ignore"):
        exact = np.arange(1 << 16, dtype=np.uint16).view(dtype).astype(np.float32)
        ties = np.append(exact[:-1] / 2 + exact[1:] / 2, np.float32(65520))
        x = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
        want = -x.astype(dtype).astype(np.float32)
    nodes = [cast("x", "h", dtype), node("Neg", "h", "n"), cast("n", "y", np.float32)]
    predictor = sampan.load(model(nodes, {"x": x}), optimize=optimize, plans=True)
    got = predictor.run({"x": x})["y"]
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))
    assert set(kernels(predictor, {"x": x})) == {"map"}


def test_a_cast_from_float16_to_float16_rounds_too():
    x = np.array([2048], np.float16)
    nodes = [node("Add", "x one", "a"), cast("a", "h", np.float16), node("Sub", "h x")]
    assert sampan.load(model(nodes, {"x": x}, {"one": np.float16(1)})).run({"x": x})["y"] == 0


def test_what_only_moves_or_resamples_stays_float16():
    x, scales = noise(1, 4, 6, 3).astype(np.float16), {"s": np.array([1, 1, 2, 2], np.float32)}
    nodes = [node("Transpose", "x", "t", perm=[0, 3, 1, 2]), node("Resize", "t _ s", "r", mode="linear")]
    assert types(sampan.load(model(nodes, {"x": x}, scales, "r"))) == ["Transpose", "Resize"]
    computed = sampan.load(model([*nodes, node("Exp", "r")], {"x": x}, scales))
    assert types(computed) == ["Cast", "Transpose", "Resize", "Exp", "Cast"]


@pytest.mark.cpu
def test_only_the_rows_read_from_an_embedding_table_are_widened():
    table, ids = noise(50, 8).astype(np.float16), np.array([3, 49, 0])
    predictor = sampan.load(model([node("Gather", "table i", "e"), node("Neg", "e")], {"i": ids}, {"table": table}))
    assert types(predictor)[:2] == ["GatherHalves", "Neg"]
    assert_same(predictor.run({"i": ids})["y"], -table[ids], 0, 0)


def test_a_custom_operator_sees_the_declared_type():
    sampan.register_operator("halves.ItemSize", lambda x: np.full_like(x, x.itemsize), shapes=None)
    x, nodes = np.ones(2, np.float16), [node("Neg", "x", "n"), node("ItemSize", "n", domain="halves")]
    assert_same(sampan.load(model(nodes, {"x": x})).run({"x": x})["y"], x * 2)


def test_branches_and_chosen_outputs_keep_their_types():
    x, w = noise(2, 4).astype(np.float16), noise(4, 4).astype(np.float16)
    branches = {
        "then_branch": graph([node("MatMul", "t w", "p")], {}, outputs="p"),
        "else_branch": graph([node("Abs", "t", "q")], {}, outputs="q"),
    }
    nodes = [node("Tanh", "x", "t"), node("If", "c", "b", **branches), node("Add", "b t")]
    source = model(nodes, {"x": x, "c": np.array(True)}, {"w": w})
    for condition in (True, False):
        feeds = {"x": x, "c": np.array(condition)}
        outputs = sampan.load(source, outputs=["y", "t"]).run(feeds)
        assert_same(outputs["y"], oracle(source)(feeds)[0], 2e-3, 2e-3)
        assert_same(outputs["t"], np.tanh(x), 1e-3, 0)
