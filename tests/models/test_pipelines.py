"""`sampan init` and then `sampan run` on exported folders, against the pipelines of transformers."""

import json
import shutil

import numpy as np
import pytest
import soundfile
import soxr
from PIL import Image

import sampan
from catalogue import CATALOGUE, fetch
from export_model import run_with_exporters
from sampan.cli import main
from sampan.deploy import sources
from support import ROOT
from support.processes import python

pytestmark = pytest.mark.pipelines
SENTENCE = "Marie Curie took a wonderful boat from Paris to Hong Kong."
SPOKEN = "The river boats carry fish and rice between the villages."
LEAST = ("model.onnx", "encoder_model.onnx", "decoder_model_merged.onnx", "config.json", "tokenizer.json")
LEAST += ("tokenizer_config.json", "chat_template.jinja", "preprocessor_config.json")


def answer(task, name, item, **settings):
    script, repository = ROOT / "tests/support/transformers_answers.py", CATALOGUE[name]["repository"]
    return json.loads(
        run_with_exporters(script, task, repository, json.dumps(item), json.dumps(settings)).splitlines()[-1]
    )


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments, as_json=True):
        if not (tmp_path / name).exists():
            shutil.copytree(fetch(name), name, ignore=lambda _, names: set(names) - set(LEAST))
            assert main(["init", name]) == 0
        capsys.readouterr()
        assert main(["run", "deploy.yaml", *map(str, arguments), *["--json"] * as_json]) == 0
        return json.loads(capsys.readouterr().out)[0] if as_json else capsys.readouterr().out

    return run


@pytest.fixture
def example(tmp_path):
    def load(name, export):
        if not (tmp_path / "configs" / export).exists():
            (tmp_path / "configs").mkdir(exist_ok=True)
            (tmp_path / "configs" / export).symlink_to(fetch(export))
        return sampan.Deployment.from_yaml(shutil.copy(ROOT / "configs" / name, tmp_path / "configs"))

    return load


@pytest.fixture(scope="module")
def photo():
    return str(sources.fetch("pypi://scikit-image==0.25.2/skimage/data/astronaut.png"))


@pytest.fixture
def oblong(photo, tmp_path):
    Image.open(photo).crop((0, 0, 509, 333)).save(tmp_path / "photo.png")
    return str(tmp_path / "photo.png")


def assert_alike(ours, theirs, label="label", atol=1e-3):
    assert ours and [each.get("label") or each["tag"] for each in ours] == [each[label] for each in theirs]
    np.testing.assert_allclose([each["score"] for each in ours], [each["score"] for each in theirs], atol=atol)


def test_sentiment(run):
    assert_alike(run("sst2", SENTENCE)["top_k"], answer("text-classification", "sst2", SENTENCE, top_k=2))


def test_reranking(run, example):
    want = answer("text-classification", "ms_marco", {"text": "Who took a boat?", "text_pair": SENTENCE})
    assert run("ms_marco", "Who took a boat?", "--pair", SENTENCE)["score"] == pytest.approx(want["score"], abs=1e-4)
    got = example("rerank.yaml", "ms_marco").run({"text": "Who took a boat?", "text_pair": SENTENCE})
    assert got["score"] == pytest.approx(want["score"], abs=1e-4)


def test_embedding(run):
    np.testing.assert_allclose(
        run("e5_small", SENTENCE)["embedding"], answer("sentences", "e5_small", SENTENCE), atol=1e-5
    )


def test_entities(run):
    ours, theirs = run("bert_ner", SENTENCE)["tags"], answer("ner", "bert_ner", SENTENCE, aggregation_strategy="first")
    assert_alike(ours, theirs, "entity_group")
    assert [(each["start"], each["end"]) for each in ours] == [(each["start"], each["end"]) for each in theirs]


def test_picture_classes(run, oblong):
    assert_alike(run("resnet50_folder", oblong)["top_k"], answer("image-classification", "resnet50_folder", oblong))


def test_objects(run, oblong, example):
    ours, theirs = (
        run("detr", oblong)["boxes"],
        sorted(answer("object-detection", "detr", oblong), key=lambda each: -each["score"]),
    )
    assert_alike(ours, theirs)
    boxes = np.clip([list(each["box"].values()) for each in theirs], 0, [509, 333] * 2)
    np.testing.assert_allclose([each["box"] for each in ours], boxes + 0.5, atol=0.52)
    assert_alike(example("detr.yaml", "detr").run(oblong)["boxes"], theirs)


