"""What operators make of the bounds of their operands, and when they ignore the padding that they pool.

An operator without a rule here may give any value, and pools no padding.
"""

import math
from collections.abc import Sequence
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from ..graph.dtypes import FLOAT32
from ..graph.tracing import Traced
from ..ops.attention.fused import Attention
from ..ops.attention.heads import GroupedAttention, KeyMask, MergeHeads, ProjectionBias, Rotate, SplitHeads
from ..ops.base import Operator
from ..ops.elementwise.functions import FUNCTION_OF_KERNEL
from ..ops.elementwise.maps import Cast, Chain, Elementwise
from ..ops.movement.axes import EndOfAxis
from ..ops.movement.copies import Concat
from ..ops.products.blocks import largest_of_blocks
from ..ops.products.formats import Multiplier, largest_half
from ..ops.products.matmul import Linear, MatMul
from ..ops.products.tables import GatherBlocks, GatherColumns, GatherHalves
from ..ops.reductions.normalization import Normalize, Softmax
from ..ops.reductions.reduce import Reduce
from .bounds import PADDED, REAL, UNKNOWN, ZERO, Bounds, apply, choose, hull
from .factors import Unproved

MOST_TERMS = 1 << 20  # of a sum whose length varies
UNDERFLOW = -110  # exp gives exactly 0 in float32 below this


class Operands(NamedTuple):
    """All bounds have the token axes of the whole operator. The value of one that is left out is None."""

    values: Sequence[Any]
    bounds: Sequence[Bounds]
    pooled: Sequence[int]  # the token axes that the operator mixes

    def optional(self, index: int, default: Bounds) -> Bounds:
        return self.bounds[index] if index < len(self.bounds) and self.values[index] else default

    def require_for_padding(self, condition: Any) -> None:
        """Only results at real positions matter, so the other token axes count with those alone."""
        for region in np.ndindex(*[2 if axis in self.pooled else 1 for axis in range(np.ndim(condition))]):
            if PADDED in region and not condition[region]:
                raise Unproved

    def is_padding(self) -> Any:
        regions = np.indices(self.bounds[0].low.shape)
        return regions[list(self.pooled)].any(0)

    def real(self, bounds: Bounds) -> Bounds:
        for axis in self.pooled:
            bounds = bounds.at(axis, REAL)
        return bounds


@singledispatch
def result_bounds(op: Operator, given: Operands) -> Bounds:
    """Raises Unproved unless the operator ignores the padding along the axes that it pools."""
    if given.pooled:
        raise Unproved
    copies = op.moves_elements or isinstance(op, Cast | EndOfAxis | SplitHeads | MergeHeads)
    return hull(*given.bounds[: None if isinstance(op, Concat) else 1]) if copies else UNKNOWN


@result_bounds.register
def _(op: Elementwise, given: Operands) -> Bounds:
    return apply(op.function, *given.bounds, alpha=op.alpha, beta=op.beta)


@result_bounds.register
def _(op: Chain, given: Operands) -> Bounds:
    registers = [bounds.stored_as(FLOAT32) for bounds in given.bounds]
    for step in op.program:
        operands = [registers[register] for register in step.operands]
        result = apply(FUNCTION_OF_KERNEL[step.kernel], *operands, alpha=step.alpha, beta=step.beta)
        registers.append(result.stored_as(FLOAT32))
    return registers[-1]


@result_bounds.register
def _(op: ProjectionBias, given: Operands) -> Bounds:
    return hull(given.bounds[0], apply("Add", *given.bounds))


@result_bounds.register
def _(op: KeyMask, given: Operands) -> Bounds:
    return apply("Greater", given.bounds[0], ZERO) if given.values[0].rank > 1 else UNKNOWN


@result_bounds.register
def _(op: Rotate, given: Operands) -> Bounds:
    data, cosines, sines = (bounds.magnitude for bounds in given.bounds)
    return Bounds.within(data * (1 + cosines + sines))


@result_bounds.register
def _(op: Normalize, given: Operands) -> Bounds:
    data = given.values[0]
    count = _at_most(math.prod(data.shape[axis] for axis in op.normalized_axes(data.rank)))
    squares = Bounds.within(count * (2 * given.bounds[0].magnitude) ** 2)
    normal = Bounds.within(2 * math.sqrt(count)).provided(squares.finite & (op.epsilon > 1e-30))
    return apply("Add", apply("Mul", normal, given.optional(1, Bounds.of(1, 1))), given.optional(2, ZERO))


