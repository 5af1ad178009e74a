"""Parquet in, and CSV, Parquet and .npy out."""

import csv
import json

import numpy as np
import pyarrow as arrow
import pytest
from pyarrow import parquet

from sampan.cli import main
from support.deployments import MODELS

TEXT = "model: tokens.onnx\npreprocess: [text: {tokenizer: tokenizer.json}]\npostprocess: [embedding]"
TEXTS = ["a boat", None, " =1+1; new york", "york"]


@pytest.fixture
def job(deploy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    deployment = deploy(TEXT)
    parquet.write_table(arrow.table({"ID": [7, 8, 9, 10], "Text": TEXTS}), "in.parquet")

    def run(output, *flags, source="in.parquet"):
        return main(["batch", "d.yaml", source, "-o", output, *flags])

    run.vectors = np.array([deployment.run(text or "a")["embedding"] * (1 if text else np.nan) for text in TEXTS])
    return run


def test_a_failure_keeps_its_row_in_each_format(job):
    assert [job(name) for name in ("v.npy", "v.parquet", "v.CSV")] == [1, 1, 1]
    assert np.load("v.npy").dtype == np.float32
    np.testing.assert_allclose(np.load("v.npy"), job.vectors, atol=1e-6)
    table = parquet.read_table("v.parquet")
    assert table.column_names == ["input", "line", "id", "embedding", "error"] and table["id"].to_pylist() == [
        7,
        8,
        9,
        10,
    ]
    assert (table["input"].to_pylist(), table["error"].null_count) == (TEXTS, 3)
    np.testing.assert_allclose(table["embedding"][3].as_py(), job.vectors[3], atol=1e-6)
    with open("v.CSV", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["input"] for row in rows] == ["a boat", "", "'" + TEXTS[2], "york"] and "empty" in rows[1]["error"]
    np.testing.assert_allclose(json.loads(rows[2]["embedding"]), job.vectors[2], atol=1e-6)


@pytest.mark.parametrize("name", ["v.npy", "v.parquet", "v.csv"])
def test_resuming(job, name, tmp_path, capsys):
    job(name, "--window", "1")
    whole, journal = (tmp_path / name).read_bytes(), tmp_path / f".{name}.jsonl"
    (tmp_path / name).unlink()
    journal.write_bytes(journal.read_bytes()[:-20])
    assert job(name) == 1 and "--resume" in capsys.readouterr().err and not (tmp_path / name).exists()
    job(name, "--resume", "--json")
    assert json.loads(capsys.readouterr().out)["resumed"] == 3 and (tmp_path / name).read_bytes() == whole
    journal.unlink()
    assert job(name, "--resume") == 1 and "journal" in capsys.readouterr().err


def test_what_cannot_be_done_is_named_and_costs_nothing(job, deploy, tmp_path, capsys):
    before = (tmp_path / "in.parquet").read_bytes()
    assert job("in.parquet", "--overwrite") == 1 and (tmp_path / "in.parquet").read_bytes() == before
    assert job("v.csv", "--field", "body") == 1 and "no column 'body'" in capsys.readouterr().err
    (tmp_path / "bad.parquet").write_bytes(before[:50])
    assert job("v.csv", source="bad.parquet") == 1 and "'bad.parquet' as Parquet" in capsys.readouterr().err
    deploy(TEXT.replace("[embedding]", "[embedding, embedding]"))
    assert job("v.npy") == 1 and "one array of numbers" in capsys.readouterr().err


def test_pictures_in_parquet_and_classes_in_columns(job, deploy):
    deploy("model: mödel.onnx\npreprocess: [image: {size: 8, color: gray}]\npostprocess: [top_k: {k: 2}]")
    parquet.write_table(
        arrow.table({"image": [{"bytes": (MODELS / "seven.png").read_bytes(), "path": None}]}), "in.parquet"
    )
    assert job("v.csv") == 0
    with open("v.csv", encoding="utf-8-sig", newline="") as file:
        assert [row["top_k.1.label"] for row in csv.DictReader(file)] == ["7"]
