import json
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

import sampan
from sampan.cli import main
from support import ROOT
from support.models import assert_same, graph, model, node, noise

DIGITS, DEMO, SEVEN = (str(ROOT / name) for name in ("models/digits.onnx", "configs/digits.yaml", "models/seven.png"))


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in a folder that holds add.onnx, a.npy and b.npy."""
    monkeypatch.chdir(tmp_path)
    inputs = {"a": ("float32", ["rows", "columns"]), "b": ("float32", ["rows", "columns"])}
    Path("add.onnx").write_bytes(model([node("Add", "a b", "file")], inputs, outputs="file"))
    np.save("a.npy", noise(2, 3))
    np.save("b.npy", noise(2, 3, seed=1))

    def call(*arguments, status=0):
        assert main(arguments) == status
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in arguments and out else out + err

    return call


def test_python_dash_m_and_version():
    result = subprocess.run([sys.executable, "-m", "sampan", "--version"], capture_output=True, text=True, check=True)
    assert result.stdout == f"sampan {sampan.__version__}\n"


def test_run_from_and_to_files(cli):
    text = cli("run", "add.onnx", "--input", "a=a.npy", "--input", "b=b.npy", "--output", "out.npz", "--lod", "a=0,1,2")
    assert "float32" in text and "[2, 3]" in text
    with np.load("out.npz") as saved:
        assert_same(saved["file"], noise(2, 3) + noise(2, 3, seed=1))
        assert saved["file:lod:0"].tolist() == [0, 1, 2]


def test_run_prints_strict_json(cli):
    np.savez("both.npz", a=[[1.0, np.inf]], b=[[2.0, 0]])
    wanted = {"dtype": "float32", "shape": [1, 2], "values": [[3, "Infinity"]]}
    assert cli("run", "add.onnx", "--input", "both.npz", "--json") == {"outputs": {"file": wanted}}


def test_random_inputs_share_named_sizes(cli):
    assert cli("run", "add.onnx", "--shape", "a=4x5", "--random", "--json")["outputs"]["file"]["shape"] == [4, 5]
    assert cli("run", DIGITS, "--random", "--outputs", "features", "--json")["outputs"]["features"]["shape"] == [1, 192]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run missing.onnx --random", "ModelError: Cannot read 'missing.onnx'"),
        ("run a.npy --random", "it is a NumPy array"),
        ("run add.onnx", "needs --input a=FILE.npy, or --random"),
        ("run add.onnx --random", "--shape a=1,N"),
        ("run add.onnx -i c=a.npy", "no input 'c'"),
        ("run add.onnx -i a.npy", "Write --input NAME=a.npy"),
        ("run add.onnx -i a=add.onnx", "no .npy or .npz file"),
        ("run add.onnx -i a=pickled.npy", "Cannot read 'pickled.npy'"),
        ("run add.onnx -i a=a.npy --shape a=2,3", "given twice"),
        ("run add.onnx -i a=a.npy --shape b=2,4", "do not broadcast"),
        ("run add.onnx --shape a=2,-1", "whole numbers"),
        ("run add.onnx --shape a=2,3 --random -o no/where.npz", "Cannot write"),
        ("run add.onnx picture.png", "needs a deployment file"),
        ("bench add.onnx --threads none", "ConfigError: The option 'threads'"),
    ],
)
def test_errors_are_one_message(cli, arguments, message):
    np.save("pickled.npy", np.array([{}], object))
    text = cli(*arguments.split(), status=1)
    assert message in text and text.count("\n") == 1


def test_a_warning_is_one_line(cli, monkeypatch):
    monkeypatch.setattr("sampan.native.has_bf16", lambda isa: False)
    with warnings.catch_warnings(action="default"):
        assert cli("run", DIGITS, "--random", "--precision", "bf16").splitlines()[-1].startswith("Warning: The ")


def test_inspect(cli):
    report = cli("inspect", DIGITS, "--json")
    assert report["inputs"] == [{"name": "image", "dtype": "float32", "shape": ["batch", 1, 8, 8]}]
    assert [op["type"] for op in report["ops_after"]] == ["Flatten", "Linear+Relu", "Linear"]
    assert len(report["ops_before"]) == 6
    assert "Linear+Relu" in cli("inspect", DIGITS)


def test_inspect_and_profile_look_into_bodies(cli):
    branches = {f"{side}_branch": graph([node(kind, "v")], {}) for side, kind in (("then", "Sin"), ("else", "Cos"))}
    given = {"i": np.array(0), "c": np.array(True), "v": noise(3)}
    body = graph([node("If", "c", "w", **branches)], given, outputs="c w")
    source = model([node("Loop", "n _ x", body=body)], {"x": noise(3)}, {"n": np.array(4)}, dynamic=False)
    Path("loop.onnx").write_bytes(source)
    [loop] = cli("inspect", "loop.onnx", "--json")["ops_after"]
    [[branching]] = loop["graphs"]
    assert [[op["type"] for op in ops] for ops in branching["graphs"]] == [["Sin"], ["Cos"]]
    assert "\n    else: Cos" in cli("inspect", "loop.onnx")
    types = {step["type"] for step in cli("profile", "loop.onnx", "--json")["steps"]}
    assert {"Loop", "Sin"} <= types and "Cos" not in types


def test_inspect_lists_unsupported_operators_without_control_codes(cli):
    Path("odd.onnx").write_bytes(model([node("Odd\x1b[2J", "x")], {"x": noise(1)}))
    report = cli("inspect", "odd.onnx", "--json", status=1)
    assert (report["unsupported"], report["inputs"][0]["name"]) == ({"Odd\x1b[2J": 1}, "x")
    text = cli("inspect", "odd.onnx", status=1)
    assert "Odd" in text and "\x1b" not in text


def test_bench(cli):
    report = cli("bench", DIGITS, "--runs", "7", "--warmup", "1", "--threads", "1", "--json")
    assert (report["runs"], report["threads"], report["shapes"]) == (7, 1, {"image": [1, 1, 8, 8]})
    assert 0 < report["min_ms"] <= report["p50_ms"] <= report["p90_ms"] <= report["p99_ms"] <= report["max_ms"]
    assert "p99" in cli("bench", DIGITS, "--runs", "2")


def test_profile(cli):
    report = cli("profile", DIGITS, "--shape", "9,1,8,8", "--trace", "trace.json", "--json")
    assert [(step["node"], step["shape"]) for step in report["steps"]] == [
        ("hidden", [9, 192]),
        ("classifier", [9, 10]),
    ]
    assert sum(step["share"] for step in report["steps"]) == pytest.approx(1)
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert [event["args"]["flops"] for event in events] == [2 * 9 * 64 * 192, 2 * 9 * 192 * 10]
    assert events[1]["ts"] == events[0]["dur"]
    assert "GFLOP/s" in cli("profile", DEMO, "--top", "1")


def test_the_demo(cli):
    assert cli("run", DEMO, SEVEN).split()[3] == "seven"


def test_one_bad_picture_does_not_stop_the_rest(cli):
    bad, good = cli("run", DEMO, "a.npy", "--threads", "1", SEVEN, "--json", status=1)
    assert "as a picture" in bad["error"] and good["top_k"][0]["label"] == "seven"
