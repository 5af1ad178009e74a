"""Rows of a .csv or .tsv file, by the names of their columns."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from ...errors import InputError, suggestion

SEPARATORS = ",;\t|"
HEADER_WITHIN = 50  # lines that are not blank
LONGEST_ROW = 1 << 24  # characters
_NO_SEPARATOR = "\x1f"  # for a single column, where a spreadsheet quotes only the separator of its own locale
_SEPARATOR_LINE = re.compile(r'"?sep=([^"\r\n])"?[,;\s]*', re.IGNORECASE)
_QUOTING = 'Put a cell that holds a quote or a separator in quotes, and double its own: "a ""light"" boat".'


class TableRow(NamedTuple):
    line: int  # on which it starts
    cells: dict[str, str] | InputError


class _Header(NamedTuple):
    position: int  # of its first line in the file's head
    end: int
    separator: str
    cells: list[str]
    above: list[list[str]]


def read_table(lines: Iterable[str], item: Sequence[str], others: Sequence[str]) -> Iterator[TableRow]:
    """Each row holds the first column that `item` names, under the first of those names, and any of the `others`.

    `lines` keep their ends. A fault that leaves in doubt where the next row starts is raised.
    """
    csv.field_size_limit(max(csv.field_size_limit(), 4 * LONGEST_ROW))
    numbered = enumerate(lines, 1)
    if not (head := _head(numbered)):
        return
    declared = _SEPARATOR_LINE.fullmatch(head[0][1])
    head = head[bool(declared) :]
    header = _find_header(head, declared[1] if declared else SEPARATORS, item)
    columns = {name: column for name in others if (column := _column(header.cells, name)) is not None}
    columns[item[0]] = next(column for name in item if (column := _column(header.cells, name)) is not None)
    named = max(column for column, name in enumerate(header.cells, 1) if name.strip())
    spaced = len(header.cells) > 1 and header.cells[1].startswith(" ")  # as in "id, text"
    names = _names(header.cells)
    for line, cells in _rows(chain(head[header.end :], numbered), header, spaced):
        if isinstance(cells, InputError):
            yield TableRow(line, cells)
        elif not _filled(cells) or (named > 1 and _repeats(cells, names, columns[item[0]])):
            continue  # files that were joined have a header each
        elif not named <= len(cells) <= len(names):
            count = f"{len(cells)} cell{'s' * (len(cells) > 1)}"
            yield TableRow(line, InputError(f"The row has {count}, but the header has {len(names)}. {_QUOTING}"))
        else:
            yield TableRow(line, {name: cells[column] for name, column in columns.items()})


def starts_table(line: str, name: str) -> bool:
    """Whether a line is a header of several columns, one of which has this name."""
    return any(separator in line and _has(line.replace('"', "").split(separator), [name]) for separator in SEPARATORS)


def _head(numbered: Iterator[tuple[int, str]]) -> list[tuple[int, str]]:
    """The lines among which the header is looked for, from the first that is not empty."""
    head, size, count = list[tuple[int, str]](), 0, 0
    for number, line in numbered:
        filled = bool(line.strip(SEPARATORS + ' "\r\n'))
        if head or filled:
            head.append((number, line))
            size, count = size + len(line) + 100, count + filled
        if count == HEADER_WITHIN or size > LONGEST_ROW:
            break
    return head


def _find_header(head: list[tuple[int, str]], separators: str, item: Sequence[str]) -> _Header:
    """The first row that has the item's column. It also shows the separator."""
    lines = [line for _, line in head]
    found = [header for separator in separators if (header := _first_with(item, lines, separator))]
    if not found:
        if not item[0].isascii() and re.search("[\udc80-\udcff]", "".join(lines)):
            raise UnicodeError(f"its column '{item[0]}' cannot be found")
        rows = (cells for separator in separators for cells in csv.reader(lines[:3], delimiter=separator))
        widest = max(rows, key=_filled, default=[])
        hint = suggestion("", [name.strip()[:40] for name in widest[:100] if name.strip()])
        way_out = "Name its column with --field, or call it .txt if it has one item on each line and no header."
        raise InputError(f"has no column '{item[0]}'. {way_out} {hint if widest else ''}".rstrip())
    found.sort(key=lambda header: (header.position, -len(header.cells)))
    header, number = found[0], head[found[0].position][0]
    if sum(other.position == header.position and len(other.cells) > 1 for other in found) > 1:
        raise InputError(f"has several separators in its header, on line {number}. Name one in a first line: sep=;")
    if _filled(header.cells) == 1:
        following = next((line for line in lines[header.end :] if line.strip(SEPARATORS + " \r\n")), "")
        if any(starts_table(following, name) for name in item):
            raise InputError(f"may have its header on line {number} or on the next. Remove the title, if it is one.")
    # A title is narrower than the table, or set off from it. One line above a single column is one too.
    widths = list(map(_filled, header.above))
    if len(widths) > (_filled(header.cells) == 1) and widths[-1] and max(widths) >= _filled(header.cells):
        way_out = "Remove them, or put an empty row below them if they are a title."
        raise InputError(f"has rows above its header, on line {number}, that look like items. {way_out}")
    return header._replace(separator=_NO_SEPARATOR) if len(header.cells) == 1 < len(separators) else header


