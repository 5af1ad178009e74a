"""Sampling images at places that the model computes. Results lie with the channels innermost."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Annotated, Any

import numpy as np

from ... import native
from ...errors import OperandError
from ...graph.dtypes import FLOAT32, FLOAT64, INT64, STRING, Array, DType, dtype_name, kind_of
from ...graph.fields import Positive
from ...graph.shapes import Shape, channels_last, show
from ...graph.tracing import lift
from ...graph.value import Value
from ..base import Operator
from ..flow import Flow, by_batch
from ..movement.axes import SwapLastAxes
from ..products.matmul import MatMul
from ..steps import Steps
from ..window import Window
from .sampling import FARTHEST, cubic_weights

TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
MOST_SPATIAL_AXES = 4
MOST_SAMPLES = 1 << 12  # along one axis of a region's bin; far above any real model's


class ImageSampler(Operator, abstract=True):
    kernel_dtypes = (FLOAT32,)

    def check_images(self, images: Value, spatial_axes: int) -> None:
        if images.rank != spatial_axes + 2 or not 1 <= spatial_axes <= MOST_SPATIAL_AXES or 0 in images.shape[2:]:
            raise OperandError(f"{show(images.shape)} is no batch of images with {spatial_axes} spatial axes")


def _pixelwise(steps: Steps, value: Value) -> Value:
    return steps.arranged(value, channels_last(value.rank))


def _images(steps: Steps, images: Value) -> dict[str, Any]:
    batch, channels, *sizes = images.shape
    return {"data": _pixelwise(steps, images), "batch": batch, "rank": len(sizes), "channels": channels, "sizes": sizes}


class GridSample(ImageSampler):
    """The grid is [batch, ..., coordinates], from -1 to 1, with the last axis's coordinate first."""

    mode: Annotated[str, ("nearest", "linear", "cubic")] = "linear"
    border: Annotated[str, ("zeros", "edge", "reflect")] = "zeros"
    align_corners: bool = False

    def output_dtypes(self, images: DType, grid: DType) -> list[DType]:
        if kind_of(grid) not in "biuf" or (images == STRING and self.mode != "nearest"):
            raise OperandError(f"it cannot interpolate {dtype_name(images)} on a grid of {dtype_name(grid)}")
        return [images]

    def output_shapes(self, images: Value, grid: Value) -> list[Shape]:
        self.check_images(images, grid.rank - 2)
        if (grid.shape[0], grid.shape[-1]) != (images.shape[0], grid.rank - 2):
            raise OperandError(f"the grid must hold {grid.rank - 2} coordinates for each place in each image")
        return [(*images.shape[:2], *grid.shape[1:-1])]

    def axis_flow(self, outs: list[Value], *_: Value | None) -> Flow:
        return by_batch(outs, 2)

    def emit(self, steps: Steps, outs: list[Value], images: Value, grid: Value) -> list[Value]:
        out = steps.new(outs[0], channels_last(images.rank))
        steps.call(
            "grid_sample",
            images=_images(steps, images),
            grid=steps.arranged(grid),
            out=out,
            points=math.prod(grid.shape[1:-1]),
            taps=TAPS[self.mode],
            border=native.enum("border_" + self.border),
            align_corners=self.align_corners,
        )
        return [out]

    def compute(self, images: Array, grid: Array) -> list[Array]:
        coordinates = np.moveaxis(grid.astype(FLOAT64), -1, 0)[::-1]
        entries = np.arange(len(grid)).reshape(-1, *[1] * len(coordinates))
        total: Any = 0
        for taps in product(*map(self._taps, coordinates, images.shape[2:])):
            positions, weights = zip(*taps, strict=True)
            pixels = np.moveaxis(images, 1, -1)[entries, *positions]
            weight = np.prod(weights, 0)[..., None]
            if self.mode == "nearest":  # exact for any type
                total = np.where(weight != 0, pixels, np.array("" if images.dtype == STRING else 0, images.dtype))
            else:
                total = total + pixels * weight
        return [np.moveaxis(total, -1, 1)]

    def _taps(self, given: Array, size: int) -> Iterator[tuple[Array, Array]]:
        """The positions that each place reads along one axis, and their weights."""
        x = (given + 1) / 2 * (size - 1) if self.align_corners else ((given + 1) * size - 1) / 2
        x, count = np.nan_to_num(x, nan=-FARTHEST).clip(-FARTHEST, FARTHEST), TAPS[self.mode]
        first = (np.rint(x) if count == 1 else np.floor(x)).astype(INT64) - (count - 1) // 2
        for position in [first + step for step in range(count)]:
            distance = np.abs(x - position)
            weight = np.ones_like(x) if count == 1 else 1 - distance if count == 2 else cubic_weights(distance, -0.75)
            if self.border == "zeros":
                weight = weight * ((position >= 0) & (position < size))
            elif self.border == "reflect":
                period = max(1, 2 * (size - self.align_corners))
                position = np.minimum(position % period, period - position % period - (not self.align_corners))
            yield position.clip(0, size - 1), weight


