"""`sampan init` on small folders. tests/models/test_pipelines.py has real ones."""

import json
import shutil

import numpy as np
import onnx
import pytest
import yaml

import sampan
from sampan.cli import main
from support.deployments import MODELS
from support.models import model, node

FRAME = np.full((100, 200, 3), 255, np.uint8)
INFER_CFG = {
    "arch": "YOLO",
    "draw_threshold": 0.4,
    "label_list": ["no", "1e3"],
    "Preprocess": [
        {"type": "Resize", "interp": 2, "keep_ratio": True, "target_size": [40, 60]},
        {"type": "NormalizeImage", "is_scale": True, "mean": [0.5] * 3, "std": [0.25] * 3},
        {"type": "Permute"},
        {"type": "PadStride", "stride": 32},
    ],
}


@pytest.fixture
def init(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "export").mkdir()

    def run(files):
        for name, content in files.items():
            (tmp_path / "export" / name).write_bytes(
                content if isinstance(content, bytes) else json.dumps(content).encode()
            )
        return None if main(["init", "export"]) else sampan.Deployment.from_yaml("deploy.yaml")

    return run


def detector(output, *inputs, **metadata):
    source = model(
        [node("Identity", "rows")], dict.fromkeys(["x", *inputs], ("float32", None)), {"rows": np.float32(output)}
    )
    onnx.helper.set_model_props(made := onnx.load_from_string(source), metadata)
    return made.SerializeToString()


def test_ultralytics(init):
    about = {"task": "detect", "imgsz": "[40, 40]", "names": "{0: 'boat'}"}
    [found] = init({"best.onnx": detector([[[20], [20], [8], [4], [0.3]]], **about)}).run(FRAME)["boxes"]
    assert (found["label"], found["box"]) == ("boat", [80, 40, 120, 60])


def test_paddle_detection(init):
    deployment = init({"model.onnx": detector([[1, 0.45, 1, 2, 3, 4]], "scale_factor"), "infer_cfg.yml": INFER_CFG})
    x = deployment.feeds(FRAME)["x"]
    assert (x.shape, round(x.sum())) == ((1, 3, 32, 64), 2 * 3 * 30 * 60)
    assert [found["label"] for found in deployment.run(FRAME)["boxes"]] == ["1e3"]


def test_paddle_classification(init):
    steps = [{"ResizeImage": {"resize_short": 40}}, {"CropImage": {"size": 32}}]
    steps += [{"NormalizeImage": {"mean": [0.5] * 3, "std": [0.5] * 3, "scale": "1.0/255.0"}}, {"ToCHWImage": None}]
    settings = {"PreProcess": {"transform_ops": steps}, "PostProcess": {"Topk": {"topk": 1, "label_list": [0, 180]}}}
    deployment = init({"model.onnx": detector([[0.25, 0.75]]), "inference.yml": yaml.dump(settings).encode()})
    np.testing.assert_allclose(deployment.feeds(FRAME)["x"], np.ones((1, 3, 32, 32)), atol=1e-6)
    assert deployment.run(FRAME) == {"top_k": [{"label": "180", "index": 1, "score": 0.75}]}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "no config.json"),
        ({"infer_cfg.yml": INFER_CFG | {"draw_threshold": "n/a"}}, "boxes min_score"),
        ({"b.onnx": b""}, "several models"),
        ({"config.json": b"{"}, "config.json' is damaged"),
        ({"config.json": {"architectures": ["BertForQuestionAnswering"]}}, "BertForQuestionAnswering"),
        ({"config.json": {"architectures": ["BertForTokenClassification"]}}, "no tokenizer.json"),
        (
            {"config.json": {"architectures": ["ViTForImageClassification"]}, "preprocessor_config.json": {}},
            "lacks 'size'",
        ),
        (
            {"infer_cfg.yml": INFER_CFG | {"Preprocess": [*INFER_CFG["Preprocess"], {"type": "WarpAffine"}]}},
            "WarpAffine",
        ),
    ],
)
def test_what_it_cannot_tell_it_names(init, files, cause, tmp_path, capsys):
    shutil.copy(MODELS / "digits.onnx", "export")
    assert not init(files) and cause in capsys.readouterr().err and not (tmp_path / "deploy.yaml").exists()


def test_an_edited_file_is_kept(init, tmp_path, capsys):
    (tmp_path / "deploy.yaml").write_text("mine")
    assert (
        not init({}) and "--overwrite" in capsys.readouterr().err and (tmp_path / "deploy.yaml").read_text() == "mine"
    )
