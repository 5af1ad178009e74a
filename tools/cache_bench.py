"""Measures what the cache budget and its tuner gain, with predictors that take turns in one process."""

import argparse
import time
from statistics import median
from typing import Any

import sampan
from catalogue import fetch
from workloads import WORKLOADS, Run

SETTLING_RUNS = 5
LEAST_ROUNDS = 12
BUDGETS = {"Too small: 1 MB": "1MB", "Too large: 128 MB": "128MB"}


def seconds_of(predictor: sampan.Predictor, runs: list[Run]) -> float:
    start = time.perf_counter()
    for run in runs:
        predictor.run(*run)
    return time.perf_counter() - start


def gain(workload: str, seconds: float, over: dict[str, Any], **options: Any) -> str:
    """The median over rounds in alternating order. A star says that the tuner has left the fixed rule."""
    model, make_runs = WORKLOADS[workload]
    runs = make_runs()
    pair = [sampan.load(fetch(model), threads=2, **options | extra) for extra in (over, {})]
    for predictor in pair * SETTLING_RUNS:
        seconds_of(predictor, runs)
    ratios: list[float] = []
    end = time.perf_counter() + seconds
    while len(ratios) < LEAST_ROUNDS or time.perf_counter() < end:
        times = {side: seconds_of(pair[side], runs) for side in ((0, 1), (1, 0))[len(ratios) % 2]}
        ratios.append(times[0] / times[1])
    tuned = any(report["choice"] != next(iter(report["seconds"])) for report in pair[1].stats()["l3"]["choices"])
    return f"{median(ratios):.2f}{'*' * tuned}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--seconds", type=float, default=4, help="for each figure")
    args = parser.parse_args()
    print("| Workload | Default over `l3_size=0` | Autotune on over off |", " | ".join(BUDGETS), "|")
    print("|---" + "|--:" * (2 + len(BUDGETS)) + "|")
    for workload in args.workloads:
        cells = [gain(workload, args.seconds, {"l3_size": 0})]
        cells += [
            gain(workload, args.seconds, {"l3_autotune": False}, l3_size=size) for size in (None, *BUDGETS.values())
        ]
        print(f"| {workload} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
