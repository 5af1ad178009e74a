"""Convolutions. Tensors keep their [batch, channels, ...] shapes, but lie with the channels innermost."""

import math
from itertools import product
from typing import Any

from ..errors import OperandError
from ..graph.dtypes import FLOAT32
from ..graph.shapes import Order, Shape, ceil_div, channels_last, show
from ..graph.value import Value
from .epilogue import Product, split_axis
from .steps import Steps
from .window import Axis, Window, window_arguments


class Convolution(Product):
    window: Window = Window()
    groups: int = 1

    def channel_axis(self) -> int:
        return 1

    def product_order(self, rank: int) -> Order:
        return channels_last(rank)

    def check_weights(self, weights: Value) -> None:
        if weights.rank < 3 or self.groups < 1 or weights.shape[0] % self.groups != 0:
            raise OperandError(f"weights of {show(weights.shape)} do not suit a convolution in {self.groups} groups")
        self.window.declared_axes(weights.shape[2:])

    def check_channels(self, data: Value, channels: int) -> None:
        if data.rank < 2 or data.shape[1] != channels:
            raise OperandError(f"the input must have {channels} channels, but has the shape {show(data.shape)}")


class Conv(Convolution):
    """The weights are [out channels, in channels of a group, ...]."""

    allow_winograd: bool = False

    def product_shape(self, data: Value, weights: Value) -> Shape:
        self.check_weights(weights)
        self.check_channels(data, weights.shape[1] * self.groups)
        return (data.shape[0], weights.shape[0], *[a.out for a in self.window.axes(data.shape, weights.shape[2:])])

    def flops(self, outs: list[Value], data: Value, weights: Value, *_: Value | None) -> int:
        return 2 * outs[0].size * math.prod(weights.shape[1:])

    def is_depthwise(self, weights: Value) -> bool:
        return self.groups > 1 and weights.shape[:2] == (self.groups, 1) and weights.rank <= 4

    def pack(self, steps: Steps, weights: Value) -> dict[Any, Value]:
        self.check_weights(weights)
        groups = 1 if self.is_depthwise(weights) else self.groups
        channels_innermost = weights.transposed(channels_last(weights.rank))
        grouped = split_axis(channels_innermost, 0, (groups, weights.shape[0] // groups))
        return {"direct": self.pack_panels(steps, grouped)}

    def emit_product(self, steps: Steps, data: Value, weights: Value, out: Value, epilogue: dict[str, Any]) -> None:
        data, axes = steps.with_unit_stride(data, 1), self.window.axes(data.shape, weights.shape[2:])
        panels, window = self.weight_forms(steps, weights)["direct"], window_arguments(data, out, axes)
        channels = {"in_channels": weights.shape[1], "out_channels": weights.shape[0] // self.groups}
        pointwise = all(axis[1:] == (1, 1, 1, 0, 0) for axis in axes)
        if self.is_depthwise(weights):
            steps.call("depthwise", window=window, panels=panels, channels=self.groups, epilogue=epilogue)
        elif pointwise and self.groups == 1 and data.is_dense(channels_last(data.rank)):
            columns, depth = weights.shape[:2]
            sizes = {"rows": out.size // columns, "depth": depth, "columns": columns}
            strides = {"in_stride": depth, "out_stride": columns}
            steps.call("linear", **{"in": data}, panels=panels, out=out, epilogue=epilogue, **sizes, **strides)
        elif tile := self._winograd_tile(weights, out, axes):
            panels = steps.weight_form(weights, tile, lambda steps: _winograd_panels(steps, panels, tile, channels))
            steps.call("winograd", window=window, panels=panels, tile=tile, epilogue=epilogue, **channels)
        else:
            steps.call("conv", window=window, panels=panels, groups=self.groups, epilogue=epilogue, **channels)

    def _winograd_tile(self, weights: Value, out: Value, axes: list[Axis]) -> int:
        """4, 2, or 0 for the direct way. Larger tiles save more work, but their larger weights need more use."""
        suitable = self.allow_winograd and self.groups == 1 and [axis[1:4] for axis in axes] == [(3, 1, 1)] * 2
        if not suitable or weights.packed is None or min(weights.shape[:2]) < 16:
            return 0
        batch, _, height, width = out.shape
        if height >= 4 and width >= 4 and batch * ceil_div(height, 4) * ceil_div(width, 4) >= 16:
            return 4
        return 2 if height >= 2 and width >= 2 and batch * ceil_div(height, 2) * ceil_div(width, 2) >= 16 else 0


def _winograd_panels(steps: Steps, direct: Value, tile: int, channels: dict[str, int]) -> Value:
    panels = steps.new(Value((direct.size // 9 * (tile + 2) ** 2,), FLOAT32))
    steps.call("winograd_pack", **{"in": direct}, out=panels, tile=tile, **channels)
    return panels


class ConvTranspose(Convolution):
    """The weights are [in channels, out channels of a group, ...].

    The outputs at one remainder of the stride all use the same taps, so each such phase is an ordinary convolution.
    """

    output_padding: tuple[int, ...] = ()
    output_sizes: tuple[int, ...] = ()

    def axes(self, data: Value, weights: Value) -> list[Axis]:
        declared, axes = self.window.declared_axes(weights.shape[2:]), []
        if data.rank != weights.rank:
            raise OperandError(f"weights of {show(weights.shape)} do not suit an input of {show(data.shape)}")
        for i, (axis, size) in enumerate(zip(declared, data.shape[2:], strict=True)):
            full = (size - 1) * axis.stride + axis.span + (self.output_padding[i] if self.output_padding else 0)
            if self.output_sizes or self.window.same:
                out = self.output_sizes[i - len(declared)] if self.output_sizes else size * axis.stride
                total = (
                    int(full - out)
                    if self.output_sizes
                    else axis.span - axis.stride + sum(self.output_padding[i : i + 1])
                )
                axes.append(axis._replace(out=out, pad=self.window.split_padding(max(total, 0))[0]))
            else:
                axes.append(axis._replace(out=full - axis.pad - axis.pad_after))
        return axes

    def product_shape(self, data: Value, weights: Value) -> Shape:
        self.check_weights(weights)
        self.check_channels(data, weights.shape[0])
        return (data.shape[0], weights.shape[1] * self.groups, *[axis.out for axis in self.axes(data, weights)])

    def flops(self, outs: list[Value], data: Value, weights: Value, *_: Value | None) -> int:
        return 2 * data.size * math.prod(weights.shape[1:])

    def pack(self, steps: Steps, weights: Value) -> dict[Any, Value]:
        self.check_weights(weights)
        axes, forms = self.window.declared_axes(weights.shape[2:]), {}
        grouped = split_axis(weights, 0, (self.groups, weights.shape[0] // self.groups))
        grouped = grouped.transposed((0, *range(2, grouped.rank), 1))
        for phase in product(*[sorted({t * a.dilation % a.stride for t in range(a.kernel)}) for a in axes]):
            view = grouped
            for i, (axis, remainder) in enumerate(zip(axes, phase, strict=True), 2):
                taps = _phase_taps(axis, remainder)
                view = view.sliced(i, taps.start, len(taps), taps.step)
            forms[phase] = self.pack_panels(steps, view)
        return forms

    def emit_product(self, steps: Steps, data: Value, weights: Value, out: Value, epilogue: dict[str, Any]) -> None:
        data, axes = steps.with_unit_stride(data, 1), self.axes(data, weights)
        forms = self.weight_forms(steps, weights)
        for starts in product(*[[start for start in range(axis.stride) if start < axis.out] for axis in axes]):
            phase = tuple((start + axis.pad) % axis.stride for axis, start in zip(axes, starts, strict=True))
            part, plain_axes = out, []
            for i, (axis, start, remainder) in enumerate(zip(axes, starts, phase, strict=True), 2):
                taps, count = _phase_taps(axis, remainder), ceil_div(axis.out - start, axis.stride)
                part = part.sliced(i, start, count, axis.stride)
                pad = (taps.start * axis.dilation - start - axis.pad) // axis.stride
                plain_axes.append(Axis(count, max(len(taps), 1), 1, -taps.step * axis.dilation // axis.stride, pad))
            residual = epilogue.get("residual")
            steps.call(
                "conv",
                window=window_arguments(data, part, plain_axes),
                panels=forms.get(phase, out),
                groups=self.groups,
                in_channels=weights.shape[0] // self.groups if phase in forms else 0,  # no taps: only the bias
                out_channels=weights.shape[1],
                epilogue=epilogue | {"residual": residual and residual.view((), (), part.offset)},
            )


def _phase_taps(axis: Axis, remainder: int) -> range:
    """The taps that reach the outputs at this remainder, last first, which is the order of their inputs."""
    step = axis.stride // math.gcd(axis.stride, axis.dilation)
    reaching = [tap for tap in range(axis.kernel) if tap * axis.dilation % axis.stride == remainder]
    return range(reaching[-1] if reaching else -1, -1, -step)
