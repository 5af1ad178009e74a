"""The plans of a body's segment, as C picks among them in each round."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...graph.dtypes import Array
from ...native.scripts import KernelScript, KernelVariant
from ..device import DeviceContext
from ..layouts import fits, plain_layout
from ..plans import MOST_TRACES, Plan
from ..profile import StepTime
from ..segment import SegmentRunner, step_times
from .formulas import Formulas, Untranslatable
from .script import ScriptedSegment

HEADROOM = 2  # a tensor in the arena may grow so many times before the segment is placed again


class Variant:
    """A trace, placed for all rounds that pass its guards and whose tensors fit."""

    def __init__(self, plan: Plan, arrays: Sequence[Array], segment: ScriptedSegment, device: DeviceContext) -> None:
        if plan.has_lods:
            raise Untranslatable
        self.trace, formulas = plan.trace, Formulas(plan, arrays, segment.inputs, segment.outputs)
        self._values, self._varying = formulas.values, formulas.varying
        steps, sizes = self.trace.linked.bind(self._values, device), self.trace.linked.size_terms()
        for term, slot in enumerate(self.trace.linked.term_slots()):
            if slot in self._varying:
                formulas.emit("set_term", term, slot)
                if term in sizes:
                    steps.terms[term] = min(HEADROOM * steps.terms[term], 1 << 62)
                    formulas.emit("require_at_most", left=slot, right=steps.terms[term])
        layout = plain_layout(steps, device.settings.l3_size)
        if not fits(layout, device.settings.l3_size):  # such a round gains more by bands than Python costs it
            raise Untranslatable
        self.arena_bytes, count = layout.bytes, len(formulas.formulas)
        self._flops = {op: formulas.new_slot() for op, traced in self.trace.operators.items() if traced.steps}
        for op, total in self._flops.items():
            formulas.emit("add", total, total, formulas.slot_of(self.trace.operators[op].flops))
        self._runs = formulas.new_slot()
        formulas.emit("add", self._runs, self._runs, formulas.new_slot(1))
        self.native = KernelVariant(steps, formulas.formulas[:count], formulas.formulas[count:], formulas.slots)
        self._seconds = np.zeros(len(self.trace.kernels) + 1)  # never empty

    @property
    def values(self) -> list[Any]:
        """As in the last round that tried it."""
        slots = self.native.slots
        return [slots[slot] if slot in self._varying else value for slot, value in enumerate(self._values)]

    def record_times(self, wanted: bool) -> None:
        self.native.plan.record_times(self._seconds if wanted else None)
        self._seconds[:] = 0
        for slot in (self._runs, *self._flops.values()):
            self.native.slots[slot] = 0

    def times(self) -> list[StepTime]:
        """Summed over the rounds since `record_times`."""
        if not self.native.slots[self._runs]:
            return []
        flops = {op: self.native.slots[slot] for op, slot in self._flops.items()}
        return step_times(self, self._seconds[:-1].tolist(), flops)


class Variants:
    """Those of one segment."""

    def __init__(self, number: int, segment: ScriptedSegment, runner: SegmentRunner, script: KernelScript) -> None:
        self._number, self.segment, self._runner, self._script = number, segment, runner, script
        self.all: list[Variant] = []  # the newest first

    def make(self) -> Variant:
        """One for the inputs that the segment has now."""
        arrays = list(map(self._script.view, self.segment.inputs))
        return Variant(self._runner.plan_for(arrays), arrays, self.segment, self._runner.device)

    def add(self, variant: Variant) -> None:
        self.all.insert(0, variant)
        self._script.set_variants(self._number, [each.native for each in self.all[:MOST_TRACES]])
        del self.all[MOST_TRACES:]

    def last(self) -> Variant | None:
        for variant in self.all:
            if self._script.is_chosen(self._number, variant.native):
                return variant
        return None

    def times(self) -> Iterator[list[StepTime]]:
        """The last round's come last, so that a profile shows its shapes."""
        last = self.last()
        yield from (variant.times() for variant in reversed(self.all) if variant is not last)
        yield last.times() if last else []
