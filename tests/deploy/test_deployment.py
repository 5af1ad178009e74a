"""The deployment file: its forms, its mistakes, its limits and its schema."""

import json
import sys

import jsonschema
import numpy as np
import pytest
import yaml

import sampan
from generate import deployment_schema
from sampan.config import OPTIONS
from support.deployments import MODELS
from support.models import model, node

TEXT = """model: mödel.onnx
preprocess:
  - image: {size: [8, 8], color: gray}
postprocess:
  - top_k: {k: 3, softmax: true, labels: digits.txt}
"""
SEVERAL = """threads: 2
models:
  features:
    model: mödel.onnx
    outputs: features
    threads: 1
    preprocess: [image: {size: 8, color: gray}]
    postprocess: [embedding]
  copy:
    model: same.onnx
    after: features
    preprocess: [arrays: {name: embedding}]
  digit:
    model: mödel.onnx
    preprocess: [image: {size: 8, color: gray}]
    postprocess: [top_k: {k: 1}]
"""
SEVEN = MODELS / "seven.png"
SCHEMA = jsonschema.Draft202012Validator(json.loads(deployment_schema.TARGET.read_text("utf-8")))
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(deploy, encoding):
    best = deploy(TEXT.replace("gray", "GRAY").replace("\n", "\r\n"), encoding).run(MODELS / "seven.png")["top_k"]
    assert len(best) == 3 and (best[0]["label"], best[0]["index"]) == ("seven", 7)
    assert 0.9 < best[0]["score"] <= 1


def test_every_option_is_a_key_and_keywords_win(deploy):
    given = {"threads": 3, "place": "CPU", "precision": "FP32", "outputs": "[features]", "optimize": "no"}
    given |= {"l3_size": "2 MiB", "l3_locked": "true", "l3_autotune": "off", "seed": 5, "memory_limit": "1GB"}
    given |= {"map_weights": "yes", "plans": "on"}
    assert given.keys() == OPTIONS.keys()
    predictor = deploy("model: mödel.onnx\n" + "".join(f"{k}: {v}\n" for k, v in given.items()), threads=1).predictor
    settings = predictor.context.settings
    assert (settings.threads, settings.l3_size, settings.l3_locked, settings.l3_autotune) == (1, 2 << 20, True, False)
    assert (settings.seed, settings.memory_limit, predictor.get_output_names()) == (5, 1 << 30, ["features"])
    assert predictor.ops[-1].type == "Relu" and predictor._model.options["map_weights"] and predictor._model.planned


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
        (TEXT.replace("model: ", "model:\xa0"), "d.yaml:2: .*Line 1 has a no-break space"),
        (TEXT.replace("  - top_k", "\t- top_k"), "d.yaml:5: .*Indent with spaces"),
        ("threads: 2", "the key 'model' is missing"),
        ("- a list", "must be a mapping"),
        ("# nothing", "is empty"),
        ("model: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("model: &a [*a]", "holds itself"),
        ("model: " + "[" * 5000, "d.yaml:1: .*nests more than 32 levels"),
        (BOMB, "stands for more than 100,000 values"),
        ("#" * (1 << 20) + "\nmodel: x", "more than 1,048,576 bytes"),
        (TEXT + "seed: " + "1:" * 99 + "1", "d.yaml:6: .*number is too long"),
        (TEXT + "seed: !!bool x", "d.yaml:6: .*'x' is no bool"),
        (TEXT + "[a]: 1", "d.yaml:6: .*a key must be a name"),
        (TEXT + '"\\e[2J": 1', r"d.yaml:6: there is no key '\\x1b\[2J'"),
        (TEXT.replace("k: 3", "k: yes"), "d.yaml:5: k: must be a number"),
        (TEXT.replace("k: 3", "k: many"), "d.yaml:5: k: must be a valid integer"),
        (TEXT.replace("digits.txt", "[yes, no]"), "d.yaml:5: labels: must be text"),
        (TEXT.replace("color: gray", "keep: 0.5"), "d.yaml:3: image: keep needs fit: crop"),
        (
            TEXT.replace("- top_k: {", "- top_k:\n    ").replace(", s", "\n#"),
            "d.yaml:5: postprocess: each item names one",
        ),
        (TEXT.replace("mödel.onnx", "https://example.org/m.onnx"), "d.yaml:1: model: must be a path, hf://"),
        (TEXT.replace("mödel.onnx", "pypi://a==1/../../x"), "d.yaml:1: model: must be a path, hf://"),
        (TEXT + "warmup:\n- [1, 1, 8, 8]\n- [1, 3]", r"d.yaml:8: warmup: input 'image' must be float32"),
        (TEXT + "warmup: [imag: [1, 1, 8, 8]]", "d.yaml:6: warmup: .*Did you mean 'image'"),
        (TEXT + "warmup: [[99999, 1, 9999, 8]]", "d.yaml:6: warmup: .* elements at most"),
        (TEXT + "warmup: [1, 1, 8, 8]", "d.yaml:6: warmup: must be a list"),
        (SEVERAL.replace("models", "modles"), "d.yaml:2: .*Did you mean 'models'"),
        (SEVERAL.replace("models", "model"), "d.yaml:2: 'model' is for one model. Did you mean 'models'"),
        (SEVERAL + "model: x", "d.yaml:17: 'model' is for one model"),
        (SEVERAL.replace("digit:", "a/b:"), "d.yaml:13: a model's name"),
        (SEVERAL.replace("digit:", "copy:"), "d.yaml:13: the key 'copy' is already set on line 9"),
        (SEVERAL.replace("after: features", "after: feature"), "d.yaml:11: .*Did you mean 'features'"),
        (SEVERAL.replace("after: features", "after: digit"), "d.yaml:11: after: 'digit' is no model above"),
        (SEVERAL.replace("name: embedding", "name: embeding"), "d.yaml:12: .*Did you mean 'embedding'"),
        (SEVERAL.replace("arrays: {name: embedding}", "characters: {vocabulary: [a]}"), "d.yaml:11: .*takes text"),
        (SEVERAL.replace("[embedding]", "[text_boxes]"), "d.yaml:8: text_boxes needs the page step"),
        ("models: {}", "d.yaml:1: models: "),
    ],
    ids=lambda value: value[-40:],
)
def test_mistakes_get_their_line(deploy, text, message):
    with pytest.raises(sampan.ConfigError, match=message):
        deploy(text)


