"""Clocks and memory readings. Whatever is compared takes turns, so that a noisy host slows all sides alike."""

import multiprocessing
import re
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

from workloads import Run

Side = TypeVar("Side")
Figure = TypeVar("Figure")

SETTLING_PASSES = 5
LEAST_ROUNDS = 12


def seconds_of(function: Callable[..., object], *arguments: Any) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def memory_mb(field: str, process: int | str = "self") -> float:
    """VmRSS is the resident memory, VmHWM its peak, and VmSize what is mapped."""
    [kilobytes] = re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(kilobytes) / 1024


def fresh_processes(count: int = 1) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


def in_turns(measure: Callable[[Side], Figure], sides: Iterable[Side], rounds: int) -> dict[Side, list[Figure]]:
    figures: dict[Side, list[Figure]] = {side: [] for side in sides}
    for side in list(figures) * rounds:
        figures[side].append(measure(side))
    return figures


def median_ratio(above: Iterable[float], below: Iterable[float]) -> float:
    """Of figures that were taken in the same round."""
    return median(a / b for a, b in zip(above, below, strict=True))


def time_ratio(first: Any, second: Any, runs: list[Run], seconds: float) -> float:
    """One predictor's time over another's, from rounds in alternating order."""

    def one_pass(predictor: Any) -> float:
        return sum(seconds_of(predictor.run, *run) for run in runs)

    in_turns(one_pass, [first, second], SETTLING_PASSES)
    times: dict[Any, list[float]] = {first: [], second: []}
    end = time.perf_counter() + seconds
    while len(times[first]) < LEAST_ROUNDS or time.perf_counter() < end:
        for predictor in (first, second, second, first):
            times[predictor].append(one_pass(predictor))
    return median_ratio(times[first], times[second])
