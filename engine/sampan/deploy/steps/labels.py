"""Lists of labels, characters or words, where an entry's number is its position."""

from typing import Annotated, Any, TypeAlias

from pydantic import Discriminator, Tag

from ..sources import Address, read_text

Entries: TypeAlias = Annotated[
    Annotated[Address, Tag("")] | Annotated[tuple[str, ...], Tag(" ")],
    Discriminator(lambda given: "" if isinstance(given, str) else " "),
]


def read_labels(given: Any) -> tuple[str, ...]:
    if not isinstance(given, str):
        return tuple(given)
    return tuple(line.strip() for line in read_text(given).rstrip().splitlines())
