"""Lookups in embedding tables that are stored small. Each gives float32, and widens only the rows that it picks."""

import math
from typing import Annotated, Any

import numpy as np

from ... import native
from ...errors import OperandError
from ...graph.dtypes import FLOAT16, FLOAT32, INT32, INT64, Array, DType
from ...graph.fields import Positive
from ...graph.lod import Lod
from ...graph.shapes import Shape, ceil_div, show
from ...graph.value import Packed, Value
from ..base import Operator, OpGraph, require
from ..flow import MIXED, Flow, from_end
from ..movement.copies import Gather
from ..steps import Steps
from .formats import Multiplier, WeightFormat
from .matmul import pack_matrix

UINT8, UINT16 = np.dtype(np.uint8), np.dtype(np.uint16)


def _picking(steps: Steps, indices: Value, out: Value, length: int, wraps: bool, forgives: bool) -> dict[str, Any]:
    sizes = {"length": length, "width": math.prod(out.shape[indices.rank :]), "count": indices.size}
    rules = {"index_bytes": indices.dtype.itemsize, "wraps": wraps, "forgives": forgives}
    return {"indices": steps.arranged(indices), "out": out, **sizes, **rules}


def _check_indices(indices: DType) -> None:
    require(indices in (INT32, INT64), f"indices must be int32 or int64, not {indices}")


class WideningGather(Gather, abstract=True):
    moves_elements, widens_halves = False, False
    axis: Annotated[int, (0,)] = 0

    compute = Operator.compute  # it has none, since folding it would only make constants larger

    def has_kernel(self, *_: DType | None) -> bool:
        return True

    def output_lods(self, shapes: list[Shape], data: Value, indices: Value, *_: Value | None) -> list[Lod]:
        return [indices.lod]

    def axis_flow(self, outs: list[Value], data: Value, indices: Value, *_: Value | None) -> Flow:
        picked = from_end(indices)
        return Flow([MIXED, picked], [(*picked, *[None] * (data.rank - 1))])


class GatherHalves(WideningGather):
    """The table has the bits of float16 or bfloat16, as uint16."""

    coding: Annotated[str, ("float16", "bfloat16")]

    def output_dtypes(self, data: DType, indices: DType) -> list[DType]:
        _check_indices(indices)
        require(data == UINT16, f"the table must be uint16, not {data}")
        return [FLOAT32]

    def widened(self, bits: Array) -> Array:
        if self.coding == "float16":
            return bits.view(FLOAT16).astype(FLOAT32, "C")
        return (bits.astype(np.uint32, "C") << 16).view(FLOAT32)

    def emit(self, steps: Steps, outs: list[Value], data: Value, indices: Value) -> list[Value]:
        out = steps.new(outs[0])
        pick = _picking(steps, indices, out, data.shape[0], self.wraps, False)
        steps.call(
            "gather_rows", pick=pick, table=steps.arranged(data), coding=native.enum("coding_" + self.coding), inner=1
        )
        return [out]


class GatherBlocks(WideningGather):
    """The table is (code - zero) * scale, in blocks along its last axis.

    Codes and zero points are packed into bytes along that axis, from the lowest bits up. Without zero points it is the
    middle code.
    """

    bits: Annotated[int, (2, 4, 8)]
    block: Positive
    spare: Annotated[int, range(4)] = 0  # codes in a row's last byte that stand for nothing
    forgives: bool = False  # an index out of range gives zeros

    def output_dtypes(
        self, data: DType, indices: DType, scales: DType | None = None, zeros: DType | None = None
    ) -> list[DType]:
        _check_indices(indices)
        require(data == UINT8 and (zeros is None or zeros == UINT8), "the codes and zero points must be uint8")
        require(scales is not None and scales in (FLOAT16, FLOAT32), "the scales must be float16 or float32")
        fits = self.block * self.bits % 8 == 0 and self.spare * self.bits < 8
        require(fits, f"blocks of {self.block} codes with {self.spare} to spare do not fill bytes")
        return [FLOAT32]

    def width(self, table: Shape) -> int:
        return table[-1] * 8 // self.bits - self.spare

    def output_shapes(
        self, data: Value, indices: Value, scales: Value | None = None, zeros: Value | None = None
    ) -> list[Shape]:
        if data.rank < 2 or data.shape[-1] == 0:
            raise OperandError(f"a table in blocks cannot have the shape {show(data.shape)}")
        blocks = ceil_div(self.width(data.shape), self.block)
        for what, given, count in (("scales", scales, blocks), ("zero points", zeros, ceil_div(blocks * self.bits, 8))):
            if given and given.shape != (wanted := (*data.shape[:-1], count)):
                raise OperandError(f"the {what} must have the shape {show(wanted)}, not {show(given.shape)}")
        return [(*indices.shape, *data.shape[1:-1], self.width(data.shape))]

    def emit(
        self,
        steps: Steps,
        outs: list[Value],
        data: Value,
        indices: Value,
        scales: Value | None = None,
        zeros: Value | None = None,
    ) -> list[Value]:
        assert scales
        out = steps.new(outs[0])
        steps.call(
            "gather_rows",
            pick=_picking(steps, indices, out, data.shape[0], self.wraps, self.forgives),
            table=steps.arranged(data),
            scales=steps.arranged(scales),
            zeros=zeros and steps.arranged(zeros),
            bits=self.bits,
            block=self.block,
            scale_bytes=scales.dtype.itemsize,
            inner=math.prod(data.shape[1:-1]),
        )
        return [out]


class GatherColumns(Multiplier):
    """A table that is tied to a linear layer has no copy of its own. The operands are indices and its weights."""

    wraps: bool = True
    forgives: bool = False

    def output_dtypes(self, indices: DType, weights: DType) -> list[DType]:
        _check_indices(indices)
        require(weights == FLOAT32, f"the weights must be float32, not {weights}")
        return [FLOAT32]

    def has_kernel(self, *_: DType) -> bool:
        return True

    def takes(self, weight_format: WeightFormat, weights: Shape) -> bool:
        return weight_format.widens

    def output_shapes(self, indices: Value, weights: Value) -> list[Shape]:
        return [(*indices.shape, weights.shape[0])]

    def output_lods(self, shapes: list[Shape], indices: Value, weights: Value) -> list[Lod]:
        return [indices.lod]

    def axis_flow(self, outs: list[Value], indices: Value, weights: Value) -> Flow:
        return Flow([from_end(indices), MIXED], [(*from_end(indices), None)])

    def pack(self, steps: Steps, weights: Value) -> dict[Any, Value]:
        return {"direct": pack_matrix(steps, self.weight_format, weights)}

    def emit(self, steps: Steps, outs: list[Value], indices: Value, weights: Value) -> list[Value]:
        assert weights.packed
        out = steps.new(outs[0])
        pick = _picking(steps, indices, out, weights.shape[1], self.wraps, self.forgives)
        panels = {"panels": weights.packed.forms["direct"], **self.weight_format.arguments}
        steps.call("gather_columns", pick=pick, **{"from": panels})
        return [out]

    def check_saved(self, graph: OpGraph) -> None:
        packed = isinstance(graph.constants.get(self.inputs[1]), Packed)
        require(packed and len(self.constant_shape(1, graph)) == 2, "its weights must be a packed matrix")
