"""Operators that look at the order of values along the last axis, on NumPy."""

from typing import Annotated

import numpy as np

from ...errors import OperandError
from ...graph.dtypes import FLOAT64, INT64, Array, DType
from ...graph.shapes import Shape, show
from ...graph.value import Value
from ..base import Operator


class _AlongLastAxis(Operator, abstract=True):
    def output_shapes(self, data: Value) -> list[Shape]:
        if not data.rank:
            raise OperandError("it needs an axis")
        return [data.shape]

    def keeps_rows(self, *inputs: Value) -> bool:
        return inputs[-1].rank > 1


class RunStarts(_AlongLastAxis):
    """For each element, where the run of equal elements that it lies in starts."""

    def output_dtypes(self, dtype: DType) -> list[DType]:
        return [INT64]

    def compute(self, data: Array) -> list[Array]:
        starts = np.where(data != np.roll(data, 1, -1), np.arange(data.shape[-1]), 0)
        return [np.maximum.accumulate(starts, -1)]


class Running(_AlongLastAxis):
    """A function of all elements up to each."""

    real_only = True
    function: Annotated[str, ("maximum", "minimum", "logaddexp")]

    def compute(self, data: Array) -> list[Array]:
        return [
            getattr(np, self.function).accumulate(data.astype(FLOAT64) if self.function == "logaddexp" else data, -1)
        ]


class SearchSorted(_AlongLastAxis):
    """Takes one sorted vector, or one for each row of the values, and gives the place that each value would take."""

    real_only = True
    after_equals: bool = False

    def output_dtypes(self, bounds: DType, values: DType) -> list[DType]:
        return [INT64]

    def output_shapes(self, bounds: Value, values: Value) -> list[Shape]:  # type: ignore[override]
        if bounds.rank != 1 and (not bounds.rank or bounds.shape[:-1] != values.shape[:-1]):
            raise OperandError(f"{show(bounds.shape)} holds no vector for each row of {show(values.shape)}")
        return [values.shape]

    def compute(self, bounds: Array, values: Array) -> list[Array]:
        places = np.empty(values.shape, INT64)
        for row in np.ndindex(bounds.shape[:-1]):
            places[row] = np.searchsorted(bounds[row], values[row], "right" if self.after_equals else "left")
        return [places]
