"""Each engine's milliseconds from its import to its first result, in fresh processes.

The engines take turns, and a time is the median over the rounds. NumPy and the inputs are loaded before the clock
starts. An untimed round comes first, which brings all files into the page cache.
"""

import tempfile
import time
from argparse import ArgumentParser
from concurrent.futures import Future
from functools import partial
from itertools import product
from statistics import geometric_mean, median

from catalogue import fetch
from workloads import WORKLOADS

from .shared.engines import ENGINES, load_sampan, peers_for
from .shared.measuring import fresh_processes, in_turns
from .shared.terminal import add_names, row, table

SAVED = {"Saved": load_sampan, "Saved and mapped": partial(load_sampan, map_weights=True)}
OURS = ["sampan", *SAVED]
PEERS = [engine for engine in ENGINES if engine not in OURS]


def start(column: str, model: str, workload: str, threads: int) -> float:
    load, run = (ENGINES | SAVED)[column], WORKLOADS[workload][1]()[0]
    began = time.perf_counter()
    run_once = load(model, threads, "fp32")  # held, so that its release is not timed
    run_once(run)
    return 1e3 * (time.perf_counter() - began)


def measure(workload: str, threads: int, rounds: int, saved: str) -> dict[str, float]:
    """Leaves out a peer that cannot run the model."""
    import sampan  # not at the top, where the fresh processes would import it too

    model = str(fetch(WORKLOADS[workload][0]))
    sampan.load(model).save(saved)

    def started(column: str) -> Future[float]:
        with fresh_processes() as pool:
            return pool.submit(start, column, saved if column in SAVED else model, workload, threads)

    working = [column for column in OURS + peers_for(model) if not started(column).exception()]
    if failed := set(OURS).difference(working):
        raise SystemExit(f"{workload} fails on: {', '.join(failed)}")
    times = in_turns(lambda column: started(column).result(), working, rounds)
    return {column: median(measured) for column, measured in times.items()}


def main(parser: ArgumentParser) -> None:
    add_names(parser, "workloads", WORKLOADS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    table("Workload", *OURS, *PEERS)
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for workload in args.workloads:
            results.append(times := measure(workload, args.threads, args.rounds, f"{folder}/model.sampan"))
            entered = peers_for(WORKLOADS[workload][0])
            row(workload, *(f"{times[c]:.0f}" if c in times else "fails" * (c in entered) for c in OURS + PEERS))
    print()
    for ours, peer in product(OURS, PEERS):
        if ratios := [times[ours] / times[peer] for times in results if peer in times]:
            print(f"{ours} over {peer}: geometric mean {geometric_mean(ratios):.2f}, highest {max(ratios):.2f}")
