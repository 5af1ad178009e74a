"""Draws a deployment's boxes, masks and lines of text on the picture."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from .picture import Image, Picture, pillow

GOLDEN_ANGLE = 137.5  # degrees of hue from one class to the next, which keeps neighbours apart


def _records(results: Any) -> Iterator[Mapping[str, Any]]:
    if isinstance(results, Mapping):
        yield results
    for inner in results.values() if isinstance(results, Mapping) else results if isinstance(results, list) else ():
        yield from _records(inner)


def _colour(index: int) -> tuple[int, ...]:
    from PIL import ImageColor

    return ImageColor.getrgb(f"hsl({round(index * GOLDEN_ANGLE) % 360}, 90%, 40%)")


def drawn(picture: Picture, results: Any) -> Image:
    from PIL import ImageDraw, ImageFont

    image = picture.image(brighten=True).convert("RGBA")
    image = pillow().alpha_composite(pillow().new("RGBA", image.size, "white"), image).convert("RGB")
    for record in (record for record in _records(results) if {"classes", "pixels"} <= record.keys()):
        classes = np.asarray(record["pixels"])
        colours = np.array(list(map(_colour, range(int(classes.max()) + 1))), np.uint8)
        image = pillow().blend(image, pillow().fromarray(colours[classes]), 0.5)
    pen, width = ImageDraw.Draw(image), max(max(image.size) // 400, 1)
    font = ImageFont.load_default(max(7 * width, 11))
    for record in (record for record in _records(results) if np.size(record.get("box", ())) in (4, 8)):
        points, colour = np.reshape(record["box"], (-1, 2)).tolist(), _colour(record.get("index", 0))
        if len(points) == 2:
            (left, top), (right, bottom) = points
            points = [[left, top], [right, top], [right, bottom], [left, bottom]]
        pen.line([tuple(point) for point in [*points, points[0]]], colour, width)
        if caption := f"{record['label']} {record['score']:.2f}" if "label" in record else record.get("text"):
            caption, corner = " ".join(caption.split()), (points[0][0], max(points[0][1], 8 * width, 12))
            pen.rectangle(pen.textbbox(corner, caption, font, "ld"), colour)
            pen.text(corner, caption, "white", font, "ld")
    return image
