"""Models with the steps before and after them.

`from_yaml`, `run` and `predictor` are public. The batch job and the server also use the rest.
"""

from __future__ import annotations

import os
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import SampanError
from ..predictor import Predictor
from .batching import batch_key, length_of
from .document import Document
from .schema import read_entries
from .stage import Stage
from .steps.base import Kind, Sample


class Prepared(NamedTuple):
    """An item that is ready for the model. It serves for one run."""

    key: Hashable  # items with other keys are never batched with it
    length: int  # tokens for text, and else elements
    samples: dict[str, Sample]


class Deployment:
    """Made by `from_yaml`."""

    def __init__(self, stages: dict[str, Stage]) -> None:
        self._stages = stages

    @classmethod
    def from_yaml(cls, path: str | os.PathLike[str], **options: Any) -> Deployment:
        """Options given here win over the file's."""
        document = Document(Path(path))
        return cls({name: Stage(document, entry, options) for name, entry in read_entries(document).items()})

    @property
    def predictors(self) -> dict[str, Predictor]:
        """By model name. The one model of a file without `models:` is named after the file."""
        return {name: stage.predictor for name, stage in self._stages.items()}

    @property
    def predictor(self) -> Predictor:
        [stage] = self._stages.values()
        return stage.predictor

    @property
    def takes(self) -> Kind:
        """What an item is.

        picture: a path, a file's bytes or a Pillow image
        text: a string, UTF-8 bytes, or the `Path` of a file
        arrays: arrays or lists by name, or a .npy or .npz file as a path or bytes
        """
        [stage] = self._stages.values()
        return stage.takes

    def limit_runs(self, seconds: float) -> None:
        """Gives each run of a model a timeout."""
        for stage in self._stages.values():
            stage.batcher.timeout = seconds

    def prepare(self, item: Any) -> Prepared:
        """Decodes or tokenises an item, or raises a SampanError. Any number of threads may call it at once."""
        samples = {name: Sample(item) for name in self._stages}
        for name, sample in samples.items():
            self._stages[name].feed([sample])
        return Prepared(tuple(map(batch_key, samples.values())), max(map(length_of, samples.values())), samples)

    def run_prepared(self, items: Sequence[Prepared]) -> list[dict[str, Any] | SampanError]:
        """Each item's results or error, in order; `json_values.json_safe` makes results fit for JSON.

        Any mix of items will do: they are sorted by length here, and cut into batches of a size that runs best. So a
        longer list wastes less on padding. An item gets what `run` would give it, but for the rounding of floats.
        """
        [(name, stage)] = self._stages.items()
        samples = [item.samples[name] for item in items]
        results: list[dict[str, Any] | SampanError] = []
        for sample, outputs in zip(samples, stage.batcher.run(samples), strict=True):
            try:
                if isinstance(outputs, SampanError):
                    raise outputs
                sample.outputs = outputs
                results.append(stage.read(sample))
            except SampanError as error:
                results.append(error)
        return results

    def run(self, item: Any) -> dict[str, Any]:
        """Each postprocess step's result under its name, or the model's outputs if there is no such step."""
        [results] = self.run_prepared([self.prepare(item)])
        if isinstance(results, SampanError):
            raise results
        return results

    def feeds(self, item: Any) -> Mapping[str, Any]:
        """What the preprocess steps give the one model."""
        [sample] = self.prepare(item).samples.values()
        return sample.feeds

    def results(self, outputs: Any) -> dict[str, Any]:
        """What the postprocess steps make of the one model's outputs."""
        [stage] = self._stages.values()
        return stage.read(Sample(None, outputs=outputs))
