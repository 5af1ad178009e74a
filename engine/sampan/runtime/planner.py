"""Walks a segment's operators once, with traced sizes, and collects their steps."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import OPERAND_FAULTS, InputError, printable
from ..graph.limits import check_shape_operand
from ..graph.shapes import show
from ..graph.tracing import Traced, peek, pin
from ..graph.value import Value
from ..ops.base import Operator, OpGraph, ShapeCache, Signature
from ..ops.control import If
from ..ops.steps import Steps
from .device import DeviceContext
from .schedule import Stage

FOLDED_ELEMENTS = 64  # larger results are left to the kernels, unless shapes depend on them
MOST_TRACED_ELEMENTS = 1024  # each takes a slot of the trace


class Application(NamedTuple):
    """One operator in one trace."""

    op: Operator
    key: Any
    signature: Signature
    steps: range
    flops: int


def operand_error(op: Operator, inputs: Sequence[Value | None], cause: Exception | str) -> InputError:
    if isinstance(cause, AttributeError) and "" in op.inputs:
        cause = "an input that it needs is left out"
    given = [f"'{name}' {show(v.shape)}" for name, v in zip(op.inputs, inputs, strict=False) if v]
    operands = f" Its inputs are {', '.join(given)}." if given else ""
    return InputError(printable(f"node '{op.name}' ({op.type}): {cause}.{operands}"))


class Planner:
    def __init__(self, stage: Stage, device: DeviceContext) -> None:
        self.stage, self.device = stage, device
        self.steps = Steps(device.weights)
        self.values: dict[str, Value] = {}
        self.applications: list[Application] = []

    def walk(self, nodes: Iterable[Operator], graph: OpGraph) -> None:
        for op in nodes:
            inputs = [self.value(name, graph) if name else None for name in op.inputs]
            first_step = len(self.steps.steps)
            try:
                outputs, flops = (self._inline(op, inputs), 0) if isinstance(op, If) else self._apply(op, inputs)
            except OPERAND_FAULTS as cause:
                raise operand_error(op, inputs, cause) from cause
            self.values.update(zip(op.outputs, outputs, strict=False))
            own_steps = range(0) if isinstance(op, If) else range(first_step, len(self.steps.steps))
            cache = op.shape_cache or ShapeCache()
            self.applications.append(Application(op, cache.key, Signature.of(inputs, outputs), own_steps, flops))

    def value(self, name: str, graph: OpGraph) -> Value:
        if name not in self.values:
            self.values[name] = Value.of(graph.constants[name])
        return self.values[name]

    def _inline(self, op: If, inputs: list[Any]) -> list[Value]:
        check_shape_operand(inputs[0].size)
        branch = op.chosen(inputs[0].numbers)
        self.walk(branch.nodes, branch)
        return [self.value(info.name, branch) for info in branch.outputs]

    def _apply(self, op: Operator, inputs: list[Value | None]) -> tuple[list[Value], int]:
        outs, flops = op.infer_shape(inputs), 0
        if not self.stage.deciding.isdisjoint(op.outputs) or _is_cheap_to_fold(op, inputs, outs):
            results = self._fold(op, inputs, outs)
        elif all(out.size == 0 for out in outs):
            results = list(map(self.steps.new, outs))
        else:
            if op.tabulates:  # the comparison leaves a guard, so no replay builds such tables either
                self.device.check_memory(outs[0].size * outs[0].dtype.itemsize)
            results, flops = op.emit(self.steps, outs, *inputs), op.flops(outs, *inputs)
        return [result.with_lod(out.lod) for result, out in zip(results, outs, strict=True)], flops

    def _fold(self, op: Operator, inputs: list[Value | None], outs: list[Value]) -> list[Value]:
        for out in outs:
            out.shape = tuple(map(pin, out.shape))
            self.device.check_memory(out.size * out.dtype.itemsize)
        large = any(out.size > MOST_TRACED_ELEMENTS for out in outs)
        for index in range(len(inputs)) if large else op.shape_inputs:
            if index < len(inputs) and (operand := inputs[index]) and operand.has_traced_elements:
                pinned = np.array(operand.numbers, operand.dtype).reshape(operand.shape)
                inputs = [*inputs[:index], Value.of(pinned), *inputs[index + 1 :]]
        with np.errstate(all="ignore"):
            folded = zip(op.fold(outs, *inputs), outs, strict=False)
            return [Value.of_elements(np.asarray(elements), out.dtype) for elements, out in folded]


def _is_cheap_to_fold(op: Operator, inputs: list[Value | None], outs: list[Value]) -> bool:
    """Folding what no shape needs is only for speed, so it must tie the trace to nothing."""
    if not op.reads_elements:
        return True
    if not op.computes or any(value and value.known is None for value in inputs):
        return False
    if any(value and value.has_traced_elements for index, value in enumerate(inputs) if index in op.shape_inputs):
        return False
    return all(not isinstance(out.size, Traced) and peek(out.size) <= FOLDED_ELEMENTS for out in outs)
