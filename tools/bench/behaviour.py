"""What a call, a loop's round, a new shape and a new thread cost, what idling uses, and how processes share cores."""

import time
import timeit
from argparse import ArgumentParser
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from typing import Any

import numpy as np

import sampan
from catalogue import fetch
from support.models import graph, model, node, noise
from workloads import WORKLOADS, Run, page, phonemes, shuffled, tokens

from .shared.engines import onnxruntime_session
from .shared.measuring import fresh_processes, in_turns, median_ratio, seconds_of
from .shared.terminal import row, run_parts, table

CALLS, ROUNDS, SECONDS = 2000, 41, 3.0
LOOP_ROUNDS = 1000


def _compare(title: str, source: bytes, feeds: dict[str, Any], calls: int) -> None:
    names = {"ours": sampan.load(source), "theirs": onnxruntime_session(source), "feeds": feeds}
    timers = [timeit.Timer(call, globals=names) for call in ("ours.run(feeds)", "theirs.run(None, feeds)")]
    ours, theirs = in_turns(lambda timer: 1e6 * timer.timeit(calls) / calls, timers, ROUNDS).values()
    row(title, f"{median(ours):.2f}", f"{median(theirs):.2f}", f"{median_ratio(ours, theirs):.2f}")


def calls() -> None:
    table("One operator", "sampan, us", "ONNX Runtime, us", "Ratio")
    for kind, inputs in (("Relu", "a"), ("Add", "a b")):
        feeds = {name: noise(1, 16) for name in inputs.split()}
        _compare(kind, model([node(kind, inputs)], feeds, dynamic=False), feeds, CALLS)


# Each takes `v` to `next`, and gives `item` to be stacked. An operator is its type, its inputs and its output.
BODIES = {
    "One addition": "Add v x next",
    "A recurrent cell, stacked": "Gather rows i row; MatMul v w m; Add m row s; Tanh s next; Identity next item",
    "A slice at the counter": "Unsqueeze i zero at; Add at one end; Slice rows at end row; Add v row next",
    "A growing value": "Slice v zero one first; Tanh first row; Concat v row next",
    "An operator on NumPy": "Reshape v square m; Det m d; Mul x d next",
}


def loops() -> None:
    table(f"A Loop of {LOOP_ROUNDS:,} rounds", "sampan, us", "ONNX Runtime, us", "Ratio")
    feeds = {"n": np.array(LOOP_ROUNDS), "x": noise(1, 16), "rows": noise(LOOP_ROUNDS, 16)}
    constants = {"w": noise(16, 16), "zero": [0], "one": [1], "square": [4, 4], "go": True}
    for title, text in BODIES.items():
        nodes = [node("Identity", "c", "more")]
        for kind, *inputs, output in map(str.split, text.split(";")):
            nodes.append(node(kind, " ".join(inputs), output, **{"axis": 0} if kind == "Concat" else {}))
        stacked = " item" * ("item" in text)
        body = graph(nodes, {"i": np.array(0), "c": np.array(True), "v": feeds["x"]}, outputs="more next" + stacked)
        outputs = "y z" if stacked else "y"
        _compare(title, model([node("Loop", "n go x", outputs, body=body)], feeds, constants, outputs), feeds, 2)


def _first_and_repeat(predictor: sampan.Predictor, run: Run) -> tuple[float, float]:
    return seconds_of(predictor.run, *run), seconds_of(predictor.run, *run)


def shapes() -> None:
    table("A new shape over its repeat", "At the median", "In all")
    for name, runs in {
        "minilm.onnx": [tokens(1, length) for length in shuffled(range(5, 65))],
        "ocr_rec.onnx": [page(1, 48, width) for width in shuffled(range(96, 640, 8))],
        "piper.onnx": [phonemes(length) for length in shuffled(range(20, 120, 2))],
    }.items():
        predictor = sampan.load(fetch(name), threads=2)
        predictor.run(*runs[0])  # which also pays for the trace
        first, repeat = zip(*(_first_and_repeat(predictor, run) for run in runs[1:]), strict=True)
        row(name, f"{median_ratio(first, repeat):.2f}", f"{sum(first) / sum(repeat):.2f}")


def threads() -> None:
    predictor, run, ratios = sampan.load(fetch("minilm.onnx"), threads=2), tokens(1, 16), []
    for _ in range(ROUNDS):
        with ThreadPoolExecutor(1) as thread:
            first, repeat = thread.submit(_first_and_repeat, predictor, run).result()
        ratios.append(first / repeat)
    print(f"\nA new thread's first run of MiniLM on 16 tokens takes {median(ratios):.2f} times its repeat.")


def idle() -> None:
    predictor = sampan.load(fetch("minilm.onnx"), threads=2)
    predictor.run(*tokens(1, 64))
    start = time.process_time()
    time.sleep(SECONDS)
    print(f"\nAn idle predictor uses {(time.process_time() - start) / SECONDS:.2%} of a core.")


def _runs_a_second(workload: str, start_at: float) -> float:
    name, make_runs = WORKLOADS[workload]
    predictor, run, count = sampan.load(fetch(name), threads=2), make_runs()[0], 0
    predictor.run(*run)
    time.sleep(max(0, start_at - time.time()))
    while time.time() < start_at + SECONDS:
        predictor.run(*run)
        count += 1
    return count / SECONDS


def sharing() -> None:
    table("Two busy processes", "The slower keeps of its speed")
    for workload in ("minilm_128", "ocr_cls"):
        with fresh_processes(2) as pool:
            alone, shared = (min(pool.map(_runs_a_second, [workload] * n, [time.time() + SECONDS] * n)) for n in (1, 2))
        row(workload, f"{shared / alone:.0%}")


def main(parser: ArgumentParser) -> None:
    run_parts(parser, calls, loops, shapes, threads, idle, sharing)
