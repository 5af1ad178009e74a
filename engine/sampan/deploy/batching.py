"""Runs samples together where the graph proves that this changes no result, and else one by one."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from itertools import accumulate, groupby, pairwise

import numpy as np

from ..analysis import BatchProofs, Extent, Padding, Relation
from ..errors import SampanError
from ..graph.dtypes import Array
from ..predictor import Feeds, Lods, Outputs, Predictor
from ..unpadding.packing import PADDING_COST, PackedGraph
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
    counts = {_extent(sample, name).entries for name in sample.feeds}
    return tuple(parts) if len(counts) == 1 and 0 not in counts else None


def length_of(sample: Sample) -> int:
    """Tokens for text, and else the elements of the largest input."""
    return len(sample.spans) or max((getattr(feed, "size", 1) for feed in sample.feeds.values()), default=0)


def _extent(sample: Sample, name: str) -> Extent:
    return Extent(sample.feeds[name].shape, tuple(sample.lods[name][0]) if name in sample.lods else None)


class Batcher:
    def __init__(self, predictor: Predictor, run_alone: bool = False) -> None:
        self._predictor = predictor
        self.timeout: float | None = None  # for each run of the model; the server sets it
        self._proofs = BatchProofs(predictor._model)
        self._padding_cost = 1.0  # less, once a batch has shown that the model's layers can leave it out
        self._joins = not run_alone and not any(info.shape and type(info.shape[0]) is int for info in predictor.inputs)

    def run(self, samples: Sequence[Sample]) -> list[Outputs | SampanError]:
        if len(samples) == 1 or not self._joins:
            return list(map(self._alone, samples))
        done: dict[int, Outputs | SampanError] = {}
        for batch in _batches(samples, self._padding_cost):
            done.update(zip(map(id, batch), self._in_order(batch), strict=True))
        return [done[id(sample)] for sample in samples]

    def _in_order(self, batch: list[Sample]) -> Sequence[Outputs | SampanError]:
        """Where padding is not proved harmless, samples of one length may still be."""
        if results := self._together(batch):
            return results
        if not batch[0].fillers or length_of(batch[0]) == length_of(batch[-1]):
            return list(map(self._alone, batch))
        return [result for _, group in groupby(batch, length_of) for result in self._in_order(list(group))]

    def _run(self, feeds: Feeds, lods: Lods, packed: tuple[PackedGraph, Array] | None = None) -> Outputs:
        if not packed:
            return self._predictor.run(feeds, lods, timeout=self.timeout)
        graph, lengths = packed
        tensors = self._predictor._checker.arrays(feeds) | graph.index_feeds(lengths)
        return self._predictor._run(tensors, {}, self.timeout, None, graph)

    def _packing(self, batch: list[Sample], relations: list[Relation]) -> tuple[PackedGraph, Array] | None:
        """No item reads an output's padding, so that need not be computed even where the model returns it."""
        model, widths = self._predictor._model, [{s.feeds[name].shape[1] for name in s.fillers} for s in batch]
        if not model.may_unpad or batch[0].lods or any(len(width) != 1 for width in widths):
            return None
        lengths = np.array([width for [width] in widths])
        rows = {each.token_rows for each, length in zip(relations, lengths, strict=True) if length < lengths.max()}
        if not rows or not (graph := PackedGraph.for_lengths(model, frozenset.intersection(*rows), lengths)):
            return None
        self._padding_cost = PADDING_COST
        return graph, lengths

    def _alone(self, sample: Sample) -> Outputs | SampanError:
        try:
            return self._run(sample.feeds, sample.lods)
        except SampanError as error:
            return error

    def _together(self, batch: list[Sample]) -> list[Outputs] | None:
        """None if the samples must run apart, which also finds a bad one."""
        if len(batch) == 1:
            return None
        joined = Sample(None, *_joined(batch))
        whole = {name: _extent(joined, name)._replace(padding=_padding(batch, name)) for name in joined.feeds}
        items = [{name: _extent(sample, name) for name in sample.feeds} for sample in batch]
        try:
            relations: list[Relation] = []
            for item, alike in groupby(items):
                if not (found := self._proofs.relate(whole, item)):
                    return None
                relations += [found for _ in alike]
            outputs = self._run(joined.feeds, joined.lods, self._packing(batch, relations))
        except SampanError:
            return None
        results, first = [], 0
        for sample, item, (slices, _, _) in zip(batch, items, relations, strict=True):
            results.append(Outputs({name: part.take(outputs[name], first, whole) for name, part in slices.items()}))
            lods = {name: sample.lods[part.lod_of] for name, part in slices.items() if part.lod_of}
            results[-1].lods = {name: list(map(list, lod)) for name, lod in lods.items()}
            first += next(iter(item.values())).entries
        return results


def _batches(samples: Sequence[Sample], padding_cost: float) -> Iterator[list[Sample]]:
    groups: dict[Hashable, list[Sample]] = {}
    for sample in samples:
        key = batch_key(sample)
        groups.setdefault(id(sample) if key is None else key, []).append(sample)
    for group in groups.values():
        batch: list[Sample] = []
        total, previous = 0.0, 0
        for sample in sorted(group, key=length_of):
            length = length_of(sample)
            padding = padding_cost * len(batch) * (length - previous) if sample.fillers else 0
            full = total + padding + length > (MOST_TOKENS if sample.spans else MOST_ELEMENTS)
            if batch and (full or padding > MOST_PADDING):
                yield batch
                batch, total, padding = [], 0, 0
            batch.append(sample)
            total, previous = total + padding + length, length
        yield batch


def _padding(batch: list[Sample], name: str) -> Padding | None:
    if name not in batch[0].fillers:
        return None
    return Padding(batch[0].fillers[name], all((sample.feeds[name] == 1).all() for sample in batch))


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
