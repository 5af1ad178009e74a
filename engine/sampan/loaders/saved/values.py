"""Reads the values of the JSON, and takes none of them on trust."""

import math
from typing import Any

import numpy as np

from ...errors import OperandError
from ...graph.dtypes import STRING, Array, DType, container_of, narrow_type
from ...graph.graph import TensorInfo, UsualSize
from ...graph.limits import check_shape
from ...graph.shapes import Shape, show
from ..documents import at, refusal, typed
from .container import ALIGNMENT

MOST_NESTING = 40  # of graphs and of container types

_PLAIN_TYPES = """bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64 complex64 complex128"""
_DTYPES = {name: np.dtype(name) for name in _PLAIN_TYPES.split()} | {"string": STRING}
_NARROW_TYPES = """bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu float6_e2m3fn
    float6_e3m2fn float4_e2m1fn int4 uint4 int2 uint2""".split()
_RANGES = {"int": range(-1 << 63, 1 << 63), "count": range(1 << 63)}


def texts(values: Any) -> tuple[str, ...]:
    if type(values) is not list or not set(map(type, values)) <= {str}:
        raise refusal(values, "a list of texts")
    return tuple(values)


def integer(value: Any, kind: str) -> int:
    if type(value) is not int or value not in _RANGES[kind]:
        raise refusal(value, f"a whole number from {_RANGES[kind].start} to {_RANGES[kind].stop - 1}")
    return value


def real(value: Any) -> float:
    if type(value) not in (float, int) and value not in ("inf", "-inf", "nan"):
        raise refusal(value, "a number")
    return float(value if type(value) is not int else integer(value, "int"))


def dtype_named(name: Any) -> DType:
    if typed(name, str) in _DTYPES:
        return _DTYPES[name]
    if name in _NARROW_TYPES:
        return narrow_type(name)
    container, _, content = name.partition("(")
    if container not in ("sequence", "optional", "map") or content[-1:] != ")" or name.count("(") > MOST_NESTING:
        raise refusal(name, "a dtype")
    return container_of(container, dtype_named(content[:-1]))


def tensor_info(stored: Any) -> TensorInfo:
    sizes = at(stored, "shape")
    shape = None if sizes is None else tuple(map(_declared_size, typed(sizes, list)))
    return TensorInfo(typed(at(stored, "name"), str), dtype_named(at(stored, "dtype")), shape)


def _declared_size(size: Any) -> int | str | None:
    if size is None or type(size) is str:
        return size
    return UsualSize(integer(at(size, "usual"), "count")) if type(size) is dict else integer(size, "count")


def shape_of(stored: Any) -> Shape:
    shape = tuple([integer(size, "count") for size in typed(at(stored, "shape"), list)])
    check_shape(shape)
    return shape


def array_of(stored: Any, weights: Array, dtype: DType | None = None) -> Array:
    """A view of the weights, or an array of strings."""
    shape, dtype = shape_of(stored), dtype_named(at(stored, "dtype")) if dtype is None else dtype
    if dtype == STRING:
        if len(strings := texts(at(stored, "strings"))) != math.prod(shape):
            raise OperandError(f"{len(strings)} strings do not fill the shape {show(shape)}")
        return np.array(strings, STRING).reshape(shape)
    start, size = integer(at(stored, "offset"), "count"), math.prod(shape) * dtype.itemsize
    if dtype.names or start % ALIGNMENT or start + size > len(weights):
        raise OperandError(f"an array of {size:,} bytes cannot lie at {start:,} in weights of {len(weights):,} bytes")
    return np.ndarray(shape, dtype, weights, start)


def panels_of(stored: Any, weights: Array, dtype: DType) -> list[Array]:
    if math.prod(size or 1 for size in shape_of(stored)) > max(2 * len(weights), 1 << 16):
        raise OperandError("a packed array is larger than the file")
    return [array_of(part, weights, dtype) for part in typed(at(stored, "panels"), list)]
