"""One decoded picture."""

from __future__ import annotations

from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from ...extras import import_extra
from ...graph.dtypes import Array
from .levels import DeepPixels, Range

Image: TypeAlias = Any  # a Pillow image

# For each EXIF orientation: whether rows and columns are swapped, and then the steps along rows and along columns.
_ORIENTATIONS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}
UPSIDE_DOWN = 3


def pillow() -> ModuleType:
    return import_extra("PIL.Image", "pillow", "Reading pictures")


@dataclass(frozen=True)
class Picture:
    pixels: Image | DeepPixels  # an image has the mode L, LA, RGB or RGBA
    stretch: float = 1  # a pixel's height over its width: about 2 in a fax

    @property
    def size(self) -> tuple[int, int]:
        """Width and height, in pixels."""
        width, height = self.pixels.colors.shape[1::-1] if isinstance(self.pixels, DeepPixels) else self.pixels.size
        return width, height

    @property
    def true_size(self) -> tuple[int, int]:
        """In square pixels, of the finer of its two resolutions."""
        width, height = self.size
        return round(width / min(self.stretch, 1)), round(height * max(self.stretch, 1))

    def image(self, levels: Range | None = None, brighten: bool = False) -> Image:
        """With 8 bits a channel. The arguments are for a deeper picture, as in `DeepPixels.levels`."""
        if not isinstance(self.pixels, DeepPixels):
            return self.pixels
        rounded = self.pixels.levels(levels, brighten).round().astype(np.uint8)
        return pillow().fromarray(rounded[..., 0] if rounded.shape[2] == 1 else rounded)

    def oriented(self, orientation: int) -> Picture:
        """Turned and mirrored as an EXIF orientation asks."""
        if orientation not in _ORIENTATIONS:
            return self
        swapped, down, across = _ORIENTATIONS[orientation]

        def turned(array: Array) -> Array:
            return (array.swapaxes(0, 1) if swapped else array)[::down, ::across]

        if isinstance(deep := self.pixels, DeepPixels):
            pixels = deep._replace(colors=turned(deep.colors), alpha=None if deep.alpha is None else turned(deep.alpha))
        else:
            pixels = pillow().fromarray(turned(np.asarray(self.pixels)))
        return Picture(pixels, 1 / self.stretch if swapped else self.stretch)
