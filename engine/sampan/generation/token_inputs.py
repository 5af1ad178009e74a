"""The inputs that follow from the tokens: ids, masks and positions, in the types and ranks that a model declares."""

from collections.abc import Sequence

import numpy as np

from ..graph.dtypes import Array, kind_of
from ..graph.graph import TensorInfo

HIDDEN = -65504.0  # added to a score; the lowest float16


def fixed_length(info: TensorInfo) -> int | None:
    """Of the last axis."""
    size = None if info.shape is None else (1, *info.shape)[-1]
    return size if type(size) is int else None


class TokenInput:
    """Called with the tokens of a run and the number of those before them."""

    def __init__(self, info: TensorInfo) -> None:
        declared = (None,) * (1 if info.name == "cache_position" else 2) if info.shape is None else info.shape
        self.shape = tuple(size if type(size) is int else 1 for size in declared)
        self.dtype, self.length = info.dtype, fixed_length(info)
        self.is_open_row = self.length is None and set(self.shape) == {1}  # the usual case, which has a quick way

    def __call__(self, tokens: Sequence[int], start: int) -> Array:
        raise NotImplementedError

    def blank(self, length: int) -> Array:
        return np.zeros(self.shape if self.length else (*self.shape[:-1], length), self.dtype)


class Ids(TokenInput):
    def __call__(self, tokens: Sequence[int], start: int) -> Array:
        if self.is_open_row:
            return np.array(tokens, self.dtype, ndmin=len(self.shape))
        array = self.blank(len(tokens))
        np.atleast_1d(array)[..., : len(tokens)] = tokens
        return array


class Positions(Ids):
    def __call__(self, tokens: Sequence[int], start: int) -> Array:
        return super().__call__(range(start, start + len(tokens)), start)


class StartPosition(TokenInput):
    def __call__(self, tokens: Sequence[int], start: int) -> Array:
        return np.full(self.shape, start, self.dtype)


class LogitsToKeep(TokenInput):
    def __call__(self, tokens: Sequence[int], start: int) -> Array:
        return np.ones(self.shape, self.dtype)


class Mask(TokenInput):
    """A flag for each key. In a cache of fixed size that `rolls`, the tokens are at the end."""

    def __init__(self, info: TensorInfo, rolls: bool) -> None:
        super().__init__(info)
        self.rolls, self._ones = rolls, self.blank(0)

    def __call__(self, tokens: Sequence[int], start: int) -> Array:
        total = start + len(tokens)
        if self.is_open_row:
            if (ones := self._ones).size < total:
                ones = self._ones = np.ones_like(self.blank(2 * total))
            return ones[..., :total]
        mask = self.blank(total)
        mask[..., slice(-total, None) if self.rolls else slice(total)] = 1
        return mask


class CausalMask(Mask):
    """A row for each query: flags, or real numbers to add to the scores."""

    def __call__(self, tokens: Sequence[int], start: int) -> Array:
        total = start + len(tokens)
        keys = np.arange(self.length or total) - ((self.length or total) - total) * self.rolls
        queries = start + np.arange(max(len(tokens), self.shape[-2]))
        seen = (keys >= 0) & (keys <= queries[:, None])
        mask = np.empty(self.shape[:-2] + seen.shape, self.dtype)
        mask[...] = np.where(seen, 0, HIDDEN) if kind_of(self.dtype) == "f" else seen
        return mask


def token_input(role: str, info: TensorInfo, ids: TensorInfo, rolls: bool) -> TokenInput:
    if role != "mask":
        return {"ids": Ids, "positions": Positions, "start": StartPosition, "one": LogitsToKeep}[role](info)
    shape, tokens = info.shape or (), (ids.shape or [None])[-1]
    has_queries = len(shape) > 2 or (len(shape) == 2 and isinstance(tokens, str) and shape[0] == tokens)
    return (CausalMask if has_queries else Mask)(info, rolls)
