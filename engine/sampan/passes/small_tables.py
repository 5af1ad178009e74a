"""Stores embedding tables in fewer bytes: exactly where that is possible, or rounded if the caller asks for that."""

from collections import Counter
from typing import Any

import numpy as np

from .. import native
from ..graph.dtypes import FLOAT32, Array
from ..graph.mapping import evict, mapping_of
from ..graph.shapes import ceil_div
from ..graph.value import Value
from ..ops.base import Operator, OpGraph
from ..ops.movement.copies import Gather
from ..ops.products.blocks import BlockLayout, Blocks, block_format, equal_arrays, pieces_of, split_codes
from ..ops.products.formats import BF16_WEIGHTS, HalvesFormat
from ..ops.products.matmul import Linear
from ..ops.products.tables import UINT8, UINT16, GatherBlocks, GatherColumns, GatherHalves, WideningGather
from ..ops.steps import WeightSteps
from .matcher import Index
from .small_weights import LEAST_WEIGHTS, exact_format
from .subgraphs import all_graphs
from .weights import identity

BYTE_BLOCK = 128  # so many values share a scale
LEAST_BYTE_WIDTH = 32  # of a row that saves enough to pay for its scale

SmallTable = tuple[WideningGather, list[Array]]  # the lookup, with its table and further operands


def tie_tables(graph: OpGraph) -> None:
    """A table with the weights of a linear layer, as language models have at both ends, is read from its panels."""
    for owner in all_graphs(graph):
        layers = [op for op in owner.nodes if isinstance(op, Linear) and op.weight_scale is None]
        for position, op in enumerate(owner.nodes):
            if _table_of(op, owner) is None:
                continue
            for layer in layers:
                if layer.weight_format.widens and _is_tied(op, layer, owner):
                    assert isinstance(op, Gather)
                    tied = GatherColumns(wraps=op.wraps, forgives=isinstance(op, GatherBlocks) and op.forgives)
                    inputs = op.inputs[1], layer.inputs[1]
                    owner.nodes[position] = tied.replaced(name=op.name, inputs=inputs, outputs=op.outputs)
                    break


def _table_of(op: Operator, graph: OpGraph) -> Array | None:
    table = graph.constants.get(op.inputs[0]) if isinstance(op, Gather) and op.axis == 0 else None
    if not isinstance(table, np.ndarray) or table.ndim < 2 or op.inputs[1] in graph.constants:
        return None
    return table if table.size >= (1 if isinstance(op, GatherBlocks) else LEAST_WEIGHTS) else None


def _is_tied(lookup: Operator, layer: Linear, graph: OpGraph) -> bool:
    weights = graph.constants.get(layer.inputs[1])
    table, _, *parameters = map(graph.constants.get, lookup.inputs)
    if weights is None or not isinstance(table, np.ndarray) or table.shape[:-1] != weights.shape[1:]:
        return False
    if isinstance(weights, np.ndarray):
        if isinstance(lookup, GatherHalves) and lookup.coding == weights.dtype.name:
            return equal_arrays(table, weights.T.view(UINT16))
        return type(lookup) is Gather and table.dtype == FLOAT32 and equal_arrays(table, weights.T)
    arrays = [array for array in parameters if isinstance(array, np.ndarray)]
    if not (isinstance(weights, Blocks) and isinstance(lookup, GatherBlocks)) or len(arrays) < len(parameters):
        return False
    lookup.output_shapes(Value.of(table), Value((), UINT16), *map(Value.of, arrays))
    if lookup.block != weights.format.layout.block:
        return False
    zeros = split_codes(arrays[1], lookup.bits)[:, : arrays[0].shape[1]] if arrays[1:] else None
    return weights.has_weights_of(Blocks(table, arrays[0], zeros, lookup.width(table.shape), lookup.bits, lookup.block))


def narrow_tables(graph: OpGraph, steps: WeightSteps, precision: str, map_weights: bool) -> None:
    """Unless it is to be rounded, a mapped table is better left in its file."""
    done: dict[Any, SmallTable | None] = {}
    for owner in all_graphs(graph):
        lookups = {
            position: table
            for position, op in enumerate(owner.nodes)
            if type(op) in (Gather, GatherHalves) and (table := _table_of(op, owner)) is not None
        }
        others = Index(owner).readers - Counter(owner.nodes[position].inputs[0] for position in lookups)
        for position, table in lookups.items():
            op = owner.nodes[position]
            assert isinstance(op, Gather)
            if precision == "fp32" and (others[op.inputs[0]] or (map_weights and mapping_of(table) is not None)):
                continue
            if (key := identity(table)) not in done:
                done[key] = _narrowed(op, table, precision, steps)
            if small := done[key]:
                first, *rest = (owner.add_constant(op.inputs[0], array) for array in small[1])
                names = {"name": op.name, "inputs": (first, op.inputs[1], *rest), "outputs": op.outputs}
                owner.nodes[position] = small[0].replaced(**names, wraps=op.wraps)


def _narrowed(op: Gather, table: Array, precision: str, steps: WeightSteps) -> SmallTable | None:
    if table.dtype != FLOAT32 and not isinstance(op, GatherHalves):
        return None
    if precision.startswith("int") and table.shape[-1] >= LEAST_BYTE_WIDTH and (small := _in_bytes(op, table, steps)):
        return small
    if isinstance(op, GatherHalves):
        return None
    wanted = exact_format(table, steps) or (None if precision == "fp32" else BF16_WEIGHTS)
    return _in_halves(table, wanted, steps) if wanted else None


def _in_halves(table: Array, wanted: HalvesFormat, steps: WeightSteps) -> SmallTable:
    narrow, coding = np.empty(table.shape, UINT16), native.enum("coding_" + wanted.coding)
    for piece in pieces_of(table):
        values = {"in": Value.of(np.ascontiguousarray(table[piece])), "count": table[piece].size}
        steps.call("to_halves", **values, out=Value.of(narrow[piece]), coding=coding)
        evict(table[piece])
    return GatherHalves(coding=wanted.coding), [narrow]


def _in_bytes(op: Gather, table: Array, steps: WeightSteps) -> SmallTable | None:
    """Rounds it like the left side of a product in blocks. None if a value is not finite."""
    width, layout = table.shape[-1], block_format(BlockLayout("int8", BYTE_BLOCK, 4, 0, True)).arguments
    blocks = ceil_div(width, BYTE_BLOCK)
    codes, scales = np.empty(table.shape, UINT8), np.empty((*table.shape[:-1], blocks), FLOAT32)
    for piece in pieces_of(table):
        values = op.widened(table[piece]) if isinstance(op, GatherHalves) else np.ascontiguousarray(table[piece])
        rounded = np.empty((*values.shape[:-1], blocks * (BYTE_BLOCK // 4 + 3)), FLOAT32)
        rows = {"in": Value.of(values), "rows": values.size // width, "length": width}
        steps.call("round_blocks", **rows, out=Value.of(rounded), **layout)
        codes[piece], scales[piece] = rounded.view(UINT8)[..., :width] ^ 0x80, rounded[..., -3 * blocks :: 3]
        evict(table[piece])
    return (GatherBlocks(bits=8, block=BYTE_BLOCK), [codes, scales]) if np.isfinite(scales).all() else None
