"""A job's items, from folders, globs, text files and JSON Lines files."""

import dataclasses
import os
import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import from_json

from ...errors import InputError, suggestion
from .files import find_files, is_pattern

LONGEST_LINE = 1 << 24  # characters
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_LIST_SUFFIXES = (".txt", ".list", ".lst", *_JSON_SUFFIXES)
_FIELDS = {"text": ("text", "input"), "picture": ("path", "image", "input"), "arrays": ("path", "input")}
_ENCODING_HINT = "Name the file's encoding, as in --encoding utf-16 or --encoding cp1252."
_UNDECODED = re.compile("[\0\udc80-\udcff]")


class Entry(NamedTuple):
    origin: dict[str, Any]  # the first keys of its record
    item: Any  # a text, a Path, arrays by name, or the InputError that reading it gave


@dataclasses.dataclass(frozen=True)
class Inputs:
    """Gives the same entries each time that it is iterated, as long as the files stay the same."""

    sources: tuple[str, ...]
    kind: str  # of the deployment's items
    encoding: str
    field: str | None
    excluded: tuple[Path, ...]  # the job's own files, resolved

    def __iter__(self) -> Iterator[Entry]:
        for source in self.sources:
            if os.path.isfile(source):
                if self._is_excluded(source):
                    raise InputError(f"'{source}' is the job's output or deployment file, so it cannot be an input.")
                listing = self.kind == "text" or source.lower().endswith(_LIST_SUFFIXES)
                yield from self._lines(source, len(self.sources) > 1) if listing else [_file_entry(source)]
            elif os.path.isdir(source) or is_pattern(source):
                yield from self._found(source)
            elif os.path.exists(source):
                raise InputError(f"'{source}' must be a regular file, since inputs are read more than once.")
            else:
                raise InputError(f"There is no file or folder '{source}'.")

    def _is_excluded(self, path: str) -> bool:
        name = os.path.basename(path)
        return any(name == own.name and Path(path).resolve() == own for own in self.excluded)

    def _found(self, source: str) -> Iterator[Entry]:
        empty = True
        for path in find_files(source):
            if self._is_excluded(path):
                continue
            empty = False
            if os.path.isfile(path) and (self.kind == "text" or path.lower().endswith((".jsonl", ".ndjson"))):
                yield from self._lines(path, True)
            else:
                yield _file_entry(path)
        if empty:
            raise InputError(f"No file is found in '{source}'.")

    def _lines(self, path: str, one_of_several: bool) -> Iterator[Entry]:
        is_json, folder = path.lower().endswith(_JSON_SUFFIXES), os.path.dirname(path)
        for number, line in self._numbered_lines(path):
            origin: dict[str, Any] = {"file": path, "line": number} if one_of_several else {"line": number}
            try:
                self._check_line(line)
                value = self._json_value(line, origin) if is_json else line
            except InputError as error:
                yield Entry(origin, error)
                continue
            if not isinstance(value, str):
                yield Entry(origin, value)
            else:
                yield Entry({"input": value} | origin, value if self.kind == "text" else Path(folder, value.strip()))

    def _numbered_lines(self, path: str) -> Iterator[tuple[int, str]]:
        """Those that are not blank. Of one that is too long, only the start is kept."""
        try:
            with open(path, encoding=self.encoding, errors="surrogateescape") as file:
                for number in count(1):
                    line = rest = file.readline(LONGEST_LINE + 1)
                    if not line:
                        return
                    if number == 1 and "\0" in line:
                        raise UnicodeError("it holds zero bytes")
                    while len(rest) > LONGEST_LINE and not rest.endswith("\n"):
                        rest = file.readline(LONGEST_LINE + 1)
                    if line.strip():
                        yield number, line.removesuffix("\n")
        except OSError as error:
            raise InputError(f"Cannot read '{path}': {error.strerror}.") from None
        except UnicodeError as error:
            raise InputError(f"'{path}' is not {self._encoding_name} text: {error}. {_ENCODING_HINT}") from None

    @property
    def _encoding_name(self) -> str:
        return self.encoding.removesuffix("-sig").upper()

    def _check_line(self, line: str) -> None:
        if len(line) > LONGEST_LINE:
            raise InputError(f"The line is longer than {LONGEST_LINE:,} characters.")
        if _UNDECODED.search(line):
            raise InputError(f"The line is not {self._encoding_name} text. {_ENCODING_HINT}")

    def _json_value(self, line: str, origin: dict[str, Any]) -> Any:
        """The line's item. Its id, if it has one, goes to `origin`."""
        try:
            value = from_json(line)
        except ValueError as error:
            cause = str(error).replace("line 1 ", "")
            raise InputError(f"The line is not JSON: {cause}. JSON Lines has one whole item on each line.") from None
        if isinstance(value, dict):
            if "id" in value:
                origin["id"] = value["id"]
            names = [self.field] if self.field else _FIELDS[self.kind]
            if found := [name for name in names if name in value]:
                value = value[found[0]]
            elif self.field or self.kind != "arrays":
                raise InputError(
                    f"The line has no key '{names[0]}'. Name its key with --field. {suggestion('', value)}"
                )
            else:
                value = {name: array for name, array in value.items() if name != "id"}
        if not isinstance(value, str) and self.kind != "arrays":
            raise InputError(f"The item must be a string, not {value!r:.60}.")
        return value


def _file_entry(path: str) -> Entry:
    return Entry({"input": path}, Path(path))
