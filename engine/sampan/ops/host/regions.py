"""Pooling over regions that is too rare for a kernel."""

import math

import numpy as np

from ...errors import OperandError
from ...graph.dtypes import FLOAT32, FLOAT64, Array
from ...graph.fields import Positive
from ...graph.shapes import Shape
from ...graph.value import Value
from ..base import Operator


class PositionSensitivePool(Operator):
    """Takes images, regions and the number of each one's image. Each bin averages whole pixels of its own channels."""

    real_only = True
    bins: tuple[Positive, ...]
    scale: float = 1.0

    def output_shapes(self, images: Value, regions: Value, owners: Value) -> list[Shape]:
        if images.rank != 4 or len(self.bins) != 2 or images.shape[1] % math.prod(self.bins):
            raise OperandError("it needs images with the same number of channels for each bin")
        if regions.shape != (owners.size, 4) or owners.dtype.kind != "i":
            raise OperandError("each region must have four coordinates and the number of its image")
        return [(regions.shape[0], images.shape[1] // math.prod(self.bins), *self.bins)]

    def keeps_rows(self, *inputs: Value) -> bool:
        return False

    def _covered(self, first: Array, last: Array, bins: int, size: int) -> Array:
        """Whether a pixel counts, as [regions, bins, size]."""
        start, end = (np.trunc(at + np.copysign(0.5, at)).astype(FLOAT32)[:, None, None] for at in (first, last))
        start, end, numbers = start * self.scale, (end + 1) * self.scale, np.arange(bins, dtype=FLOAT32)[:, None]
        length, pixels = np.maximum(end - start, 0.1) / bins, np.arange(size)
        covered: Array = (pixels >= np.floor(numbers * length + start)) & (
            pixels < np.ceil((numbers + 1) * length + start)
        )
        return covered

    def compute(self, images: Array, regions: Array, owners: Array) -> list[Array]:
        if ((owners < 0) | (owners >= len(images))).any():
            raise OperandError(f"a region belongs to none of the {len(images)} images")
        rows = self._covered(regions[:, 1], regions[:, 3], self.bins[0], images.shape[2])
        columns = self._covered(regions[:, 0], regions[:, 2], self.bins[1], images.shape[3])
        planes = images.reshape(len(images), images.shape[1] // math.prod(self.bins), *self.bins, *images.shape[2:])
        result = np.zeros((len(regions), *planes.shape[1:4]), FLOAT64)
        for region, y, x in np.ndindex(len(regions), *self.bins):
            pixels = planes[owners.flat[region], :, y, x][:, rows[region, y]][:, :, columns[region, x]]
            result[region, :, y, x] = pixels.sum((1, 2), FLOAT64) / max(math.prod(pixels.shape[1:]), 1)
        return [result]
