"""Mutations of numbers, texts, bytes, tensors and trees of them."""

import math
import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

EDGES = [sign * ((1 << bits) + step) for bits in (8, 16, 24, 31, 32, 40, 62) for step in (-1, 0) for sign in (1, 1, -1)]
EDGES += [(1 << 63) - 1, -(1 << 63)] * 3
REALS = [0.0, -0.0, 0.5, 1.0, -1.0, 2.5, 1e-6, 1e-42, 1e4, 1e9, -1e9, 3e38, math.inf, -math.inf, math.nan, math.nan]
SIZES = [0, 1, 1, 2, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 48, 65, 130]
TEXTS = ["", "\x1b[2J\x07", "../outside", "/", ".", "a\0b", "é\u202e", "{0}%s", "x" * 300]
DTYPES = [np.dtype(name) for name in "f2 f4 f4 f8 ? i1 u1 i2 u2 i4 u4 i8 i8 u8".split()]
MOST_ELEMENTS = 1 << 17

Tensors = dict[str, Any]


def integer(rng: random.Random, old: int = 0) -> int:
    near = max(-(1 << 63), min(old + rng.choice([-2, -1, 1, 2]), (1 << 63) - 1))
    return rng.choice([near, rng.randint(-4, 4), rng.choice(SIZES), rng.choice(EDGES)])


def scalar(rng: random.Random, old: Any, words: Sequence[str] = ()) -> Any:
    if isinstance(old, bool):
        return not old
    if isinstance(old, int):
        return integer(rng, old)
    if isinstance(old, float):
        return rng.choice([rng.choice(REALS), rng.choice(REALS), old * rng.uniform(-1, 4), float(integer(rng))])
    text = rng.choice(words if words and rng.random() < 0.8 else TEXTS)
    return text.encode() if isinstance(old, bytes) else text


def damaged(rng: random.Random, content: bytes) -> bytes:
    data = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, source, length = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1), rng.choice([1, 2, 4, 8, 40])
        word = integer(rng).to_bytes(8, "little", signed=True)[:length]
        start, end, replacement = rng.choice(
            [(at, at + 1, rng.randbytes(1))] * 3
            + [(at, at + len(word), word)] * 3
            + [(at, at + length, b""), (at, at, data[source : source + length]), (at, len(data), b"")]
        )
        data[start:end] = replacement
    return bytes(data)


def places(tree: Any) -> Iterator[tuple[Any, Any]]:
    """Each container of a tree of lists and dicts, with each of its keys."""
    for key in tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ():
        yield tree, key
        yield from places(tree[key])


def change_tree(rng: random.Random, tree: Any, words: Sequence[str] = ()) -> None:
    """Mostly changes a number or a text; else drops, repeats or replaces a branch."""
    found = list(places(tree))
    leaves = [(parent, key) for parent, key in found if isinstance(parent[key], int | float | str | bytes)]
    if leaves and rng.random() < 0.7:
        parent, key = rng.choice(leaves)
        parent[key] = scalar(rng, parent[key], words)
    elif found:
        (parent, key), way = rng.choice(found), rng.randrange(3)
        if way == 0:
            del parent[key]
        elif way == 1 and isinstance(parent, list):
            parent.insert(key, parent[key])
        else:
            parent[key] = rng.choice([None, [], {}, integer(rng), rng.choice(REALS), rng.choice(TEXTS)])


