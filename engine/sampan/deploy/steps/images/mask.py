"""The step that reads a segmenter's classes."""

import hashlib
import io
from base64 import b64encode
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, ConfigDict, Field

from ....errors import ConfigError
from ....graph.dtypes import Array
from ....graph.shapes import show
from ....writing import write_file
from ...document import SettingError
from ...fields import beside_file
from ...pictures import pillow
from ..base import Binding, OfOneOutput, PicturePlace, Reader, Sample, blame
from ..labels import Entries, read_class_names

MOST_CLASSES = 1 << 16  # the levels of a PNG


@dataclass(frozen=True, repr=False)
class ClassMask:
    """Each pixel's class. NumPy takes it as an array, and JSON as the data URL of a PNG."""

    png: bytes

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(pillow().open(io.BytesIO(self.png)), dtype)

    def __str__(self) -> str:
        return "data:image/png;base64," + b64encode(self.png).decode()

    def __repr__(self) -> str:
        return f"a PNG of {len(self.png):,} bytes"


class MaskStep(OfOneOutput):
    """Gives each pixel's class at the picture's size, and the number of pixels of each class."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    labels: Entries | None = Field(None, description="A list or a file; default: the numbers of the classes")
    threshold: float | None = Field(None, description="For a model with one channel: a higher output is class 1")
    folder: Annotated[Path, AfterValidator(beside_file)] | None = Field(None, description="Saves the PNG files there")

    def bind(self, model: Binding) -> Reader:
        if not model.places_pictures or model.crops_pictures:
            raise SettingError("", "mask needs the image step before its model, and one that does not crop.")
        output, model.reads_places = self.output_of(model), True
        with blame("labels"):
            labels = None if self.labels is None else read_class_names(self.labels)

        def read(sample: Sample) -> dict[str, Any]:
            assert sample.placement
            classes = self._classes(output(sample), sample.placement)
            if classes.min() < 0 or classes.max() >= len(labels or range(MOST_CLASSES)):
                raise ConfigError(f"mask has no label or level for the classes {classes.min()} to {classes.max()}.")
            file = io.BytesIO()
            pillow().fromarray(classes.astype(np.uint8 if classes.max() < 256 else np.uint16)).save(file, "PNG")
            counts = np.bincount(classes.ravel())
            found = [
                {"label": labels[index] if labels else str(index), "index": index, "pixels": int(counts[index])}
                for index in np.flatnonzero(counts).tolist()
            ]
            return {"classes": found, "pixels": ClassMask(file.getvalue())} | self._saved(file.getvalue())

        return read

    def _classes(self, output: Array, placement: PicturePlace) -> Array:
        if output.ndim not in (3, 4) or len(output) != 1 or not output.size:
            raise ConfigError(f"mask needs [1, classes, height, width], but the output is {show(output.shape)}.")
        planes = output.reshape(-1, *output.shape[-2:])
        if (output.dtype.kind not in "iub" and len(planes) == 1) != (self.threshold is not None):
            raise ConfigError("mask needs a threshold for one channel of scores, and only then: 0 suits logits.")
        if output.dtype.kind in "iub":
            return _at_full_size(planes[0].astype(np.int32), placement, "NEAREST")
        best = _at_full_size(planes[0].astype(np.float32), placement, "BILINEAR")
        classes = np.zeros(best.shape, np.int32) if self.threshold is None else (best > self.threshold).astype(np.int32)
        for index, plane in enumerate(planes[1:], 1):
            scores = _at_full_size(plane.astype(np.float32), placement, "BILINEAR")
            classes[scores > best], best = index, np.maximum(scores, best)
        return classes

    def _saved(self, png: bytes) -> dict[str, str]:
        """Named by its content, so that workers and repeats never clash."""
        if not self.folder:
            return {}
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"Cannot make the folder '{self.folder}': {error.strerror}.") from None
        write_file(path := self.folder / f"{hashlib.sha256(png).hexdigest()[:24]}.png", lambda file: file.write(png))
        return {"file": str(path)}


def _at_full_size(plane: Array, placement: PicturePlace, resample: str) -> Array:
    box = np.multiply(placement.box, plane.shape[::-1] * 2) / (placement.canvas * 2)
    return np.asarray(pillow().fromarray(plane).resize(placement.picture, pillow().Resampling[resample], tuple(box)))
