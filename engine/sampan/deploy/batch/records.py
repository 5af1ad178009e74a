"""One line of JSON for each item: where it came from, and then its results or its error."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic_core import to_json

from ...errors import SampanError
from ...json_values import json_safe

RESERVED = ("input", "file", "line", "id", "text_pair", "error")
_ERROR = b'"error":'


class Lines(NamedTuple):
    """The records of consecutive items."""

    text: bytes
    items: int
    failed: list[bytes]  # those of the records that hold an error


def _start(origin: Mapping[str, Any]) -> bytes:
    # Unlike to_json, this can write a file name that is not UTF-8.
    text = json.dumps(json_safe(origin), ensure_ascii=False, separators=(",", ":"))
    return _on_one_line(text.encode(errors="backslashreplace"))[:-1] + b","


def _on_one_line(text: bytes) -> bytes:
    """JSON may hold these characters as they are, but some readers end a line at them."""
    for character in "" if text.isascii() else "\x85\u2028\u2029":
        text = text.replace(character.encode(), b"\\u%04x" % ord(character))
    return text


def record(origin: Mapping[str, Any], outcome: Mapping[str, Any] | Exception) -> bytes:
    if isinstance(outcome, Exception):
        cause = str(outcome) if isinstance(outcome, SampanError) else f"{type(outcome).__name__}: {outcome}"
        return _start(origin) + _ERROR + json.dumps(cause).encode() + b"}\n"
    # A model's output may have any name, but no key may repeat or pass for a failure.
    results = {f"output:{key}" if key in RESERVED else key: value for key, value in outcome.items()}
    return _start(origin) + _on_one_line(to_json(json_safe(results)))[1:] + b"\n"


def describe_failure(line: bytes) -> str:
    found = json.loads(line)
    where = f"{found.get('file', '')} line {found['line']}".lstrip() if "line" in found else found["input"]
    return f"{where}: {found['error']}"


def is_record_of(line: bytes, origin: Mapping[str, Any]) -> bool:
    return line.startswith(_start(origin)) and line.endswith(b"}\n") and b"\0" not in line


def is_failure(line: bytes, origin: Mapping[str, Any]) -> bool:
    return line.startswith(_start(origin) + _ERROR)
