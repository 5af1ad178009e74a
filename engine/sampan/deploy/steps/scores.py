"""The steps that read one row of class scores."""

from typing import Any

import numpy as np
from pydantic import ConfigDict, Field

from ...errors import ConfigError
from ...graph.dtypes import FLOAT64, Array
from ...graph.shapes import show
from .base import Binding, OfOneOutput, Reader, Sample, blame
from .labels import Entries, read_class_names


def softmax(scores: Array) -> Array:
    with np.errstate(invalid="ignore"):
        powers = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
    return np.asarray(powers / powers.sum(-1, keepdims=True))


def one_row(scores: Array, step: str) -> Array:
    if scores.size != max(scores.shape, default=1):
        raise ConfigError(f"{step} needs one row of scores, but the output has the shape {show(scores.shape)}.")
    return scores.astype(FLOAT64).ravel()


def one_sequence(scores: Array, step: str) -> Array:
    """One row of scores for each frame or token."""
    if scores.ndim < 2 or not scores.shape[-1] or sum(size > 1 for size in scores.shape[:-1]) > 1:
        raise ConfigError(
            f"{step} needs the scores of one sequence, but the output has the shape {show(scores.shape)}."
        )
    return scores.reshape(-1, scores.shape[-1]).astype(np.float32, copy=False)


class SoftmaxStep(OfOneOutput):
    """Turns one row of logits into probabilities."""

    def bind(self, model: Binding) -> Reader:
        output = self.output_of(model)
        return lambda sample: softmax(one_row(output(sample), "softmax"))


class TopKStep(OfOneOutput):
    """Gives the best classes of one row of scores."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    k: int = Field(5, gt=0)
    softmax: bool = Field(False, description="Turns logits into probabilities first")
    labels: Entries | None = Field(None, description="A list or a file; default: the numbers of the classes")

    def bind(self, model: Binding) -> Reader:
        output = self.output_of(model)
        with blame("labels"):
            labels = None if self.labels is None else read_class_names(self.labels)

        def read(sample: Sample) -> list[dict[str, Any]]:
            row = one_row(output(sample), "top_k")
            if labels is not None and len(labels) != row.size:
                raise ConfigError(f"top_k has {len(labels)} labels, but the model gives {row.size} scores.")
            row = softmax(row) if self.softmax else row
            best = np.argsort(-row, kind="stable")[: self.k].tolist()
            return [{"label": labels[i] if labels else str(i), "index": i, "score": float(row[i])} for i in best]

        return read
