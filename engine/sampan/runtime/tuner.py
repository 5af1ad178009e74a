"""Picks a plan's layout by the fixed rule, and times the alternatives if its shapes recur."""

from collections.abc import Callable

from .. import native
from .choices import Choices, TuningKey
from .device import Settings
from .layouts import Layout, LayoutMaker, alternatives, fits, over_budget_layout, plain_layout

MOST_ALTERNATIVES = 2  # with the untimed first run and two runs by the fixed rule, that makes five
LEAST_GAIN = 1.03  # less than this is likely noise, so the fixed rule stays


class Placement:
    def __init__(self, plan: native.KernelPlan, settings: Settings) -> None:
        self._settings = settings
        self._plain = plain_layout(plan, settings.l3_size, settings.l3_locked)
        over_budget = not fits(self._plain, settings.l3_size)
        self.layout = over_budget_layout(self._plain, settings) if over_budget else self._plain
        self.tuning = over_budget and settings.l3_autotune
        self._candidates: dict[str, Layout] = {}  # the fixed rule's is the first
        self._pending: list[LayoutMaker] = []
        self._untimed: list[Layout] = []
        self._seconds: dict[str, float] = {}

    def find_candidates(self, check_time: Callable[[], object]) -> None:
        """The fixed rule's layout, and some that differ from it and need no more memory.

        Each can take as long as a first run's planning. If `check_time` raises between two, the next call goes on.
        """
        if not self._candidates:
            self._pending = alternatives(self._plain, self._settings)
            self._candidates = {self.layout.name: self.layout}
        while self._pending and len(self._candidates) <= MOST_ALTERNATIVES:
            candidate = self._pending.pop(0)()
            known = map(_fingerprint, self._candidates.values())
            if candidate and candidate.bytes <= self.layout.bytes and _fingerprint(candidate) not in known:
                self._candidates[candidate.name] = candidate
            check_time()

    def prepare_repeat(self, key: TuningKey, choices: Choices) -> None:
        """Before each run but the first, while tuning. The first pays for page faults, so it is never timed."""
        if not self._untimed:
            self._untimed = [*self._candidates.values(), *[self.layout] * (len(self._candidates) > 1)]
        chosen = choices.get(key)
        if chosen in self._candidates:
            self._choose(chosen)
        else:
            self.layout = self._untimed[0]

    def record(self, key: TuningKey, choices: Choices, seconds: float) -> None:
        """Noise only ever adds time, so of the fixed rule's two runs the faster one counts."""
        if not self._untimed:
            return
        name = self._untimed.pop(0).name
        self._seconds[name] = min(seconds, self._seconds.get(name, seconds))
        if not self._untimed:
            fastest = min(self._seconds, key=self._seconds.__getitem__)
            self._choose(fastest if self._seconds[fastest] * LEAST_GAIN < self._seconds[name] else name)
            choices.add(key, self._seconds, self.layout.name)

    def _choose(self, name: str) -> None:
        self.layout, self.tuning = self._candidates[name], False
        self._candidates, self._pending, self._untimed = {}, [], []


def _fingerprint(layout: Layout) -> tuple[int, bytes]:
    return layout.bytes, layout.plan.locations.tobytes()
