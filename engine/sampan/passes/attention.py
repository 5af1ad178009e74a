"""Finds softmax(query @ key * scale + mask) @ value. The reshapes and transposes around it are free as they are."""

import math

from ..ops.attention.fused import Attention
from ..ops.base import Operator, OpGraph
from .matcher import Match, Op, Pattern, Scalar, rewrite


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
