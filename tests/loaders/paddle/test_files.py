"""Finding, reading and refusing Paddle's files."""

import subprocess
import sys

import numpy as np
import pytest

import sampan
from sampan import ModelError
from support.models import assert_same, model, node, noise
from support.program_files import combined, program, record
from support.programs import op
from support.recordings import FOLDER, read_archive, tensors, write_files

WEIGHTS = {"w_2": noise(3, 4), "w_10": noise(4)}
OPS = [op("mul", "X=x Y=w_2", "Out=h"), op("elementwise_add", "X=h Y=w_10", "Out=h"), op("relu", "X=h")]
MODEL, PARAMETERS = program(OPS, {"x": ("float32", [-1, 3])}, WEIGHTS), combined(WEIGHTS)
X = noise(2, 3)
HIDDEN = X @ WEIGHTS["w_2"] + WEIGHTS["w_10"]


def write(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content)


def assert_right(source):
    assert_same(sampan.load(source).run({"x": X})["y"], np.maximum(HIDDEN, 0))


@pytest.mark.parametrize(
    ("files", "entries"),
    [
        (
            {"net.v2.pdmodel": MODEL, "net.v2.pdiparams": PARAMETERS},
            ["", "net.v2", "net.v2.pdmodel", "net.v2.pdiparams"],
        ),
        ({"__model__": MODEL, "__params__": PARAMETERS}, ["", "__model__", "__params__"]),
        ({"model": MODEL, "params": PARAMETERS}, ["", "model", "params"]),
        ({"__model__": MODEL} | {name: record(array) for name, array in WEIGHTS.items()}, ["", "__model__"]),
    ],
)
def test_ways_to_name_a_model(tmp_path, files, entries):
    write(tmp_path, files)
    for entry in entries:
        assert_right(tmp_path / entry)


def test_pairs_of_paths_and_buffers(tmp_path):
    write(tmp_path, {"a": MODEL, "b": PARAMETERS})
    for source in [(MODEL, PARAMETERS), (tmp_path / "a", str(tmp_path / "b")), (tmp_path / "a", bytearray(PARAMETERS))]:
        assert_right(source)


def test_ways_to_name_a_json_model(tmp_path):
    case = read_archive(FOLDER / "transformer.npz.xz")["json"]
    write_files(case, tmp_path)
    buffers = tuple(case[f"file:model.{suffix}"].tobytes() for suffix in ("json", "pdiparams"))
    for source in [*(tmp_path / entry for entry in ("", "model", "model.json", "model.pdiparams")), buffers]:
        assert_same(sampan.load(source).run(*tensors(case, 0, "in"))["fetch_name_0"], case["0:out:fetch_name_0"])


def test_a_name_that_is_written_twice_gives_its_last_value():
    assert_same(sampan.load((MODEL, PARAMETERS), outputs=["h"]).run({"x": X})["h"], HIDDEN)


def test_columns_give_the_order_of_inputs_and_outputs():
    ops = [op("relu", "X=b", "Out=z"), op("relu", "X=a", "Out=y")]
    predictor = sampan.load(program(ops, dict.fromkeys("ba", ("float32", [1])), outputs="z y"))
    assert (predictor.get_input_names(), predictor.get_output_names()) == (["b", "a"], ["z", "y"])


def test_an_image_may_have_another_size_than_declared_but_not_other_channels():
    predictor = sampan.load(program([op("relu", "X=x")], {"x": ("float32", [1, 3, 32, 100])}))
    assert predictor.inputs[0].shape == (1, 3, 32, 100)
    assert predictor.run({"x": noise(2, 3, 32, 320)})["y"].shape == (2, 3, 32, 320)
    with pytest.raises(sampan.InputError, match="channels-last"):
        predictor.run({"x": noise(1, 32, 100, 3)})


def test_one_error_lists_all_that_is_unsupported():
    ops = [
        op("beam_search", "X=x", "Out=a"),
        op("relu", "X=a", "Out=b"),
        op("beam_search", "X=b", "Out=c"),
        op("prelu", "X=x Alpha=x", "Out=d", mode="diagonal"),
        op("dropout", "X=x", "Out=e Mask=mask"),
        op("relu", "X=mask"),
    ]
    listed = r"beam_search \(2x\), prelu with mode 'diagonal', relu on the output Mask of dropout\."
    with pytest.raises(ModelError, match=listed):
        sampan.load(program(ops, {"x": ("float32", [1])}))


@pytest.mark.parametrize(
    ("files", "entry", "message"),
    [
        ({}, "", "holds no model"),
        ({"a.pdmodel": MODEL, "b.pdmodel": MODEL}, "", "several models. Name one of: a.pdmodel, b.pdmodel"),
        ({"a.pdmodel": MODEL}, "", "parameters of .* are missing: there is no 'a.pdiparams'"),
        ({"__model__": MODEL, "w_2": record(WEIGHTS["w_2"])}, "", "Cannot read .*w_10"),
        ({"a.pdmodel": MODEL, "a.pdiparams": PARAMETERS[:-1]}, "a", "cut short"),
        ({"a.pdmodel": MODEL, "a.pdiparams": PARAMETERS * 2}, "a", "more tensors than the model names"),
        ({"a.pdmodel": MODEL, "a.pdiparams": record(X) * 2}, "a", r"'w_10' has the shape \[2, 3\], not \[4\]"),
        ({"a.pdmodel": MODEL[:-3]}, "a", "Paddle model that is cut short or damaged"),
        ({"a.json": b'{"base_code": {}}'}, "a", "it lacks 'program'"),
        ({"a.nb": b"\x02\x00v2.14-rc".ljust(40, b"\0")}, "a.nb", "a .nb file.*Load the original model"),
        ({"a.pdmodel": program([op("relu", "X=z")], {})}, "a", "reads 'z', which nothing defines"),
        ({"a.pdmodel": program([op("relu", "")], {})}, "a", r"\(relu\) is not valid: the input 'X' is missing"),
    ],
)
def test_bad_files(tmp_path, files, entry, message):
    write(tmp_path, files)
    with pytest.raises(ModelError, match=message):
        sampan.load(tmp_path / entry)


@pytest.mark.parametrize(("form", "suffix"), [("json", "json"), ("protobuf", "pdmodel")])
def test_damage_raises_only_sampans_errors(form, suffix):
    case, random, refused = read_archive(FOLDER / "transformer.npz.xz")[form], np.random.default_rng(0), 0
    for _ in range(40):
        damaged = case[f"file:model.{suffix}"].copy()
        digits = np.flatnonzero((damaged < 10) | ((damaged >= ord("0")) & (damaged <= ord("9"))))
        damaged[random.choice(digits, 3)] ^= 1
        try:
            sampan.load((damaged.tobytes(), case["file:model.pdiparams"].tobytes())).run(*tensors(case, 0, "in"))
        except sampan.SampanError:
            refused += 1
    assert refused > 10


def test_onnx_models_do_not_import_the_paddle_loader(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(model([node("Relu", "x")], {"x": X}))
    script = "import sys, sampan; sampan.load(sys.argv[1]); sys.exit('sampan.loaders.paddle' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == 0
    with pytest.raises(ModelError, match="takes no file of parameters"):
        sampan.load((path, PARAMETERS))


def test_a_program_whose_length_reads_like_another_format_loads():
    sources = [program([op("relu", "X=x", note="n" * n)], {"x": ("float32", [1])}) for n in range(200)]
    [source] = [source for source in sources if source.startswith(b"\n\x80\x02")]
    assert sampan.load(source).run({"x": [-1.0]})["y"] == 0
