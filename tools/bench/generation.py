"""Greedy generation beside onnxruntime-genai: tokens a second, peak memory, and the share of memory bandwidth.

Each figure is the best of three generations in a fresh process, and then the median over the rounds, in which the
engines take turns. Prefill lasts until the first new token, and decoding makes the next 64. The share counts the bytes
that a token must read, which are the file's weights but for the embedding table, and the cache. It sets them against
the speed at which as many threads read an array that no cache holds.
"""

import json
import math
import time
from argparse import ArgumentParser
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from catalogue import fetch

from .shared.measuring import fresh_processes, in_turns, median_ratio, memory_mb, seconds_of
from .shared.terminal import add_names, row, table

MODELS = ["smollm_int4", "smollm_fp32"]
DECODED = 64
SENTENCE = "The river boats carry fish, rice and people between the villages of the delta. "
Generator = Callable[[list[int]], Iterable[int]]


class Figures(NamedTuple):
    prefill: float
    decode: float
    peak: float


def load_sampan(folder: Path, threads: int) -> Generator:
    import sampan

    return partial(sampan.generate, sampan.load(folder / "model.onnx", threads=threads), max_new_tokens=DECODED + 1)


def load_genai(folder: Path, threads: int) -> Generator:
    import onnxruntime_genai as genai

    genai.disable_telemetry_events()
    config = genai.Config(str(folder))
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}}))
    model = genai.Model(config)

    def generate(ids: list[int]) -> Iterable[int]:
        settings, length = genai.GeneratorParams(model), len(ids) + DECODED + 1
        settings.set_search_options(min_length=length, max_length=length)
        generator = genai.Generator(model, settings)
        generator.append_tokens(ids)
        while not generator.is_done():
            generator.generate_next_token()
            yield generator.get_next_tokens()[0]

    return generate


ENGINES = {"sampan": load_sampan, "onnxruntime-genai": load_genai}


def measure(engine: str, folder: Path, ids: list[int], threads: int) -> Figures:
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, generate, prefill, decode = memory_mb("VmRSS"), ENGINES[engine](folder, threads), 0.0, 0.0
    for _ in range(3):
        start = time.perf_counter()
        times = [time.perf_counter() for _ in generate(ids)]
        prefill = max(prefill, len(ids) / (times[0] - start))
        decode = max(decode, (len(times) - 1) / (times[-1] - times[0]))
    return Figures(prefill, decode, memory_mb("VmHWM") - before)


def measure_apart(folder: Path, ids: list[int], threads: int, engine: str) -> Figures:
    with fresh_processes() as pool:
        return pool.submit(measure, engine, folder, ids, threads).result()


def memory_bandwidth(threads: int) -> float:
    """In bytes a second."""
    parts = np.ones((threads, (1 << 28) // threads), np.float32)
    with ThreadPoolExecutor(threads) as pool:
        return parts.nbytes / min(seconds_of(lambda: list(pool.map(np.max, parts))) for _ in range(8))


def bytes_for_a_token(folder: Path, cached: float) -> float:
    import onnx

    graph = onnx.load(folder / "model.onnx", load_external_data=False).graph
    products = {name for node in graph.node if node.op_type.startswith("MatMul") for name in node.input[1:]}
    transposed = {node.input[0] for node in graph.node if node.op_type == "Transpose" and node.output[0] in products}
    weights = [tensor for tensor in graph.initializer if tensor.name in products | transposed]
    sizes = [math.prod(t.dims) * onnx.helper.tensor_dtype_to_np_dtype(t.data_type).itemsize for t in weights]
    decoder = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
    cache = 2 * 4 * math.prod(decoder[key] for key in ("num_hidden_layers", "num_key_value_heads", "head_size"))
    return sum(sizes) + cache * cached


def prompt(folder: Path, length: int) -> list[int]:
    from tokenizers import Tokenizer

    text = "".join(f"{number}. {SENTENCE}" for number in range(length // 10 + 1))
    return Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids[:length]


def main(parser: ArgumentParser) -> None:
    add_names(parser, "models", MODELS)
    parser.add_argument("--prompts", type=int, nargs="+", default=[128, 1024], help="their lengths in tokens")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    folders, bandwidth = {name: fetch(name) for name in args.models}, memory_bandwidth(args.threads)
    print(f"Memory gives {bandwidth / 1e9:.1f} GB/s. Each pair of figures is {' / '.join(ENGINES)}.")
    table("Model", "Prompt", "Prefill", "Speed-up", "Decode", "Speed-up", "Share of bandwidth", "Peak MB")
    for name, folder in folders.items():
        for length in args.prompts:
            measured = in_turns(
                partial(measure_apart, folder, prompt(folder, length), args.threads), ENGINES, args.rounds
            )
            # For each figure, both engines' values in each round.
            prefill, decode, peak = zip(*[zip(*rounds, strict=True) for rounds in measured.values()], strict=True)
            cells = []
            for speeds in (prefill, decode):
                cells += [" / ".join(f"{median(side):.0f}" for side in speeds), f"**{median_ratio(*speeds):.2f}**"]
            share = bytes_for_a_token(folder, length + DECODED / 2) / bandwidth
            cells.append(" / ".join(f"{median(side) * share:.0%}" for side in decode))
            row(name, length, *cells, " / ".join(f"{median(side):.0f}" for side in peak))
