"""Finds activations that exporters spell out in arithmetic."""

import math
from collections.abc import Callable

from ..ops.base import Operator, OpGraph
from ..ops.elementwise.maps import Elementwise
from .matcher import Match, Op, Scalar, divided, product, rewrite


def _fused(match: Match, function: str, alpha: float = 0.0, beta: float = 0.0) -> Elementwise:
    return Elementwise(function=function, alpha=alpha, beta=beta, least_rank=match.rank, inputs=(match.found["x"],))


def _gelu(match: Match) -> Operator:
    return _fused(match, "Gelu")


def _gelu_tanh(match: Match) -> Operator:
    return _fused(match, "GeluTanh")


def _swish(match: Match) -> Operator:
    return _fused(match, "Swish", match.found.get("alpha", 1.0))


def _gated_hard_swish(match: Match) -> Operator:
    return _fused(match, "HardSwish", match.found["gate"].alpha, match.found["gate"].beta)


def _clipped(function: str) -> Callable[[Match], Operator | None]:
    def build(match: Match) -> Operator | None:
        clip = match.found["clip"]
        return _fused(match, function, 1 / 6, 0.5) if (clip.alpha, clip.beta) == (0, 6) else None

    return build


_ERF_GATE = Op("Add", Op("Erf", divided("x", math.sqrt(2))), 1.0)
_CUBIC = [
    Op("Mul", Op("Cube", "x"), 0.044715),
    Op("Mul", Op("Mul", Op("Mul", "x", 0.044715), "x"), "x"),
    *product(Op("Mul", "x", "x"), "x", 0.044715),
]
_TANH_GATE = Op("Add", Op("Tanh", Op("Mul", Op("Add", "x", _CUBIC), math.sqrt(2 / math.pi))), 1.0)
_RELU6 = Op("Clip", Op("Add", "x", 3.0), label="clip")

_RULES = [
    *[(pattern, _gelu) for pattern in product("x", _ERF_GATE, 0.5)],
    *[(pattern, _gelu_tanh) for pattern in product("x", _TANH_GATE, 0.5)],
    *[(pattern, _clipped("HardSwish")) for pattern in divided(Op("Mul", "x", _RELU6), 6)],
    (Op("Mul", "x", divided(_RELU6, 6)), _clipped("HardSwish")),
    *[(pattern, _clipped("HardSigmoid")) for pattern in divided(_RELU6, 6)],
    (Op("Mul", "x", Op("HardSigmoid", "x", label="gate")), _gated_hard_swish),
    (Op("Mul", "x", Op("Sigmoid", ["x", Op("Mul", "x", Scalar("alpha"))])), _swish),
    (Op("Mul", "x", Op("Tanh", Op("Softplus", "x"))), lambda match: _fused(match, "Mish")),
]


def fuse_activations(graph: OpGraph) -> None:
    rewrite(graph, _RULES)
