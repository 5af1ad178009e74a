"""Runs samples together where that cannot change a result, and one by one where it could."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from itertools import accumulate, pairwise

import numpy as np

from ..errors import SampanError
from ..graph.dtypes import Array
from ..ops.quantization import DynamicQuantize
from ..predictor import Feeds, Lods, Outputs, Predictor
from ..runtime.session import Model
from .steps.base import Sample

# Past these a batch gains nothing, and its tensors leave the cache.
MOST_TOKENS = 512
MOST_ELEMENTS = 1 << 15
MOST_PADDING = 12  # tokens that one more sample may add to the others: about what a run of its own would cost


def batch_key(sample: Sample) -> Hashable:
    """Samples with equal keys can be joined along their first axis. None joins with nothing."""
    parts = []
    for name, feed in sample.feeds.items():
        if not isinstance(feed, np.ndarray) or not feed.ndim or len(sample.lods.get(name, ())) > 1:
            return None
        parts.append((name, name in sample.lods, None if name in sample.fillers else feed.shape[1:]))
    counts = {_count(sample, name) for name in sample.feeds}
    return tuple(parts) if len(counts) == 1 and 0 not in counts else None


def length_of(sample: Sample) -> int:
    """Tokens for text, and else the elements of the largest input."""
    return len(sample.spans) or max((getattr(feed, "size", 1) for feed in sample.feeds.values()), default=0)


def _count(sample: Sample, name: str) -> int:
    """The sequences of an input that has a LoD, and else its rows."""
    return len(sample.lods[name][0]) - 1 if name in sample.lods else len(sample.feeds[name])


def _may_mix_samples(model: Model) -> bool:
    """Where a scale, a size or a branch follows the data of the whole batch, a check could pass by luck.

    Such sizes and branches, and random operators, all keep a model from being one native segment.
    """
    one_segment = [stage.native for stage in model.stages(model.graph)] == [True]
    return not one_segment or any(isinstance(op, DynamicQuantize) for op in model.graph.nodes)


class Batcher:
    """No file says whether a model keeps the rows of a batch apart. So the first batch is checked against single runs,
    and so is the first padded one. A model that fails a check is never given such a batch again."""

    def __init__(self, predictor: Predictor, run_alone: bool = False) -> None:
        self._predictor = predictor
        self.timeout: float | None = None  # for each run of the model; the server sets it
        self._trusted: dict[bool, bool] = {}  # by whether a batch is padded
        self._token_axes: dict[str, list[int]] = {}  # of each output, along which padding is cut off
        fixed_batch = any(info.shape and isinstance(info.shape[0], int) for info in predictor.inputs)
        if run_alone or fixed_batch or _may_mix_samples(predictor._model):
            self._trusted = {False: False, True: False}

    def run(self, samples: Sequence[Sample]) -> list[Outputs | SampanError]:
        if len(samples) == 1:
            return [self._alone(samples[0])]
        done: dict[int, Outputs | SampanError] = {}
        for batch in self._batches(samples):
            done.update(zip(map(id, batch), self._together(batch) or map(self._alone, batch), strict=True))
        return [done[id(sample)] for sample in samples]

    def _batches(self, samples: Sequence[Sample]) -> Iterator[list[Sample]]:
        groups: dict[Hashable, list[Sample]] = {}
        for sample in samples:
            key = batch_key(sample)
            groups.setdefault(id(sample) if key is None else key, []).append(sample)
        for group in groups.values():
            batch: list[Sample] = []
            total = previous = 0
            for sample in sorted(group, key=length_of):
                length = length_of(sample)
                padding = len(batch) * (length - previous) if sample.fillers else 0
                full = total + padding + length > (MOST_TOKENS if sample.spans else MOST_ELEMENTS)
                if batch and (full or padding > (MOST_PADDING if self._trusted.get(True, True) else 0)):
                    yield batch
                    batch, total, padding = [], 0, 0
                batch.append(sample)
                total, previous = total + padding + length, length
            yield batch

    def _run(self, feeds: Feeds, lods: Lods) -> Outputs:
        return self._predictor.run(feeds, lods, timeout=self.timeout)

    def _alone(self, sample: Sample) -> Outputs | SampanError:
        try:
            return self._run(sample.feeds, sample.lods)
        except SampanError as error:
            return error

    def _together(self, batch: list[Sample]) -> list[Outputs] | None:
        """None if the samples must run one by one, which also finds a bad one."""
        padded = bool(batch[0].fillers) and length_of(batch[0]) != length_of(batch[-1])
        if len(batch) == 1 or self._trusted.get(padded) is False:
            return None
        if padded not in self._trusted and _same_feeds(batch[0], batch[-1]):  # a check would prove nothing
            return None
        try:
            parts = _split(self._run(*_joined(batch)), batch)
            if padded not in self._trusted:
                passed = parts is not None and self._check(batch, parts, padded)
                self._trusted[padded] = passed and self._trusted.get(padded, True)  # another thread's failure stays
        except SampanError:
            return None
        if parts is None or not self._trusted[padded]:
            return None
        return [self._trimmed(*pair) for pair in zip(parts, batch, strict=True)] if padded else parts

    def _check(self, batch: list[Sample], parts: list[Outputs], padded: bool) -> bool:
        ops = [op for op in self._predictor.ops if op.reads_elements]
        joined = [(op.last_input_shapes, op.last_output_shapes) for op in ops]
        first, last = (self._run(sample.feeds, sample.lods) for sample in (batch[0], batch[-1]))
        # An operator that folds the batch away, such as a maximum over it, may happen to change nothing in this one.
        for op, (inputs, outputs) in zip(ops, joined, strict=True):
            if op.last_input_shapes != inputs and op.last_output_shapes == outputs:
                return False
        if padded:
            self._token_axes = {name: _differing_axes(first[name], parts[0][name]) for name in first}
        return _close(self._trimmed(parts[0], batch[0]) if padded else parts[0], first) and _close(parts[-1], last)

    def _trimmed(self, outputs: Outputs, sample: Sample) -> Outputs:
        for name, axes in self._token_axes.items():
            cuts = (slice(length_of(sample) if axis in axes else None) for axis in range(outputs[name].ndim))
            outputs[name] = outputs[name][tuple(cuts)]
        return outputs


def _joined(batch: list[Sample]) -> tuple[dict[str, Array], dict[str, list[list[int]]]]:
    feeds, lods = {}, {}
    for name, longest in batch[-1].feeds.items():
        arrays = [sample.feeds[name] for sample in batch]
        if name in batch[0].fillers:
            feeds[name] = np.full((len(batch), longest.shape[1]), batch[0].fillers[name], longest.dtype)
            for row, array in zip(feeds[name], arrays, strict=True):
                row[: array.shape[1]] = array[0]
        else:
            feeds[name] = np.concatenate(arrays)
        if name in batch[0].lods:
            lengths = (end - start for sample in batch for start, end in pairwise(sample.lods[name][0]))
            lods[name] = [[0, *accumulate(lengths)]]
    return feeds, lods


def _split(outputs: Outputs, batch: list[Sample]) -> list[Outputs] | None:
    """Each sample's share, or None if an output does not follow the batch."""
    bounds = [0, *accumulate(_count(sample, next(iter(sample.feeds))) for sample in batch)]
    parts = [Outputs() for _ in batch]
    for part in parts:
        part.lods = {}
    for name, array in outputs.items():
        if not isinstance(array, np.ndarray) or not array.ndim:
            return None
        offsets, *deeper = outputs.lods.get(name, [range(len(array) + 1)])
        if deeper or len(offsets) != bounds[-1] + 1:
            return None
        for part, (first, last) in zip(parts, pairwise(bounds), strict=True):
            part[name] = array[offsets[first] : offsets[last]]
            if name in outputs.lods:
                part.lods[name] = [[offset - offsets[first] for offset in offsets[first : last + 1]]]
    return parts


def _same_feeds(one: Sample, other: Sample) -> bool:
    return all(np.array_equal(feed, other.feeds[name]) for name, feed in one.feeds.items())


def _differing_axes(one: Array, other: Array) -> list[int]:
    return [axis for axis, (a, b) in enumerate(zip(one.shape, other.shape, strict=False)) if a != b]


def _close(got: Outputs, want: Outputs) -> bool:
    """Sums of floats may be taken in another order in a batch. All else must be equal."""
    for name, array in want.items():
        if got[name].shape != array.shape:
            return False
        if array.dtype.kind == "f":
            slack = 1e-5 * np.abs(array).max(initial=0, where=np.isfinite(array))
            if not np.allclose(got[name], array, 1e-5, slack, equal_nan=True):
                return False
        elif not np.array_equal(got[name], array):
            return False
    return got.lods == want.lods