def _largest_packed(op: Multiplier, weights: Any) -> Any:
    panels = weights.packed.forms["direct"]
    return op.weight_format.largest(panels.memory.reshape(panels.shape))


@result_bounds.register
def _(op: GatherColumns, given: Operands) -> Bounds:
    return _everywhere(_largest_packed(op, given.values[1]), given)


@result_bounds.register
def _(op: GatherHalves, given: Operands) -> Bounds:
    table = given.values[0].known
    return UNKNOWN if table is None else _everywhere(largest_half(table, op.coding), given)


@result_bounds.register
def _(op: GatherBlocks, given: Operands) -> Bounds:
    scales = given.values[2].known
    return UNKNOWN if scales is None else _everywhere(largest_of_blocks(scales, op.bits), given)


def _everywhere(magnitude: Any, given: Operands) -> Bounds:
    return Bounds.within(np.full(given.bounds[0].low.shape, magnitude, float))


@result_bounds.register
def _(op: Linear, given: Operands) -> Bounds:
    data, weights = given.values[:2]
    largest = _largest_packed(op, weights) if weights.packed else given.bounds[1].magnitude
    result = Bounds.within(2 * _at_most(data.shape[-1]) * given.bounds[0].magnitude * largest)
    result = apply("Add", apply("Add", result, given.optional(2, ZERO)), given.optional(3, ZERO)).stored_as(FLOAT32)
    if op.activation:
        result = apply(op.activation.function, result, alpha=op.activation.alpha, beta=op.activation.beta)
    return apply("Affine", result, alpha=op.scale, beta=op.shift)


@result_bounds.register
def _(op: MatMul, given: Operands) -> Bounds:
    return _sum(apply("Mul", *given.bounds), given.values[0].shape[-1], given)


@result_bounds.register
def _(op: Reduce, given: Operands) -> Bounds:
    data, terms = given.values[0], given.bounds[0]
    if op.function == "Sum":
        return _sum(terms, data.size, given)
    if op.function in ("Max", "Min"):
        rising = terms if op.function == "Max" else apply("Neg", terms)
        given.require_for_padding((rising.high == -np.inf) | (rising.high <= given.real(rising).low))
        return terms.over(given.pooled)
    if given.pooled:  # a mean counts its padding, whatever that holds
        raise Unproved
    return hull(terms, ZERO).provided(_sum(terms, data.size, given).finite) if op.function == "Mean" else UNKNOWN


def _sum(terms: Bounds, count: int, given: Operands) -> Bounds:
    given.require_for_padding(terms.magnitude == 0)
    terms = terms.over(given.pooled)
    total = Bounds.within(2 * _at_most(count, MOST_TERMS**2) * terms.magnitude)
    return Bounds.of(np.where(terms.low >= 0, 0, total.low), total.high)


@result_bounds.register
def _(op: Softmax, given: Operands) -> Bounds:
    weights, defined = _softmax(given.bounds[0], given)
    return UNKNOWN if op.logarithm else weights.provided(defined)


def _softmax(scores: Bounds, given: Operands) -> tuple[Bounds, Any]:
    """The weights, and where a row cannot be NaN instead."""
    real = given.real(scores)
    hidden = (scores.high == -np.inf) | (scores.high - real.low < UNDERFLOW)
    given.require_for_padding(hidden)
    defined = real.finite & (scores.over(given.pooled).high < np.inf)
    return choose(hidden & given.is_padding(), ZERO, Bounds.of(0, 1)), defined


@result_bounds.register
def _(op: Attention, given: Operands) -> Bounds:
    return _attention(given, op.scale, op.zero_masked_rows)


@result_bounds.register
def _(op: GroupedAttention, given: Operands) -> Bounds:
    return _attention(given, op.scale or 1, False)


def _attention(given: Operands, scale: float, zeroes_nan: bool) -> Bounds:
    query, key, value = given.bounds[:3]
    depth = _at_most(given.values[0].shape[-1])
    scores = Bounds.within(2 * depth * query.magnitude * key.magnitude * abs(scale))
    weights, defined = _softmax(apply("Add", scores, given.optional(3, ZERO)).stored_as(FLOAT32), given)
    given.require_for_padding(apply("Mul", weights, value).magnitude == 0)
    return Bounds.within(2 * value.over(given.pooled).magnitude).provided(defined | zeroes_nan)


def _at_most(count: int, limit: int = MOST_TERMS) -> float:
    """Bounds hold for every size that the proof is replayed with."""
    if not isinstance(count, Traced):
        return count
    return limit if count <= limit else math.inf
