"""Deployment files, with the items that they are run on. No case can download anything."""

import atexit
import io
import os
import random
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import imagecodecs
import numpy as np
import yaml

import sampan
from support.deployments import MODELS, deployer
from support.models import model, node
from support.pages import draw, saved, tiff

from . import values
from .cases import MEMORY_LIMIT, TIMEOUT

SEEDS = """
- model: mödel.onnx
  l3_size: 16MB
  l3_autotune: true
  warmup: [[1, 1, 8, 8]]
  preprocess: [image: {size: [8, 8], color: gray, fit: crop, keep: 0.9, resample: bicubic, mean: 0.1, std: [2]}]
  postprocess: [top_k: {k: 3, softmax: true, labels: digits.txt}, softmax]
- model: same.onnx
  optimize: false
  seed: 3
  preprocess: [image: {size: 9, fit: letterbox, bars: 7, layout: nhwc, scale: 1, mean: [1, 2, 3], range: [0, 9]}]
  postprocess: [embedding: {pooling: max, normalize: true}]
- model: tokens.onnx
  outputs: [y]
  warmup: [{input_ids: {shape: [1, 4], lod: [[0, 1]]}}]
  preprocess: [text: {tokenizer: tokenizer.json, max_length: 16, prefix: "query: "}]
  postprocess: [embedding: {pooling: mean}, tags: {labels: [O, B-A, I-A, B-B], group: true}]
- model: tokens.onnx
  preprocess: [text: {tokenizer: tokenizer.json, window: 8}]
  postprocess: [embedding: {pooling: first}, tags, ctc: {characters: [a, b, c]}]
- models:
    words: {model: tokens.onnx, preprocess: [text: {tokenizer: tokenizer.json, window: 6}]}
    states: {model: same.onnx, after: words, preprocess: [arrays: {name: y}]}
- model: same.onnx
  run_alone: true
  preprocess: [arrays: {name: x, add_batch: true}]
  postprocess: [ctc: {characters: [a, b, c]}]
- model: words.onnx
  preprocess: [characters: {vocabulary: [a, b, OOV], unknown: OOV}]
  postprocess: [tags]
- models:
    boxes:
      model: page.onnx
      preprocess: [page: {max_side: 64, min_side: 32, tiles: true}]
      postprocess: [text_boxes: {threshold: 0.3}]
    lines:
      model: same.onnx
      after: boxes
      preprocess: [text_line: {height: 8, width: 24}]
- {model: "hf://owner/repository/model.onnx", postprocess: [upright: {threshold: 0.9}]}
- {model: "pypi://package==1.0/model.onnx"}
"""
SYNTAX = ["&a ", "*a", "<<: ", "!!python/name:os.system ", "!!binary ", "!!set ", "? ", "---\n", "\t", ": ", "[", "{"]
# Every way to the network ends in one of these. Sockets are barred too, in case another is added.
FETCHERS = ["loaders.files.download_from_hub", "deploy.sources.download_from_hub", "deploy.sources._download_package"]


@cache
def _folder() -> Path:
    folder, owner = Path(tempfile.mkdtemp()), os.getpid()
    atexit.register(lambda: os.getpid() == owner and shutil.rmtree(folder))
    deployer(folder)
    (folder / "words.onnx").write_bytes(model([node("Identity", "x")], {"x": ("int64", ["rows", 1])}))
    brightest = node("ReduceMax", "x channels")
    (folder / "page.onnx").write_bytes(model([brightest], {"x": ("float32", None)}, {"channels": np.array([1])}))
    return folder


def _pictures() -> list[bytes]:
    """One for each way through the readers of pages and of deep levels."""
    page = draw((150, 90), {(4, 4): "a boat"}, 20, mode="L")
    levels, exif = np.asarray(page, np.uint16), page.getexif()
    exif[0x0112] = 6
    colours = np.dstack([levels * 4] * 3 + [levels * 257])
    return [
        (MODELS / "seven.png").read_bytes(),
        saved(page, "jpeg", exif=exif),
        saved(page, "gif", save_all=True, append_images=[page.rotate(180)], transparency=255),
        saved(
            page.convert("1"),
            "tiff",
            save_all=True,
            append_images=[page.convert("1")],
            compression="group4",
            dpi=(204, 98),
        ),
        imagecodecs.png_encode(colours),
        tiff((colours[:9, :9], {"photometric": "rgb", "compression": "lzw"}), (levels[:4, :4], {"subfiletype": 1})),
        tiff((np.float32(levels[:9, :9] / 255), {"photometric": "miniswhite", "tile": (16, 16)}), np.int16([[1, 2]])),
    ]


def _damaged(rng: random.Random, item: Any) -> Any:
    if isinstance(item, dict):
        return {key: values.damaged(rng, text) for key, text in item.items()}
    return values.damaged(rng, item)


class DeploymentCase(NamedTuple):
    text: bytes
    items: dict[str, Any]  # by what a deployment takes

    def attempt(self) -> Iterator[str]:
        (path := _folder() / "fuzzed.yaml").write_bytes(self.text)
        with ExitStack() as offline:
            for fetcher in FETCHERS:
                offline.enter_context(mock.patch(f"sampan.{fetcher}", side_effect=sampan.ConfigError("It is offline.")))
            offline.enter_context(
                mock.patch("socket.socket", side_effect=SystemExit("a case has reached for the network"))
            )
            deployment = sampan.Deployment.from_yaml(path, threads=1, memory_limit=MEMORY_LIMIT)
            yield "loaded"
            deployment.limit_runs(TIMEOUT)
            deployment.run(self.items[deployment.takes])
            yield "ran"


class DeploymentTarget:
    def __init__(self) -> None:
        _folder()
        self.seeds = yaml.safe_load(SEEDS)
        self.entries = [(key, parent[key]) for parent, key in values.places(self.seeds) if isinstance(key, str)]
        self.words = sorted({text for entry in self.entries for text in entry if isinstance(text, str)})
        archive = io.BytesIO()
        np.savez(archive, x=np.eye(4, dtype=np.float32), **{"x:lod:0": [0, 1, 4]})
        self.items = {
            "picture": _pictures(),
            "text": [
                b"a light boat",
                b"a light boat: new york " * 9,
                {"text": b"a boat", "text_pair": b"new york " * 9},
            ],
            "arrays": [archive.getvalue()],
        }

    def __call__(self, rng: random.Random) -> DeploymentCase:
        document = deepcopy(rng.choices(self.seeds, [6] * (len(self.seeds) - 2) + [1, 1])[0])
        ways = rng.choices(["tree", "graft", "syntax", "bytes", "item"], [8, 3, 2, 2, 2], k=rng.choice([1, 1, 2, 3]))
        for _ in range(ways.count("graft")):
            mappings = [parent for parent, _ in values.places(document) if isinstance(parent, dict)]
            rng.choice(mappings).update([deepcopy(rng.choice(self.entries))])
        for _ in range(ways.count("tree")):
            values.change_tree(rng, document, self.words)
        text = yaml.safe_dump(document, default_flow_style=rng.choice([None, False])).encode()
        for _ in range(ways.count("syntax")):
            at = rng.choice([at + 1 for at, byte in enumerate(text) if byte in b" \n"])
            text = text[:at] + rng.choice(SYNTAX).encode() + text[at:]
        items = {kind: rng.choice(choices) for kind, choices in self.items.items()}
        items = {kind: _damaged(rng, item) for kind, item in items.items()} if "item" in ways else items
        return DeploymentCase(values.damaged(rng, text) if "bytes" in ways else text, items)
