"""The step that turns a picture into a tensor."""

from __future__ import annotations

import io
import os
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from ...errors import InputError
from ...extras import import_extra
from ...graph.dtypes import Array
from ..fields import AnyCase, OneOrMore
from .base import Binding, Feeder, Kind, Preprocess, one_by_one

Side = Annotated[int, Field(gt=0, le=1 << 14)]


class ImageStep(Preprocess):
    """Gives (pixels * scale - mean) / std, as float32 with a batch of one."""

    input: str | None = Field(None, description="The model's input; needed only if it has several")
    size: Annotated[tuple[Side, ...], OneOrMore, Field(min_length=1, max_length=2)] | None = Field(
        None, description="Height and width, or one number for both; default: the picture's own"
    )
    fit: Annotated[Literal["stretch", "crop", "letterbox"], AnyCase] = "stretch"
    color: Annotated[Literal["rgb", "bgr", "gray", "grey"], AnyCase] = "rgb"
    scale: float = 1 / 255
    mean: Annotated[tuple[float, ...], OneOrMore] = (0.0,)
    std: Annotated[tuple[Annotated[float, Field(gt=0)], ...], OneOrMore] = (1.0,)
    layout: Annotated[Literal["nchw", "nhwc"], AnyCase] = "nchw"

    @property
    def channels(self) -> int:
        return 3 if self.color in ("rgb", "bgr") else 1

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if not {len(self.mean), len(self.std)} <= {1, self.channels}:
            raise ValueError(f"mean and std need one number, or one for each of the {self.channels} channels")
        if self.size is None and "fit" in self.model_fields_set:
            raise ValueError("fit needs a size")
        return self

    @property
    def takes(self) -> Kind:
        return "picture"

    def bind(self, model: Binding) -> Feeder:
        name = model.claim(self.input).name
        return one_by_one(lambda sample: sample.feeds.update({name: self._tensor(sample.item)}))

    def _tensor(self, picture: Any) -> Array:
        picture = picture.convert("RGB" if self.channels == 3 else "L")
        if self.size:
            picture = _fitted(picture, (self.size[-1], self.size[0]), self.fit)
        pixels = np.asarray(picture, np.float32).reshape(picture.height, picture.width, self.channels)
        if self.color == "bgr":
            pixels = pixels[..., ::-1]
        pixels = ((pixels * self.scale - self.mean) / self.std).astype(np.float32)
        return (pixels.transpose(2, 0, 1) if self.layout == "nchw" else pixels)[None]


def open_picture(source: Any) -> Any:
    """A path, a file's bytes or a Pillow image, turned upright and laid on white."""
    pillow = import_extra("PIL.Image", "pillow", "Reading pictures")
    from PIL import ImageOps

    if not isinstance(source, pillow.Image | bytes | str | os.PathLike):
        raise InputError(f"A picture is a path, a file's bytes or a Pillow image, not {type(source).__name__}.")
    try:
        if isinstance(source, pillow.Image):
            picture = ImageOps.exif_transpose(source)
        else:
            with pillow.open(io.BytesIO(source) if isinstance(source, bytes) else source) as opened:
                picture = ImageOps.exif_transpose(opened)
    except (OSError, ValueError, SyntaxError, pillow.DecompressionBombError) as error:
        subject = f"'{os.fspath(source)}'" if isinstance(source, str | os.PathLike) else "the input"
        raise InputError(f"Cannot read {subject} as a picture: {getattr(error, 'strerror', None) or error}.") from None
    if picture.mode.startswith("I"):  # 16 bits, which converting would clip
        picture = pillow.fromarray((np.asarray(picture) / 257).round().clip(0, 255).astype(np.uint8))
    if picture.has_transparency_data:
        picture = pillow.alpha_composite(pillow.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture


def _fitted(picture: Any, size: tuple[int, int], fit: str) -> Any:
    from PIL import Image, ImageOps

    if fit == "stretch":
        return picture.resize(size, Image.Resampling.BILINEAR)
    return (ImageOps.fit if fit == "crop" else ImageOps.pad)(picture, size, Image.Resampling.BILINEAR)
