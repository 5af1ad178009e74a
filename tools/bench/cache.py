"""What the cache budget and its tuner gain. A star says that the tuner has left the fixed rule."""

from argparse import ArgumentParser
from typing import Any

import sampan
from catalogue import fetch
from workloads import WORKLOADS

from .shared.measuring import time_ratio
from .shared.terminal import add_names, row, table

MOST_TUNING_PASSES = 300
# The options of the side that is measured, and what the other side changes in them.
COLUMNS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "Default over `l3_size=0`": ({}, {"l3_size": 0}),
    "Autotune on over off": ({}, {"l3_autotune": False}),
    "Too small: 1 MB": ({"l3_size": "1MB"}, {"l3_autotune": False}),
    "Too large: 128 MB": ({"l3_size": "128MB"}, {"l3_autotune": False}),
}


def gain(workload: str, seconds: float, options: dict[str, Any], changes: dict[str, Any]) -> str:
    model, make_runs = WORKLOADS[workload]
    other, measured = (sampan.load(fetch(model), threads=2, **chosen) for chosen in (options | changes, options))
    runs = make_runs()
    for _ in range(MOST_TUNING_PASSES):
        for run in runs:
            measured.run(*run)
        if (reports := measured.stats()["l3"]["choices"]) and all(report["settled"] for report in reports):
            break
    ratio = time_ratio(other, measured, runs, seconds)
    tuned = any(report["choice"] != next(iter(report["seconds"])) for report in measured.stats()["l3"]["choices"])
    return f"{ratio:.2f}{'*' * tuned}"


def main(parser: ArgumentParser) -> None:
    add_names(parser, "workloads", WORKLOADS)
    parser.add_argument("--seconds", type=float, default=4, help="for each figure")
    parser.add_argument("--tuner", action="store_true", help="only autotune on over off")
    args = parser.parse_args()
    columns = {name: sides for name, sides in COLUMNS.items() if "Autotune" in name or not args.tuner}
    table("Workload", *columns)
    for workload in args.workloads:
        row(workload, *(gain(workload, args.seconds, *sides) for sides in columns.values()))
