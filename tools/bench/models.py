"""sampan's milliseconds beside its peers' on the catalogue's models, with the answers checked.

Each engine lives in its own process. They take turns, and those that wait are suspended, so that a spinning thread
pool disturbs nobody. A speed-up is the median, over the rounds, of the fastest right peer's time over sampan's.
"""

import multiprocessing
import os
import signal
import time
from argparse import ArgumentParser
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np

from catalogue import fetch
from workloads import WORKLOADS

from .shared.engines import ENGINES, TOLERANCES, peers_for
from .shared.measuring import in_turns, median_ratio, memory_mb
from .shared.terminal import add_names, row, table

TURN_SECONDS = 0.25
MOST_COUNTED = 3.0  # in the mean, so that one tiny model cannot carry it
QUANTIZED_TOLERANCE = 0.2  # a last bit moves a rounding, and the later layers amplify that


def serve(pipe: Connection, engine: str, workload: str, threads: int, precision: str) -> None:
    model, make_runs = WORKLOADS[workload]
    runs, path = make_runs(), str(fetch(model))
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = memory_mb("VmRSS")
    run_once = ENGINES[engine](path, threads, precision)
    for run in runs:
        pipe.send([np.asarray(output) for output in run_once(run)])
    while pipe.recv():
        passes, deadline = [], time.perf_counter() + TURN_SECONDS
        while len(passes) < 2 or time.perf_counter() < deadline:
            start = time.perf_counter()
            for run in runs:
                run_once(run)
            passes.append(1e3 * (time.perf_counter() - start) / len(runs))
        pipe.send((median(passes), memory_mb("VmHWM") - before))


class Contestant:
    """One engine's process. If it fails, it has no outputs."""

    def __init__(self, engine: str, workload: str, threads: int, precision: str) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, far = context.Pipe()
        self.process = context.Process(target=serve, args=(far, engine, workload, threads, precision))
        self.process.start()
        far.close()
        self.peak_mb = 0.0
        try:
            self.outputs = [output for _ in WORKLOADS[workload][1]() for output in self.pipe.recv()]
            os.kill(self.process.pid, signal.SIGSTOP)
        except EOFError:
            self.outputs = []

    def take_turn(self) -> float:
        os.kill(self.process.pid, signal.SIGCONT)
        self.pipe.send(True)
        milliseconds, self.peak_mb = self.pipe.recv()
        os.kill(self.process.pid, signal.SIGSTOP)
        return milliseconds

    def error(self, reference: list[Any]) -> float:
        if not reference or [a.shape for a in self.outputs] != [b.shape for b in reference]:
            return float("inf")
        pairs = zip(self.outputs, reference, strict=True)
        errors = [np.linalg.norm(a - b.astype(float)) / (np.linalg.norm(b) + 1e-6) for a, b in pairs]
        return float(np.nan_to_num(np.max(errors), nan=np.inf))


def race(workload: str, threads: int, precision: str, rounds: int) -> float:
    """Prints the workload's row, and returns the speed-up: 0 if sampan is wrong."""
    model = WORKLOADS[workload][0]
    fetch(model)
    peers, field = peers_for(model), {}
    tolerance = QUANTIZED_TOLERANCE if "int8" in model else TOLERANCES[precision]
    try:
        for engine in ["sampan", *peers]:
            field[engine] = Contestant(engine, workload, threads, precision)
        errors = {engine: contestant.error(field[peers[0]].outputs) for engine, contestant in field.items()}
        right = [engine for engine in field if errors[engine] <= tolerance]
        times = in_turns(lambda engine: field[engine].take_turn(), right, rounds)
    finally:
        for contestant in field.values():
            contestant.process.kill()
    rivals, speedup = [peer for peer in peers if peer in right], 0.0
    if "sampan" in right:
        speedup = median_ratio(min((times[peer] for peer in rivals), key=median), times["sampan"])
    cells = [f"{median(times[engine]):.3g}" if engine in right else "fails" * (engine in field) for engine in ENGINES]
    memory = f"{field['sampan'].peak_mb:.0f} / {min((field[peer].peak_mb for peer in rivals), default=0):.0f}"
    row(workload, *cells, f"**{speedup:.2f}**", f"{errors['sampan']:.0e}", memory)
    return speedup


def draw_chart(speedups: dict[str, float], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    ordered = dict(sorted(speedups.items(), key=lambda item: item[1]))
    figure = Figure((7, 0.8 + 0.28 * len(ordered)), layout="constrained")
    axes = figure.subplots()
    colors = ["#2a7ab0" if speedup >= 1 else "#c0504d" for speedup in ordered.values()]
    axes.bar_label(axes.barh(list(ordered), list(ordered.values()), color=colors), fmt=" %.2f")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="Speed-up over the fastest peer", ymargin=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "sampan"}):
        figure.savefig(path, metadata={"Date": None})


def main(parser: ArgumentParser) -> None:
    add_names(parser, "workloads", WORKLOADS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--precision", choices=TOLERANCES, default="fp32", help="of sampan; bf16 is OpenVINO's too")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--chart", type=Path, help="also draw the speed-ups into this SVG file")
    args = parser.parse_args()
    table("Workload", *ENGINES, "Speed-up", "Error", "Peak MB / leanest peer")
    speedups = {workload: race(workload, args.threads, args.precision, args.rounds) for workload in args.workloads}
    if args.chart:
        draw_chart(speedups, args.chart)
    if wrong := [workload for workload, speedup in speedups.items() if not speedup]:
        raise SystemExit(f"Failed or wrong: {' '.join(wrong)}")
    for title, is_onnx in (("ONNX", True), ("Paddle", False)):
        if chosen := [speedups[name] for name in speedups if WORKLOADS[name][0].endswith(".onnx") == is_onnx]:
            mean = geometric_mean(min(speedup, MOST_COUNTED) for speedup in chosen)
            print(f"\n{title} models: geometric mean {mean:.2f}, lowest {min(chosen):.2f}")
