"""Lowerings of the ai.onnx.ml domain."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ....errors import OperandError
from ....graph.dtypes import BOOL, FLOAT32, FLOAT64, INT64, STRING, Array, kind_of
from ....graph.limits import check_sparse
from ....ops.host.classical import AsRows, Forest, KeyTable, Probit, ZipMap
from ....ops.movement.copies import Gather
from ....ops.movement.views import Reshape
from ....ops.products.matmul import MatMul
from ....ops.reductions.normalization import Softmax
from ....ops.reductions.reduce import ArgExtreme, Reduce
from ...builder import GraphBuilder, Unsupported
from ..node import OnnxNode, lowers

DOMAIN = "ai.onnx.ml"
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
AGGREGATES = {"AVERAGE": "mean", "SUM": "sum", "MIN": "min", "MAX": "max"}
_LISTS = {"strings": STRING, "int64s": INT64, "ints": INT64, "floats": FLOAT32}


def _listed(node: OnnxNode, stem: str) -> Array:
    """An attribute whose name ends in its type."""
    for suffix, dtype in (_LISTS | {"tensor": None}).items():
        if f"{stem}_{suffix}" in node.attributes:
            name = f"{stem}_{suffix}"
            if dtype is None:
                return node.required(name, np.ndarray).ravel()
            return np.array({STRING: node.texts, INT64: node.ints, FLOAT32: node.floats}[dtype](name), dtype)
    raise OperandError(f"it has no {stem}")


def _floats(g: GraphBuilder, node: OnnxNode, name: str, default: float) -> str:
    return g.constant(node.floats(name) or default, FLOAT32)


def _transformed(g: GraphBuilder, scores: str, transform: str) -> str:
    if transform == "SOFTMAX_ZERO":  # a score of 0 takes no part
        absent = g.apply("Equal", scores, 0)
        return g.apply("Where", absent, 0, g.add(Softmax(), g.apply("Where", absent, -math.inf, scores)))
    if transform == "LOGISTIC":
        return g.apply("Sigmoid", scores)
    return scores if transform == "NONE" else g.add(Softmax() if transform == "SOFTMAX" else Probit(), scores)


def _best(g: GraphBuilder, labels: Array, scores: str) -> str:
    return g.add(Gather(), g.constant(labels, labels.dtype), g.add(ArgExtreme(axis=1, keep_dims=False), scores))


@lowers("ArrayFeatureExtractor", domain=DOMAIN)
def _extract(g: GraphBuilder, node: OnnxNode) -> str:
    x, indices = node.exactly(2)
    return g.add(Gather(axis=-1, wraps=False), g.add(AsRows(), x), g.add(Reshape(), indices, g.constant([-1])))


@lowers("Binarizer", domain=DOMAIN)
def _binarize(g: GraphBuilder, node: OnnxNode) -> str:
    [x] = node.exactly(1)
    real = x if kind_of(g.dtype(x)) == "f" else g.cast(x, FLOAT64)
    return g.cast(g.apply("Greater", real, node.get("threshold", 0.0)), g.dtype(x))


@lowers("Scaler", domain=DOMAIN)
def _scale(g: GraphBuilder, node: OnnxNode) -> str:
    [x] = node.exactly(1)
    x = x if g.dtype(x) == FLOAT64 else g.cast(x, FLOAT32)
    offset, scale = (g.cast(_floats(g, node, *attribute), g.dtype(x)) for attribute in (("offset", 0), ("scale", 1)))
    return g.cast(g.apply("Mul", g.apply("Sub", x, offset), scale), FLOAT32)


@lowers("Normalizer", domain=DOMAIN)
def _normalize(g: GraphBuilder, node: OnnxNode) -> str:
    x, norm = g.cast(node.inputs[0], FLOAT32), node.choice("norm", "MAX", "L1", "L2")
    terms = x if norm == "MAX" else g.apply("Abs" if norm == "L1" else "Square", x)
    size = g.add(Reduce(function="Max" if norm == "MAX" else "Sum", first_axis=-1), terms)
    size = g.apply("Sqrt", size) if norm == "L2" else size
    return g.apply("Div", x, g.apply("Where", g.apply("Equal", size, 0), 1, size))


@lowers("Imputer", domain=DOMAIN)
def _impute(g: GraphBuilder, node: OnnxNode) -> str:
    [x] = node.exactly(1)
    replaced = node.get("replaced_value_float", 0.0) if g.dtype(x).kind == "f" else node.get("replaced_value_int64", 0)
    missing = g.apply("IsNaN", x) if math.isnan(replaced) else g.apply("Equal", x, replaced)
    return g.apply("Where", missing, g.constant(_listed(node, "imputed_value"), g.dtype(x)), x)


@lowers("LabelEncoder", "CategoryMapper", domain=DOMAIN)
def _encode(g: GraphBuilder, node: OnnxNode) -> str:
    if node.type == "LabelEncoder" and node.opset >= 2:
        keys, values = _listed(node, "keys"), _listed(node, "values")
    else:  # both ways between strings and numbers
        keys = np.array(node.texts("cats_strings" if node.type == "CategoryMapper" else "classes_strings"), STRING)
        values = np.array(node.ints("cats_int64s") or range(len(keys)), INT64)
        keys, values = (keys, values) if g.dtype(node.inputs[0]) == STRING else (values, keys)
    name, default = {"O": ("string", "_Unused"), "f": ("float", -0.0)}.get(values.dtype.kind, ("int64", -1))
    fallback = node.get("default_tensor", np.array(node.get(f"default_{name}", default), values.dtype))
    if fallback.dtype != values.dtype:
        raise OperandError("its default must have the type of its values")
    return g.add(KeyTable(keys=keys, values=np.append(values, fallback)), *node.inputs)


@lowers("ZipMap", domain=DOMAIN)
def _zip_map(g: GraphBuilder, node: OnnxNode) -> str:
    return g.add(ZipMap(labels=tuple(_listed(node, "classlabels").tolist())), *node.inputs)


def _linear_scores(g: GraphBuilder, node: OnnxNode, count: int) -> str:
    coefficients = node.floats("coefficients")
    if count < 1 or not coefficients or len(coefficients) % count:
        raise OperandError(f"{len(coefficients)} coefficients cannot give {count} scores")
    weights = g.constant(np.reshape(coefficients, (count, -1)).T, FLOAT32)
    product = g.add(MatMul(), g.add(AsRows(), g.cast(node.inputs[0], FLOAT32)), weights)
    return g.apply("Add", product, _floats(g, node, "intercepts", 0))


@lowers("LinearRegressor", domain=DOMAIN)
def _linear_regressor(g: GraphBuilder, node: OnnxNode) -> str:
    return _transformed(g, _linear_scores(g, node, node.get("targets", 1)), node.choice("post_transform", *TRANSFORMS))


@lowers("LinearClassifier", domain=DOMAIN)
def _linear_classifier(g: GraphBuilder, node: OnnxNode) -> list[str]:
    """`multi_class` only tells how the model was trained."""
    labels = _listed(node, "classlabels")
    if len(node.get("intercepts", ())) != len(labels) or len(labels) < 2:
        raise Unsupported("without a score for each of two or more classes")
    scores = _linear_scores(g, node, len(labels))
    return [_best(g, labels, scores), _transformed(g, scores, node.choice("post_transform", *TRANSFORMS))]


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
    return _transformed(g, g.add(op, *node.inputs), _numbered(node, "post_transform", TRANSFORMS, 0))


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
    scores, base = g.add(op, g.add(AsRows(), g.cast(node.inputs[0], FLOAT64))), _numbers(node, "base_values")
    return g.cast(g.apply("Add", scores, g.constant(base, FLOAT64)) if base.size else scores, FLOAT32)


@lowers("TreeEnsembleRegressor", domain=DOMAIN)
def _tree_regressor(g: GraphBuilder, node: OnnxNode) -> str:
    scores = _older_forest(g, node, "target", node.get("n_targets", 1))
    return _transformed(g, scores, node.choice("post_transform", *TRANSFORMS))


@lowers("TreeEnsembleClassifier", domain=DOMAIN)
def _tree_classifier(g: GraphBuilder, node: OnnxNode) -> list[str]:
    labels = _listed(node, "classlabels")
    if len(set(node.ints("class_ids"))) < 2:
        raise Unsupported("with one score for two classes, which the standard does not define")
    scores = _older_forest(g, node, "class", len(labels))
    return [_best(g, labels, scores), _transformed(g, scores, node.choice("post_transform", *TRANSFORMS))]
