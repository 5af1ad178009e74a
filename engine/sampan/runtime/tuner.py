"""Where a plan's tensors lie in the arena, and the tuner that times the alternatives.

The busiest tensors share a hot region of at most `l3_size` bytes, so that they keep reusing the same cache lines.
The rest lie in a cold region. A placement changes addresses only, so every one gives the same bits.
"""

from collections.abc import Hashable
from typing import Any

from .. import native
from .device import Settings

LARGEST, BUSIEST, EARLIEST = "largest_first", "busiest_first", "earliest_first"
MOST_CHOICES = 256


class Choices:
    """The settled choices of one model, shared by its threads and clones."""

    def __init__(self) -> None:
        self._reports: dict[Hashable, dict[str, Any]] = {}

    def get(self, key: Hashable) -> str | None:
        report = self._reports.get(key)
        return str(report["choice"]) if report else None

    def add(self, key: Hashable, report: dict[str, Any]) -> None:
        self._reports[key] = report
        for oldest in list(self._reports)[:-MOST_CHOICES]:
            self._reports.pop(oldest, None)

    def reports(self) -> list[dict[str, Any]]:
        return [report | {"seconds": dict(report["seconds"])} for report in list(self._reports.values())]


class Placement:
    def __init__(self, plan: native.Plan, settings: Settings) -> None:
        self._plan, self._budget = plan, settings.l3_size
        self._untimed: list[str] = []
        self._seconds: dict[str, float] = {}
        self._place(LARGEST)
        exceeds_budget = self._budget > 0 and self.cold > 0
        if exceeds_budget:
            self._place(BUSIEST)
        self.tuning = exceeds_budget and settings.l3_autotune

    def _place(self, rule: str) -> None:
        self.rule = rule
        self.hot, self.cold = self._plan.place(native.enum(rule), self._budget)
        self.bytes = self.hot + self.cold

    def _candidates(self) -> list[str]:
        """The fixed rule, and each other one that places differently and needs no more memory."""
        most, distinct = self.bytes, {self._plan.locations.tobytes(): self.rule}
        for rule in (LARGEST, EARLIEST):
            self._place(rule)
            if self.bytes <= most:
                distinct.setdefault(self._plan.locations.tobytes(), rule)
        return list(distinct.values())

    def prepare_repeat(self, key: Hashable, choices: Choices) -> None:
        """Before each run but the first, while tuning. The first pays for page faults, so it is never timed."""
        if chosen := choices.get(key):
            self.tuning = False
        else:
            self._untimed = self._untimed or self._candidates()
        self._place(chosen or self._untimed[0])

    def record(self, key: Hashable, choices: Choices, seconds: float, shapes: dict[str, list[int]]) -> None:
        if not self.tuning or not self._untimed:
            return
        self._seconds[self._untimed.pop(0)] = seconds
        if not self._untimed:
            self._place(min(self._seconds, key=self._seconds.__getitem__))
            self.tuning = False
            choices.add(key, {"shapes": shapes, "seconds": self._seconds, "choice": self.rule})
