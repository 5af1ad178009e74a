"""Lowerings of the support vector machines of ai.onnx.ml."""

import math
from itertools import accumulate, combinations

import numpy as np

from ....errors import OperandError
from ....graph.dtypes import FLOAT32, FLOAT64, Array
from ....graph.limits import check_sparse
from ....ops.host.classical import AsRows
from ....ops.host.support_vectors import CoupledProbabilities, KernelSums, PairVotes
from ...builder import GraphBuilder, array_of
from ..node import OnnxNode, lowers
from .classical import DOMAIN, TRANSFORMS, best_label, listed, transformed, two_scores


def _sums(g: GraphBuilder, node: OnnxNode, weights: Array | None, count: int) -> str:
    """With `rho` added. Without weights it is linear, and the coefficients hold `count` vectors."""
    kernel = "LINEAR" if weights is None else node.choice("kernel_type", "LINEAR", "POLY", "RBF", "SIGMOID")
    vectors = array_of(node.floats("coefficients" if weights is None else "support_vectors"), FLOAT64, (count, -1))
    gamma, offset, degree = (*node.floats("kernel_params"), 0.0, 0.0, 0.0)[:3]
    check_sparse((count, count if weights is None else 1), FLOAT64)
    operands = [g.constant(array, FLOAT64) for array in (vectors, np.eye(count) if weights is None else weights)]
    op = KernelSums(kernel=kernel, gamma=gamma, offset=offset, degree=degree)
    rho = node.floats("rho")[: 1 if weights is None else None] or 0
    return g.apply("Add", g.add(op, g.add(AsRows(), node.inputs[0]), *operands), g.constant(rho, FLOAT64))


@lowers("SVMRegressor", domain=DOMAIN)
def _regressor(g: GraphBuilder, node: OnnxNode) -> str:
    count = node.get("n_supports", 0)
    weights = array_of(node.floats("coefficients"), FLOAT64, (count, 1)) if count > 0 else None
    scores = g.cast(_sums(g, node, weights, max(count, 1)), FLOAT32)
    if node.flag("one_class"):
        return g.apply("Where", g.apply("Greater", scores, 0), g.constant(1, FLOAT32), g.constant(-1, FLOAT32))
    return transformed(g, scores, node.choice("post_transform", *TRANSFORMS))


def _pair_weights(node: OnnxNode, counts: tuple[int, ...]) -> Array:
    """A vector has a coefficient against each other class, and takes no part in the other pairs."""
    coefficients = array_of(node.floats("coefficients"), FLOAT64, (len(counts) - 1, sum(counts)))
    check_sparse(shape := (sum(counts), math.comb(len(counts), 2)), FLOAT64)
    weights, starts = np.zeros(shape), [0, *accumulate(counts)]
    for pair, (first, second) in enumerate(combinations(range(len(counts)), 2)):
        for own, row in ((first, second - 1), (second, first)):
            weights[starts[own] : starts[own + 1], pair] = coefficients[row, starts[own] : starts[own + 1]]
    return weights


@lowers("SVMClassifier", domain=DOMAIN)
def _classifier(g: GraphBuilder, node: OnnxNode) -> list[str]:
    labels, counts = listed(node, "classlabels"), node.ints("vectors_per_class")
    transform = node.choice("post_transform", *TRANSFORMS)
    if not any(counts):
        scores = g.cast(_sums(g, node, None, len(labels)), FLOAT32)
        return [best_label(g, labels, scores), transformed(g, scores, transform)]
    if len(counts) != len(labels) or min(counts) < 0:
        raise OperandError("it needs the number of vectors of each class")
    scores = _sums(g, node, _pair_weights(node, counts), sum(counts))
    label = best_label(g, labels, g.add(PairVotes(classes=len(labels)), scores))
    if slopes := node.floats("prob_a"):
        odds = g.apply(
            "Add", g.apply("Mul", scores, g.constant(slopes, FLOAT64)), g.constant(node.floats("prob_b"), FLOAT64)
        )
        chances = g.apply("Sigmoid", g.apply("Neg", odds))
        return [label, transformed(g, g.add(CoupledProbabilities(classes=len(labels)), chances), transform)]
    scores = g.cast(scores, FLOAT32)
    return [label, two_scores(g, scores, transform) if len(labels) == 2 else transformed(g, scores, transform)]
