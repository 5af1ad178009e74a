"""Finds a one-hot encoding that is multiplied by a constant matrix."""

from functools import partial

import numpy as np

from ..graph.dtypes import INT32, INT64
from ..ops.base import Operator, OpGraph
from ..ops.products.one_hot import OneHotProduct
from .matcher import Index, Match, Op, rewrite

_HOT = [Op("Equal", "ids", "classes"), Op("Equal", "classes", "ids")]
_PATTERN = Op("MatMul", [Op("Cast", _HOT), Op("Where", _HOT, 1.0, 0.0)], "weights")


def _build(index: Index, match: Match) -> Operator | None:
    found = match.found
    classes, weights = index.constant(found["classes"]), index.constant(found["weights"])
    if classes is None or weights is None or classes.dtype not in (INT32, INT64) or match.rank > 1:
        return None
    if weights.ndim != 2 or classes.shape[-1:] != weights.shape[:1]:
        return None
    # Zero times infinity is NaN, which a lookup would hide.
    if not np.array_equal(classes.ravel(), np.arange(len(weights))) or not np.isfinite(weights).all():
        return None
    table = index.graph.add_constant(found["weights"], np.pad(weights, ((0, 1), (0, 0))))
    return OneHotProduct(inputs=(found["ids"], found["classes"], table))


def fuse_one_hot(graph: OpGraph) -> None:
    rewrite(graph, [(_PATTERN, partial(_build, Index(graph)))])
