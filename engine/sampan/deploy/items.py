"""Opens what a caller gives a deployment: a picture, text or arrays."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from ..array_files import read_arrays
from ..errors import ConfigError, InputError, printable, suggestion
from ..predictor import Outputs
from .pictures import open_picture
from .recordings import open_recording
from .sources import read_text_file

Kind: TypeAlias = Literal["picture", "text", "audio", "arrays"]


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


def without_prefix(item: Any) -> tuple[Any, str | None]:
    """A mapping may choose the text step's prefix."""
    if not isinstance(item, Mapping) or "prefix" not in item:
        return item, None
    rest = {key: value for key, value in item.items() if key != "prefix"}
    return rest, None if item["prefix"] is None else open_text(item["prefix"])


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


OPENERS: dict[Kind, Callable[[Any], Any]] = {
    "picture": open_picture,
    "text": open_texts,
    "audio": open_recording,
    "arrays": open_arrays,
}
