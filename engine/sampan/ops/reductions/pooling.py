"""Pooling over windows, and its inverse."""

import math
from typing import Annotated, Any

import numpy as np

from ... import native
from ...errors import OperandError
from ...graph.dtypes import COMPUTABLE, FLOAT32, FLOAT64, INT64, Array, DType
from ...graph.shapes import Shape, ceil_div, channels_last, dense_strides, show
from ...graph.tracing import identical
from ...graph.value import Value
from ..base import Operator
from ..elementwise.maps import Cast
from ..flow import Flow, by_batch
from ..movement.indexing import ScatterElements
from ..steps import Steps, dtype_code, scalar
from ..window import LARGEST_STEP, Window, WindowAxis, window_arguments


class Pool(Operator):
    """Folds each window. A maximum can have a second output, which says where in the input it lies.

    An `average` divides by the taps inside the input, `average_padded` also by those in the padding, and
    `average_whole` also by those that `ceil_mode` lets hang over the padding's end.
    """

    real_only = True
    optional_outputs = True
    kernel: tuple[int, ...]
    window: Window = Window()
    pooling: Annotated[str, ("max", "sum", "average", "average_padded", "average_whole")] = "max"
    adaptive: bool = False  # `kernel` is the output's size, and the windows divide the input as evenly as they can
    # The indices count through the tensor, or so with its spatial axes reversed, or within a channel.
    numbering: Annotated[str, ("tensor", "columns", "plane")] = "tensor"

    @property
    def type(self) -> str:
        return self.pooling.partition("_")[0].title() + "Pool"

    def axes(self, shape: Shape) -> list[WindowAxis]:
        if not self.adaptive:
            return self.window.axes(shape, self.kernel)
        if len(shape) != len(self.window.declared_axes(self.kernel)) + 2 or 0 in shape[2:]:
            raise OperandError(f"{show(shape)} cannot be pooled to {show(self.kernel)}")
        return [WindowAxis(out, ceil_div(size, out)) for size, out in zip(shape[2:], self.kernel, strict=True)]

    def index_steps(self, shape: Shape) -> Shape:
        spatial = range(2, len(shape))
        steps = dense_strides(shape, (0, 1, *(reversed(spatial) if self.numbering == "columns" else spatial)))
        return (0, 0, *steps[2:]) if self.numbering == "plane" else steps

    def output_dtypes(self, dtype: DType) -> list[DType]:
        return [dtype, INT64] if self.pooling == "max" and len(self.outputs) > 1 else [dtype]

    def output_shapes(self, data: Value) -> list[Shape]:
        if len(self.outputs) > 1 and math.prod(data.shape[2:]) >= 1 << 31:
            raise OperandError("one channel is too large for its maxima to be located")
        return [(*data.shape[:2], *[axis.out for axis in self.axes(data.shape)])] * max(1, len(self.outputs))

    def axis_flow(self, outs: list[Value], data: Value) -> Flow | None:
        return by_batch(outs) if len(outs) == 1 or self.numbering == "plane" else None

    def has_kernel(self, dtype: DType) -> bool:
        """Float32 holds every value of the narrower types."""
        return bool(dtype == FLOAT32 or (dtype in COMPUTABLE and dtype.itemsize < 4))

    def emit(self, steps: Steps, outs: list[Value], data: Value) -> list[Value]:
        order, axes = channels_last(data.rank), self.axes(data.shape)
        if data.dtype.name in ("int8", "uint8") and self.pooling == "max" and len(outs) == 1 and not self.adaptive:
            out = steps.new(outs[0], order)
            window = window_arguments(steps.with_unit_stride(data, 1), out, axes)
            steps.call("integer_pool", window=window, channels=data.shape[1], dtype=dtype_code(data.dtype))
            return [out]
        data = steps.with_unit_stride(Cast(to=FLOAT32).apply(steps, data), 1)
        out, located = steps.new(Value(outs[0].shape, FLOAT32), order), [steps.new(like, order) for like in outs[1:]]
        window = window_arguments(data, out, axes)
        arguments: dict[str, Any] = {"channels": data.shape[1], "pooling": native.enum("pool_" + self.pooling)}
        if located:
            numbers = data.view(data.shape, self.index_steps(data.shape))
            along = [
                window_arguments(numbers, out, axes)[name].get("in_stride", 0) for name in ("depth", "height", "width")
            ]
            arguments |= {"indices": located[0], "index_steps": [*numbers.strides[:2], *along]}
        kernel = "pool" if _keeps_planes_apart(window["depth"]) else "pool3d"
        steps.call(kernel, window=window, adaptive=self.adaptive, **arguments)
        return [Cast(to=outs[0].dtype).apply(steps, out), *located]

    def compute(self, data: Array) -> list[Array]:
        """Takes one tap of all windows at a time."""
        shape, axes = self.shape_for(data), self.axes(data.shape)
        taps = [self._taps(axis, size) for axis, size in zip(axes, data.shape[2:], strict=True)]
        wide = data if data.dtype.kind in "iu" else data.astype(FLOAT64)
        numbers = sum(map(np.multiply, np.indices(data.shape, sparse=True), self.index_steps(data.shape)))
        lowest = np.iinfo(wide.dtype).min if data.dtype.kind in "iu" else -np.inf
        result, found = np.full(shape, lowest if self.pooling == "max" else 0, wide.dtype), np.full(shape, -1)
        for tap in np.ndindex(*[len(positions) for positions in taps]):
            at = [positions[k] for positions, k in zip(taps, tap, strict=True)]
            inside = [np.flatnonzero((p >= 0) & (p < size)) for p, size in zip(at, data.shape[2:], strict=True)]
            target: Any = (..., *np.ix_(*inside))
            source: Any = (..., *np.ix_(*map(np.take, at, inside)))
            if self.pooling == "max":
                better = ~(wide[source] <= result[target]) & ~np.isnan(result[target])  # NaN beats every number
                found[target] = np.where(better | (found[target] < 0), np.asarray(numbers)[source], found[target])
                result[target] = np.where(better, wide[source], result[target])
            else:
                result[target] += wide[source]
        if self.pooling.startswith("average"):
            counts = map(self._counted, axes, taps, data.shape[2:])
            return [result / np.maximum(math.prod(np.ix_(*counts)), 1)]
        return [result, found]

    def _taps(self, axis: WindowAxis, size: int) -> Array:
        """The input position of each tap of each window, [taps, windows]."""
        windows = np.arange(axis.out)
        if self.adaptive:
            positions = windows * size // axis.out + np.arange(axis.kernel + 1)[:, None]
            return np.where(positions * axis.out < (windows + 1) * size, positions, -1)
        if axis.kernel * axis.out > LARGEST_STEP:
            raise OperandError(f"a window of {axis.kernel} is too large")
        return np.asarray(windows * axis.stride - axis.pad + np.arange(axis.kernel)[:, None] * axis.dilation)

    def _counted(self, axis: WindowAxis, taps: Array, size: int) -> Array:
        counted = (taps >= 0) & (taps < size) if self.pooling == "average" else taps < size + axis.pad_after
        return np.asarray((counted | (self.pooling == "average_whole")).sum(0))


