import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import sampan
from sampan.config import OPTIONS
from support.models import model, node

MODELS = Path(__file__).parents[1] / "models"
TEXT = """model: mödel.onnx
preprocess:
  - image: {size: [8, 8], color: gray}
postprocess:
  - top_k: {k: 3, softmax: true, labels: digits.txt}
"""


@pytest.fixture
def deploy(tmp_path):
    shutil.copy(MODELS / "digits.onnx", tmp_path / "mödel.onnx")
    shutil.copy(MODELS / "digits.txt", tmp_path)
    (tmp_path / "same.onnx").write_bytes(model([node("Identity", "x")], {"x": ("float32", None)}))

    def from_text(text, encoding="utf-8", **options):
        (tmp_path / "d.yaml").write_bytes(text.encode(encoding))
        return sampan.Deployment.from_yaml(tmp_path / "d.yaml", **options)

    return from_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(deploy, encoding):
    best = deploy(TEXT.replace("gray", "GRAY").replace("\n", "\r\n"), encoding).run(MODELS / "seven.png")["top_k"]
    assert len(best) == 3 and (best[0]["label"], best[0]["index"]) == ("seven", 7)
    assert 0.9 < best[0]["score"] <= 1


def test_every_option_is_a_key_and_keywords_win(deploy):
    given = {"threads": 3, "place": "CPU", "precision": "FP32", "outputs": "[features]", "optimize": "no"}
    given |= {"l3_size": "2 MiB", "l3_locked": "true", "l3_autotune": "off", "seed": 5, "memory_limit": "1GB"}
    assert given.keys() == OPTIONS.keys()
    predictor = deploy("model: mödel.onnx\n" + "".join(f"{k}: {v}\n" for k, v in given.items()), threads=1).predictor
    settings = predictor.context.settings
    assert (settings.threads, settings.l3_size, settings.l3_locked, settings.l3_autotune) == (1, 2 << 20, True, False)
    assert (settings.seed, settings.memory_limit, predictor.get_output_names()) == (5, 1 << 30, ["features"])
    assert predictor.ops[-1].type == "Relu"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT + "thread: 2", "d.yaml:6: there is no key 'thread'. Did you mean 'threads'"),
        (TEXT + "model: again", "d.yaml:6: the key 'model' is already set on line 1"),
        (TEXT + "l3_size: big", "d.yaml:6: l3_size: must be a size such as"),
        (TEXT.replace("color", "colour"), "d.yaml:3: .*Did you mean 'color'"),
        (TEXT.replace("gray", "cmyk"), "d.yaml:3: color: must be 'rgb'.*not 'cmyk'"),
        (TEXT.replace("color: gray", "mean: [1, 2]"), "d.yaml:3: image: mean and std need"),
        (TEXT.replace("top_k", "topk"), "d.yaml:5: .*Did you mean 'top_k'"),
        (TEXT.replace("k: 3", "k: 0"), "d.yaml:5: k: must be greater than 0"),
        (TEXT.replace("k: 3", "output: logit"), "d.yaml:5: .*Did you mean 'logits'"),
        (TEXT.replace("digits.txt", "gone.txt"), "d.yaml:5: labels: cannot read .*gone.txt"),
        (TEXT.replace("[8, 8]", "[8, 8"), "d.yaml:3: this is not valid YAML"),
        ("threads: 2", "the key 'model' is missing"),
        ("- a list", "must be a mapping"),
        ("# nothing", "is empty"),
        ("model: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("model: &a [*a]", "holds itself"),
    ],
)
def test_mistakes_get_their_line(deploy, text, message):
    with pytest.raises(sampan.ConfigError, match=message):
        deploy(text)


def test_labels_must_match_the_scores(deploy):
    with pytest.raises(sampan.ConfigError, match="2 labels, but the model gives 10 scores"):
        deploy(TEXT.replace("digits.txt", "[a, 1]")).run(MODELS / "seven.png")


def pixels(deploy, settings, picture):
    return deploy(f"model: same.onnx\npreprocess: [image: {{{settings}}}]").run(picture)["y"]


def test_colour_order_normalisation_and_layout(deploy):
    picture = Image.new("RGB", (5, 4), (10, 20, 30))
    result = pixels(deploy, "color: bgr, scale: 1, mean: [0, 10, 20], std: 2, layout: nhwc", picture)
    assert (result.shape, result[0, 0, 0].tolist()) == ((1, 4, 5, 3), [15, 5, -5])
    assert pixels(deploy, "size: [2, 7]", picture).shape == (1, 3, 2, 7)


def test_crop_and_letterbox(deploy):
    wide = Image.fromarray(np.tile(np.uint8([0, 0, 255, 255, 255, 255, 0, 0]), (4, 1)))
    assert (pixels(deploy, "size: 4, fit: crop, color: gray", wide) == 1).all()
    assert pixels(deploy, "size: 8, fit: letterbox, color: gray", wide)[0, 0, :, 3].tolist() == [0, 0, 1, 1, 1, 1, 0, 0]


def test_rotation_transparency_palettes_and_16_bits(deploy, tmp_path):
    upright = np.uint8([[0, 255, 255], [0, 0, 255]])
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "turned.png", exif=exif)
    Image.fromarray(np.dstack([upright * 0] * 3 + [255 - upright])).save(tmp_path / "clear.png")
    Image.fromarray(upright).convert("P").save(tmp_path / "palette.png")
    for name in ("turned.png", "clear.png", "palette.png"):
        assert (pixels(deploy, "color: gray, scale: 1", (tmp_path / name).read_bytes())[0, 0] == upright).all(), name
    Image.fromarray(np.uint16([[0, 100 * 257]])).save(tmp_path / "deep.png")
    assert pixels(deploy, "color: gray, scale: 1", tmp_path / "deep.png").ravel().tolist() == [0, 100]
