"""Times each engine from its import to its first result, in fresh processes, and prints a Markdown table.

The engines take turns, and a time is the median over the rounds. NumPy and the inputs are loaded before the clock
starts. An untimed round comes first, which brings all files into the page cache.
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import geometric_mean, median

from catalogue import fetch
from engines import ENGINES, load_sampan, peers_for
from workloads import WORKLOADS

COLUMNS = {
    "sampan": "sampan",
    "saved": "Saved",
    "mapped": "Saved and mapped",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "paddle": "Paddle",
}


def start(engine: str, model: str, workload: str, threads: int) -> float:
    """The milliseconds to the first result."""
    run = WORKLOADS[workload][1]()[0]
    began = time.perf_counter()
    run_once = load_sampan(model, threads, map_weights=True) if engine == "mapped" else ENGINES[engine](model, threads)
    run_once(run)
    return 1e3 * (time.perf_counter() - began)


def in_fresh_process(*arguments: object) -> float | None:
    """None if the engine cannot run the model."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        future = pool.submit(start, *arguments)
        return None if future.exception() else future.result()


def measure(workload: str, threads: int, rounds: int, saved: Path) -> dict[str, float]:
    import sampan  # not at the top, where the fresh processes would import it too

    model = str(fetch(WORKLOADS[workload][0]))
    sampan.load(model).save(saved)
    field = {"saved": ("sampan", str(saved)), "mapped": ("mapped", str(saved))}
    field |= {engine: (engine, model) for engine in ["sampan", *peers_for(model)]}
    working = [column for column, entry in field.items() if in_fresh_process(*entry, workload, threads)]
    if failed := {"sampan", "saved", "mapped"}.difference(working):
        raise SystemExit(f"{workload} fails on: {', '.join(failed)}")
    times: dict[str, list[float]] = {column: [] for column in working}
    for column in working * rounds:
        times[column].append(in_fresh_process(*field[column], workload, threads))
    return {column: median(measured) for column, measured in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=" ".join(WORKLOADS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if unknown := set(args.workloads) - WORKLOADS.keys():
        parser.error(f"there is no workload {', '.join(sorted(unknown))}")

    print(f"| Workload | {' | '.join(COLUMNS.values())} |")
    print("|---|" + "--:|" * len(COLUMNS))
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for workload in args.workloads:
            times = measure(workload, args.threads, args.rounds, Path(folder, "model.sampan"))
            entered = peers_for(WORKLOADS[workload][0])
            cells = [f"{times[c]:.0f}" if c in times else "fails" * (c in entered) for c in COLUMNS]
            print(f"| {workload} | {' | '.join(cells)} |", flush=True)
            results.append(times)
    print()
    for ours in ("sampan", "saved", "mapped"):
        for peer in ("onnxruntime", "openvino", "paddle"):
            if ratios := [times[ours] / times[peer] for times in results if peer in times]:
                mean = geometric_mean(ratios)
                print(f"{COLUMNS[ours]} over {COLUMNS[peer]}: geometric mean {mean:.2f}, highest {max(ratios):.2f}")


if __name__ == "__main__":
    main()
