"""The step before a text detector.

Sizes, rounding and interpolation are those of RapidOCR 1.4.4, since a pixel more or less can change what is read.
"""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import NamedTuple

import numpy as np
from pydantic import Field

from ....errors import InputError
from ....extras import import_extra
from ....graph.dtypes import Array
from ...pictures import Image, Picture
from ..base import Binding, Feeder, Sample, one_by_one
from ..images.paper import BLACK, laid_on, paper_for_text
from ..images.pixels import Color, Means, PixelStep, Side, Spreads

STRIDE = 32  # the detector's sides are multiples of it
SHORTEST_SIDE = 30
WIDEST_RATIO = 8  # a wider strip gets bars, or its letters would be blown up past what the detector knows
MOST_DETECTOR_PIXELS = 40_000_000


def opencv() -> ModuleType:
    return import_extra("cv2", "opencv-python-headless pyclipper", "OCR")


class Page(NamedTuple):
    """The pixels that lines are cut from, and the way back to the picture's own coordinates."""

    pixels: Array
    bar: int  # rows added above
    zoom: tuple[float, float]
    size: tuple[int, int]  # the picture's width and height
    unshrunk: Callable[[], "Page"] | None = None  # for a page that was shrunk

    def in_picture(self, corners: Array) -> Array:
        return np.asarray((corners - (0, self.bar)) * self.zoom)


class OcrStep(PixelStep):
    """With the colours that PaddleOCR's models expect."""

    color: Color = "bgr"
    mean: Means = (0.5,)
    std: Spreads = (0.5,)

    def in_bytes(self, picture: Picture) -> Image:
        """Text says the same at any brightness."""
        return picture.image(self.range, brighten=True)

    def flattened(self, image: Image) -> Image:
        """Light ink becomes dark on white, which the models know best."""
        from PIL import ImageOps

        flat = laid_on(image, paper := paper_for_text(image))
        return ImageOps.invert(flat.convert("RGB")) if paper == BLACK else flat


class PageStep(OcrStep):
    """Scales a page for a text detector."""

    max_side: Side = Field(2000, description="A page with a longer side is shrunk to it")
    min_side: Side = Field(736, description="The detector gets a page whose shorter side is at least this")
    tiles: bool = Field(True, description="Also reads a shrunk page at its full size, if it may have small text")

    def bind(self, model: Binding) -> Feeder:
        name, resize = self.claim(model).name, opencv().resize
        model.tile_feeds = lambda pixels: {name: self.tensor(pixels)}

        def feed(sample: Sample) -> None:
            sample.page = page = self._page(sample.item)
            height, width = page.pixels.shape[:2]
            size = _on_grid(width, height, max(self.min_side / min(width, height), 1))
            _check_size(*size, page.size)
            sample.feeds[name] = self.tensor(resize(page.pixels, size))

        return one_by_one(feed)

    def _page(self, picture: Picture) -> Page:
        width, height = picture.true_size
        unshrunk = None
        if max(width, height) > self.max_side:
            unshrunk = partial(self._unshrunk, picture) if self.tiles else None
            width, height = _on_grid(width, height, self.max_side / max(width, height))
        elif min(width, height) < SHORTEST_SIDE:
            width, height = _on_grid(width, height, SHORTEST_SIDE / min(width, height))
        strip = height <= SHORTEST_SIDE or width / height > WIDEST_RATIO
        bar = abs(2 * max(width // WIDEST_RATIO, SHORTEST_SIDE) - height) // 2 if strip else 0
        _check_size(width, height + 2 * bar, picture.size)
        pixels = opencv().resize(np.asarray(self.in_color(picture)), (width, height))
        pixels = np.pad(pixels, [(bar, bar)] + [(0, 0)] * (pixels.ndim - 1))
        return Page(pixels, bar, (picture.size[0] / width, picture.size[1] / height), picture.size, unshrunk)

    def _unshrunk(self, picture: Picture) -> Page:
        """With its last row and column repeated up to the detector's grid."""
        width, height = picture.true_size
        pixels = opencv().resize(np.asarray(self.in_color(picture)), (width, height))
        margins = [(0, -height % STRIDE), (0, -width % STRIDE), (0, 0)][: pixels.ndim]
        return Page(
            np.pad(pixels, margins, "edge"), 0, (picture.size[0] / width, picture.size[1] / height), picture.size
        )


def _on_grid(width: int, height: int, zoom: float) -> tuple[int, int]:
    width, height = (max(round(int(side * zoom) / STRIDE), 1) * STRIDE for side in (width, height))
    return width, height


def _check_size(width: int, height: int, original: tuple[int, int]) -> None:
    if width * height > MOST_DETECTOR_PIXELS:
        raise InputError(
            f"A page of {original[0]} x {original[1]} pixels would be scaled to {width} x {height}, "
            f"and the limit is {MOST_DETECTOR_PIXELS:,} pixels. Cut it into parts, or give it a margin."
        )
