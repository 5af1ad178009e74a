"""The last step of object detectors."""

from typing import Annotated

from ... import native
from ...errors import OperandError
from ...graph.dtypes import FLOAT32, INT64, DType
from ...graph.shapes import Shape
from ...graph.tracing import minimum
from ...graph.value import Value
from ..base import Operator
from ..steps import Steps


class Detect(Operator):
    """Thins out overlapping boxes within each class, and keeps the best of each image.

    It takes boxes [batch, count, 4] and scores [batch, classes, count]. Or it takes boxes [count, classes, 4], scores
    [count, classes] and the number of boxes of each image. It gives room for rows of label, score and corners, room
    for the numbers of their boxes, the number of rows of each image, and that of all.
    """

    thinning: Annotated[str, ("greedy", "linear", "gaussian")] = "greedy"  # the others only lower scores
    background: int = -1  # a class that is left out
    least_score: float = 0.0
    candidates: int = -1  # the most boxes of a class to look at, or -1 for all
    kept: int = -1  # the most rows of an image, or -1 for all
    in_pixels: bool = False  # a box includes its last row and column
    most_overlap: float = 0.3
    tightening: float = 1.0  # multiplies `most_overlap` after each kept box, while that is above 0.5
    least_decayed: float = 0.0
    sigma: float = 2.0

    def output_dtypes(self, *dtypes: DType) -> list[DType]:
        return [FLOAT32, INT64, INT64, INT64]

    def has_kernel(self, boxes: DType, scores: DType, counts: DType = INT64) -> bool:
        return (boxes, scores, counts) == (FLOAT32, FLOAT32, INT64)

    def _sizes(self, boxes: Value, scores: Value, counts: Value | None) -> dict[str, int]:
        if counts and (scores.rank != 2 or boxes.shape != (*scores.shape, 4)):
            raise OperandError("the boxes must be [count, classes, 4], and the scores [count, classes]")
        if not counts and (scores.rank != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4)):
            raise OperandError("the boxes must be [batch, count, 4], and the scores [batch, classes, count]")
        batch, classes, length = (counts.size, *scores.shape[::-1]) if counts else scores.shape
        candidates = length if self.candidates < 0 else minimum(self.candidates, length)
        kept = classes * candidates if self.kept < 0 else minimum(self.kept, classes * candidates)
        return {"batch": batch, "classes": classes, "length": length, "candidates": candidates, "kept": kept}

    def output_shapes(self, boxes: Value, scores: Value, counts: Value | None = None) -> list[Shape]:
        sizes = self._sizes(boxes, scores, counts)
        room = sizes["batch"] * sizes["kept"]
        return [(room, 6), (room, 1), (sizes["batch"],), (1,)]

    def keeps_rows(self, *inputs: Value) -> bool:
        return False

    def emit(
        self, steps: Steps, outs: list[Value], boxes: Value, scores: Value, counts: Value | None = None
    ) -> list[Value]:
        results = dict(zip(("rows", "indices", "counts", "total"), map(steps.new, outs), strict=True))
        steps.call(
            "multiclass_nms",
            boxes=steps.arranged(boxes),
            scores=steps.arranged(scores, (1, 0) if counts else None),
            box_counts=counts and steps.arranged(counts),
            method=native.enum("nms_" + self.thinning),
            background=self.background,
            score_threshold=self.least_score,
            border=float(self.in_pixels),
            iou_threshold=self.most_overlap,
            eta=self.tightening,
            post_threshold=self.least_decayed,
            sigma=self.sigma,
            **results,
            **self._sizes(boxes, scores, counts),
        )
        return list(results.values())
