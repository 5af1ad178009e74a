"""The body of a request to /run, as an item of the deployment."""

from email.message import Message
from functools import lru_cache
from typing import Any

import numpy as np
from starlette.exceptions import HTTPException

from ...errors import InputError
from ...graph.dtypes import kind_of
from ..deployment import Deployment, Prepared
from ..isolation import run_apart
from . import bodies, tensors
from .json_reader import EXPANSION, LongArray, read_json

JSON = "application/json"
LONGEST_TEXT = 1 << 18  # bytes; the timeout is for each window's run, so only this bounds the time of a text


class Items:
    """Raises a ConfigError if the deployment could read no item."""

    def __init__(self, deployment: Deployment, largest_body: int) -> None:
        self._deployment, self._takes, self._largest_body = deployment, deployment.takes, largest_body
        inputs = (info for predictor in deployment.predictors.values() for info in predictor.inputs)
        self._takes_floats = {info.name: kind_of(info.dtype) == "f" for info in inputs}

    def memory_for(self, body: bytes, content_type: str) -> int:
        """The bytes that it will take once decoded. A picture's pixels go as soon as its tensor is made."""
        media_type, _ = _parsed_type(content_type)
        if media_type == "multipart/form-data":
            raise HTTPException(415, "Send the item itself as the body, not as a form: curl --data-binary @FILE.")
        if self._takes == "text" and len(body) > LONGEST_TEXT:
            raise bodies.too_large("The text", LONGEST_TEXT)
        if self._takes != "arrays":
            return len(body)
        return EXPANSION * len(body) if media_type == JSON else bodies.unpacked_size(body, self._largest_body)

    def run(self, requests: list[tuple[bytes, str]]) -> list[Any]:
        """An item is decoded only when its turn has come, since a few bytes can hold a large picture."""
        return run_apart(self._deployment, lambda request: self._prepare(*request), requests)

    def _prepare(self, body: bytes, content_type: str) -> Prepared:
        """The deployment is never given a string that it could take for a path."""
        media_type, charset = _parsed_type(content_type)
        if self._takes == "text":
            return self._deployment.prepare(_json_text(body) if media_type == JSON else _text(body, charset))
        return self._deployment.prepare(self._arrays(body) if self._takes == "arrays" and media_type == JSON else body)

    def _arrays(self, body: bytes) -> Any:
        arrays = read_json(body, "")
        if isinstance(arrays, dict):
            return {name: self._array(name, given) for name, given in arrays.items()}
        if not isinstance(arrays, list | LongArray):
            raise InputError("The JSON must be an object that holds an array for each input.")
        return self._array("", arrays)

    def _array(self, name: str, given: Any) -> Any:
        if isinstance(given, list):  # left to itself, NumPy gives every string the room of the longest
            objects = np.array(given, object)
            return objects if str in set(map(type, objects.ravel())) else given
        if not isinstance(given, LongArray):
            return given
        try:  # integers may stand for floats in a list, but not in an array
            return tensors.from_untyped_json(given, self._takes_floats.get(name, all(self._takes_floats.values())))
        except InputError as error:
            raise type(error)(f"the array{name and f' {name!r:.80}'}: {str(error).rstrip('.')}.") from None


@lru_cache(16)
def _parsed_type(content_type: str) -> tuple[str, str | None]:
    message = Message()
    message["content-type"] = content_type
    return message.get_content_type(), message.get_content_charset()


def _text(body: bytes, charset: str | None) -> str | bytes:
    try:
        return body if charset in (None, "utf-8") else body.decode(charset)
    except LookupError:
        raise HTTPException(415, f"The charset {charset!r:.40} is unknown.") from None
    except ValueError:
        raise InputError(f"The text is not valid {charset}.") from None


def _json_text(body: bytes) -> str | dict[str, str]:
    value = read_json(body)
    text, pair = (value.get("text"), value.get("text_pair")) if isinstance(value, dict) else (value, None)
    if not isinstance(text, str) or not isinstance(pair, str | None):
        raise InputError('The JSON must be a string, {"text": "..."}, or {"text": "...", "text_pair": "..."}.')
    return text if pair is None else {"text": text, "text_pair": pair}
