"""Lowerings of the tree ensembles of ai.onnx.ml."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ....errors import OperandError
from ....graph.dtypes import BOOL, FLOAT32, FLOAT64, INT64, Array, kind_of
from ....graph.limits import check_sparse
from ....ops.host.classical import AsRows
from ....ops.movement.copies import Gather
from ....ops.trees.forest import Forest
from ...builder import GraphBuilder
from ..node import OnnxNode, lowers
from .classical import DOMAIN, TRANSFORMS, best_label, listed, one_of_two, transformed, two_scores

AGGREGATES = {"AVERAGE": "mean", "SUM": "sum", "MIN": "min", "MAX": "max"}


def _check_lengths(subject: str, *lists: Any) -> None:
    if len({np.shape(values) for values in lists}) != 1 or np.ndim(lists[0]) != 1:
        raise OperandError(f"the lists that describe the {subject} differ in length")


def _numbered(node: OnnxNode, name: str, choices: Sequence[str], default: int) -> str:
    if not 0 <= (number := node.get(name, default)) < len(choices):
        raise OperandError(f"there is no {name} {number}")
    return choices[number]


def _votes(leaves: Any, targets: Any, weights: Any, shape: tuple[int, int]) -> Array:
    _check_lengths("leaves", leaves, targets, weights)
    if shape[1] < 1 or min(leaves, default=0) < 0:
        raise OperandError("it needs a target, and only leaves can vote")
    if not all(0 <= target < shape[1] for target in targets):
        raise OperandError(f"a leaf votes for none of the {shape[1]} targets")
    check_sparse(shape, FLOAT64)
    index = np.array(leaves, INT64), np.array(targets, INT64)
    votes = np.full(shape, np.nan)
    votes[index] = 0
    np.add.at(votes, index, weights)
    return votes


def _missing_is_true(node: OnnxNode, count: int) -> Array:
    return np.array(node.ints("nodes_missing_value_tracks_true") or [0] * count, BOOL)


@lowers("TreeEnsemble", domain=DOMAIN)
def _tree_ensemble(g: GraphBuilder, node: OnnxNode) -> str:
    def children(side: str) -> Array:
        numbers = np.array(node.ints(f"nodes_{side}nodeids"), INT64)
        leaves = node.ints(f"nodes_{side}leafs")
        _check_lengths("nodes", numbers, leaves, modes)
        return np.where(leaves, ~numbers, numbers)

    modes = node.required("nodes_modes", np.ndarray)
    targets, members = node.ints("leaf_targetids"), _tensor(node, "membership_values")
    shape = len(targets), node.get("n_targets", max(targets, default=0) + 1)
    op = Forest(
        roots=np.array(node.ints("tree_roots"), INT64),
        features=np.array(node.ints("nodes_featureids"), INT64),
        modes=modes,
        splits=_tensor(node, "nodes_splits"),
        members=tuple(
            tuple(members[a + 1 : b].tolist()) for a, b in pairwise([-1, *np.flatnonzero(np.isnan(members))])
        ),
        children=np.stack([children("false"), children("true")], 1),
        missing_is_true=_missing_is_true(node, len(modes)),
        votes=_votes(range(len(targets)), targets, _tensor(node, "leaf_weights"), shape),
        aggregate=_numbered(node, "aggregate_function", list(AGGREGATES.values()), 1),
    )
    return transformed(g, g.add(op, *node.inputs), _numbered(node, "post_transform", TRANSFORMS, 0))


def _tensor(node: OnnxNode, name: str) -> Array:
    if kind_of((numbers := node.get(name, np.zeros(0))).dtype) not in "fiu":
        raise OperandError(f"the attribute '{name}' must hold numbers")
    return numbers.astype(FLOAT64).ravel()


def _numbers(node: OnnxNode, name: str) -> Array:
    return _tensor(node, name + "_as_tensor") if name + "_as_tensor" in node.attributes else np.array(node.floats(name))


def _older_forest(g: GraphBuilder, node: OnnxNode, prefix: str, width: int) -> str:
    """The older form lists leaves among the nodes, and knows each by its tree and a number within that."""
    trees, modes = node.ints("nodes_treeids"), node.texts("nodes_modes")
    columns = [node.ints(f"nodes_{name}ids") for name in ("node", "falsenode", "truenode", "feature")]
    _check_lengths("nodes", trees, modes, *columns, _numbers(node, "nodes_values"), _missing_is_true(node, len(modes)))
    _check_lengths("leaves", node.ints(prefix + "_treeids"), node.ints(prefix + "_nodeids"))
    keys = list(zip(trees, node.ints("nodes_nodeids"), strict=True))
    inner = np.array([mode != "LEAF" for mode in modes], BOOL)
    numbers = dict(zip(keys, np.where(inner, inner.cumsum() - 1, ~((~inner).cumsum() - 1)).tolist(), strict=True))
    branches = list(zip(trees, node.ints("nodes_falsenodeids"), node.ints("nodes_truenodeids"), strict=True))
    links = [(tree, child) for (tree, *pair), used in zip(branches, inner, strict=True) if used for child in pair]
    voters = list(zip(node.ints(prefix + "_treeids"), node.ints(prefix + "_nodeids"), strict=True))
    comparisons = ["BRANCH_" + name for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
    if not numbers.keys() >= {*links, *voters} or not set(modes) <= {"LEAF", *comparisons}:
        raise OperandError("a tree refers to a node that does not exist, or has an unknown mode")
    op = Forest(
        roots=np.array(list({key[0]: numbers[key] for key in reversed(keys)}.values()), INT64),
        features=np.array(node.ints("nodes_featureids"), INT64)[inner],
        modes=np.array([comparisons.index(mode) for mode in modes if mode != "LEAF"], INT64),
        splits=_numbers(node, "nodes_values")[inner],
        children=np.array([numbers[key] for key in links], INT64).reshape(-1, 2),
        missing_is_true=_missing_is_true(node, len(modes))[inner],
        votes=_votes(
            [~numbers[key] for key in voters],
            node.ints(prefix + "_ids"),
            _numbers(node, prefix + "_weights"),
            (int((~inner).sum()), width),
        ),
        aggregate=AGGREGATES[node.choice("aggregate_function", "SUM", *AGGREGATES)],
    )
    x = node.inputs[0] if g.dtype(node.inputs[0]) == FLOAT32 else g.cast(node.inputs[0], FLOAT64)
    scores, base = g.add(op, g.add(AsRows(), x)), _numbers(node, "base_values")
    return g.cast(g.apply("Add", scores, g.constant(base, g.dtype(x))) if base.size else scores, FLOAT32)


@lowers("TreeEnsembleRegressor", domain=DOMAIN)
def _tree_regressor(g: GraphBuilder, node: OnnxNode) -> str:
    scores = _older_forest(g, node, "target", node.get("n_targets", 1))
    return transformed(g, scores, node.choice("post_transform", *TRANSFORMS))


@lowers("TreeEnsembleClassifier", domain=DOMAIN)
def _tree_classifier(g: GraphBuilder, node: OnnxNode) -> list[str]:
    labels, classes = listed(node, "classlabels"), node.ints("class_ids")
    transform = node.choice("post_transform", *TRANSFORMS)
    if len(labels) != 2 or len(set(classes)) != 1:
        scores = _older_forest(g, node, "class", len(labels))
        return [best_label(g, labels, scores), transformed(g, scores, transform)]
    # Whichever class the leaves name, their one score speaks for the second.
    is_probability = transform != "LOGISTIC" and bool((_numbers(node, "class_weights") >= 0).all())
    if classes[0] == 0 and _numbers(node, "base_values").size < 2:
        score = _older_forest(g, node, "class", 1)
        scores = two_scores(g, score, transform, is_probability)
    else:
        both = _older_forest(g, node, "class", 2)
        score, scores = g.add(Gather(axis=1), both, g.constant(classes[0])), transformed(g, both, transform)
    return [one_of_two(g, labels, score, 0.5 * is_probability), scores]
