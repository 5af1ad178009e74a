"""Arithmetic on shapes and strides."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import TypeAlias

from ..errors import OperandError
from .tracing import identical

Shape: TypeAlias = tuple[int, ...]
Order: TypeAlias = tuple[int, ...]  # axes as they lie in memory, outermost first

MOST_SHOWN = 64


def show(shape: Iterable[object]) -> str:
    texts = ["?" if size is None else str(size) for size in islice(shape, MOST_SHOWN + 1)]
    return "[" + ", ".join(texts[:MOST_SHOWN] + ["..."] * (len(texts) > MOST_SHOWN)) + "]"


def ceil_div(a: int, b: int) -> int:
    return (a + (b - 1)) // b


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise OperandError(f"axis {axis} does not exist in a tensor of rank {rank}")
    return int(axis) % rank


def normalize_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    normalized = tuple(normalize_axis(axis, rank) for axis in axes)
    if len(set(normalized)) < len(normalized):
        raise OperandError(f"the axes {show(normalized)} repeat")
    return normalized


def replace(shape: Shape, axis: int, *sizes: int) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def with_rank(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def broadcast(*shapes: Shape) -> Shape:
    result = list(with_rank(shapes[0], max(map(len, shapes))))
    for shape in shapes[1:]:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if identical(result[axis], 1):
                result[axis] = size
            elif not identical(size, 1) and size != result[axis] and size != 1:
                if result[axis] != 1:
                    raise OperandError(f"the shapes {' and '.join(map(show, shapes))} do not broadcast")
                result[axis] = size
    return tuple(result)


def channels_last(rank: int) -> Order:
    return (0, *range(2, rank), 1)


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step = step * shape[axis]
    return tuple(strides)


def reshaped_strides(shape: Shape, strides: Shape, target: Shape) -> Shape | None:
    """The strides that show the same elements as `target`, or None if that takes a copy."""
    runs: list[tuple[int, int]] = []  # the (length, stride) of each evenly spaced stretch, innermost first
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        if runs and stride == runs[-1][0] * runs[-1][1]:
            runs[-1] = runs[-1][0] * size, runs[-1][1]
        elif size != 1:
            runs.append((size, stride))
    result, run, covered = [], 0, 1
    for size in reversed(target):
        if run + 1 < len(runs) and covered == runs[run][0]:
            run, covered = run + 1, 1
        result.append(covered * runs[run][1] if runs else 1)
        covered = covered * size
    return tuple(reversed(result)) if run + 1 >= len(runs) else None
