"""What a build without CUDA does with a CUDA place."""

import json

import numpy as np
import pytest

from sampan.cli import main
from support.cuda import in_new_process
from support.models import model, node, noise

LOAD = """
import sys, sampan
sampan.load("models/digits.onnx")
assert not [name for name in sys.modules if "cuda" in name]
try:
    sampan.load("models/digits.onnx", place="cuda:0")
except sampan.ConfigError as error:
    print(error)
"""


@pytest.mark.parametrize(("content", "message"), [(None, "SAMPAN_CUDA=ON"), (b"no library", "cannot be loaded")])
def test_the_error_names_the_library(content, message, tmp_path, monkeypatch, request):
    monkeypatch.chdir(request.config.rootpath)
    if content:
        (tmp_path / "library.so").write_bytes(content)
    done = in_new_process(LOAD, SAMPAN_CUDA_LIBRARY=str(tmp_path / "library.so"))
    assert message in done.stdout and "library.so" in done.stdout, done.stderr


def test_inspect_shows_where_each_step_would_run(tmp_path, capsys):
    nodes = [node("Conv", "x w", "c"), node("CumSum", "c axis", "s"), node("Relu", "s", "r"), node("Det", "r")]
    constants = {"w": noise(16, 16, 3, 3), "axis": np.array(3)}
    path = tmp_path / "model.onnx"
    path.write_bytes(model(nodes, {"x": ("float32", ["n", 16, "h", "w"])}, constants))

    assert main(["inspect", str(path), "--place", "cuda:3", "--json"]) == 0
    steps = json.loads(capsys.readouterr().out)["steps"]
    assert [(step["kernel"], step["place"]) for step in steps if step["kernel"] != "copy"] == [
        ("conv", "cuda"),
        ("cumulate", "cpu"),
        ("map", "cuda"),
        ("numpy", "cpu"),
    ]
    assert main(["inspect", str(path), "--place", "cuda", "--shape", "2,16,5,5"]) == 0
    assert "2 on the CPU" in capsys.readouterr().out
    assert main(["inspect", str(path), "--shape", "2,16,5,5"]) != 0
    assert "only with --place cuda" in capsys.readouterr().err
