"""Packages that import onnxruntime, unchanged, once on the real one and once on sampan.ort."""

import json

import numpy as np
import onnx
import pytest

import sampan
from catalogue import fetch
from export_model import run_with_exporters
from sampan.deploy import sources
from support.models import model, node, noise
from support.processes import python

pytestmark = pytest.mark.downloads
SENTENCE = "The river boats carry fish and rice between the villages."
PIPER = "hf://rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PRELUDE = f"""
import json, sys
import numpy as np
engine, *given = sys.argv[1:]
if engine == "sampan":
    from importlib.util import module_from_spec, spec_from_file_location
    # The exporters' environment lacks sampan, and an editable install lies in two folders.
    spec = spec_from_file_location("sampan", {sampan.__file__!r}, submodule_search_locations={list(sampan.__path__)!r})
    sys.modules["sampan"] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules["sampan"])
    import sampan.ort
    sampan.ort.install()
import onnxruntime
onnxruntime.disable_telemetry_events()
assert (onnxruntime.__name__ == "sampan.ort") == (engine == "sampan")
"""
REPORT = "\nprint(json.dumps([exact, np.asarray(close, float).tolist()]))"


def in_exporters(code, *arguments):
    return run_with_exporters("-c", code, *arguments)


def compare(code, *arguments, atol=1e-4, run=python):
    """The code sets `exact` and `close`. Returns the first, and what both engines gave for the second."""
    ours, theirs = (
        json.loads(run(PRELUDE + code + REPORT, engine, *arguments).splitlines()[-1]) for engine in ("sampan", "real")
    )
    assert ours[0] == theirs[0] and np.shape(ours[1]) == np.shape(theirs[1])
    np.testing.assert_allclose(ours[1], theirs[1], atol=atol)
    return ours[0]


READERS = {
    "magika": """
from magika import Magika
results = Magika().identify_paths(["Makefile", "tests/conftest.py", "native/runtime/run.c", given[0]])
exact, close = [str(result.dl.label) for result in results], [result.score for result in results]
""",
    "rapidocr": """
from rapidocr import RapidOCR
result = RapidOCR()(given[0])
exact, close = list(zip(result.txts, result.boxes.tolist())), result.scores
""",
    "rapidocr_onnxruntime": """
from rapidocr_onnxruntime import RapidOCR
lines = RapidOCR()(given[0])[0]
exact, close = [line[:2] for line in lines], [line[2] for line in lines]
""",
}


@pytest.mark.parametrize("package", READERS)
def test_readers(package, tmp_path):
    from PIL import Image, ImageDraw

    page = Image.new("RGB", (640, 260), "white")
    for row, line in enumerate(["A light boat", "moved by one paddle", "Invoice 2048: 31.50"]):
        ImageDraw.Draw(page).text((30 + 20 * row, 25 + 75 * row), line, "black", font_size=40)
    page.save(tmp_path / "page.png")
    assert len(compare(READERS[package], tmp_path / "page.png")) >= 3


def test_sentence_transformers():
    code = """
from sentence_transformers import SentenceTransformer
encoder = SentenceTransformer("Xenova/all-MiniLM-L6-v2", backend="onnx", model_kwargs={"file_name": "onnx/model.onnx"})
close = encoder.encode([given[0], "A boat."])
exact = close.shape
"""
    assert compare(code, SENTENCE, run=in_exporters) == [2, 384]


@pytest.mark.parametrize(("name", "kind"), [("distilgpt2", "CausalLM"), ("t5_small", "Seq2SeqLM")])
def test_optimum_with_and_without_binding(name, kind):
    code = f"""
from optimum.onnxruntime import ORTModelFor{kind} as Model
from transformers import AutoTokenizer
tokens = AutoTokenizer.from_pretrained(given[0])("translate English to German: " + given[1], return_tensors="pt")
loaded, exact, close = Model.from_pretrained(given[0]), [], []
for loaded.use_io_binding in (False, True):
    made = loaded.generate(**tokens, max_new_tokens=8, num_beams=2, return_dict_in_generate=True, output_scores=True)
    exact.append(made.sequences.tolist())
    close.append(made.sequences_scores.tolist())
