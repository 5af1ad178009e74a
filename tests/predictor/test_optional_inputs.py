"""Inputs that have an initializer."""

import numpy as np
import onnx
import pytest

import sampan
from sampan import ort
from support.models import assert_same, model, node, noise

X, W = noise(2, 3), noise(3, 4, seed=1)


def with_defaults(version=8, weights=W):
    nodes = [node("MatMul", "x w", "p"), node("Mul", "p k")]
    made = onnx.load_from_string(
        model(nodes, {"x": X, "w": weights, "k": np.float32([0])}, {"w": weights, "k": np.float32([2])})
    )
    made.ir_version = version
    return made


def test_each_may_be_given_or_left_out():
    predictor = sampan.load(with_defaults().SerializeToString())
    assert (predictor.get_input_names(), [info.name for info in predictor.optional_inputs]) == (["x"], ["w", "k"])
    for feeds in ({}, {"k": [3]}, {"w": -W}, {"w": W[:, :2], "k": [5]}, {}):
        assert_same(predictor.run({"x": X, **feeds})["y"], X @ feeds.get("w", W) * np.float32(feeds.get("k", 2)))


def test_a_session_lists_and_takes_them():
    session = ort.InferenceSession(with_defaults().SerializeToString())
    assert [argument.name for argument in session.get_overridable_initializers()] == ["w", "k"]
    assert_same(session.run(None, {"x": X, "k": [3], "w": None}, ort.RunOptions())[0], X @ W * 3)


def test_old_files_list_all_their_weights_as_inputs():
    with pytest.raises(sampan.InputError, match="no input 'k'"):
        sampan.load(with_defaults(3).SerializeToString()).run({"x": X, "k": [3]})


def test_a_changed_file_never_changes_an_answer(tmp_path):
    onnx.save(with_defaults(), tmp_path / "whole.onnx")
    onnx.save(with_defaults(), tmp_path / "split.onnx", save_as_external_data=True, size_threshold=0)
    whole, split = sampan.load(tmp_path / "whole.onnx"), sampan.load(tmp_path / "split.onnx")
    assert_same(split.run({"x": X, "w": -W})["y"], X @ W * -2)
    for name in ("whole.onnx", "split.onnx"):
        onnx.save(with_defaults(weights=W[:, :1]), tmp_path / name)
    assert_same(whole.run({"x": X, "k": [3]})["y"], X @ W * 3)
    with pytest.raises(sampan.InputError, match="split.onnx' has changed"):
        split.run({"x": X, "k": [3]})
