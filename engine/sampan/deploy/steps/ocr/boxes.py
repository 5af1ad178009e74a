"""The step after a text detector: from its map of probabilities to boxes, and a picture of each.

The method is that of DBNet (Liao and others, 2020), whose map marks each line shrunk towards its middle. Corners are
x and y, clockwise from the top left. They are rounded where RapidOCR 1.4.4 rounds them, so that the same text is read.
"""

from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from ....errors import ConfigError, InputError
from ....extras import import_extra
from ....graph.dtypes import Array
from ....graph.shapes import show
from ...document import SettingError
from ...pictures import Picture, pillow
from ..base import Binding, OfOneOutput, Reader, Sample
from .page import Page, opencv
from .regions import TextRegion, reading_order
from .tiles import Detector, tiled_map, unread_marks

THINNEST = 3  # pixels; anything thinner is a speck
SAME_ROW = 9.5  # boxes whose tops differ by fewer pixels are read from left to right
VERTICAL = 1.5  # a box this many times as high as wide holds a vertical line
LEGIBLE = 20  # pixels; a thinner line of a shrunk page is read at the full size
TRACELESS_ZOOM = 2.1  # a page that is shrunk further can lose a line without a mark on the map


class _Box(NamedTuple):
    corners: Array  # in the page's pixels
    score: float
    page: Page

    @property
    def in_picture(self) -> Array:
        return self.page.in_picture(self.corners).astype(np.float32)


def _pyclipper() -> ModuleType:
    return import_extra("pyclipper", "pyclipper", "The text_boxes step")


