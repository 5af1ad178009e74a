"""Matrix products."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from ...errors import OperandError
from ...graph.dtypes import FLOAT32, Array, DType
from ...graph.limits import check_steps
from ...graph.shapes import Shape, broadcast, show
from ...graph.tracing import identical, peek
from ...graph.value import Value
from ..base import Operator, OpGraph, require
from ..flow import Flow, from_end
from ..steps import Steps
from .formats import INT8, WeightFormat
from .product import Product


def matmul_shape(a: Shape, b: Shape) -> Shape:
    if not a or not b or a[-1] != b[-2 if len(b) > 1 else 0]:
        raise OperandError(f"{show(a)} cannot be multiplied by {show(b)}")
    return broadcast(a[:-2], b[:-2]) + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


def pack_matrix(steps: Steps, weight_format: WeightFormat, weights: Value, scale: Array | None = None) -> Value:
    columns_first = weights.transposed((1, 0))
    return weight_format.pack(steps, columns_first.expanded((1, *columns_first.shape)), scale)


class Linear(Product):
    """Rows times one matrix of weights."""

    def product_shape(self, data: Value, weights: Value) -> Shape:
        return matmul_shape(data.shape, weights.shape)

    def channel_axis(self) -> int:
        return -1

    def flops(self, outs: list[Value], data: Value, weights: Value, *_: Value | None) -> int:
        return 2 * data.size * weights.shape[1]

    def pack(self, steps: Steps, weights: Value) -> dict[Any, Value]:
        return {"direct": pack_matrix(steps, self.weight_format, weights, self.weight_scale)}

    def takes(self, weight_format: WeightFormat, weights: Shape) -> bool:
        return weight_format is not INT8

    def emit_product(self, steps: Steps, data: Value, weights: Value, out: Value, epilogue: dict[str, Any]) -> None:
        data = self.left_side(steps, data)
        rows = steps.with_unit_stride(steps.reshaped(data, (math.prod(data.shape[:-1]), data.shape[-1])), 1)
        self.emit_rows(steps, rows, self.weight_forms(steps, weights)["direct"], out, epilogue)

    def check_saved(self, graph: OpGraph) -> None:
        super().check_saved(graph)
        require(len(self.constant_shape(1, graph)) == 2, "its weights must be a matrix")


class MatMul(Operator):
    """The product as NumPy defines it, with broadcast batches and vectors."""

    real_only = True

    def output_dtypes(self, a: DType, b: DType) -> list[DType]:
        if a != b:
            raise OperandError(f"the operands must have one type, not {a} and {b}")
        return [a]

    def output_shapes(self, a: Value, b: Value) -> list[Shape]:
        return [matmul_shape(a.shape, b.shape)]

    def axis_flow(self, outs: list[Value], a: Value, b: Value) -> Flow:
        batch = from_end(outs[0])[: max(a.rank, b.rank, 2) - 2]
        rows, columns = ("row",) * (a.rank > 1), ("column",) * (b.rank > 1)
        left, right = (batch[len(batch) + 2 - max(value.rank, 2) :] for value in (a, b))
        inputs = [(*left, *rows, "depth"), (*right, "depth", *columns)]
        return Flow(inputs, [(*batch, *rows, *columns)], pooled=["depth"])

    def has_kernel(self, a: DType, b: DType) -> bool:
        return bool(a == FLOAT32)

    def flops(self, outs: list[Value], a: Value, b: Value) -> int:
        return 2 * outs[0].size * a.shape[-1]

    def emit(self, steps: Steps, outs: list[Value], a: Value, b: Value) -> list[Value]:
        out = steps.new(outs[0])
        if b.rank == 1:
            b = b.view((*b.shape, 1), (*b.strides, 1))
        if a.rank == 1 or (b.rank == 2 and a.is_dense()):
            a = steps.reshaped(a, (math.prod(a.shape[:-1]), a.shape[-1]))
        a = steps.with_unit_stride(a, -1)
        batch, (rows, depth), columns = broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2:], b.shape[-1]
        result = steps.reshaped(out, (*batch, rows, columns))
        for sizes, (left, right, into) in matrix_batches(batch, [a, b, result]):
            steps.call("matmul", a=left, b=right, out=into, batch=sizes, rows=rows, depth=depth, columns=columns)
        return [out]

    def compute(self, a: Array, b: Array) -> list[Array]:
        if a.dtype.kind in "fV" and a.itemsize < 4:
            a, b = a.astype(FLOAT32), b.astype(FLOAT32)
        return [np.matmul(a, b)]


def matrix_batches(batch: Shape, values: Sequence[Value]) -> Iterator[tuple[Shape, list[dict[str, Any]]]]:
    """Kernel arguments for matrices under a common batch. Batch axes that do not merge into two take more steps."""
    spread = [value.expanded((*batch, *value.shape[-2:])) for value in values]
    axes: list[tuple[int, list[int]]] = []  # sizes, with each value's stride
    for axis, size in enumerate(batch):
        if identical(size, 1):
            continue
        strides = [value.strides[axis] for value in spread]
        if len(batch) > 2 and axes and axes[-1][1] == [stride * size for stride in strides]:
            size = size * axes.pop()[0]
        axes.append((size, strides))
    *looped, outer, inner = [(1, [0] * len(values))] * (2 - len(axes)) + axes
    check_steps(math.prod(peek(size) for size, _ in looped))
    for position in product(*[range(size) for size, _ in looped]):
        matrices = []
        for i, value in enumerate(spread):
            offset = sum(index * strides[i] for index, (_, strides) in zip(position, looped, strict=True))
            strides = [outer[1][i], inner[1][i], *value.strides[-2:]]
            matrices.append({"data": value.view((), (), offset), "strides": strides})
        yield (outer[0], inner[0]), matrices
