"""Whole models on small inputs: no step leaves the GPU, and the results are the CPU's."""

import numpy as np
import pytest

import sampan
from catalogue import fetch
from support.cuda import gpu, on_cpu
from support.models import model, node, noise
from workloads import Run, page, sentences, tokens

pytestmark = [pytest.mark.cuda, pytest.mark.downloads]


def resnet50():
    """Its layers with random weights, since the catalogue's copy needs PyTorch."""
    nodes, constants = [], {}

    def add(kind, *inputs, **attributes):
        nodes.append(node(kind, " ".join(inputs), f"t{len(nodes)}", **attributes))
        return nodes[-1].output[0]

    def constant(array):
        constants[f"c{len(constants)}"] = array
        return f"c{len(constants) - 1}"

    def conv(x, before, after, size, stride=1):
        weights = noise(after, before, size, size, seed=len(nodes)) * np.float32(2 / size / before**0.5)
        x = add("Conv", x, constant(weights), strides=[stride] * 2, pads=[size // 2] * 4)
        return add("BatchNormalization", x, *[constant(noise(after, seed=i) / 9 + (i in (0, 3))) for i in range(4)])

    x = add("MaxPool", add("Relu", conv("x", 3, 64, 7, 2)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    channels = 64
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            y = add("Relu", conv(add("Relu", conv(x, channels, width, 1)), width, width, 3, stride))
            shortcut = x if block else conv(x, channels, 4 * width, 1, stride)
            x, channels = add("Relu", add("Add", conv(y, width, 4 * width, 1), shortcut)), 4 * width
    features = add("Flatten", add("GlobalAveragePool", x))
    logits = add("Gemm", features, constant(noise(1000, channels)), constant(noise(1000)), transB=1)
    return model(nodes, {"x": noise(1, 3, 8, 8)}, constants, logits)


RUNS = {
    "resnet50": [Run({"x": noise(2, 3, 40, 33)}), Run({"x": noise(1, 3, 64, 64)})],
    "ocr_det.onnx": [page(1, 64, 96), page(2, 32, 32)],
    "ocr_cls.onnx": [page(1, 48, 192), page(2, 48, 64)],
    "ocr_rec.onnx": [page(1, 48, 96), page(2, 48, 40)],
    "paddle_det": [page(1, 64, 96)],
    "paddle_cls": [page(2, 48, 192)],
    "paddle_rec": [page(1, 48, 96)],
    "minilm.onnx": [tokens(2, 9), tokens(1, 70)],
    "lac": [sentences(3, "words"), sentences(1, "words")],
    "lac_rank": [sentences(3, "word", "entity")],
}


def error(got, want):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    return np.linalg.norm(got - want) / max(np.linalg.norm(want), 1e-9)


@pytest.mark.parametrize("name", RUNS)
def test_against_the_cpu(name):
    source = resnet50() if name == "resnet50" else fetch(name)
    predictor, reference = sampan.load(source, place=gpu()), sampan.load(source, place="cpu")
    for run in RUNS[name]:
        assert on_cpu(predictor, *run) == []
        replayed, wanted = predictor.run(*run), reference.run(*run)
        assert replayed.lods == wanted.lods
        assert max(map(error, replayed.values(), wanted.values())) < 1e-3


@pytest.mark.parametrize("name", ["resnet50", "minilm.onnx"])
def test_in_bf16(name):
    source, run = resnet50() if name == "resnet50" else fetch(name), RUNS[name][0]
    predictor = sampan.load(source, place=gpu(), precision="bf16")
    assert on_cpu(predictor, *run) == []
    [got], [want] = predictor.run(*run).values(), sampan.load(source, place="cpu").run(*run).values()
    assert 1e-4 < error(got, want) < 3e-2
