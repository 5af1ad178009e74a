"""How axes pass through an operator. The proof of what may share a batch is built from these."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from ..graph.value import Value

Label: TypeAlias = int | str
Labels: TypeAlias = tuple[Label | None, ...]  # from the first axis on; those that are left out are None

MIXED: Labels = ()
BATCH: Labels = ("batch",)
# The rows of an operand that the operator reads sequence by sequence, and an axis with one entry for each of those.
ROWS, SEQUENCES = "rows", "sequences"


class Flow(NamedTuple):
    """Labels for the axes of the operands and the results, as in an Einstein sum.

    Along a label, positions stay apart: a result there depends only on the operands at the same position, and not on
    the position's number or the axis's size. An axis of size 1 broadcasts. Along an axis without a label, they mix.
    An operand's entry is None if it affects only the shapes, `cuts` and `settings`. A missing entry is MIXED.
    """

    inputs: Sequence[Labels | None]
    outputs: Sequence[Labels]
    pooled: Collection[Label] = ()  # these mix, in a sum or the like that suitable values would leave unchanged
    causal: Collection[Label] = ()  # a position also depends on the earlier ones
    cuts: Mapping[Label, tuple[int, int]] = {}  # a start and a step: position i reads position start + step * i
    settings: object = None  # whatever else it has worked out from sizes


def from_end(value: Value | None, mixed: Collection[int] = ()) -> Labels:
    """Numbers the axes from the end, as broadcasting aligns them. `mixed` counts in the same way."""
    return tuple(None if axis in mixed else axis for axis in range(-value.rank if value else 0, 0))


def broadcasting(outs: Sequence[Value], *inputs: Value | None, mixed: Collection[int] = ()) -> Flow:
    return Flow([from_end(value, mixed) for value in inputs], [from_end(out, mixed) for out in outs])


def along(axes: Collection[int], outs: Sequence[Value], *inputs: Value | None) -> Flow:
    """For an operator that mixes these axes of its first operand, and keeps the rank."""
    rank = inputs[0].rank if inputs[0] else 0
    return broadcasting(outs, *inputs, mixed=[axis % rank - rank for axis in axes])


def by_batch(outs: Sequence[Value], operands: int = 1) -> Flow:
    """Only the first axis stays apart, in the results and in the first operands."""
    return Flow([BATCH] * operands, [BATCH] * len(outs))


def folding(data: Value, axes: Collection[int], keep_dims: bool) -> Flow:
    kept = tuple(None if axis in axes else axis for axis in range(data.rank) if keep_dims or axis not in axes)
    return Flow([tuple(range(data.rank))], [kept], pooled=tuple(axes))
