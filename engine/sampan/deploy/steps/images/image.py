"""The step that turns a picture into a tensor."""

import math
from collections.abc import Iterator
from typing import Annotated, Literal, Self, TypeAlias

import numpy as np
from pydantic import Field, model_validator

from ...document import SettingError
from ...fields import AnyCase, OneOrMore
from ...pictures import DeepPixels, Image, Picture, pillow
from ..base import Binding, Feeder, Sample, one_by_one
from .paper import laid_on, paper_for_picture
from .pixels import PixelStep, Side

Size: TypeAlias = tuple[int, int]  # width and height

LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)  # as Pillow makes grey
MOST_SCALED_PIXELS = 1 << 24  # of a sliver that would grow past this, only the part that is kept is scaled


class ImageStep(PixelStep):
    """Resizes a picture, and gives (pixels * scale - mean) / std with a batch of one."""

    size: Annotated[tuple[Side, ...], Field(min_length=1, max_length=2), OneOrMore] | None = Field(
        None, description="Height and width, or one number for both; default: the picture's own"
    )
    fit: Annotated[Literal["stretch", "crop", "letterbox"], AnyCase] = "stretch"
    keep: float = Field(1, ge=0.001, le=1, description="With crop, the share of the shorter side that is kept")
    bars: int = Field(0, ge=0, le=255, description="With letterbox, the grey level of the bars")
    resample: Annotated[Literal["bilinear", "bicubic", "lanczos", "nearest"], AnyCase] = "bilinear"

    @model_validator(mode="after")
    def _check_fit(self) -> Self:
        for key in sorted({"fit", "resample"} & self.model_fields_set) if self.size is None else ():
            raise ValueError(f"{key} needs a size")
        for key, fit in {"keep": "crop", "bars": "letterbox"}.items():
            if key in self.model_fields_set and self.fit != fit:
                raise ValueError(f"{key} needs fit: {fit}")
        return self

    def bind(self, model: Binding) -> Feeder:
        info = self.claim(model)
        whole = info.dtype.kind in "iu"
        if whole and (self.levels != self.levels.round()).any():
            raise SettingError("scale", f"the model's input is {info.describe()}, so it needs whole numbers: scale: 1")

        def feed(sample: Sample) -> None:
            picture = sample.item
            if isinstance(picture.pixels, DeepPixels):
                pixels = np.dstack([self._fitted(plane, picture) for plane in self._planes(picture)]).clip(0, 255)
            else:
                pixels = np.asarray(self._fitted(self.in_color(picture), picture))
            sample.feeds[info.name] = self.tensor(pixels.round()).astype(np.int32) if whole else self.tensor(pixels)

        return one_by_one(feed)

    def flattened(self, image: Image) -> Image:
        return laid_on(image, paper_for_picture(image))

    def _planes(self, picture: Picture) -> Iterator[Image]:
        """A deep picture's channels as floats, which keep the levels that bytes would merge."""
        levels = picture.pixels.levels(self.range)
        if (alpha := picture.pixels.alpha) is not None:
            levels = levels[..., :-1] * alpha + paper_for_picture(self.in_bytes(picture)) * (1 - alpha)
        if levels.shape[2] > self.channels:
            levels = levels @ LUMA
        return (pillow().fromarray(levels[..., channel % levels.shape[2]]) for channel in range(self.channels))

    def _fitted(self, image: Image, picture: Picture) -> Image:
        if not self.size:
            return image
        size, resample = (self.size[-1], self.size[0]), pillow().Resampling[self.resample.upper()]
        if self.fit == "stretch":
            return image.resize(size, resample)
        fit = self._cropped if self.fit == "crop" else self._letterboxed
        return fit(image, picture.true_size, size, resample)

    def _cropped(self, image: Image, shape: Size, size: Size, resample: int) -> Image:
        """Sizes and offsets are rounded as in torchvision's Resize and CenterCrop, and in timm for an oblong."""
        least = [math.floor(side / self.keep) for side in size]
        if size[0] == size[1]:
            scaled = [int(least[0] * side / min(shape)) for side in shape]
        else:
            shrink = min(shape[0] / least[0], shape[1] / least[1])
            scaled = [round(side / shrink) for side in shape]
        left, top = (round((whole - kept) / 2) for whole, kept in zip(scaled, size, strict=True))
        box = left, top, left + size[0], top + size[1]
        if math.prod(scaled) <= MOST_SCALED_PIXELS:
            return image.resize(scaled, resample).crop(box)
        return image.resize(size, resample, [edge * image.size[i % 2] / scaled[i % 2] for i, edge in enumerate(box)])

    def _letterboxed(self, image: Image, shape: Size, size: Size, resample: int) -> Image:
        # ImageOps.pad fails on a picture so thin that a side rounds to 0.
        zoom = min(size[0] / shape[0], size[1] / shape[1])
        inner = image.resize([max(round(side * zoom), 1) for side in shape], resample)
        canvas = pillow().new(image.mode, size, (self.bars,) * 3 if image.mode == "RGB" else self.bars)
        canvas.paste(inner, (round((size[0] - inner.width) / 2), round((size[1] - inner.height) / 2)))
        return canvas
