"""Chooses a token by its logit."""

import math
from collections.abc import Callable
from functools import partial
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np

from ..errors import ConfigError, ModelError
from ..graph.dtypes import Array

Chooser: TypeAlias = Callable[[Array], int]


def is_count(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 0


def _is_within(value: Any, low: float, high: float) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and low <= float(value) <= high


def chooser(temperature: float | None, top_k: int | None, top_p: float | None, seed: int | None) -> Chooser:
    if temperature is not None and (not _is_within(temperature, 0, math.inf) or temperature == math.inf):
        raise ConfigError(f"temperature must be a finite number of 0 or more, not {temperature!r}.")
    if top_k is not None and (not is_count(top_k) or top_k == 0):
        raise ConfigError(f"top_k must be a whole number of 1 or more, or None for all tokens, not {top_k!r}.")
    if top_p is not None and (not _is_within(top_p, 0, 1) or top_p == 0):
        raise ConfigError(f"top_p must be above 0 and at most 1, not {top_p!r}.")
    if seed is not None and not is_count(seed):
        raise ConfigError(f"seed must be a whole number of 0 or more, not {seed!r}.")
    if temperature == 0 or (temperature, top_k, top_p) == (None, None, None):
        return _likeliest
    return partial(_sampled, np.random.default_rng(seed), float(temperature or 1), top_k, float(top_p or 1))


def _likeliest(logits: Array) -> int:
    token = int(logits.argmax())  # a NaN wins
    if not math.isfinite(logits[token]):
        raise ModelError(f"The model has given the logit {logits[token]}, so no token can be chosen.")
    return token


def _sampled(random: np.random.Generator, temperature: float, top_k: int | None, top_p: float, logits: Array) -> int:
    """The temperature applies first, then top_k, then top_p."""
    best = logits[_likeliest(logits)]
    tokens = np.arange(len(logits))
    if top_k is not None and top_k < len(logits):
        tokens = np.flatnonzero(logits >= np.partition(logits, -int(top_k))[-int(top_k)])
        tokens = tokens[_falling(logits[tokens])[:top_k]]
    with np.errstate(over="ignore", under="ignore"):
        weights = np.exp((logits[tokens].astype(np.float64) - float(best)) / temperature)
    if top_p < 1:
        total = weights.sum()
        # Those below this weight fall short of 1 - top_p even all together, so they need no sorting.
        heavy = np.flatnonzero(weights >= (1 - top_p) * total / len(weights))
        order = heavy[_falling(weights[heavy])]
        order = order[: np.searchsorted(weights[order].cumsum(), top_p * total) + 1]
        tokens, weights = tokens[order], weights[order]
    sums = weights.cumsum()
    return int(tokens[np.searchsorted(sums, (1 - random.random()) * sums[-1])])


def _falling(values: Array) -> Array:
    """The order from the greatest down. Equal ones keep theirs, so that a seed means the same on every CPU."""
    return np.argsort(-values, kind="stable")
