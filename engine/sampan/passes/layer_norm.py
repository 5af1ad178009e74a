"""Finds layer and RMS normalisation that is spelled out in reductions."""

from functools import partial

from ..ops.base import Operator, OpGraph
from ..ops.reductions.normalization import Normalize
from .matcher import Index, Match, Op, Pattern, Scalar, rewrite


def _normalized(centered: Pattern) -> list[Op]:
    square = [Op("Square", centered), Op("Mul", centered, centered)]
    deviation = Op("Sqrt", Op("Add", Op("ReduceMean", square, "axes", label="variance"), Scalar("epsilon")))
    inverse = [Op("Reciprocal", deviation), Op("Div", 1.0, deviation)]
    return [Op("Div", centered, deviation), Op("Mul", centered, inverse)]


def _build(index: Index, match: Match) -> Operator | None:
    found = match.found
    axes = index.constant(found["axes"])
    factors = [found[label] for label in ("scale", "bias") if label in found]
    if axes is None or not axes.size or match.rank > 1 or any(index.constant(name) is None for name in factors):
        return None
    if not all(found[label].keep_dims for label in ("mean", "variance") if label in found):
        return None
    inputs = (found["x"], *factors)
    return Normalize(
        axes=tuple(axes.ravel().tolist()), epsilon=found["epsilon"], centered="mean" in found, inputs=inputs
    )


def fuse_layer_norm(graph: OpGraph) -> None:
    centered = Op("Sub", "x", Op("ReduceMean", "x", "axes", label="mean"))
    plain = _normalized(centered) + _normalized("x")
    scaled = Op("Mul", plain, "scale")
    build = partial(_build, Index(graph))
    rewrite(graph, [(pattern, build) for pattern in (Op("Add", scaled, "bias"), scaled, *plain)])
