"""One trace of a segment, and the plans that it gives for all the inputs that pass its guards."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import native
from ..errors import SampanError
from ..graph.dtypes import INT32, INT64, Array, DType
from ..graph.lod import Lod
from ..graph.shapes import Shape
from ..graph.tracing import Tape, replayed
from ..graph.value import Buffer, Value
from ..ops.base import OpGraph
from ..ops.steps import Step
from .device import DeviceContext
from .folding import FOLDED_ELEMENTS
from .linker import LinkedProgram
from .planner import Planner
from .schedule import Stage
from .tuner import Placement


def _leaves(stage: Stage, arrays: Sequence[Array], lods: Sequence[Lod]) -> list[Any]:
    """All that a plan may depend on, as one flat list: each input's rank, sizes, levels and deciding elements."""
    leaves: list[Any] = []
    for name, array, lod in zip(stage.inputs, arrays, lods, strict=True):
        leaves += (array.ndim, len(lod), *array.shape, *lod)
        if name in stage.deciding:
            leaves += array.ravel().tolist() if _traces_elements(array) else [array.tobytes()]
    return leaves


def _traces_elements(array: Array) -> bool:
    return array.dtype in (INT32, INT64) and array.size <= FOLDED_ELEMENTS


class Variant:
    def __init__(
        self, stage: Stage, graph: OpGraph, device: DeviceContext, arrays: Sequence[Array], lods: Sequence[Lod]
    ) -> None:
        self.stage, self.trace = stage, Tape()
        self._open: list[int] = []  # the positions of the leaves that are the trace's inputs
        self._fixed: list[tuple[int, Any]] = []
        self._twins: list[tuple[int, int]] = []
        self._named: dict[Any, tuple[int, Any]] = {}
        self._leaf_count = 0

        planner = Planner(stage, device)
        declared = {info.name: info.shape for info in graph.inputs}
        inputs = [
            self._input(name, a, lod, declared.get(name))
            for name, a, lod in zip(stage.inputs, arrays, lods, strict=True)
        ]
        planner.values.update(zip(stage.inputs, inputs, strict=True))
        planner.walk([graph.nodes[index] for index in stage.nodes], graph)

        # An input whose elements planning has read is a constant of the plan, so its array goes unused.
        callers = [value.buffer if value.known is None else Buffer(0) for value in inputs]
        taken = set(callers)
        self.outputs = [planner.values[name] for name in stage.outputs]
        for value in self.outputs:
            # A result that is dense in a buffer of its own is written straight into the caller's array.
            target = value
            if value.buffer in taken or not value.fills_buffer() or not value.is_dense():
                target = planner.steps.new(value)
                planner.steps.copy(value, target)
            callers.append(target.buffer)
            taken.add(target.buffer)
        self.applications = planner.applications
        self.kernels = [step.kernel for step in planner.steps.steps]
        self.traced_ops = sum(application.key is None for application in self.applications)
        try:
            self._link(planner.steps.steps, callers, device)
        except (OverflowError, ValueError) as error:
            raise SampanError(f"A tensor of this run is beyond what the kernels can address: {error}.") from None

    def _link(self, steps: Sequence[Step], callers: Sequence[Buffer | None], device: DeviceContext) -> None:
        """Each place links in its own way. `callers` are the buffers of the inputs, then those of the outputs."""
        self.linked = LinkedProgram(self.trace, steps, callers)

    def _leaf(self, value: Any, traced: bool = False, name: Any = None) -> Any:
        position, self._leaf_count = self._leaf_count, self._leaf_count + 1
        if not traced:
            self._fixed.append((position, value))
            return value
        if (name, value) in self._named:
            twin, symbol = self._named[name, value]
            self._twins.append((position, twin))
            return symbol
        self._open.append(position)
        symbol = self.trace.input(value)
        if name is not None:
            self._named[name, value] = position, symbol
        return symbol

    def _input(self, name: str, array: Array, lod: Lod, declared: Sequence[int | str | None] | None) -> Value:
        """Sizes of 0 and 1 stay fixed: they change how things broadcast, and a batch of 1 makes for simpler steps."""
        self._leaf(array.ndim)
        self._leaf(len(lod))
        deciding = name in self.stage.deciding
        # What a body declares is not enforced.
        labels = declared if declared and len(declared) == array.ndim else [None] * array.ndim
        shape = tuple(
            self._leaf(size, size > 1 and type(label) is not int and not deciding, label)
            for size, label in zip(array.shape, labels, strict=True)
        )
        value = Value.dense(shape, array.dtype)
        value.lod = tuple(self._leaf(level, True, "LoD") for level in lod)
        if not deciding:
            return value
        if _traces_elements(array):
            elements = np.array([self._leaf(n, n > 1) for n in array.ravel().tolist()], object).reshape(shape)
        else:
            self._leaf(array.tobytes())
            elements = array.copy()
        return Value.of_elements(elements, array.dtype).with_lod(value.lod)

    def replay(self, arrays: Sequence[Array], lods: Sequence[Lod]) -> list[Any] | None:
        leaves = _leaves(self.stage, arrays, lods)
        if len(leaves) != self._leaf_count or any(leaves[position] != value for position, value in self._fixed):
            return None
        if any(leaves[position] != leaves[twin] for position, twin in self._twins):
            return None
        return self.trace.replay([leaves[position] for position in self._open])


class Plan:
    """A variant at concrete sizes. It holds no memory of a run."""

    is_large = False

    def __init__(self, variant: Variant, values: list[Any], device: DeviceContext) -> None:
        self.variant, self.values = variant, values
        self.outputs: list[tuple[Shape, DType]] = [(replayed(out.shape, values), out.dtype) for out in variant.outputs]
        self.lods: list[Lod] = [replayed(out.lod, values) for out in variant.outputs]
        self.has_lods = any(self.lods)
        self.output_bytes = sum(math.prod(shape) * dtype.itemsize for shape, dtype in self.outputs)
        device.check_memory(self.output_bytes)
        for shape, dtype in self.outputs:
            if math.prod(filter(None, shape)) * dtype.itemsize >= 1 << 63:
                raise SampanError(
                    f"An output of this run is empty, but its shape {list(shape)} is too large for NumPy."
                )
        try:
            self._settle(device)
        except OverflowError:
            raise SampanError("A tensor of this run is too large to address.") from None

    def _settle(self, device: DeviceContext) -> None:
        """Gives the buffers their locations. Each place does that in its own way."""
        self.placement = Placement(self.variant.linked.plan(self.values), device.settings)
        self.is_large = isinstance(self.placement.layout.plan, native.BandedPlan)
        device.check_memory(self.output_bytes + self.placement.layout.bytes)
