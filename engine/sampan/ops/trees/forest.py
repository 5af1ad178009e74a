"""Ensembles of decision trees, and the one kind of node that their kernel knows."""

from functools import cached_property
from typing import Annotated, Any

import numpy as np

from ...errors import OperandError
from ...graph.dtypes import FLOAT32, FLOAT64, INT32, Array, DType
from ...graph.shapes import Shape
from ...graph.value import Value
from ..base import Operator, OpGraph, require
from ..flow import Flow, by_batch
from ..steps import Steps

MODES = AT_MOST, BELOW, AT_LEAST, ABOVE, EQUAL, UNEQUAL, MEMBER = range(7)
NODE = np.dtype([("split", FLOAT64), ("feature", INT32), ("children", INT32, 3)])


class Forest(Operator):
    """A child or a root is a node's number, or the complement of a leaf's."""

    real_only = True
    kernel_dtypes = (FLOAT32, FLOAT64)
    roots: Array
    features: Array
    modes: Array
    splits: Array
    members: tuple[tuple[float, ...], ...] = ()  # for each node of that mode, in order
    children: Array  # [nodes, 2]: if false, if true
    missing_is_true: Array
    votes: Array  # [leaves, targets], with NaN where a leaf has none
    aggregate: Annotated[str, ("sum", "mean", "min", "max")] = "sum"

    def output_dtypes(self, dtype: DType) -> list[DType]:
        _ = self._tables
        return [dtype]

    def output_shapes(self, data: Value) -> list[Shape]:
        if data.rank != 2 or data.shape[1] < self._width:
            raise OperandError(f"the trees read {self._width} features from each row")
        return [(data.shape[0], self.votes.shape[1])]

    def axis_flow(self, outs: list[Value], data: Value) -> Flow:
        return by_batch(outs)

    def emit(self, steps: Steps, outs: list[Value], data: Value) -> list[Value]:
        out = steps.new(outs[0])
        steps.call(
            "forest",
            **{"in": steps.arranged(data), **self._tables},
            out=out,
            rows=data.shape[0],
            features=data.shape[1],
            trees=len(self.roots),
            targets=out.shape[1],
            item_bytes=data.dtype.itemsize,
            extreme={"max": 1, "min": -1}.get(self.aggregate, 0),
            divisor=float(len(self.roots) if self.aggregate == "mean" else 1),
        )
        return [out]

    def check_saved(self, graph: OpGraph) -> None:
        _ = self._tables

    @cached_property
    def _width(self) -> int:
        return int(self.features.max(initial=0)) + 1

    @cached_property
    def _tables(self) -> dict[str, Any]:
        """The kernel trusts them, so the fields are checked here."""
        self._check()
        inner = self._plain_nodes()
        first_leaf, leaves = len(inner), np.zeros(len(self.votes), NODE)
        leaves["children"] = ~np.arange(len(leaves))[:, None]
        nodes, roots = np.concatenate([inner, leaves]), self.roots.astype(INT32)
        for links in (nodes["children"], roots):
            links[:] = np.where(links < 0, first_leaf + ~links, links)
        voters, targets = np.nonzero(~np.isnan(self.votes) & ((self.votes != 0) | (self.aggregate in ("min", "max"))))
        arrays = {
            "nodes": nodes.view(FLOAT64),
            "roots": roots,
            "vote_starts": voters.searchsorted(np.arange(len(leaves) + 1)).astype(INT32),
            "vote_targets": targets.astype(INT32),
            "vote_weights": self.votes[voters, targets].astype(FLOAT64),
        }
        return {name: Value.of(array) for name, array in arrays.items()} | {"first_leaf": first_leaf}

    def _check(self) -> None:
        count, lists = self.features.size, (self.features, self.modes, self.splits, self.missing_is_true)
        numbering = all(array.dtype.kind in "iu" for array in (self.roots, self.features, self.modes, self.children))
        if not numbering or self.votes.dtype.kind != "f" or self.splits.dtype.kind != "f":
            raise OperandError("the trees need whole numbers for their nodes, and floats for splits and votes")
        alike = {array.shape for array in lists} == {(count,)} and self.children.shape == (count, 2)
        require(
            alike and (self.roots.ndim, self.votes.ndim) == (1, 2), "the lists that describe the nodes differ in length"
        )
        if any(((links >= count) | (links < -len(self.votes))).any() for links in (self.roots, self.children)):
            raise OperandError("a tree refers to a node that does not exist")
        require(((self.features >= 0) & (self.features < 1 << 31)).all(), "a node reads a feature that cannot exist")
        if not np.isin(self.modes, MODES).all() or (self.modes == MEMBER).sum() != len(self.members):
            raise OperandError("a node has an unknown mode, or lacks its members")
        require(_is_acyclic(self.children.astype(np.intp)), "a tree has a cycle")

    def _plain_nodes(self) -> Array:
        """Each asks whether a value is at most its split. One that asks for equality leads on to a search."""
        nodes, splits = np.zeros(len(self.modes), NODE), self.splits.astype(FLOAT64)
        no, yes = self.children.T.astype(INT32)
        flipped = (np.isin(self.modes, (AT_LEAST, ABOVE)) & ~np.isnan(splits)) | (self.modes == UNEQUAL)
        nodes["split"] = np.where(np.isin(self.modes, (BELOW, AT_LEAST)), _just_below(splits), splits)
        nodes["feature"] = self.features
        missing = np.where(self.missing_is_true.astype(bool), yes, no)
        nodes["children"] = np.stack([np.where(flipped, yes, no), np.where(flipped, no, yes), missing], 1)
        members, searches = iter(self.members), list[tuple[float, int, tuple[int, int, int]]]()

        def search(edges: list[float], ends: list[int], feature: int) -> int:
            """`ends` says where a value goes that lies up to each edge, and above the last."""
            if not edges:
                return ends[0]
            half = len(edges) // 2
            lower, upper = (
                search(edges[:half], ends[: half + 1], feature),
                search(edges[half + 1 :], ends[half + 1 :], feature),
            )
            searches.append((edges[half], feature, (upper, lower, upper)))
            return len(nodes) + len(searches) - 1

        for position in np.flatnonzero(self.modes >= EQUAL):
            values = np.unique(next(members) if self.modes[position] == MEMBER else splits[position])
            values, (outside, inside, _) = values[~np.isnan(values)], nodes["children"][position].tolist()
            edges = np.stack([_just_below(values), values], 1).ravel().tolist()
            nodes["children"][position, :2] = search(
                edges, [outside, inside] * len(values) + [outside], self.features[position]
            )
        return np.concatenate([nodes, np.array(searches, NODE)])


def _just_below(numbers: Array) -> Array:
    """No value is at most NaN, as none is below minus infinity."""
    return np.where(numbers == -np.inf, np.nan, np.nextafter(numbers, -np.inf))


def _is_acyclic(children: Array) -> bool:
    """Takes away the nodes without a parent, until none is left."""
    parents = np.bincount(children[children >= 0], minlength=len(children))
    free, left = np.flatnonzero(parents == 0), len(children)
    while free.size:
        left, below = left - free.size, children[free].ravel()
        below, counts = np.unique(below[below >= 0], return_counts=True)
        parents[below] -= counts
        free = below[parents[below] == 0]
    return left == 0
