"""Trains models/digits.onnx, draws the demo's picture, and prints the held-out accuracy. Needs scikit-learn."""

from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from PIL import Image, ImageDraw
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

MODELS = Path(__file__).parents[2] / "models"
NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def variations(images: NDArray[np.float64]) -> list[NDArray[np.float64]]:
    """Shifted and fainter copies, each both light on dark and dark on light, as people's pictures are."""
    moved = [np.roll(images, shift, axis=2) * ink for shift in (-1, 0, 1) for ink in (1, 0.6)]
    return moved + [1 - copy for copy in moved]


def to_onnx(network: MLPClassifier) -> onnx.ModelProto:
    arrays = dict(zip(("w1", "w2", "b1", "b2"), network.coefs_ + network.intercepts_, strict=True))
    graph = helper.make_graph(
        [
            helper.make_node("Flatten", ["image"], ["pixels"], "flatten"),
            helper.make_node("Gemm", ["pixels", "w1", "b1"], ["sums"], "hidden"),
            helper.make_node("Relu", ["sums"], ["features"], "activation"),
            helper.make_node("Gemm", ["features", "w2", "b2"], ["logits"], "classifier"),
        ],
        "digits",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 1, 8, 8])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 10])],
        [numpy_helper.from_array(array.astype(np.float32), name) for name, array in arrays.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def draw_seven() -> Image.Image:
    picture = Image.new("L", (96, 96), "white")
    pen = ImageDraw.Draw(picture)
    pen.line([(24, 10), (72, 10), (40, 92)], "black", 15, joint="curve")
    pen.line([(30, 50), (80, 50)], "black", 13)
    return picture


def main() -> None:
    digits = load_digits()
    split = train_test_split(digits.images / 16, digits.target, test_size=0.2, random_state=0, stratify=digits.target)
    train, held_out, train_labels, held_out_labels = split
    copies = variations(train)
    network = MLPClassifier((192,), alpha=0.01, max_iter=200, random_state=0)
    network.fit(np.concatenate(copies).reshape(-1, 64), np.tile(train_labels, len(copies)))
    onnx.save(to_onnx(network), MODELS / "digits.onnx")
    (MODELS / "digits.txt").write_text("\n".join(NAMES) + "\n")
    draw_seven().save(MODELS / "seven.png")
    for name, images in (("light on dark", held_out), ("dark on light", 1 - held_out)):
        print(f"{name}: {network.score(images.reshape(-1, 64), held_out_labels):.1%} of {len(images)} held-out digits")


if __name__ == "__main__":
    main()
