"""Operators of several steps compute half-precision tensors in float32, and round only their results."""

from collections.abc import Sequence
from dataclasses import replace

from ...graph.dtypes import FLOAT32
from ..builder import GraphBuilder
from .node import Lowering, OnnxNode


def in_float32(lowering: Lowering) -> Lowering:
    def widened(g: GraphBuilder, node: OnnxNode) -> str | Sequence[str]:
        halves = [name for name in node.inputs if name and g.dtype(name).name in ("float16", "bfloat16")]
        if not halves:
            return lowering(g, node)
        results = lowering(g, replace(node, inputs=[g.cast(n, FLOAT32) if n in halves else n for n in node.inputs]))
        names = [results] if isinstance(results, str) else results
        return [g.cast(name, g.dtype(halves[0])) if name and g.dtype(name) == FLOAT32 else name for name in names]

    return widened
