"""Lists of labels, characters or words, where an entry's number is its position."""

import json
import re
from typing import Annotated, Any, TypeAlias

from pydantic import Discriminator, Tag

from ...errors import ConfigError
from ..sources import Address, read_text

MOST_ENTRIES = 1 << 24

Entries: TypeAlias = Annotated[
    Annotated[Address, Tag("a file")] | Annotated[tuple[str, ...], Tag("a list")],
    Discriminator(lambda given: "a file" if isinstance(given, str) else "a list"),
]

Numbered: TypeAlias = list[tuple[int, str]]

_NUMBERED = re.compile(r"([0-9]{1,18})\t(.*)")


def read_labels(given: Entries) -> tuple[str, ...]:
    """Entries without the white space around them."""
    if not isinstance(given, str):
        return given
    entries = _parsed(given, "\n".join(map(str.strip, read_text(given).rstrip().split("\n"))))
    numbers = {number for number, _ in entries}
    for gap in (number for number in range(len(numbers)) if number not in numbers):
        raise ConfigError(f"'{given}' has no label for the number {gap}.")
    return tuple(map(str.strip, in_order(entries)))


def read_class_names(given: Entries) -> tuple[str, ...]:
    """Each line of a text file is one name, even if it begins with a number."""
    if not isinstance(given, str) or given.lower().endswith(".json"):
        return read_labels(given)
    if not (text := read_text(given).rstrip()):
        raise ConfigError(f"'{given}' is empty.")
    return tuple(map(str.strip, text.splitlines()))


def read_vocabulary(given: Entries) -> Numbered:
    """Entries of which white space may be a part."""
    return _parsed(given, read_text(given).rstrip("\n")) if isinstance(given, str) else list(enumerate(given))


def trimmed(entry: str) -> str:
    """Without the spaces that an editor may leave at the end of a line. A space alone is an entry."""
    return entry.rstrip(" \t") or entry[:1]


def in_order(entries: Numbered) -> tuple[str, ...]:
    """Of two entries with one number the later wins, as LAC's tags need."""
    by_number = dict(entries)
    return tuple(by_number.get(number, "") for number in range(max(by_number, default=-1) + 1))


def _parsed(address: str, text: str) -> Numbered:
    if not text:
        raise ConfigError(f"'{address}' is empty.")
    entries = _from_json(address, text) if address.lower().endswith(".json") else _from_lines(address, text)
    if not all(0 <= number < MOST_ENTRIES for number, _ in entries):
        raise ConfigError(f"the numbers in '{address}' must be from 0 to {MOST_ENTRIES - 1:,}.")
    return entries


def _from_lines(address: str, text: str) -> Numbered:
    lines = text.split("\n")  # splitlines also cuts at characters that vocabularies hold
    if not any(map(_NUMBERED.fullmatch, lines)):
        return list(enumerate(map(trimmed, lines)))
    entries = []
    for position, line in enumerate(lines, 1):
        if match := _NUMBERED.fullmatch(line):
            entries.append((int(match[1]), trimmed(match[2])))
        elif line.strip():
            raise ConfigError(f"{address}:{position}: {line!r:.40} is not a number, a tab and an entry, as others are.")
    return entries


def _from_json(address: str, text: str) -> Numbered:
    try:
        content = json.loads(text)
        if isinstance(content, list):
            pairs: Any = enumerate(content)
        elif all(isinstance(number, int) for number in content.values()):
            pairs = zip(content.values(), content, strict=True)
        else:
            pairs = content.get("id2label", content).items()
        entries = [(int(number), entry) for number, entry in pairs]
    except json.JSONDecodeError as error:
        raise ConfigError(f"{address}:{error.lineno}: this is not valid JSON: {error.msg}.") from None
    except (ValueError, AttributeError, RecursionError):
        entries = []
    if not entries or not all(isinstance(entry, str) for _, entry in entries):
        raise ConfigError(f"'{address}' must hold a list of names, names by number, numbers by name, or id2label.")
    return entries
