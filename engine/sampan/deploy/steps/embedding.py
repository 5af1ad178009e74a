"""The step that pools a model's states into one vector."""

from collections.abc import Callable
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from ...errors import ConfigError, InputError
from ...graph.dtypes import Array
from ...graph.shapes import show
from ..fields import AnyCase
from .base import Binding, OfOneOutput, Reader, Sample

POOLS: dict[str, Callable[[Array], Array]] = {
    "mean": lambda rows: rows.mean(0),
    "max": lambda rows: rows.max(0),
    "first": lambda rows: rows[0].copy(),
    "last": lambda rows: rows[-1].copy(),
}


class EmbeddingStep(OfOneOutput):
    """Pools the tokens' states into one float32 vector."""

    pooling: Annotated[Literal["mean", "max", "first", "last"], AnyCase] = "mean"
    normalize: bool = Field(True, description="Scales the vector to length 1")

    def bind(self, model: Binding) -> Reader:
        output, pool = self.output_of(model), POOLS[self.pooling]

        def read(sample: Sample) -> Array:
            vector = pool(_rows(output(sample), len(sample.spans)).astype(np.float32, copy=False))
            return vector / max(np.linalg.norm(vector), 1e-12) if self.normalize else vector

        return read


def _rows(states: Array, tokens: int) -> Array:
    """One row for each token, patch or pixel, without a fixed-length model's padding."""
    if states.ndim == 4 and len(states) == 1:
        states = states[0].reshape(states.shape[1], -1).T
    elif states.ndim == 3 and len(states) == 1:
        states = states[0, : tokens or None]
    elif states.ndim not in (1, 2):
        raise ConfigError(f"embedding needs the states of one item, but the output has shape {show(states.shape)}.")
    if not states.size:
        raise InputError("An empty input has no embedding.")
    return np.atleast_2d(states)
