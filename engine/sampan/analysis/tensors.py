"""What the proof knows of one tensor."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from ..graph.value import Value
from .bounds import PADDED, REAL, UNKNOWN, Bounds
from .factors import ITEMS, SHARED, TOKENS, Factors, roles, shared

# Integers that count positions: the sum, over the axes that have factors, of the position times the axis's step.
# Each axis has a step for the batch and one for the item.
Ramp: TypeAlias = tuple[tuple[int, int], ...]


@dataclass
class TensorPair:
    """A tensor in two runs: that of the whole batch, and that of one item alone."""

    whole: Value
    alone: Value
    axes: list[Factors] | None = None  # where the item's elements lie in the batch's, if anywhere
    agrees: bool = False  # the elements there are the item's
    worked_out: Bounds | None = None
    ramps: tuple[Ramp, ...] = ()  # one for all elements, or one for each position along the last axis

    @staticmethod
    def same_in_both(whole: Value, alone: Value) -> TensorPair:
        return TensorPair(whole, alone, list(map(shared, whole.shape)), True)

    @property
    def is_shared(self) -> bool:
        return self.agrees and all(roles(factors) <= {SHARED} for factors in self.axes or ())

    @property
    def token_axes(self) -> list[tuple[int, int]]:
        """Each factor of tokens, as its axis and its place in that."""
        places = enumerate(self.axes or ())
        return [(axis, i) for axis, factors in places for i, factor in enumerate(factors) if factor.role == TOKENS]

    @property
    def has_item_rows(self) -> bool:
        """Whether its first axis counts the items, and no other depends on the batch."""
        first, *others = self.axes or [()]
        return [factor.role for factor in first] == [ITEMS] and all(roles(axis) <= {SHARED} for axis in others)

    def has_token_rows(self, tokens: Factors) -> bool:
        """Whether it is [items, tokens, channels], and the proof assumes nothing of its padding that real rows lack."""
        if not self.agrees or [[f.role for f in axis] for axis in self.axes or ()] != [[ITEMS], [TOKENS], [SHARED]]:
            return False
        if not self.axes or self.axes[1] != tokens:  # as after a slice
            return False
        low, high = self.bounds
        return bool(np.isnan(low[PADDED]) or (low[PADDED] <= low[REAL] and high[REAL] <= high[PADDED]))

    @cached_property
    def bounds(self) -> Bounds:
        """Of the batch's elements. A large constant is read only if padding calls for it."""
        if self.worked_out is not None:
            bounds = self.worked_out
        elif self.whole.known is not None and not self.whole.has_traced_elements:
            bounds = Bounds.of_elements(self.whole.known)
        else:
            bounds = UNKNOWN
        return bounds.stored_as(self.whole.dtype).spread(len(self.token_axes))
