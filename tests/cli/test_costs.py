"""`sampan check --against MODEL` says what a lower precision costs."""

import json

import numpy as np
import pytest

import sampan
from sampan.cli import main
from sampan.cli.costs import Loss
from support.models import model, node, noise

WIDTH = 256


def network(tmp_path, batch="n", mixes=False):
    """Each column of the middle layer has an outlier that meets a zero, and leaves few levels for the others."""
    weights = {name: noise(WIDTH, WIDTH) * (1 + index) / 16 for index, name in enumerate(["u", "v", "w"])}
    weights["u"][:, 0], weights["v"][0] = 0, 4
    nodes = [
        node("MatMul", "x u", "a", name="first"),
        node("MatMul", "a v", "b", name="coarse"),
        node("LpNormalization", "b", "c", axis=0 if mixes else -1),
        node("MatMul", "c w", "y", name="last"),
    ]
    (tmp_path / "model.onnx").write_bytes(model(nodes, {"x": ("float32", [batch, WIDTH])}, weights))
    sampan.load(tmp_path / "model.onnx", precision="int8").save(tmp_path / "small.sampan")
    return str(tmp_path / "small.sampan"), str(tmp_path / "model.onnx")


def checked(capsys, tmp_path, small, original, samples, *flags):
    np.savez(tmp_path / "samples.npz", x=samples)
    status = main(["check", small, "--against", original, "--input", str(tmp_path / "samples.npz"), "--json", *flags])
    return status, json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("batch", "mixes", "shape"), [("n", False, [30]), ("n", True, [30]), (1, False, [30]), (3, True, [10, 3])]
)
def test_the_figures_are_those_of_the_two_models(tmp_path, capsys, batch, mixes, shape):
    small, original = network(tmp_path, batch, mixes)
    samples = noise(*shape, WIDTH)
    status, report = checked(capsys, tmp_path, small, original, samples)
    runs = samples.reshape(-1, 30 if batch == "n" else batch, WIDTH)
    got, want = (np.concatenate([p.run({"x": x})["y"] for x in runs]) for p in map(sampan.load, (small, original)))
    assert status == 0
    assert report["outputs"]["y"] == {
        "error": pytest.approx(np.linalg.norm(got - want) / np.linalg.norm(want), rel=1e-2),
        "top_class": np.mean(got.argmax(-1) == want.argmax(-1)),
    }


def test_a_layer_is_not_blamed_for_the_one_before(tmp_path, capsys):
    small, original = network(tmp_path)
    _, report = checked(capsys, tmp_path, small, original, noise(30, WIDTH))
    worst, *others = report["layers"]
    assert (worst["node"], worst["tensor"]) == ("coarse", "b") and "int8" in worst["format"]
    assert sorted(layer["node"] for layer in others) == ["first", "last"]
    assert all(layer["error"] < worst["error"] / 2 for layer in others)


def test_a_precision_needs_no_saved_file_and_a_tolerance_decides_the_status(tmp_path, capsys):
    small, original = network(tmp_path)
    samples = noise(30, WIDTH)
    _, saved = checked(capsys, tmp_path, small, original, samples)
    error = saved["outputs"]["y"]["error"]
    for factor, status in ((2, 0), (0.5, 1)):
        flags = ["--precision", "int8", "--tolerance", str(error * factor)]
        assert checked(capsys, tmp_path, original, original, samples, *flags) == (status, saved)
    assert checked(capsys, tmp_path, original, original, samples)[1]["outputs"]["y"] == {"error": 0, "top_class": 1}


def test_the_tables_and_the_errors(tmp_path, capsys):
    small, original = network(tmp_path)
    assert main(["check", small, "--against", original]) == 0
    text = capsys.readouterr().out
    assert "same top class" in text and "coarse" in text and "The inputs were random" in text
    assert main(["check", small, "--against", "onnxrutime"]) == 1
    assert "--against takes plain, onnxruntime or a model" in capsys.readouterr().err
    (tmp_path / "other.onnx").write_bytes(model([node("Relu", "x", "z")], {"x": noise(1, WIDTH)}, outputs="z"))
    assert main(["check", small, "--against", str(tmp_path / "other.onnx")]) == 1
    assert "has no tensor 'y'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("got", "want", "error", "agreement"),
    [
        (np.float32([[3, 4], [4, 3]]), np.float32([[3, 4], [3, 4]]), 0.2, 0.5),
        (np.float32([np.nan, -np.inf, 1]), np.float32([np.nan, -np.inf, 1]), 0, 1),
        (np.float32([[np.nan]]), np.float32([[1]]), np.inf, None),
        (np.zeros((2, 1)), np.zeros((3, 1)), np.inf, None),
        (np.array([1, 2, 3, 4]), np.array([1, 2, 3, 5]), 0.25, 0.75),
        ([{"a": 4.0, "b": 3.0}], [{"b": 4.0, "a": 3.0}], 2**0.5 / 5, 0),
        (None, None, 0, None),
    ],
)
def test_losses(got, want, error, agreement):
    loss = Loss()
    loss.add(got, want)
    assert (loss.error, loss.agreement) == (pytest.approx(error), agreement)
