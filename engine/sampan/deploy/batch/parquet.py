"""Reads the rows of a Parquet file."""

from collections.abc import Iterator, Sequence
from typing import Any

from ...errors import InputError, suggestion
from ...extras import import_extra

BATCH_ROWS = 64  # a row may hold a whole picture


def is_parquet(path: str) -> bool:
    return path.lower().endswith((".parquet", ".parq", ".pq"))


def import_parquet() -> tuple[Any, Any]:
    return import_extra("pyarrow", "pyarrow", "Parquet"), import_extra("pyarrow.parquet", "pyarrow", "Parquet")


def read_rows(path: str, names: Sequence[str], others: Sequence[str], or_all: bool) -> Iterator[dict[str, Any]]:
    """The first of `names` that is a column comes under `names[0]`. If none is, `or_all` gives all columns."""
    arrow, parquet = import_parquet()
    try:
        with open(path, "rb") as raw, parquet.ParquetFile(raw, buffer_size=1 << 20, pre_buffer=False) as file:
            columns = file.schema_arrow.names
            item = next(filter(None, (_column(name, columns) for name in names)), None)
            if not item and not or_all:
                raise InputError(
                    f"'{path}' has no column '{names[0]}'. Name one with --field. {suggestion('', columns)}"
                )
            keys = {column: name for name in others if (column := _column(name, columns))}
            keys = keys | {item: names[0]} if item else {column: keys.get(column, column) for column in columns}
            for batch in file.iter_batches(BATCH_ROWS, columns=list(keys), use_threads=False):
                yield from ({keys[column]: value for column, value in row.items()} for row in batch.to_pylist())
    except (OSError, UnicodeError, arrow.ArrowException) as error:
        raise InputError(f"Cannot read '{path}' as Parquet: {getattr(error, 'strerror', None) or error}") from None


def _column(name: str, columns: list[str]) -> str | None:
    found = [column for column in columns if column == name]
    found = found or [column for column in columns if column.strip().lower() == name.lower()]
    if len(found) > 1:
        raise InputError(f"The columns {found} have the same name. Rename one.")
    return next(iter(found), None)
