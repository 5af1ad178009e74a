"""Transposed convolution, as ordinary convolutions."""

import math
from itertools import product
from typing import Any

import numpy as np

from ...errors import OperandError
from ...graph.limits import check_steps
from ...graph.shapes import Shape, ceil_div, show
from ...graph.value import Value
from ..steps import Steps
from ..window import WindowAxis, window_arguments
from .conv import Convolution
from .formats import F32
from .product import split_axis


class ConvTranspose(Convolution):
    """The weights are [in channels, out channels of a group, ...].

    The outputs at one remainder of the stride all use the same taps, so each such phase is an ordinary convolution.
    """

    output_padding: tuple[int, ...] = ()
    output_sizes: tuple[int, ...] = ()

    def check_weights(self, weights: Value) -> None:
        super().check_weights(weights)
        check_steps(math.prod(self.window.strides))

    def axes(self, data: Value, weights: Value) -> list[WindowAxis]:
        declared, axes = self.window.declared_axes(weights.shape[2:]), []
        if data.rank != weights.rank:
            raise OperandError(f"weights of {show(weights.shape)} do not suit an input of {show(data.shape)}")
        if 0 < len(self.output_padding) < len(declared) or 0 < len(self.output_sizes) < len(declared):
            raise OperandError(f"the output's padding and sizes must cover {len(declared)} axes")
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

    def _merged_phases(self, weights: Value) -> int:
        """If all phases of the last axis read the same inputs, they are just more output channels of one step."""
        axis = self.window.declared_axes(weights.shape[2:])[-1]
        aligned = all(amount % axis.stride == 0 for amount in (axis.kernel, axis.pad, axis.pad_after))
        plain = not (self.window.same or self.output_sizes or any(self.output_padding))
        return axis.stride if aligned and plain and axis.dilation == self.groups == 1 else 1

    def pack(self, steps: Steps, weights: Value) -> dict[Any, Value]:
        self.check_weights(weights)
        axes, merged, forms = self.window.declared_axes(weights.shape[2:]), self._merged_phases(weights), {}
        if merged > 1:
            axes[-1] = _merge_phases(axes[-1], merged)
            phases = split_axis(weights, weights.rank - 1, (axes[-1].kernel, merged))
            phases = phases.transposed((0, weights.rank, *range(1, weights.rank)))
            weights = steps.reshaped(phases, (phases.shape[0], merged * phases.shape[2], *phases.shape[3:]))
        scale = None if self.weight_scale is None else np.tile(self.weight_scale, merged)
        grouped = split_axis(weights, 0, (self.groups, weights.shape[0] // self.groups))
        grouped = grouped.transposed((0, *range(2, grouped.rank), 1))
        for phase in product(*[sorted({t * a.dilation % a.stride for t in range(a.kernel)}) for a in axes]):
            view = grouped
            for i, (axis, remainder) in enumerate(zip(axes, phase, strict=True), 2):
                taps = _phase_taps(axis, remainder)
                view = view.sliced(i, taps.start, len(taps), taps.step)
            forms[phase] = self.weight_format.pack(steps, view, scale)
        return forms

    def emit_product(self, steps: Steps, data: Value, weights: Value, out: Value, epilogue: dict[str, Any]) -> None:
        data, axes = self.left_side(steps, data), self.axes(data, weights)
        forms, merged = self.weight_forms(steps, weights), self._merged_phases(weights)
        if merged > 1:
            axes[-1] = _merge_phases(axes[-1], merged)
            out = out.sliced(out.rank - 1, 0, axes[-1].out, merged)
            if bias := epilogue["bias"]:
                epilogue = epilogue | {"bias": steps.arranged(bias.view((merged, bias.size), (0, 1)))}
        for starts in product(*[[start for start in range(axis.stride) if start < axis.out] for axis in axes]):
            phase = tuple((start + axis.pad) % axis.stride for axis, start in zip(axes, starts, strict=True))
            part, plain_axes = out, []
            for i, (axis, start, remainder) in enumerate(zip(axes, starts, phase, strict=True), 2):
                taps, count = _phase_taps(axis, remainder), ceil_div(axis.out - start, axis.stride)
                part = part.sliced(i, start, count, axis.stride)
                pad = (taps.start * axis.dilation - start - axis.pad) // axis.stride
                plain_axes.append(
                    WindowAxis(count, max(len(taps), 1), 1, -taps.step * axis.dilation // axis.stride, pad)
                )
            residual = epilogue.get("residual")
            steps.call(
                "conv",
                window=window_arguments(data, part, plain_axes),
                panels=forms.get(phase, out),
                groups=self.groups,
                format=(self.weight_format if phase in forms else F32).code,
                in_channels=data.shape[1] // self.groups if phase in forms else 0,  # no taps: only the bias
                out_channels=weights.shape[1] * merged,
                epilogue=epilogue | {"residual": residual and residual.view((), (), part.offset)},
            )


def _merge_phases(axis: WindowAxis, count: int) -> WindowAxis:
    return WindowAxis(axis.out // count, axis.kernel // count, pad=axis.pad // count)


def _phase_taps(axis: WindowAxis, remainder: int) -> range:
    """The taps that reach the outputs at this remainder, last first, which is the order of their inputs."""
    step = axis.stride // math.gcd(axis.stride, axis.dilation)
    reaching = [tap for tap in range(axis.kernel) if tap * axis.dilation % axis.stride == remainder]
    return range(reaching[-1] if reaching else -1, -1, -step)
