"""A job's items, from folders, globs, and files of text, JSON Lines or cells."""

import dataclasses
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import from_json

from ...errors import InputError, suggestion
from .files import find_files, is_pattern
from .parquet import is_parquet, read_rows
from .tables import LONGEST_ROW, read_table, starts_table

LONGEST_LINE = 1 << 24  # characters
_HEAD = 1 << 16  # characters that show what kind of file it is
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_TABLE_SUFFIXES = (".csv", ".tsv")
_LIST_SUFFIXES = (".txt", ".list", ".lst", *_JSON_SUFFIXES, *_TABLE_SUFFIXES)
_FIELDS = {
    "text": ("text", "input"),
    "picture": ("path", "image", "input"),
    "audio": ("path", "audio", "input"),
    "arrays": ("path", "input"),
}
_ENCODING_HINT = "Name the file's encoding, as in --encoding utf-16 or --encoding cp1252."
_UNDECODED = re.compile("[\0\udc80-\udcff]")
_OPEN_JSON = re.compile(r"\s*[\[{](.*[\[{,])?\s*")  # a line whose value goes on in the next
_OTHER_FORMATS: dict[bytes | tuple[bytes, ...], str] = {
    b"PK\3\4": "a zip archive, as .xlsx, .ods and .docx files are",
    b"\xd0\xcf\x11\xe0": "an Office file, such as .xls",
    b"PAR1\x15": "a Parquet file, but its name does not end in .parquet",
    b"ARROW1\0": "an Arrow file",
    b"SQLite format 3\0": "a database",
    b"%PDF-": "a PDF file",
    b"{\\rtf": "rich text",
    (b"\x1f\x8b", b"BZh91AY", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "compressed",
    (b"\x89PNG", b"\xff\xd8\xff"): "a picture",
}


class InputItem(NamedTuple):
    origin: dict[str, Any]  # the first keys of its record
    item: Any  # a text, a pair of texts, a Path, arrays by name, or the InputError that reading it gave


@dataclasses.dataclass(frozen=True)
class Inputs:
    """Gives the same entries each time that it is iterated, as long as the files stay the same."""

    sources: tuple[str, ...]
    kind: str  # of the deployment's items
    encoding: str
    field: str | None
    excluded: tuple[Path, ...]  # the job's own files, resolved

    def __iter__(self) -> Iterator[InputItem]:
        covered = {Path(source).resolve() for source in self.sources if os.path.isdir(source)}
        for source in self.sources:
            if os.path.isfile(source):
                if self._is_excluded(source):
                    raise InputError(f"'{source}' is the job's output or deployment file, so it cannot be an input.")
                listing = self.kind == "text" or source.lower().endswith(_LIST_SUFFIXES) or is_parquet(source)
                yield from self._listed(source, len(self.sources) > 1) if listing else [_file_entry(source)]
            elif os.path.isdir(source) or is_pattern(source):
                yield from self._found(source, covered)
            elif os.path.exists(source):
                raise InputError(f"'{source}' must be a regular file, since inputs are read more than once.")
            else:
                raise InputError(f"There is no file or folder '{source}'.")

    def _is_excluded(self, path: str) -> bool:
        name = os.path.basename(path)
        return any(name == own.name and Path(path).resolve() == own for own in self.excluded)

    def _found(self, source: str, covered: set[Path]) -> Iterator[InputItem]:
        empty = True
        for path in find_files(source, covered):
            if self._is_excluded(path):
                continue
            empty = False
            if (
                self.kind != "text"
                and (path.lower().endswith(_TABLE_SUFFIXES) or is_parquet(path))
                and os.path.isfile(path)
            ):
                try:
                    yield from self._listed(path, True)
                except InputError as error:  # it may be no list at all, but the pictures' labels
                    yield InputItem({"input": path}, error)
            elif os.path.isfile(path) and (self.kind == "text" or path.lower().endswith((".jsonl", ".ndjson"))):
                yield from self._listed(path, True)
            else:
                yield _file_entry(path)
        if empty:
            raise InputError(f"No file is found in '{source}'.")

    def _listed(self, path: str, one_of_several: bool) -> Iterator[InputItem]:
        for origin, value in self._rows(path) if is_parquet(path) else self._entries(path):
            origin = {"file": path} | origin if one_of_several else origin
            if not isinstance(value, str):
                yield InputItem(origin, value)
            elif self.kind != "text":
                yield InputItem({"input": value} | origin, Path(os.path.dirname(path), value.strip()))
            elif "text_pair" in origin:
                yield InputItem({"input": value} | origin, {"text": value, "text_pair": origin["text_pair"]})
            else:
                yield InputItem({"input": value} | origin, value)

    def _entries(self, path: str) -> Iterator[tuple[dict[str, Any], Any]]:
        with self._opened(path) as file:
            name = path.lower()
            is_json, is_table = name.endswith(_JSON_SUFFIXES), name.endswith(_TABLE_SUFFIXES)
            if self.field and not is_json and not is_table:  # spreadsheets save tab-separated cells as .txt
                is_table = starts_table(file.readline(_HEAD), self.field)
                file.seek(0)
            yield from self._cells(file) if is_table else self._lines(file, is_json)

    def _rows(self, path: str) -> Iterator[tuple[dict[str, Any], Any]]:
        names, others = self._item_names, ["id", "text_pair"] if self._takes_pairs else ["id"]
        for number, row in enumerate(read_rows(path, names, others, self.kind == "arrays" and not self.field), 1):
            origin: dict[str, Any] = {"line": number}
            try:
                self._note_others(row, origin)
                value = self._cell(row[names[0]]) if names[0] in row else {key: row[key] for key in row if key != "id"}
            except InputError as error:
                value = error
            yield origin, value

    def _cell(self, value: Any) -> Any:
        """Hugging Face's data sets hold a file as its bytes and its path."""
        value = value.get("bytes") or value.get("path") if isinstance(value, dict) else value
        if value is None or (isinstance(value, str) and not value.strip()):
            raise InputError("The item's cell is empty.")
        if isinstance(value, str) and len(value) > LONGEST_LINE:
            raise InputError(f"The cell is longer than {LONGEST_LINE:,} characters.")
        if not isinstance(value, str | bytes) and self.kind != "arrays":
            raise InputError(f"The item must be a string, not {value!r:.60}.")
        return value

    @contextmanager
    def _opened(self, path: str) -> Iterator[io.TextIOWrapper]:
        """An InputError from inside is about the whole file, and gets its name in front."""
        try:
            with open(path, "rb") as raw, io.TextIOWrapper(raw, self.encoding, "surrogateescape") as file:
                start = raw.peek()
                for signatures, format_name in _OTHER_FORMATS.items():
                    if start.startswith(signatures):
                        raise InputError(f"is {format_name}. Save its items as plain text, CSV or JSON Lines.")
                known = path.lower().endswith(_LIST_SUFFIXES)  # so a later line with zeros is only a bad item
                if "\0" in (file.readline(_HEAD) if known else file.read(_HEAD)):
                    raise UnicodeError("it holds zero bytes")
                file.seek(0)
                yield file
        except OSError as error:
            raise InputError(f"Cannot read '{path}': {error.strerror}.") from None
        except UnicodeError as error:
            raise InputError(f"'{path}' is not {self._encoding_name} text: {error}. {_ENCODING_HINT}") from None
        except InputError as error:
            raise InputError(f"'{path}' {error}") from None

    def _lines(self, file: io.TextIOWrapper, is_json: bool) -> Iterator[tuple[dict[str, Any], Any]]:
        for position, (number, line) in enumerate(_numbered_lines(file)):
            if is_json and not position and self._starts_document(line):
                way_out = "Put each item on a line of its own, as this does for an array: jq -c '.[]'"
                raise InputError(f"is one JSON document, not JSON Lines. {way_out}")
            origin: dict[str, Any] = {"line": number}
            try:
                self._check_line(line)
                value = self._json_value(line, origin) if is_json else line
            except InputError as error:
                value = error
            yield origin, value

    def _starts_document(self, line: str) -> bool:
        array_of_items = r"\s*\[\s*\{" if self.kind == "arrays" else r"\s*\["
        return bool(_OPEN_JSON.fullmatch(line) or re.match(array_of_items, line))

    def _cells(self, file: io.TextIOWrapper) -> Iterator[tuple[dict[str, Any], Any]]:
        file.reconfigure(newline="")  # a line break in a cell stays as it is
        names = self._item_names
        others = ["id", "text_pair"] if self._takes_pairs else ["id"]
        for number, cells in read_table(iter(partial(file.readline, LONGEST_ROW + 1), ""), names, others):
            origin: dict[str, Any] = {"line": number}
            try:
                if isinstance(cells, InputError):
                    raise cells
                if "\0" in (text := "".join(cells.values())):
                    raise InputError("A cell holds a zero byte, which is no text.")
                self._check_line(text)
                self._note_others(cells, origin)
                if not cells[names[0]].strip():
                    raise InputError("The item's cell is empty.")
                value: Any = cells[names[0]]
            except InputError as error:
                value = error
            yield origin, value

    @property
    def _item_names(self) -> tuple[str, ...]:
        return (self.field,) if self.field else _FIELDS[self.kind]

    @property
    def _takes_pairs(self) -> bool:
        return self.kind == "text" and (self.field or "").lower() != "text_pair"

    def _note_others(self, values: dict[str, Any], origin: dict[str, Any]) -> None:
        """An item's id and its second text go to `origin`."""
        if "id" in values:
            origin["id"] = values["id"]
        if self._takes_pairs and (second := values.get("text_pair")) not in (None, ""):
            if not isinstance(second, str):
                raise InputError(f"The text_pair must be a string, not {second!r:.60}.")
            origin["text_pair"] = second

    @property
    def _encoding_name(self) -> str:
        return self.encoding.removesuffix("-sig").upper()

    def _check_line(self, line: str) -> None:
        if len(line) > LONGEST_LINE:
            raise InputError(f"The line is longer than {LONGEST_LINE:,} characters.")
        if _UNDECODED.search(line):
            raise InputError(f"The line is not {self._encoding_name} text. {_ENCODING_HINT}")

    def _json_value(self, line: str, origin: dict[str, Any]) -> Any:
        try:
            value = from_json(line)
        except ValueError as error:
            cause = str(error).replace("line 1 ", "")
            raise InputError(f"The line is not JSON: {cause}. JSON Lines has one whole item on each line.") from None
        if isinstance(value, dict):
            self._note_others(value, origin)
            names = self._item_names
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


def _numbered_lines(file: io.TextIOWrapper) -> Iterator[tuple[int, str]]:
    """Those that are not blank. Of one that is too long, only the start is kept."""
    for number in count(1):
        line = rest = file.readline(LONGEST_LINE + 1)
        if not line:
            return
        while len(rest) > LONGEST_LINE and not rest.endswith("\n"):
            rest = file.readline(LONGEST_LINE + 1)
        if line.strip():
            yield number, line.removesuffix("\n")


def _file_entry(path: str) -> InputItem:
    return InputItem({"input": path}, Path(path))
