"""Interval arithmetic, to show that padding is finite, or zero, or far below the real scores."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ..graph.dtypes import BOOL, FLOAT64, Array, DType
from ..ops.elementwise.functions import FUNCTIONS

REAL, PADDED = 0, 1

# These rise or fall with each operand, on either side of 0.
_MONOTONE = frozenset(
    """Abs Add Affine And Ceil Clip Cube Dequantize Div Elu Erf Exp Floor Greater GreaterOrEqual HardSigmoid LeakyRelu
    Less LessOrEqual Log Max Min Mul Neg Not Or PRelu QuantizeInt8 QuantizeUint8 Relu Round RoundToBfloat16
    RoundToFloat16 Sigmoid Sign Softplus Sqrt Square Sub Tanh Xor""".split()
)
_GATED = frozenset(["Gelu", "GeluTanh", "HardSwish", "Mish", "Swish"])  # the operand times a number from 0 to 1


class Bounds(NamedTuple):
    """The least and the greatest value, or NaN where a value may be NaN.

    Both have an axis for each token axis of their tensor, with an entry for the REAL positions and one for the PADDED.
    """

    low: Array
    high: Array

    @staticmethod
    def of(low: Any, high: Any) -> Bounds:
        low, high = np.asarray(low, FLOAT64), np.asarray(high, FLOAT64)
        undefined = np.isnan(low) | np.isnan(high)
        return Bounds(np.where(undefined, np.nan, low), np.where(undefined, np.nan, high))

    @staticmethod
    def of_elements(elements: Array) -> Bounds:
        numeric = elements.size and elements.dtype.kind in "biuf"
        return Bounds.of(elements.min(), elements.max()) if numeric else UNKNOWN

    @staticmethod
    def within(magnitude: Any) -> Bounds:
        """Sums of such values may be taken in any order, so an infinite one may give NaN."""
        return Bounds.of(-magnitude, magnitude).provided(magnitude < np.finfo(np.float32).max)

    @property
    def magnitude(self) -> Array:
        return np.asarray(np.maximum(-self.low, self.high))

    @property
    def finite(self) -> Array:
        return np.asarray(np.isfinite(self.magnitude))

    def provided(self, condition: Any) -> Bounds:
        return choose(condition, self, UNKNOWN)

    def spread(self, axes: int) -> Bounds:
        return Bounds(*(np.broadcast_to(side, (2,) * axes) for side in self))

    def at(self, axis: int, region: int) -> Bounds:
        return Bounds(*(side.take([region], axis) for side in self))

    def over(self, axes: Sequence[int]) -> Bounds:
        """For the real and the padded positions together."""
        return Bounds(self.low.min(tuple(axes), keepdims=True), self.high.max(tuple(axes), keepdims=True))

    def stored_as(self, dtype: DType) -> Bounds:
        if dtype == BOOL:
            return Bounds.of((self.low > 0) | (self.high < 0), self.magnitude != 0)
        if dtype.kind in "iu":
            limits = np.iinfo(dtype)
            fits = (self.low >= limits.min) & (self.high < limits.max + 1.0)
            return choose(fits, Bounds.of(*map(np.trunc, self)), Bounds.of(limits.min, limits.max))
        return Bounds.of(*(side.astype(dtype) for side in self)) if dtype.kind == "f" else UNKNOWN


UNKNOWN, ZERO = Bounds.of(np.nan, np.nan), Bounds.of(0, 0)


def choose(condition: Any, then: Bounds, otherwise: Bounds) -> Bounds:
    return Bounds(*(np.where(condition, a, b) for a, b in zip(then, otherwise, strict=True)))


def hull(first: Bounds, *others: Bounds) -> Bounds:
    for other in others:
        first = Bounds(np.minimum(first.low, other.low), np.maximum(first.high, other.high))
    return first


def apply(function: str, *operands: Bounds, alpha: float = 0.0, beta: float = 0.0) -> Bounds:
    """The bounds of an elementwise function's result, before it is rounded."""
    x, y = operands[0], operands[-1]
    if function == "Where":
        return choose(x.low > 0, operands[1], choose(x.high == 0, y, hull(operands[1], y)))
    if function == "Equal":
        return Bounds.of((x.low == y.high) & (x.high == y.low), ~((x.high < y.low) | (y.high < x.low)))
    if function == "IsNaN":
        return Bounds.of(0, np.isnan(x.low))
    if function in _GATED:
        return hull(x, ZERO).provided(x.finite)
    if function in ("Sin", "Cos"):
        return Bounds.of(-1, 1).provided(x.finite)
    if function not in _MONOTONE:
        return UNKNOWN
    entry = FUNCTIONS[function]
    corners = product(*[(low, np.clip(0, low, high), high) for low, high in operands])
    results = [entry.numpy(*corner, *(alpha, beta) * entry.has_parameters) for corner in corners]
    defined = (y.low > 0) | (y.high < 0) if function == "Div" else ~np.isnan(y.low)
    return hull(*[Bounds.of(result, result) for result in results]).provided(defined & ~np.isnan(x.low))
