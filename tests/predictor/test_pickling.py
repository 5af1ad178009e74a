"""A predictor travels as its saved form and its options."""

import pickle
import subprocess
import sys

import numpy as np

import sampan
from support.models import model, node, noise

CHILD = """
import pickle, sys
predictor, feeds = pickle.load(sys.stdin.buffer)
pickle.dump((dict(predictor.run(feeds)), predictor.context.settings, "onnx" in sys.modules), sys.stdout.buffer)
"""


def in_another_process(predictor, feeds):
    sent = pickle.dumps((predictor, feeds))
    return pickle.loads(
        subprocess.run([sys.executable, "-c", CHILD], input=sent, capture_output=True, check=True).stdout
    )


def test_a_predictor_runs_in_another_process_with_its_options_and_without_its_file(tmp_path):
    x, path = noise(2, 1100), tmp_path / "model.onnx"
    nodes = [node("MatMul", "x w", "product"), node("Add", "product z")]
    path.write_bytes(model(nodes, {"x": x, "z": x[:, :1]}, {"w": noise(1100, 1000)}))
    predictor = sampan.load(path, threads=1, l3_size=4096, seed=5, memory_limit="1GB", outputs=["product"])
    path.unlink()
    outputs, settings, imported_onnx = in_another_process(predictor, {"x": x, "z": x[:, :1]})
    assert list(outputs) == ["product"]
    assert outputs["product"].tobytes() == predictor.run({"x": x})["product"].tobytes()
    assert settings == predictor.context.settings
    assert not imported_onnx


def test_custom_operators_travel_with_the_predictor():
    sampan.register_operator("com.example.Root", np.sqrt, shapes=tuple)
    x = np.float32([4, 9])
    predictor = sampan.load(model([node("Root", "x", domain="com.example")], {"x": x}))
    assert in_another_process(predictor, {"x": x})[0]["y"].tolist() == [2, 3]


def test_an_unoptimised_predictor_stays_so_however_often_it_is_pickled():
    x = noise(2, 3)
    predictor = sampan.load(model([node("Neg", "x", "t"), node("Abs", "t")], {"x": x}), optimize=False)
    for _ in range(2):
        predictor = pickle.loads(pickle.dumps(predictor))
    assert [op.type for op in predictor.ops] == ["Neg", "Abs"]
    np.testing.assert_array_equal(predictor.run({"x": x})["y"], np.abs(x))