class TextBoxesStep(OfOneOutput):
    """Finds the lines of text on a page. A model that comes after this one runs on each line's picture."""

    threshold: float = Field(0.3, ge=0, le=1, description="A pixel with a higher probability is text")
    min_score: float = Field(0.5, ge=0, le=1, description="A box with a lower mean probability is left out")
    expand: float = Field(1.6, gt=0, le=100, description="A box grows by this times its area over its perimeter")
    max_boxes: int | None = Field(None, gt=0, description="The most candidates that are looked at; default: all")

    def bind(self, model: Binding) -> Reader:
        if not (tile_feeds := model.tile_feeds) or model.per_region or model.finds_regions:
            raise SettingError("", "text_boxes needs the page step before its model, and comes once in a chain.")
        output, model.finds_regions = self.output_of(model), True
        _pyclipper()

        def detect(tiles: Iterator[Array]) -> Iterator[Array]:
            for tile in model.run_parts(Sample(pixels, tile_feeds(pixels)) for pixels in tiles):
                yield opencv().resize(_one_map(output(tile)), tile.item.shape[1::-1])

        def read(sample: Sample) -> list[dict[str, Any]]:
            if (page := sample.page) is None:
                raise InputError("text_boxes needs a page, not arrays.")
            boxes = self._boxes(_one_map(output(sample)), page, detect)
            regions = _regions(boxes)
            found, sample.successors = [], []
            for position in reading_order(regions):
                box, region = boxes[position], regions[position]
                corners = region.corners.clip(0, page.size).round().astype(int).tolist()
                line = Picture(pillow().fromarray(np.rot90(_cut(box.page.pixels, box.corners), region.vertical)))
                found.append({"box": corners, "score": box.score})
                sample.successors.append(Sample(None, region=region, offers={"picture": line}, record={"box": corners}))
            return found

        return read

    def _boxes(self, heat: Array, page: Page, detect: Detector) -> list[_Box]:
        """Those on the map, and those that shrinking the page has hidden."""
        candidates = list(self._candidates(heat, page))
        boxes = [box for box in candidates if box]
        if not page.unshrunk or (max(page.zoom) <= TRACELESS_ZOOM and all(map(_is_legible, candidates))):
            return boxes
        if not (marks := unread_marks(page, [box.corners for box in boxes if _is_legible(box)])).any():
            return boxes
        full = page.unshrunk()
        closer = [box for box in self._candidates(tiled_map(full.pixels, marks, detect), full) if box]
        return _merged(boxes, closer)[: self.max_boxes]

    def _candidates(self, heat: Array, page: Page) -> Iterator[_Box | None]:
        """For each patch of marked pixels its box, or None if it is too thin or too faint."""
        cv2 = opencv()
        marked = cv2.dilate((heat > self.threshold).view(np.uint8), np.ones((2, 2), np.uint8))
        outlines, _ = cv2.findContours(marked, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        size, map_size = np.array(page.pixels.shape[1::-1], np.float32), np.array(heat.shape[::-1], np.float32)
        for outline in outlines[: self.max_boxes]:
            core, thickness = _enclosing(outline)
            if thickness < THINNEST or not (score := _mean_inside(heat, core)) >= self.min_score:
                yield None
                continue
            corners, thickness = _enclosing(_grown(core, self.expand))
            corners = _clockwise(np.round(corners / map_size * size).clip(0, size)).clip(0, size - 1)
            across, _, _, down = _sides(corners)
            thick = thickness >= THINNEST + 2 and int(min(across, down)) > THINNEST
            yield _Box(corners, score, page) if thick else None


def _one_map(heat: Array) -> Array:
    if heat.ndim < 2 or not heat.size or sum(size > 1 for size in heat.shape) != 2:
        raise ConfigError(f"text_boxes needs one map of probabilities, but the output is {show(heat.shape)}.")
    return heat.squeeze().astype(np.float32)


def _is_legible(box: _Box | None) -> bool:
    return box is not None and min(_sides(box.corners)) >= LEGIBLE


def _merged(shrunk: list[_Box], full: list[_Box]) -> list[_Box]:
    """Large letters fall apart at the full size, and small ones vanish or run together in the shrunk page."""
    outlines = [box.in_picture for box in full]
    middles = np.array([outline.mean(0) for outline in outlines]).reshape(-1, 2)
    kept, replaced = [], set()
    for box in shrunk:
        outline = box.in_picture
        near = np.flatnonzero(((outline.min(0) <= middles) & (middles <= outline.max(0))).all(1)).tolist()
        inside = [i for i in near if opencv().pointPolygonTest(outline, middles[i].tolist(), False) >= 0]
        if not _is_legible(box):
            kept += [] if inside or _lies_in_any(outline.mean(0), outlines) else [box]
            continue
        thin = [outlines[i] for i in inside if 2 * min(_sides(outlines[i])) < min(_sides(outline))]
        if 2 * sum(map(opencv().contourArea, thin)) < opencv().contourArea(outline):  # it is no block of small lines
            kept.append(box)
            replaced.update(inside)
    return kept + [box for position, box in enumerate(full) if position not in replaced]


def _lies_in_any(point: Array, outlines: list[Array]) -> bool:
    return any(opencv().pointPolygonTest(outline, point.tolist(), False) >= 0 for outline in outlines)


def _regions(boxes: list[_Box]) -> list[TextRegion]:
    """Among level lines, a narrow box of about their height is one character, not a vertical line."""
    sizes = np.reshape([_level_size(box.corners) for box in boxes], (-1, 2))
    zooms = np.reshape([box.page.zoom for box in boxes], (-1, 2))
    vertical = sizes[:, 1] >= VERTICAL * sizes[:, 0]
    lengths, heights = (sizes * zooms).max(1), (sizes * zooms)[:, 1]
    if lengths[~vertical].sum() > lengths[vertical].sum():
        vertical &= heights > VERTICAL * np.median(heights[~vertical])
    columns = zip(boxes, (SAME_ROW * zooms).tolist(), lengths.tolist(), vertical.tolist(), strict=True)
    return [TextRegion(box.in_picture, *rest) for box, *rest in columns]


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


def _level_size(corners: Array) -> tuple[int, int]:
    top, right, bottom, left = _sides(corners)
    return int(max(top, bottom)), int(max(left, right))


def _cut(pixels: Array, corners: Array) -> Array:
    """The box's pixels as a level rectangle."""
    cv2, (width, height) = opencv(), _level_size(corners)
    level = np.array([(0, 0), (width, 0), (width, height), (0, height)], np.float32)
    transform = cv2.getPerspectiveTransform(corners, level)
    return np.asarray(
        cv2.warpPerspective(pixels, transform, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    )
