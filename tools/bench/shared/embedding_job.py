"""What the benchmarks of `sampan batch` and `sampan serve` share: MiniLM's deployment, and sentences for it."""

import json
import os
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import hf_hub_download

from catalogue import fetch

CORES = len(os.sched_getaffinity(0))
SAMPAN = [sys.executable, "-m", "sampan"]
PLAIN = [sys.executable, str(Path(__file__).with_name("plain_embeddings.py"))]
TOLERANCE = 1e-5  # for each value of an embedding of length 1


@contextmanager
def deployment_folder() -> Iterator[Path]:
    """With local files, so that neither side waits for the network."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.onnx").symlink_to(fetch("minilm.onnx"))
        (folder / "tokenizer.json").symlink_to(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
        (folder / "minilm.yaml").write_text(
            "model: model.onnx\n"
            "preprocess: [text: {tokenizer: tokenizer.json, max_length: 256}]\n"
            "postprocess: [embedding: {pooling: mean, normalize: true}]\n"
        )
        yield folder


def sentences(folder: Path, count: int) -> list[str]:
    """Of 3 to 60 of the tokenizer's 3,000 commonest words, in a log-normal spread around 15."""
    vocabulary = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    words = [word for word in vocabulary if len(word) > 1 and word.isalpha()][:3000]
    generator = random.Random(0)
    lengths = (min(max(round(15 * generator.lognormvariate(0, 0.5)), 3), 60) for _ in range(count))
    return [" ".join(generator.choices(words, k=length)).capitalize() + "." for length in lengths]
