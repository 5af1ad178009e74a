"""Lowerings of the ai.onnx.ml domain."""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from ...errors import OperandError
from ...graph.dtypes import BOOL, FLOAT32, FLOAT64, INT64, STRING, Array, kind_of
from ...graph.limits import check_sparse
from ...ops.classical import AsRows, Forest, Lookup, Probit, ZipMap
from ...ops.matmul import MatMul
from ...ops.movement import Gather
from ...ops.normalization import Softmax
from ...ops.reduction import ArgExtreme, Reduce
from ...ops.views import Reshape
from ..builder import GraphBuilder, Unsupported
from .node import OnnxNode, lowers

DOMAIN = "ai.onnx.ml"
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
AGGREGATES = {"AVERAGE": "mean", "SUM": "sum", "MIN": "min", "MAX": "max"}
_LISTS = {"strings": STRING, "int64s": INT64, "ints": INT64, "floats": FLOAT32}


def _listed(node: OnnxNode, stem: str) -> Array:
    """An attribute whose name ends in its type."""
    for suffix, dtype in (_LISTS | {"tensor": None}).items():
        if f"{stem}_{suffix}" in node.attributes:
            return np.asarray(node.attributes[f"{stem}_{suffix}"], dtype)
    raise OperandError(f"it has no {stem}")


def _floats(g: GraphBuilder, node: OnnxNode, name: str, default: float) -> str:
    return g.constant(node.get(name, ()) or default, FLOAT32)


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
    x, indices = node.inputs
    return g.add(Gather(axis=-1, wraps=False), g.add(AsRows(), x), g.add(Reshape(), indices, g.constant([-1])))


@lowers("Binarizer", domain=DOMAIN)
def _binarize(g: GraphBuilder, node: OnnxNode) -> str:
    [x] = node.inputs
    real = x if kind_of(g.dtype(x)) == "f" else g.cast(x, FLOAT64)
    return g.cast(g.apply("Greater", real, node.get("threshold", 0.0)), g.dtype(x))


@lowers("Scaler", domain=DOMAIN)
def _scale(g: GraphBuilder, node: OnnxNode) -> str:
    [x] = node.inputs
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
    [x] = node.inputs
    replaced = node.get("replaced_value_float", 0.0) if g.dtype(x).kind == "f" else node.get("replaced_value_int64", 0)
    missing = g.apply("IsNaN", x) if math.isnan(replaced) else g.apply("Equal", x, replaced)
    return g.apply("Where", missing, g.constant(_listed(node, "imputed_value"), g.dtype(x)), x)


@lowers("LabelEncoder", "CategoryMapper", domain=DOMAIN)
def _encode(g: GraphBuilder, node: OnnxNode) -> str:
    if node.type == "LabelEncoder" and node.opset >= 2:
        keys, values = _listed(node, "keys"), _listed(node, "values")
    else:  # both ways between strings and numbers
        keys = np.array(node.required("cats_strings" if node.type == "CategoryMapper" else "classes_strings"), STRING)
        values = np.array(node.get("cats_int64s", tuple(range(len(keys)))), INT64)
        keys, values = (keys, values) if g.dtype(node.inputs[0]) == STRING else (values, keys)
    name, default = {"O": ("string", "_Unused"), "f": ("float", -0.0)}.get(values.dtype.kind, ("int64", -1))
    fallback = np.array(node.attributes.get("default_tensor", node.get(f"default_{name}", default)), values.dtype)
    return g.add(Lookup(keys=keys, values=np.append(values, fallback)), *node.inputs)


@lowers("ZipMap", domain=DOMAIN)
def _zip_map(g: GraphBuilder, node: OnnxNode) -> str:
    return g.add(ZipMap(labels=tuple(_listed(node, "classlabels").tolist())), *node.inputs)


def _linear_scores(g: GraphBuilder, node: OnnxNode, count: int) -> str:
    weights = g.constant(np.reshape(node.required("coefficients"), (count, -1)).T, FLOAT32)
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


def _votes(leaves: Any, targets: Any, weights: Any, shape: tuple[int, int]) -> Array:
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
        return np.where(node.ints(f"nodes_{side}leafs"), ~numbers, numbers)

    targets, members = node.ints("leaf_targetids"), node.get("membership_values", np.zeros(0)).astype(FLOAT64)
    shape = len(targets), node.get("n_targets", max(targets) + 1)
    op = Forest(
        roots=np.array(node.ints("tree_roots"), INT64),
        features=np.array(node.ints("nodes_featureids"), INT64),
        modes=node.required("nodes_modes"),
        splits=node.required("nodes_splits").astype(FLOAT64),
        members=tuple(
            tuple(members[a + 1 : b].tolist()) for a, b in pairwise([-1, *np.flatnonzero(np.isnan(members))])
        ),
        children=np.stack([children("false"), children("true")], 1),
        missing_is_true=_missing_is_true(node, len(node.required("nodes_modes"))),
        votes=_votes(range(len(targets)), targets, node.required("leaf_weights"), shape),
        aggregate=list(AGGREGATES.values())[node.get("aggregate_function", 1)],
    )
    return _transformed(g, g.add(op, *node.inputs), TRANSFORMS[node.get("post_transform", 0)])


def _numbers(node: OnnxNode, name: str) -> Array:
    return np.array(node.attributes.get(name + "_as_tensor", node.get(name, ())), FLOAT64)


def _older_forest(g: GraphBuilder, node: OnnxNode, prefix: str, width: int) -> str:
    """The older form lists leaves among the nodes, and knows each by its tree and a number within that."""
    trees, modes = node.ints("nodes_treeids"), node.required("nodes_modes")
    keys = list(zip(trees, node.ints("nodes_nodeids"), strict=True))
    inner = np.array([mode != "LEAF" for mode in modes], BOOL)
    numbers = dict(zip(keys, np.where(inner, inner.cumsum() - 1, ~((~inner).cumsum() - 1)).tolist(), strict=True))
    branches = list(zip(trees, node.ints("nodes_falsenodeids"), node.ints("nodes_truenodeids"), strict=True))
    children = [
        [numbers[tree, child] for child in pair] for (tree, *pair), used in zip(branches, inner, strict=True) if used
    ]
    voters = [~numbers[key] for key in zip(node.ints(prefix + "_treeids"), node.ints(prefix + "_nodeids"), strict=True)]
    comparisons = ["BRANCH_" + name for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
    op = Forest(
        roots=np.array(list({key[0]: numbers[key] for key in reversed(keys)}.values()), INT64),
        features=np.array(node.ints("nodes_featureids"), INT64)[inner],
        modes=np.array([comparisons.index(mode) for mode in modes if mode != "LEAF"], INT64),
        splits=_numbers(node, "nodes_values")[inner],
        children=np.array(children, INT64).reshape(-1, 2),
        missing_is_true=_missing_is_true(node, len(modes))[inner],
        votes=_votes(
            voters, node.ints(prefix + "_ids"), _numbers(node, prefix + "_weights"), (int((~inner).sum()), width)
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
