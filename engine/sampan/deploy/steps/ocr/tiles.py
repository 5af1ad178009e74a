"""Runs a text detector over a large page at its full size, one tile at a time."""

import math
from collections.abc import Callable, Iterator
from itertools import product

import numpy as np

from ....graph.dtypes import Array
from .page import Page, opencv

TILE = 704  # the side of the part that counts
CONTEXT = 64  # what the detector sees beyond it
FAINTEST = 24  # grey levels between neighbours; less is the grain of the paper

Place = tuple[slice, slice]
Detector = Callable[[Iterator[Array]], Iterator[Array]]  # from each tile's pixels to their probabilities


def unread_marks(page: Page, boxes: list[Array]) -> Array:
    """Where the page has an edge outside these boxes, as a map without the page's bars."""
    cv2 = opencv()
    rows = slice(page.bar, len(page.pixels) - page.bar)
    edges = cv2.morphologyEx(page.pixels[rows], cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8))
    marks = (np.atleast_3d(edges) >= FAINTEST).any(2).view(np.uint8)
    for corners in boxes:
        cv2.fillConvexPoly(marks, (corners - (0, page.bar)).astype(np.int32), 0)
    return np.asarray(marks)


def _tiles(shape: tuple[int, ...], marks: Array) -> Iterator[tuple[Place, Place]]:
    """For each tile with a mark: what the detector sees of the page, and which part of that counts."""
    down, across = np.divide(marks.shape, shape)
    for top, left in product(*(range(0, side, TILE) for side in shape)):
        rows, columns = (slice(max(start - CONTEXT, 0), start + TILE + CONTEXT) for start in (top, left))
        own_rows, own_columns = (slice(min(start, CONTEXT), min(start, CONTEXT) + TILE) for start in (top, left))
        if marks[_scaled(rows, down), _scaled(columns, across)].any():
            yield (rows, columns), (own_rows, own_columns)


def _scaled(part: slice, factor: float) -> slice:
    return slice(int(part.start * factor), math.ceil(part.stop * factor))


def tiled_map(pixels: Array, marks: Array, detect: Detector) -> Array:
    """One probability for each pixel."""
    heat, places = np.zeros(pixels.shape[:2], np.float32), list(_tiles(pixels.shape[:2], marks))
    for (seen, own), part in zip(places, detect(pixels[seen] for seen, _ in places), strict=True):
        heat[seen][own] = part[own]
    return heat