def _first_with(item: Sequence[str], lines: list[str], separator: str) -> _Header | None:
    reader, position, above = csv.reader(lines, delimiter=separator), 0, list[list[str]]()
    for cells in reader:
        if _has(cells, item):
            return _Header(position, reader.line_num, separator, cells, above)
        position = reader.line_num
        above.append(cells)
    return None


def _rows(
    numbered: Iterator[tuple[int, str]], header: _Header, spaced: bool
) -> Iterator[tuple[int, list[str] | InputError]]:
    taken: list[str] = []  # the lines of the row that is being read
    first = size = 0

    def lines() -> Iterator[str]:
        nonlocal first, size
        for number, line in numbered:
            first, size = (first, size + len(line)) if taken else (number, len(line))
            if size > LONGEST_ROW:
                raise InputError(f"has a row of over {LONGEST_ROW:,} characters, or an open quote, on line {first}.")
            taken.append(line)
            yield line

    tabs = header.separator == "\t"
    reader = csv.reader(lines(), delimiter=header.separator, skipinitialspace=spaced, strict=True)
    while True:
        taken.clear()
        cells: list[str] | InputError | None
        try:
            cells = next(reader, None)
        except csv.Error:
            if len(taken) > 1 or taken[0].count('"') % 2:
                raise InputError(f"has a quote on line {first} that is not closed as it must be. {_QUOTING}") from None
            # No spreadsheet writes this, but many programs write tab-separated text with no quoting at all.
            cells = taken[0].rstrip("\r\n").split("\t") if tabs else InputError(f"A quote is out of place. {_QUOTING}")
        if cells is None:
            return
        if tabs and len(taken) > 1 and all(line.count("\t") == len(header.cells) - 1 for line in taken):
            raise InputError(f"has a quote on line {first} that joins what look like {len(taken)} rows. {_QUOTING}")
        yield first, cells


def _names(cells: Iterable[str]) -> list[str]:
    """As people write them, "Text pair" is text_pair."""
    return ["_".join(cell.strip().strip('"\ufeff').replace("-", " ").casefold().split()) for cell in cells]


def _repeats(cells: list[str], names: list[str], column: int) -> bool:
    """Whether a row is the header again. Most are told by the length of one cell."""
    return len(cells) == len(names) and len(cells[column]) < 2 * len(names[column]) + 8 and _names(cells) == names


def _has(cells: Iterable[str], names: Sequence[str]) -> bool:
    return not set(_names(names)).isdisjoint(_names(cells))


def _column(cells: list[str], name: str) -> int | None:
    """A column of exactly this name wins over those in another spelling."""
    alike = [column for column, cell in enumerate(_names(cells)) if [cell] == _names([name])]
    columns = [column for column in alike if cells[column] == name] or alike
    if len(columns) > 1:
        raise InputError(f"has {len(columns)} columns named '{name}'. Rename all but one.")
    return columns[0] if columns else None


def _filled(cells: Iterable[str]) -> int:
    return sum(1 for cell in cells if cell.strip())