def _keeps_planes_apart(depth: dict[str, int]) -> bool:
    unit = {"kernel": 1, "stride": 1, "pad": 0, "pad_after": 0, "out": depth["in"]}
    return all(identical(depth[name], value) for name, value in unit.items())


class MaxUnpool(Operator):
    """Puts each value at its index in a tensor of zeros. The optional third operand is the shape, or its last sizes."""

    real_only = True
    shape_inputs = (2,)
    kernel: tuple[int, ...]
    strides: tuple[int, ...] = ()
    pads: tuple[int, ...] = ()
    numbering: Annotated[str, ("tensor", "plane")] = "tensor"  # as in Pool

    def output_dtypes(self, data: DType, indices: DType, *_: DType) -> list[DType]:
        return ScatterElements().output_dtypes(data, indices, data)

    def output_shapes(self, data: Value, indices: Value, sizes: Value | None = None) -> list[Shape]:
        count = len(self.kernel)
        strides, pads = self.strides or (1,) * count, self.pads or (0,) * 2 * count
        if (data.rank, len(strides), len(pads)) != (count + 2, count, 2 * count):
            raise OperandError(f"the input, strides and pads must suit a window of {show(self.kernel)}")
        if indices.shape != data.shape:
            raise OperandError("the values and the indices must have one shape")
        if sizes is None:
            spans = zip(data.shape[2:], strides, self.kernel, pads, pads[count:], strict=False)
            return [(*data.shape[:2], *[(n - 1) * stride + size - a - b for n, stride, size, a, b in spans])]
        if sizes.size not in (count, count + 2) or tuple(sizes.ints[:-count]) not in ((), data.shape[:2]):
            raise OperandError(f"{show(data.shape)} cannot be unpooled to {show(sizes.ints)}")
        return [(*data.shape[:2], *sizes.ints[-count:])]

    def as_rows(self, shape: Shape) -> Shape:
        """Each row is a range of indices."""
        split = 2 if self.numbering == "plane" else 0
        return math.prod(shape[:split]), math.prod(shape[split:])

    def emit(self, steps: Steps, outs: list[Value], data: Value, indices: Value, *_: Value) -> list[Value]:
        zeros = scalar(0, data.dtype).expanded(self.as_rows(outs[0].shape))
        rows = [steps.reshaped(value, self.as_rows(data.shape)) for value in (indices, data)]
        return [steps.reshaped(ScatterElements(axis=1).apply(steps, zeros, *rows), outs[0].shape)]

    def compute(self, data: Array, indices: Array, sizes: Array | None = None) -> list[Array]:
        shape, rows = self.shape_for(data, indices, sizes), self.as_rows(data.shape)
        zeros = np.zeros(self.as_rows(shape), data.dtype)
        return [ScatterElements(axis=1).compute(zeros, indices.reshape(rows), data.reshape(rows))[0].reshape(shape)]
