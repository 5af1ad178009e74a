"""The times of one run's steps."""

from collections import Counter
from typing import NamedTuple

from ..graph.shapes import Shape
from ..ops.base import Operator


class StepTime(NamedTuple):
    node: str
    type: str
    kernel: str  # "numpy" for an operator that ran between segments, and "rounds" for a loop that C has run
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


class BodyTimes:
    """The steps of an operator's subgraphs, each summed over all rounds. A step keeps the shape of its last."""

    def __init__(self) -> None:
        self.driver = "numpy"  # or "rounds", if C has run them all
        self.steps: dict[tuple[str, str, str, int], StepTime] = {}

    def add(self, steps: list[StepTime]) -> None:
        earlier = Counter[tuple[str, str, str]]()
        for step in steps:
            kind = step.node, step.type, step.kernel
            key = *kind, earlier[kind]
            earlier[kind] += 1
            if old := self.steps.get(key):
                step = step._replace(seconds=old.seconds + step.seconds, flops=old.flops + step.flops)
            self.steps[key] = step
