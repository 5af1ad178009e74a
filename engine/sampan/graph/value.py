"""A tensor as the planner sees it: a strided view of a buffer whose contents may not exist yet."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import OperandError
from .dtypes import STRING, Array, DType, plain_array
from .lod import Lod
from .shapes import Order, Shape, dense_strides, replace
from .tracing import Traced, identical, lift, peek, pin


class Buffer:
    """Memory: the arena's, the caller's, or `content`, which is an array or a traced one."""

    __slots__ = ("content", "size")

    def __init__(self, size: int, content: Array | None = None) -> None:
        self.size, self.content = size, content


class Packed:
    """A constant that exists only in the forms that its operator's kernels read.

    `format` is the weight format of its panels.
    `source` is set if it still lies in its mapped file, and each form is packed from there once a run calls for it.
    `shared` has room for such forms that forked processes see too, each with a flag that says whether it is filled.
    """

    __slots__ = ("dtype", "format", "forms", "shape", "shared", "source")

    def __init__(self, shape: Shape, dtype: DType, forms: dict[Any, Value], weight_format: Any) -> None:
        self.shape, self.dtype, self.forms, self.format = shape, dtype, forms, weight_format
        self.source: Array | None = None
        self.shared: dict[Any, tuple[Value, Array]] = {}


class Value:
    """Strides and the offset count elements.

    `known` holds the elements where planning knows them. If some are traced, it is an array of objects.
    """

    __slots__ = ("buffer", "dtype", "known", "lod", "offset", "packed", "shape", "strides")

    def __init__(
        self, shape: Shape, dtype: DType, buffer: Buffer | None = None, strides: Shape = (), offset: int = 0
    ) -> None:
        self.shape, self.dtype, self.buffer, self.strides, self.offset = shape, dtype, buffer, strides, offset
        self.lod: Lod = ()
        self.known: Array | None = None
        self.packed: Packed | None = None

    @staticmethod
    def dense(shape: Shape, dtype: DType, order: Order | None = None) -> Value:
        """A view of all of a new buffer."""
        return Value(shape, dtype, Buffer(math.prod(shape) * dtype.itemsize), dense_strides(shape, order))

    @staticmethod
    def of(constant: Array | Packed) -> Value:
        value = Value(constant.shape, constant.dtype)
        if isinstance(constant, Packed):
            value.packed = constant
        else:
            value.known, value.buffer = constant, Buffer(constant.nbytes, constant)
            value.strides = tuple([stride // (constant.itemsize or 1) for stride in constant.strides])
        return value

    @staticmethod
    def of_elements(elements: Array, dtype: DType) -> Value:
        """A known value from an array whose elements may be traced."""
        if elements.dtype != object or dtype == STRING or not any(isinstance(e, Traced) for e in elements.ravel()):
            return Value.of(plain_array(elements, dtype))
        value = Value.dense(elements.shape, dtype)
        value.known = elements
        return value

    @staticmethod
    def of_table(table: Array) -> Value:
        """A contiguous array from `lift`, for a kernel to read."""
        array = peek(table)
        return Value((lift(len, table),), array.dtype, Buffer(array.nbytes, table), (1,))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def has_traced_elements(self) -> bool:
        return self.known is not None and self.known.dtype != self.dtype

    @property
    def elements(self) -> Array:
        if self.known is None:
            raise OperandError("a size depends on values that are not known yet")
        return self.known

    @property
    def memory(self) -> Array:
        """The whole buffer of a constant."""
        assert self.buffer and self.buffer.content is not None
        return self.buffer.content

    @property
    def ints(self) -> list[int]:
        """The known elements, which may be traced."""
        if self.dtype.kind not in "iu":
            raise OperandError(f"sizes and axes must be integers, not {self.dtype}")
        return list(self.elements.ravel().tolist())

    @property
    def numbers(self) -> list[Any]:
        """The known elements, pinned to their current values."""
        return [pin(element) for element in self.elements.ravel().tolist()]

    def as_array(self) -> Array:
        """The known elements as an operand for `lift`."""
        if not self.has_traced_elements:
            return self.elements
        return lift(assemble, self.elements.shape, self.dtype, *self.elements.ravel())

    def with_lod(self, lod: Lod) -> Value:
        if not lod and not self.lod:
            return self
        value = Value(self.shape, self.dtype, self.buffer, self.strides, self.offset)
        value.lod, value.known, value.packed = lod, self.known, self.packed
        return value

    def storage(self) -> Buffer | None:
        """The buffer. Traced elements are put into one only when something reads it."""
        if self.buffer and self.buffer.content is None and self.known is not None:
            self.buffer.content = self.as_array()
        return self.buffer

    def view(self, shape: Shape, strides: Shape, offset: int = 0) -> Value:
        return Value(shape, self.dtype, self.storage(), strides, self.offset + offset)

    def transposed(self, axes: Sequence[int]) -> Value:
        return self.view(tuple([self.shape[a] for a in axes]), tuple([self.strides[a] for a in axes]))

    def sliced(self, axis: int, start: int, count: int, step: int = 1) -> Value:
        stride = self.strides[axis]
        return self.view(replace(self.shape, axis, count), replace(self.strides, axis, stride * step), start * stride)

    def expanded(self, shape: Shape) -> Value:
        """Broadcast to a shape that it is known to fit."""
        added = len(shape) - self.rank
        kept = zip(self.shape, self.strides, shape[added:], strict=True)
        strides = [0 if identical(size, 1) or size != wanted else stride for size, stride, wanted in kept]
        return self.view(shape, (*[0] * added, *strides))

    @property
    def order(self) -> Order:
        """The order that the axes lie in now. Any order is valid for a new value, so this leaves no guard."""
        return tuple(sorted(range(self.rank), key=lambda axis: -abs(peek(self.strides[axis]))))

    def is_dense(self, order: Order | None = None) -> bool:
        # Inner axes first: beyond one that is not dense, strides agree only by chance, which a guard would record.
        wanted = zip(self.shape[::-1], self.strides[::-1], dense_strides(self.shape, order)[::-1], strict=True)
        return all(identical(size, 1) or stride == dense or size == 1 for size, stride, dense in wanted)

    def fills_buffer(self) -> bool:
        """Whether it covers all of a buffer that steps write."""
        if self.buffer is None or self.buffer.content is not None or self.known is not None:
            return False
        return self.offset == 0 and self.size * self.dtype.itemsize == self.buffer.size


def assemble(shape: Shape, dtype: DType, *elements: Any) -> Array:
    """NumPy would take integers on both sides of 2**63 for floats."""
    return np.array(elements, dtype if dtype == np.uint64 else None).astype(dtype).reshape(shape)
