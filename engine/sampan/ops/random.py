"""Random tensors."""

from collections.abc import Sequence

import numpy as np

from ..graph.dtypes import Array, DType
from ..graph.shapes import Shape
from ..graph.value import Value
from .base import Host, Operator


class Random(Operator):
    """Draws from the context's generator, in the shape that its operand holds. A `seed` of its own fixes the draw."""

    shape_inputs = (0,)
    deterministic = False
    distribution: str  # normal(mean, deviation) or uniform(low, high)
    parameters: tuple[float, float]
    dtype: DType
    seed: int | None = None

    @property
    def type(self) -> str:
        return "Random" + self.distribution.title()

    def output_dtypes(self, shape: DType) -> list[DType]:
        return [self.dtype]

    def output_shapes(self, shape: Value) -> list[Shape]:
        return [tuple(shape.ints)]

    def evaluate(self, host: Host, arrays: Sequence[Array]) -> list[Array]:
        generator = host.random if self.seed is None else np.random.default_rng(self.seed)
        return [getattr(generator, self.distribution)(*self.parameters, arrays[0].tolist())]
