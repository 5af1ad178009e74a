"""Operators that cut rows into sequences anew."""

from collections.abc import Sequence

import numpy as np

from ...errors import OperandError
from ...graph.dtypes import Array, DType
from ...graph.fields import Count, Positive
from ...graph.lod import Level, Lod
from ...graph.shapes import Shape, ceil_div, show
from ...graph.tracing import lift
from ...graph.value import Value
from ..base import Host, Operator, OpGraph, ShapeCache, require
from ..flow import Flow, from_end
from ..steps import Steps
from ..window import Window
from .levels import level_end, level_of, required_lod
from .moves import copy_runs, runs


class LodOf(Operator):
    """Turns lengths or offsets into the LoD of a tensor without columns, between segments.

    A segment that read them as a shape operand would be traced again for other values. A LoD is data to it.
    """

    shape_inputs = (0,)
    long_shape_inputs = True
    lengths: bool  # else offsets, which give way to a LoD that the operand has

    def lod(self, numbers: Value) -> Lod:
        if not self.lengths:
            return numbers.lod or (checked_offsets(numbers.ints),)
        if min(numbers.ints, default=0) < 0:
            raise OperandError(f"a sequence's length cannot be {min(numbers.ints)}")
        return (level_of(numbers.elements),)

    def output_shapes(self, numbers: Value) -> list[Shape]:
        return [(self.lod(numbers)[-1][-1], 0)]

    def output_lods(self, shapes: list[Shape], numbers: Value) -> list[Lod]:
        return [self.lod(numbers)]

    def evaluate(self, host: Host, arrays: Sequence[Array]) -> list[Array]:
        """The shape has just been inferred, from a LoD that the arrays do not show."""
        return [np.empty((self.shape_cache or ShapeCache()).signature.output_shapes[0], arrays[0].dtype)]


def checked_offsets(offsets: Sequence[int]) -> Level:
    if len(offsets) < 2 or offsets[0] != 0 or list(offsets) != sorted(offsets):
        raise OperandError(f"offsets must be two or more, start at 0 and not decrease, but are {show(offsets[:12])}")
    return tuple(offsets)


class LodReset(Operator):
    """Gives its input the second operand's LoD or else `offsets`, in place of its own LoD or below it."""

    offsets: tuple[Count, ...] = ()
    appends: bool = False

    def has_kernel(self, data: DType, reference: DType | None = None) -> bool:
        return super().has_kernel(data)

    def output_lods(self, shapes: list[Shape], data: Value, reference: Value | None = None) -> list[Lod]:
        lod = required_lod(reference, "its second input") if reference else (self.offsets,)
        if not data.shape or level_end(lod[-1]) != data.shape[0]:
            raise OperandError(f"offsets that end at {level_end(lod[-1])} cannot cut the rows of {show(data.shape)}")
        return [data.lod + lod if self.appends else lod]

    def axis_flow(self, outs: list[Value], data: Value, reference: Value | None = None) -> Flow:
        return Flow([from_end(data), None], [from_end(data)])

    def emit(self, steps: Steps, outs: list[Value], data: Value, reference: Value | None = None) -> list[Value]:
        return [data.view(data.shape, data.strides)]

    def check_saved(self, graph: OpGraph) -> None:
        ordered = self.offsets[:1] == (0,) and list(self.offsets) == sorted(self.offsets)
        require(ordered or any(self.inputs[1:]), "its offsets must start at 0 and not decrease")


class SequenceReshape(Operator):
    """Cuts the values of each sequence into rows of another width."""

    width: Positive

    def output_shapes(self, data: Value) -> list[Shape]:
        if data.rank != 2:
            raise OperandError(f"{show(data.shape)} cannot be cut into rows of {self.width}")
        return [(level_end(self.level(data)), self.width)]

    def level(self, data: Value) -> Level:
        return lift(_rescaled, required_lod(data)[-1], data.shape[1], self.width)

    def output_lods(self, shapes: list[Shape], data: Value) -> list[Lod]:
        return [(*data.lod[:-1], self.level(data))]

    def emit(self, steps: Steps, outs: list[Value], data: Value) -> list[Value]:
        return [steps.reshaped(data, outs[0].shape)]


