"""Reductions along axes."""

import math
from itertools import groupby
from typing import Annotated, Any

import numpy as np

from ... import native
from ...errors import OperandError
from ...graph.dtypes import BOOL, COMPUTABLE, FLOAT32, FLOAT64, INT64, Array, DType
from ...graph.fields import Axis
from ...graph.shapes import Shape, normalize_axis, replace
from ...graph.tracing import fits_bits, identical
from ...graph.value import Value
from ..base import Operator
from ..elementwise.maps import Cast, Elementwise
from ..flow import Flow, folding
from ..steps import Steps
from .normalization import rows_along

_KERNELS = {"Sum": "add", "Mean": "add", "Prod": "mul", "Min": "min", "Max": "max"}
_INTEGERS = {dtype for dtype in COMPUTABLE if dtype.kind in "iub"}


class Reduce(Operator):
    """Folds the axes in the second operand. Without any, those from `first_axis` on, or none if that is None."""

    real_only = True
    shape_inputs = (1,)
    function: Annotated[str, _KERNELS]
    keep_dims: bool = True
    first_axis: int | None = 0

    @property
    def type(self) -> str:
        return "Reduce" + self.function

    def axes(self, rank: int, given: Value | None) -> tuple[int, ...]:
        if given and given.size:
            return tuple(dict.fromkeys(normalize_axis(axis, rank) for axis in given.ints))
        return () if self.first_axis is None else tuple(range(rank)[self.first_axis :])

    def output_shapes(self, data: Value, given: Value | None = None) -> list[Shape]:
        axes = self.axes(data.rank, given)
        return [tuple(1 if a in axes else n for a, n in enumerate(data.shape) if self.keep_dims or a not in axes)]

    def keeps_rows(self, data: Value, given: Value | None = None) -> bool:
        return 0 not in self.axes(data.rank, given)

    def axis_flow(self, outs: list[Value], data: Value, given: Value | None = None) -> Flow:
        return folding(data, self.axes(data.rank, given), self.keep_dims)

    def has_kernel(self, dtype: DType, *_: DType | None) -> bool:
        return dtype == FLOAT32 or dtype in _INTEGERS

    def emit(self, steps: Steps, outs: list[Value], data: Value, given: Value | None = None) -> list[Value]:
        axes, order = self.axes(data.rank, given), data.order
        count, exact = math.prod(data.shape[axis] for axis in axes), data.dtype != FLOAT32
        data = steps.arranged(Cast(to=INT64).apply(steps, data) if exact else data, order)
        # Each run of reduced axes that lie next to each other in memory takes one step.
        spanning = [axis for axis in order if not identical(data.shape[axis], 1)]
        for run in [list(run) for reduced, run in groupby(spanning, axes.__contains__) if reduced]:
            length = math.prod(data.shape[axis] for axis in run)
            out = steps.new(Value(tuple(1 if a in run else n for a, n in enumerate(data.shape)), data.dtype), order)
            steps.call(
                "reduce_integers" if exact else "reduce",
                **{"in": data},
                out=out,
                outer=math.prod(data.shape[axis] for axis in order[: order.index(run[0])]),
                length=length,
                inner=math.prod(data.shape[axis] for axis in order[order.index(run[-1]) + 1 :]),
                function=native.enum(_KERNELS[self.function]),
                **{"neutral": self._neutral(outs[0].dtype)}
                if exact
                else {"divisor": length if self.function == "Mean" else 1},
            )
            data = out
        if exact and self.function == "Mean":
            data = Elementwise(function="Div").apply(steps, data, Value.of_elements(np.array(count, object), INT64))
        return [steps.reshaped(Cast(to=outs[0].dtype).apply(steps, data), outs[0].shape)]

    def _neutral(self, dtype: DType) -> int:
        low, high = _limits(dtype)
        return int({"Min": high, "Max": low, "Prod": 1}.get(self.function, 0))

    def compute(self, data: Array, given: Array | None = None) -> list[Array]:
        axes = self.axes(data.ndim, None if given is None else Value.of(given))
        wide: Any = data if data.dtype.kind in "iub" else data.astype(FLOAT64)
        if self.function in ("Min", "Max"):
            low, high = _limits(wide.dtype)
            extreme, initial = (wide.min, high) if self.function == "Min" else (wide.max, low)
            return [extreme(axes, keepdims=self.keep_dims, initial=initial)]
        total = (wide.prod if self.function == "Prod" else wide.sum)(axes, keepdims=self.keep_dims)
        return [total / np.float64(math.prod(data.shape[a] for a in axes)) if self.function == "Mean" else total]

    def fold(self, outs: list[Value], data: Value, given: Value | None = None) -> list[Array]:
        if self.function == "Prod" and data.has_traced_elements and data.dtype == INT64 and outs[0].size == 1:
            product = math.prod(data.ints)
            if fits_bits(product, 64):
                return [np.array(product, object).reshape(outs[0].shape)]
        return super().fold(outs, data, given)


def _limits(dtype: DType) -> tuple[Any, Any]:
    if dtype == BOOL:
        return False, True
    return (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-np.inf, np.inf)


class ArgExtreme(Operator):
    """The position of the first, or the `last`, extreme along an axis."""

    real_only = True
    axis: Axis = 0
    keep_dims: bool = True
    smallest: bool = False
    last: bool = False

    @property
    def type(self) -> str:
        return "ArgMin" if self.smallest else "ArgMax"

    def output_dtypes(self, dtype: DType) -> list[DType]:
        return [INT64]

    def output_shapes(self, data: Value) -> list[Shape]:
        axis = normalize_axis(self.axis, data.rank)
        if data.shape[axis] == 0:
            raise OperandError("an empty axis has no extreme")
        return [replace(data.shape, axis, *[1] * self.keep_dims)]

    def keeps_rows(self, data: Value) -> bool:
        return self.axis % data.rank != 0

    def axis_flow(self, outs: list[Value], data: Value) -> Flow:
        return folding(data, [self.axis % data.rank], self.keep_dims)

    def has_kernel(self, dtype: DType) -> bool:
        return dtype == FLOAT32 or dtype in _INTEGERS

    def emit(self, steps: Steps, outs: list[Value], data: Value) -> list[Value]:
        axis, exact = self.axis % data.rank, data.dtype != FLOAT32
        data, order, rows, length = rows_along(steps, Cast(to=INT64).apply(steps, data) if exact else data, (axis,))
        out = steps.new(Value(replace(data.shape, axis, 1), INT64), order)
        options = {"in": data, "smallest": self.smallest, "last": self.last}
        steps.call("arg_extreme_integers" if exact else "arg_extreme", out=out, rows=rows, length=length, **options)
        return [steps.reshaped(out, outs[0].shape)]

    def compute(self, data: Array) -> list[Array]:
        find = np.argmin if self.smallest else np.argmax
        found = find(np.flip(data, self.axis) if self.last else data, self.axis, keepdims=self.keep_dims)
        return [data.shape[self.axis] - 1 - found if self.last else found]
