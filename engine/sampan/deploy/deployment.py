"""Models with the steps before and after them.

`from_yaml`, `run`, `predictor` and `predictors` are public. The batch job and the server also use the rest.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import ConfigError, InputError, SampanError, printable, suggestion
from ..predictor import Predictor
from .batching import Batcher
from .document import Document
from .items import OPENERS, Kind, without_prefix
from .model import DeployedModel
from .pictures import Pages, pillow
from .schema import ModelEntry, has_several, read_entries
from .steps.base import Sample


class Prepared(NamedTuple):
    """An item that is ready for the models that take it. It serves for one run."""

    samples: dict[str, Sample]
    pages: Pages | None = None  # in place of the samples, for a file of several

    @property
    def tokens(self) -> int:
        """Those that the first models have read, once it has run."""
        return sum(sample.window_tokens or len(sample.spans) for sample in self.samples.values())


class Deployment:
    """Made by `from_yaml`."""

    def __init__(self, models: dict[str, DeployedModel], several: bool, chosen: str | None) -> None:
        self._models, self._several, self._chosen = models, several, chosen
        self._first = {name: model for name, model in models.items() if not model.after}
        self._last = [name for name in models if all(model.after != name for model in models.values())]

    @classmethod
    def from_yaml(cls, path: str | os.PathLike[str], *, only: str | None = None, **options: Any) -> Deployment:
        """`only` names the one model to load, with those that lead to it. Options given here win over the file's."""
        document = Document(Path(path))
        entries = read_entries(document)
        models: dict[str, DeployedModel] = {}
        for name in entries if only is None else _chain(entries, only):
            after = entries[name].after
            models[name] = DeployedModel(document, entries[name], options, models[after] if after else None)
        return cls(models, has_several(document), only)

    @property
    def predictors(self) -> dict[str, Predictor]:
        """By model name. The one model of a file without `models:` is named after the file."""
        return {name: model.predictor for name, model in self._models.items()}

    @property
    def predictor(self) -> Predictor:
        """That of the one model, or of the one that `only` names."""
        return self._the_model().predictor

    def _the_model(self) -> DeployedModel:
        if len(self._models) > 1 and self._chosen is None:
            raise self._ambiguous("has several models")
        return self._models[self._last[0]]

    def _ambiguous(self, reason: str) -> ConfigError:
        names = ", ".join(self._models)
        return ConfigError(printable(f"The deployment {reason}. Name one with --only, or only= in Python: {names}."))

    @property
    def takes(self) -> Kind:
        """What an item is. It raises if no item could be read, for want of a package or of one kind for all models.

        picture: a path, a file's bytes, a Pillow image or a NumPy frame
        audio: a path or a file's bytes
        text: a string, UTF-8 bytes, or the `Path` of a file
        arrays: arrays or lists by name, one array, or a .npy or .npz file as a path or bytes
        """
        kind, *others = {model.takes for model in self._first.values()}
        if others:
            raise self._ambiguous(f"has models for {' and for '.join(sorted([kind, *others]))}")
        if kind == "picture":
            pillow()
        return kind

    def path_to(self, step: str) -> tuple[str, ...] | None:
        """The keys under which the results have that of a step, if they have exactly one."""
        owners = [name for name in self._last if step in self._models[name].result_names]
        return (*owners * self._several, step) if len(owners) == 1 else None

    @property
    def companions(self) -> list[Predictor]:
        """The decoders that steps have loaded."""
        return [companion for model in self._models.values() for companion in model.binding.companions]

    @property
    def batchers(self) -> dict[str, Batcher]:
        return {name: model.batcher for name, model in self._models.items()}

    def limit_runs(self, seconds: float) -> None:
        """Gives each run of a model a timeout."""
        for model in self._models.values():
            model.batcher.timeout = seconds

    def warm_up(self) -> None:
        """Plans and arenas are each thread's own. Loading has warmed up its thread; this does the calling one."""
        for model in self._models.values():
            model.warm_up()

    def prepare(self, item: Any) -> Prepared:
        """Decodes or tokenises an item, or raises a SampanError. Any number of threads may call it at once."""
        item, prefix = without_prefix(item) if self.takes == "text" else (item, None)
        item = OPENERS[self.takes](item)
        return Prepared({}, item) if isinstance(item, Pages) else Prepared(self._start(item, prefix))

    def _start(self, item: Any, prefix: str | None = None) -> dict[str, Sample]:
        return {name: model.start(item, prefix) for name, model in self._first.items()}

    def run_prepared(self, items: Sequence[Prepared]) -> list[dict[str, Any] | SampanError]:
        """Each item's results or error, in order; `json_values.json_safe` makes results fit for JSON.

        Any mix of items will do: they are sorted by length here, and cut into batches of a size that runs best. So a
        longer list wastes less on padding. An item gets what `run` would give it, but for the rounding of floats.
        """
        results = iter(self._run_together([item.samples for item in items if not item.pages]))
        return [self._run_pages(item.pages) if item.pages else next(results) for item in items]

    def _run_pages(self, pages: Pages) -> dict[str, Any] | SampanError:
        """One page is in memory at a time. If one fails, so does the item."""
        done: list[dict[str, Any]] = []
        try:
            for page in self._models[self._last[0]].parts.in_time(pages):
                [results] = self._run_together([self._start(page)])
                if isinstance(results, SampanError):
                    raise results
                done.append({"page": len(done) + 1} | results if pages.are_numbered else results)
        except SampanError as error:
            error.args = (f"Page {len(done) + 1}: {error}",)
            return error
        return {"pages": done}

    def _run_together(self, items: list[dict[str, Sample]]) -> list[dict[str, Any] | SampanError]:
        if any(model.binding.per_region for model in self._models.values()) and len(items) > 1:
            return [result for item in items for result in self._run_together([item])]  # a page's lines take much room
        runs = [_Run({name: [sample] for name, sample in samples.items()}) for samples in items]
        for name, model in self._models.items():
            for run in runs if model.after else ():
                with run.recording():
                    run.samples[name] = [] if run.error else model.take_over(run.samples[str(model.after)])
            waiting = [run for run in runs if not run.error]
            outputs = iter(model.run([sample for run in waiting for sample in run.samples[name]]))
            for run in waiting:
                with run.recording():
                    run.samples[name] = model.read(run.samples[name], [next(outputs) for _ in run.samples[name]])
        return [run.error or self._results(run.samples) for run in runs]

    def _results(self, samples: Mapping[str, list[Sample]]) -> dict[str, Any]:
        results = {name: self._models[name].results(samples[name]) for name in self._last}
        return results if self._several else dict(results[self._last[0]])

    def run(self, item: Any, on_text: Callable[[str], None] | None = None) -> dict[str, Any]:
        """Each postprocess step's result under its name, or the model's outputs if there is no such step.

        With `models:`, those of each model that no other comes after, under the model's name.
        A file of several pages gives a list of all that, under `pages`.
        `on_text` is given the text of `generate` or `transcribe`, piece by piece as it is made.
        """
        prepared = self.prepare(item)
        for sample in prepared.samples.values():
            sample.on_text = on_text
        [results] = self.run_prepared([prepared])
        if isinstance(results, SampanError):
            raise results
        return results

    def feeds(self, item: Any) -> Mapping[str, Any]:
        """What the preprocess steps give `predictor`, for an item that takes one run."""
        model = self._the_model()
        if model.binding.runs_itself:
            raise InputError("An item of this deployment takes many runs. Give the model itself and its arrays.")
        sample = Sample(OPENERS[model.takes](item))
        if isinstance(sample.item, Pages):
            raise InputError("The file has several pages, and each takes a run. Give one of them.")
        model.feed([sample])
        if sample.window:
            raise InputError("The text is too long for one run. Shorten it, or give the text step a max_length.")
        return sample.feeds

    def results(self, outputs: Any) -> dict[str, Any]:
        """What the postprocess steps make of the outputs of `predictor`."""
        model = self._the_model()
        if model.binding.runs_itself or model.binding.reads_places:
            return dict(outputs)  # those steps need the item
        [sample] = model.read([Sample(None)], [outputs])
        return sample.results


@dataclass
class _Run:
    """One item's samples by model, and the first error among them."""

    samples: dict[str, list[Sample]]
    error: SampanError | None = None

    @contextmanager
    def recording(self) -> Iterator[None]:
        try:
            yield
        except SampanError as error:
            self.error = self.error or error


def _chain(entries: Mapping[str, ModelEntry], last: str) -> list[str]:
    if last not in entries:
        raise ConfigError(f"The deployment has no model {last!r}. {suggestion(last, entries)}")
    names = [last]
    while after := entries[names[-1]].after:
        names.append(after)
    return names[::-1]
