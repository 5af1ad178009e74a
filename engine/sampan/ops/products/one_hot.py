"""The product of a one-hot encoding and a matrix, as a lookup."""

import math

from ...graph.dtypes import FLOAT32, DType
from ...graph.shapes import Shape, broadcast
from ...graph.value import Value
from ..base import Operator, OpGraph, require
from ..elementwise.maps import Cast, Elementwise, Instruction, emit_map
from ..flow import Flow, broadcasting
from ..movement.copies import Gather
from ..steps import Steps, scalar
from .matmul import MatMul, matmul_shape

# ids, 0, count: an id that is no class picks the row of zeros.
_ROW_OF_ID = (
    Instruction("less", (0, 1)),
    Instruction("min", (0, 2)),
    Instruction("where", (3, 2, 4)),
)


class OneHotProduct(Operator):
    """(ids == classes) @ table, where the classes count from 0 along the last axis. The table ends in zeros."""

    def output_dtypes(self, *_: DType) -> list[DType]:
        return [FLOAT32]

    def output_shapes(self, ids: Value, classes: Value, table: Value) -> list[Shape]:
        return [matmul_shape(broadcast(ids.shape, classes.shape), (classes.size, table.shape[1]))]

    def axis_flow(self, outs: list[Value], ids: Value, classes: Value, table: Value) -> Flow:
        return broadcasting(outs, ids, classes, mixed=[-1])

    def emit(self, steps: Steps, outs: list[Value], ids: Value, classes: Value, table: Value) -> list[Value]:
        ids = ids.expanded(broadcast(ids.shape, classes.shape))
        if ids.strides[-1] != 0:  # each class is compared with another id
            hot = Cast(to=FLOAT32).apply(steps, Elementwise(function="Equal").apply(steps, ids, classes))
            return [MatMul().apply(steps, hot, table.sliced(0, 0, classes.size))]
        ids = ids.view(ids.shape[:-1], ids.strides[:-1])
        rows = emit_map(steps, ids, [ids, scalar(0, ids.dtype), scalar(classes.size, ids.dtype)], _ROW_OF_ID)
        return [Gather().apply(steps, table, rows)]

    def check_saved(self, graph: OpGraph) -> None:
        ids, numbers, entries = (graph.dtypes[name] for name in self.inputs)
        require(ids == numbers and ids.kind == "i", "its ids and classes must be integers of one type")
        classes, table = self.constant_shape(1, graph), self.constant_shape(2, graph)
        fits = entries == FLOAT32 and set(classes[:-1]) <= {1} and table[:-1] == (math.prod(classes) + 1,)
        require(classes and fits, "its table must be float32, with one row to spare")
