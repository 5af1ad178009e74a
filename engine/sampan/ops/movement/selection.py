"""Operators that choose elements by their values."""

import numpy as np

from ...errors import OperandError
from ...graph.dtypes import BOOL, COMPUTABLE, FLOAT32, FLOAT64, INT64, Array, DType
from ...graph.fields import Axis
from ...graph.shapes import Shape, normalize_axis, replace
from ...graph.tracing import maximum, minimum
from ...graph.value import Value
from ..base import Operator
from ..flow import Flow, along
from ..reductions.normalization import rows_along
from ..steps import Steps, dtype_code, scalar


def only_integer(operand: Value, name: str) -> int:
    if operand.size != 1:
        raise OperandError(f"{name} must be a single number")
    return operand.ints[0]


class TopK(Operator):
    """The best values along an axis and their positions, best first. NaN is the largest; the earlier wins a tie."""

    real_only = True
    shape_inputs = (1,)
    axis: Axis = -1
    smallest: bool = False

    def output_dtypes(self, data: DType, count: DType) -> list[DType]:
        return [data, INT64]

    def output_shapes(self, data: Value, count: Value) -> list[Shape]:
        axis, wanted = normalize_axis(self.axis, data.rank), only_integer(count, "k")
        if not 0 <= wanted <= data.shape[axis]:
            raise OperandError(f"an axis of size {data.shape[axis]} has no top {wanted}")
        return [replace(data.shape, axis, wanted)] * 2

    def keeps_rows(self, data: Value, count: Value) -> bool:
        return self.axis % data.rank != 0

    def axis_flow(self, outs: list[Value], data: Value, count: Value) -> Flow:
        return along([self.axis], outs, data)

    def has_kernel(self, data: DType, count: DType) -> bool:
        return data in COMPUTABLE

    def emit(self, steps: Steps, outs: list[Value], data: Value, count: Value) -> list[Value]:
        data, order, rows, length = rows_along(steps, data, (self.axis % data.rank,))
        values, indices = (steps.new(out, order) for out in outs)
        steps.call(
            "top_k",
            **{"in": data},
            values=values,
            indices=indices,
            rows=rows,
            length=length,
            count=count.ints[0],
            smallest=self.smallest,
            dtype=dtype_code(data.dtype),
            item_bytes=data.dtype.itemsize,
        )
        return [values, indices]

    def compute(self, data: Array, count: Array) -> list[Array]:
        keys = data.astype(FLOAT64) if data.dtype.kind == "V" else data
        if self.smallest:
            order = np.argsort(keys, self.axis, kind="stable")
        else:
            backwards = np.argsort(np.flip(keys, self.axis), self.axis, kind="stable")
            order = data.shape[self.axis] - 1 - np.flip(backwards, self.axis)
        indices = np.take(order, np.arange(count.item()), self.axis)
        return [np.take_along_axis(data, indices, self.axis), indices]


class CountNonZero(Operator):
    def output_dtypes(self, mask: DType) -> list[DType]:
        return [INT64]

    def output_shapes(self, mask: Value) -> list[Shape]:
        return [()]

    def has_kernel(self, mask: DType) -> bool:
        return bool(mask == BOOL)

    def emit(self, steps: Steps, outs: list[Value], mask: Value) -> list[Value]:
        out = steps.new(outs[0])
        steps.call("count_nonzero", **{"in": steps.arranged(mask, mask.order)}, out=out, size=mask.size)
        return [out]

    def compute(self, mask: Array) -> list[Array]:
        return [np.array(np.count_nonzero(mask))]


class NonZero(Operator):
    """The coordinates, as [rank, count], of the elements that are set. The second operand is their CountNonZero."""

    shape_inputs = (1,)

    def output_dtypes(self, mask: DType, count: DType) -> list[DType]:
        return [INT64]

    def output_shapes(self, mask: Value, count: Value) -> list[Shape]:
        return [(mask.rank, only_integer(count, "the count"))]

    def keeps_rows(self, mask: Value, count: Value) -> bool:
        return False

    def has_kernel(self, mask: DType, count: DType) -> bool:
        return bool(mask == BOOL)

    def emit(self, steps: Steps, outs: list[Value], mask: Value, count: Value) -> list[Value]:
        out, sizes = steps.new(outs[0]), {"size": mask.size, "rank": mask.rank, "shape": mask.shape}
        steps.call("nonzero", **{"in": steps.arranged(mask)}, out=out, count=out.shape[1], **sizes)
        return [out]

    def compute(self, mask: Array, count: Array) -> list[Array]:
        if np.count_nonzero(mask) != count.item():
            raise OperandError(f"{np.count_nonzero(mask)} elements are set, not {count.item()}")
        return [np.argwhere(mask).T]


class NonMaxSuppression(Operator):
    """Takes boxes, scores, the most boxes to keep of a class, and optional thresholds for overlap and score.

    Gives room for all (batch, class, box) triples that could be selected, and the number that were.
    """

    shape_inputs = (2,)
    centered: bool = False  # a box is its centre and its sizes, not two corners

    def output_dtypes(self, *dtypes: DType | None) -> list[DType]:
        return [INT64, INT64]

    def has_kernel(self, boxes: DType, scores: DType, most: DType, *thresholds: DType | None) -> bool:
        return all(dtype is None or dtype == FLOAT32 for dtype in (boxes, scores, *thresholds))

    def _most(self, boxes: Value, most: Value) -> int:
        return maximum(minimum(only_integer(most, "the number of boxes"), boxes.shape[1]), 0) if most.size else 0

    def output_shapes(self, boxes: Value, scores: Value, most: Value, *thresholds: Value | None) -> list[Shape]:
        if scores.rank != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
            raise OperandError("the boxes must be [batch, count, 4], and the scores [batch, classes, count]")
        if any(threshold and threshold.size > 1 for threshold in thresholds):
            raise OperandError("a threshold must be a single number")
        return [(scores.shape[0] * scores.shape[1] * self._most(boxes, most), 3), ()]

    def keeps_rows(self, *inputs: Value | None) -> bool:
        return False

    def emit(
        self,
        steps: Steps,
        outs: list[Value],
        boxes: Value,
        scores: Value,
        most: Value,
        overlap: Value | None = None,
        score: Value | None = None,
    ) -> list[Value]:
        selected, count = map(steps.new, outs)
        steps.call(
            "nms",
            boxes=steps.arranged(boxes),
            scores=steps.arranged(scores),
            iou_threshold=overlap if overlap and overlap.size else scalar(0, FLOAT32),
            score_threshold=score if score and score.size else None,
            selected=selected,
            count=count,
            batch=scores.shape[0],
            classes=scores.shape[1],
            length=scores.shape[2],
            most=self._most(boxes, most),
            centered=self.centered,
        )
        return [selected, count]
