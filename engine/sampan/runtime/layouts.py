"""The ways to run one plan: the order of its steps, and where its tensors lie. All give the same bits.

The busiest tensors share a hot region of at most `l3_size` bytes, so that they keep reusing the same cache lines.
The rest lie in a cold region.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from .. import native
from .device import Settings

LARGEST, BUSIEST, EARLIEST = "largest_first", "busiest_first", "earliest_first"
TENSORS_SHARE = 2  # weights, inputs and results pass through the same cache, so tensors count on half of it
BANDS_IN_CACHE = 16  # for each thread. Fewer than eight take no larger bands, which would only outgrow their own caches
WINDOWS_ALLOWANCE = 1.25  # a chain's input, windows and result all live at once, which can take more memory
SCALES = [4.0**power for power in (-3, -2, -1, 1, 2, 3)]  # of the budget, for the alternatives
SURE_CACHE, CACHE_PER_CORE = 32 << 20, 4 << 20


class Layout(NamedTuple):
    name: str
    plan: native.KernelPlan
    hot: int
    cold: int
    bytes: int


LayoutMaker = Callable[[], Layout | None]


def detected_cache() -> int:
    """A few cores of a large shared processor see all of its last-level cache, but get only a part."""
    return min(native.last_level_cache_bytes(), max(SURE_CACHE, CACHE_PER_CORE * native.usable_cores()))


def placed(name: str, plan: native.KernelPlan, rule: str, budget: int, apart: bool = True) -> Layout:
    hot, cold = plan.place(native.enum(rule), budget, apart)
    return Layout(name, plan, hot, cold, hot + cold)


def _depth_first(plan: native.KernelPlan, cache: int, settings: Settings) -> Layout | None:
    band, budget = cache // (BANDS_IN_CACHE * max(8, settings.threads)), settings.l3_size
    banded = plan.banded(settings.threads, band, max(cache, budget) // TENSORS_SHARE)
    return placed(f"bands_of_{band}", banded, BUSIEST, budget, settings.l3_locked) if banded else None


def plain_layout(plan: native.KernelPlan, budget: int, apart: bool = False) -> Layout:
    return placed(LARGEST, plan, LARGEST, budget, apart)


def fits(layout: Layout, budget: int) -> bool:
    return budget == 0 or layout.bytes <= budget // TENSORS_SHARE


def over_budget_layout(plain: Layout, settings: Settings) -> Layout:
    """The fixed rule for a plan that does not fit."""
    budget = settings.l3_size
    banded = _depth_first(plain.plan, budget, settings)
    if banded and banded.bytes <= plain.bytes * WINDOWS_ALLOWANCE:
        return banded
    busiest = placed(BUSIEST, plain.plan.copy(), BUSIEST, budget, settings.l3_locked)
    return busiest if plain.cold and busiest.bytes <= plain.bytes else plain


def alternatives(plain: Layout, settings: Settings) -> list[LayoutMaker]:
    """The likeliest first: bands for a cache nearer to the machine's, in case the budget misjudges it."""
    budget = settings.l3_size
    detected = detected_cache() or budget
    caches = [int(budget * scale) for scale in SCALES if 1 <= budget * scale < 1 << 62]
    caches.sort(key=lambda cache: abs(math.log2(cache / detected)))
    return [
        *(partial(_depth_first, plain.plan, cache, settings) for cache in caches),
        lambda: plain,
        lambda: placed(EARLIEST, plain.plan.copy(), EARLIEST, budget, settings.l3_locked),
    ]
