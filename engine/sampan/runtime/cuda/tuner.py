"""Whether a plan's hot region persists in L2 while its graphs run."""

from ... import native
from ..choices import Choices, TuningKey
from ..device import Settings
from ..layouts import BUSIEST, placed
from ..tuner import LEAST_GAIN, Placement

WITH, WITHOUT = "l2_window", "no_window"
TRIALS = 3  # the first launch of a graph uploads it, and the first with a window fills that


class WindowPlacement(Placement):
    """The busiest tensors always share the hot region, so only the window is tuned."""

    def __init__(self, plan: native.KernelPlan, settings: Settings) -> None:
        self.layout = placed(BUSIEST, plan, BUSIEST, settings.l3_size)
        self.tuning = settings.l3_autotune and self.layout.hot > 0
        self.window_bytes, self.untimed_runs = self.layout.hot, 0
        self._trials = [WITHOUT] * TRIALS + [WITH] * TRIALS
        self._seconds = {}

    def prepare_repeat(self, key: TuningKey, choices: Choices) -> None:
        chosen = choices.get(key)
        self.tuning = chosen not in (WITH, WITHOUT)
        self._choose(self._trials[0] if self.tuning else chosen)

    def record(self, key: TuningKey, choices: Choices, seconds: float) -> None:
        """Noise only ever adds time, so the fastest run of each kind counts."""
        name = self._trials.pop(0)
        self._seconds[name] = min(seconds, self._seconds.get(name, seconds))
        if not self._trials:
            chosen = WITH if self._seconds[WITH] * LEAST_GAIN < self._seconds[WITHOUT] else WITHOUT
            choices.add(key, self._seconds, chosen)
            self.tuning = False
            self._choose(chosen)

    def _choose(self, name: str | None) -> None:
        self.window_bytes = self.layout.hot if name == WITH else 0
