"""Boxes and masks, from models whose outputs are given."""

import json

import numpy as np
import pytest
from PIL import Image

import sampan
from sampan.cli import main
from support.models import model, node
from support.pages import saved

FRAME = np.zeros((100, 200, 3), np.uint8)
BOXES = "model: m.onnx\npreprocess: [image: {%s}]\npostprocess: [boxes: {labels: [boat, net], %s}]"


def giving(inputs=("x",), **outputs):
    nodes = [node("Identity", f"{name}0", name) for name in outputs]
    constants = {f"{name}0": np.float32(array) for name, array in outputs.items()}
    return {"m.onnx": model(nodes, dict.fromkeys(inputs, ("float32", None)), constants, " ".join(outputs))}


def found(deployment):
    return [(each["label"], round(each["score"], 2), each["box"]) for each in deployment.run(FRAME)["boxes"]]


def test_yolo_boxes_lose_the_bars_and_their_doubles(deploy):
    rows = [
        [20, 20, 8, 4, 0.8, 0],
        [20, 20, 8, 4.2, 0.9, 0],
        [20, 20, 8, 4, 0, 0.7],
        [38, 20, 8, 4, 0.6, 0],
        [5, 5, 2, 2, 0.1, 0],
    ]
    want = [("boat", 0.9, [80, 39.5, 120, 60.5]), ("net", 0.7, [80, 40, 120, 60]), ("boat", 0.6, [170, 40, 200, 60])]
    fit = "size: 40, fit: letterbox"
    assert found(deploy(BOXES % (fit, "layout: yolo"), files=giving(y=[np.transpose(rows)]))) == want
    assert found(deploy(BOXES % (fit, "layout: yolov5"), files=giving(y=[np.insert(rows, 4, 1, 1)]))) == want
    with pytest.raises(sampan.ConfigError, match="2 labels, but in the layout yolo"):
        found(deploy(BOXES % (fit, "layout: yolo"), files=giving(y=[rows])))


def test_detr_boxes_are_shares_of_the_input(deploy):
    files = giving(logits=np.log([[[0.1, 0.7, 0.2], [0.1, 0.1, 0.8]]]), pred_boxes=[[[0.5, 0.25, 0.5, 0.5]] * 2])
    deployment = deploy(BOXES % ("size: 30, fit: shortest, longest: 50", "layout: detr"), files=files)
    assert deployment.feeds(FRAME)["x"].shape == (1, 3, 25, 50)
    assert found(deployment) == [("net", 0.7, [50, 0, 150, 50])]


def test_paddle_scales_its_own_boxes(deploy):
    files = giving(("im_shape", "x", "scale_factor"), y=[[1, 0.9, 10, 20, 30, 40], [-1, 0.9, 0, 0, 0, 0]])
    deployment = deploy(
        BOXES % ("size: [50, 20], multiple: 32, antialias: false, scale: 1./255.", "layout: paddle"), files=files
    )
    feeds = deployment.feeds(FRAME + 255)
    assert (feeds["x"].shape, feeds["x"].sum().round(), feeds["im_shape"].tolist()) == (
        (1, 3, 64, 32),
        3000,
        [[50, 20]],
    )
    np.testing.assert_allclose(feeds["scale_factor"], [[0.5, 0.1]])
    assert found(deployment) == [("net", 0.9, [10, 20, 30, 40])]


def test_a_mask_has_the_pictures_size(deploy, tmp_path, capsys):
    text = "model: same.onnx\npreprocess: [image: {size: 50, fit: letterbox}]\npostprocess: [mask: {folder: masks}]"
    frame = FRAME.copy()
    frame[:, :80, 1] = frame[:, 80:, 2] = 255
    result = deploy(text).run(frame)["mask"]
    for pixels in (result["pixels"], Image.open(result["file"])):
        np.testing.assert_array_equal(np.asarray(pixels), frame.argmax(2))
    assert [(each["index"], each["pixels"]) for each in result["classes"]] == [(1, 8000), (2, 12000)]
    Image.fromarray(frame).save(tmp_path / "p.png")
    files = [str(tmp_path / name) for name in ("d.yaml", "p.png", "m.png", "drawn.png")]
    assert main(["run", *files[:2], "--mask", files[2], "--draw", files[3], "--json"]) == 0
    assert json.loads(capsys.readouterr().out)[0]["mask"]["pixels"].startswith("data:image/png;base64,iVBOR")
    np.testing.assert_array_equal(Image.open(files[2]), frame.argmax(2))
    assert len(Image.open(files[3]).getcolors()) == 2 and (np.asarray(Image.open(files[3])) != frame).any(2).all()
    assert main(["run", *files[:2], "--draw", files[1]]) == 1
    np.testing.assert_array_equal(Image.open(files[1]), frame)


def test_drawn_boxes(deploy, tmp_path):
    deploy(BOXES % ("size: [100, 200]", "layout: corners"), files=giving(y=[[[20, 40, 120, 90, 0.9, 1]]]))
    Image.fromarray(FRAME).save(tmp_path / "p.png")
    assert main(["run", str(tmp_path / "d.yaml"), str(tmp_path / "p.png"), "--draw", str(tmp_path / "o.png")]) == 0
    lit = np.asarray(Image.open(tmp_path / "o.png")).any(2)
    assert lit[90, 20:121].all() and lit[40:91, 120].all() and lit[30:38, 20:50].any() and not lit[45:88, 22:118].any()


def test_a_pdf_is_read_page_by_page(deploy):
    deployment = deploy("model: same.onnx\npreprocess: [image: {size: 1, color: gray}]")
    first, *others = (Image.new("L", (40, 60), level) for level in (0, 255, 0))
    document = saved(first, "PDF", save_all=True, append_images=others)
    assert [(page["page"], round(page["y"].item())) for page in deployment.run(document)["pages"]] == [
        (1, 0),
        (2, 1),
        (3, 0),
    ]
    assert [page["page"] for page in deployment.run(saved(first, "PDF"))["pages"]] == [1]
    with pytest.raises(sampan.InputError, match="Cannot read the input"):
        deployment.run(document[:200])
    with pytest.raises(sampan.InputError, match="must have 1 to 80,000,000"):
        deployment.run(saved(first, "PDF", resolution=0.5))
    with pytest.raises(sampan.InputError, match="A frame is uint8"):
        deployment.run(FRAME / 255)
