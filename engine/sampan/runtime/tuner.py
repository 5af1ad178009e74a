"""Starts a plan by the fixed rule, and times other layouts and tactics on the caller's runs if its shapes recur."""

import math
from collections.abc import Callable, Generator
from functools import partial
from typing import NamedTuple

from .. import native
from .choices import Choices, TuningKey
from .device import Settings
from .layouts import Layout, LayoutMaker, alternatives, fits, over_budget_layout, plain_layout
from .tactics import TACTICS, fields_of, joined, worth_trying

MOST_ALTERNATIVES = 2  # of the layout
LEAST_GAIN, ROUNDS = 1.02, 4  # a rival must be so much faster in so many rounds running, which noise seldom is
TURN_SECONDS, MOST_TURN_RUNS = 3e-3, 8
LEAST_TUNED_SECONDS = 1e-4  # of a run
RUNS_BEFORE_TACTICS, RUNS_BETWEEN_RIVALS = 8, 2  # so that most runs of a short job take the best way known
FIRST_PAUSE_SECONDS, LAST_PAUSE_SECONDS, LEAST_PAUSE_RUNS = 2, 64, 256  # cores move, and other programs come and go


class Candidate(NamedTuple):
    layout: Layout
    tactics: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return "+".join([self.layout.name, *self.tactics])


class Placement:
    """One thread's way to run a plan."""

    def __init__(self, plan: native.KernelPlan, settings: Settings) -> None:
        self._settings = settings
        self._plain = plain_layout(plan, settings.l3_size, settings.l3_locked)
        self._over_budget = not fits(self._plain, settings.l3_size)
        self.layout = over_budget_layout(self._plain, settings) if self._over_budget else self._plain
        self.tuning = settings.l3_autotune and settings.l3_size > 0 and (self._over_budget or settings.threads > 1)
        self.untimed_runs = 0 if self._over_budget else RUNS_BEFORE_TACTICS
        self._layouts: dict[str, Layout] = {}  # the fixed rule's is the first
        self._pending: list[LayoutMaker] = []
        self._search: Generator[Candidate, float, None] | None = None
        self._seconds: dict[str, float] = {}

    def is_due(self) -> bool:
        """Counts a run that recurs, and says whether it is to be timed."""
        self.untimed_runs -= 1
        return self.untimed_runs < 0

    def find_candidates(self, check_time: Callable[[], object]) -> None:
        """The fixed rule's layout, and some that differ from it and need no more memory.

        Each can take as long as a first run's planning. If `check_time` raises between two, the next call goes on.
        """
        if not self._layouts:
            self._pending = alternatives(self._plain, self._settings) if self._over_budget else []
            self._layouts, self._best = {self.layout.name: self.layout}, Candidate(self.layout)
        while self._pending and len(self._layouts) <= MOST_ALTERNATIVES:
            layout = self._pending.pop(0)()
            known = map(_fingerprint, self._layouts.values())
            if layout and layout.bytes <= self.layout.bytes and _fingerprint(layout) not in known:
                self._layouts[layout.name] = layout
            check_time()

    def prepare_repeat(self, key: TuningKey, choices: Choices) -> None:
        """Before a timed run. The first run pays for page faults, so it is never one."""
        if not self._search:
            self._next = next(search := self._searching(key, choices))
            self._search = search
        self._use(self._next)

    def record(self, key: TuningKey, choices: Choices, seconds: float) -> None:
        search, self._search = self._search, None  # if Ctrl-C ends it, the next timed run starts another
        if search:
            self._next = search.send(seconds)
            self._search = search
        self._use(self._best)

    def _use(self, candidate: Candidate) -> None:
        self.layout = candidate.layout
        self.layout.plan.set_tactics(fields_of(candidate.tactics))

    def _searching(self, key: TuningKey, choices: Choices) -> Generator[Candidate, float, None]:
        """Yields what to time next, and is sent its seconds."""
        fixed, *others = map(Candidate, self._layouts.values())
        layout, *tactics = (choices.get(key) or "").split("+")
        is_known = layout in self._layouts and all(name in TACTICS for name in tactics)
        if is_known:  # from another thread, or from the model's file
            self._best = Candidate(self._layouts[layout], tuple(tactics))
        seconds, pause = (yield self._best), FIRST_PAUSE_SECONDS
        while True:
            if not is_known:
                yield from self._try_rivals(fixed, others, seconds, partial(self._report, key, choices))
            is_known = False
            self.untimed_runs = max(LEAST_PAUSE_RUNS, int(pause / max(seconds, 1e-6)))
            seconds, pause = (yield self._best), min(2 * pause, LAST_PAUSE_SECONDS)

    def _try_rivals(
        self, fixed: Candidate, others: list[Candidate], seconds: float, report: Callable[[bool], None]
    ) -> Generator[Candidate, float, None]:
        has_tactics = self._settings.threads > 1 and seconds >= LEAST_TUNED_SECONDS
        if not (others or has_tactics or self._over_budget):
            return
        self._seconds = {fixed.name: math.inf, self._best.name: seconds}
        if self._best.name != fixed.name and not (yield from self._beats(self._best, fixed)):
            self._best = fixed
        for rival in others:
            self._note(rival, (yield rival))
        report(False)
        for rival in sorted(others, key=lambda each: self._seconds[each.name]):
            promising = self._seconds[rival.name] < self._seconds[self._best.name]
            if promising and (yield from self._beats(rival, self._best)):
                self._best = rival
        for tactic in worth_trying(seconds / max(1, len(fixed.layout.plan.program.starts))) if has_tactics else ():
            self.untimed_runs = RUNS_BETWEEN_RIVALS
            rival = self._best._replace(tactics=joined(self._best.tactics, tactic))
            if tactic not in self._best.tactics and (yield from self._beats(rival, self._best)):
                self._best = rival
        report(True)

    def _beats(self, rival: Candidate, holder: Candidate) -> Generator[Candidate, float, bool]:
        """Noise only ever adds time, so the rival must also beat the holder's fastest turn of all."""
        for _ in range(ROUNDS):
            if (yield from self._turn(holder)) < LEAST_GAIN * (yield from self._turn(rival)):
                return False
        return self._seconds[rival.name] * LEAST_GAIN <= self._seconds[holder.name]

    def _turn(self, candidate: Candidate) -> Generator[Candidate, float, float]:
        times = [(yield candidate)]
        while sum(times) < TURN_SECONDS and len(times) < MOST_TURN_RUNS:
            times.append((yield candidate))
        self._note(candidate, min(times))
        return min(times)

    def _note(self, candidate: Candidate, seconds: float) -> None:
        self._seconds[candidate.name] = min(seconds, self._seconds.get(candidate.name, seconds))

    def _report(self, key: TuningKey, choices: Choices, settled: bool) -> None:
        choices.add(key, dict(self._seconds), self._best.name, settled)


def _fingerprint(layout: Layout) -> tuple[int, bytes]:
    return layout.bytes, layout.plan.locations.tobytes()
