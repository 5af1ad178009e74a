"""Opens what a caller gives a deployment: a picture, text or arrays."""

import io
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from ..array_files import read_arrays
from ..errors import ConfigError, InputError, printable, suggestion
from ..extras import import_extra
from ..predictor import Outputs
from .sources import read_text_file

Kind: TypeAlias = Literal["picture", "text", "arrays"]
Picture: TypeAlias = Any  # a Pillow image

MOST_PIXELS = 80_000_000


def pillow() -> ModuleType:
    return import_extra("PIL.Image", "pillow", "Reading pictures")


def open_picture(source: Any) -> Picture:
    """A path, a file's bytes or a Pillow image, turned upright, with 8 bits a channel."""
    images = pillow()
    if not isinstance(source, images.Image | bytes | str | os.PathLike):
        raise InputError(f"A picture is a path, a file's bytes or a Pillow image, not {type(source).__name__}.")
    try:
        if isinstance(source, images.Image):
            return _decoded(source)
        with images.open(io.BytesIO(source) if isinstance(source, bytes) else source) as opened:
            return _decoded(opened)
    except images.UnidentifiedImageError:
        reason: object = "it is in no known picture format"
    except (images.DecompressionBombError, images.DecompressionBombWarning):
        reason = f"it has more than {MOST_PIXELS:,} pixels"
    except Exception as error:  # each format's reader has its own errors for a damaged file
        reason = getattr(error, "strerror", None) or error
    subject = f"'{os.fspath(source)}'" if isinstance(source, str | os.PathLike) else "the input"
    raise InputError(printable(f"Cannot read {subject} as a picture: {reason}."))


def _decoded(picture: Picture) -> Picture:
    from PIL import Image, ImageOps

    if not 0 < picture.width * picture.height <= MOST_PIXELS:
        raise ValueError(f"it has {picture.width} x {picture.height} pixels, but must have 1 to {MOST_PIXELS:,}")
    if picture.format == "EPS":
        raise ValueError("it is PostScript, which is a program")
    picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith("I"):  # 16 bits, which converting would clip
        return Image.fromarray((np.asarray(picture, np.float32) / 257).round().clip(0, 255).astype(np.uint8))
    grey = Image.getmodebase(picture.mode) == "L"
    mode = ("L" if grey else "RGB") + "A" * picture.has_transparency_data
    return picture if picture.mode == mode else picture.convert(mode)


def on_white(picture: Picture) -> Picture:
    if not picture.has_transparency_data:
        return picture
    return pillow().alpha_composite(pillow().new("RGBA", picture.size, "white"), picture.convert("RGBA"))


def open_text(item: Any) -> str:
    """A string is the text itself. Bytes and a path's file are UTF-8."""
    try:
        if isinstance(item, os.PathLike):
            return read_text_file(Path(item))
        if isinstance(item, bytes):
            return item.decode("utf-8-sig")
        if isinstance(item, str):
            item.encode()  # refuses lone surrogates, which stand for undecodable bytes
            return item
    except UnicodeError:
        raise InputError("The text is not valid UTF-8.") from None
    except ConfigError as error:
        raise InputError(printable(str(error))) from None
    raise InputError(f"This deployment takes text, not {type(item).__name__}.")


class Pair(NamedTuple):
    """Two texts that a model reads together, such as a question and a passage."""

    text: str
    text_pair: str


def open_texts(item: Any) -> str | Pair:
    """One text, or a mapping with `text` and perhaps `text_pair`. An empty second text is none, as in transformers."""
    if not isinstance(item, Mapping):
        return open_text(item)
    for key in item:
        if key not in Pair._fields:
            raise InputError(f"A text item has no key {key!r:.80}. {suggestion(key, Pair._fields)}")
    if "text" not in item:
        raise InputError("The item needs the key 'text'.")
    text, second = open_text(item["text"]), item.get("text_pair")
    return Pair(text, second) if second is not None and (second := open_text(second)) else text


def open_arrays(item: Any) -> Any:
    """Arrays by name, or one array. A file's NAME:lod:LEVEL arrays join theirs as a pair, as from `pack_sequences`."""
    if isinstance(item, Outputs):
        return with_lods(item, item.lods)
    if not isinstance(item, bytes | str | os.PathLike):
        return item
    content = read_arrays(item)
    if not isinstance(content, dict):
        return content
    lods: dict[str, list[Any]] = {}
    for key in sorted(key for key in content if ":lod:" in key):
        lods.setdefault(key.rpartition(":lod:")[0], []).append(content.pop(key))
    return with_lods(content, lods)


def with_lods(arrays: Mapping[str, Any], lods: Mapping[str, Any]) -> dict[str, Any]:
    return {name: (array, lods[name]) if name in lods else array for name, array in arrays.items()}


OPENERS: dict[Kind, Callable[[Any], Any]] = {"picture": open_picture, "text": open_texts, "arrays": open_arrays}
