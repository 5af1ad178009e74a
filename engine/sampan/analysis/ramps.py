"""Follows tensors that count positions.

Exporters spread a mask by gathering it at such indices. They differ between a batch and an item, yet pick the same.
"""

from collections.abc import Sequence

from ..graph.dtypes import INT64
from ..graph.shapes import Shape, dense_strides
from ..ops.base import Operator
from ..ops.elementwise.maps import Elementwise
from ..ops.movement.copies import Concat, Gather
from ..ops.movement.indexing import GatherND
from ..ops.movement.views import Expand, Identity, View
from .bounds import Bounds
from .factors import TOKENS, Factors, Unproved, merged, sizes
from .tensors import Ramp, TensorPair


def ramps_of(op: Operator, operands: Sequence[TensorPair], result: TensorPair) -> tuple[Ramp, ...]:
    counting = [operand for operand in operands if len(operand.ramps) == 1]
    if not counting or result.whole.dtype != INT64 or result.axes is None:
        return ()
    first, function = operands[0], op.function if isinstance(op, Elementwise) else ""
    if isinstance(op, View | Identity) and first is counting[0]:
        return first.ramps if _spanning(first) == _spanning(result) else ()
    if isinstance(op, Expand) and first is counting[0]:
        return (_broadcast(first, result),)
    if function == "Add" and len(counting) == 2:
        pairs = zip(*[_broadcast(operand, result) for operand in operands], strict=True)
        return (tuple((a[0] + b[0], a[1] + b[1]) for a, b in pairs),)
    if function == "Mul" and _is_known_number(other := operands[first is counting[0]]):
        [whole], [alone] = other.whole.ints, other.alone.ints
        return (tuple((a * whole, b * alone) for a, b in _broadcast(counting[0], result)),)
    if isinstance(op, Concat) and len(counting) == len(operands) and op.axis in (-1, result.whole.rank - 1):
        is_tuple = not any(operand.axes and operand.axes[-1] for operand in operands)
        return tuple(_broadcast(operand, result) for operand in operands) if is_tuple else ()
    return ()


def _is_known_number(tensor: TensorPair) -> bool:
    return all(value.known is not None and value.known.size == 1 for value in (tensor.whole, tensor.alone))


def _spanning(tensor: TensorPair) -> list[Factors]:
    return [factors for factors in tensor.axes or () if factors]


def _steps(tensor: TensorPair, ramp: Ramp) -> list[tuple[int, int]]:
    """For every axis."""
    steps = iter(ramp)
    return [next(steps) if factors else (0, 0) for factors in tensor.axes or ()]


def _broadcast(operand: TensorPair, result: TensorPair) -> Ramp:
    steps = [(0, 0)] * (result.whole.rank - operand.whole.rank) + _steps(operand, operand.ramps[0])
    return tuple(step for step, factors in zip(steps, result.axes or (), strict=True) if factors)


def gathered(op: Operator, operands: Sequence[TensorPair], result: TensorPair) -> TensorPair:
    """The result of a gather whose indices pick all of the data, in order."""
    if not (isinstance(op, Gather | GatherND) and op.moves_elements) or not operands[0].agrees or not operands[1].ramps:
        raise Unproved
    data, indices = operands
    source, axes = data.axes or [], list(indices.axes or ())
    count = len(indices.ramps)
    if isinstance(op, Gather):
        fits = op.axis == 0 and count == 1
    else:
        fits = op.batch_axes == 0 and sizes(axes.pop()) == (count, count)
    if not fits:
        raise Unproved
    picking: list[int] = []
    for factors, ramp in zip(source, indices.ramps, strict=False):
        steps = {axis: step for axis, step in enumerate(_steps(indices, ramp)) if step != (0, 0)}
        if any(axis >= len(axes) or (picking and axis <= picking[-1]) for axis in steps):
            raise Unproved
        if merged(axes[axis] for axis in steps) != factors or list(steps.values()) != _dense([axes[a] for a in steps]):
            raise Unproved
        picking += steps
    result = TensorPair(result.whole, result.alone, axes + source[count:], True)
    regions = [2 if axis in picking or axis >= len(axes) else 1 for axis, _ in result.token_axes]
    if any(factor.role == TOKENS for factors in source for factor in factors):
        result.worked_out = Bounds(*(side.reshape(regions) for side in data.bounds))
    return result


def _dense(axes: Sequence[Factors]) -> list[tuple[int, int]]:
    shapes: list[Shape] = [tuple(sizes(factors)[run] for factors in axes) for run in (0, 1)]
    return list(zip(*map(dense_strides, shapes), strict=True))