def test_labels_must_match_the_scores(deploy):
    with pytest.raises(sampan.ConfigError, match="2 labels, but the model gives 10 scores"):
        deploy(TEXT.replace("digits.txt", "[a, 1]")).run(MODELS / "seven.png")


def test_the_steps_can_be_applied_apart_from_the_run(deploy):
    deployment = deploy(TEXT)
    assert deployment.results(dict(deployment.predictor.run(deployment.feeds(SEVEN)))) == deployment.run(SEVEN)


def test_aliases_merges_and_empty_lists(deploy):
    text = "models:\n  a: &a {model: same.onnx, threads: 1, preprocess: }\n  b: {<<: *a, postprocess: [SoftMax]}"
    results = deploy(text).run({"x": [0, 0]})
    assert (results["a"]["y"].tolist(), results["b"]["softmax"].tolist()) == ([0, 0], [0.5, 0.5])


def test_several_models_and_a_chain(deploy):
    deployment = deploy(SEVERAL)
    assert {name: p.context.settings.threads for name, p in deployment.predictors.items()} == {
        "features": 1,
        "copy": 2,
        "digit": 2,
    }
    results = deployment.run(SEVEN)
    assert list(results) == ["copy", "digit"] and results["digit"]["top_k"][0]["index"] == 7
    embedding = deploy(SEVERAL, only="features").run(SEVEN)["features"]["embedding"]
    assert embedding.shape == (192,) and (results["copy"]["y"] == embedding).all()


