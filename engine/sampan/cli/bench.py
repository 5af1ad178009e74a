"""Time a model's runs."""

import argparse
import sys
import time

import numpy as np

from .arguments import add_input_arguments, add_model_arguments, at_least, load_predictor, read_inputs
from .output import print_json, print_table

DEFAULT_SECONDS, LEAST_RUNS, MOST_RUNS = 3.0, 10, 100_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_input_arguments(parser, random_by_default=True)
    parser.add_argument("--warmup", type=at_least(0), default=5, help="untimed runs after the first; default: 5")
    parser.add_argument("--runs", type=at_least(1), help="timed runs; default: as many as take about 3 seconds")


def execute(args: argparse.Namespace) -> int:
    from rich.console import Console
    from rich.progress import Progress

    start = time.perf_counter()
    predictor = load_predictor(args)
    load_seconds = time.perf_counter() - start
    feeds, lods = read_inputs(args, predictor)

    def timed_run() -> float:
        start = time.perf_counter()
        predictor.run(feeds, lods)
        return time.perf_counter() - start

    untimed = [timed_run() for _ in range(1 + args.warmup)]
    runs = args.runs or int(np.clip(DEFAULT_SECONDS / min(untimed), LEAST_RUNS, MOST_RUNS))
    seconds: list[float] = []
    # The bar is drawn between runs: a drawing thread would compete with the model's.
    with Progress(
        console=Console(stderr=True), auto_refresh=False, transient=True, disable=not sys.stderr.isatty()
    ) as bar:
        task = bar.add_task("Timing", total=runs)
        while len(seconds) < runs:
            seconds += [timed_run() for _ in range(min(runs - len(seconds), runs // 50 + 1))]
            bar.update(task, completed=len(seconds), refresh=True)

    times = 1e3 * np.array(seconds)
    figures = {"load": 1e3 * load_seconds, "first": 1e3 * untimed[0], "min": times.min()}
    figures |= {f"p{share}": np.percentile(times, share) for share in (50, 90, 99)}
    figures |= {"max": times.max(), "mean": times.mean()}
    settings = predictor.context.settings
    if args.json:
        shapes = {name: array.shape for name, array in feeds.items()}
        setup = {
            "runs": runs,
            "warmup": args.warmup,
            "threads": settings.threads,
            "isa": settings.isa,
            "shapes": shapes,
        }
        print_json(setup | {f"{name}_ms": value for name, value in figures.items()})
    else:
        title = f"Milliseconds over {runs} runs, on {settings.threads} threads with {settings.isa} kernels"
        print_table(title, [">" + name for name in figures], [[f"{value:.3f}" for value in figures.values()]])
    return 0
