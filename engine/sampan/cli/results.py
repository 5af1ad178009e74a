"""Prints a model's outputs and a deployment's results for people."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..graph.dtypes import dtype_name
from ..graph.shapes import show
from ..json_values import json_safe
from .output import print_table

SHOWN_VALUES = 6
SHOWN_TITLE = 100


def print_results(title: str, results: Mapping[str, Any]) -> None:
    """A table for each list of records, and one for all arrays and other values."""
    title = title if len(title) <= SHOWN_TITLE else f"{title[: SHOWN_TITLE // 2]} ... {title[-SHOWN_TITLE // 2 :]}"
    others = {}
    if isinstance(cut := results.get("truncated"), int):
        title += f" ({cut:,} tokens were cut)" if cut else ""
        results = {name: result for name, result in results.items() if name != "truncated"}
    for name, result in results.items():
        heading = title if len(results) == 1 else f"{title}: {name}"
        if name == "pages" and isinstance(result, list) and all(isinstance(page, dict) for page in result):
            for number, page in enumerate(result, 1):
                print_results(f"{title}, page {number}", {key: page[key] for key in page if key != "page"})
        elif isinstance(result, list) and all(isinstance(record, dict) for record in result):
            _print_records(heading, result)
        elif isinstance(result, dict) and any(isinstance(v, dict | list | np.ndarray) for v in result.values()):
            print_results(heading, result)
        elif isinstance(result, dict):
            _print_records(heading, [result])
        elif isinstance(result, str | float):
            _print_records(title, [{name: result}])
        else:
            others[name] = result
    if others:
        print_arrays(title, others, {})


def _print_records(title: str, records: list[dict[str, Any]]) -> None:
    if not any(records):
        print_table(title, ["nothing found"], [])
        return
    first = {key: value for record in reversed(records) for key, value in record.items() if key != "index"}
    keys = sorted(first, key=lambda key: key != "text")
    columns = [">" * (type(first[key]) in (int, float)) + (str(key) or " ") for key in keys]
    print_table(title, columns, [[_cell(record.get(key, "")) for key in keys] for record in records])


def _cell(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return _first_values(value)
    return f"{value:.4f}" if isinstance(value, float) else str(json_safe(value))


def _first_values(array: np.ndarray[Any, Any]) -> str:
    first = [f"{v:.5g}" if isinstance(v, float) else str(v) for v in array.flat[:SHOWN_VALUES].tolist()]
    return " ".join(first + ["..."] * (array.size > SHOWN_VALUES))


def print_arrays(title: str, arrays: Mapping[str, Any], lods: Mapping[str, Any]) -> None:
    rows = []
    for name, array in arrays.items():
        if isinstance(array, np.ndarray):
            shape = show(array.shape) + (f" LoD {lods[name]}" if name in lods else "")
            rows.append((name, dtype_name(array.dtype), shape, _first_values(array)))
        else:
            rows.append((name, type(array).__name__, "", f"{array!r:.60}"))
    print_table(title, ["name", "dtype", "shape", "values"], rows)
