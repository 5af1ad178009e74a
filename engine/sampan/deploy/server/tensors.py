"""Tensors as the Open Inference Protocol writes them: as JSON values, or as bytes after the JSON."""

import math
import sys
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from ...errors import InputError
from ...graph.dtypes import BOOL, STRING, Array, DType, kind_of, plain_array
from ...graph.shapes import show

_DATATYPES = {
    "bool": "BOOL",
    "object": "BYTES",
    "bfloat16": "BF16",
    **{f"float{bits}": f"FP{bits}" for bits in (16, 32, 64)},
    **{name: name.upper() for bits in (8, 16, 32, 64) for name in (f"int{bits}", f"uint{bits}")},
}
_JSON_TYPES: dict[str, set[type]] = {"b": {bool}, "i": {int}, "u": {int}, "f": {int, float}, "O": {str}}
_JSON_NAMES = {"b": "true or false", "i": "integers", "u": "integers", "f": "numbers", "O": "strings"}
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")  # JSON has no such numbers, so they may come as strings
_LENGTH_BYTES = 4  # before each element of a binary BYTES tensor


def datatype_of(dtype: DType) -> str | None:
    """None for what the protocol cannot carry, such as a sequence."""
    return _DATATYPES.get(dtype.name)


def from_json(data: Sequence[Any], shape: Sequence[int], dtype: DType) -> Array:
    """`data` is flat, or nested as the shape is."""
    count, kind = _count(shape), kind_of(dtype)
    if data and type(data[0]) is list:
        data = _flattened(data, shape)
    if len(data) != count:
        raise InputError(f"the shape {show(shape)} needs {count} values, but there are {len(data)}")
    if not set(map(type, data)) <= _JSON_TYPES[kind]:
        for value in data:
            if type(value) not in _JSON_TYPES[kind] and not (kind == "f" and value in _NOT_FINITE):
                raise InputError(f"{datatype_of(dtype)} data must be {_JSON_NAMES[kind]}, but holds {value!r:.40}")
    try:
        with np.errstate(over="raise"):
            return np.array(data, float if kind == "f" else dtype).astype(dtype, copy=False).reshape(shape)
    except (OverflowError, FloatingPointError):
        raise InputError(f"a value is out of the range of {datatype_of(dtype)}") from None


def from_binary(data: memoryview, shape: Sequence[int], dtype: DType) -> Array:
    count = _count(shape)
    if dtype == STRING:
        return np.array(_texts(data, count), STRING).reshape(shape)
    if len(data) != count * dtype.itemsize:
        wanted = f"{datatype_of(dtype)} {show(shape)} takes {count * dtype.itemsize} bytes"
        raise InputError(f"{wanted}, but binary_data_size is {len(data)}")
    if dtype == BOOL and np.frombuffer(data, np.uint8).max(initial=0) > 1:
        raise InputError("each byte of BOOL data must be 0 or 1")
    return plain_array(np.frombuffer(data, dtype), dtype).reshape(shape)


def to_binary(array: Array) -> bytes:
    if array.dtype != STRING:
        return array.tobytes()
    return b"".join(len(text).to_bytes(_LENGTH_BYTES, "little") + text for text in map(str.encode, array.flat))


def _count(shape: Sequence[int]) -> int:
    # NumPy refuses even an empty array if its other sizes overflow.
    if math.prod(filter(None, shape)) > sys.maxsize // 8:
        raise InputError(f"the shape {show(shape)} is too large")
    return math.prod(shape)


def _flattened(data: Sequence[Any], shape: Sequence[int]) -> Sequence[Any]:
    values: Sequence[Any] = [data]
    for size in shape:
        if not all(type(value) is list and len(value) == size for value in values):
            raise InputError(f"nested data must have the shape {show(shape)}")
        values = list(chain.from_iterable(values))
    return values


def _texts(data: memoryview, count: int) -> list[str]:
    texts: list[str] = []
    end = 0
    while len(texts) < count:
        start = end + _LENGTH_BYTES
        end = start + int.from_bytes(data[end:start], "little")
        if end > len(data):
            raise InputError(f"BYTES element {len(texts)} runs past binary_data_size, which is {len(data)}")
        try:
            texts.append(str(data[start:end], "utf-8"))
        except UnicodeDecodeError:
            raise InputError(f"BYTES element {len(texts)} must be UTF-8 text") from None
    if end != len(data):
        raise InputError(f"{count} BYTES elements take {end} bytes, but binary_data_size is {len(data)}")
    return texts
