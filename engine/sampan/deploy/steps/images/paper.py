"""What the transparent parts of a picture are laid on, so that what is drawn there stays visible."""

import numpy as np

from ....graph.dtypes import Array
from ...pictures import Image, pillow

BLACK, GREY, WHITE = 0, 128, 255
DARK, LIGHT, NEARLY_WHITE = 96, 160, 240
STRAY_SHARE = 0.002  # of the ink; less is noise


def _ink(image: Image) -> Array:
    """For each grey level, its share of what is not transparent."""
    visible = image.getchannel("A").point(lambda alpha: 255 * (alpha > 32))
    counts = np.array(image.convert("LA").getchannel("L").histogram(visible))
    return np.asarray(counts / max(counts.sum(), 1))


def has_clear_parts(image: Image) -> bool:
    return bool(image.has_transparency_data and image.getchannel("A").getextrema()[0] < 255)


def paper_for_picture(image: Image) -> int:
    """White, unless nothing would be seen on it."""
    ink = _ink(image)
    return BLACK if ink.any() and not ink[:NEARLY_WHITE].any() else WHITE


def paper_for_text(image: Image) -> int:
    """The opposite of the ink, or grey for dark and light ink together."""
    ink = _ink(image)
    if ink[LIGHT:].sum() <= STRAY_SHARE:
        return WHITE
    return BLACK if ink[:DARK].sum() <= STRAY_SHARE else GREY


def laid_on(image: Image, paper: int) -> Image:
    return pillow().alpha_composite(pillow().new("RGBA", image.size, (paper,) * 3), image.convert("RGBA"))
