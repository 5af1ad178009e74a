"""Bad files, options and inputs get an error that names the cause."""

import numpy as np
import onnx
import pytest

import sampan
from support.models import assert_same, model, node, noise

INPUTS = {"x": ("float32", ["batch", 3, "height", "width"]), "ids": ("int32", [2])}
NODES = [node("Conv", "x w", name="stem"), node("Neg", "ids", "z")]
SOURCE = model(NODES, INPUTS, {"w": noise(4, 3, 3, 3)}, "y z")
GOOD = {"x": noise(1, 3, 5, 5), "ids": np.array([1, 2])}


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"x": GOOD["x"]}, r"No value is given for the input 'ids' \(int32 \[2\]\)"),
        ({"x": GOOD["x"], "idz": [1, 2]}, "no input 'idz'. Did you mean 'ids'"),
        (GOOD | {"extra": 1}, "no input 'extra'"),
        (GOOD["x"], "takes a dict"),
        (
            GOOD | {"x": noise(1, 5, 5, 3)},
            r"must be float32 \[batch, 3, height, width\], but has shape \[1, 5, 5, 3\].\n.*transpose",
        ),
        (GOOD | {"x": noise(3, 5, 5)}, "lack the batch axis"),
        (
            GOOD | {"x": noise(1, 3, 2, 5)},
            r"'stem' \(Conv\): a window that spans 3 does not fit into an axis of size 2",
        ),
        (GOOD | {"x": np.zeros((1, 3, 5, 5), np.uint8)}, "'x' must be float32, but is uint8"),
        (GOOD | {"x": None}, "'x' must be float32"),
        (GOOD | {"ids": np.array([1.0, 2.0])}, "'ids' must be int32, but is float64"),
        (GOOD | {"ids": np.array([1, 2**31])}, "holds 2147483648"),
        (GOOD | {"ids": [[1], [2, 3]]}, "cannot be read as an array"),
    ],
)
def test_bad_feeds_leave_the_predictor_working(feeds, message):
    predictor = sampan.load(SOURCE)
    before = predictor.run(GOOD)["y"]
    with pytest.raises(sampan.InputError, match=message):
        predictor.run(feeds)
    np.testing.assert_array_equal(predictor.run(GOOD)["y"], before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thread": 2}, "Did you mean 'threads'"),
        ({"threads": 0}, "whole number from 1"),
        ({"threads": 1.5}, "whole number from 1"),
        ({"threads": True}, "whole number from 1"),
        ({"l3_size": -1}, "a size such as"),
        ({"l3_size": "lots"}, "a size such as"),
        ({"optimize": "perhaps"}, "true or false"),
        ({"place": "tpu"}, "'cpu' or 'cuda:0'"),
        ({"precision": "fp8"}, "'precision' must be"),
        ({"seed": 2**64}, "'seed' must be"),
        ({"outputs": ["why"]}, "no tensor 'why'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(sampan.ConfigError, match=message):
        sampan.load(SOURCE, **options)


@pytest.mark.parametrize("size", ["16MB", "16 MiB", "16m", "16384 kb", " 16777216 ", 16777216, "0.015625GB"])
def test_sizes_read_as_people_write_them(size):
    assert sampan.Config(l3_size=size).l3_size == 16 << 20


def test_an_unknown_kernel_set(monkeypatch):
    monkeypatch.setenv("SAMPAN_ISA", "mmx")
    with pytest.raises(sampan.ConfigError, match="SAMPAN_ISA is 'mmx', but this CPU runs only"):
        sampan.load(SOURCE)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html>", "HTML page"),
        (b"PK\x03\x04 archive", "PyTorch"),
        (b"\xef\xbb\xbf<head>", "HTML page"),
        (b"\x80\x04\x95 pickled", "PyTorch"),
        (b'\x10\1\0\0\0\0\0\0{"weight": {}}', "safetensors"),
        (b"just some words\n", "not an ONNX model"),
    ],
)
def test_foreign_files(tmp_path, content, message):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(sampan.ModelError, match=f"m.onnx.*{message}"):
        sampan.load(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("source", "message"), [("nowhere.onnx", "nowhere.onnx"), (7, "not int"), ("hf://a/b", "the form")]
)
def test_missing_models(source, message):
    with pytest.raises(sampan.ModelError, match=message):
        sampan.load(source)


def test_every_truncation_is_refused():
    for length in range(len(SOURCE)):
        with pytest.raises(sampan.ModelError):
            sampan.load(SOURCE[:length])


def test_a_damaged_byte_gives_a_result_or_an_error():
    generator, outcomes = np.random.default_rng(0), set()
    for _ in range(1500):
        damaged = bytearray(SOURCE)
        damaged[generator.integers(len(SOURCE))] = generator.integers(256)
        try:
            sampan.load(damaged).run(GOOD)
            outcomes.add("result")
        except sampan.SampanError as error:
            outcomes.add(type(error).__name__)
    assert outcomes >= {"result", "ModelError", "InputError"}


def test_one_error_lists_every_unsupported_operator():
    nodes = [node("Frob", "x", "a", domain="acme"), node("Relu", "a", "b"), node("Twist", "b", "c"), node("Twist", "c")]
    with pytest.raises(sampan.ModelError, match=r"unsupported operators: Twist \(2x\), acme.Frob"):
        sampan.load(model(nodes, {"x": noise(1)}))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("Add", "x ghost")], "'ghost', which nothing defines"),
        ([node("Add", "x b", "a"), node("Neg", "a", "b"), node("Neg", "b")], "cycle"),
        ([node("Neg", "x"), node("Abs", "x")], "'y' twice"),
        ([node("Add", "x", name="sum")], "'sum' .*2 operands"),
        ([node("Add", "x whole")], "float32 and int64"),
        ([node("Softmax", "x", axis=0.5)], "'axis' must be of type int"),
        ([node("Conv", "x w", strides=[0])], "strides"),
    ],
)
def test_invalid_graphs(nodes, message):
    with pytest.raises(sampan.ModelError, match=message):
        sampan.load(model(nodes, {"x": noise(1, 1, 4)}, {"whole": np.array([1]), "w": noise(1, 1, 2)}))


def test_external_data_stays_inside_the_models_folder(tmp_path):
    proto = onnx.load_from_string(SOURCE)
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    assert_same(sampan.load(tmp_path / "m.onnx").run(GOOD)["y"], sampan.load(SOURCE).run(GOOD)["y"])
    with pytest.raises(sampan.ModelError, match="must be loaded by its path"):
        sampan.load((tmp_path / "m.onnx").read_bytes())

    (tmp_path / "inner").mkdir()
    for location in ("../weights.bin", str(tmp_path / "weights.bin")):
        proto.graph.initializer[0].external_data[0].value = location
        (tmp_path / "inner/m.onnx").write_bytes(proto.SerializeToString())
        with pytest.raises(sampan.ModelError, match="outside its folder"):
            sampan.load(tmp_path / "inner/m.onnx")

    (tmp_path / "weights.bin").write_bytes(b"short")
    with pytest.raises(sampan.ModelError, match="'w'.*weights.bin"):
        sampan.load(tmp_path / "m.onnx")
