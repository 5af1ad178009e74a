import json

import numpy as np
import onnx
import pytest

from sampan import passes
from sampan.cli import main
from sampan.cli.check import compare
from sampan.runtime.planner import Planner
from support import ROOT
from support.models import model, node, noise

REFERENCES = ["plain", "onnxruntime"]


@pytest.fixture
def path(tmp_path):
    """A model with its weights in a second file."""
    nodes = [
        node("MatMul", "x w", "product"),
        node("Relu", "product", "hidden"),
        node("Softmax", "hidden", "shares", name="middle"),
        node("MatMul", "shares w"),
    ]
    source = onnx.load_from_string(model(nodes, {"x": ("float32", [3, 20])}, {"w": noise(20, 20)}, outputs="y hidden"))
    onnx.save(source, tmp_path / "model.onnx", save_as_external_data=True)
    return str(tmp_path / "model.onnx")


def test_a_right_run_agrees(path, capsys):
    assert main(["check", path]) == 0
    assert "Against ONNX Runtime" in capsys.readouterr().out
    assert main(["check", str(ROOT / "configs/digits.yaml"), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["against"], report["first_difference"]) == ("plain", None)


@pytest.mark.parametrize("against", REFERENCES)
def test_a_faulty_pass_is_traced_to_its_tensor(path, capsys, monkeypatch, against):
    def faulty(graph):
        graph.nodes = [op.replaced(axis=0) if op.type == "Softmax" else op for op in graph.nodes]

    monkeypatch.setattr(passes, "OPTIMIZATIONS", (*passes.OPTIMIZATIONS, faulty))
    assert main(["check", path, "--against", against]) == 1
    assert "first tensor that differs is 'shares', from node 'middle' (Softmax)" in capsys.readouterr().out
    assert main(["check", path, "--against", against, "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert {name: output["agrees"] for name, output in report["outputs"].items()} == {"y": False, "hidden": True}
    assert main(["check", path, "--against", against, "--tolerance", "1000"]) == 0


@pytest.mark.parametrize("flags", [[], ["--no-optimize", "--plans"]])
def test_the_plain_graph_shows_a_fault_in_the_tracer(path, monkeypatch, flags):
    arguments = ["check", path, "--against", "plain", *flags]
    assert main(arguments) == 0
    apply = Planner._apply
    monkeypatch.setattr(
        Planner, "_apply", lambda self, op, inputs: (inputs, 0) if op.type == "Softmax" else apply(self, op, inputs)
    )
    assert main(arguments) == 1


def test_the_plain_graph_is_not_compared_with_itself(path, capsys):
    assert main(["check", path, "--against", "plain", "--no-optimize"]) == 1
    assert "compared with itself" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("got", "want", "detail"),
    [
        ([1.0, np.nan, -np.inf], [1.0005, np.nan, -np.inf], ""),
        ([1e-7], [0.0], ""),
        ([], [], ""),
        ([1.0, np.nan], [1.0, 2.0], "1 of 2 values differ, and at [1] it is nan, not 2.0"),
        ([1.0, 2.0], [1.0, np.inf], "1 of 2 values differ, and at [1] it is 2.0, not inf"),
        (1 << 60, (1 << 60) + 1, f"1 of 1 values differ, and at [] it is {1 << 60}, not {(1 << 60) + 1}"),
        ([1.0], [[1.0]], "it is float64 [1], not float64 [1, 1]"),
    ],
)
def test_what_counts_as_a_difference(got, want, detail):
    assert compare(np.array(got), np.array(want), 1e-3).detail == detail
    assert compare([np.array(got)], [np.array(want)], 1e-3).detail == detail
