"""One trace of a segment: its steps for all the inputs that pass its guards. Threads share it, and none changes it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..graph.dtypes import INT32, INT64, Array
from ..graph.lod import Lod
from ..graph.tracing import Tape
from ..graph.value import Buffer, Value
from ..ops.base import Operator, OpGraph
from ..ops.steps import Step
from .device import DeviceContext, addressing_error
from .folding import FOLDED_ELEMENTS
from .linker import LinkedProgram
from .planner import Planner
from .schedule import Stage


def _leaves(stage: Stage, arrays: Sequence[Array], lods: Sequence[Lod]) -> list[Any]:
    """All that a plan may depend on, as one flat list: ranks, sizes, LoD levels and the elements of shape tensors."""
    leaves: list[Any] = []
    for name, array, lod in zip(stage.inputs, arrays, lods, strict=True):
        leaves += (array.ndim, len(lod), *array.shape, *lod)
        if name in stage.shape_tensors:
            leaves += array.ravel().tolist() if traces_elements(array) else [array.tobytes()]
    return leaves


def traces_elements(array: Array) -> bool:
    return array.dtype in (INT32, INT64) and array.size <= FOLDED_ELEMENTS


class Trace:
    def __init__(
        self,
        stage: Stage,
        graph: OpGraph,
        device: DeviceContext,
        operators: Mapping[Operator, Operator],
        arrays: Sequence[Array],
        lods: Sequence[Lod],
    ) -> None:
        self.stage, self.tape = stage, Tape()
        self._open: list[int] = []  # the positions of the leaves that are the tape's inputs
        self._fixed: list[tuple[int, Any]] = []
        self._equal: list[tuple[int, int]] = []  # the positions of leaves that share a symbol
        self._named: dict[Any, tuple[int, Any]] = {}
        self._leaf_count = 0

        planner = Planner(stage, device, operators)
        declared = {info.name: info.shape for info in graph.inputs}
        inputs = [
            self._input(name, a, lod, declared.get(name))
            for name, a, lod in zip(stage.inputs, arrays, lods, strict=True)
        ]
        planner.values.update(zip(stage.inputs, inputs, strict=True))
        planner.walk([graph.nodes[index] for index in stage.nodes], graph)

        # An input whose elements planning has read is a constant of the plan, so its array goes unused.
        external = [value.buffer if value.known is None else Buffer(0) for value in inputs]
        taken = set(external)
        self.outputs = [planner.values[name] for name in stage.outputs]
        for value in self.outputs:
            # A result that is dense in a buffer of its own is written straight into the caller's array.
            target = value
            if value.buffer in taken or not value.fills_buffer() or not value.is_dense():
                target = planner.steps.new(value)
                planner.steps.copy(value, target)
            external.append(target.buffer)
            taken.add(target.buffer)
        planner.drop_unread_copies(external)
        self.operators = planner.traced
        self.kernels = [step.kernel for step in planner.steps.steps]
        try:
            self._link(planner.steps.steps, external, device)
        except (OverflowError, ValueError) as error:
            raise addressing_error(error) from None

    def _link(self, steps: Sequence[Step], external: Sequence[Buffer | None], device: DeviceContext) -> None:
        """Each place links in its own way. `external` are the buffers of the inputs, then those of the outputs."""
        self.linked = LinkedProgram(self.tape, steps, external)

    def _leaf(self, value: Any, traced: bool = False, name: Any = None) -> Any:
        position, self._leaf_count = self._leaf_count, self._leaf_count + 1
        if not traced:
            self._fixed.append((position, value))
            return value
        if (name, value) in self._named:
            first, symbol = self._named[name, value]
            self._equal.append((position, first))
            return symbol
        self._open.append(position)
        symbol = self.tape.input(value)
        if name is not None:
            self._named[name, value] = position, symbol
        return symbol

    def _input(self, name: str, array: Array, lod: Lod, declared: Sequence[int | str | None] | None) -> Value:
        """Sizes of 0 and 1 stay fixed: they change how things broadcast, and a batch of 1 makes for simpler steps."""
        self._leaf(array.ndim)
        self._leaf(len(lod))
        is_shape_tensor = name in self.stage.shape_tensors
        # What a body declares is not enforced, so a size that departs from it is one that changes.
        labels = declared if declared and len(declared) == array.ndim else [None] * array.ndim
        shape = tuple(
            self._leaf(size, size > 1 and not (type(label) is int and label == size) and not is_shape_tensor, label)
            for size, label in zip(array.shape, labels, strict=True)
        )
        value = Value.dense(shape, array.dtype)
        value.lod = tuple(self._leaf(level, True, "LoD") for level in lod)
        if not is_shape_tensor:
            return value
        if traces_elements(array):
            counts_down = self.stage.repeats  # elsewhere a negative number is an axis or a flag, and stays
            leaves = [self._leaf(n, n > 1 or (counts_down and n < -1)) for n in array.ravel().tolist()]
            elements = np.array(leaves, object).reshape(shape)
        else:
            self._leaf(array.tobytes())
            elements = array.copy()
        return Value.of_elements(elements, array.dtype).with_lod(value.lod)

    def leaf_slots(self) -> dict[int, int]:
        """The slot of each leaf that is not fixed, by its position."""
        slots = dict(zip(self._open, self.tape.input_slots, strict=True))
        return slots | {position: slots[first] for position, first in self._equal}

    def tape_inputs(self, arrays: Sequence[Array], lods: Sequence[Lod]) -> list[Any] | None:
        """None if the arrays differ from the traced ones in what the tape leaves out."""
        leaves = _leaves(self.stage, arrays, lods)
        if len(leaves) != self._leaf_count:
            return None
        for position, value in self._fixed:
            if leaves[position] != value:
                return None
        for position, first in self._equal:
            if leaves[position] != leaves[first]:
                return None
        return [leaves[position] for position in self._open]

    def replay(self, arrays: Sequence[Array], lods: Sequence[Lod]) -> list[Any] | None:
        inputs = self.tape_inputs(arrays, lods)
        return None if inputs is None else self.tape.replay(inputs)
