"""The step after a text detector: from its map of probabilities to boxes, and a picture of each.

The method is that of DBNet (Liao and others, 2020), whose map marks each line shrunk towards its middle. Corners are
x and y, clockwise from the top left. They are rounded where RapidOCR 1.4.4 rounds them, so that the same text is read.
"""

from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np
from pydantic import Field

from ...errors import ConfigError, InputError
from ...extras import import_extra
from ...graph.dtypes import Array
from ...graph.shapes import show
from ..document import SettingError
from ..items import pillow
from .base import Binding, OfOneOutput, Reader, Sample
from .page import opencv

THINNEST = 3  # pixels; anything thinner is a speck
SAME_ROW = 10  # boxes whose tops differ by fewer pixels are read from left to right
VERTICAL = 1.5  # a box this many times as high as wide holds a vertical line


def _pyclipper() -> ModuleType:
    return import_extra("pyclipper", "pyclipper", "The text_boxes step")


class TextBoxesStep(OfOneOutput):
    """Finds the lines of text on a page. A model that comes after this one runs on each line's picture."""

    threshold: float = Field(0.3, ge=0, le=1, description="A pixel with a higher probability is text")
    min_score: float = Field(0.5, ge=0, le=1, description="A box with a lower mean probability is left out")
    expand: float = Field(1.6, gt=0, le=100, description="A box grows by this times its area over its perimeter")
    max_boxes: int = Field(1000, gt=0, description="The most candidates that are looked at")

    def bind(self, model: Binding) -> Reader:
        if not model.has_page or model.per_region or model.finds_regions:
            raise SettingError("", "text_boxes needs the page step before its model, and comes once in a chain.")
        output, model.finds_regions = self.output_of(model), True
        _pyclipper()

        def read(sample: Sample) -> list[dict[str, Any]]:
            page, heat = sample.page, output(sample)
            if page is None:
                raise InputError("text_boxes needs a page, not arrays.")
            if heat.ndim < 2 or not heat.size or sum(size > 1 for size in heat.shape) != 2:
                raise ConfigError(f"text_boxes needs one map of probabilities, but the output is {show(heat.shape)}.")
            boxes = _in_reading_order(list(self._boxes(heat.squeeze().astype(np.float32), page.pixels.shape[1::-1])))
            found = [{"box": page.in_picture(corners), "score": score} for corners, score in boxes]
            sample.successors = [
                Sample(
                    None, offers={"picture": pillow().fromarray(_cut(page.pixels, corners))}, record={"box": e["box"]}
                )
                for (corners, _), e in zip(boxes, found, strict=True)
            ]
            return found

        return read

    def _boxes(self, heat: Array, page_size: tuple[int, int]) -> Iterator[tuple[Array, float]]:
        cv2 = opencv()
        marked = cv2.dilate((heat > self.threshold).view(np.uint8), np.ones((2, 2), np.uint8))
        outlines, _ = cv2.findContours(marked, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        size, map_size = np.array(page_size, np.float32), np.array(heat.shape[::-1], np.float32)
        for outline in outlines[: self.max_boxes]:
            core, thickness = _enclosing(outline)
            if thickness < THINNEST or not (score := _mean_inside(heat, core)) >= self.min_score:
                continue
            corners, thickness = _enclosing(_grown(core, self.expand))
            corners = _clockwise(np.round(corners / map_size * size).clip(0, size)).clip(0, size - 1)
            across, _, _, down = _sides(corners)
            if thickness >= THINNEST + 2 and int(min(across, down)) > THINNEST:
                yield corners, score


def _clockwise(corners: Array) -> Array:
    left, right = (sorted(pair, key=lambda point: point[1]) for pair in np.split(corners[corners[:, 0].argsort()], 2))
    return np.array([left[0], *right, left[1]], np.float32)


def _sides(corners: Array) -> Array:
    """The lengths of the top, right, bottom and left sides."""
    return np.asarray(np.linalg.norm(corners - np.roll(corners, -1, 0), axis=1))


def _enclosing(points: Array) -> tuple[Array, float]:
    """The smallest rectangle around the points, at any angle, and its shorter side."""
    rectangle = opencv().minAreaRect(points)
    return _clockwise(opencv().boxPoints(rectangle)), min(rectangle[1])


def _mean_inside(heat: Array, corners: Array) -> float:
    last = np.array(heat.shape[::-1]) - 1
    left, top = np.floor(corners.min(0)).clip(0, last).astype(int)
    right, bottom = np.ceil(corners.max(0)).clip(0, last).astype(int)
    window = heat[top : bottom + 1, left : right + 1]
    inside = opencv().fillPoly(np.zeros(window.shape, np.uint8), [(corners - (left, top)).astype(np.int32)], 1)
    return float(opencv().mean(window, inside)[0])


def _grown(corners: Array, factor: float) -> Array:
    pyclipper = _pyclipper()
    offset = pyclipper.PyclipperOffset()
    offset.AddPath(corners.astype(int).tolist(), pyclipper.JT_ROUND, pyclipper.ET_CLOSEDPOLYGON)
    distance = factor * opencv().contourArea(corners) / _sides(corners.astype(float)).sum()
    return np.array([point for path in offset.Execute(distance) for point in path] or corners, np.int32)


def _in_reading_order(boxes: list[tuple[Array, float]]) -> list[tuple[Array, float]]:
    ordered: list[tuple[Array, float]] = []
    for box in sorted(boxes, key=lambda box: tuple(box[0][0, ::-1])):
        (x, y), place = box[0][0], len(ordered)
        while place and x < (before := ordered[place - 1][0][0])[0] and abs(y - before[1]) < SAME_ROW:
            place -= 1
        ordered.insert(place, box)
    return ordered


def _cut(pixels: Array, corners: Array) -> Array:
    """The box's pixels as a level rectangle. A vertical line is laid on its side."""
    cv2 = opencv()
    top, right, bottom, left = _sides(corners)
    width, height = int(max(top, bottom)), int(max(left, right))
    level = np.array([(0, 0), (width, 0), (width, height), (0, height)], np.float32)
    transform = cv2.getPerspectiveTransform(corners, level)
    line = cv2.warpPerspective(
        pixels, transform, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    return np.rot90(np.asarray(line), int(height / width >= VERTICAL))