class AffineGrid(Operator):
    """The grid that affine maps make of the pixels of images whose shape is the second operand."""

    real_only = True
    shape_inputs = (1,)
    builds_tables = True
    align_corners: bool = False

    def output_shapes(self, maps: Value, images: Value) -> list[Shape]:
        if images.size < 3:
            raise OperandError(f"{show(images.ints)} is not the shape of a batch of images")
        batch, _, *sizes = images.ints
        if maps.shape != (wanted := (batch, len(sizes), len(sizes) + 1)):
            raise OperandError(f"images of {show(images.ints)} need maps of {show(wanted)}")
        return [(batch, *sizes, len(sizes))]

    def has_kernel(self, maps: DType, images: DType) -> bool:
        return bool(maps == FLOAT32)

    def emit(self, steps: Steps, outs: list[Value], maps: Value, images: Value) -> list[Value]:
        sizes = outs[0].shape[1:-1]
        table = Value.of_table(lift(_plain_grid, FLOAT32, self.align_corners, *sizes))
        places = table.view((math.prod(sizes), len(sizes) + 1), (len(sizes) + 1, 1))
        return [steps.reshaped(MatMul().apply(steps, places, SwapLastAxes().apply(steps, maps)), outs[0].shape)]

    def compute(self, maps: Array, images: Array) -> list[Array]:
        places = _plain_grid(maps.dtype, self.align_corners, *images.ravel().tolist()[2:]).reshape(-1, maps.shape[2])
        return [(places @ maps.swapaxes(1, 2)).reshape(self.shape_for(maps, images))]


def _plain_grid(dtype: DType, align_corners: bool, *sizes: int) -> Array:
    """(x, y, ..., 1) for each pixel, flattened."""
    lines = [np.linspace(-1, 1, size) * (1 if align_corners else 1 - 1 / max(size, 1)) for size in sizes]
    return np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(sizes)], -1).astype(dtype).ravel()


class RoiPool(ImageSampler):
    """Takes images, regions as (x1, y1, x2, y2), and the number of each region's image."""

    bins: tuple[int, ...]
    pooling: Annotated[str, ("average", "max", "max_of_pixels")] = "average"  # the first two interpolate
    scale: float = 1.0
    samples: int = 0  # along each axis of a bin; 0 for one a pixel
    half_pixel: bool = False

    @property
    def type(self) -> str:
        return "MaxRoiPool" if self.pooling == "max_of_pixels" else "RoiAlign"

    def has_kernel(self, *dtypes: DType | None) -> bool:
        return dtypes == (FLOAT32, FLOAT32, INT64)

    def output_shapes(self, images: Value, regions: Value, owners: Value) -> list[Shape]:
        self.check_images(images, 2)
        if regions.shape != (owners.size, 4):
            raise OperandError("each region must have four coordinates and the number of its image")
        if len(self.bins) != 2 or self.samples > MOST_SAMPLES:
            raise OperandError(f"the result needs a height and a width, and at most {MOST_SAMPLES} samples a bin")
        return [(regions.shape[0], images.shape[1], *self.bins)]

    def output_lods(self, shapes: list[Shape], images: Value, regions: Value, owners: Value) -> list[Any]:
        return [regions.lod]

    def emit(self, steps: Steps, outs: list[Value], images: Value, regions: Value, owners: Value) -> list[Value]:
        out = steps.new(outs[0], channels_last(4))
        steps.call(
            "roi_pool",
            images=_images(steps, images),
            corners=steps.arranged(regions),
            owners=steps.arranged(owners),
            out=out,
            regions=regions.shape[0],
            pooling=native.enum("roi_" + self.pooling),
            samples=self.samples,
            half_pixel=self.half_pixel,
            bins=self.bins,
            scale=self.scale,
        )
        return [out]


class DeformedPatches(ImageSampler):
    """What a deformable convolution reads, so that a pointwise one can finish it.

    Takes images, the window's sizes, offsets and an optional mask. The result's channels run over the groups, the
    window's taps, and the channels of a group.
    """

    shape_inputs = (1,)
    window: Window = Window()
    groups: Positive = 1
    offset_groups: Positive = 1

    def has_kernel(self, *dtypes: DType | None) -> bool:
        return super().has_kernel(dtypes[0], *dtypes[2:])

    def output_shapes(self, images: Value, kernel: Value, offsets: Value, mask: Value | None = None) -> list[Shape]:
        self.check_images(images, kernel.size)
        batch, channels = images.shape[:2]
        if any(channels % count != 0 for count in (self.groups, self.offset_groups)):
            raise OperandError(f"{channels} channels do not make {self.groups} and {self.offset_groups} groups")
        taps, sizes = math.prod(kernel.ints), [axis.out for axis in self.window.axes(images.shape, kernel.ints)]
        for name, operand, each in (("offsets", offsets, kernel.size), ("mask", mask, 1)):
            if operand and operand.shape != (wanted := (batch, self.offset_groups * taps * each, *sizes)):
                raise OperandError(f"the {name} must have the shape {show(wanted)}")
        return [(batch, channels * taps, *sizes)]

    def emit(
        self, steps: Steps, outs: list[Value], images: Value, kernel: Value, offsets: Value, mask: Value | None = None
    ) -> list[Value]:
        out = steps.new(outs[0], channels_last(images.rank))
        steps.call(
            "deform",
            images=_images(steps, images),
            offsets=_pixelwise(steps, offsets),
            mask=mask and _pixelwise(steps, mask),
            out=out,
            groups=self.groups,
            offset_groups=self.offset_groups,
            axes=[axis._asdict() for axis in self.window.axes(images.shape, kernel.ints)],
        )
        return [out]
