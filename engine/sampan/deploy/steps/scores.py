"""The steps that read one row of class scores."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from pydantic import ConfigDict, Field, model_validator

from ...errors import ConfigError, InputError
from ...graph.dtypes import FLOAT64, Array
from ...graph.shapes import show
from .base import Binding, OfOneOutput, Pooled, Reader, Sample, blame, weighted_mean
from .labels import Entries, read_class_names


def softmax(scores: Array) -> Array:
    with np.errstate(invalid="ignore"):
        powers = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
    return np.asarray(powers / powers.sum(-1, keepdims=True))


def sigmoid(scores: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -scores)))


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


def _of_mean_row(output: Callable[[Sample], Array], step: str, read: Callable[[Array], Any]) -> Reader:
    """Reads one row of scores, which for a long text is the mean over its windows."""

    def of_text(_: Sample, windows: list[tuple[Array, int]]) -> Any:
        rows, weights = zip(*windows, strict=True)
        if any(row.size != rows[0].size for row in rows):
            raise InputError(
                f"{step} needs the same classes for each window of a long text, but the model scores its tokens. "
                "Split the text, or give the text step a max_length."
            )
        return read(weighted_mean(rows, weights))

    return Pooled(lambda sample: (one_row(output(sample), step), sample.weight), of_text)


class SoftmaxStep(OfOneOutput):
    """Turns one row of logits into probabilities."""

    def bind(self, model: Binding) -> Reader:
        return _of_mean_row(self.output_of(model), "softmax", softmax)


class TopKStep(OfOneOutput):
    """Gives the best classes of one row of scores."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    k: int = Field(5, gt=0)
    softmax: bool = Field(False, description="Turns logits into probabilities first")
    sigmoid: bool = Field(False, description="The same, for classes of which several may hold")
    labels: Entries | None = Field(None, description="A list or a file; default: the numbers of the classes")

    @model_validator(mode="after")
    def _check_squashing(self) -> Self:
        if self.softmax and self.sigmoid:
            raise ValueError("softmax and sigmoid do not go together")
        return self

    def bind(self, model: Binding) -> Reader:
        output = self.output_of(model)
        with blame("labels"):
            labels = None if self.labels is None else read_class_names(self.labels)

        def read(row: Array) -> list[dict[str, Any]]:
            if labels is not None and len(labels) != row.size:
                raise ConfigError(f"top_k has {len(labels)} labels, but the model gives {row.size} scores.")
            row = softmax(row) if self.softmax else sigmoid(row) if self.sigmoid else row
            best = np.argsort(-row, kind="stable")[: self.k].tolist()
            return [{"label": labels[i] if labels else str(i), "index": i, "score": float(row[i])} for i in best]

        return _of_mean_row(output, "top_k", read)


class ScoreStep(OfOneOutput):
    """Gives one number, as a reranker does for a pair. A long text has that of its best window."""

    sigmoid: bool = Field(True, description="Turns a logit into a probability")
    index: int | None = Field(
        None, ge=0, description="For a model with several classes, the one whose probability counts"
    )

    @model_validator(mode="after")
    def _check_squashing(self) -> Self:
        if self.index is not None and "sigmoid" in self.model_fields_set:
            raise ValueError("index takes the softmax, so sigmoid does not go with it")
        return self

    def bind(self, model: Binding) -> Reader:
        output = self.output_of(model)

        def of_window(sample: Sample) -> float:
            row = one_row(output(sample), "score")
            if self.index is None and row.size == 1:
                return float((sigmoid(row) if self.sigmoid else row)[0])
            if self.index is None or row.size <= max(self.index, 1):
                raise ConfigError(f"The model gives {row.size} scores. score needs one, or an index among several.")
            return float(softmax(row)[self.index])

        return Pooled(of_window, lambda _, scores: float(np.max(scores)))
