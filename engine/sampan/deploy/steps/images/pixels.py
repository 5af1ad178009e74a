"""What the steps share that turn pixels into a tensor."""

from functools import cached_property
from typing import Annotated, Literal, Self, TypeAlias

import numpy as np
from pydantic import Field, model_validator

from ....graph.dtypes import Array
from ....graph.graph import TensorInfo
from ...fields import AnyCase, OneOrMore, Quotient
from ...items import Kind
from ...pictures import Image, Picture
from ..base import Binding, Preprocess
from .paper import has_clear_parts

Side: TypeAlias = Annotated[int, Field(gt=0, le=1 << 14)]
Color: TypeAlias = Annotated[Literal["rgb", "bgr", "gray", "grey"], AnyCase]
Means: TypeAlias = Annotated[tuple[float, ...], OneOrMore]
Spreads: TypeAlias = Annotated[tuple[Annotated[float, Field(gt=0)], ...], OneOrMore]


class PixelStep(Preprocess):
    input: str | None = Field(None, description="The model's input; needed only if it has several")
    color: Color = "rgb"
    scale: Quotient = 1 / 255
    mean: Means = (0.0,)
    std: Spreads = (1.0,)
    layout: Annotated[Literal["nchw", "nhwc"], AnyCase] = "nchw"
    range: tuple[float, float] | None = Field(
        None, description="Black and white in a picture of more than 8 bits; default: by its type and its levels"
    )

    @property
    def takes(self) -> Kind:
        return "picture"

    @property
    def channels(self) -> int:
        return 3 if self.color in ("rgb", "bgr") else 1

    @model_validator(mode="after")
    def _check_levels(self) -> Self:
        if not {len(self.mean), len(self.std)} <= {1, self.channels}:
            raise ValueError(f"mean and std need one number, or one for each of the {self.channels} channels")
        if self.range and not 1e-30 < self.range[1] - self.range[0] < 1e30:
            raise ValueError("range needs the level of black, and then a higher one for white")
        return self

    @cached_property
    def levels(self) -> Array:
        """For each channel, what each of the 256 values becomes."""
        values = self._normalized(np.arange(256, dtype=np.float32)[:, None])
        return np.ascontiguousarray(np.broadcast_to(values, (256, self.channels)).T)

    def _normalized(self, pixels: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray((pixels * self.scale - self.mean) / self.std, np.float32)

    def claim(self, model: Binding) -> TensorInfo:
        model.in_bytes = self.in_bytes
        return model.claim(self.input)

    def flattened(self, image: Image) -> Image:
        """A picture with transparent parts, laid on paper."""
        raise NotImplementedError

    def in_bytes(self, picture: Picture) -> Image:
        return picture.image(self.range)

    def in_color(self, picture: Picture) -> Image:
        image = self.in_bytes(picture)
        return (self.flattened(image) if has_clear_parts(image) else image).convert(
            "RGB" if self.channels == 3 else "L"
        )

    def tensor(self, pixels: Array, width: int = 0) -> Array:
        """A batch of one from RGB or grey levels, as bytes or floats, with zeros on the right up to `width`."""
        pixels = np.atleast_3d(pixels)[..., :: -1 if self.color == "bgr" else 1]
        planes = np.zeros((1, self.channels, len(pixels), max(width, pixels.shape[1])), np.float32)
        if pixels.dtype == np.uint8:
            for channel, levels in enumerate(self.levels):
                planes[0, channel, :, : pixels.shape[1]] = levels[pixels[..., channel]]
        else:
            planes[0, :, :, : pixels.shape[1]] = self._normalized(pixels).transpose(2, 0, 1)
        return planes if self.layout == "nchw" else planes.transpose(0, 2, 3, 1)
