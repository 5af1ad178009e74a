"""Measures what a new shape costs, what an idle predictor uses, and how two busy processes share the cores."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import median

import sampan
from catalogue import fetch
from workloads import WORKLOADS, Run, page, phonemes, shuffled, tokens

SECONDS = 3.0


def seconds_of(predictor: sampan.Predictor, run: Run) -> float:
    start = time.perf_counter()
    predictor.run(run.feeds)
    return time.perf_counter() - start


def new_shapes(model: str, runs: list[Run]) -> str:
    """Each shape's first run against the one right after it. The first shape of all also pays for the trace."""
    predictor = sampan.load(fetch(model), threads=2)
    seconds_of(predictor, runs[0])
    pairs = [(seconds_of(predictor, run), seconds_of(predictor, run)) for run in runs[1:]]
    first, repeat = map(sum, zip(*pairs, strict=True))
    return f"{median(a / b for a, b in pairs):.2f} times its repeat at the median, {first / repeat:.2f} in all"


def idle_share() -> float:
    predictor = sampan.load(fetch("minilm.onnx"), threads=2)
    predictor.run(tokens(1, 64).feeds)
    start = time.process_time()
    time.sleep(SECONDS)
    return (time.process_time() - start) / SECONDS


def runs_a_second(workload: str, start_at: float) -> float:
    model, make_runs = WORKLOADS[workload]
    predictor, run, count = sampan.load(fetch(model), threads=2), make_runs()[0], 0
    predictor.run(run.feeds)
    time.sleep(max(0, start_at - time.time()))
    while time.time() < start_at + SECONDS:
        predictor.run(run.feeds)
        count += 1
    return count / SECONDS


def shared_speed(workload: str) -> float:
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        [alone] = pool.map(runs_a_second, [workload], [time.time() + SECONDS])
        return min(pool.map(runs_a_second, [workload] * 2, [time.time() + SECONDS] * 2)) / alone


def main() -> None:
    for model, runs in {
        "minilm.onnx": [tokens(1, length) for length in shuffled(range(5, 65))],
        "ocr_rec.onnx": [page(1, 48, width) for width in shuffled(range(96, 640, 8))],
        "piper.onnx": [phonemes(length) for length in shuffled(range(20, 120, 2))],
    }.items():
        print(f"{model}: a new shape takes {new_shapes(model, runs)}")
    print(f"An idle predictor uses {idle_share():.2%} of a core")
    for workload in ("minilm_128", "ocr_cls"):
        print(f"{workload}: two busy processes each keep at least {shared_speed(workload):.0%} of their speed")


if __name__ == "__main__":
    main()
