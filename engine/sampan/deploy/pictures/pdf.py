"""Renders the pages of a PDF file."""

import math
import threading
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import IO, Any

from ...extras import import_extra
from .decoding import check_size
from .picture import Picture

ZOOM = 200 / 72  # to 200 pixels an inch, from points
_LOCK = threading.RLock()  # PDFium allows one call at a time, even on different files


def is_pdf(start: bytes) -> bool:
    return start.lstrip(b" \t\r\n\xef\xbb\xbf").startswith(b"%PDF-")


def page_renderers(file: IO[bytes], check_count: Callable[[int], None]) -> list[Callable[[], Picture]]:
    pdfium = import_extra("pypdfium2", "pypdfium2", "Reading PDF files")
    with _LOCK, closing(pdfium.PdfDocument(file)) as document:
        check_count(count := len(document))
    return [partial(rendered, pdfium, file, index) for index in range(count)]


def rendered(pdfium: Any, file: IO[bytes], index: int) -> Picture:
    """The file is opened for each page, since PDFium keeps every picture that it has read until it is closed."""
    with _LOCK, closing(pdfium.PdfDocument(file)) as document:
        document.init_forms()  # or what was typed into a form stays blank
        page = document[index]
        check_size(*(math.ceil(side * ZOOM) for side in page.get_size()))
        with closing(page.render(scale=ZOOM)) as bitmap:
            return Picture(bitmap.to_pil().convert("RGB"))
