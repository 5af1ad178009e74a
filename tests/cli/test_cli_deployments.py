"""`sampan run` on deployment files."""

import json

import numpy as np
import pytest

from sampan.cli import main
from support.deployments import MODELS
from support.models import model, node

TAGS = (
    "model: m.onnx\npreprocess: [characters: {vocabulary: [a, b, ' ', \"\\e\"]}]\npostprocess: [tags: {labels: l.txt}]"
)
TAG_FILES = {"m.onnx": model([node("Identity", "x")], {"x": ("int64", [None, 1])}), "l.txt": "A\nB\x9b2J\ngap\nescape"}


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*arguments, command="run", status=0):
        assert main([command, "d.yaml", *arguments]) == status
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in arguments else out + err

    return call


def test_texts_and_files_of_texts(deploy, run):
    deploy(
        TAGS,
        files=TAG_FILES
        | {"empty.txt": "\n", "lines.txt": "\ufeffa b\r\n\r\nzz\r\nb\r\n", "wide.txt": "a".encode("utf-16")},
    )
    records = run("ab", "lines.txt", "wide.txt", "--json", status=1)
    assert [(record["input"], len(record.get("tags", ()))) for record in records] == [
        ("ab", 2),
        ("a b", 3),
        ("zz", 0),
        ("b", 1),
        ("wide.txt", 0),
    ]
    assert "no character 'z'" in records[2]["error"] and "must be saved as UTF-8" in records[4]["error"]
    assert run("a").split() == ["a", "text", "tag", "start", "end", "a", "A", "0", "1"]
    assert run("az", status=1).startswith("InputError: 'az': The vocabulary")
    assert "'empty.txt' has no text" in run("empty.txt", status=1)
    assert "no character 'é'" in run("\udcc3\udca9", status=1)
    assert "nothing found" in run("")


def test_tables_and_json_lines_are_read_as_a_batch_job_reads_them(deploy, run):
    files = {"t.CSV": '\ufeffid;Text;other\r\n1;"a b";b\r\n;;\r\n2;b;a\r\n', "t.jsonl": '{"text": "a b"}\n"b"'}
    deploy(TAGS, files=TAG_FILES | files | {"wide.txt": "a b\nb".encode("utf-16"), "bad.jsonl": '"a"\n5'})
    for arguments in (["t.CSV"], ["t.jsonl"], ["wide.txt", "--encoding", "utf-16"]):
        assert run(*arguments, "--json") == run("a b", "b", "--json")
    assert run("t.CSV", "--field", "other", "--json") == run("b", "a", "--json")
    assert "'bad.jsonl:2': The item must be a string" in run("bad.jsonl", status=1)
    assert "are for files of texts" in run("--field", "other", "--random", status=1)


def test_text_from_files_cannot_steer_the_terminal(deploy, run):
    deploy(TAGS, files=TAG_FILES | {"lines.txt": "b\x1b\n\x07"})
    text = run("lines.txt", status=1)
    assert all(character.isprintable() for character in text.replace("\n", ""))
    assert "b\\x1b" in text and "B\\x9b2J" in text and "\\x07" in text


def test_array_files_as_inputs(deploy, run):
    deploy("model: same.onnx\npostprocess: [softmax]")
    np.save("a.npy", np.float32([0, 0]))
    np.save("b.npy", np.float32([np.nan]))
    assert [record["softmax"] for record in run("a.npy", "b.npy", "--json")] == [[0.5, 0.5], ["NaN"]]
    assert "0.5 0.5" in run("a.npy") and run("--input", "a.npy", "--json") == {"softmax": [0.5, 0.5]}


def test_several_models(deploy, run):
    one = "{model: mödel.onnx, preprocess: [image: {size: 8, color: gray}], postprocess: [top_k: {labels: digits.txt}]}"
    deploy(f"models: {{left: {one}, right: {one}}}")
    text = run(str(MODELS / "seven.png"))
    assert "seven.png: left" in text and "seven.png: right" in text
    assert list(run(str(MODELS / "seven.png"), "--only", "right", "--json")[0]) == ["input", "right"]
    assert "Name one with --only" in run(command="inspect", status=1)
    assert "logits" in run("--only", "left", command="inspect")
