"""Decodes one page. Pillow keeps only 8 bits of deep colours and misreads some deep TIFFs, so others decode those."""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from ...extras import import_extra
from .levels import DeepPixels, split_alpha
from .picture import Image, Picture, pillow

Tags: TypeAlias = Mapping[int, Any]

MOST_PIXELS = 80_000_000
MOST_DEEP_BYTES = 1 << 30

WIDTH, BITS, PHOTOMETRIC, ORIENTATION, X_RESOLUTION, Y_RESOLUTION, SAMPLE_FORMAT = 256, 258, 262, 274, 282, 283, 339
TAGS = (BITS, PHOTOMETRIC, ORIENTATION, X_RESOLUTION, Y_RESOLUTION, SAMPLE_FORMAT)  # those that decoding reads
WHITE_IS_ZERO, BLACK_IS_ZERO, RGB = 0, 1, 2
SIGNED, PREMULTIPLIED = 2, 1


def check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MOST_PIXELS:
        raise ValueError(f"it has {width} x {height} pixels, but must have 1 to {MOST_PIXELS:,}")


def whole_number(value: Any) -> int:
    """A tag's value, also if it was written as text, a byte, a fraction or a list. 0 if it is none."""
    try:
        value = value[0] if isinstance(value, tuple) else value
        return value[0] if isinstance(value, bytes) and value[0] < ord("0") else int(value)
    except (TypeError, ValueError, IndexError, ArithmeticError):
        return 0


def _orientation(image: Image) -> int:
    try:
        return whole_number(image.getexif().get(ORIENTATION))
    except Exception:  # a damaged EXIF block can raise anything, and the pixels are none the worse for it
        return 0


def _stretch(across: Any = None, down: Any = None) -> float:
    """From the two resolutions. A fax's differ by a factor of 2 or 4; less does no harm, and more is a mistake."""
    try:
        ratio = float(across) / float(down)
    except (TypeError, ValueError, ZeroDivisionError):
        return 1
    return ratio if ratio > 0 and 1.5 <= max(ratio, 1 / ratio) <= 4.5 else 1


def _stretch_of(image: Image) -> float:
    tags = getattr(image, "tag_v2", {})
    resolutions = (tags.get(X_RESOLUTION), tags.get(Y_RESOLUTION)) if tags else image.info.get("dpi", ())
    return _stretch(*resolutions)


def from_pillow(image: Image) -> Picture:
    check_size(*image.size)
    if image.format == "EPS":
        raise ValueError("it is PostScript, which is a program")
    tags, stretch = getattr(image, "tag_v2", {}), _stretch_of(image)
    if tags.get(ORIENTATION) in (5, 6, 7, 8):  # Pillow turns a TIFF itself, as it loads it
        stretch = 1 / stretch
    if not isinstance(image.info.get("xmp", b""), bytes):  # mistyped; Pillow would search it for an orientation
        del image.info["xmp"]
    image.load()
    if image.mode[0] in "IF":
        pixels = DeepPixels(np.atleast_3d(image), inverted=tags.get(PHOTOMETRIC) == WHITE_IS_ZERO)
    else:
        grey = pillow().getmodebase(image.mode) == "L"
        pixels = image.convert(("L" if grey else "RGB") + "A" * image.has_transparency_data)
    return Picture(pixels, stretch).oriented(_orientation(image))


def from_deep_png(image: Image, data: bytes) -> Picture:
    check_size(*image.size)
    samples = np.atleast_3d(import_extra("imagecodecs", "imagecodecs", "A PNG of 16 bits").png_decode(data))
    pixels = DeepPixels(*split_alpha(samples, 1 if samples.shape[2] < 3 else 3))
    return Picture(pixels, _stretch_of(image)).oriented(_orientation(image))


def is_deep_tiff(tags: Tags) -> bool:
    deep = whole_number(tags.get(BITS)) > 8 or whole_number(tags.get(SAMPLE_FORMAT)) == SIGNED
    return deep and tags.get(PHOTOMETRIC, BLACK_IS_ZERO) in (WHITE_IS_ZERO, BLACK_IS_ZERO, RGB)


def from_deep_tiff(page: Any, tags: Tags) -> Picture:
    """`page` is tifffile's."""
    check_size(page.imagewidth, page.imagelength)
    if page.dtype is None or page.dtype.kind not in "iuf" or page.imagedepth != 1:
        raise ValueError("its samples are not the levels of a flat picture")
    if max(page.size, math.prod(page.chunks)) * page.dtype.itemsize > MOST_DEEP_BYTES:
        raise ValueError(f"its samples have more than {MOST_DEEP_BYTES:,} bytes")
    channels, has_alpha = 3 if page.photometric == RGB else 1, any(page.extrasamples[:1])
    if page.samplesperpixel != channels + has_alpha:
        raise ValueError(f"it has {page.samplesperpixel} bands, which are not grey or RGB with or without alpha")
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # a band's samples lie in a plane, or with the others
    samples = np.moveaxis(planes, 0, -1).reshape(page.imagelength, page.imagewidth, -1)
    packed = page.dtype.kind == "u" and page.bitspersample < 16
    pixels = DeepPixels(
        *split_alpha(samples, channels),
        white=2**page.bitspersample - 1 if packed else None,
        inverted=tags.get(PHOTOMETRIC) == WHITE_IS_ZERO,
        premultiplied=page.extrasamples[:1] == (PREMULTIPLIED,),
    )
    stretch = _stretch(tags.get(X_RESOLUTION), tags.get(Y_RESOLUTION))
    return Picture(pixels, stretch).oriented(whole_number(tags.get(ORIENTATION)))
