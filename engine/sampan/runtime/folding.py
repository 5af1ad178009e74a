"""Works out small results, such as shape arithmetic, while planning."""

from collections.abc import Callable, Hashable

import numpy as np

from ..graph.tracing import Dim, Traced, peek, pin
from ..graph.value import Value
from ..ops.base import Operator

FOLDED_ELEMENTS = 64  # larger results are left to the kernels, unless shapes depend on them
MOST_TRACED_ELEMENTS = 1024  # each takes a slot of the trace


def fold(
    op: Operator, inputs: list[Value | None], outs: list[Value], check_memory: Callable[[int], None]
) -> list[Value]:
    for out in outs:
        out.shape = tuple(map(pin, out.shape))
        check_memory(out.size * out.dtype.itemsize)
    large = any(out.size > MOST_TRACED_ELEMENTS for out in outs)
    for index in range(len(inputs)) if large else op.shape_inputs:
        if index < len(inputs) and (operand := inputs[index]) and operand.has_traced_elements:
            pinned = np.array(operand.numbers, operand.dtype).reshape(operand.shape)
            inputs = [*inputs[:index], Value.of(pinned), *inputs[index + 1 :]]
    with np.errstate(all="ignore"):
        folded = zip(op.fold(outs, *inputs), outs, strict=False)
        return [Value.of_elements(np.asarray(elements), out.dtype) for elements, out in folded]


def is_cheap_to_fold(op: Operator, inputs: list[Value | None], outs: list[Value], repeats: bool = False) -> bool:
    """Folding what no shape needs is only for speed, so it must tie the trace to nothing.

    In a segment that `repeats`, C replays the tape, and a call of NumPy there would tie it to one round.
    """
    if not op.reads_elements:
        return True
    if not op.computes or any(value and value.known is None for value in inputs):
        return False
    if any(v and v.has_traced_elements for index, v in enumerate(inputs) if repeats or index in op.shape_inputs):
        return False
    return all(not isinstance(out.size, Traced) and peek(out.size) <= FOLDED_ELEMENTS for out in outs)


def work_key(op: Operator, inputs: list[Value | None]) -> Hashable:
    """Equal for operators that work out the same positions or masks; None for all others.

    Each layer of a decoder derives them from its own tensors' sizes, and only a trace shows that those are the same.
    """
    if any(value and value.known is None and value.dtype.kind not in "iub" for value in inputs):
        return None
    fields = [getattr(op, name) for name in op.saved_fields()]
    if not all(isinstance(field, int | float | str | np.dtype | None) for field in fields):
        return None
    kind: type = op.__class__
    return kind, len(op.outputs), *map(repr, fields), *map(_operand_key, inputs)


def _operand_key(value: Value | None) -> Hashable:
    if value is None or value.known is None or value.known.size > FOLDED_ELEMENTS or value.lod:
        return value
    if not value.has_traced_elements:
        return value.dtype, value.shape, value.known.tobytes()
    elements = value.known.ravel().tolist()
    keys = [
        (e.coefficient, e.factors) if type(e) is Dim else (e.slot,) if isinstance(e, Traced) else repr(e)
        for e in elements
    ]
    return value.dtype, value.shape, *keys
