"""One model with the steps before and after it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import InputError, SampanError
from ..predictor import Outputs, load
from .batching import Batcher
from .document import Document
from .items import Kind, with_lods
from .joining import Joiner
from .parts import PartRunner
from .schema import ModelEntry
from .sources import unpacked
from .steps.arrays import ArraysStep
from .steps.base import Binding, Feeder, Pooled, Reader, Sample, one_by_one
from .warmup import warm_up


class DeployedModel:
    def __init__(
        self, document: Document, entry: ModelEntry, options: Mapping[str, Any], earlier: DeployedModel | None
    ) -> None:
        self._document, self._entry = document, entry
        self.after, self._followed = entry.after, False
        with document.blame((*entry.where, "model")):
            source = unpacked(entry.keys.model)
        self.predictor = load(source, **entry.options | dict(options))
        self.batcher = Batcher(self.predictor, entry.keys.run_alone)
        self.takes: Kind = next((step.takes for step in entry.preprocess.values()), "arrays")
        self.parts = PartRunner(self.predictor, self.batcher)
        self.binding: Binding = Binding(
            self.predictor, earlier.binding if earlier else None, self.parts.run, self.parts.in_time
        )
        if earlier:
            self._follow(earlier)
        self.binding.offers.add(self.takes)
        self._feeders, self._readers = self._bind_feeders(), self._bind_readers()
        if self.binding.runs_itself and len(self._readers) > 1:
            raise document.error((*entry.where, "postprocess"), "generate, transcribe or voice must be the only step.")
        self.binding.array_names += self._readers
        self.result_names = list(self._readers)
        if self.binding.finds_regions:
            self.binding.offers = {"picture"}
        self.warm_up()

    def _follow(self, earlier: DeployedModel) -> None:
        earlier._followed = True
        if self.takes not in earlier.binding.offers:
            offers = " or ".join(sorted(earlier.binding.offers))
            message = f"after: '{self.after}' hands on {offers}, but this model's preprocess takes {self.takes}."
            raise self._document.error((*self._entry.where, "after"), message)

    def _bind_feeders(self) -> list[Feeder]:
        steps = list(self._entry.preprocess.items())
        if not steps and self.after:
            steps = [
                ((*self._entry.where, "after"), ArraysStep(input=name, name=name, add_batch=False))
                for name in self.binding.free
            ]
        feeders = []
        for where, step in steps:
            if step.takes != self.takes:
                raise self._document.error(where, f"{where[-1]} takes {step.takes}, but the first step {self.takes}.")
            with self._document.blame(where):
                feeders.append(step.bind(self.binding))
        return feeders or [one_by_one(self._feed_as_given)]

    def _bind_readers(self) -> dict[str, Reader]:
        readers = {}
        for position, (where, step) in enumerate(self._entry.postprocess.items(), 1):
            name = str(where[-1])
            with self._document.blame(where):
                readers[f"{name}_{position}" if name in readers else name] = step.bind(self.binding)
        return readers

    def warm_up(self) -> None:
        for position, shapes in enumerate(self._entry.keys.warmup):
            with self._document.blame((*self._entry.where, "warmup", position), "warmup: "):
                warm_up(self.predictor, shapes)

    def _feed_as_given(self, sample: Sample) -> None:
        names = self.predictor.get_input_names()
        if not isinstance(sample.item, Mapping) and len(names) != 1:
            raise InputError("This deployment has no preprocess step, so its input must be arrays by name.")
        for name, given in sample.item.items() if isinstance(sample.item, Mapping) else [(names[0], sample.item)]:
            sample.add_feed(name, given)

    def start(self, item: Any, prefix: str | None = None) -> Sample:
        """This model's sample for an opened item."""
        if prefix is not None and not self.binding.has_subwords:
            raise InputError("A prefix needs a model with the text step.")
        [sample] = self._ready([Sample(item, prefix=prefix)])
        return sample

    def take_over(self, earlier: list[Sample]) -> list[Sample]:
        """This model's samples for one item, from those of the model before."""
        return self._ready([source.handed_on(self.takes) for sample in earlier for source in sample.onward()])

    def feed(self, samples: list[Sample]) -> None:
        for feeder in self._feeders:
            feeder(samples)

    def _ready(self, samples: list[Sample]) -> list[Sample]:
        self.feed(samples)
        for sample in samples:
            if not self.binding.runs_itself:
                self.parts.check(sample)
            if self._followed:
                sample.offers[self.takes] = sample.item
            elif self.takes == "picture":
                sample.item = None  # it may be far larger than its tensor, and many items wait in a queue
        return samples

    def run(self, samples: list[Sample]) -> list[Outputs | SampanError | None]:
        """Each sample's outputs. A text in windows gets None, since `read` runs those one by one."""
        if self.binding.runs_itself:
            nothing = Outputs()
            nothing.lods = {}
            return [nothing] * len(samples)
        whole = [sample for sample in samples if not sample.window]
        outputs = iter(self.batcher.run(whole) if whole else ())
        return [None if sample.window else next(outputs) for sample in samples]

    def read(self, samples: list[Sample], outcomes: Sequence[Outputs | SampanError | None]) -> list[Sample]:
        """Fills in the results of one item's samples, and returns them in reading order."""
        readers = {}
        for sample, outputs in zip(samples, outcomes, strict=True):
            if outputs is None or self._was_too_long(sample, outputs):
                outputs, readers[id(sample)] = self._run_windows(sample)
            if isinstance(outputs, SampanError):
                raise outputs
            sample.outputs = outputs
        samples = self.binding.arranges(samples) if self.binding.arranges and samples else samples
        for sample in samples:
            self._read(sample, readers.get(id(sample), self._readers))
        return samples

    def _read(self, sample: Sample, readers: dict[str, Reader]) -> None:
        sample.results = {key: read(sample) for key, read in readers.items()} or dict(sample.outputs)
        if self._followed:
            sample.offers["arrays"] = sample.results | with_lods(sample.outputs, sample.outputs.lods)
        if sample.truncated is not None:
            if "truncated" in sample.results:
                sample.results["output:truncated"] = sample.results["truncated"]
            sample.results["truncated"] = sample.truncated
        if self.binding.per_region:
            for key, result in sample.results.items():
                sample.record |= result if isinstance(result, dict) else {key: result}

    def _was_too_long(self, sample: Sample, outputs: Outputs | SampanError) -> bool:
        shortens = self.binding.shortens if self.binding.tokenizers == 1 else None
        return isinstance(outputs, InputError) and shortens is not None and shortens(sample, self.batcher.timeout)

    def _run_windows(self, text: Sample) -> tuple[Outputs | SampanError, dict[str, Reader]]:
        """The outputs that are needed whole, and readers that have what they need of the others."""
        if self.binding.tokenizers > 1 or not text.windows:
            raise InputError(
                "The text is too long for one run, and the windows of two tokenizers would not line up. "
                "Split it, or give each text step a max_length."
            )
        given_as_they_are = not self._readers and (not self._followed or self.binding.per_region)
        outputs = self.predictor.outputs
        joiner = Joiner(info for info in outputs if given_as_they_are or info.name in self.binding.needed_whole)
        pooled = {key: reader for key, reader in self._readers.items() if isinstance(reader, Pooled)}
        parts: dict[str, list[Any]] = {key: [] for key in pooled}
        for window, result in self.parts.outcomes(text.windows(text)):
            if isinstance(result, SampanError):
                return self._run_windows(text) if self._was_too_long(window, result) else (result, {})
            window.outputs, text.window_tokens = result, text.window_tokens + len(window.spans)
            joiner.add(window)
            for key, reader in pooled.items():
                parts[key].append(reader.of_window(window))
        return joiner.joined(), self._readers | {key: reader.given(parts[key]) for key, reader in pooled.items()}

    def results(self, samples: list[Sample]) -> Any:
        """What this model gives for one item."""
        if self.binding.per_region:
            return [region.record for sample in samples for region in sample.onward()]
        return samples[0].results
