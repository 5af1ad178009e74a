"""Takes what is known of an operator's operands through its Flow, to its results."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from ..graph.lod import Level
from ..graph.tracing import identical
from ..graph.value import Value
from ..ops.base import Operator
from ..ops.flow import MIXED, ROWS, SEQUENCES, Flow, Label, Labels
from .bounds import PADDED, REAL, UNKNOWN, Bounds, choose
from .factors import SHARED, TOKENS, Factor, Factors, Unproved, roles, shared, sizes
from .masking import Operands, result_bounds
from .tensors import TensorPair


class Batch(NamedTuple):
    """How the inputs were joined."""

    items: Factor
    lods: dict[str, tuple[Factor, Level, Level]]  # by role: the rows, with the batch's offsets and the item's
    padded: bool

    def factors_for(self, whole: int, alone: int) -> Factors:
        """For a new axis along which all elements are equal. Any factors would be right; these are the likely ones."""
        if identical(whole * self.items.alone, alone * self.items.whole) and whole % self.items.whole == 0:
            return (self.items, *shared(whole // self.items.whole))
        if whole == alone:
            return shared(whole)
        if self.padded and whole > alone:
            return (Factor(TOKENS, whole, alone),)
        for factor in (self.items, *[rows for rows, _, _ in self.lods.values()]):
            if factor[1:] == (whole, alone):
                return (factor,)
        raise Unproved

    def has_own_lod(self, tensor: TensorPair) -> bool:
        """Whether its first axis holds an input's rows, under that input's LoD."""
        for rows, *levels in self.lods.values():
            if tensor.axes and tensor.axes[0] == (rows,):
                lods = tensor.whole.lod, tensor.alone.lod
                return all(len(lod) == 1 and lod[0] is level for lod, level in zip(lods, levels, strict=True))
        return False


class Passage:
    """Raises Unproved where items would mix."""

    def __init__(self, op: Operator, flow: Flow, operands: Sequence[TensorPair | None], batch: Batch) -> None:
        self.op, self.flow, self.operands, self.batch = op, flow, operands, batch
        self.labels: list[Labels | None] = [*flow.inputs, *[MIXED] * len(operands)][: len(operands)]
        self.read = [
            (tensor, own) for tensor, own in zip(operands, self.labels, strict=True) if tensor and own is not None
        ]
        self.factors: dict[Label, Factors] = {SEQUENCES: (batch.items,)}
        self.cut_short: set[Label] = set()
        for tensor, labels in self.read:
            if tensor.axes is None or (ROWS in labels and not batch.has_own_lod(tensor)):
                raise Unproved
            for factors, label in zip_longest(tensor.axes, labels):
                self._meet(label, factors or ())

    def _meet(self, label: Label | None, factors: Factors) -> None:
        if label is None:
            allowed = roles(factors) <= {SHARED}
        elif label in self.flow.pooled:
            allowed = roles(factors) <= {SHARED, TOKENS}
        else:
            allowed = label not in self.flow.causal or _is_one_stretch(factors)
        if not allowed or (factors and label is not None and self.factors.setdefault(label, factors) != factors):
            raise Unproved

    def results(self, wholes: Sequence[Value], alones: Sequence[Value]) -> list[TensorPair]:
        agrees = all(tensor.agrees for tensor, _ in self.read)
        results = [
            TensorPair(whole, alone, list(self._axes(labels, whole, alone)), agrees)
            for labels, whole, alone in zip(self.flow.outputs, wholes, alones, strict=False)
        ]
        for label in self.flow.cuts.keys() - {label for labels in self.flow.outputs for label in labels}:
            self._cut(label, 1, 1)
        if self.batch.padded and agrees:
            self._bound(results)
        return results

    def _axes(self, labels: Labels, whole: Value, alone: Value) -> Iterator[Factors]:
        for label, size, own in zip_longest(labels[: whole.rank], whole.shape, alone.shape):
            if label is None:
                factors = shared(size)
            elif label in self.flow.cuts:
                factors = self._cut(label, size, own)
            else:
                factors = self.factors.get(label) or self.batch.factors_for(size, own)
            if sizes(factors) != (size, own):
                raise Unproved
            yield factors

    def _cut(self, label: Label, whole: int, alone: int) -> Factors:
        factors = self.factors.get(label, ())
        if self.flow.cuts[label] == (0, 1) and sizes(factors) == (whole, alone):
            return factors
        if not _is_one_stretch(factors):
            raise Unproved
        self.cut_short.add(label)
        if whole == alone:
            return shared(whole)
        if not self.batch.padded or whole < alone:
            raise Unproved
        return (Factor(TOKENS, whole, alone),)

    def _bound(self, results: Sequence[TensorPair]) -> None:
        labelled = [*zip(results, self.flow.outputs, strict=False), *self.read]
        frame = list(dict.fromkeys(key for pair in labelled for key in _token_keys(*pair)))
        aligned = [
            _aligned(tensor.bounds, _token_keys(tensor, labels), frame) if tensor and labels is not None else UNKNOWN
            for tensor, labels in zip(self.operands, self.labels, strict=True)
        ]
        pooled = [axis for axis, (label, _) in enumerate(frame) if label in self.flow.pooled]
        given = Operands([tensor.whole if tensor else None for tensor in self.operands], aligned, pooled)
        bounds = result_bounds(self.op, given).spread(len(frame))
        for axis, (label, _) in enumerate(frame):
            if label in self.cut_short:  # the padding of the result may come from real positions
                is_padding = np.indices(bounds.low.shape)[axis] == PADDED
                bounds = choose(is_padding, bounds.over([axis]), bounds.at(axis, REAL))
        for result, labels in zip(results, self.flow.outputs, strict=False):
            kept = [frame.index(key) for key in _token_keys(result, labels)]
            others = [axis for axis in range(len(frame)) if axis not in kept]
            real: Any = (..., *[REAL] * len(others))
            result.worked_out = Bounds(*(side.transpose(*kept, *others)[real] for side in bounds)) if frame else bounds


def _is_one_stretch(factors: Factors) -> bool:
    """Whether each position along the axis has the same number in the batch as alone."""
    return len(factors) <= 1 and roles(factors) <= {SHARED, TOKENS}


def _token_keys(tensor: TensorPair, labels: Labels) -> list[tuple[Any, int]]:
    return [(labels[axis], place) for axis, place in tensor.token_axes]


def _aligned(bounds: Bounds, keys: Sequence[tuple[Any, int]], frame: Sequence[tuple[Any, int]]) -> Bounds:
    positions = list(map(frame.index, keys))
    regions = (2,) * len(frame)
    return Bounds(*(side[tuple(np.indices(regions)[positions])] for side in bounds)).spread(len(frame))
