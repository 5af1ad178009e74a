"""sampan.ort beside the real ONNX Runtime."""

import json
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest

import sampan
from sampan import ort
from support.models import assert_same, graph, model, node, noise
from support.processes import python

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


def test_what_packages_read(real, source, tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(source)
    for given in (source, path, str(path)):
        ours, theirs = (module.InferenceSession(given, providers=["CPUExecutionProvider"]) for module in (ort, real))
        for name in ("_model_path", "_model_bytes", "_providers", "_provider_options"):
            assert getattr(ours, name) == getattr(theirs, name)


@pytest.mark.parametrize(
    ("dtype", "shape", "feeds"),
    [
        ("int64", [], {"x": [16000]}),
        ("int64", [1], {"x": [1], "speaker": None}),
        ("int64", [2], {"x": [True, False]}),
        ("bool", [2], {"x": [1, 0]}),
        ("float32", ["?", "?"], {"x": [[1, 2.5]]}),
    ],
)
def test_feeds_and_shapes_of_packages(real, dtype, shape, feeds):
    source = model([node("Identity", "x")], {"x": (dtype, shape)})
    ours, theirs = (module.InferenceSession(source) for module in (ort, real))
    assert ours.get_inputs()[0].shape == theirs.get_inputs()[0].shape == shape
    assert_same(ours.run(None, feeds)[0], theirs.run(None, feeds)[0])


def test_binding_addresses(source):
    session, target = ort.InferenceSession(source), np.zeros((2, 3), np.float32)
    binding, x = session.io_binding(), np.zeros((2, 3), np.float32)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, target.shape, target.ctypes.data)
    x[:] = X["x"]
    session.run_with_iobinding(binding)
    assert_same(target, np.maximum(-x, 0))
    with pytest.raises(sampan.InputError, match="0x0 cannot hold"):
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, 0)


def test_the_optimised_model_loads_at_every_level(source, tmp_path):
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    want = ort.InferenceSession(source, options, disabled_optimizers=["NchwcTransformer"]).run(None, X)
    for level in ort.GraphOptimizationLevel:
        session = ort.InferenceSession(options.optimized_model_filepath, ort.SessionOptions(level))
        assert len(session._predictor.ops) == 2
        assert_same(session.run(None, X)[0], want[0])


def test_profiling(source, tmp_path):
    options = ort.SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "times"))
    session = ort.InferenceSession(source, options)
    for _ in range(3):
        assert_same(session.run(["i"], X)[0], X["x"].argmax(1))
    path = Path(session.end_profiling())
    assert list(tmp_path.iterdir()) == [path] and path.match("times_*.json") and session.end_profiling() == ""
    events = json.loads(path.read_text())
    assert [e["name"] for e in events if e["cat"] == "Session"] == ["session_initialization"] + ["model_run"] * 3
    assert [e["args"]["op_name"] for e in events if e["cat"] == "Node"].count("ArgMax") == 3


def test_install():
    python("""
import importlib.metadata, importlib.util, sys, sampan, sampan.ort
sys.path[:] = [folder for folder in sys.path if "site-packages" not in folder]
sampan.ort.install()
sampan.ort.install()
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from onnxruntime.transformers.io_binding_helper import TypeHelper
assert onnxruntime is sampan.ort and InvalidArgument is sampan.InputError
assert importlib.util.find_spec("onnxruntime") and importlib.metadata.version("onnxruntime") == onnxruntime.__version__
assert TypeHelper.ort_type_to_numpy_type("tensor(double)").__name__ == "float64"
assert onnxruntime.InferenceSession("models/digits.onnx").get_inputs()[0].type == "tensor(float)"
""")
