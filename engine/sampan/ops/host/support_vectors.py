"""Support vector machines, as libsvm defines them. They compute in float64, since distances cancel."""

import math
from itertools import combinations
from typing import Annotated

import numpy as np

from ...errors import OperandError
from ...graph.dtypes import FLOAT32, FLOAT64, INT64, Array, DType
from ...graph.fields import Positive
from ...graph.shapes import Shape, show
from ...graph.value import Value
from ..base import Operator, require

PIECE_ELEMENTS = 1 << 20  # of a matrix of all rows by all vectors
LEAST_PROBABILITY = 1e-7


def _check_rows(rows: Value, others: Value) -> None:
    if rows.rank != 2 or others.rank != 2 or rows.shape[1] != others.shape[1]:
        raise OperandError(f"rows of {show(rows.shape)} cannot be compared with {show(others.shape)}")


def _squared_distances(rows: Array, others: Array) -> Array:
    """Measured from one of the others, so that a common offset costs no digits."""
    origin = np.nan_to_num(others[:1].astype(FLOAT64), posinf=0, neginf=0).sum(0)
    rows, others = rows - origin, others - origin
    return np.asarray(np.maximum((rows**2).sum(1)[:, None] + (others**2).sum(1) - 2 * rows @ others.T, 0))


class SquaredDistances(Operator):
    """From each row of one matrix to each of another."""

    real_only = True

    def output_shapes(self, rows: Value, others: Value) -> list[Shape]:
        _check_rows(rows, others)
        return [(rows.shape[0], others.shape[0])]

    def compute(self, rows: Array, others: Array) -> list[Array]:
        return [_squared_distances(rows, others)]


class KernelSums(Operator):
    """kernel(rows, vectors) @ weights."""

    real_only = True
    kernel: Annotated[str, ("LINEAR", "POLY", "RBF", "SIGMOID")]
    gamma: float
    offset: float
    degree: float

    def output_dtypes(self, rows: DType, vectors: DType, weights: DType) -> list[DType]:
        return [FLOAT64]

    def output_shapes(self, rows: Value, vectors: Value, weights: Value) -> list[Shape]:
        _check_rows(rows, vectors)
        require(weights.rank == 2 and weights.shape[0] == vectors.shape[0], "each vector needs a row of weights")
        return [(rows.shape[0], weights.shape[1])]

    def compute(self, rows: Array, vectors: Array, weights: Array) -> list[Array]:
        pieces = np.array_split(rows.astype(FLOAT64), 1 + len(rows) * len(vectors) // PIECE_ELEMENTS)
        return [np.concatenate([self._similarities(piece, vectors) @ weights for piece in pieces])]

    def _similarities(self, rows: Array, vectors: Array) -> Array:
        if self.kernel == "RBF":
            return np.exp(-self.gamma * _squared_distances(rows, vectors))
        products: Array = rows @ vectors.T
        if self.kernel == "LINEAR":
            return products
        scaled = self.gamma * products + self.offset
        return np.tanh(scaled) if self.kernel == "SIGMOID" else scaled**self.degree


class Pairwise(Operator, abstract=True):
    """Takes a number for each pair of classes, in the order (0, 1), (0, 2), ..., (1, 2), ..."""

    real_only = True
    classes: Positive

    def output_shapes(self, pairs: Value) -> list[Shape]:
        require(pairs.rank == 2 and pairs.shape[1] == math.comb(self.classes, 2), "each pair of classes needs a score")
        return [(pairs.shape[0], self.classes)]

    def _by_class(self, for_first: Array, for_second: Array) -> Array:
        """[rows, class, its opponent]"""
        first, second = np.array(list(combinations(range(self.classes), 2)), np.intp).reshape(-1, 2).T
        table = np.zeros((len(for_first), self.classes, self.classes))
        table[:, first, second], table[:, second, first] = for_first, for_second
        return table


class PairVotes(Pairwise):
    """Counts the wins of each class. A score above 0 goes to the first of its pair."""

    def output_dtypes(self, dtype: DType) -> list[DType]:
        return [INT64]

    def compute(self, scores: Array) -> list[Array]:
        return [self._by_class(scores > 0, ~(scores > 0)).sum(2)]


class CoupledProbabilities(Pairwise):
    """The probabilities of the classes that best suit those of the pairs, by the second method of Wu, Lin and Weng.

    The iteration stops where libsvm's does, since that shows in the third digit.
    """

    def output_dtypes(self, dtype: DType) -> list[DType]:
        return [FLOAT32]

    def compute(self, chances: Array) -> list[Array]:
        chances, count = np.clip(chances, LEAST_PROBABILITY, 1 - LEAST_PROBABILITY), self.classes
        wins = self._by_class(chances, 1 - chances)
        form = -wins * wins.transpose(0, 2, 1)
        form[:, range(count), range(count)] = (wins**2).sum(1)
        result = np.full((len(chances), count), 1 / count)
        for _ in range(max(100, count)):
            moving = np.abs(_imbalance(form, result)).max(1) >= 0.005 / count
            if not moving.any():
                break
            for own in range(count):
                result[:, own] -= moving * _imbalance(form, result)[:, own] / form[:, own, own]
                result /= result.sum(1, keepdims=True)
        return [result]


def _imbalance(form: Array, probabilities: Array) -> Array:
    slopes = np.einsum("rij,rj->ri", form, probabilities)
    return np.asarray(slopes - (slopes * probabilities).sum(1, keepdims=True))
