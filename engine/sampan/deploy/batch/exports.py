"""Turns a finished job's records into a table or an array. None of those can be appended to and survive a kill."""

import csv
import io
import json
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeAlias

import numpy as np

from ...errors import ConfigError
from .parquet import import_parquet
from .records import RESERVED

Record: TypeAlias = dict[str, Any]

GROUP_ROWS = 4096
FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # the last are the wide forms of East Asian text


class Journal(NamedTuple):
    """The JSON Lines that a job writes as it goes."""

    path: Path

    @classmethod
    def of(cls, output: Path) -> "Journal":
        return cls(output.with_name(f".{output.name}.jsonl"))

    def records(self) -> Iterator[Record]:
        with open(self.path, "rb") as file:
            yield from map(json.loads, file)


def _in_order(keys: dict[str, Any]) -> list[str]:
    """Where an item came from, then its results, then its error."""
    origin = [key for key in RESERVED if key in keys and key != "error"]
    return [*origin, *(key for key in keys if key not in RESERVED), "error"]


def _cells(record: Record, prefix: str = "") -> Record:
    """Mappings spread over columns, and so do the best classes, whose number is bounded."""
    cells: Record = {}
    for key, value in record.items():
        if key.startswith("top_k") and isinstance(value, list):
            value = {str(rank): entry for rank, entry in enumerate(value, 1)}
        cells |= _cells(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return cells


def _spreadsheet_cell(value: Any) -> Any:
    if isinstance(value, str) and (value.lstrip().startswith(FORMULA_STARTS) or value.startswith(("\t", "\r"))):
        return "'" + value
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list) else value


def write_csv(journal: Journal, file: IO[bytes]) -> None:
    columns = _in_order({key: None for record in journal.records() for key in _cells(record)})
    text = io.TextIOWrapper(file, "utf-8-sig", "backslashreplace", newline="")  # Excel needs the mark
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)  # so no other separator can start a cell
    writer.writerow(map(_spreadsheet_cell, columns))
    for cells in map(_cells, journal.records()):
        writer.writerow(_spreadsheet_cell(cells.get(column)) for column in columns)
    text.detach()


def _groups(journal: Journal) -> Iterator[list[Record]]:
    records = journal.records()
    return iter(lambda: list(islice(records, GROUP_ROWS)), [])


def _column_types(arrow: Any, journal: Journal) -> dict[str, Any]:
    """None for a column whose values have no one type."""
    types: dict[str, Any] = {"error": arrow.string()}
    for group in _groups(journal):
        for key in dict.fromkeys(key for record in group for key in record):
            if (earlier := types.get(key, arrow.null())) is None:
                continue
            try:
                both = earlier, arrow.array([record.get(key) for record in group]).type
                unified = arrow.unify_schemas(
                    [arrow.schema({key: kind}) for kind in both], promote_options="permissive"
                )
                types[key] = unified.types[0]
            except (arrow.ArrowException, UnicodeError, OverflowError):
                types[key] = None
    if types.get("embedding") == arrow.list_(arrow.float64()):
        types["embedding"] = arrow.list_(arrow.float32())
    return types


def write_parquet(journal: Journal, file: IO[bytes]) -> None:
    arrow, parquet = import_parquet()
    types = _column_types(arrow, journal)
    schema = arrow.schema({key: types[key] or arrow.string() for key in _in_order(types)})
    as_json = [key for key, kind in types.items() if kind is None]
    with parquet.ParquetWriter(file, schema) as writer:
        for group in _groups(journal):
            rows = [record | {key: json.dumps(record[key]) for key in as_json if key in record} for record in group]
            writer.write_table(arrow.Table.from_pylist(rows, schema))


def vector_of(record: Record) -> Any:
    """A record's one result, which must be numbers."""
    results = {key: value for key, value in _cells(record).items() if key not in RESERVED and key != "truncated"}
    try:
        [result] = results.values()
        array = np.array(result)
        array = array if array.dtype.kind in "iu" else np.array(result, np.float64)
    except (ValueError, TypeError):
        raise ConfigError(
            f"A .npy file holds one array of numbers for each item, but the results are: {', '.join(results)}. "
            "Keep one step, such as embedding, or write .parquet."
        ) from None
    return array[0] if array.ndim > 1 and len(array) == 1 else array


def write_npy(journal: Journal, file: IO[bytes]) -> None:
    """An item that failed has a row of NaN."""
    count, shapes, dtype = 0, set(), "<f4"
    for count, record in enumerate(journal.records(), 1):  # noqa: B007
        if "error" not in record:
            shapes.add((vector := vector_of(record)).shape)
            if vector.dtype.kind != "f" and (vector.astype(np.float32) != vector).any():
                dtype = "<f8"
    if len(shapes) > 1:
        raise ConfigError(f"The results have several shapes, which no .npy file holds. They are in '{journal.path}'.")
    shape = next(iter(shapes), (0,))
    np.lib.format.write_array_header_1_0(file, {"descr": dtype, "fortran_order": False, "shape": (count, *shape)})
    for record in journal.records():
        file.write((np.full(shape, np.nan) if "error" in record else vector_of(record)).astype(dtype).tobytes())


EXPORTS: dict[str, Callable[[Journal, IO[bytes]], None]] = {
    ".csv": write_csv,
    ".npy": write_npy,
    ".parquet": write_parquet,
}
