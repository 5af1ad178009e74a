"""Rewrites of the graph, one a module. They use only what holds for every input shape."""

from typing import Any

from ..errors import ModelError, OperandError
from ..graph.value import Packed
from ..ops.base import OpGraph
from ..ops.steps import WeightSteps
from .activations import fuse_activations
from .attention import fuse_attention
from .averages import average_before_widening
from .blocked import choose_blocks
from .byte_moves import move_bytes
from .chains import fuse_chains
from .constants import fold_constants
from .epilogues import fuse_epilogues
from .group_norm import fuse_group_norm
from .layer_norm import fuse_layer_norm
from .loop_sequences import collect_appends, gather_from_splits
from .one_hot import fuse_one_hot
from .padding import fuse_padding
from .precision import lower_to_bf16
from .prune import prune
from .quantized import choose_byte_sums, choose_integer_products, fuse_integer_scales, fuse_quantizers
from .quantizing import lower_attention, lower_to_int4, prefer_floats, quantize
from .recurrences import join_recurrences
from .selections import select_early
from .simplify import simplify
from .small_tables import narrow_tables, tie_tables
from .small_weights import choose_halves, fit_formats, share_equal_blocks
from .subgraphs import all_graphs, share_equal_constants, sink_constants
from .tables import tabulate_bytes
from .weights import allow_winograd, choose_linear, pack_weights
from .widen import widen_halves

__all__ = [
    "fit_formats",
    "keep_weights_small",
    "lower_attention",
    "lower_to_bf16",
    "lower_to_int4",
    "optimize",
    "prefer_floats",
    "prepare",
    "prune",
    "quantize",
    "widen_halves",
]


def _optimize_subgraphs(graph: OpGraph) -> None:
    for op in graph.nodes:
        for inner in op.subgraphs:
            optimize(inner)


OPTIMIZATIONS = (
    choose_integer_products,
    choose_blocks,
    fold_constants,
    sink_constants,
    gather_from_splits,
    _optimize_subgraphs,
    collect_appends,
    simplify,
    fuse_activations,
    fuse_layer_norm,
    fuse_group_norm,
    fuse_attention,
    fuse_one_hot,
    choose_linear,
    fuse_padding,
    fuse_integer_scales,
    fuse_epilogues,
    allow_winograd,
    average_before_widening,
    select_early,
    fuse_quantizers,
    move_bytes,
    tabulate_bytes,
    join_recurrences,
    fuse_chains,
    choose_byte_sums,
)


def optimize(graph: OpGraph) -> None:
    for rewrite in OPTIMIZATIONS:
        before = list(graph.nodes), len(graph.constants)
        try:
            rewrite(graph)
        except OperandError as cause:  # rewrites see constants that no shape rule has checked yet
            raise ModelError(f"The model is not valid, as {rewrite.__name__} has found: {cause}.") from cause
        if (graph.nodes, len(graph.constants)) != before:
            prune(graph)


def keep_weights_small(graph: OpGraph, weights: WeightSteps, precision: str, map_weights: bool) -> None:
    """Only the CPU has kernels for what this chooses."""
    tie_tables(graph)
    choose_halves(graph, weights)
    narrow_tables(graph, weights, precision, map_weights)
    for owner in all_graphs(graph):
        prune(owner)


def prepare(graph: OpGraph, weights: WeightSteps, map_weights: bool) -> None:
    """What even an unoptimised graph needs before it can run."""
    share_equal_constants(graph)
    share_equal_blocks(graph)
    _pack(graph, weights, {}, map_weights)
    share_equal_constants(graph)


def _pack(graph: OpGraph, weights: WeightSteps, done: dict[Any, Packed], map_weights: bool) -> None:
    for op in graph.nodes:
        for inner in op.subgraphs:
            _pack(inner, weights, done, map_weights)
    pack_weights(graph, weights, done, map_weights)
    prune(graph)
