"""The times of one run's steps."""

from typing import NamedTuple


class StepTime(NamedTuple):
    node: str
    type: str
    kernel: str  # "numpy" for an operator that ran between segments
    seconds: float
    flops: int
    shape: tuple[int, ...]  # of the node's first output
