"""Walks the graph for a batch and for one of its items side by side, and relates each pair of tensors."""

import operator
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ..graph.tracing import lift, pin
from ..graph.value import Value
from ..ops.base import Operator, OpGraph
from ..ops.control import If
from ..ops.movement.sizes import Range
from ..ops.movement.views import View
from ..runtime.folding import fold, is_cheap_to_fold
from .bounds import Bounds
from .factors import SHARED, TOKENS, Unproved, reshaped, roles, shared
from .passage import Batch, Passage
from .ramps import gathered, ramps_of
from .tensors import TensorPair

MOST_FOLDED_BYTES = 1 << 20


class Walk:
    def __init__(self, batch: Batch, inputs: dict[str, TensorPair], deciding: set[str]) -> None:
        self.batch, self.tensors, self.deciding = batch, inputs, deciding

    def through(self, graph: OpGraph) -> list[TensorPair]:
        """The graph's outputs."""
        for op in graph.nodes:
            operands = [self._tensor(name, graph) if name else None for name in op.inputs]
            results = self._branch(op, operands[0]) if isinstance(op, If) else self._apply(op, operands)
            self.tensors.update(zip(op.outputs, results, strict=False))
        return [self._tensor(info.name, graph) for info in graph.outputs]

    def _tensor(self, name: str, graph: OpGraph) -> TensorPair:
        if name not in self.tensors:
            value = Value.of(graph.constants[name])
            self.tensors[name] = TensorPair.same_in_both(value, value)
        return self.tensors[name]

    def _branch(self, op: If, condition: TensorPair | None) -> list[TensorPair]:
        if not condition or not _known_and_equal(condition.whole, condition.alone):
            raise Unproved
        return self.through(op.chosen(condition.whole.numbers))

    def _apply(self, op: Operator, operands: Sequence[TensorPair | None]) -> list[TensorPair]:
        if op.data_dependent or not op.deterministic:
            raise Unproved
        runs = [t.whole if t else None for t in operands], [t.alone if t else None for t in operands]
        wholes, alones = (self._values(op, inputs) for inputs in runs)
        if all(map(_known_alike, wholes, alones)):
            pairs = zip(wholes, alones, strict=True)
            return [TensorPair(a, b, list(map(shared, a.shape)), _known_and_equal(a, b)) for a, b in pairs]
        given = [tensor for tensor in operands if tensor]
        if all(a.rank == b.rank and a.size != 0 and b.size != 0 for a, b in zip(wholes, alones, strict=True)):
            with suppress(Unproved):
                return [gathered(op, given, TensorPair(wholes[0], alones[0]))]
            with suppress(Unproved):
                results = self._related(op, operands, runs, wholes, alones)
                results[0].ramps = results[0].ramps or ramps_of(op, given, results[0])
                return results
        # What has no relation may yet serve for its shape alone.
        return list(
            map(TensorPair.same_in_both if all(tensor.is_shared for tensor in given) else TensorPair, wholes, alones)
        )

    def _values(self, op: Operator, inputs: list[Value | None]) -> list[Value]:
        outs = op.replaced(shape_cache=None).infer_shape(inputs)  # the model's own operators belong to no thread
        known = not op.reads_elements or all(value.known is not None for value in inputs if value)
        if known and op.computes and (is_cheap_to_fold(op, inputs, outs) or not self.deciding.isdisjoint(op.outputs)):
            folded = fold(op, inputs, outs, _check_folded)
            return [value.with_lod(out.lod) for value, out in zip(folded, outs, strict=False)]
        return outs

    def _related(
        self, op: Operator, operands: Sequence[Any], runs: Sequence[Any], wholes: list[Value], alones: list[Value]
    ) -> list[TensorPair]:
        if isinstance(op, Range):
            return [self._counted(operands[0], operands[2], wholes[0], alones[0])]
        if isinstance(op, View) and (data := operands[0]).axes is not None:
            axes = reshaped(data.axes, wholes[0].shape, alones[0].shape)
            return [TensorPair(wholes[0], alones[0], axes, data.agrees, data.bounds if self.batch.padded else None)]
        flow = op.axis_flow(wholes, *runs[0])
        if flow is None or flow != op.axis_flow(alones, *runs[1]):
            raise Unproved
        return Passage(op, flow, operands, self.batch).results(wholes, alones)

    def _counted(self, start: TensorPair, step: TensorPair, whole: Value, alone: Value) -> TensorPair:
        if not start.is_shared or not step.is_shared:
            raise Unproved
        factors = self.batch.factors_for(whole.size, alone.size)
        result = TensorPair(whole, alone, [factors], roles(factors) <= {SHARED, TOKENS})
        if (start.whole.numbers, step.whole.numbers) == ([0], [1]):
            result.worked_out, result.ramps = Bounds.of(0, 1 << 44), (((1, 1),) if factors else (),)
        return result


def _check_folded(size: int) -> None:
    if size > MOST_FOLDED_BYTES:
        raise Unproved


def _known_alike(whole: Value, alone: Value) -> bool:
    return whole.known is not None and alone.known is not None and whole.known.shape == alone.known.shape


def _known_and_equal(whole: Value, alone: Value) -> bool:
    if not _known_alike(whole, alone):
        return False
    if not whole.has_traced_elements and not alone.has_traced_elements:
        return bool(np.array_equal(whole.elements, alone.elements))
    return all(
        pin(lift(operator.eq, a, b)) for a, b in zip(whole.elements.ravel(), alone.elements.ravel(), strict=True)
    )
