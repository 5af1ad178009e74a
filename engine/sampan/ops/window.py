"""The geometry of convolutions and pooling."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

from ..errors import OperandError
from ..graph.fields import Record
from ..graph.shapes import Shape, ceil_div, show
from ..graph.tracing import maximum
from ..graph.value import Value

LARGEST_STEP = 1 << 24  # far above any real window, and far below what could overflow in a kernel


class WindowAxis(NamedTuple):
    out: int
    kernel: int
    stride: int = 1
    dilation: int = 1
    pad: int = 0
    pad_after: int = 0

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1


class Window(Record):
    """Empty tuples stand for the defaults. `pads` has all leading amounts, then all trailing ones."""

    strides: tuple[int, ...] = ()
    dilations: tuple[int, ...] = ()
    pads: tuple[int, ...] = ()
    same: Annotated[str, ("", "upper", "lower")] = ""  # pad to keep the size, with the odd unit at that end
    ceil_mode: bool = False

    def declared_axes(self, kernel: Sequence[int]) -> list[WindowAxis]:
        count = len(kernel)
        strides, dilations = self.strides or (1,) * count, self.dilations or (1,) * count
        pads = self.pads or (0,) * 2 * count
        if not 1 <= count <= 3 or (len(strides), len(dilations), len(pads)) != (count, count, 2 * count):
            raise OperandError(f"strides, dilations and pads must suit a window of {show(kernel)}, with 1 to 3 axes")
        if not all(0 < n <= LARGEST_STEP for n in (*kernel, *strides, *dilations)):
            raise OperandError(f"window sizes, strides and dilations must be from 1 to {LARGEST_STEP}")
        if not all(abs(pad) <= LARGEST_STEP for pad in pads):
            raise OperandError(f"pads must be at most {LARGEST_STEP}")
        return [WindowAxis(0, kernel[i], strides[i], dilations[i], pads[i], pads[i + count]) for i in range(count)]

    def split_padding(self, total: int) -> tuple[int, int]:
        half = total // 2
        return (half, total - half) if self.same == "upper" else (total - half, half)

    def axes(self, shape: Shape, kernel: Sequence[int]) -> list[WindowAxis]:
        """How the window slides over a [batch, channels, ...] tensor."""
        if len(shape) != len(kernel) + 2:
            raise OperandError(
                f"a window of {show(kernel)} needs an input of rank {len(kernel) + 2}, not {show(shape)}"
            )
        return [self._slide(axis, size) for axis, size in zip(self.declared_axes(kernel), shape[2:], strict=True)]

    def _slide(self, axis: WindowAxis, size: int) -> WindowAxis:
        if self.same:
            out = ceil_div(size, axis.stride)
            total = axis.span - 1 if axis.stride == 1 else maximum((out - 1) * axis.stride + axis.span - size, 0)
            before, after = self.split_padding(total)
            return axis._replace(out=out, pad=before, pad_after=after)
        room = size + (axis.pad + axis.pad_after - axis.span)
        out = (ceil_div(room, axis.stride) if self.ceil_mode else room // axis.stride) + 1
        if self.ceil_mode and (out - 1) * axis.stride >= size + axis.pad:
            out -= 1  # no window starts in the trailing padding
        if out < 1 and size != 0:
            raise OperandError(f"a window that spans {axis.span} does not fit into an axis of size {size}")
        return axis._replace(out=out if size != 0 else maximum(out, 0))


class LooseWindow(Window):
    """Lets windows hang over the end: the count of steps is rounded towards zero, and `ceil_mode` drops none.

    What counts as padding at the end of an axis is as much as there is at its start.
    """

    def _slide(self, axis: WindowAxis, size: int) -> WindowAxis:
        if self.same or size == 0:
            axis = super()._slide(axis, size)
            return axis._replace(pad_after=axis.pad)
        room = size + (axis.pad + axis.pad_after - axis.span + (axis.stride - 1) * self.ceil_mode)
        if room <= -axis.stride:
            raise OperandError(f"a window that spans {axis.span} does not fit into an axis of size {size}")
        return axis._replace(out=room // axis.stride + 1 if room >= 0 else 1, pad_after=axis.pad)


def window_arguments(data: Value, out: Value, axes: Sequence[WindowAxis]) -> dict[str, Any]:
    """A sampan_window, for values whose channels are contiguous."""
    described = [
        axis._asdict() | {"in": data.shape[i], "in_stride": data.strides[i], "out_stride": out.strides[i]}
        for i, axis in enumerate(axes, 2)
    ]
    unit = WindowAxis(1, 1)._asdict() | {"in": 1}
    # The kernels work along the width, so a last axis of one pixel makes way for the axis before it.
    while len(described) > 1 and all(described[-1][key] == value for key, value in unit.items()):
        described.pop()
    depth, height, width = [unit] * (3 - len(described)) + described
    batch = {"batch": data.shape[0], "in_batch_stride": data.strides[0], "out_batch_stride": out.strides[0]}
    return {"in": data, "out": out, "depth": depth, "height": height, "width": width, **batch}