def resized(array: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    if math.prod(filter(None, shape)) > MOST_ELEMENTS:
        return array
    return np.resize(array if array.size else np.full(1, "" if array.dtype.kind in "OU" else 0, array.dtype), shape)


def _converted(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.zeros(array.shape, dtype) if array.dtype.kind in "OUSc" else array.astype(float).astype(dtype)


def _with_new_values(rng: random.Random, array: np.ndarray) -> np.ndarray:
    flat = array.flatten()
    for _ in range(rng.choice([1, 1, 2, 4]) if flat.size else 0):
        at = rng.randrange(flat.size) if rng.random() < 0.85 else slice(None)
        kind = array.dtype.kind
        old = "" if kind in "OU" else int(flat[0]) % (1 << 62) if kind in "iub" else 1.0
        with np.errstate(all="ignore"):
            flat[at] = np.array(scalar(rng, old)).astype(array.dtype)[()]
    return flat.reshape(array.shape)


def _with_new_shape(rng: random.Random, array: np.ndarray) -> np.ndarray:
    shape, at = list(array.shape), rng.randrange(array.ndim + 1)
    same = rng.choice(shape or [1])
    size = rng.choice([rng.choice(SIZES), same + 1, max(same - 1, 0), 0, 1])
    start, end, sizes = rng.choice([(at - 1, at, [size])] * 5 + [(at, at, [size]), (at, at, [1] * 7), (at - 1, at, [])])
    shape[max(start, 0) : end] = sizes
    return resized(array, shape)


def arrays_in(tensors: Tensors) -> list[str]:
    return [name for name, value in tensors.items() if isinstance(value, np.ndarray)]


def substitute_size(rng: random.Random, tensors: Tensors) -> None:
    """Changes one size wherever it stands, which mostly keeps a model valid."""
    names = arrays_in(tensors)
    old, new = rng.choice([size for name in names for size in tensors[name].shape] or [0]), rng.choice(SIZES)
    lists_too = rng.random() < 0.5
    for name in names:
        array = tensors[name]
        if array.dtype == np.int64 and array.ndim < 2 and array.size <= 8:  # it is likely a shape, or axes
            tensors[name] = np.where(array == old, new, array) if lists_too else array
        elif old in array.shape:
            tensors[name] = resized(array, [new if size == old else size for size in array.shape])


def change_tensors(rng: random.Random, tensors: Tensors) -> None:
    if not (names := arrays_in(tensors)):
        return
    name, way = rng.choice(names), rng.randrange(10)
    if way < 3:
        substitute_size(rng, tensors)
    elif way < 6:
        name = min(name, rng.choice(names), key=lambda name: tensors[name].size)  # small ones steer an operator
        tensors[name] = _with_new_values(rng, tensors[name])
    elif way < 8:
        tensors[name] = _with_new_shape(rng, tensors[name])
    else:
        old, new = tensors[name].dtype, rng.choice(DTYPES)
        for other in [other for other in names if tensors[other].dtype == old] if way == 8 else [name]:
            tensors[other] = _converted(tensors[other], new)


def fitted_lods(rng: random.Random, feeds: Tensors, lods: dict[str, Any]) -> dict[str, Any]:
    """LoDs that end at the rows of changed tensors. Those that were equal mostly stay so."""
    fitted, recut, shared = {}, rng.random() < 0.3, rng.random()
    for name, lod in lods.items():
        if not lod or not np.ndim(feeds.get(name)) or rng.random() < 0.02:
            continue
        own, count, levels = random.Random(shared if rng.random() < 0.9 else rng.random()), len(feeds[name]), []
        for level in reversed(lod):
            if recut or level[-1] != count:
                inner = own.choice([len(level) - 2] * 3 + [0, 1, 5])
                level = [0, *sorted(own.randint(0, count) for _ in range(inner)), count]
            levels, count = [level, *levels], len(level) - 1
        fitted[name] = levels
    return fitted


def runs_of(rng: random.Random, feeds: Tensors, lods: dict[str, Any]) -> list[tuple[Tensors, dict[str, Any]]]:
    """A second run with other feeds replays the first one's trace, and a repeated one starts the tuner."""
    later = dict(feeds)
    change_tensors(rng, later)
    runs = [(given, fitted_lods(rng, given, lods)) for given in (feeds, later)]
    return runs + runs[:1] * rng.choice([0, 0, 0, 2])
