"""Views that are defined for any rank."""

import math

from ..graph.shapes import Shape, normalize_axis
from ..graph.value import Value
from .views import Transpose, View


class MergeAxes(View):
    """Makes one axis of those from `first` to `last`."""

    first: int = 0
    last: int = -1

    def output_shapes(self, data: Value) -> list[Shape]:
        shape = data.shape or (1,)
        first, last = normalize_axis(self.first, len(shape)), normalize_axis(self.last, len(shape))
        return [(*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :])]


class SwapLastAxes(Transpose):
    """Transposes each matrix of a batch. A vector stays as it is."""

    def axes(self, rank: int) -> tuple[int, ...]:
        return (*range(rank - 2), rank - 1, rank - 2) if rank > 1 else tuple(range(rank))