def test_a_chained_model_takes_outputs_by_its_inputs_names(deploy):
    double = model([node("Add", "y y", "z")], {"y": ("float32", None)}, outputs="z")
    chain = deploy("models: {a: {model: same.onnx}, b: {model: b.onnx, after: a}}", files={"b.onnx": double})
    assert chain.run({"x": [1, 2]})["b"]["z"].tolist() == [2, 4]


def test_only_picks_among_models(deploy):
    text = SEVERAL + "  words: {model: tokens.onnx, preprocess: [text: {tokenizer: tokenizer.json}]}"
    with pytest.raises(sampan.ConfigError, match="for picture and for text. Name one with --only"):
        deploy(text).run("a boat")
    with pytest.raises(sampan.ConfigError, match="several models.*features, copy, digit, words"):
        _ = deploy(text).predictor
    with pytest.raises(sampan.ConfigError, match="Did you mean 'words'"):
        deploy(text, only="word")
    assert deploy(text, only="words").run("a boat")["words"]["y"].shape == (1, 4, 4)
    chain = deploy(text, only="copy")
    assert list(chain.predictors) == ["features", "copy"] and chain.predictor is chain.predictors["copy"]


def test_warm_up_plans_the_shapes(deploy):
    predictor = deploy(TEXT + "warmup: [[5, 1, 8, 8], {image: [3, 1, 8, 8]}]").predictor
    before = predictor.stats()["plans"]
    for batch in (5, 3):
        predictor.run({"image": np.zeros((batch, 1, 8, 8), np.float32)})
    assert before["misses"] == predictor.stats()["plans"]["misses"] == 2


def test_warm_up_with_a_lod(deploy):
    predictor = deploy("model: same.onnx\nwarmup: [x: {shape: [7, 1], lod: [[0, 3, 7]]}]").predictor
    assert predictor.ops[0].last_input_lods == [[[0, 3, 7]]]


@pytest.mark.parametrize(
    ("module", "text", "packages"),
    [
        ("PIL.Image", TEXT, "pillow"),
        ("tokenizers", "model: tokens.onnx\npreprocess: [text: {tokenizer: tokenizer.json}]", "'tokenizers<1'"),
        ("cv2", "model: same.onnx\npreprocess: [page]", "opencv-python-headless pyclipper"),
        ("pyclipper", "model: same.onnx\npreprocess: [page]\npostprocess: [text_boxes]", "pyclipper"),
        ("unearth", "model: pypi://absent==1/model.onnx", "unearth"),
        ("huggingface_hub", TEXT.replace("digits.txt", "'hf://a/b/c.txt'"), "huggingface_hub"),
    ],
)
def test_a_missing_extra_is_one_line(deploy, monkeypatch, module, text, packages):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(sampan.SampanError, match=rf"\A.* pip install {packages}\Z"):
        deploy(text).run(SEVEN)


def test_the_published_schema_is_current():
    published = deployment_schema.TARGET.read_text("utf-8")
    assert published == deployment_schema.schema_text(), "run `python tools/generate/deployment_schema.py`"
    SCHEMA.check_schema(SCHEMA.schema)


def test_the_schema_accepts_good_files_and_no_others():
    examples = [path.read_text("utf-8") for path in deployment_schema.TARGET.parent.glob("*.yaml")]
    loose = TEXT.replace("gray", "GRAY, mean: 1").replace("digits.txt", "[a, 1]") + "  - acme.step\nl3_size: 16 MiB"
    for text in (
        *examples,
        TEXT,
        SEVERAL,
        loose,
        TEXT + "warmup: [[1, 2], {a: [1]}, {a: {shape: [1], lod: [[0, 1]]}}]",
    ):
        SCHEMA.validate(yaml.safe_load(text))
    for old, new in [("color", "colour"), ("gray", "cmyk"), ("top_k", "topk"), ("k: 3", "k: 0"), ("8]", "8, 8]")]:
        assert not SCHEMA.is_valid(yaml.safe_load(TEXT.replace(old, new))), new
    for text in (TEXT + "thread: 2", TEXT + "l3_size: big", "threads: 2", SEVERAL + "model: x", TEXT + "after: a"):
        assert not SCHEMA.is_valid(yaml.safe_load(text)), text
