"""Arithmetic within each sequence of the innermost LoD level."""

import math
from typing import Annotated

from ... import native
from ...errors import OperandError
from ...graph.dtypes import FLOAT32
from ...graph.fields import Positive
from ...graph.lod import Lod
from ...graph.shapes import Shape, show
from ...graph.value import Value
from ..base import Operator
from ..flow import ROWS, SEQUENCES, Flow
from ..steps import Steps
from .levels import offsets_of, required_lod, sequence_count


class _OverSequences(Operator, abstract=True):
    kernel_dtypes = (FLOAT32,)

    def call(self, steps: Steps, kernel: str, like: Value, data: Value, **arguments: object) -> list[Value]:
        level, out = data.lod[-1], steps.new(like)
        batch = {"in": steps.arranged(data), "offsets": offsets_of(level), "sequences": sequence_count(level)}
        steps.call(kernel, out=out, **batch, **arguments)
        return [out]


class SequencePool(_OverSequences):
    """One row for each sequence, which removes the innermost level. An empty sequence gives `fill`."""

    summary: Annotated[str, ("sum", "average", "sqrt", "max", "first", "last")]  # sqrt: sum / sqrt(length)
    fill: float = 0.0

    def output_shapes(self, data: Value) -> list[Shape]:
        return [(sequence_count(required_lod(data)[-1]), *data.shape[1:])]

    def output_lods(self, shapes: list[Shape], data: Value) -> list[Lod]:
        return [data.lod[:-1]]

    def axis_flow(self, outs: list[Value], *_: Value | None) -> Flow:
        return Flow([(ROWS,)], [(SEQUENCES,)])

    def emit(self, steps: Steps, outs: list[Value], data: Value) -> list[Value]:
        summary, width = native.enum("summary_" + self.summary), math.prod(data.shape[1:])
        return self.call(steps, "sequence_pool", outs[0], data, width=width, summary=summary, fill=self.fill)


class SequenceSoftmax(_OverSequences):
    def output_shapes(self, data: Value) -> list[Shape]:
        required_lod(data)
        if math.prod(data.shape[1:]) != 1:
            raise OperandError(f"each row must hold one value, but the shape is {show(data.shape)}")
        return [data.shape]

    def axis_flow(self, outs: list[Value], *_: Value | None) -> Flow:
        return Flow([(ROWS,)], [(ROWS,)])

    def emit(self, steps: Steps, outs: list[Value], data: Value) -> list[Value]:
        return self.call(steps, "sequence_softmax", outs[0], data)


class SequenceContext(_OverSequences):
    """Lays `taps` rows side by side, from `start` rows past each one. A product with it is a sequence convolution.

    Outside a sequence lie zeros, or the second operand's rows: first those before its start, then those past its end.
    """

    start: int
    taps: Positive

    def output_shapes(self, data: Value, padding: Value | None = None) -> list[Shape]:
        required_lod(data)
        if data.rank != 2:
            raise OperandError(f"the input must be a matrix, not {show(data.shape)}")
        if abs(self.start) >= 1 << 31:
            raise OperandError(f"no context has {self.taps} rows from row {self.start} on")
        wanted = (max(0, -self.start) + max(0, self.start + self.taps - 1), data.shape[1])
        if padding and padding.shape != wanted:
            raise OperandError(f"the padding must have the shape {show(wanted)}, not {show(padding.shape)}")
        return [(data.shape[0], self.taps * data.shape[1])]

    def axis_flow(self, outs: list[Value], *_: Value | None) -> Flow:
        return Flow([(ROWS,)], [(ROWS,)])

    def emit(self, steps: Steps, outs: list[Value], data: Value, padding: Value | None = None) -> list[Value]:
        window = {"width": data.shape[1], "start": self.start, "taps": self.taps}
        return self.call(
            steps, "sequence_context", outs[0], data, padding=padding and steps.arranged(padding), **window
        )
