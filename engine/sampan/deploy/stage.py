"""One model with the steps before and after it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ..errors import InputError
from ..feeds import FeedChecker
from ..predictor import load
from .batching import Batcher
from .document import Document, Where
from .schema import Entry
from .steps.base import Binding, Feeder, Kind, Reader, Sample, SettingError
from .steps.image import open_picture
from .steps.text import as_text


def _as_arrays(item: Any) -> Any:
    if not isinstance(item, Mapping):
        raise InputError("This deployment has no preprocess step, so its input must be arrays by name.")
    return item


OPENERS = {"picture": open_picture, "text": as_text, "arrays": _as_arrays}


@contextmanager
def _blaming(document: Document, where: Where) -> Iterator[None]:
    try:
        yield
    except SettingError as error:
        raise document.error((*where, error.key), str(error)) from None


class Stage:
    def __init__(self, document: Document, entry: Entry, options: Mapping[str, Any]) -> None:
        self.predictor = load(entry.model, **entry.options | dict(options))
        self.batcher = Batcher(self.predictor)
        self.takes: Kind = next((step.takes for step in entry.preprocess.values()), "arrays")
        self._checker = FeedChecker(self.predictor.inputs, self.predictor._model.unused_inputs)
        self._feeders: list[Feeder] = []
        self._readers: dict[str, Reader] = {}
        model = Binding(self.predictor)
        for where, before in entry.preprocess.items():
            with _blaming(document, where):
                self._feeders.append(before.bind(model))
        for position, (where, after) in enumerate(entry.postprocess.items(), 1):
            name = str(where[-1])
            with _blaming(document, where):
                self._readers[f"{name}_{position}" if name in self._readers else name] = after.bind(model)

    def feed(self, samples: list[Sample]) -> None:
        for sample in samples:
            sample.item = OPENERS[self.takes](sample.item)
            if not self._feeders:
                sample.feeds, sample.lods = dict(sample.item), getattr(sample.item, "lods", {})
        for feeder in self._feeders:
            feeder(samples)
        for sample in samples:
            sample.feeds = self._checker.arrays(sample.feeds)
            sample.lods = self._checker.lods(sample.lods, sample.feeds)

    def read(self, sample: Sample) -> dict[str, Any]:
        sample.results = {key: read(sample) for key, read in self._readers.items()} or dict(sample.outputs)
        return sample.results
