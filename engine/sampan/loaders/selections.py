"""Results whose size depends on the data. One segment counts them, and the next takes the count as a size."""

from ..graph.dtypes import BOOL, STRING
from ..ops.movement.selection import CountNonZero, NonMaxSuppression, NonZero
from ..ops.movement.views import Slice
from .builder import GraphBuilder


def nonzero(g: GraphBuilder, data: str) -> str:
    """The coordinates of the elements that are not zero, as [rank, count]."""
    mask = data if g.dtype(data) == STRING else g.cast(data, BOOL)
    return g.add(NonZero(), mask, g.add(CountNonZero(), mask))


def suppressed(g: GraphBuilder, op: NonMaxSuppression, *operands: str) -> str:
    """The (batch, class, box) triples that the operator selects."""
    triples, count = g.add_many(op, operands, 2)
    return g.add(Slice(), triples, g.constant(0), count)
