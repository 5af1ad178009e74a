"""Compares two predictors that take turns in one process, so that a noisy host slows both alike."""

import time
from statistics import median

import sampan
from workloads import Run

SETTLING_RUNS = 5
LEAST_ROUNDS = 12


def seconds_of(predictor: sampan.Predictor, runs: list[Run]) -> float:
    start = time.perf_counter()
    for run in runs:
        predictor.run(*run)
    return time.perf_counter() - start


def time_ratio(pair: list[sampan.Predictor], runs: list[Run], seconds: float) -> float:
    """The first predictor's time over the second's, as the median over rounds in alternating order."""
    for predictor in pair * SETTLING_RUNS:
        seconds_of(predictor, runs)
    ratios: list[float] = []
    end = time.perf_counter() + seconds
    while len(ratios) < LEAST_ROUNDS or time.perf_counter() < end:
        times = {side: seconds_of(pair[side], runs) for side in ((0, 1), (1, 0))[len(ratios) % 2]}
        ratios.append(times[0] / times[1])
    return median(ratios)
