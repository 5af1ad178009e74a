"""Finds softmax(query @ key * scale + mask) @ value. The reshapes and transposes around it are free as they are."""

import math

from ..graph.limits import MOST_RANK
from ..ops.attention.fused import Attention
from ..ops.base import Operator, OpGraph
from ..ops.elementwise.maps import Cast, Elementwise
from ..ops.movement.copies import Concat, Gather
from ..ops.movement.sizes import ShapeOf
from ..ops.movement.views import Expand, Identity, Slice, Transpose, View
from .matcher import Index, Match, Op, Pattern, Scalar, rewrite


def _maybe_scaled(operand: Pattern, label: str) -> list[Pattern]:
    return [Op("Mul", operand, Scalar(f"{label} times")), Op("Div", operand, Scalar(f"{label} over")), operand]


def _build(match: Match) -> Operator | None:
    found, softmax = match.found, match.found["softmax"]
    times, over = ([value for label, value in found.items() if label.endswith(end)] for end in (" times", " over"))
    if match.rank > 1 or not all(1e-9 < abs(factor) < 1e9 for factor in times + over):
        return None
    return Attention(
        scale=math.prod(times) / math.prod(over),
        axis=softmax.axis,
        flattens=softmax.flattens,
        zero_masked_rows="guard" in found,
        inputs=tuple(found[label] for label in ("query", "key", "value", "mask") if label in found),
    )


_SCORES = _maybe_scaled(Op("MatMul", _maybe_scaled("query", "query"), _maybe_scaled("key", "key")), "scores")
_WEIGHTS = Op("Softmax", [Op("Add", _SCORES, "mask"), _SCORES], label="softmax")
_GUARDED = Op("Where", Op("IsNaN", _WEIGHTS), 0.0, _WEIGHTS, label="guard")


def fuse_attention(graph: OpGraph) -> None:
    rewrite(graph, [(Op("MatMul", [_WEIGHTS, _GUARDED], "value"), _build)])
    if any(isinstance(op, Attention) for op in graph.nodes):
        _scale_queries_for_caches(graph)


def _scale_queries_for_caches(graph: OpGraph) -> None:
    """A scale that follows from the depth is no constant. On cached keys it would copy them all for each token."""
    index, nodes = Index(graph), []
    for op in graph.nodes:
        scaling = index.producers.get(op.inputs[1]) if isinstance(op, Attention) else None
        for key, factor in (scaling.inputs, scaling.inputs[::-1]) if scaling and scaling.type == "Mul" else ():
            if _is_one_number(factor, index) and _is_cached(key, index):
                query = graph.unused_name(f"{op.inputs[0]}.scaled")
                graph.dtypes[query] = graph.dtypes[key]
                nodes.append(scaling.replaced(inputs=(op.inputs[0], factor), outputs=(query,)))  # type: ignore[union-attr]
                op = op.replaced(inputs=(query, key, *op.inputs[2:]))
                break
        nodes.append(op)
    graph.nodes = nodes


def _is_cached(name: str, index: Index) -> bool:
    """Whether it shows an input, or an input with something appended."""
    while isinstance(op := index.producers.get(name), View | Transpose | Expand | Identity | Cast | Concat):
        name = op.inputs[0]
    return op is None and name not in index.graph.constants


def _is_one_number(name: str, index: Index, depth: int = 8) -> bool:
    """A scalar or a vector of one element, for any shapes."""
    op = index.producers.get(name)
    if op is None or depth == 0:
        return (constant := index.constant(name)) is not None and constant.shape in ((), (1,))
    if isinstance(op, Elementwise | Cast) and getattr(op, "least_rank", 0) <= 1:
        return all(_is_one_number(operand, index, depth - 1) for operand in op.inputs)
    if isinstance(op, ShapeOf):
        return (op.start, op.end) == (-1, None)
    if not isinstance(op, Gather | Slice) or not isinstance(index.producers.get(op.inputs[0]), ShapeOf):
        return False
    if any(index.constant(operand) is None or not _is_one_number(operand, index) for operand in op.inputs[1:]):
        return False
    start, *rest = (index.graph.constants[operand].item() for operand in op.inputs[1:])  # type: ignore[union-attr]
    return isinstance(op, Gather) or (start == -1 and rest[0] > MOST_RANK and rest[2:] in ([], [1]))
