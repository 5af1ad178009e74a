"""Times sampan beside its peers on the catalogue's models, checks the answers, and prints a Markdown table.

Each engine lives in its own process. They take turns, and those that wait are suspended, so that a spinning thread
pool disturbs nobody. A speed-up is the median, over the rounds, of the fastest right peer's time over sampan's.
"""

import argparse
import multiprocessing
import os
import re
import signal
import sys
import time
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import numpy as np

from catalogue import fetch
from engines import ENGINES, WITH_PRECISION, peers_for
from workloads import WORKLOADS

TURN_SECONDS = 0.25
MOST_COUNTED = 3.0  # in the mean, so that one tiny model cannot carry it
TOLERANCES = {"fp32": 1e-3, "bf16": 5e-2}
QUANTIZED_TOLERANCE = 0.2  # a last bit moves a rounding, and the later layers amplify that


def resident_mb(field: str) -> float:
    [kilobytes] = re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) / 1024


def serve(pipe: Connection, engine: str, workload: str, threads: int, precision: str) -> None:
    model, make_runs = WORKLOADS[workload]
    runs, path = make_runs(), str(fetch(model))
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident_mb("VmRSS")
    run_once = ENGINES[engine](path, threads, precision) if engine in WITH_PRECISION else ENGINES[engine](path, threads)
    for run in runs:
        pipe.send([np.asarray(output) for output in run_once(run)])
    while pipe.recv():
        passes, deadline = [], time.perf_counter() + TURN_SECONDS
        while len(passes) < 2 or time.perf_counter() < deadline:
            start = time.perf_counter()
            for run in runs:
                run_once(run)
            passes.append(1e3 * (time.perf_counter() - start) / len(runs))
        pipe.send((median(passes), resident_mb("VmHWM") - before))


class Contestant:
    """One engine's process. If it fails, it has no outputs and no times."""

    def __init__(self, engine: str, workload: str, threads: int, precision: str) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, far = context.Pipe()
        self.process = context.Process(target=serve, args=(far, engine, workload, threads, precision))
        self.process.start()
        far.close()
        self.times: list[float] = []
        self.peak_mb = 0.0
        try:
            self.outputs = [output for _ in WORKLOADS[workload][1]() for output in self.pipe.recv()]
            os.kill(self.process.pid, signal.SIGSTOP)
        except EOFError:
            self.outputs = []

    def take_turn(self) -> None:
        if self.outputs:
            os.kill(self.process.pid, signal.SIGCONT)
            self.pipe.send(True)
            milliseconds, self.peak_mb = self.pipe.recv()
            self.times.append(milliseconds)
            os.kill(self.process.pid, signal.SIGSTOP)

    def error(self, reference: list[Any]) -> float:
        if not reference or [a.shape for a in self.outputs] != [b.shape for b in reference]:
            return float("inf")
        pairs = zip(self.outputs, reference, strict=True)
        errors = [np.linalg.norm(a - b.astype(float)) / (np.linalg.norm(b) + 1e-6) for a, b in pairs]
        return float(np.nan_to_num(np.max(errors), nan=np.inf))


class Result(NamedTuple):
    workload: str
    milliseconds: dict[str, float]  # of the engines that are right
    peak_mb: dict[str, float]
    error: float
    speedup: float  # 0 if sampan is wrong


def race(workload: str, threads: int, precision: str, rounds: int) -> Result:
    model = WORKLOADS[workload][0]
    fetch(model)
    peers, field = peers_for(model), {}
    try:
        for engine in ["sampan", *peers]:
            field[engine] = Contestant(engine, workload, threads, precision)
        for contestant in list(field.values()) * rounds:
            contestant.take_turn()
    finally:
        for contestant in field.values():
            contestant.process.kill()
    errors = {engine: contestant.error(field[peers[0]].outputs) for engine, contestant in field.items()}
    tolerance = QUANTIZED_TOLERANCE if "int8" in model else TOLERANCES[precision]
    times = {engine: median(field[engine].times) for engine in field if errors[engine] <= tolerance}
    speedup = 0.0
    if "sampan" in times:
        fastest = field[min(times.keys() - {"sampan"}, key=times.__getitem__)]
        speedup = median(np.divide(fastest.times, field["sampan"].times))
    return Result(workload, times, {engine: field[engine].peak_mb for engine in times}, errors["sampan"], speedup)


def table_row(result: Result) -> str:
    entered = ["sampan", *peers_for(WORKLOADS[result.workload][0])]
    times = [f"{result.milliseconds[e]:.3g}" if e in result.milliseconds else "fails" * (e in entered) for e in ENGINES]
    leanest = min((mb for engine, mb in result.peak_mb.items() if engine != "sampan"), default=0)
    memory = f"{result.peak_mb.get('sampan', 0):.0f} / {leanest:.0f}"
    return (
        "| " + " | ".join([result.workload, *times, f"**{result.speedup:.2f}**", f"{result.error:.0e}", memory]) + " |"
    )


def draw_chart(results: list[Result], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    ordered = sorted(results, key=lambda result: result.speedup)
    figure = Figure((7, 0.8 + 0.28 * len(ordered)), layout="constrained")
    axes = figure.subplots()
    colors = ["#2a7ab0" if result.speedup >= 1 else "#c0504d" for result in ordered]
    axes.bar_label(axes.barh([r.workload for r in ordered], [r.speedup for r in ordered], color=colors), fmt=" %.2f")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="Speed-up over the fastest peer", ymargin=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "sampan"}):
        figure.savefig(path, metadata={"Date": None})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=" ".join(WORKLOADS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--precision", choices=TOLERANCES, default="fp32", help="of sampan and OpenVINO")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--chart", type=Path, help="also draw the speed-ups into this SVG file")
    args = parser.parse_args()
    if unknown := set(args.workloads) - WORKLOADS.keys():
        parser.error(f"there is no workload {', '.join(sorted(unknown))}")

    print("| Workload | sampan | ONNX Runtime | OpenVINO | Paddle | Speed-up | Error | Peak MB / leanest peer |")
    print("|---|" + "--:|" * 7)
    results = []
    for workload in args.workloads:
        results.append(race(workload, args.threads, args.precision, args.rounds))
        print(table_row(results[-1]), flush=True)
    if args.chart:
        draw_chart(results, args.chart)
    if wrong := [result.workload for result in results if not result.speedup]:
        print(f"\nFailed or wrong: {' '.join(wrong)}")
        return 1
    for title, is_onnx in (("ONNX", True), ("Paddle", False)):
        chosen = [r.speedup for r in results if WORKLOADS[r.workload][0].endswith(".onnx") == is_onnx]
        if chosen:
            mean = geometric_mean(min(speedup, MOST_COUNTED) for speedup in chosen)
            print(f"\n{title} models: geometric mean {mean:.2f}, lowest {min(chosen):.2f}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
