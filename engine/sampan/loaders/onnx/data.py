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
from .proto import AttributeProto, Dimension, SparseTensorProto, TensorProto, TensorType, TypeProto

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


def read_tensor(tensor: TensorProto, beside: Opener) -> Array:
    shape, dtype = tensor.dims, element_type(tensor.data_type)
    try:
        elements = _elements(tensor, dtype, beside)
        if min(shape, default=0) < 0 or elements.size != math.prod(shape):
            raise ValueError(f"it has {elements.size} elements")
        return elements.reshape(shape)
    except ValueError as error:
        raise ModelError(printable(f"The tensor '{tensor.name}' of shape {shape} is damaged: {error}.")) from None


def _elements(tensor: TensorProto, dtype: DType, beside: Opener) -> Array:
    if dtype == STRING:
        return np.array(tensor.string_data, STRING)
    bits, count = bit_width(dtype), math.prod(tensor.dims)
    external = tensor.data_location == tensor.EXTERNAL
    if external or tensor.has("raw_data"):
        data = _external_bytes(tensor, -(-count * bits // 8), beside) if external else tensor.raw_data
        return np.frombuffer(data, dtype) if bits >= 8 else _unpacked(np.frombuffer(data, np.uint8), dtype, count)
    if bits in (2, 4):
        return _unpacked(np.array(tensor.int32_data, np.int64).astype(np.uint8), dtype, count)
    if dtype.char in "fF":
        return tensor.float_data.view(dtype)
    if dtype.char in "dD":
        return tensor.double_data.view(dtype)
    field = "int64_data" if dtype == np.int64 else "uint64_data" if dtype in (np.uint32, np.uint64) else "int32_data"
    return np.array(getattr(tensor, field), np.int64).astype(f"u{dtype.itemsize}").view(dtype)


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


def _external_bytes(tensor: TensorProto, size: int, beside: Opener) -> memoryview:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    data, start = beside(entries.get("location", "")), int(entries.get("offset", 0))
    length = int(entries.get("length") or 0) or size  # some exporters write 0 for "as the shape says"
    if not 0 <= start <= start + length <= len(data):
        raise ValueError(f"bytes {start} to {start + length} are not in '{entries['location']}', which has {len(data)}")
    return data[start : start + length]


def read_sparse_tensor(sparse: SparseTensorProto, beside: Opener) -> Array:
    values, indices = read_tensor(sparse.values, beside), read_tensor(sparse.indices, beside)
    check_sparse(shape := sparse.dims, values.dtype)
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


def read_shape(kind: TensorType) -> tuple[int | str | None, ...] | None:
    return tuple(map(_declared_size, kind.shape.dim)) if kind.has("shape") else None


def _declared_size(size: Dimension) -> int | str | None:
    return size.dim_value if size.has("dim_value") and size.dim_value >= 0 else size.dim_param or None


def read_type(kind: TypeProto, depth: int = 0) -> DType:
    if depth > MOST_NESTING:
        raise Unsupported(f"whose type nests more than {MOST_NESTING} deep")
    if kind.has("sequence_type"):
        return container_of("sequence", read_type(kind.sequence_type.elem_type, depth + 1))
    if kind.has("optional_type"):
        return container_of("optional", read_type(kind.optional_type.elem_type, depth + 1))
    if kind.has("map_type"):
        return container_of("map", read_type(kind.map_type.value_type, depth + 1))
    if not kind.has("tensor_type"):
        raise Unsupported("that is no dense tensor, sequence, map or optional")
    return element_type(kind.tensor_type.elem_type)


def read_attribute(attribute: AttributeProto, beside: Opener) -> Any:
    """Graphs and types stay messages."""
    fields, kind = attribute.FIELD_OF_TYPE, attribute.type
    field = fields.get(kind) if kind else next(filter(attribute.has, fields.values()), "ints")
    if field is None:
        raise OperandError(f"the attribute '{attribute.name}' has the unknown type {kind}")
    match field:
        case "t":
            return read_tensor(attribute.t, beside)
        case "tensors":
            return tuple(read_tensor(tensor, beside) for tensor in attribute.tensors)
        case "sparse_tensor":
            return read_sparse_tensor(attribute.sparse_tensor, beside)
        case "floats":
            return tuple(attribute.floats.tolist())
        case "ints" | "strings":
            return tuple(getattr(attribute, field))
    return getattr(attribute, field)