def _rescaled(level: Level, old: int, new: int) -> Level:
    if any(offset * old % new for offset in level):
        raise OperandError(f"not every sequence of rows of {old} can be cut into whole rows of {new}")
    return tuple(offset * old // new for offset in level)


class ImageToSequence(Operator):
    """One row for each window of a padded [images, channels, height, width], and one sequence for each image.

    An optional [images, 2] holds the heights and widths that the images had before a network shrank them by `shrink`.
    Then only the windows within those sizes are kept. A batch of one image keeps all, as in Paddle.
    """

    shape_inputs = (1,)
    long_shape_inputs = True
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    padding: tuple[int, ...]  # what was added to each axis, in all
    shrink: tuple[int, ...]

    def grid(self, data: Value) -> Shape:
        if len(self.kernel) != 2:
            raise OperandError(f"the window must have two axes, not {show(self.kernel)}")
        return tuple(axis.out for axis in Window(strides=self.strides).axes(data.shape, self.kernel))

    def kept(self, data: Value, sizes: Value | None) -> Array | None:
        """The rows and columns of windows in each image."""
        if sizes is None or data.shape[0] <= 1:
            return None
        if sizes.shape != (data.shape[0], 2):
            raise OperandError(f"the images' sizes must have the shape [{data.shape[0]}, 2], not {show(sizes.shape)}")
        return lift(self._count_windows, sizes.as_array(), *self.grid(data))

    def _count_windows(self, sizes: Array, *grid: int) -> Array:
        if (
            not np.isfinite(sizes).all()
            or min(self.shrink, default=0) < 1
            or (len(self.shrink), len(self.padding)) != (2, 2)
        ):
            raise OperandError("an image's size is NaN or infinite, or an axis lacks its padding or its factor")
        given = [list(map(int, size)) for size in sizes.tolist()]
        shrunk = np.array([[ceil_div(n, by) for n, by in zip(size, self.shrink, strict=True)] for size in given])
        counts: Array = (shrunk + self.padding - self.kernel) // self.strides + 1
        if (counts < 1).any() or (counts > grid).any():
            raise OperandError("an image's size is smaller than the window or larger than the batch")
        return counts

    def level(self, data: Value, sizes: Value | None) -> Level:
        kept, (rows, columns) = self.kept(data, sizes), self.grid(data)
        return lift(_even_level, data.shape[0], rows * columns) if kept is None else lift(_grid_level, kept)

    def output_shapes(self, data: Value, sizes: Value | None = None) -> list[Shape]:
        return [(level_end(self.level(data, sizes)), data.shape[1] * self.kernel[0] * self.kernel[1])]

    def output_lods(self, shapes: list[Shape], data: Value, sizes: Value | None = None) -> list[Lod]:
        return [(self.level(data, sizes),)]

    def emit(self, steps: Steps, outs: list[Value], data: Value, sizes: Value | None = None) -> list[Value]:
        grid, (image, channel, row, column) = self.grid(data), data.strides
        shape = (data.shape[0], *grid, data.shape[1], *self.kernel)
        windows = data.view(shape, (image, row * self.strides[0], column * self.strides[1], channel, row, column))
        if (kept := self.kept(data, sizes)) is None:
            return [steps.arranged(windows).view(outs[0].shape, (outs[0].shape[1], 1))]
        out = steps.new(outs[0])
        copy_runs(steps, windows, out, lift(_grid_runs, kept, *grid), out.shape[1:])
        return [out]


def _even_level(count: int, length: int) -> Level:
    return tuple(index * length for index in range(count + 1))


def _grid_level(kept: Array) -> Level:
    return level_of(kept.prod(1))


def _grid_runs(kept: Array, rows: int, columns: int) -> Array:
    """One run for each row of windows that is kept."""
    sources = np.flatnonzero(np.arange(rows) < kept[:, :1]) * columns
    counts = np.repeat(kept[:, 1], kept[:, 0])
    return runs(sources, level_of(counts)[:-1], counts)
