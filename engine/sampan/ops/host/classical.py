"""Operators of classical machine learning, as converters of scikit-learn and boosted trees write them."""

from typing import Annotated, Any

import numpy as np

from ...errors import OperandError
from ...graph.dtypes import FLOAT32, FLOAT64, Array, DType, container_of, dtype_name
from ...graph.shapes import Shape, show
from ...graph.value import Value
from ..base import Operator
from ..movement.views import View
from .containers import ContainerOperator
from .strings import each

COMPARISONS = (np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal)
MEMBER = len(COMPARISONS)


class AsRows(View):
    """A vector becomes a batch of one."""

    def output_shapes(self, data: Value) -> list[Shape]:
        if data.rank == 0:
            raise OperandError("it needs features, not a scalar")
        return [data.shape if data.rank > 1 else (1, *data.shape)]


class KeyTable(Operator):
    """Maps each element to the value of the last equal key, or else to the value after the last. NaN equals NaN."""

    keys: Array
    values: Array

    def output_dtypes(self, dtype: DType) -> list[DType]:
        if dtype != self.keys.dtype or self.keys.ndim != 1 or self.values.shape != (self.keys.size + 1,):
            raise OperandError(f"it needs keys of type {dtype_name(dtype)}, and a value for each")
        return [self.values.dtype]

    def compute(self, data: Array) -> list[Array]:
        positions = {key if key == key else None: position for position, key in enumerate(self.keys.tolist())}
        return [self.values[each(lambda key: positions.get(key if key == key else None, -1), data, np.dtype(np.intp))]]


class ZipMap(ContainerOperator):
    """Turns each row of scores into a dict by label."""

    real_only = True
    labels: tuple[int | str, ...]

    def output_dtypes(self, dtype: DType) -> list[DType]:
        return [container_of("sequence", container_of("map", FLOAT32))]

    def compute(self, scores: Array) -> list[Any]:
        if scores.ndim not in (1, 2) or scores.shape[-1] != len(self.labels):
            raise OperandError(f"{len(self.labels)} labels do not suit scores of {show(scores.shape)}")
        return [[dict(zip(self.labels, row, strict=True)) for row in np.atleast_2d(scores).tolist()]]


class Probit(Operator):
    real_only = True

    def compute(self, data: Array) -> list[Array]:
        from statistics import NormalDist

        def quantile(p: float) -> float:
            return NormalDist().inv_cdf(p) if 0 < p < 1 else {0.0: -np.inf, 1.0: np.inf}.get(p, np.nan)

        return [each(quantile, data, FLOAT64)]


class Forest(Operator):
    """Decision trees. A child or a root is a node's number, or the complement of a leaf's."""

    real_only = True
    roots: Array
    features: Array
    modes: Array  # positions in COMPARISONS, or MEMBER
    splits: Array
    members: tuple[tuple[float, ...], ...] = ()  # for each node of that mode, in order
    children: Array  # [nodes, 2]: if false, if true
    missing_is_true: Array
    votes: Array  # [leaves, targets], with NaN where a leaf has none
    aggregate: Annotated[str, ("sum", "mean", "min", "max")] = "sum"

    def output_dtypes(self, dtype: DType) -> list[DType]:
        count, lists = self.features.size, (self.features, self.modes, self.splits, self.missing_is_true)
        numbering = all(array.dtype.kind in "iu" for array in (self.roots, self.features, self.modes, self.children))
        if not numbering or self.votes.dtype.kind != "f" or self.splits.dtype.kind != "f":
            raise OperandError("the trees need whole numbers for their nodes, and floats for splits and votes")
        if (
            {array.shape for array in lists} != {(count,)}
            or self.children.shape != (count, 2)
            or (self.roots.ndim, self.votes.ndim) != (1, 2)
        ):
            raise OperandError("the lists that describe the nodes differ in length")
        if any(((links >= count) | (~links >= len(self.votes))).any() for links in (self.roots, self.children)):
            raise OperandError("a tree refers to a node that does not exist")
        if not set(self.modes.tolist()) <= set(range(MEMBER + 1)) or (self.modes == MEMBER).sum() != len(self.members):
            raise OperandError("a node has an unknown mode, or lacks its members")
        return [dtype]

    def output_shapes(self, data: Value) -> list[Shape]:
        if data.rank != 2 or not 0 <= self.features.min(initial=0) <= self.features.max(initial=0) < data.shape[1]:
            raise OperandError(f"the trees read {int(self.features.max(initial=0)) + 1} features from each row")
        return [(data.shape[0], self.votes.shape[1])]

    def compute(self, data: Array) -> list[Array]:
        """All rows descend all trees together, one level at a time."""
        at = np.tile(self.roots, (len(data), 1))
        for _ in range(len(self.features) + 1):
            rows, trees = np.nonzero(at >= 0)
            if len(rows) == 0:
                return [self._aggregated(self.votes[~at])]
            nodes = at[rows, trees]
            at[rows, trees] = self.children[
                nodes, self._decide(nodes, data[rows, self.features[nodes]]).astype(np.intp)
            ]
        raise OperandError("a tree has a cycle")

    def _decide(self, nodes: Array, values: Array) -> Array:
        modes, verdicts = self.modes[nodes], np.zeros(len(nodes), bool)
        for mode in set(self.modes.tolist()) - {MEMBER}:
            verdicts |= (modes == mode) & COMPARISONS[mode](values, self.splits[nodes])
        for node, members in zip(np.flatnonzero(self.modes == MEMBER), self.members, strict=True):
            verdicts[nodes == node] = np.isin(values[nodes == node], members)
        return np.where(np.isnan(values), self.missing_is_true[nodes], verdicts)

    def _aggregated(self, votes: Array) -> Array:
        if self.aggregate in ("min", "max"):
            extremes = (np.fmin if self.aggregate == "min" else np.fmax).reduce(votes, 1, initial=np.nan)
            return np.where(np.isnan(extremes), 0, extremes)
        return np.asarray(np.nansum(votes, 1) / (len(self.roots) if self.aggregate == "mean" else 1))
