"""The statistics of instance and group normalisation. Applying them is left to a chain of functions."""

import math

from ...errors import OperandError
from ...graph.dtypes import FLOAT32, DType
from ...graph.fields import Count
from ...graph.shapes import Shape, channels_last, show
from ...graph.value import Value
from ..base import Operator
from ..flow import Flow, by_batch
from ..products.product import split_axis
from ..steps import Steps


class GroupFactors(Operator):
    """Gives m, f and b such that (x - m) * f + b is normalised, and then has each group's scale and bias.

    The groups are equal parts of all that follows the batch axis. Without a number of them, each channel is one.
    """

    kernel_dtypes = (FLOAT32,)
    groups: Count = 0
    epsilon: float = 1e-5

    def output_dtypes(self, *dtypes: DType) -> list[DType]:
        return [FLOAT32] * 3

    def _has_whole_channels(self, data: Value) -> bool:
        return data.rank > 1 and (not self.groups or data.shape[1] % self.groups == 0)

    def output_shapes(self, data: Value, scale: Value, bias: Value) -> list[Shape]:
        if data.rank < (1 if self.groups else 3):
            raise OperandError(f"{show(data.shape)} has too few axes to be normalised")
        groups = self.groups or data.shape[1]
        if scale.size != groups or bias.size != groups or (self.groups and math.prod(data.shape[1:]) % groups != 0):
            raise OperandError(f"it has {scale.size} channels or groups, which does not suit {show(data.shape)}")
        return [(*data.shape[:2], *[1] * (data.rank - 2)) if self._has_whole_channels(data) else data.shape] * 3

    def axis_flow(self, outs: list[Value], *_: Value | None) -> Flow:
        return by_batch(outs)

    def emit(self, steps: Steps, outs: list[Value], data: Value, scale: Value, bias: Value) -> list[Value]:
        if data.size == 0:
            return list(map(steps.new, outs))
        if not self._has_whole_channels(data):
            grouped = steps.reshaped(data, (data.shape[0], self.groups, math.prod(data.shape[1:]) // self.groups))
            parts = self.emit(
                steps, self.replaced(shape_cache=None).infer_shape([grouped, scale, bias]), grouped, scale, bias
            )
            return [steps.reshaped(part.expanded(grouped.shape), data.shape) for part in parts]
        shifts, groups = steps.new(outs[2]), scale.size
        spread = steps.reshaped(bias, (groups, *[1] * (data.rank - 1)))
        steps.copy(spread, split_axis(shifts, 1, (groups, data.shape[1] // groups)))
        return [*measure_groups(steps, data, scale, self.epsilon), shifts]


def measure_groups(steps: Steps, data: Value, scale: Value, epsilon: float) -> tuple[Value, Value]:
    """Each channel's mean and factor, for as many groups as there are scales."""
    like = Value((*data.shape[:2], *[1] * (data.rank - 2)), FLOAT32)
    means, factors = steps.new(like), steps.new(like)
    steps.call(
        "group_factors",
        **{"in": steps.arranged(data, channels_last(data.rank))},
        scale=steps.arranged(scale),
        means=means,
        factors=factors,
        batch=data.shape[0],
        length=math.prod(data.shape[2:]),
        channels=data.shape[1],
        groups=scale.size,
        epsilon=epsilon,
    )
    return means, factors
