"""The decoders of sequence labelling. Each takes rows with a LoD, or a padded batch with int64 lengths."""

import math
from typing import Any

from ...errors import OperandError
from ...graph.dtypes import FLOAT32, INT64, DType
from ...graph.lod import Lod
from ...graph.shapes import Shape, show
from ...graph.value import Value
from ..base import Operator
from ..flow import BATCH, MIXED, ROWS, Flow
from ..steps import Steps
from .levels import bad_length, offsets_of, required_lod, sequence_count


class _Decoder(Operator, abstract=True):
    def count(self, data: Value, lengths: Value | None) -> int:
        """The number of sequences."""
        if lengths is None:
            return sequence_count(required_lod(data)[-1])
        if data.rank < 2 or lengths.size != data.shape[0]:
            raise OperandError(f"{lengths.size} lengths do not suit a padded batch of {show(data.shape)}")
        return data.shape[0]

    def batch(self, steps: Steps, data: Value, lengths: Value | None) -> dict[str, Any]:
        if lengths is None:
            return {"offsets": offsets_of(data.lod[-1]), "count": sequence_count(data.lod[-1])}
        return {"lengths": steps.arranged(lengths), "count": data.shape[0], "steps": data.shape[1]}

    def describe_bad_index(self, index: int, limit: int) -> str:
        return bad_length(index, limit)


class CrfDecode(_Decoder):
    """The best tags under emission scores, [..., tags], and transitions, [2 + tags, tags].

    The transitions score a first tag, a last tag, and then the move from each tag. With labels, the result is 1
    where they are the best tags. Padding gives 0.
    """

    def output_dtypes(self, *dtypes: DType | None) -> list[DType]:
        return [INT64]

    def has_kernel(self, data: DType, transitions: DType, *integers: DType | None) -> bool:
        return data == transitions == FLOAT32 and all(dtype is None or dtype == INT64 for dtype in integers)

    def output_shapes(
        self, data: Value, transitions: Value, labels: Value | None = None, lengths: Value | None = None
    ) -> list[Shape]:
        self.count(data, lengths)
        if data.rank != (3 if lengths else 2) or data.shape[-1] == 0:
            raise OperandError(f"the scores must be [{'batch, steps' if lengths else 'rows'}, tags]")
        if transitions.shape != (data.shape[-1] + 2, data.shape[-1]):
            raise OperandError(f"{data.shape[-1]} tags need transitions of [{data.shape[-1] + 2}, {data.shape[-1]}]")
        if labels and labels.size != math.prod(data.shape[:-1]):
            raise OperandError(f"{labels.size} labels do not suit scores of {show(data.shape)}")
        return [data.shape[:2] if lengths else (data.shape[0], 1)]

    def axis_flow(self, outs: list[Value], data: Value, transitions: Value, *others: Value | None) -> Flow:
        rows = (ROWS,) if data.rank == 2 else BATCH
        return Flow([rows, MIXED, rows, BATCH], [rows])

    def emit(
        self,
        steps: Steps,
        outs: list[Value],
        data: Value,
        transitions: Value,
        labels: Value | None = None,
        lengths: Value | None = None,
    ) -> list[Value]:
        out = steps.new(outs[0])
        steps.call(
            "crf",
            **{"in": steps.arranged(data)},
            transitions=steps.arranged(transitions),
            labels=labels and steps.arranged(labels),
            out=out,
            batch=self.batch(steps, data, lengths),
            tags=data.shape[-1],
        )
        return [out]


class CtcAlign(_Decoder):
    """Drops blanks and repeats, moves the other tokens to the front of each sequence, and also gives their counts."""

    kernel_dtypes = (INT64,)
    blank: int = 0
    merges: bool = True
    fill: int = 0

    def output_dtypes(self, *dtypes: DType) -> list[DType]:
        return [INT64, INT64]

    def output_shapes(self, data: Value, lengths: Value | None = None) -> list[Shape]:
        count = self.count(data, lengths)
        if math.prod(data.shape[2 if lengths else 1 :]) != 1:
            raise OperandError(f"each step must hold one token, but the shape is {show(data.shape)}")
        return [data.shape, (count, 1)]

    def output_lods(self, shapes: list[Shape], data: Value, lengths: Value | None = None) -> list[Lod]:
        return [data.lod, ()]

    def emit(self, steps: Steps, outs: list[Value], data: Value, lengths: Value | None = None) -> list[Value]:
        out, counts = map(steps.new, outs)
        steps.call(
            "ctc_align",
            **{"in": steps.arranged(data)},
            out=out,
            out_lengths=counts,
            batch=self.batch(steps, data, lengths),
            blank=self.blank,
            merges=self.merges,
            fill=self.fill,
        )
        return [out, counts]
