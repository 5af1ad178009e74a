"""Replaces elementwise work that starts from one tensor of bytes, and ends in another, by a table of its results."""

from typing import NamedTuple

import numpy as np

from ..graph.dtypes import COMPUTABLE, Array, plain_array
from ..ops.base import OpGraph
from ..ops.elementwise.maps import Elementwise
from ..ops.elementwise.quantization import BYTES, UINT8, ByteTable, ScalarDequantize, ScalarQuantize
from .matcher import Index


class _Table(NamedTuple):
    source: str  # empty for a constant
    results: Array  # for each bit pattern of the source
    rank: int


def tabulate_bytes(graph: OpGraph) -> None:
    if not any(isinstance(op, ScalarDequantize) for op in graph.nodes):
        return
    index, tables = Index(graph), dict[str, _Table]()
    for position, op in enumerate(graph.nodes):
        if not isinstance(op, Elementwise) or not (table := _table_of(op, tables, index)):
            continue
        tables[op.outputs[0]] = table
        if isinstance(op, ScalarQuantize):
            inputs = table.source, graph.add_constant(op.name + ".table", table.results)
            graph.nodes[position] = ByteTable(name=op.name, inputs=inputs, outputs=op.outputs, least_rank=table.rank)


def _table_of(op: Elementwise, tables: dict[str, _Table], index: Index) -> _Table | None:
    operands = [table for name in op.inputs if (table := tables.get(name) or _start(name, index))]
    sources, dtype = {table.source for table in operands} - {""}, index.graph.dtypes[op.outputs[0]]
    if len(operands) < len(op.inputs) or len(sources) != 1 or dtype not in COMPUTABLE:
        return None
    with np.errstate(all="ignore"):
        results = plain_array(op.compute(*[table.results for table in operands])[0].ravel(), dtype)
    return _Table(sources.pop(), results, max(op.least_rank, *[table.rank for table in operands]))


def _start(name: str, index: Index) -> _Table | None:
    if (constant := index.constant(name)) is not None:
        return _Table("", constant.reshape(()), constant.ndim) if constant.size == 1 else None
    dtype = index.graph.dtypes[name]
    return _Table(name, np.arange(256, dtype=UINT8).view(dtype), 0) if dtype in BYTES else None
