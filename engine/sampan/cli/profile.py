"""Show the time, speed and share of each step of a run."""

import argparse
import json
from itertools import accumulate
from statistics import median
from typing import Any

from ..graph.shapes import show
from ..runtime.profile import StepTime
from ..suffixes import JSON
from ..writing import write_file
from .arguments import (
    add_input_arguments,
    add_model_arguments,
    add_output_argument,
    at_least,
    load_predictor,
    read_inputs,
)
from .output import print_json, print_table

WARMUP = 5  # enough for the cache tuner to settle


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_input_arguments(parser, random_by_default=True)
    parser.add_argument("--runs", type=at_least(1), default=9, help="each step's time is the median; default: 9")
    parser.add_argument("--top", type=at_least(1), metavar="N", help="only the N slowest steps")
    add_output_argument(parser, "--trace", writes=JSON, help="also write a Chrome trace")


def execute(args: argparse.Namespace) -> int:
    predictor = load_predictor(args)
    feeds, lods = read_inputs(args, predictor)
    for _ in range(WARMUP):
        predictor.run(feeds, lods)
    runs = [predictor.profile(feeds, lods) for _ in range(args.runs)]
    alike = [run for run in runs if len(run) == len(runs[-1])]  # random draws can take another branch
    steps = [times[-1]._replace(seconds=median(t.seconds for t in times)) for times in zip(*alike, strict=True)]
    total = sum(step.seconds for step in steps)
    if args.trace:
        write_file(args.trace, lambda file: file.write(json.dumps(_chrome_trace(steps)).encode()))

    shown = sorted(steps, key=lambda step: -step.seconds)[: args.top] if args.top else steps
    records, cache = [_record(step, total) for step in shown], predictor.stats()["l3"]
    if args.json:
        print_json({"total_ms": 1e3 * total, "steps": records, "l3": cache})
        return 0
    rows = [
        (
            r["node"],
            r["type"],
            r["kernel"],
            show(r["shape"]),
            f"{r['ms']:.4f}",
            _speed(r["gflops"]),
            f"{r['share']:.1%}",
        )
        for r in records
    ]
    columns = ["node", "type", "kernel", "shape", ">ms", ">GFLOP/s", ">share"]
    print_table(f"{len(steps)} steps in {1e3 * total:.3f} ms", columns, rows)
    _print_cache(cache)
    return 0


def _speed(gflops: float) -> str:
    return f"{gflops:.1f}" if gflops else ""


def _record(step: StepTime, total: float) -> dict[str, Any]:
    described = {"node": step.node, "type": step.type, "kernel": step.kernel, "shape": step.shape}
    speed = step.flops / step.seconds / 1e9 if step.seconds else 0.0
    return described | {"ms": 1e3 * step.seconds, "gflops": speed, "share": step.seconds / total if total else 0.0}


def _print_cache(cache: dict[str, Any]) -> None:
    title = f"Cache budget: {cache['size']:,} bytes, of which {cache['hot_bytes']:,} are in use"
    rows = [
        (choice["segment"], rule, f"{1e3 * seconds:.3f}", "chosen" if rule == choice["choice"] else "")
        for choice in cache["choices"]
        for rule, seconds in choice["seconds"].items()
    ]
    print_table(title, ["segment", "schedule", ">ms", " "], rows) if rows else print(title)


def _chrome_trace(steps: list[StepTime]) -> dict[str, Any]:
    starts = accumulate((step.seconds for step in steps), initial=0.0)
    events = [
        {"name": step.type, "cat": step.kernel, "ph": "X", "pid": 0, "tid": 0, "ts": 1e6 * start}
        | {"dur": 1e6 * step.seconds, "args": {"node": step.node, "shape": step.shape, "flops": step.flops}}
        for step, start in zip(steps, starts, strict=False)
    ]
    return {"traceEvents": events, "displayTimeUnit": "ms"}
