"""LoD: the offsets that cut a tensor's rows into sequences, outermost level first."""

import operator
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import numpy as np

from ..errors import InputError
from .dtypes import Array

Level: TypeAlias = tuple[int, ...]
Lod: TypeAlias = tuple[Level, ...]


def checked_lod(name: str, given: Iterable[Iterable[int]], shape: Sequence[int]) -> Lod:
    """A caller's LoD for a tensor of this shape, or an InputError that says what is wrong with it."""
    subject = f"the LoD of '{name}'"
    try:
        lod = tuple(tuple(map(operator.index, level)) for level in given)
    except TypeError:
        raise InputError(f"{subject} must be a list of lists of integer offsets, such as [[0, 3, 7]].") from None
    if lod and not shape:
        raise InputError(f"{subject} cuts rows, but the tensor is a scalar.")
    for depth, level in enumerate(lod):
        innermost = depth + 1 == len(lod)
        total = shape[0] if innermost else len(lod[depth + 1]) - 1
        where = subject if len(lod) == 1 else f"level {depth} of {subject}"
        _check_level(where, level, total, "rows" if innermost else "sequences in the next level")
    return lod


def _check_level(where: str, level: Level, total: int, counted: str) -> None:
    if len(level) > 1 and level[0] == 0 and level[-1] == total and list(level) == sorted(level):
        return
    if level and min(level) >= 0 and sum(level) == total:
        offsets = _abridged([0, *accumulate(level)])
        raise InputError(f"{where} must hold offsets, but {_abridged(level)} looks like lengths: pass {offsets}.")
    if len(level) < 2 or level[0] != 0:
        raise InputError(f"{where} must hold two or more offsets and start at 0, but is {_abridged(level)}.")
    for before, after in pairwise(level):
        if after < before:
            raise InputError(f"{where} must not decrease, but goes from {before} to {after}.")
    raise InputError(f"{where} must end at {total}, the number of {counted}, but ends at {level[-1]}.")


def _abridged(numbers: Sequence[int]) -> str:
    return "[" + ", ".join(map(str, numbers[:12])) + (", ...]" if len(numbers) > 12 else "]")


def pack_sequences(sequences: Iterable[Any]) -> tuple[Array, list[list[int]]]:
    """Lays sequences end to end, and returns the rows with their LoD.

    Each sequence is an array of rows. A list of lists of arrays gives a LoD of two levels, and so on.
    """
    items, lod = list(sequences), []
    while _holds_arrays(items):
        lod.append([0, *accumulate(map(len, items))])
        items = [inner for item in items for inner in item]
    try:
        arrays = [np.asarray(item) for item in items]
        lod.append([0, *accumulate(map(len, arrays))])
        return np.concatenate([array for array in arrays if len(array)] or arrays), lod
    except (ValueError, TypeError) as error:
        raise InputError(f"pack_sequences needs one or more arrays whose rows have one shape: {error}.") from None


def _holds_arrays(items: Sequence[Any]) -> bool:
    if not all(isinstance(item, list | tuple) for item in items):
        return False
    inner = [value for item in items for value in item]
    return bool(inner) and (all(isinstance(value, np.ndarray) for value in inner) or _holds_arrays(inner))


def unpack_sequences(rows: Array, lod: Iterable[Iterable[int]]) -> list[Any]:
    """The inverse of `pack_sequences`. The sequences are views of `rows`."""
    parts: Any = np.asarray(rows)
    levels = checked_lod("rows", lod, parts.shape)
    if not levels:
        raise InputError("unpack_sequences needs a LoD of at least one level, such as [[0, 3, 7]].")
    for level in reversed(levels):
        parts = [parts[start:end] for start, end in pairwise(level)]
    return list(parts)
