"""The step that turns a picture into a tensor."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from ..document import SettingError
from ..fields import AnyCase, OneOrMore
from ..items import Picture, pillow
from .base import Binding, Feeder, Sample, one_by_one
from .pixels import PixelStep, Side


class ImageStep(PixelStep):
    """Resizes a picture, and gives (pixels * scale - mean) / std with a batch of one."""

    size: Annotated[tuple[Side, ...], Field(min_length=1, max_length=2), OneOrMore] | None = Field(
        None, description="Height and width, or one number for both; default: the picture's own"
    )
    fit: Annotated[Literal["stretch", "crop", "letterbox"], AnyCase] = "stretch"
    keep: float = Field(1, gt=0, le=1, description="With crop, the share of the shorter side that is kept")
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
        info = model.claim(self.input)
        whole = info.dtype.kind in "iu"
        if whole and (self.levels != self.levels.round()).any():
            raise SettingError("scale", f"the model's input is {info.describe()}, so it needs whole numbers: scale: 1")

        def feed(sample: Sample) -> None:
            picture = self.in_color(sample.item)
            tensor = self.tensor(
                np.asarray(self._fitted(picture, self.size[-1], self.size[0]) if self.size else picture)
            )
            sample.feeds[info.name] = tensor.astype(np.int32) if whole else tensor

        return one_by_one(feed)

    def _fitted(self, picture: Picture, width: int, height: int) -> Picture:
        from PIL import ImageOps

        resample = pillow().Resampling[self.resample.upper()]
        if self.fit == "stretch":
            return picture.resize((width, height), resample)
        if self.fit == "crop":
            return ImageOps.fit(picture, (width, height), resample, bleed=(1 - self.keep) / 2)
        # ImageOps.pad fails on a picture so thin that a side rounds to 0.
        zoom = min(width / picture.width, height / picture.height)
        inner = picture.resize([max(round(side * zoom), 1) for side in picture.size], resample)
        canvas = pillow().new(picture.mode, (width, height), (self.bars,) * self.channels)
        canvas.paste(inner, (round((width - inner.width) / 2), round((height - inner.height) / 2)))
        return canvas
