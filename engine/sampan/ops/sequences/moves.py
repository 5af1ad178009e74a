"""Operators that move runs of rows. The runs follow from LoDs alone, and are worked out once for each LoD."""

import math
from typing import Any

import numpy as np

from ...errors import OperandError
from ...graph.dtypes import INT64, Array, DType
from ...graph.lod import Level, Lod
from ...graph.shapes import Shape, normalize_axis, show
from ...graph.tracing import lift, maximum
from ...graph.value import Value
from ..base import Operator
from ..flow import ROWS, Flow
from ..steps import Steps, scalar
from .levels import bad_length, lengths_of, level_end, level_of, required_lod, sequence_count


def runs(sources: Any, targets: Any, counts: Any) -> Array:
    """The table for `copy_runs`: where each run starts in the input and in the output, and its number of rows."""
    table = np.empty((len(counts), 3), INT64)
    table[:, 0], table[:, 1], table[:, 2] = sources, targets, counts
    return table


def copy_runs(steps: Steps, data: Value, out: Value, table: Array, row: Shape, step: int = 1) -> None:
    """`out` is contiguous. `row` is the shape of what counts as one row in both."""
    listed, width = Value.of_table(table), math.prod(row)
    sizes = {"count": listed.shape[0], "rows": out.size // maximum(width, 1), "row_bytes": width * out.dtype.itemsize}
    steps.call("copy_runs", **{"in": steps.arranged(data)}, out=out, runs=listed, step=step, **sizes)


class SequenceReverse(Operator):
    def output_shapes(self, data: Value) -> list[Shape]:
        required_lod(data)
        return [data.shape]

    def axis_flow(self, outs: list[Value], *_: Value | None) -> Flow:
        return Flow([(ROWS,)], [(ROWS,)])

    def emit(self, steps: Steps, outs: list[Value], data: Value) -> list[Value]:
        out = steps.new(outs[0])
        copy_runs(steps, data, out, lift(_backward_runs, data.lod[-1]), data.shape[1:], step=-1)
        return [out]


def _backward_runs(level: Level) -> Array:
    return runs(np.subtract(level[1:], 1), level[:-1], lengths_of(level))


class SequenceExpand(Operator):
    """Repeats each sequence, or each row if there is no LoD, as often as a level of the second operand says."""

    level: int = -1

    def repeats(self, reference: Value) -> Level:
        lod = required_lod(reference, "its second input")
        if not -len(lod) <= self.level < len(lod):
            raise OperandError(f"the LoD of its second input has no level {self.level}")
        return lod[normalize_axis(self.level, len(lod))]

    def by_sequence(self, data: Value) -> bool:
        return bool(data.lod)

    def has_kernel(self, data: DType, reference: DType) -> bool:
        return super().has_kernel(data)

    def output_shapes(self, data: Value, reference: Value) -> list[Shape]:
        repeats, by_sequence = self.repeats(reference), self.by_sequence(data)
        count = sequence_count(required_lod(data)[-1]) if by_sequence else data.shape[0]
        if count != sequence_count(repeats):
            counted = "sequences" if by_sequence else "rows"
            raise OperandError(f"there are {sequence_count(repeats)} repeat counts for {count} {counted}")
        return [(level_end(lift(_repeated_level, data.lod[-1], repeats) if by_sequence else repeats), *data.shape[1:])]

    def output_lods(self, shapes: list[Shape], data: Value, reference: Value) -> list[Lod]:
        return [(lift(_repeated_level, data.lod[-1], self.repeats(reference)),) if data.lod else ()]

    def emit(self, steps: Steps, outs: list[Value], data: Value, reference: Value) -> list[Value]:
        out, repeats = steps.new(outs[0]), self.repeats(reference)
        if self.by_sequence(data):
            copy_runs(steps, data, out, lift(_sequence_repeats, data.lod[-1], repeats), data.shape[1:])
        else:
            copy_runs(steps, data, out, lift(_row_repeats, repeats), data.shape[1:], step=0)
        return [out]


class SequenceExpandAs(SequenceExpand):
    """Spreads each row over one sequence of the second operand, and takes its LoD."""

    def by_sequence(self, data: Value) -> bool:
        return False

    def output_lods(self, shapes: list[Shape], data: Value, reference: Value) -> list[Lod]:
        return [reference.lod]


def _repeated_level(level: Level, repeats: Level) -> Level:
    return level_of(np.repeat(lengths_of(level), lengths_of(repeats)))


def _sequence_repeats(level: Level, repeats: Level) -> Array:
    result = _repeated_level(level, repeats)
    return runs(np.repeat(level[:-1], lengths_of(repeats)), result[:-1], lengths_of(result))


def _row_repeats(repeats: Level) -> Array:
    return runs(np.arange(len(repeats) - 1), repeats[:-1], lengths_of(repeats))


class SequenceConcat(Operator):
    """Joins the first sequences of all operands, then the second ones, and so on."""

    def output_dtypes(self, *dtypes: DType) -> list[DType]:
        if len(set(dtypes)) != 1:
            raise OperandError(f"the parts must have one type, not {', '.join(map(str, dtypes))}")
        return [dtypes[0]]

    def output_shapes(self, *parts: Value) -> list[Shape]:
        counts = [sequence_count(required_lod(part, f"input {i}")[-1]) for i, part in enumerate(parts)]
        if any(count != counts[0] for count in counts):
            raise OperandError(f"the parts must have equally many sequences, not {show(counts)}")
        if any(part.shape[1:] != parts[0].shape[1:] for part in parts):
            raise OperandError("the parts may differ only in their number of rows")
        return [(sum(part.shape[0] for part in parts), *parts[0].shape[1:])]

    def output_lods(self, shapes: list[Shape], *parts: Value) -> list[Lod]:
        return [(*parts[0].lod[:-1], lift(_joined_level, *[part.lod[-1] for part in parts]))]

    def emit(self, steps: Steps, outs: list[Value], *parts: Value) -> list[Value]:
        out, levels = steps.new(outs[0]), [part.lod[-1] for part in parts]
        for position, part in enumerate(parts):
            copy_runs(steps, part, out, lift(_joining_runs, position, *levels), part.shape[1:])
        return [out]


def _joined_level(*levels: Level) -> Level:
    return tuple(map(sum, zip(*levels, strict=True)))


def _joining_runs(position: int, *levels: Level) -> Array:
    """A sequence follows its own in the earlier parts, and all earlier ones in every part."""
    offsets = np.array(levels, INT64)
    targets = offsets[:position, 1:].sum(0) + offsets[position:, :-1].sum(0)
    return runs(offsets[position, :-1], targets, np.diff(offsets[position]))


class SequencePad(Operator):
    """Gives [sequences, steps, ...] and the lengths. The second operand is one value or one row to pad with."""

    length: int | None = None  # of the result; else that of the longest sequence

    def output_dtypes(self, data: DType, fill: DType) -> list[DType]:
        if fill != data:
            raise OperandError(f"the value to pad with must be {data}, not {fill}")
        return [data, INT64]

    def output_shapes(self, data: Value, fill: Value) -> list[Shape]:
        level, row = required_lod(data)[-1], data.shape[1:]
        if fill.size != 1 and fill.shape != row:
            raise OperandError(f"it pads with one value or with a row of {show(row)}, not {show(fill.shape)}")
        longest, count = lift(_longest, level), sequence_count(level)
        if self.length is not None and longest > self.length:
            raise OperandError(f"a sequence of {longest} rows cannot be padded to {self.length}")
        return [(count, longest if self.length is None else self.length, *row), (count,)]

    def output_lods(self, shapes: list[Shape], data: Value, fill: Value) -> list[Lod]:
        return [data.lod[:-1], ()]

    def emit(self, steps: Steps, outs: list[Value], data: Value, fill: Value) -> list[Value]:
        out, level = steps.new(outs[0]), data.lod[-1]
        steps.copy(fill.view((), ()) if fill.size == 1 else fill, out)
        copy_runs(steps, data, out, lift(_padding_runs, level, out.shape[1]), data.shape[1:])
        return [out, Value.of_table(lift(lengths_of, level)).view(outs[1].shape, (1,))]


def _longest(level: Level) -> int:
    return int(lengths_of(level).max(initial=0))


def _padding_runs(level: Level, steps: int) -> Array:
    return runs(level[:-1], np.arange(len(level) - 1) * steps, lengths_of(level))


class SequenceUnpad(Operator):
    """Keeps as many steps of each sequence of [sequences, steps, ...] as the second operand's LoD has rows for it."""

    def has_kernel(self, data: DType, reference: DType) -> bool:
        return super().has_kernel(data)

    def output_shapes(self, data: Value, reference: Value) -> list[Shape]:
        level = required_lod(reference)[-1]
        if data.rank < 2 or data.shape[0] != sequence_count(level):
            raise OperandError(f"{sequence_count(level)} lengths do not suit a padded batch of {show(data.shape)}")
        if lift(_longest, level) > data.shape[1]:
            raise OperandError(bad_length(lift(_longest, level), data.shape[1]))
        return [(reference.shape[0], *(data.shape[2:] or (1,)))]

    def output_lods(self, shapes: list[Shape], data: Value, reference: Value) -> list[Lod]:
        return [reference.lod[-1:]]

    def emit(self, steps: Steps, outs: list[Value], data: Value, reference: Value) -> list[Value]:
        out = steps.new(outs[0])
        copy_runs(steps, data, out, lift(_unpadding_runs, reference.lod[-1], data.shape[1]), out.shape[1:])
        return [out]


def _unpadding_runs(level: Level, steps: int) -> Array:
    return runs(np.arange(len(level) - 1) * steps, level[:-1], lengths_of(level))


class CtcTrim(Operator):
    """Keeps the tokens that CtcAlign has moved to the front of each sequence. The second operand has their LoD.

    If there are none at all, the result is a lone -1, as Paddle has it.
    """

    def output_shapes(self, tokens: Value, kept: Value) -> list[Shape]:
        if not lift(_fits, required_lod(kept)[-1], required_lod(tokens)[-1]) or tokens.size != tokens.shape[0]:
            raise OperandError("each sequence must have one token a row, and at least as many as are kept")
        return [(maximum(kept.shape[0], 1), 1)]

    def output_lods(self, shapes: list[Shape], tokens: Value, kept: Value) -> list[Lod]:
        return [(*tokens.lod[:-1], kept.lod[-1])]

    def emit(self, steps: Steps, outs: list[Value], tokens: Value, kept: Value) -> list[Value]:
        out = steps.new(outs[0])
        steps.copy(scalar(-1, out.dtype), out.sliced(0, 0, 1))
        copy_runs(steps, tokens, out, lift(_leading_runs, tokens.lod[-1], kept.lod[-1]), ())
        return [out]


def _fits(kept: Level, level: Level) -> int:
    return int(len(kept) == len(level) and (lengths_of(kept) <= lengths_of(level)).all())


def _leading_runs(level: Level, kept: Level) -> Array:
    return runs(level[:-1], kept[:-1], lengths_of(kept))
