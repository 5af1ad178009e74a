"""Finds instance and group normalisation, so that they read a convolution's result as it lies."""

import numpy as np

from ..graph.dtypes import FLOAT32
from ..ops.base import Operator, OpGraph
from ..ops.elementwise.maps import Elementwise
from ..ops.movement.sizes import ShapeOf
from ..ops.reductions.group_norm import GroupFactors
from ..ops.reductions.normalization import Normalize
from .matcher import Index, Match, Op

_NORMALIZED = Op("LayerNorm", Op("Reshape", "x", "groups"), label="norm")
_GROUPS = Op("Reshape", [Op("ChannelAffine", _NORMALIZED, "scale", "bias"), _NORMALIZED], "back")
_INSTANCES = Op("ChannelAffine", Op("LayerNorm", "x", label="norm"), "scale", "bias")


def fuse_group_norm(graph: OpGraph) -> None:
    for pattern in (_GROUPS, _INSTANCES):
        index, nodes = Index(graph), []
        for op in graph.nodes:
            fits = op.type == pattern.kind and graph.dtypes[op.outputs[0]] == FLOAT32
            match = next(index.matches(pattern, op), None) if fits else None
            nodes += (match and _fused(index, op, match)) or [op]
        graph.nodes = nodes


def _group_count(index: Index, match: Match) -> int | None:
    """0 for each channel. None unless the reshapes only cut each entry of the batch into groups, and undo that."""
    if "groups" not in match.found:
        return 0
    target, back = index.constant(match.found["groups"]), index.producers.get(match.found["back"])
    if target is None or target.shape != (3,) or (target[0], target[2]) != (0, -1) or not 0 < target[1] < 1 << 16:
        return None
    if not isinstance(back, ShapeOf) or (back.inputs, back.start, back.end) != ((match.found["x"],), 0, None):
        return None
    return None if getattr(match.ops[-1], "allow_zero", False) else int(target[1])


def _fused(index: Index, last: Operator, match: Match) -> list[Operator] | None:
    graph, norm, groups = index.graph, match.found["norm"], _group_count(index, match)
    if any(graph.dtypes[match.found[name]] != FLOAT32 for name in ("scale", "bias") if name in match.found):
        return None
    if groups is None or not isinstance(norm, Normalize) or (norm.axes, norm.first_axis) != (None, 2):
        return None
    names = []
    for part in ("mean", "factor", "shift", "centered", "scaled"):
        names.append(graph.unused_name(f"{last.outputs[0]}.{part}"))
        graph.dtypes[names[-1]] = FLOAT32
    mean, factor, shift, centered, scaled = names
    x, scale, bias = match.found["x"], match.found.get("scale"), match.found.get("bias")
    if not scale or not bias:
        scale, bias = (graph.add_constant(last.name + ".plain", np.broadcast_to(np.float32(n), groups)) for n in (1, 0))
    ops = [
        GroupFactors(groups=groups, epsilon=norm.epsilon, inputs=(x, scale, bias), outputs=(mean, factor, shift)),
        Elementwise(function="Sub", inputs=(x, mean), outputs=(centered,)),
        Elementwise(function="Mul", inputs=(centered, factor), outputs=(scaled,)),
        Elementwise(function="Add", inputs=(scaled, shift), outputs=last.outputs),
    ]
    return [op.replaced(name=last.name) for op in ops]
