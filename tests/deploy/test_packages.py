"""Python packages as a source of steps, and of models."""

import hashlib
import io
import subprocess
import sys
import tarfile
import zipfile

import numpy as np
import pytest

import sampan
from support.deployments import MODELS, STATES
from support.pages import tiff

STEPS = """
from pathlib import Path

import numpy as np


class Replace:
    takes = "text"

    def __init__(self, old: str, new: Path):
        self.old, self.new = old, new.read_text()

    def __call__(self, text):
        return text.replace(self.old, self.new)


class Numbers:
    takes = "text"

    def __call__(self, text):
        return {"x": np.float32(text.split())}


class Mirror:
    takes = "picture"

    def __call__(self, picture):
        return picture.transpose(0)


def total(times: int = 1):
    assert times, "times must not be 0"
    return lambda outputs: float(outputs["y"].sum()) * times
"""
ENTRY_POINTS = """[sampan.preprocess]
acme.replace = acme_steps:Replace
acme.numbers = acme_steps:Numbers
acme.mirror = acme_steps:Mirror
acme.untyped = acme_steps:total
[sampan.postprocess]
acme.total = acme_steps:total
acme.broken = acme_steps:gone
"""
TEXT = """model: same.onnx
preprocess:
  - acme.replace: {old: ten, new: ten.txt}
  - acme.numbers
postprocess:
  - acme.total: {times: "2"}
"""


def wheel(folder, files):
    about = {
        "METADATA": "Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": ENTRY_POINTS,
        "RECORD": "",
    }
    with zipfile.ZipFile(path := folder / "acme-1.0-py3-none-any.whl", "w") as archive:
        for name, content in (files | {f"acme-1.0.dist-info/{name}": text for name, text in about.items()}).items():
            archive.writestr(name, content)
    return path


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--target", folder / "packages"]
    subprocess.run([*install, wheel(folder, {"acme_steps.py": STEPS})], check=True, capture_output=True)
    return folder / "packages"


@pytest.fixture
def with_steps(deploy, site, monkeypatch):
    monkeypatch.syspath_prepend(site)
    return lambda text: deploy(text, files={"ten.txt": "10"})


def test_steps_of_an_installed_package(with_steps):
    deployment = with_steps(TEXT)
    assert deployment.run("1 ten") == {"acme.total": 22}
    with pytest.raises(sampan.InputError, match="The step 'acme.numbers' failed: ValueError"):
        deployment.run("eleven")


@pytest.mark.parametrize(
    ("step", "samples"),
    [
        ("image: {range: [-1000, 2000], ", np.int16([[0, 2000]])),
        ("image: {range: [0, 3000], ", np.uint16([[1000, 3000]])),
        ("text_line: {height: 1, min_width: 1, ", np.uint16([[341, 1023]])),
    ],
)
def test_a_packages_step_gets_a_deep_picture_as_the_next_step_would(with_steps, step, samples):
    text = f"model: same.onnx\npreprocess: [acme.mirror, {step}color: gray, scale: 1, mean: 0, std: 1}}]"
    assert with_steps(text).run(tiff(samples))["y"].ravel().tolist() == [255, 85]


def test_a_packages_steps_with_long_texts_and_pairs(with_steps):
    text = TEXT.replace("same", "tokens").replace("acme.numbers", "text: {tokenizer: tokenizer.json, window: 12}")
    deployment = with_steps(text.replace("old: ten", "old: york"))
    total = deployment.run("a " * 40 + "boat")["acme.total"]
    assert total == pytest.approx(2 * STATES[[2, *[4] * 40, 6, 3]].sum(), rel=1e-5)
    total = deployment.run({"text": "york", "text_pair": "new york"})["acme.total"]
    assert total == pytest.approx(2 * STATES[[2, 1, 3, 7, 1, 3]].sum(), rel=1e-5)
    with pytest.raises(sampan.InputError, match="'acme.numbers' reads one text, so the item cannot have a text_pair"):
        with_steps(TEXT).run({"text": "1", "text_pair": "2"})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("times", "time", "d.yaml:6: there is no key 'time'. Did you mean 'times'"),
        ('"2"', "two", "d.yaml:6: times: must be a valid integer"),
        ('"2"', "0", "d.yaml:6: cannot set up the step 'acme.total': AssertionError: times must not be 0"),
        ("old: ten, ", "", "d.yaml:3: the key 'old' is missing"),
        ("acme.total", "acme.totl", "d.yaml:6: .*Did you mean 'acme.total'"),
        ("acme.total", "acme.broken", "d.yaml:6: cannot load the step 'acme.broken' from acme_steps:gone"),
        ("acme.numbers", "acme.untyped", "d.yaml:4: .*needs the attribute takes"),
        ("acme.numbers", "os:getpid", "d.yaml:4: there is no preprocess step 'os:getpid'"),
    ],
)
def test_mistakes_in_a_packages_steps(with_steps, old, new, message):
    with pytest.raises(sampan.ConfigError, match=message):
        with_steps(TEXT.replace(old, new))


@pytest.fixture
def index(tmp_path, monkeypatch):
    """A package index in a folder, with a model in a wheel and its labels in a source package."""
    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "index").as_uri())
    monkeypatch.setenv("SAMPAN_MODELS", str(tmp_path / "cache"))
    (folder := tmp_path / "index/acme").mkdir(parents=True)
    wheel(folder, {"acme/digits.onnx": (MODELS / "digits.onnx").read_bytes()})
    script = f"open({str(tmp_path / 'ran')!r}, 'w')".encode()
    with tarfile.open(folder / "acme-2.0.tar.gz", "w:gz") as archive:
        for name, content in {"setup.py": script, "digits.txt": (MODELS / "digits.txt").read_bytes()}.items():
            (member := tarfile.TarInfo(f"acme-2.0/{name}")).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    links = [f"{file.name}#sha256={hashlib.sha256(file.read_bytes()).hexdigest()}" for file in folder.iterdir()]
    (folder / "index.html").write_text("".join(f'<a href="{link}">file</a>' for link in links))
    return folder


PUBLISHED = "model: pypi://acme==1.0/acme/digits.onnx\npostprocess: [top_k: {labels: 'PyPI://acme==2.0/digits.txt'}]"


def test_files_in_packages_are_fetched_once_and_no_code_runs(deploy, index, tmp_path, capsys):
    blank = np.zeros((1, 1, 8, 8))
    want = deploy("model: mödel.onnx\npostprocess: [top_k: {labels: digits.txt}]").run(blank)
    assert deploy(PUBLISHED).run(blank) == want
    assert capsys.readouterr().err.startswith("Fetching acme==1.0 into") and not (tmp_path / "ran").exists()
    (index / "index.html").unlink()
    assert deploy(PUBLISHED).run(blank) == want


def test_a_missing_or_damaged_package(deploy, index, tmp_path):
    with pytest.raises(sampan.ConfigError, match="d.yaml:1: Cannot fetch acme==3: .*no such release"):
        deploy("model: pypi://acme==3/model.onnx")
    wheel(index, {"acme/digits.onnx": "changed"})
    with pytest.raises(sampan.ConfigError, match="d.yaml:1: Cannot fetch acme==1.0: .*[Hh]ash"):
        deploy(PUBLISHED)
    assert not list((tmp_path / "cache/archives").iterdir())
