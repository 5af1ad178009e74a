"""Operators that turn shapes into tensors. Planning knows their results."""

import math
from typing import Any

import numpy as np

from ...errors import OperandError
from ...graph.dtypes import COMPUTABLE, INT64, Array, DType
from ...graph.shapes import Shape, ceil_div
from ...graph.tracing import lift
from ...graph.value import Value
from ..base import Operator
from ..steps import Steps, dtype_code


class SizeQuery(Operator, abstract=True):
    reads_elements = False

    def sizes(self, shape: Shape) -> Array:
        raise NotImplementedError

    def output_dtypes(self, dtype: DType) -> list[DType]:
        return [INT64]

    def output_shapes(self, data: Value) -> list[Shape]:
        return [self.sizes(data.shape).shape]

    def keeps_rows(self, data: Value) -> bool:
        return False

    def fold(self, outs: list[Value], data: Value) -> list[Array]:
        return [self.sizes(data.shape)]

    def emit(self, steps: Steps, outs: list[Value], data: Value) -> list[Value]:
        return [Value.of_elements(self.sizes(data.shape), INT64)]

    def compute(self, data: Array) -> list[Array]:
        return [self.sizes(data.shape).astype(INT64)]


class ShapeOf(SizeQuery, saved_as="Shape"):
    start: int = 0
    end: int | None = None

    @property
    def type(self) -> str:
        return "Shape"

    def sizes(self, shape: Shape) -> Array:
        return np.array(shape[self.start : self.end], object)


class Size(SizeQuery):
    def sizes(self, shape: Shape) -> Array:
        return np.array(math.prod(shape), object)


class Range(Operator):
    """start, start + delta, ... up to but without limit."""

    real_only = True
    shape_inputs = (0, 1, 2)

    def output_dtypes(self, *dtypes: DType) -> list[DType]:
        if len(set(dtypes)) != 1:
            raise OperandError(f"its start, limit and step must have one type, not {', '.join(map(str, dtypes))}")
        return [dtypes[0]]

    def output_shapes(self, start: Value, limit: Value, delta: Value) -> list[Shape]:
        if (start.size, limit.size, delta.size) != (1, 1, 1):
            raise OperandError("a range's start, limit and step must be single numbers")
        [step] = delta.numbers
        if step == 0:
            raise OperandError("a range's step must not be 0")
        if start.dtype.kind not in "iu":
            return [(lift(_float_count, start.as_array(), limit.as_array(), step),)]
        distance = (limit.ints[0] - start.ints[0]) * (1 if step > 0 else -1)
        return [(ceil_div(distance, abs(step)) if distance >= 0 else 0,)]

    def emit(self, steps: Steps, outs: list[Value], start: Value, limit: Value, delta: Value) -> list[Value]:
        out = steps.new(outs[0])
        operands = {"start": start, "delta": delta, "out": out}
        steps.call("range", count=out.size, dtype=dtype_code(out.dtype), **operands)
        return [out]

    def has_kernel(self, dtype: DType, *_: DType) -> bool:
        return dtype in COMPUTABLE

    def compute(self, start: Array, limit: Array, delta: Array) -> list[Array]:
        wide = INT64 if start.dtype.kind in "iu" else np.dtype(np.float64)
        [count] = self.shape_for(start, limit, delta)
        return [start.astype(wide).item() + np.arange(count) * delta.astype(wide).item()]


def _float_count(start: Array, limit: Array, step: Any) -> int:
    count = (float(limit.item()) - float(start.item())) / float(step)
    if not math.isfinite(count):
        raise OperandError("a range's start, limit and step must be finite")
    return max(0, math.ceil(count))
