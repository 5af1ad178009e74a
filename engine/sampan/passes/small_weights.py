"""Stores weights in fewer bytes wherever that changes no result."""

from collections import defaultdict
from typing import Any

import numpy as np

from .. import native
from ..graph.dtypes import FLOAT16, FLOAT32, Array, is_half
from ..graph.mapping import evict, mapping_of
from ..graph.value import Value
from ..ops.base import Operator, OpGraph
from ..ops.movement.copies import Gather
from ..ops.products.blocks import PIECE_BYTES, Blocks, equal_arrays, split_codes
from ..ops.products.formats import BF16_WEIGHTS, F16, F32, HalvesFormat, Multiplier
from ..ops.products.matmul import Linear
from ..ops.products.tables import UINT16, GatherBlocks, GatherColumns, GatherHalves
from ..ops.steps import WeightSteps
from ..runtime.schedule import has_kernel
from .matcher import Index
from .subgraphs import all_graphs

LEAST_WEIGHTS = 1 << 12  # fewer stay in the first-level cache as they are


def share_equal_blocks(graph: OpGraph) -> None:
    """Layers and branches that use one matrix have each made their own of it."""
    seen: dict[Any, list[Blocks]] = defaultdict(list)
    for owner in all_graphs(graph):
        for name, blocks in owner.constants.items():
            if isinstance(blocks, Blocks) and blocks.arrays:
                alike = seen[blocks.shape, blocks.format, blocks.arrays[1][0].tobytes()]
                alike += [] if any(map(blocks.has_weights_of, alike)) else [blocks]
                owner.constants[name] = next(filter(blocks.has_weights_of, alike))
                evict(blocks.arrays[1])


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


def choose_halves(graph: OpGraph, steps: WeightSteps) -> None:
    """A scale that packing multiplies in would take the weights beyond 16 bits."""
    for owner in all_graphs(graph):
        for position, op in enumerate(owner.nodes):
            if not (isinstance(op, Multiplier) and op.packs and op.weight_format is F32 and has_kernel(op, owner)):
                continue
            weights = owner.constants.get(op.inputs[1])
            if not isinstance(weights, np.ndarray) or weights.size < LEAST_WEIGHTS or isinstance(op, GatherColumns):
                continue
            unscaled = getattr(op, "weight_scale", None) is None
            if unscaled and op.takes(F16, weights.shape) and (exact := _exact_format(weights, steps)):
                owner.nodes[position] = op.replaced(weight_format=exact)


def narrow_tables(graph: OpGraph, steps: WeightSteps, rounds: bool, map_weights: bool) -> None:
    """With `rounds`, the caller has asked for bfloat16. Else a mapped table is better left in its file."""
    done: dict[Any, tuple[Array, HalvesFormat] | None] = {}
    for owner in all_graphs(graph):
        readers = Index(owner).readers
        lookups = {
            position: table
            for position, op in enumerate(owner.nodes)
            if type(op) is Gather and (table := _table_of(op, owner)) is not None and table.dtype == FLOAT32
        }
        readers.subtract(owner.nodes[position].inputs[0] for position in lookups)
        for position, table in lookups.items():
            op, key = owner.nodes[position], (native.address_of(table), table.shape, table.strides)
            if not rounds and (readers[op.inputs[0]] or (map_weights and mapping_of(table) is not None)):
                continue
            if key not in done:
                wanted = _exact_format(table, steps) or (BF16_WEIGHTS if rounds else None)
                done[key] = (_narrowed(table, wanted, steps), wanted) if wanted else None
            if narrow := done[key]:
                assert isinstance(op, Gather)
                inputs = owner.add_constant(op.inputs[0], narrow[0]), op.inputs[1]
                lookup = GatherHalves(coding=narrow[1].coding, wraps=op.wraps)
                owner.nodes[position] = lookup.replaced(name=op.name, inputs=inputs, outputs=op.outputs)


def _pieces(array: Array) -> list[slice]:
    rows = max(1, PIECE_BYTES * len(array) // array.nbytes)
    return [slice(first, first + rows) for first in range(0, len(array), rows)]


def _exact_format(weights: Array, steps: WeightSteps) -> HalvesFormat | None:
    if is_half(weights.dtype):
        return F16 if weights.dtype == FLOAT16 else BF16_WEIGHTS
    if weights.dtype != FLOAT32 or (weights.flat[:16].view(np.uint32) & 0x1FFF).any():
        return None
    as_they_lie = weights.transpose(np.argsort(weights.strides)[::-1])
    changed, exact = np.zeros(2, np.uint32), [BF16_WEIGHTS, F16]
    for piece in _pieces(as_they_lie):
        values = np.ascontiguousarray(as_they_lie[piece])
        steps.call("survey_halves", **{"in": Value.of(values)}, count=values.size, changed=Value.of(changed))
        evict(as_they_lie[piece])
        if not (exact := [own for own in exact if not changed[native.enum("coding_" + own.coding)]]):
            return None
    return exact[0]


def _narrowed(table: Array, wanted: HalvesFormat, steps: WeightSteps) -> Array:
    narrow = np.empty(table.shape, UINT16)
    for piece in _pieces(table):
        values, coding = np.ascontiguousarray(table[piece]), native.enum("coding_" + wanted.coding)
        steps.call(
            "to_halves", **{"in": Value.of(values)}, out=Value.of(narrow[piece]), count=values.size, coding=coding
        )
        evict(table[piece])
    return narrow


def fit_formats(graph: OpGraph, on_cpu: bool, has_bf16: bool) -> None:
    """Gives each product a format that the place has tiles for."""
    for owner in all_graphs(graph):
        for position, op in enumerate(owner.nodes):
            if not isinstance(op, Multiplier) or isinstance(op, GatherColumns):
                continue
            if (wanted := op.weight_format.stand_in(on_cpu, has_bf16)) is not op.weight_format:
                constant = op.packs and op.inputs[1] in owner.constants  # nothing else gains by being small
                owner.nodes[position] = op.replaced(weight_format=wanted if constant else F32)
