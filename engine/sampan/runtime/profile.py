"""The times of one run's steps."""

from typing import NamedTuple

from ..graph.shapes import Shape
from ..ops.base import Operator


class StepTime(NamedTuple):
    node: str
    type: str
    kernel: str  # "numpy" for an operator that ran between segments
    seconds: float
    flops: int
    shape: Shape  # of the node's first output


def operator_times(op: Operator, kernels: list[str], seconds: list[float], flops: int, shape: Shape) -> list[StepTime]:
    """An operator's arithmetic is shared among its steps by their times, leaving out the copies."""
    working = [0 if kernel in ("copy", "pack") else spent for kernel, spent in zip(kernels, seconds, strict=True)]
    total = sum(working) or 1
    return [
        StepTime(op.name, op.type, kernel, spent, round(flops * work / total), shape)
        for kernel, spent, work in zip(kernels, seconds, working, strict=True)
    ]
