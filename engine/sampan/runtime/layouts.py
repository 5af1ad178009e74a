"""The ways to run one plan: the order of its steps, and where its tensors lie. All give the same bits.

The busiest tensors share a hot region of at most `l3_size` bytes, so that they keep reusing the same cache lines.
The rest lie in a cold region.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from .. import native

LARGEST, BUSIEST, EARLIEST = "largest_first", "busiest_first", "earliest_first"
TENSORS_SHARE = 2  # weights, inputs and results pass through the same cache, so tensors count on half of it
BANDS_IN_CACHE = 32
SCALES = [4.0**power for power in (-3, -2, -1, 1, 2, 3)]  # of the budget, for the alternatives


class Layout(NamedTuple):
    name: str
    plan: native.Plan
    hot: int
    cold: int
    bytes: int


def placed(name: str, plan: native.Plan, rule: str, budget: int) -> Layout:
    hot, cold = plan.place(native.enum(rule), budget)
    return Layout(name, plan, hot, cold, hot + cold)


def _depth_first(plan: native.Plan, cache: int, budget: int) -> Layout | None:
    band = cache // BANDS_IN_CACHE
    banded = plan.banded(band, max(cache, budget) // TENSORS_SHARE)
    return placed(f"bands_of_{band}", banded, BUSIEST, budget) if banded else None


def plain_layout(plan: native.Plan, budget: int) -> Layout:
    return placed(LARGEST, plan, LARGEST, budget)


def fits(layout: Layout, budget: int) -> bool:
    return budget == 0 or layout.bytes <= budget // TENSORS_SHARE


def crowded_layout(plain: Layout, budget: int) -> Layout:
    """The fixed rule for a plan that does not fit."""
    banded = _depth_first(plain.plan, budget, budget)
    if banded and banded.bytes <= plain.bytes:
        return banded
    return placed(BUSIEST, plain.plan.copy(), BUSIEST, budget) if plain.cold else plain


def alternatives(plain: Layout, budget: int) -> Iterator[Layout]:
    """The likeliest first: bands for a cache nearer to the machine's, in case the budget misjudges it."""
    detected = native.last_level_cache_bytes() or budget
    caches = [int(budget * scale) for scale in SCALES if 1 <= budget * scale < 1 << 62]
    for cache in sorted(caches, key=lambda cache: abs(math.log2(cache / detected))):
        if banded := _depth_first(plain.plan, cache, budget):
            yield banded
    yield plain
    yield placed(EARLIEST, plain.plan.copy(), EARLIEST, budget)
