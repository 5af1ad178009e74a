"""The step that turns a picture into a tensor."""

import math
from collections.abc import Iterator
from typing import Annotated, Literal, Self, TypeAlias

import numpy as np
from pydantic import Field, model_validator

from ....errors import InputError
from ....extras import import_extra
from ....graph.dtypes import Array
from ....graph.graph import TensorInfo
from ...document import SettingError
from ...fields import AnyCase, OneOrMore
from ...pictures import DeepPixels, Image, Picture, pillow
from ..base import Binding, Feeder, PicturePlace, Sample, one_by_one
from .paper import laid_on, paper_for_picture
from .pixels import PixelStep, Side

Size: TypeAlias = tuple[int, int]  # width and height

LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)  # as Pillow makes grey
MOST_SCALED_PIXELS = 1 << 24  # of a sliver that would grow past this, only the part that is kept is scaled
ABOUT_THE_PICTURE = ("scale_factor", "im_shape", "pixel_mask")  # the further inputs of detectors


class ImageStep(PixelStep):
    """Resizes a picture, and gives (pixels * scale - mean) / std with a batch of one."""

    size: Annotated[tuple[Side, ...], Field(min_length=1, max_length=2), OneOrMore] | None = Field(
        None, description="Height and width, or one number for both; default: the picture's own"
    )
    fit: Annotated[Literal["stretch", "crop", "letterbox", "shortest"], AnyCase] = "stretch"
    keep: float = Field(1, ge=0.001, le=1, description="With crop, the share of the shorter side that is kept")
    bars: int = Field(0, ge=0, le=255, description="With letterbox, the grey level of the bars")
    resample: Annotated[Literal["bilinear", "bicubic", "lanczos", "nearest"], AnyCase] = "bilinear"
    antialias: bool = Field(True, description="False resizes with OpenCV, as YOLO and Paddle's models are trained")
    longest: Side | None = Field(None, description="With shortest, the most that the longer side may have")
    rounding: Annotated[Literal["nearest", "down"], AnyCase] = Field(
        "nearest", description="Of offsets, and of a longer side"
    )
    multiple: Side = Field(1, description="Pads the tensor with zeros, on the right and below, to a multiple of this")

    @model_validator(mode="after")
    def _check_fit(self) -> Self:
        for key in (
            sorted({"fit", "resample", "antialias", "rounding"} & self.model_fields_set) if self.size is None else ()
        ):
            raise ValueError(f"{key} needs a size")
        for key, fit in {"keep": "crop", "bars": "letterbox", "longest": "shortest"}.items():
            if key in self.model_fields_set and self.fit != fit:
                raise ValueError(f"{key} needs fit: {fit}")
        if self.fit == "shortest" and self.size and len(set(self.size)) > 1:
            raise ValueError("fit: shortest needs one number as its size")
        return self

    def bind(self, model: Binding) -> Feeder:
        others = [
            model.claim(name)
            for name in ABOUT_THE_PICTURE
            if name in model.free and name != self.input and len(model.free) > 1
        ]
        info, model.places_pictures, model.crops_pictures = self.claim(model), True, self.fit == "crop"
        whole = info.dtype.kind in "iu"
        if whole and (self.levels != self.levels.round()).any():
            raise SettingError("scale", f"the model's input is {info.describe()}, so it needs whole numbers: scale: 1")

        def feed(sample: Sample) -> None:
            picture, placement = sample.item, self._placement(sample.item)
            if isinstance(picture.pixels, DeepPixels):
                pixels = np.dstack([self._fitted(plane, placement) for plane in self._planes(picture)]).clip(0, 255)
            else:
                pixels = np.asarray(self._fitted(self.in_color(picture), placement))
            tensor = self.tensor(pixels.round()).astype(np.int32) if whole else self.tensor(pixels)
            width, height = (side + -side % self.multiple for side in placement.canvas)
            if (width, height) != placement.canvas:
                pads = [(0, height - placement.canvas[1]), (0, width - placement.canvas[0])]
                tensor = np.pad(tensor, [(0, 0), (0, 0), *pads] if self.layout == "nchw" else [(0, 0), *pads, (0, 0)])
            sample.feeds[info.name], sample.placement = tensor, placement._replace(canvas=(width, height))
            sample.feeds |= {other.name: _about(other, sample.placement) for other in others}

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

    def _placement(self, picture: Picture) -> PicturePlace:
        canvas = (self.size[-1], self.size[0]) if self.size else picture.size
        if self.fit == "stretch":
            return PicturePlace(picture.size, canvas, (0, 0, *canvas))
        width, height = (max(side, 1) for side in self._scaled(picture.true_size, canvas))
        if self.fit == "shortest":
            if width * height > MOST_SCALED_PIXELS:
                raise InputError(f"The picture would grow to {width} x {height} pixels. Give the image step a longest.")
            return PicturePlace(picture.size, (width, height), (0, 0, width, height))
        rounded = round if self.rounding == "nearest" else math.trunc
        left, top = rounded((canvas[0] - width) / 2), rounded((canvas[1] - height) / 2)
        return PicturePlace(picture.size, canvas, (left, top, left + width, top + height))

    def _scaled(self, shape: Size, size: Size) -> list[int]:
        """For a crop, rounded as in torchvision's Resize, and in timm for an oblong."""
        if self.fit == "letterbox":
            zoom = min(size[0] / shape[0], size[1] / shape[1])
            return [round(side * zoom) for side in shape]
        if self.fit == "shortest":
            short = min(size[0], (self.longest or math.inf) * min(shape) / max(shape))
            rounded = round if self.rounding == "nearest" else math.trunc
            return [round(short) if side == min(shape) else rounded(short * side / min(shape)) for side in shape]
        least = [math.floor(side / self.keep) for side in size]
        if size[0] == size[1]:
            return [int(least[0] * side / min(shape)) for side in shape]
        shrink = min(shape[0] / least[0], shape[1] / least[1])
        return [round(side / shrink) for side in shape]

    def _fitted(self, image: Image, placement: PicturePlace) -> Image:
        (left, top, right, bottom), canvas = placement.box, placement.canvas
        scaled, kept = (right - left, bottom - top), (-left, -top, canvas[0] - left, canvas[1] - top)
        if self.fit == "crop" and math.prod(scaled) > MOST_SCALED_PIXELS:
            box = [edge * image.size[i % 2] / scaled[i % 2] for i, edge in enumerate(kept)]
            return image.resize(canvas, pillow().Resampling[self.resample.upper()], box)
        image = self._resized(image, scaled) if self.size else image
        if self.fit != "letterbox":
            return image.crop(kept) if self.fit == "crop" else image
        framed = pillow().new(image.mode, canvas, (self.bars,) * 3 if image.mode == "RGB" else self.bars)
        framed.paste(image, (left, top))
        return framed

    def _resized(self, image: Image, size: Size) -> Image:
        if self.antialias:
            return image.resize(size, pillow().Resampling[self.resample.upper()])
        cv2 = import_extra("cv2", "opencv-python-headless", "antialias: false")
        way = {"bilinear": "LINEAR", "bicubic": "CUBIC", "lanczos": "LANCZOS4", "nearest": "NEAREST"}[self.resample]
        return pillow().fromarray(cv2.resize(np.asarray(image), size, interpolation=getattr(cv2, f"INTER_{way}")))


def _about(info: TensorInfo, placement: PicturePlace) -> Array:
    """Heights come first in these."""
    left, top, right, bottom = placement.box
    if info.name != "pixel_mask":
        pair = placement.zoom[::-1] if info.name == "scale_factor" else [bottom - top, right - left]
        return np.array([pair], info.dtype)
    fixed = [size for size in (info.shape or ())[1:] if isinstance(size, int)]
    return np.ones((1, *(fixed if len(fixed) == 2 else placement.canvas[::-1])), info.dtype)
