"""A stream's state at one moment, and the moves between separate arrays and slabs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .. import native
from ..errors import SampanError
from ..graph.dtypes import BOOL, Array
from ..graph.mapping import ordinary_pages
from ..graph.shapes import replace
from .flow import Conditions
from .rewrite import InPlaceGraph, SlabInputs

# Huge pages are quicker to fill and to read, but their spare room takes memory. On ordinary pages it takes none until
# it is filled, so a large slab gets those, with ample room, and seldom moves.
LEAST_SPARE, MOST_HUGE_BYTES, AMPLE = 128, 128 << 20, 4


class State(NamedTuple):
    """The inputs of `in_place`, or else those of the model. No run changes what a State holds.

    Runs under these `conditions` take it as it lies. None means that the next run must lay it out anew.
    """

    values: dict[str, Any]
    in_place: InPlaceGraph | None = None
    conditions: Conditions | None = None

    def by_input(self) -> dict[str, Any]:
        """Caches are views of their slabs, in the slabs' dtype."""
        values = dict(self.values)
        for inputs in self.in_place.slabs if self.in_place else ():
            values.update(zip(inputs.group.names, _filled(inputs, self.values), strict=True))
            del values[inputs.slab], values[inputs.extent]
        return values

    def with_room(self, slab: str, length: int, memory_limit: int) -> State:
        assert self.in_place
        [inputs] = [inputs for inputs in self.in_place.slabs if inputs.slab == slab]
        return self._replace(values=self.values | new_slab(inputs, self.by_input(), memory_limit, length))


def _filled(inputs: SlabInputs, values: Mapping[str, Array]) -> Array:
    return values[inputs.slab][(slice(None),) * (1 + inputs.group.axis) + (slice(values[inputs.extent].shape[1]),)]


def new_slab(inputs: SlabInputs, state: Mapping[str, Array], memory_limit: int, needed: int = 0) -> dict[str, Array]:
    """A slab with a copy of the group's caches and with room for the `needed` length, and its extent."""
    caches = [state[name] for name in inputs.group.names]
    axis, dtype, shape = inputs.group.axis, inputs.group.dtype, caches[0].shape
    needed = max(needed, shape[axis])
    step_bytes = len(caches) * math.prod(replace(shape, axis)) * dtype.itemsize
    if needed * step_bytes > memory_limit:
        raise SampanError(
            f"This run needs {needed * step_bytes:,} bytes for its state, but memory_limit is {memory_limit:,}."
        )
    room, allocate = needed + max(needed // 2, LEAST_SPARE), native.allocate
    if room * step_bytes > MOST_HUGE_BYTES:
        room, allocate = AMPLE * needed, ordinary_pages
    room = min(room, memory_limit // step_bytes) + 1  # and so seldom a power of two, at which heads share cache sets
    slab = allocate(room * step_bytes).view(dtype).reshape(len(caches), *replace(shape, axis, room))
    values = {inputs.slab: slab, inputs.extent: np.empty((0, shape[axis]), BOOL)}
    for target, cache in zip(_filled(inputs, values), caches, strict=True):
        target[...] = cache
    return values
