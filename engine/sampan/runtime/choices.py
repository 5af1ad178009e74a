"""What the cache tuner has settled on for one model. Threads and clones share it, and a saved model keeps it."""

import copy
from typing import Any, NamedTuple

MOST_CHOICES = 256


class TuningKey(NamedTuple):
    """All that a choice was made for. A segment is known by its first output."""

    segment: str
    l3_size: int
    shapes: tuple[tuple[str, tuple[int, ...]], ...]


class Choices:
    def __init__(self) -> None:
        self._reports: dict[TuningKey, dict[str, Any]] = {}

    def get(self, key: TuningKey) -> str | None:
        """Only once it is settled."""
        report = self._reports.get(key)
        return str(report["choice"]) if report and report["settled"] else None

    def add(self, key: TuningKey, seconds: dict[str, float], choice: str, settled: bool = True) -> None:
        shapes = {name: list(shape) for name, shape in key.shapes}
        self._reports[key] = key._asdict() | {
            "shapes": shapes,
            "seconds": seconds,
            "choice": choice,
            "settled": settled,
        }
        for oldest in list(self._reports)[:-MOST_CHOICES]:
            self._reports.pop(oldest, None)

    def stored(self) -> list[dict[str, Any]]:
        """Plain values, oldest first."""
        return copy.deepcopy(list(self._reports.values()))

    def restore(self, stored: Any) -> None:
        """Takes what `stored` gave. A choice that names no candidate of a later run is simply made again."""
        try:
            for report in stored:
                shapes = tuple((str(name), tuple(map(int, shape))) for name, shape in report["shapes"].items())
                seconds = {str(name): float(time) for name, time in report["seconds"].items()}
                key = TuningKey(str(report["segment"]), int(report["l3_size"]), shapes)
                self.add(key, seconds, str(report["choice"]), bool(report.get("settled", True)))
        except (AttributeError, KeyError, OverflowError, TypeError) as error:
            raise ValueError(f"the cache tuner's choices are malformed: {error!r}") from None
