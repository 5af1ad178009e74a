"""sampan.ort beside the real ONNX Runtime."""

import json
import subprocess
import sys
import threading

import numpy as np
import onnx
import pytest

import sampan
from sampan import ort
from support import ROOT
from support.models import assert_same, graph, model, node, noise

X = {"x": noise(2, 3)}


@pytest.fixture(scope="module")
def real():
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


@pytest.fixture(scope="module")
def source():
    nodes = [node("Neg", "x", "n"), node("Relu", "n"), node("ArgMax", "x", "i", axis=1, keepdims=0)]
    made = onnx.shape_inference.infer_shapes(
        onnx.load_from_string(model(nodes, {"x": ("float32", ["rows", 3])}, outputs="y i"))
    )
    made.MergeFrom(onnx.ModelProto(producer_name="maker", domain="org.example", model_version=4, doc_string="About"))
    made.graph.doc_string = "The graph"
    onnx.helper.set_model_props(made, {"character": "a\nb"})
    return made.SerializeToString()


def fields(thing):
    return {name: value for name in dir(thing) if name[0] != "_" and not callable(value := getattr(thing, name))}


def test_a_session_describes_itself_alike(real, source):
    ours, theirs = (module.InferenceSession(source, providers=["CPUExecutionProvider"]) for module in (ort, real))
    assert fields(ours.get_modelmeta()) == fields(theirs.get_modelmeta())
    for method in ("get_inputs", "get_outputs"):
        assert list(map(fields, getattr(ours, method)())) == list(map(fields, getattr(theirs, method)()))
    assert (ours.get_providers(), ours.get_provider_options()) == (
        theirs.get_providers(),
        theirs.get_provider_options(),
    )
    for names in (None, [], ["i"], ["i", "y"]):
        for got, want in zip(ours.run(names, X), theirs.run(names, X), strict=True):
            assert_same(got, want)


def test_options_have_the_same_defaults(real):
    for name in ("SessionOptions", "RunOptions"):
        ours = getattr(ort, name)()
        for key, default in fields(getattr(real, name)()).items():
            assert getattr(ours, key) == getattr(default, "value", default)
    for name in ("GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"):
        assert getattr(ort, name).__members__ == {key: int(v) for key, v in getattr(real, name).__members__.items()}


def test_options_take_effect(source):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.graph_optimization_level = 3, ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_free_dimension_override_by_name("rows", 5)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession(source, options)
    assert (session._predictor.context.settings.threads, len(session._predictor.ops)) == (3, 3)
    assert session._predictor._model.planned and len(ort.InferenceSession(source)._predictor.ops) == 2
    assert session.get_inputs()[0].shape == [5, 3]
    with pytest.raises(sampan.InputError, match=r"\[5, 3\]"):
        session.run(None, X)


def test_what_cannot_be_honoured_is_not_ignored(source):
    for name, value in [("enable_profiling", True), ("optimized_model_filepath", "a.onnx")]:
        with pytest.raises(sampan.ConfigError, match=name):
            ort.InferenceSession(source, ort.SessionOptions(**{name: value}))
    with pytest.raises(sampan.ConfigError, match="gelu_approximation"):
        ort.SessionOptions().add_session_config_entry("optimization.enable_gelu_approximation", "1")
    with pytest.raises(AttributeError):
        ort.SessionOptions().intra_op_threads = 2
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        ort.InferenceSession(source, providers=[("CUDAExecutionProvider", {}), "CPUExecutionProvider"])
    with pytest.raises(sampan.InputError, match="no output 'n'"):
        ort.InferenceSession(source).run(["n"], X)


def test_binding_writes_into_the_callers_array(source):
    session, target = ort.InferenceSession(source), np.zeros((2, 3), np.float32)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(X["x"]))
    binding.bind_output("i")
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(target))
    session.run_with_iobinding(binding)
    assert_same(target, np.maximum(-X["x"], 0))
    assert_same(binding.copy_outputs_to_cpu()[0], X["x"].argmax(1))
    binding.bind_cpu_input("x", noise(1, 3))
    with pytest.raises(sampan.InputError, match=r"float32 \[2, 3\] cannot take float32 \[1, 3\]"):
        session.run_with_iobinding(binding)


def test_terminate_stops_an_endless_loop():
    carried = {"i": ("int64", []), "go": ("bool", []), "v": X["x"]}
    body = graph([node("Identity", "go", "again"), node("Neg", "v", "w")], carried, outputs="again w")
    session = ort.InferenceSession(model([node("Loop", "_ yes x", body=body)], X, {"yes": True}))
    options = ort.RunOptions()
    threading.Timer(0.05, setattr, [options, "terminate", True]).start()
    for _ in range(2):
        with pytest.raises(sampan.SampanError, match="terminate is set"):
            session.run(None, X, options)


def test_set_seed(monkeypatch):
    monkeypatch.setattr(ort.session, "_seed", None)
    source, draws = model([node("RandomUniformLike", "x")], X), []
    for seed in (1, 1, 2):
        ort.set_seed(seed)
        draws.append(ort.InferenceSession(source).run(None, X)[0].tolist())
    assert draws[0] == draws[1] != draws[2]


def python(code, *arguments):
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_install():
    python("""
import sampan, sampan.ort
sampan.ort.install()
sampan.ort.install()
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
assert onnxruntime is sampan.ort and InvalidArgument is sampan.InputError
assert onnxruntime.InferenceSession("models/digits.onnx").get_inputs()[0].type == "tensor(float)"
""")


PRELUDE = """
import json, sys
if sys.argv[1] == "sampan":
    import sampan.ort
    sampan.ort.install()
import onnxruntime
onnxruntime.disable_telemetry_events()
assert (onnxruntime.__name__ == "sampan.ort") == (sys.argv[1] == "sampan")
"""
PACKAGES = {
    "magika": """
from magika import Magika
results = Magika().identify_paths(["Makefile", "tests/conftest.py", "native/runtime/run.c", sys.argv[2]])
rows = [(str(result.dl.label), result.score, []) for result in results]
""",
    "rapidocr": """
from rapidocr import RapidOCR
result = RapidOCR()(sys.argv[2])
rows = list(zip(result.txts, map(float, result.scores), result.boxes.tolist()))
""",
    "rapidocr_onnxruntime": """
from rapidocr_onnxruntime import RapidOCR
rows = [(text, float(score), box) for box, text, score in RapidOCR()(sys.argv[2])[0]]
""",
}


@pytest.mark.downloads
@pytest.mark.parametrize("package", PACKAGES)
def test_packages_give_the_same_results(package, tmp_path):
    from PIL import Image, ImageDraw

    page = Image.new("RGB", (640, 260), "white")
    for row, line in enumerate(["A light boat", "moved by one paddle", "Invoice 2048: 31.50"]):
        ImageDraw.Draw(page).text((30 + 20 * row, 25 + 75 * row), line, "black", font_size=40)
    page.save(tmp_path / "page.png")
    code = PRELUDE + PACKAGES[package] + "print(json.dumps(rows))"
    ours, theirs = (
        json.loads(python(code, name, tmp_path / "page.png").splitlines()[-1]) for name in ("sampan", "real")
    )
    assert len(theirs) >= 3
    assert [(label, box) for label, _, box in ours] == [(label, box) for label, _, box in theirs]
    np.testing.assert_allclose([row[1] for row in ours], [row[1] for row in theirs], atol=1e-4)
