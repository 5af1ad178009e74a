"""Bounds on what a model may ask for. Each lies far above what real models need."""

import math
from collections.abc import Sequence

from ..errors import OperandError
from .dtypes import DType
from .shapes import Shape, show
from .tracing import peek

MOST_NODES = 1 << 20  # once functions are inlined
MOST_NESTING = 32  # of graphs, blocks, functions and types
MOST_RANK = 64  # as in NumPy
MOST_ELEMENTS = 1 << 44  # of a tensor, even one that takes no memory, so that no kernel's arithmetic overflows
MOST_STEPS = 1 << 14  # into which one operator is unrolled
MOST_SPARSE_BYTES = 1 << 30  # of a sparse constant, once it is dense


def check_shape_operand(count: int) -> None:
    """No such operand has more than a pair of numbers for each axis."""
    if peek(count) > 2 * MOST_RANK:
        raise OperandError(f"an operand holds {peek(count):,} sizes or axes, and the limit is {2 * MOST_RANK}")


def check_shape(shape: Shape, guarded: bool = False) -> None:
    """Axes of size 0 do not count. A traced size is checked as it is now, or for all replays if it is `guarded`."""
    if len(shape) > MOST_RANK:
        raise OperandError(f"the result would have {len(shape):,} axes, and the limit is {MOST_RANK}")
    if any(isinstance(size, float) or size < 0 for size in shape):
        raise OperandError(f"the result would have the shape {show(shape)}")
    if math.prod([size if guarded else peek(size) for size in shape if peek(size)]) > MOST_ELEMENTS:
        raise OperandError(f"a result of {show(shape)} is past the limit of {MOST_ELEMENTS:,} elements")


def check_sparse(shape: Sequence[int], dtype: DType) -> None:
    check_shape(tuple(shape))
    if math.prod(shape) * dtype.itemsize > MOST_SPARSE_BYTES:
        raise OperandError(f"a sparse table of {show(shape)} is past the limit of {MOST_SPARSE_BYTES:,} bytes")


def check_steps(count: int) -> None:
    if count > MOST_STEPS:
        raise OperandError(f"these sizes would take {count:,} steps, and the limit is {MOST_STEPS:,}")
