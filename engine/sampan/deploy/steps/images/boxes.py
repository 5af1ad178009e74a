"""The step that reads an object detector's boxes."""

from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import ConfigDict, Field, model_validator

from ....errors import ConfigError
from ....graph.dtypes import FLOAT64, Array
from ....graph.shapes import show
from ...document import SettingError
from ...fields import AnyCase
from ..base import Binding, OfOneOutput, PicturePlace, Reader, Sample, blame
from ..labels import Entries, read_class_names
from ..scores import softmax

RAW_LAYOUTS = ("yolo", "yolov5")  # their boxes still overlap


class _Found(NamedTuple):
    corners: Array
    scores: Array
    classes: Array

    def picked(self, which: Array) -> "_Found":
        return _Found(*(part[which] for part in self))


class BoxesStep(OfOneOutput):
    """Gives each object's class and score, and its box in the picture's pixels."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    layout: Annotated[Literal["yolo", "yolov5", "corners", "detr", "paddle"], AnyCase]
    labels: Entries | None = Field(None, description="A list or a file; default: the numbers of the classes")
    min_score: float = Field(0.5, ge=0, le=1)
    overlap: float = Field(
        0.7, gt=0, le=1, description="For yolo and yolov5: a box that overlaps a better one more goes"
    )

    @model_validator(mode="after")
    def _check_overlap(self) -> Self:
        if "overlap" in self.model_fields_set and self.layout not in RAW_LAYOUTS:
            raise ValueError("overlap needs the layout yolo or yolov5")
        return self

    def bind(self, model: Binding) -> Reader:
        if not model.places_pictures:
            raise SettingError("", "boxes needs the image step before its model.")
        if self.layout == "detr" and "pred_boxes" not in model.predictor.get_output_names():
            raise SettingError("layout", "layout: detr needs a model with the output 'pred_boxes'.")
        output, model.reads_places = self.output_of(model), True
        with blame("labels"):
            labels = None if self.labels is None else read_class_names(self.labels)
        is_scaled = self.layout == "paddle" and "scale_factor" in model.predictor.get_input_names()

        def read(sample: Sample) -> list[dict[str, Any]]:
            assert sample.placement
            found = self._decoded(output(sample).astype(FLOAT64), sample, sample.placement, labels and len(labels))
            found = found.picked((found.scores > self.min_score) & (found.classes >= 0))
            found = found.picked(np.argsort(-found.scores, kind="stable"))
            found = found.picked(_unsuppressed(found, self.overlap)) if self.layout in RAW_LAYOUTS else found
            corners = found.corners if is_scaled else sample.placement.in_picture(found.corners)
            corners = corners.clip(0, sample.placement.picture * 2).round(2)
            if labels and (found.classes >= len(labels)).any():
                raise ConfigError(
                    f"boxes has {len(labels)} labels, but the model gives the class {found.classes.max()}."
                )
            return [
                {"label": labels[index] if labels else str(index), "index": index, "score": score, "box": box}
                for box, score, index in zip(
                    corners.tolist(), found.scores.tolist(), found.classes.tolist(), strict=True
                )
            ]

        return read

    def _decoded(self, output: Array, sample: Sample, placement: PicturePlace, classes: Any) -> _Found:
        rows = output[0] if output.ndim == 3 and len(output) == 1 else output
        rows = rows.T if self.layout == "yolo" else rows
        rows = rows.reshape(0, 6) if not rows.size and self.layout == "paddle" else rows
        extra = {"yolo": 4, "yolov5": 5, "detr": 1}.get(self.layout)
        if rows.ndim != 2 or (rows.shape[1] != 6 if extra is None else rows.shape[1] <= extra):
            raise ConfigError(f"An output of shape {show(output.shape)} is not in the layout {self.layout}.")
        if self.layout == "paddle":
            return _Found(rows[:, 2:], rows[:, 1], np.nan_to_num(rows[:, 0], nan=-1).astype(int))
        if extra is None:
            return _Found(rows[:, :4], rows[:, 4], np.nan_to_num(rows[:, 5], nan=-1).astype(int))
        if classes and classes != rows.shape[1] - extra:
            raise ConfigError(
                f"boxes has {classes} labels, but in the layout {self.layout} an output of shape "
                f"{show(output.shape)} has {rows.shape[1] - extra} classes."
            )
        if self.layout == "detr":  # its last class is no object
            boxes, scores = sample.outputs["pred_boxes"][0] * (placement.canvas * 2), softmax(rows)[:, :-1]
        else:
            boxes, scores = rows[:, :4], rows[:, 4:] if self.layout == "yolo" else rows[:, 5:] * rows[:, 4:5]
        centres, reach = boxes[:, :2], boxes[:, 2:] / 2
        return _Found(np.hstack([centres - reach, centres + reach]), scores.max(1), scores.argmax(1))


def _unsuppressed(found: _Found, overlap: float) -> Array:
    """Of boxes that come best first, those that no better one of their class covers."""
    low, high, left, kept = found.corners[:, :2], found.corners[:, 2:], np.arange(len(found.scores)), []
    areas = (high - low).prod(1)
    while len(left):
        best, left = left[0], left[1:]
        shared = (np.minimum(high[left], high[best]) - np.maximum(low[left], low[best])).clip(0).prod(1)
        covered = shared > overlap * (areas[left] + areas[best] - shared)
        left = left[~(covered & (found.classes[left] == found.classes[best]))]
        kept.append(best)
    return np.array(kept, int)
