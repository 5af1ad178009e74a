"""Measures how far resident memory grows over many distinct shapes below the largest one seen."""

import argparse
import math
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import product

import numpy as np

import sampan
from bench import resident_mb
from catalogue import fetch
from workloads import Run, page, sentences, tokens

SHAPES = 5000

# For each model: the sizes, smallest first, and the run for one of them.
SWEEPS: dict[str, tuple[list[tuple[int, ...]], Callable[..., Run]]] = {
    "minilm.onnx": (sorted(product(range(1, 800), range(1, 513)), key=math.prod)[: SHAPES + 1], tokens),
    "ocr_cls.onnx": (sorted(product(range(1, 9), [48], range(32, 1400)), key=math.prod), page),
    "ocr_rec.onnx": (sorted(product(range(1, 33), [48], range(16, 1400)), key=math.prod), page),
    "lac": ([(count,) for count in range(1, SHAPES + 2)], lambda count: sentences(count, "words", longest=2)),
}


def growth(model: str) -> str:
    """The peak is taken over all later runs, since the arena also shrinks between them."""
    sizes, make_run = SWEEPS[model]
    predictor = sampan.load(fetch(model), threads=2)
    predictor.run(*make_run(*sizes[SHAPES]))
    start = highest = resident_mb("VmRSS")
    for index in np.random.default_rng(0).permutation(SHAPES):
        predictor.run(*make_run(*sizes[index]))
        highest = max(highest, resident_mb("VmRSS"))
    return f"| {model} | {list(sizes[SHAPES])} | {highest - start:.1f} | {predictor.stats()['plans']['traces']} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(SWEEPS))
    print("| Model | Largest sizes | Growth, MB | Traces |\n|---|---|--:|--:|")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for row in pool.map(growth, parser.parse_args().models):
            print(row, flush=True)


if __name__ == "__main__":
    main()
