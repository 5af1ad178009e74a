"""Lowerings of the ai.onnx.ml domain."""

import math

import numpy as np

from ....errors import OperandError
from ....graph.dtypes import FLOAT32, FLOAT64, INT64, STRING, Array, content_of, is_container, kind_of
from ....graph.limits import check_sparse
from ....ops.host.classical import AsRows, KeyTable, Probit, ValuesByKey, ZipMap
from ....ops.movement.copies import Concat, Gather, Pad
from ....ops.movement.views import Flatten, Reshape, Slice, Unsqueeze
from ....ops.products.matmul import MatMul
from ....ops.reductions.normalization import Softmax
from ....ops.reductions.reduce import ArgExtreme, Reduce
from ...builder import GraphBuilder
from ..node import OnnxNode, lowers

DOMAIN = "ai.onnx.ml"
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_LISTS = {"strings": STRING, "int64s": INT64, "ints": INT64, "floats": FLOAT32}


def listed(node: OnnxNode, stem: str) -> Array:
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


def transformed(g: GraphBuilder, scores: str, transform: str) -> str:
    if transform == "SOFTMAX_ZERO":  # a score of 0 takes no part
        absent = g.apply("Equal", scores, 0)
        return g.apply("Where", absent, 0, g.add(Softmax(), g.apply("Where", absent, -math.inf, scores)))
    if transform == "LOGISTIC":
        return g.apply("Sigmoid", scores)
    return scores if transform == "NONE" else g.add(Softmax() if transform == "SOFTMAX" else Probit(), scores)


def best_label(g: GraphBuilder, labels: Array, scores: str) -> str:
    return g.add(Gather(), g.constant(labels, labels.dtype), g.add(ArgExtreme(axis=1, keep_dims=False), scores))


def one_of_two(g: GraphBuilder, labels: Array, score: str, threshold: float) -> str:
    """The second label where a column of scores lies above the threshold."""
    above = g.cast(g.apply("Greater", g.add(Reshape(), score, g.constant([-1])), threshold), INT64)
    return g.add(Gather(), g.constant(labels, labels.dtype), above)


def two_scores(g: GraphBuilder, score: str, transform: str, is_probability: bool = False) -> str:
    """The standard is silent on one score for two classes. Converters count on ONNX Runtime to give both."""
    other = g.apply("Sub", 1, score) if is_probability else g.apply("Neg", score)
    return transformed(g, g.add(Concat(axis=1), other, score), transform)


@lowers("OneHotEncoder", domain=DOMAIN)
def _one_hot(g: GraphBuilder, node: OnnxNode) -> str:
    [x], categories = node.exactly(1), listed(node, "cats")
    if (g.dtype(x) == STRING) != (categories.dtype == STRING):
        raise OperandError("its categories must be strings exactly if its input is")
    x, count = g.cast(x, categories.dtype), len(categories)
    if categories.dtype == STRING or not node.flag("zeros", True):
        table = KeyTable(keys=categories, values=np.arange(count + 1), refuses_others=not node.flag("zeros", True))
        x, categories = g.add(table, x), np.arange(count)
    return g.cast(g.apply("Equal", g.add(Unsqueeze(), x, g.constant([-1])), g.constant(categories)), FLOAT32)


@lowers("DictVectorizer", domain=DOMAIN)
def _vectorize_map(g: GraphBuilder, node: OnnxNode) -> str:
    [x], keys = node.exactly(1), node.texts("string_vocabulary") or node.ints("int64_vocabulary")
    return g.add(ValuesByKey(keys=keys, filler="" if _holds_texts(g, x) else 0), x)


def _holds_texts(g: GraphBuilder, name: str) -> bool:
    return is_container(g.dtype(name), "map") and content_of(g.dtype(name)) == STRING


@lowers("CastMap", domain=DOMAIN)
def _cast_map(g: GraphBuilder, node: OnnxNode) -> str:
    [x], to = node.exactly(1), node.choice("cast_to", "TO_FLOAT", "TO_STRING", "TO_INT64")
    check_sparse((width := node.get("max_map", 1),), STRING)
    keys = tuple(range(width)) if node.choice("map_form", "DENSE", "SPARSE") == "SPARSE" else None
    row = g.add(ValuesByKey(keys=keys, filler="0" if _holds_texts(g, x) else 0), x)
    return g.cast(row, {"TO_FLOAT": FLOAT32, "TO_STRING": STRING, "TO_INT64": INT64}[to])


@lowers("FeatureVectorizer", domain=DOMAIN)
def _join_features(g: GraphBuilder, node: OnnxNode) -> str:
    """Each input is cut to its stated width, or filled up with zeros."""
    if len(widths := node.ints("inputdimensions")) != len(node.inputs) or min(widths, default=-1) < 0:
        raise OperandError("it needs a width for each input")
    parts = []
    for x, width in zip(node.inputs, widths, strict=True):
        rows = g.add(Flatten(), g.add(AsRows(), g.cast(x, FLOAT32)))
        longer = g.add(Pad(), rows, g.constant([0, 0, 0, width]))
        parts.append(g.add(Slice(), longer, g.constant([0]), g.constant([width]), g.constant([1])))
    return g.add(Concat(axis=1), *parts)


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
    return g.apply("Where", missing, g.constant(listed(node, "imputed_value"), g.dtype(x)), x)


@lowers("LabelEncoder", "CategoryMapper", domain=DOMAIN)
def _encode(g: GraphBuilder, node: OnnxNode) -> str:
    if node.type == "LabelEncoder" and node.opset >= 2:
        keys, values = listed(node, "keys"), listed(node, "values")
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
    return g.add(ZipMap(labels=tuple(listed(node, "classlabels").tolist())), *node.inputs)


def _linear_scores(g: GraphBuilder, node: OnnxNode, count: int) -> str:
    coefficients = node.floats("coefficients")
    if count < 1 or not coefficients or len(coefficients) % count:
        raise OperandError(f"{len(coefficients)} coefficients cannot give {count} scores")
    weights = g.constant(np.reshape(coefficients, (count, -1)).T, FLOAT32)
    product = g.add(MatMul(), g.add(AsRows(), g.cast(node.inputs[0], FLOAT32)), weights)
    return g.apply("Add", product, _floats(g, node, "intercepts", 0))


@lowers("LinearRegressor", domain=DOMAIN)
def _linear_regressor(g: GraphBuilder, node: OnnxNode) -> str:
    return transformed(g, _linear_scores(g, node, node.get("targets", 1)), node.choice("post_transform", *TRANSFORMS))


@lowers("LinearClassifier", domain=DOMAIN)
def _linear_classifier(g: GraphBuilder, node: OnnxNode) -> list[str]:
    """`multi_class` only tells how the model was trained."""
    labels = listed(node, "classlabels")
    count, transform = len(node.floats("intercepts")) or len(labels), node.choice("post_transform", *TRANSFORMS)
    scores = _linear_scores(g, node, count)
    if count == 1 and len(labels) == 2:
        return [one_of_two(g, labels, scores, 0), two_scores(g, scores, transform, transform != "LOGISTIC")]
    if count != len(labels):
        raise OperandError(f"{count} scores do not suit {len(labels)} classes")
    return [best_label(g, labels, scores), transformed(g, scores, transform)]