"""
    plain, bound = compare(code, fetch(name), SENTENCE, run=in_exporters)
    assert plain == bound and len(plain[0]) > 8


def test_piper_speaks_and_onnx_asr_hears_it(tmp_path):
    speak = """
import wave
from piper import PiperVoice
with wave.open(given[2], "wb") as file:
    PiperVoice.load(given[0], given[1]).synthesize(given[3], file, noise_scale=0, noise_w=0)
close = np.frombuffer(wave.open(given[2]).readframes(-1), np.int16) / 32768
exact = len(close)
"""
    hear = """
import onnx_asr
exact, close = onnx_asr.load_model("whisper", given[0]).recognize(given[1], language="en"), []
"""
    files = [sources.fetch(PIPER), sources.fetch(PIPER + ".json"), tmp_path / "speech.wav"]
    assert compare(speak, *files, SENTENCE, atol=2e-3) > 22050
    assert "fish and rice" in compare(hear, fetch("whisper_tiny"), files[2])


@pytest.mark.slow
def test_kokoro(tmp_path):
    """The model takes the phases of bins that hold only rounding, so just the length and the loudness can agree."""
    code = """
from kokoro_onnx import Kokoro
samples, rate = Kokoro(given[0], given[1]).create(given[2], "plain", trim=False)
exact, close = [len(samples), rate], [np.log(samples.std())]
"""
    np.savez(tmp_path / "voices.npz", plain=np.zeros((510, 1, 256), np.float32))
    source = sources.fetch("hf://onnx-community/Kokoro-82M-v1.0-ONNX/onnx/model.onnx")
    assert compare(code, source, tmp_path / "voices.npz", SENTENCE, atol=0.25)[1] == 24000


def face_models(folder):
    """With the inputs and outputs of SCRFD and ArcFace. The trained weights are for research only."""
    nodes, constants, outputs = [], {}, []
    for kind, width, squash in [("score", 1, "Sigmoid"), ("box", 4, "Softplus"), ("points", 10, "Tanh")]:
        for stride in (8, 16, 32):
            name = f"{kind}{stride}"
            constants |= {f"{name}w": noise(2 * width, 3, 3, 3, seed=stride) / 4, f"{name}s": np.int64([-1, width])}
            nodes += [
                node("Conv", f"x {name}w", f"{name}c", strides=[stride] * 2),
                node("Transpose", f"{name}c", f"{name}t", perm=[2, 3, 0, 1]),
                node("Reshape", f"{name}t {name}s", f"{name}r"),
                node(squash, f"{name}r", name),
            ]
            outputs.append(name)
    embedder = [node("Conv", "x w", "c", strides=[28, 28]), node("Flatten", "c")]
    sources = {
        "det.onnx": model(nodes, {"x": ("float32", [1, 3, "?", "?"])}, constants, " ".join(outputs)),
        "rec.onnx": model(embedder, {"x": ("float32", ["None", 3, 112, 112])}, {"w": noise(32, 3, 28, 28) / 48}),
    }
    for name, source in sources.items():
        onnx.save(onnx.shape_inference.infer_shapes(onnx.load_from_string(source)), folder / name)


def test_insightface(tmp_path):
    code = """
import pickle
from insightface.app import FaceAnalysis
from insightface.data import get_image
app = FaceAnalysis("plain", given[0], providers=["CPUExecutionProvider"])
app.prepare(-1, det_thresh=0.7, det_size=(320, 320))
app.models["recognition"].session = pickle.loads(pickle.dumps(app.models["recognition"].session))
faces = app.get(get_image("t1"), max_num=5)
exact, close = len(faces), [[face.det_score, *face.bbox / 1000, *face.normed_embedding] for face in faces]
"""
    (tmp_path / "models/plain").mkdir(parents=True)
    face_models(tmp_path / "models/plain")
    assert compare(code, tmp_path, atol=1e-3) == 5
