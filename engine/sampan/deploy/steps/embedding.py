"""The step that pools a model's states into one vector."""

from collections.abc import Callable
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from ...errors import ConfigError, InputError
from ...graph.dtypes import Array
from ...graph.shapes import show
from ..fields import AnyCase
from .base import Binding, OfOneOutput, Pooled, Reader, Sample, weighted_mean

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

        def of_window(sample: Sample) -> tuple[Array, int]:
            """Its vector and weight. The first or last token sums up a window, while the others count once each."""
            rows = _rows(output(sample), len(sample.spans)).astype(np.float32, copy=False)
            if not sample.window or self.pooling in ("first", "last") or len(rows) != len(sample.spans):
                return pool(rows), sample.weight
            own = rows[sample.window.own]
            return pool(own if len(own) else rows), len(own)

        def of_text(_: Sample, windows: list[tuple[Array, int]]) -> Array:
            vectors, weights = zip(*(window for window in windows if window[1]), strict=True)
            if any(vector.size != vectors[0].size for vector in vectors):
                raise ConfigError("embedding needs vectors of one size, but the output's size follows the text's.")
            vector = np.max(vectors, 0) if self.pooling == "max" else weighted_mean(vectors, weights)
            return vector / max(np.linalg.norm(vector), 1e-12) if self.normalize else vector

        return Pooled(of_window, of_text)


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
