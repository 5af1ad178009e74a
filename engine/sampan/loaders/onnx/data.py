"""ONNX's tensors, types and attributes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...errors import ModelError, OperandError, printable
from ...graph.dtypes import STRING, Array, DType, bit_width, container_of, narrow_type
from ...graph.limits import MOST_NESTING, check_sparse
from ...graph.shapes import show
from ..builder import Unsupported
from ..protobuf import Message

Opener = Callable[[str], memoryview]

_DTYPES = dict(
    zip(
        (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15),
        map(np.dtype, "f4 u1 i1 u2 i2 i4 i8 O ? f2 f8 u4 u8 c8 c16".split()),
        strict=True,
    )
)
_NARROW = dict(
    enumerate(
        """bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz uint4 int4 float4_e2m1fn float8_e8m0fnu
        uint2 int2 float6_e2m3fn float6_e3m2fn""".split(),
        16,
    )
)


def element_type(code: int) -> DType:
    if code in _NARROW:
        return narrow_type(_NARROW[code])
    if code not in _DTYPES:
        raise Unsupported(f"with element type {code}")
    return _DTYPES[code]


def type_code(dtype: DType) -> int:
    names = {code: known.name for code, known in _DTYPES.items()} | _NARROW
    return next(code for code, name in names.items() if name == dtype.name)


def read_tensor(tensor: Message, beside: Opener) -> Array:
    shape, dtype = tensor.integers(1), element_type(tensor.integer(2))
    try:
        elements = _elements(tensor, dtype, beside)
        if min(shape, default=0) < 0 or elements.size != math.prod(shape):
            raise ValueError(f"it has {elements.size} elements")
        return elements.reshape(shape)
    except ValueError as error:
        raise ModelError(printable(f"The tensor '{tensor.text(8)}' of shape {shape} is damaged: {error}.")) from None


def _elements(tensor: Message, dtype: DType, beside: Opener) -> Array:
    if dtype == STRING:
        return np.array(tensor.texts(6), STRING)
    bits, count = bit_width(dtype), math.prod(tensor.integers(1))
    if tensor.integer(14) == 1 or 9 in tensor:
        data = (
            _external_bytes(tensor, -(-count * bits // 8), beside) if tensor.integer(14) == 1 else tensor.chunks(9)[-1]
        )
        return np.frombuffer(data, dtype) if bits >= 8 else _unpacked(np.frombuffer(data, np.uint8), dtype, count)
    if bits in (2, 4):
        return _unpacked(np.array(tensor.integers(5), np.int64).astype(np.uint8), dtype, count)
    if dtype.char in "fF":
        return tensor.reals(4).view(dtype)
    if dtype.char in "dD":
        return tensor.reals(10, "<f8").view(dtype)
    field = 7 if dtype == np.int64 else 11 if dtype in (np.uint32, np.uint64) else 5
    return np.array(tensor.integers(field), np.int64).astype(f"u{dtype.itemsize}").view(dtype)


def _unpacked(data: Array, dtype: DType, count: int) -> Array:
    """Elements of less than a byte, which follow each other from the lowest bit up."""
    bits = bit_width(dtype)
    if len(data) != -(-count * bits // 8):
        raise ValueError(f"it has {len(data)} bytes")
    if 8 % bits:
        stream = np.unpackbits(data, count=count * bits, bitorder="little").reshape(count, bits)
        return np.packbits(stream, axis=1, bitorder="little").ravel().view(dtype)
    parts = [data >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)]
    return np.stack(parts, axis=1).ravel()[:count].view(dtype)


def _external_bytes(tensor: Message, size: int, beside: Opener) -> memoryview:
    entries = {entry.text(1): entry.text(2) for entry in tensor.messages(13)}
    data, start = beside(entries.get("location", "")), int(entries.get("offset", 0))
    length = int(entries.get("length", size))
    if not 0 <= start <= start + length <= len(data):
        raise ValueError(f"bytes {start} to {start + length} are not in '{entries['location']}', which has {len(data)}")
    return data[start : start + length]


def read_sparse_tensor(sparse: Message, beside: Opener) -> Array:
    values, indices = (read_tensor(sparse.message(field), beside) for field in (1, 2))
    check_sparse(shape := sparse.integers(3), values.dtype)
    limits = (math.prod(shape),) if indices.ndim == 1 else shape
    fits = (
        values.ndim == 1 and indices.shape in (values.shape, (*values.shape, len(shape))) and indices.dtype.kind == "i"
    )
    if not fits or not shape or ((indices < 0) | (indices >= limits)).any():
        raise OperandError(f"its indices do not suit its values and the shape {show(shape)}")
    dense = np.full(shape, "", STRING) if values.dtype == STRING else np.zeros(shape, values.dtype)
    if indices.ndim == 1:
        dense.reshape(-1)[indices] = values
    else:
        dense[tuple(indices.T)] = values
    return dense


def read_shape(tensor_type: Message) -> tuple[int | str | None, ...] | None:
    if 2 not in tensor_type:
        return None
    sizes = tensor_type.message(2).messages(1)
    return tuple(size.integer(1) if size.integer(1, -1) >= 0 else size.text(2).strip("?") or None for size in sizes)


def read_type(kind: Message, depth: int = 0) -> DType:
    if depth > MOST_NESTING:
        raise Unsupported(f"whose type nests more than {MOST_NESTING} deep")
    for field, container in ((4, "sequence"), (9, "optional")):
        if field in kind:
            return container_of(container, read_type(kind.message(field).message(1), depth + 1))
    if 5 in kind:
        return container_of("map", read_type(kind.message(5).message(2), depth + 1))
    if 1 not in kind:
        raise Unsupported("that is no dense tensor, sequence, map or optional")
    return element_type(kind.message(1).integer(1))


# By AttributeProto's type number: the field that holds the value, and how to read it.
_ATTRIBUTES: dict[int, tuple[int, Callable[[Message, Opener], Any]]] = {
    1: (2, lambda a, _: a.real(2)),
    2: (3, lambda a, _: a.integer(3)),
    3: (4, lambda a, _: a.text(4)),
    4: (5, lambda a, beside: read_tensor(a.message(5), beside)),
    5: (6, lambda a, _: a.message(6)),
    6: (7, lambda a, _: tuple(a.reals(7).tolist())),
    7: (8, lambda a, _: tuple(a.integers(8))),
    8: (9, lambda a, _: tuple(a.texts(9))),
    9: (10, lambda a, beside: tuple(read_tensor(tensor, beside) for tensor in a.messages(10))),
    11: (22, lambda a, beside: read_sparse_tensor(a.message(22), beside)),
    13: (14, lambda a, _: a.message(14)),
}


def read_attribute(attribute: Message, beside: Opener) -> Any:
    """Graphs and types stay messages."""
    kind = attribute.integer(20) or next((kind for kind, (field, _) in _ATTRIBUTES.items() if field in attribute), 7)
    if kind not in _ATTRIBUTES:
        raise OperandError(f"the attribute '{attribute.text(1)}' has the unknown type {kind}")
    return _ATTRIBUTES[kind][1](attribute, beside)
