"""The files in configs/ as they stand, against the programs that their models come from."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

import sampan
from sampan.cli import main
from sampan.deploy.sources import fetch
from support import ROOT
from support.deployments import together
from support.models import oracle
from support.pages import PAGES, draw, saved, tiff

downloads = pytest.mark.downloads
TURNED = ("on its side", "on its other side", "upside down")  # RapidOCR gives their lines in another order


def example(name):
    return sampan.Deployment.from_yaml(ROOT / "configs" / name)


@pytest.fixture
def first_line(capsys, monkeypatch):
    """Runs the command that an example's first line shows."""
    monkeypatch.chdir(ROOT)

    def run(name):
        command = Path("configs", name).read_text("utf-8").splitlines()[0].partition(": sampan ")[2]
        assert main([*shlex.split(command), "--json"]) == 0
        [record] = json.loads(capsys.readouterr().out)
        return record

    return run


def test_every_example_is_tested():
    tests = (ROOT / "tests/models/test_pipelines.py").read_text("utf-8")
    others = [path.stem for path in (ROOT / "configs").glob("*.yaml") if path.name not in tests]
    assert sorted(others) == ["digits", "lac", "minilm", "ocr"]


def test_digits(first_line):
    assert first_line("digits.yaml")["top_k"][0]["label"] == "seven"


@downloads
def test_minilm(first_line):
    from tokenizers import Tokenizer

    assert np.linalg.norm(first_line("minilm.yaml")["embedding"]) == pytest.approx(1, abs=1e-6)
    texts = ["", "A boat.", "A light boat.", "Ein leichtes Boot, 一条小船 🛶", "one paddle " * 9, "far too long " * 200]
    got = [results["embedding"] for results in together(example("minilm.yaml"), texts)]

    tokenizer = Tokenizer.from_file(str(fetch("hf://Xenova/all-MiniLM-L6-v2/tokenizer.json")))
    tokenizer.enable_truncation(256)
    tokenizer.enable_padding()
    ids, mask = np.array([(tokens.ids, tokens.attention_mask) for tokens in tokenizer.encode_batch(texts)]).swapaxes(
        0, 1
    )
    model = oracle(str(fetch("hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx")))
    [states] = model({"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})
    sums = (states * mask[..., None]).sum(1)
    np.testing.assert_allclose(got, sums / np.linalg.norm(sums, axis=1, keepdims=True), atol=2e-6)


@downloads
def test_lac(first_line):
    words = [(word["text"], word["tag"]) for word in first_line("lac.yaml")["tags"]]
    assert words == [("百度", "ORG"), ("是", "v"), ("一家", "m"), ("高科技", "n"), ("公司", "n")]
    lac, texts = example("lac.yaml"), ["他昨天去了北京", "", "這是ＬＡＣ 🛶", "好", "今天天气不错。" * 30]
    results = together(lac, texts)
    assert results == [lac.run(text) for text in texts]
    assert ["".join(word["text"] for word in result["tags"]) for result in results] == texts


@downloads
def test_ocr(first_line):
    lines = [line["text"] for line in first_line("ocr.yaml")["lines"]]
    assert lines == ["A sampan is a light boat,", "moved by one paddle.", "It carries 12 crates of tea."]


@pytest.fixture(scope="module")
def readers():
    from rapidocr_onnxruntime import RapidOCR

    return example("ocr.yaml"), RapidOCR()


@downloads
@pytest.mark.parametrize("name", PAGES)
def test_ocr_reads_what_rapidocr_reads(readers, name, tmp_path):
    ours, theirs = readers
    PAGES[name]().save(tmp_path / "page.png", compress_level=1)
    got, want = ours.run(tmp_path / "page.png")["lines"], theirs(tmp_path / "page.png")[0] or []
    assert bool(want) == (name not in ("empty", "one pixel"))
    if name in TURNED:
        got, want = sorted(got, key=lambda line: line["box"]), sorted(want, key=lambda line: line[0])
    assert [line["text"] for line in got] == [text for _, text, _ in want]
    for line, (box, _, score) in zip(got, want, strict=True):
        np.testing.assert_allclose(line["box"], box, atol=0.501)
        assert line["score"] == pytest.approx(score, abs=1e-3)


@downloads
def test_ocr_turns_pages_by_their_exif_data_and_reads_palettes(readers, tmp_path):
    page = draw((740, 740), {(30, 30): "first line", (30, 90): "second line"}, paper="teal", ink="yellow")
    exif = page.getexif()
    exif[0x0112] = 3
    page.rotate(180).quantize(16).save(tmp_path / "page.png", exif=exif)
    lines = readers[0].run(tmp_path / "page.png")["lines"]
    assert [(line["text"], line["turned"]) for line in lines] == [("first line", False), ("second line", False)]


# No letter has a dot, which at the resolution of a fax runs into its stem.
CELLS = {(30 + 330 * (cell % 2), 40 + 70 * (cell // 2)): f"Number {2031 + cell}" for cell in range(4)}
SCANS = {
    "upside down": lambda page: page.rotate(180),
    "on its side": lambda page: page.rotate(90),
    "on its other side": lambda page: page.rotate(270),
    "fax": lambda page: saved(
        page.resize((740, 355)).convert("1", dither=0), "tiff", dpi=(204, 98), compression="group4"
    ),
    "14 bits": lambda page: tiff(np.asarray(page, np.uint16) * 64),
    "10 bits of colour": lambda page: tiff((np.asarray(page.convert("RGB"), np.uint16) * 4, {"photometric": "rgb"})),
    "white is zero": lambda page: tiff((65535 - np.asarray(page, np.uint16) * 257, {"photometric": "miniswhite"})),
    "dark ink": lambda page: Image.merge("LA", [page.point(lambda _: 9), page.point(lambda v: 255 - v)]).convert(
        "RGBA"
    ),
    "light ink": lambda page: Image.merge("LA", [page.point(lambda _: 255), page.point(lambda v: 255 - v)]),
    "in the corner of a poster": lambda page: ImageOps.expand(page, (0, 0, 7000, 5000), 255),
}


@downloads
@pytest.mark.parametrize("name", SCANS)
def test_ocr_reads_a_scan_in_any_form(readers, name):
    lines = readers[0].run(SCANS[name](draw((740, 740), CELLS, mode="L")))["lines"]
    assert [line["text"].replace(" ", "") for line in lines] == [text.replace(" ", "") for text in CELLS.values()]


@pytest.mark.downloads
def test_ocr_of_a_document(tmp_path):
    first, second = (draw((800, 300), {(40, 100): text}) for text in ("Invoice 2048", "Paid in full"))
    first.save(tmp_path / "d.pdf", save_all=True, append_images=[second], resolution=150)
    pages = example("ocr.yaml").run(tmp_path / "d.pdf")["pages"]
    read = [
        (page.pop("page"), [line["text"].replace(" ", "") for lines in page.values() for line in lines])
        for page in pages
    ]
    assert read == [(1, ["Invoice2048"]), (2, ["Paidinfull"])]
