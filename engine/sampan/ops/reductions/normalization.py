"""Softmax, and normalisation by mean and variance."""

import math

import numpy as np

from ...graph.dtypes import FLOAT32, FLOAT64, Array
from ...graph.fields import Axis
from ...graph.shapes import Order, Shape, broadcast, normalize_axes, normalize_axis, with_rank
from ...graph.tracing import peek
from ...graph.value import Value
from ..base import Operator
from ..elementwise.maps import Elementwise, Instruction, emit_map
from ..flow import Flow, along, broadcasting
from ..steps import Steps, scalar
from .group_norm import measure_groups


def rows_along(steps: Steps, data: Value, axes: tuple[int, ...]) -> tuple[Value, Order, int, int]:
    """The value as dense rows that run along these axes: with its order, and the rows' count and length."""
    others = [axis for axis in data.order if axis not in axes]
    order = (*others, *sorted(axes))
    count, length = math.prod(data.shape[a] for a in others), math.prod(data.shape[a] for a in axes)
    return steps.arranged(data, order), order, count, length


def _lies_channels_last(data: Value) -> bool:
    """Either answer gives a right result, so this leaves no guard."""
    return peek(data.strides[1]) == 1 and peek(data.shape[1]) > 1 and peek(math.prod(data.shape[2:])) > 1


class Softmax(Operator):
    """Along one axis, or over it and all later ones if it `flattens`."""

    kernel_dtypes = (FLOAT32,)
    real_only = True
    axis: Axis = -1
    flattens: bool = False
    logarithm: bool = False

    @property
    def type(self) -> str:
        return "LogSoftmax" if self.logarithm else "Softmax"

    def axes(self, rank: int) -> tuple[int, ...]:
        axis = normalize_axis(self.axis, max(rank, 1))
        return tuple(range(axis, rank if self.flattens else min(axis + 1, rank)))

    def axis_flow(self, outs: list[Value], data: Value) -> Flow:
        return broadcasting(outs, data)._replace(pooled=[axis - data.rank for axis in self.axes(data.rank)])

    def emit(self, steps: Steps, outs: list[Value], data: Value) -> list[Value]:
        data, order, rows, length = rows_along(steps, data, self.axes(data.rank))
        out = steps.new(outs[0], order)
        steps.call("softmax", **{"in": data}, out=out, rows=rows, length=length, logarithm=self.logarithm)
        return [out]

    def compute(self, data: Array) -> list[Array]:
        axes, wide = self.axes(data.ndim), data.astype(FLOAT64)
        shifted = wide - wide.max(axes, keepdims=True, initial=-np.inf)
        total = np.exp(shifted).sum(axes, keepdims=True)
        return [shifted - np.log(total) if self.logarithm else np.exp(shifted) / total]


class Normalize(Operator):
    """(x - mean) / sqrt(variance + epsilon) * scale + bias, over `axes`, or over all axes from `first_axis` on.

    The scale and the bias are optional and broadcast. If not `centered`, the mean counts as 0.
    """

    kernel_dtypes = (FLOAT32,)
    real_only = True
    axes: tuple[int, ...] | None = None
    first_axis: Axis = -1
    epsilon: float = 1e-5
    centered: bool = True

    @property
    def type(self) -> str:
        return "LayerNorm" if self.centered else "RMSNorm"

    def normalized_axes(self, rank: int) -> tuple[int, ...]:
        if self.axes is not None:
            return normalize_axes(self.axes, rank)
        return tuple(range(normalize_axis(self.first_axis, rank), rank))

    def output_shapes(self, data: Value, *factors: Value | None) -> list[Shape]:
        return [broadcast(data.shape, *[factor.shape for factor in factors if factor])]

    def axis_flow(self, outs: list[Value], data: Value, *factors: Value | None) -> Flow:
        return along(self.normalized_axes(data.rank), outs, data, *factors)

    def emit(
        self, steps: Steps, outs: list[Value], data: Value, scale: Value | None = None, bias: Value | None = None
    ) -> list[Value]:
        axes = self.normalized_axes(data.rank)
        if self.centered and data.rank > 2 and axes == tuple(range(2, data.rank)) and _lies_channels_last(data):
            return [self._emit_instances(steps, outs[0], data, scale, bias)]
        data, order, rows, length = rows_along(steps, data, axes)
        row_shape = tuple(size if axis in axes else 1 for axis, size in enumerate(data.shape))
        factors = {name: factor for name, factor in (("scale", scale), ("bias", bias)) if factor}
        fused = all(with_rank(factor.shape, data.rank) == row_shape for factor in factors.values())
        arguments = {name: steps.arranged(factor) for name, factor in factors.items() if fused} | {"in": data}
        out = steps.new(data, order)
        steps.call(
            "normalize", out=out, rows=rows, length=length, centered=self.centered, epsilon=self.epsilon, **arguments
        )
        for name, factor in () if fused else factors.items():
            out = Elementwise(function="Mul" if name == "scale" else "Add").apply(steps, out, factor)
        return [out]

    def _emit_instances(self, steps: Steps, like: Value, data: Value, scale: Value | None, bias: Value | None) -> Value:
        """Each channel on its own, without turning the channels into rows."""
        means, factors = measure_groups(steps, data, scalar(1, FLOAT32).expanded(data.shape[1:2]), self.epsilon)
        terms = [("sub", means), ("mul", factors), *[(k, v) for k, v in (("mul", scale), ("add", bias)) if v]]
        program = [Instruction(kind, (len(terms) + i if i else 0, i + 1)) for i, (kind, _) in enumerate(terms)]
        return emit_map(steps, like, [data, *[term for _, term in terms]], program)

    def compute(self, data: Array, scale: Array | None = None, bias: Array | None = None) -> list[Array]:
        axes, result = self.normalized_axes(data.ndim), data.astype(FLOAT64)
        if self.centered and data.size:
            result = result - result.mean(axes, keepdims=True)
        if data.size:
            result = result / np.sqrt((result * result).mean(axes, keepdims=True) + self.epsilon)
        result = result if scale is None else result * scale.astype(FLOAT64)
        return [result if bias is None else result + bias.astype(FLOAT64)]
