"""Pooling over windows."""

from .. import native
from ..graph.dtypes import FLOAT32, DType
from ..graph.shapes import Shape, channels_last
from ..graph.value import Value
from .base import Operator
from .steps import Steps
from .window import Window, window_arguments


class Pool(Operator):
    kernel: tuple[int, ...]
    window: Window = Window()
    pooling: str = "max"  # or average, or average_padded, which counts the padding

    @property
    def type(self) -> str:
        return "MaxPool" if self.pooling == "max" else "AveragePool"

    def output_shapes(self, data: Value) -> list[Shape]:
        return [(*data.shape[:2], *[axis.out for axis in self.window.axes(data.shape, self.kernel)])]

    def has_kernel(self, dtype: DType) -> bool:
        return bool(dtype == FLOAT32)

    def emit(self, steps: Steps, outs: list[Value], data: Value) -> list[Value]:
        data, out = steps.with_unit_stride(data, 1), steps.new(outs[0], channels_last(data.rank))
        window = window_arguments(data, out, self.window.axes(data.shape, self.kernel))
        steps.call("pool", window=window, channels=data.shape[1], pooling=native.enum("pool_" + self.pooling))
        return [out]