def test_segmentation(oblong, example, tmp_path):
    """With random weights, since the trained ones are for research only."""
    code = """
import sys, torch, transformers as t
from optimum.exporters.onnx import main_export
from PIL import Image
torch.manual_seed(0)
folder, export, photo = sys.argv[1:]
net, processor = t.SegformerForSemanticSegmentation(t.SegformerConfig(num_labels=5)).eval(), t.SegformerImageProcessor()
net.save_pretrained(folder), processor.save_pretrained(folder)
main_export(folder, export, task="semantic-segmentation", do_validation=False)
picture = Image.open(photo)
outputs = net(**processor(picture, return_tensors="pt"))
[classes] = processor.post_process_semantic_segmentation(outputs, [picture.size[::-1]])
Image.fromarray(classes.byte().numpy()).save(folder + "/mask.png")
"""
    run_with_exporters("-c", code, tmp_path / "net", export := tmp_path / "configs/segformer", oblong)
    want = np.asarray(Image.open(tmp_path / "net/mask.png"))
    assert main(["init", str(export), "-o", str(tmp_path / "d.yaml")]) == 0 and len(np.unique(want)) > 1
    for deployment in (example("segformer.yaml", "segformer"), sampan.Deployment.from_yaml(tmp_path / "d.yaml")):
        assert (np.asarray(deployment.run(oblong)["mask"]["pixels"]) != want).mean() < 1e-3


def test_chat(run, example):
    question = "What is the capital of France?"
    want = answer("text-generation", "smollm", [{"role": "user", "content": question}], do_sample=False)[0][
        "generated_text"
    ][-1]
    assert run("smollm", question)["generate"] == {"text": want["content"], "finish": "stop"}
    assert run("smollm", question, as_json=False) == want["content"] + "\n"
    assert example("chat.yaml", "smollm").run(question)["generate"]["text"] == want["content"]


def test_an_encoder_and_a_decoder(run):
    text = "translate English to German: The boat is light."
    want = answer("text2text-generation", "t5_small", text, num_beams=1)[0]["generated_text"]
    assert run("t5_small", text)["generate"]["text"] == want


def spoken(text, path):
    voice = "hf://rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    code = """
import sys, wave, piper
with wave.open(sys.argv[3], "wb") as file:
    piper.PiperVoice.load(*sys.argv[1:3]).synthesize(sys.argv[4], file, noise_scale=0, noise_w=0)
"""
    python(code, sources.fetch(voice), sources.fetch(voice + ".json"), path, text)
    return path


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    return soxr.resample(
        *soundfile.read(spoken(SPOKEN, tmp_path_factory.mktemp("speech") / "s.wav"), dtype="float32"), 16000
    )


def test_speech_to_text(run, speech, tmp_path, example):
    np.save("speech.npy", speech)
    soundfile.write("speech.flac", speech, 16000)
    want = answer(
        "automatic-speech-recognition", "whisper_tiny", str(tmp_path / "speech.npy"), generate_kwargs={"num_beams": 1}
    )
    assert run("whisper_tiny", "speech.flac")["transcribe"]["text"] == want["text"].strip()
    assert (
        "fish and rice"
        in example("whisper.yaml", "whisper_tiny").run("speech.flac")["transcribe"]["segments"][0]["text"]
    )


def test_a_long_recording_loses_nothing_at_a_windows_end(run, tmp_path):
    days = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split()
    text = " ".join(
        f"On {day} morning the boats carry fish to the market. They come back on {day} night." for day in days
    )
    spoken(text, tmp_path / "long.wav")
    result, length = run("whisper_tiny", "long.wav")["transcribe"], soundfile.info("long.wav").duration
    assert (
        length > 32
        and [word for word in result["text"].replace(",", "").split() if word in days] == np.repeat(days, 2).tolist()
    )
    times = [time for segment in result["segments"] for time in (segment["start"], segment["end"])]
    assert times == sorted(times) and times[0] < 1 and length - 2 < times[-1] <= length + 0.01


def test_voice_detection(speech, tmp_path):
    code = """
import json, runpy, sys, numpy, torch
silero = runpy.run_path(sys.argv[1])
samples, model = torch.from_numpy(numpy.load(sys.argv[3])), silero["OnnxWrapper"](sys.argv[2], True)
print(json.dumps([[each["start"], each["end"]] for each in silero["get_speech_timestamps"](samples, model)]))
"""
    samples = np.concatenate([np.zeros(32000, np.float32), speech, np.zeros(16000, np.float32), speech])
    np.save(tmp_path / "s.npy", samples)
    soundfile.write(tmp_path / "s.wav", samples, 16000, "FLOAT")
    utilities = sources.fetch(f"pypi://{CATALOGUE['silero_vad.onnx']['package']}/silero_vad/utils_vad.py")
    want = json.loads(run_with_exporters("-c", code, utilities, fetch("silero_vad.onnx"), tmp_path / "s.npy"))
    found = sampan.Deployment.from_yaml(ROOT / "configs/voice.yaml").run(tmp_path / "s.wav")["voice"]
    assert len(want) >= 2
    np.testing.assert_allclose([list(each.values()) for each in found], np.divide(want, 16000), atol=1e-3)
