"""Running sums and products."""

import math

import numpy as np

from ...graph.dtypes import FLOAT32, FLOAT64, INT32, INT64, Array, DType
from ...graph.shapes import Shape, normalize_axis
from ...graph.value import Value
from ..base import Operator
from ..flow import Flow, along, broadcasting
from ..movement.selection import only_integer
from ..steps import Steps, dtype_code


class Cumulate(Operator):
    """Along the axis in the second operand. An `exclusive` total leaves out its own position."""

    real_only = True
    shape_inputs = (1,)
    product: bool = False
    exclusive: bool = False
    reverse: bool = False

    @property
    def type(self) -> str:
        return "CumProd" if self.product else "CumSum"

    def output_shapes(self, data: Value, axis: Value) -> list[Shape]:
        normalize_axis(only_integer(axis, "the axis"), data.rank)
        return [data.shape]

    def axis_flow(self, outs: list[Value], data: Value, axis: Value) -> Flow:
        summed = normalize_axis(axis.ints[0], data.rank) - data.rank
        return along([summed], outs, data) if self.reverse else broadcasting(outs, data)._replace(causal=[summed])

    def has_kernel(self, data: DType, axis: DType) -> bool:
        return data in (FLOAT32, FLOAT64, INT32, INT64)

    def emit(self, steps: Steps, outs: list[Value], data: Value, axis: Value) -> list[Value]:
        order = data.order
        position, sizes = order.index(normalize_axis(axis.ints[0], data.rank)), [data.shape[a] for a in order]
        out = steps.new(outs[0], order)
        steps.call(
            "cumulate",
            **{"in": steps.arranged(data, order)},
            out=out,
            outer=math.prod(sizes[:position]),
            length=sizes[position],
            inner=math.prod(sizes[position + 1 :]),
            dtype=dtype_code(data.dtype),
            product=self.product,
            exclusive=self.exclusive,
            reverse=self.reverse,
        )
        return [out]

    def compute(self, data: Array, axis: Array) -> list[Array]:
        direction = slice(None, None, -1 if self.reverse else 1)
        terms = np.moveaxis(data if data.dtype.kind in "iu" else data.astype(FLOAT64), axis.item(), 0)[direction]
        if self.exclusive:
            terms = np.concatenate([np.full_like(terms[:1], self.product), terms[:-1]])
        return [np.moveaxis((np.cumprod if self.product else np.cumsum)(terms, 0)[direction], 0, axis.item())]
