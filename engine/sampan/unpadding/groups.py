"""Sorts a batch's items into groups of like length. Each runs cut to its longest item, with its real tokens packed."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..analysis import BatchProofs, Extent, Padding
from ..graph.dtypes import Array
from ..graph.shapes import Shape
from ..graph.value import Packed
from ..runtime.profile import StepTime
from ..runtime.session import Model, Session
from .packing import PADDING_COST, PackedGraph

# What one more run costs: the weights are fetched again, threads meet after each step, and Python has its share.
TOKENS_A_THREAD, PRODUCTS_A_RUN = 6, 1 << 23
MOST_ANSWERS = 4096

Shapes = tuple[tuple[str, Shape], ...]


class Group(NamedTuple):
    items: Array
    longest: int
    packed: PackedGraph | None = None


class Unpadder:
    """Any number of threads may use it at once."""

    def __init__(self, model: Model, mask: str) -> None:
        self._model, self._mask, self._proofs = model, mask, BatchProofs(model)
        shapes = {info.name: info.shape or () for info in model.graph.inputs}
        self._open = [name for name, shape in shapes.items() if shape[1:] and not isinstance(shape[1], int)]
        weights = sum(math.prod(each.shape) for each in model.graph.constants.values() if isinstance(each, Packed))
        self._tokens_a_run = TOKENS_A_THREAD * model.settings.threads + PRODUCTS_A_RUN / max(weights, 1)
        self._token_rows = lru_cache(MOST_ANSWERS)(self._prove)

    def run(self, session: Session, tensors: dict[str, Array], profile: list[StepTime] | None) -> bool:
        """Leaves the outputs among the tensors. False if the batch is to run as it is."""
        mask = tensors[self._mask]
        (count, width), lengths = mask.shape, np.count_nonzero(mask, axis=1)
        if not lengths.all() or not np.array_equal(mask, np.arange(width) < lengths[:, None]):
            return False
        if mask.size - lengths.sum() < self._tokens_a_run or any(a.shape[:1] != (count,) for a in tensors.values()):
            return False
        if not (groups := self._groups(tuple((name, array.shape) for name, array in tensors.items()), lengths, width)):
            return False
        parts = []
        for items, longest, packed in groups:
            part = {
                name: (array[:, :longest] if self._is_padded(name, array.shape, width) else array).take(items, 0)
                for name, array in tensors.items()
            }
            part |= packed.index_feeds(lengths[items]) if packed else {}
            (session.runner(packed.graph) if packed else session.main).run(part, {}, profile)
            parts.append(part)
        places = np.concatenate([group.items for group in groups]).argsort()
        for name in session.main.output_names:
            tensors[name] = np.concatenate([part[name] for part in parts]).take(places, 0)
        return True

    def _groups(self, shapes: Shapes, lengths: Array, width: int) -> list[Group] | None:
        """Each item must be proved to have the same results alone as in the batch, and as in its group."""
        if (token_rows := self._common_rows(shapes, lengths, width)) is None:
            return None
        groups = _cheapest_groups(lengths, self._tokens_a_run / (PADDING_COST if token_rows else 1))
        for position, (items, longest, _) in enumerate(groups):
            if (rows := self._common_rows(shapes, lengths[items], longest)) is None:
                return None
            groups[position] = Group(items, longest, PackedGraph.for_lengths(self._model, rows, lengths[items]))
        return groups

    def _common_rows(self, shapes: Shapes, lengths: Array, width: int) -> frozenset[str] | None:
        count, distinct = len(lengths), sorted(set(lengths.tolist()))
        if count == 1 and distinct != [width]:  # it has the results that it has in a pair, padded or not
            count, distinct = 2, [*distinct, width]
        answers = [self._token_rows(shapes, count, width, length) for length in distinct if count > 1]
        if None in answers:
            return None
        padded = [rows for rows, length in zip(answers, distinct, strict=False) if rows is not None and length < width]
        return frozenset.intersection(*set(padded)) if padded else frozenset()

    def _is_padded(self, name: str, shape: Shape, width: int) -> bool:
        return name in self._open and shape[1:2] == (width,)

    def _prove(self, shapes: Shapes, count: int, longest: int, length: int) -> frozenset[str] | None:
        width, batch, item = dict(shapes)[self._mask][1], {}, {}
        for name, shape in shapes:
            if self._is_padded(name, shape, width):
                padding = Padding(0, True) if name == self._mask else Padding(math.nan, False)
                batch[name] = Extent((count, longest, *shape[2:]), padding=padding)
                item[name] = Extent((1, length, *shape[2:]))
            else:
                batch[name], item[name] = Extent((count, *shape[1:])), Extent((1, *shape[1:]))
        relation = self._proofs.relate(batch, item)
        return relation.token_rows if relation and relation.by_rows else None


def _cheapest_groups(lengths: Array, cost_of_a_run: float) -> list[Group]:
    """A position of a group costs 1."""
    order = np.argsort(lengths, kind="stable")
    sizes, counts = np.unique(lengths, return_counts=True)
    ends = np.concatenate([[0], counts.cumsum()])
    costs, starts = np.zeros(len(ends)), [0]  # of the best groups up to each end, and where the last of them starts
    for end, size in enumerate(sizes, 1):
        choices = costs[:end] + (ends[end] - ends[:end]) * size + cost_of_a_run
        starts.append(int(choices.argmin()))
        costs[end] = choices[starts[end]]
    groups, end = [], len(sizes)
    while end:
        groups.append(Group(order[ends[starts[end]] : ends[end]], int(sizes[end - 1])))
        end = starts[end]
    return groups
