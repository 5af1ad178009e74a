"""Measures what the cache budget and its tuner gain, with predictors that take turns in one process."""

import argparse
from typing import Any

import sampan
from catalogue import fetch
from turns import time_ratio
from workloads import WORKLOADS

BUDGETS = {"Too small: 1 MB": "1MB", "Too large: 128 MB": "128MB"}


def gain(workload: str, seconds: float, over: dict[str, Any], **options: Any) -> str:
    """A star says that the tuner has left the fixed rule."""
    model, make_runs = WORKLOADS[workload]
    pair = [sampan.load(fetch(model), threads=2, **options | extra) for extra in (over, {})]
    ratio = time_ratio(pair, make_runs(), seconds)
    tuned = any(report["choice"] != next(iter(report["seconds"])) for report in pair[1].stats()["l3"]["choices"])
    return f"{ratio:.2f}{'*' * tuned}"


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
