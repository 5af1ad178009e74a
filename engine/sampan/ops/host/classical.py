"""Operators of classical machine learning, as converters of scikit-learn and boosted trees write them."""

from functools import cached_property
from typing import Any

import numpy as np

from ...errors import OperandError
from ...graph.dtypes import FLOAT32, FLOAT64, Array, DType, container_of, content_of, dtype_name, is_container
from ...graph.shapes import Shape, show
from ...graph.value import Value
from ..base import Operator, only_element, require
from ..movement.views import View
from .containers import ContainerOperator
from .strings import each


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
    refuses_others: bool = False

    def output_dtypes(self, dtype: DType) -> list[DType]:
        if dtype != self.keys.dtype or self.keys.ndim != 1 or self.values.shape != (self.keys.size + 1,):
            raise OperandError(f"it needs keys of type {dtype_name(dtype)}, and a value for each")
        return [self.values.dtype]

    def compute(self, data: Array) -> list[Array]:
        positions = self._positions
        found = each(lambda key: positions.get(key if key == key else None, -1), data, np.dtype(np.intp))
        if self.refuses_others and (found < 0).any():
            raise OperandError(f"{data[found < 0].tolist()[0]!r:.60} is none of its categories")
        return [self.values[found]]

    @cached_property
    def _positions(self) -> dict[Any, int]:
        return {key if key == key else None: position for position, key in enumerate(self.keys.tolist())}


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


class ValuesByKey(ContainerOperator):
    """One row with a map's values for these keys, or else for its own in order. `filler` stands in for the rest."""

    keys: tuple[int | str, ...] | None = None
    filler: str | int = 0

    def output_dtypes(self, dtype: DType) -> list[DType]:
        require(is_container(dtype, "map"), f"it needs a map, not {dtype_name(dtype)}")
        return [content_of(dtype)]

    def compute(self, given: dict[Any, Array]) -> list[Array]:
        require(self.keys is not None or len(set(map(type, given))) < 2, "the keys must have one type")
        values = {key: only_element(value, "each value") for key, value in given.items()}
        row = [values.get(key, self.filler) for key in (sorted(values) if self.keys is None else self.keys)]
        return [np.array([row], next((value.dtype for value in given.values()), None))]
