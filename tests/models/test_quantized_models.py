"""Whole models as ONNX Runtime's quantiser writes them, and the formats of packed weights."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import sampan
from sampan.ops.elementwise.gguf import FORMATS
from support.models import check, kernels, model, node, noise, oracle, types

IMAGES = [{"x": noise(2, 3, 12, 12, seed=seed)} for seed in range(3)]
NETWORK = [
    node("Conv", "x stem b", "c1", pads=[1] * 4),
    node("Relu", "c1", "r1"),
    node("MaxPool", "r1", "pooled", kernel_shape=[2, 2], strides=[2, 2]),
    node("Conv", "pooled depthwise b", "c2", group=16, pads=[1] * 4),
    node("Sigmoid", "c2", "gate"),
    node("Mul", "c2 gate", "swish"),
    node("Conv", "swish grouped", "c3", group=2),
    node("Add", "c3 pooled", "sum"),
    node("LeakyRelu", "sum", "leaky"),
    node("Resize", "leaky _ twice", "large"),
    node("Concat", "large r1", "both", axis=1),
    node("AveragePool", "both", "smooth", kernel_shape=[3, 3]),
    node("GlobalAveragePool", "smooth", "mean"),
    node("Flatten", "mean", "flat"),
    node("Gemm", "flat dense b", "hidden", transB=1),
    node("MatMul", "hidden last"),
]
WEIGHTS = {"stem": (16, 3, 3, 3), "depthwise": (16, 1, 3, 3), "grouped": (16, 8, 1, 1), "dense": (16, 32)}
WEIGHTS |= {"last": (16, 10), "b": (16,)}


def error(got, want):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def quantized(source, form, folder, **options):
    """With weights of 7 bits, since ONNX Runtime's own sums saturate otherwise."""
    from onnxruntime import quantization

    paths = folder / "float.onnx", folder / "quantized.onnx"
    onnx.save(onnx.shape_inference.infer_shapes(onnx.load_from_string(source)), paths[0])
    if form == "dynamic":
        typed = {"DefaultTensorType": onnx.TensorProto.FLOAT}
        quantization.quantize_dynamic(*paths, reduce_range=True, extra_options=typed, **options)
        return str(paths[1])

    class Images(quantization.CalibrationDataReader):
        remaining = iter(IMAGES)

        def get_next(self):
            return next(self.remaining, None)

    options |= {"activation_type": quantization.QuantType[options["activation_type"]]}
    quantization.quantize_static(*paths, Images(), quantization.QuantFormat[form], reduce_range=True, **options)
    return str(paths[1])


def run_both_ways(path, runs, tolerance):
    reference = oracle(path)
    for optimize in (False, True):
        predictor = sampan.load(path, optimize=optimize)
        for feeds in runs:
            for got, want in zip(predictor.run(feeds).values(), reference(feeds), strict=True):
                assert error(got, want) <= tolerance
    return predictor


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("form", "activations"),
    [("dynamic", ""), ("QOperator", "QUInt8"), ("QOperator", "QInt8"), ("QDQ", "QUInt8"), ("QDQ", "QInt8")],
)
def test_a_network_in_each_form(tmp_path, form, activations, per_channel):
    constants = {name: noise(*shape) / 2 for name, shape in WEIGHTS.items()} | {"twice": np.float32([1, 1, 2, 2])}
    options = {"per_channel": per_channel} | ({"activation_type": activations} if activations else {})
    path = quantized(model(NETWORK, IMAGES[0], constants, opset=17, dynamic=False), form, tmp_path, **options)
    # One result that is rounded the other way is 1/255 of its range.
    used = kernels(run_both_ways(path, IMAGES, 0.01), IMAGES[0])
    assert (used.count("integer_product"), used.count("integer_depthwise")) == (4, 1)
    assert not {"numpy", "conv", "linear"} & set(used)


@pytest.mark.parametrize("per_channel", [False, True])
def test_dynamically_quantised_lstm(tmp_path, per_channel):
    constants = {"w": noise(2, 32, 6) / 2, "r": noise(2, 32, 8) / 2, "b": noise(2, 64)}
    feeds = {"x": noise(5, 3, 6), "lengths": np.int32([5, 2, 4])}
    lstm = node("LSTM", "x w r b lengths", "y h", name="lstm", hidden_size=8, direction="bidirectional")
    path = quantized(model([lstm], feeds, constants, "y h", opset=17), "dynamic", tmp_path, per_channel=per_channel)
    assert [n.op_type for n in onnx.load(path).graph.node] == ["DynamicQuantizeLSTM"]
    # ONNX Runtime also rounds the inputs and the state to 8 bits.
    run_both_ways(path, [feeds], 0.01)


@pytest.mark.parametrize("per_channel", [False, True])
def test_dynamically_quantised_transformer_layer(tmp_path, per_channel):
    contributed = {"domain": "com.microsoft"}
    nodes = [
        node(
            "EmbedLayerNormalization", "ids kinds words places segments g b mask", "e lengths", name="e", **contributed
        ),
        node("Attention", "e w bias lengths", name="attention", num_heads=2, **contributed),
    ]
    shapes = {"words": (9, 8), "places": (6, 8), "segments": (2, 8), "g": (8,), "w": (8, 24), "bias": (24,)}
    constants = {name: noise(*shape) for name, shape in shapes.items()} | {"b": noise(8, seed=1)}
    feeds = {"ids": [[1, 8, 3, 0], [2, 2, 7, 5]], "kinds": [[0, 0, 1, 1]] * 2, "mask": [[1, 1, 1, 0], [1] * 4]}
    feeds = {name: np.int32(rows) for name, rows in feeds.items()}
    path = quantized(model(nodes, feeds, constants, opset=17), "dynamic", tmp_path, per_channel=per_channel)
    assert {"QAttention", "QEmbedLayerNormalization"} <= {n.op_type for n in onnx.load(path).graph.node}
    assert "IntegerMatMul" in types(run_both_ways(path, [feeds], 1e-5))


@pytest.mark.parametrize("name", FORMATS)
def test_packed_formats(name):
    elements, size, _ = FORMATS[name]
    blocks = np.random.default_rng(0).integers(0, 256, 6 * size, np.uint8)
    nodes = [node("DequantizePacked", "x", format="gguf:" + name, shape=[3, 2 * elements], output_dtype=1)]
    evaluator = ReferenceEvaluator(model(nodes, {"x": blocks}, opset=29))
    with np.errstate(all="ignore"):
        predictor = check(nodes, {"x": blocks}, reference=lambda x: evaluator.run(None, x), opset=29, rtol=0, atol=0)
    with pytest.raises(sampan.InputError, match=rf"takes bytes of the shape \[{6 * size}\]"):
        predictor.run({"x": blocks[1:]})
