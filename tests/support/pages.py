"""Pages of text for OCR, drawn with the font that Pillow carries."""

import io
import random

import numpy as np
import tifffile
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

WORDS = (
    "a light boat moved by one paddle crosses the river at 7:45 with 12 crates of tea, Invoice No. 2031 $18.50".split()
)


def saved(picture, kind, **settings):
    picture.save(file := io.BytesIO(), kind, **settings)
    return file.getvalue()


def tiff(*pages, **settings):
    """A file's bytes. A page is an array, or an array with its own settings."""
    with tifffile.TiffWriter(file := io.BytesIO(), **settings) as writer:
        for array, own in (page if isinstance(page, tuple) else (page, {}) for page in pages):
            writer.write(array, metadata=None, **own)
    return file.getvalue()


def line(seed, words):
    return " ".join(random.Random(seed).choices(WORDS, k=words))


def draw(size, texts, height=28, mode="RGB", paper="white", ink="black"):
    """`texts` maps the top left corner of each line to its text."""
    page = Image.new(mode, size, paper)
    for corner, text in texts.items():
        ImageDraw.Draw(page).text(corner, text, ink, ImageFont.load_default(height))
    return page


def letter(size=(760, 740), lines=8, height=28, seed=0, **colours):
    texts = {
        (height, round(height * (1 + 1.8 * row))): line(seed + row, 1 + (seed + 3 * row) % 8) for row in range(lines)
    }
    return draw(size, texts, height, **colours)


def turned(page, degrees):
    return page.rotate(degrees, Image.Resampling.BICUBIC, expand=True, fillcolor="white")


def noisy(page):
    pixels = np.asarray(page.filter(ImageFilter.GaussianBlur(1.2)))
    return Image.fromarray(
        (pixels + np.random.default_rng(0).normal(0, 25, pixels.shape)).clip(0, 255).astype(np.uint8)
    )


def table():
    cells = [(row, column) for row in range(6) for column in range(4)]
    return draw((800, 740), {(30 + 190 * c, 40 + 70 * r + (r + 5 * c) % 13): line(r * 4 + c, 1) for r, c in cells})


PAGES = {
    "letter": letter,
    "dense": lambda: letter((740, 760), 30, 13, seed=3),
    "table": table,
    "tilted": lambda: turned(letter((600, 420), 7, seed=1), 8),
    "steep": lambda: turned(letter((500, 300), 4, seed=2), -40),
    "on its side": lambda: turned(letter(seed=4), 90),
    "on its other side": lambda: turned(letter(seed=5), 270),
    "upside down": lambda: turned(letter(seed=6), 180),
    "coloured": lambda: letter(seed=7, paper="navy", ink="orange"),
    "noisy": lambda: noisy(letter(seed=8)),
    "cut off": lambda: letter(seed=9).crop((40, 38, 330, 300)),
    "tiny": lambda: draw((40, 14), {(2, 0): "boat"}, 12),
    "one pixel": lambda: draw((1, 1), {}),
    "one line": lambda: draw((220, 30), {(4, 2): "one paddle"}, 22),
    "huge": lambda: letter((4300, 2100), 6, 150, seed=10),
    "long and thin": lambda: draw((1800, 44), {(6, 6): line(11, 24)}),
    "longer than the limit": lambda: draw((3000, 90), {(10, 10): line(12, 18)}, 56),
    "tall and thin": lambda: draw((130, 520), {(8, 20 + 60 * row): line(row, 1) for row in range(8)}),
    "grey": lambda: letter(seed=13).convert("L"),
    "black and white": lambda: letter(seed=14).convert("1", dither=Image.Dither.NONE),
    "inverted": lambda: ImageOps.invert(letter(seed=15)),
    "black on clear": lambda: letter(seed=17, mode="RGBA", paper=(0, 0, 0, 0)),
    "empty": lambda: draw((740, 740), {}),
}
