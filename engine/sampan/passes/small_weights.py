"""Stores weights in fewer bytes wherever that changes no result."""

from collections import defaultdict
from typing import Any

import numpy as np

from .. import native
from ..graph.dtypes import FLOAT16, FLOAT32, Array, is_half
from ..graph.mapping import evict
from ..graph.value import Value
from ..ops.base import OpGraph
from ..ops.products.blocks import Blocks, pieces_of
from ..ops.products.formats import BF16_WEIGHTS, F16, F32, HalvesFormat, Hardware, Multiplier
from ..ops.products.tables import GatherColumns
from ..ops.steps import WeightSteps
from ..runtime.schedule import has_kernel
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
            if unscaled and op.takes(F16, weights.shape) and (exact := exact_format(weights, steps)):
                owner.nodes[position] = op.replaced(weight_format=exact)


def exact_format(weights: Array, steps: WeightSteps) -> HalvesFormat | None:
    if is_half(weights.dtype):
        return F16 if weights.dtype == FLOAT16 else BF16_WEIGHTS
    if weights.dtype != FLOAT32 or (weights.flat[:16].view(np.uint32) & 0x1FFF).any():
        return None
    as_they_lie = weights.transpose(np.argsort(weights.strides)[::-1])
    changed, exact = np.zeros(2, np.uint32), [BF16_WEIGHTS, F16]
    for piece in pieces_of(as_they_lie):
        values = np.ascontiguousarray(as_they_lie[piece])
        steps.call("survey_halves", **{"in": Value.of(values)}, count=values.size, changed=Value.of(changed))
        evict(as_they_lie[piece])
        if not (exact := [own for own in exact if not changed[native.enum("coding_" + own.coding)]]):
            return None
    return exact[0]


def fit_formats(graph: OpGraph, hardware: Hardware) -> None:
    """Gives each product a format that the place has tiles for."""
    for owner in all_graphs(graph):
        for position, op in enumerate(owner.nodes):
            if not isinstance(op, Multiplier) or isinstance(op, GatherColumns):
                continue
            if (wanted := op.weight_format.stand_in(hardware)) is not op.weight_format:
                constant = op.packs and op.inputs[1] in owner.constants  # nothing else gains by being small
                owner.nodes[position] = op.replaced(weight_format=wanted if constant or wanted.rounds_left else F32)
