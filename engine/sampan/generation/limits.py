"""How many tokens a decoder knows, how many positions, and whether its prompt may be cut."""

import json
import math
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from ..graph.dtypes import kind_of
from ..graph.graph import TensorInfo
from ..ops.attention.heads import TokenPlaces
from ..ops.base import Operator, OpGraph
from ..ops.control import If
from ..ops.elementwise.maps import Cast
from ..ops.movement.copies import Gather
from ..ops.movement.sizes import Range
from ..ops.movement.views import Slice
from ..ops.products.tables import GatherColumns
from ..ops.reductions.reduce import Reduce
from ..passes.matcher import Index
from .token_inputs import fixed_length

_AS_CONFIGURED = (None, "default", "llama3", "longrope")  # other kinds of scaling reach past the configured length


def vocabulary_size(graph: OpGraph, ids: str, logits: TensorInfo) -> int | None:
    """The rows of the table that the ids look up, or else the number of logits."""
    index = Index(graph)
    for op, rows in _lookups(index):
        if not isinstance(op, Slice) and ids in _sources(_indices(op), index.producers, through=()):
            return rows
    return fixed_length(logits)


def table_positions(graph: OpGraph, positions: Collection[str]) -> int | None:
    """The fewest rows among the tables that have one for each position: embeddings, rotary angles or a causal mask."""
    index, limits = Index(graph), []
    for op, rows in _lookups(index):
        if isinstance(op, Slice) and op.inputs[2] not in graph.constants:
            limits.append(rows)
        elif not isinstance(op, Slice) and _counts(_indices(op), index, positions):
            limits.append(rows - _rows_skipped(_indices(op), index, positions))
    return min(limits, default=None)


def follows_length(graph: OpGraph, positions: Collection[str]) -> bool:
    """Whether later tokens may change what earlier ones get, as when long texts have other rotary angles.

    Such a graph chooses between constant tables, or asks for the highest position.
    """
    index = Index(graph)
    for op in graph.nodes:
        if isinstance(op, If) and len(op.inputs) == 1 and any(kind_of(graph.dtypes[n]) == "f" for n in op.outputs):
            return True
        if isinstance(op, Reduce) and op.function == "Max" and _counts(op.inputs[0], index, positions):
            return True
    return False


def _rows_skipped(name: str, index: Index, positions: Collection[str]) -> int:
    """BART and OPT add a constant to the position."""
    op = index.producers.get(name)
    if op and op.type == "Add" and _counts(op.inputs[0], index, positions, through=()):
        offset = index.constant(op.inputs[1])
        return int(offset.item()) if offset is not None and offset.size == 1 else 0
    return 0


def _counts(name: str, index: Index, positions: Collection[str], through: Collection[str] = ("Add", "Sub")) -> bool:
    """Whether these are integers that rise with the position."""
    sources = _sources(name, index.producers, through) if index.graph.dtypes[name].kind in "iu" else ()
    return any(source in positions or isinstance(index.producers.get(source), Range) for source in sources)


def configured_positions(model_file: Path, vocabulary: int | None) -> int | None:
    """A model that computes its rotary angles has its limit only in the config.json that exporters put beside it."""
    for folder in model_file.parents[: 1 + (model_file.parent.name == "onnx")]:
        try:
            config = json.loads((folder / "config.json").read_bytes()) if (folder / "config.json").is_file() else None
        except (OSError, ValueError, RecursionError):
            continue
        if isinstance(config, dict) and vocabulary and config.get("vocab_size") == vocabulary:
            rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
            stretched = not isinstance(rope, dict) or rope.get("rope_type", rope.get("type")) not in _AS_CONFIGURED
            limit = config.get("max_position_embeddings")
            return limit if type(limit) is int and limit > 0 and not stretched else None
    return None


def _lookups(index: Index) -> Iterator[tuple[Operator, int]]:
    """The operators that take rows of a constant matrix, and its number of rows."""
    for op in index.graph.nodes:
        if isinstance(op, GatherColumns):
            yield op, index.graph.constants[op.inputs[1]].shape[1]
        table = index.graph.constants.get(op.inputs[0]) if isinstance(op, Gather | Slice) else None
        if table is None or len(table.shape) < 2 or math.prod(table.shape[:-2]) != 1 or table.shape[-1] < 2:
            continue
        if isinstance(op, Gather):
            axes = [op.axis]
        else:
            given = index.constant(op.inputs[3]) if op.inputs[3:] else None
            square = table.shape[-1] == table.shape[-2]
            axes = given.ravel().tolist() if given is not None and (square or kind_of(table.dtype) == "f") else []
        if {-2, len(table.shape) - 2}.intersection(axes):
            yield op, table.shape[-2]


def _indices(lookup: Operator) -> str:
    return lookup.inputs[0 if isinstance(lookup, GatherColumns) else 1]


def _sources(name: str, producers: Mapping[str, Operator], through: Collection[str]) -> set[str]:
    """The tensors that reach this one by being moved, cast, or put through the given functions."""
    found, pending = set(), [name]
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            op = producers.get(name)
            if op and op.type in through:
                pending += op.inputs
            elif op and (op.moves_elements or isinstance(op, Cast | TokenPlaces)):
                pending.append(op.inputs[0])
    return found
