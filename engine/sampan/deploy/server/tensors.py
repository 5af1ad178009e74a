"""Tensors as the Open Inference Protocol writes them: as JSON values, or as bytes after the JSON."""

import math
import reprlib
import sys
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from ...errors import InputError
from ...graph.dtypes import BOOL, STRING, Array, DType, kind_of, plain_array
from ...graph.graph import TensorInfo
from ...graph.shapes import show
from .json_reader import MOST_VALUES, LongArray, TooLarge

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


def from_json(data: Sequence[Any] | LongArray, shape: Sequence[int], dtype: DType) -> Array:
    """`data` is flat, or nested as the shape is."""
    count = _count(shape, dtype)
    if isinstance(data, LongArray):
        if len(data.shape) > 1 and data.shape != list(shape[: shape.index(0) + 1] if 0 in shape else shape):
            raise InputError(f"nested data must have the shape {show(shape)}")
        given = math.prod(data.shape)
    else:
        data = _flattened(data, shape) if data and type(data[0]) is list else data
        given = len(data)
    if given != count:
        raise InputError(f"the shape {show(shape)} needs {count} values, but there are {given}")
    if not isinstance(data, LongArray):
        return _converted(data, dtype).reshape(shape)
    array, end = np.empty(count, dtype), 0
    for values in data.pieces():
        array[end : end + len(values)] = _converted(values, dtype)
        end += len(values)
    return array.reshape(shape)


def from_untyped_json(data: LongArray, prefer_floats: bool) -> Array:
    """With the type that NumPy would give its list."""
    for signs, dtype in (b'"', STRING), (b"rs", BOOL), (b".eEIN", np.dtype(float)):  # as in true, false and NaN
        if data.holds(signs):
            return from_json(data, data.shape, dtype)
    return from_json(data, data.shape, np.dtype(float if prefer_floats else np.int64))


def _converted(values: Sequence[Any], dtype: DType) -> Array:
    kind = kind_of(dtype)
    if not set(map(type, values)) <= _JSON_TYPES[kind]:
        for value in values:
            if type(value) not in _JSON_TYPES[kind] and not (kind == "f" and value in _NOT_FINITE):
                shown = reprlib.repr(value)
                raise InputError(f"{datatype_of(dtype)} data must be {_JSON_NAMES[kind]}, but holds {shown:.40}")
    try:
        with np.errstate(over="raise"):
            given = np.array(values, float if kind == "f" else dtype)
            converted = given.astype(dtype, copy=False)
        if kind == "f" and (np.isinf(converted) != np.isinf(given)).any():  # bfloat16 overflows without a flag
            raise OverflowError
        return converted
    except (OverflowError, FloatingPointError):
        raise InputError(f"a value is out of the range of {datatype_of(dtype)}") from None


def from_binary(data: memoryview, shape: Sequence[int], dtype: DType) -> Array:
    count = _count(shape, dtype)
    if dtype == STRING:
        return np.array(_texts(data, count), STRING).reshape(shape)
    if len(data) != count * dtype.itemsize:
        wanted = f"{datatype_of(dtype)} {show(shape)} takes {count * dtype.itemsize} bytes"
        raise InputError(f"{wanted}, but binary_data_size is {len(data)}")
    if dtype == BOOL and np.frombuffer(data, np.uint8).max(initial=0) > 1:
        raise InputError("each byte of BOOL data must be 0 or 1")
    return plain_array(np.frombuffer(data, dtype), dtype).reshape(shape)


def binary_pieces(array: Array) -> Iterator[bytes | memoryview]:
    if array.dtype != STRING:
        yield array.ravel().view(np.uint8).data
    else:
        yield from (len(text).to_bytes(_LENGTH_BYTES, "little") + text for text in map(str.encode, array.flat))


def binary_size(array: Array) -> int:
    return sum(map(len, binary_pieces(array))) if array.dtype == STRING else array.nbytes


def _count(shape: Sequence[int], dtype: DType) -> int:
    # NumPy refuses even an empty array if its other sizes overflow.
    if math.prod(filter(None, shape)) > sys.maxsize // 8:
        raise InputError(f"the shape {show(shape)} is too large")
    if (count := math.prod(shape)) > MOST_VALUES and dtype == STRING:  # each is a Python object
        raise TooLarge(f"a tensor may hold {MOST_VALUES:,} strings, but the shape {show(shape)} has more")
    return count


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


def from_raw(body: memoryview, info: TensorInfo) -> Array:
    """A body without JSON: one text, or numbers that fill the one open axis. An open batch before that axis is 1."""
    shape = [-1] if info.shape is None else [size if type(size) is int else -1 for size in info.shape]
    if info.dtype == STRING:
        prefixed = len(body).to_bytes(_LENGTH_BYTES, "little") + body
        return from_binary(memoryview(prefixed), list(map(abs, shape)), STRING)
    if shape.count(-1) > 1:
        shape[0] = abs(shape[0])
    if shape.count(-1) > 1:
        raise InputError(f"without JSON, the body's length cannot tell several open sizes of {info.describe()}")
    count = len(body) // max(abs(math.prod(shape)) * info.dtype.itemsize, 1)
    return from_binary(body, [count if size < 0 else size for size in shape], info.dtype)
