"""What the subcommands print and write."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from ..errors import ConfigError, InputError, ModelError, SampanError, printable
from ..json_values import json_safe


def report_error(error: SampanError) -> None:
    kind = next(kind for kind in (ModelError, InputError, ConfigError, SampanError) if isinstance(error, kind))
    print(printable(f"{kind.__name__}: {error}"), file=sys.stderr)


def report_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(printable(f"Warning: {message}"), file=sys.stderr)


def print_json(value: Any) -> None:
    print(json.dumps(json_safe(value)))


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A column whose name starts with '>' holds numbers."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(title=Text(printable(title), "bold"), title_justify="left", box=None, pad_edge=False)
    table.min_width = len(title)
    for column in columns:
        table.add_column(column.lstrip(">"), justify="right" if column[0] == ">" else "left", overflow="fold")
    for row in rows:
        table.add_row(*[Text(printable(str(cell))) for cell in row])
    Console(width=None if sys.stdout.isatty() else 200).print(table, "")
