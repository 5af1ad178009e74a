"""Times each engine from its import to its first result, in fresh processes, and prints a Markdown table.

The engines take turns, and a time is the median over the rounds. NumPy and the inputs are loaded before the clock
starts. An untimed round comes first: it brings all files into the page cache, and measures the peak of resident
memory over two passes through the workload.
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import geometric_mean, median

from bench import resident_mb
from catalogue import fetch
from engines import ENGINES, peers_for
from workloads import WORKLOADS

COLUMNS = {
    "sampan": "sampan",
    "saved": "Saved",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "paddle": "Paddle",
}


def start(engine: str, model: str, workload: str, threads: int, passes: int) -> tuple[float, float]:
    """The milliseconds to the first result, and the growth of the peak in MB after further passes."""
    runs = WORKLOADS[workload][1]()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, began = resident_mb("VmRSS"), time.perf_counter()
    run_once = ENGINES[engine](model, threads)
    run_once(runs[0])
    milliseconds = 1e3 * (time.perf_counter() - began)
    for run in runs * passes:
        run_once(run)
    return milliseconds, resident_mb("VmHWM") - before


def in_fresh_process(*arguments: object) -> tuple[float, float] | None:
    """None if the engine cannot run the model."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        future = pool.submit(start, *arguments)
        return None if future.exception() else future.result()


def measure(workload: str, threads: int, rounds: int, saved: Path) -> tuple[dict[str, float], dict[str, float]]:
    import sampan  # not at the top, where the fresh processes would import it too

    model = str(fetch(WORKLOADS[workload][0]))
    sampan.load(model).save(saved)
    field = {"saved": ("sampan", str(saved))} | {engine: (engine, model) for engine in ["sampan", *peers_for(model)]}
    first = {column: in_fresh_process(*entry, workload, threads, 2) for column, entry in field.items()}
    peaks = {column: result[1] for column, result in first.items() if result}
    if failed := {"sampan", "saved"} - peaks.keys():
        raise SystemExit(f"{workload} fails on: {', '.join(failed)}")
    times: dict[str, list[float]] = {column: [] for column in peaks}
    for column in list(peaks) * rounds:
        times[column].append(in_fresh_process(*field[column], workload, threads, 0)[0])
    return {column: median(measured) for column, measured in times.items()}, peaks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=" ".join(WORKLOADS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if unknown := set(args.workloads) - WORKLOADS.keys():
        parser.error(f"there is no workload {', '.join(sorted(unknown))}")

    print(f"| Workload | {' | '.join(COLUMNS.values())} | Peak MB: sampan / saved / leanest peer |")
    print("|---|" + "--:|" * (len(COLUMNS) + 1))
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for workload in args.workloads:
            times, peaks = measure(workload, args.threads, args.rounds, Path(folder, "model.sampan"))
            entered = peers_for(WORKLOADS[workload][0])
            cells = [f"{times[c]:.0f}" if c in times else "fails" * (c in entered) for c in COLUMNS]
            leanest = min(peaks[peer] for peer in entered if peer in peaks)
            print(
                f"| {workload} | {' | '.join(cells)} | {peaks['sampan']:.0f} / {peaks['saved']:.0f} / {leanest:.0f} |",
                flush=True,
            )
            results.append(times)
    print()
    for ours in ("sampan", "saved"):
        for peer in ("onnxruntime", "openvino", "paddle"):
            if ratios := [times[ours] / times[peer] for times in results if peer in times]:
                mean = geometric_mean(ratios)
                print(f"{COLUMNS[ours]} over {COLUMNS[peer]}: geometric mean {mean:.2f}, highest {max(ratios):.2f}")


if __name__ == "__main__":
    main()
