"""How far resident memory grows over many distinct shapes below the largest one seen."""

import math
from argparse import ArgumentParser
from collections.abc import Callable
from itertools import product

import numpy as np

import sampan
from catalogue import fetch
from workloads import Run, page, phonemes, sentences, tokens

from .shared.measuring import fresh_processes, memory_mb
from .shared.terminal import add_names, row, table

# For each model: the sizes, smallest first, and the run for one of them.
SWEEPS: dict[str, tuple[list[tuple[int, ...]], Callable[..., Run]]] = {
    "minilm.onnx": (sorted(product(range(1, 800), range(1, 513)), key=math.prod)[:10_000], tokens),
    "ocr_cls.onnx": (sorted(product(range(1, 9), [48], range(32, 1400)), key=math.prod), page),
    "ocr_rec.onnx": (sorted(product(range(1, 33), [48], range(16, 1400)), key=math.prod), page),
    "piper.onnx": ([(length,) for length in range(2, 201)], phonemes),
    "lac": ([(count,) for count in range(1, 10_001)], lambda count: sentences(count, "words", longest=2)),
}


def growth(model: str, shapes: int) -> None:
    """The peak is taken over all later runs, since the arena also shrinks between them."""
    sizes, make_run = SWEEPS[model]
    shapes = min(shapes, len(sizes) - 1)
    predictor = sampan.load(fetch(model), threads=2)
    predictor.run(*make_run(*sizes[shapes]))
    start = highest = memory_mb("VmRSS")
    for index in np.random.default_rng(0).permutation(shapes):
        predictor.run(*make_run(*sizes[index]))
        highest = max(highest, memory_mb("VmRSS"))
    row(model, list(sizes[shapes]), f"{highest - start:.1f}", predictor.stats()["plans"]["traces"])


def main(parser: ArgumentParser) -> None:
    add_names(parser, "models", SWEEPS)
    parser.add_argument("--shapes", type=int, default=5000, choices=range(1, 10_000), metavar="COUNT")
    args = parser.parse_args()
    table("Model", "Largest sizes", "Growth, MB", "Traces")
    for model in args.models:
        with fresh_processes() as pool:
            pool.submit(growth, model, args.shapes).result()
