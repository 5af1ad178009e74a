"""Plans for a stream, whose lengths change with every run and seldom recur.

A new plan for each token would replay the whole tape and place every buffer again. Instead one plan moves along: it
replays what depends on the sizes that have changed, and its buffers that grow have room to spare.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .. import native
from ..graph.dtypes import Array
from ..graph.lod import Lod
from ..graph.tracing import Dim
from .device import DeviceContext
from .layouts import fits
from .plans import BoundPlan, Key, Plan
from .segment import SegmentRunner
from .trace import Trace
from .tuner import Placement

MOST_UPDATES = 32


class Update(NamedTuple):
    """What follows from some of a tape's inputs. Terms, sizes and tables are each a position and a slot."""

    replay: Callable[[list[Any]], bool]
    terms: list[tuple[int, int]]
    sizes: list[tuple[int, int]]
    tables: list[tuple[int, int]]
    outputs: list[int]


def _update(trace: Trace, inputs: Sequence[int]) -> Update:
    (slots, replay), linked = trace.tape.following(inputs), trace.linked
    terms = [(term, slot) for term, slot in enumerate(linked.term_slots()) if slot in slots]
    size_terms = linked.size_terms()
    shapes: list[tuple[Any, ...]] = [out.shape for out in trace.outputs]
    factors = [[slot for size in shape if type(size) is Dim for slot in size.factors] for shape in shapes]
    return Update(
        replay,
        terms,
        [(term, slot) for term, slot in terms if term in size_terms],
        [(buffer, slot) for buffer, slot in linked.tables if slot in slots],
        [position for position, own in enumerate(factors) if not slots.isdisjoint(own)],
    )


class MovingPlan(BoundPlan):
    """Its `plan` is a copy that no other thread sees, so it may change."""

    def __init__(self, start: Plan, device: DeviceContext) -> None:
        self._device, self._updates = device, dict[tuple[int, ...], Update]()
        self._steps = start.trace.linked.bind(start.values, device)
        self._steps.separate_sizes()
        super().__init__(Plan(start.trace, start.values.copy(), device), [], device)

    def _place(self, device: DeviceContext) -> None:
        self.placement = Placement(self._steps, device.settings._replace(l3_size=0))  # bands suit one size alone

    def move(self, inputs: list[int]) -> bool:
        """False if a guard fails or the tensors outgrow the cache budget. The plan is then of no further use."""
        plan, steps, device = self.plan, self._steps, self._device
        trace, values, changed = plan.trace, plan.values, []
        for slot, value in zip(trace.tape.input_slots, inputs):  # noqa: B905, the keyword is slow
            if values[slot] != value:
                values[slot] = value
                changed.append(slot)
        if (update := self._updates.get(key := tuple(changed))) is None:
            if len(self._updates) == MOST_UPDATES:
                self._updates.clear()
            update = self._updates[key] = _update(trace, key)
        if not update.replay(values):
            return False
        for term, slot in update.terms:
            steps.terms[term] = values[slot]
        for buffer, slot in update.tables:
            steps.locations[buffer, 1] = native.address_of(values[slot])
        for term, slot in update.sizes:
            if values[slot] > steps.sizes[term]:
                self._make_room(update)
                break
        for position in update.outputs:
            out: Any = trace.outputs[position]
            plan.outputs[position] = tuple([n.replayed(values) if type(n) is Dim else n for n in out.shape]), out.dtype
        layout, settings = self.placement.layout, device.settings
        plan.output_bytes = sum([math.prod(shape) * dtype.itemsize for shape, dtype in plan.outputs])
        return fits(layout, settings.l3_size) and plan.output_bytes + layout.bytes <= settings.memory_limit

    def _make_room(self, update: Update) -> None:
        for term, slot in update.sizes:
            self._steps.sizes[term] = 2 * self.plan.values[slot]
        self._place(self._device)


class MovingSegmentRunner(SegmentRunner):
    _moving: MovingPlan | None = None

    def _switch_plan(self, key: Key, arrays: list[Array], lods: dict[str, Lod]) -> tuple[BoundPlan, bool]:
        last, moving = self.last, self._moving
        if last and not lods and not self._always_instrumented:
            trace = last.plan.trace
            if (inputs := trace.tape_inputs(arrays, [()] * len(arrays))) is not None and not last.plan.has_lods:
                self.last = self._moving = None  # an interrupted move leaves nothing half done
                if not moving or moving.plan.trace is not trace:
                    moving = MovingPlan(last.plan, self.device)
                try:
                    moved = moving.move(inputs)
                except OverflowError:
                    moved = False
                if moved:
                    self.plan_misses += 1
                    moving.key, self._operators.last_plans[self.stage] = key, moving.plan
                    self.last = self._moving = moving
                    return moving, False
        return super()._switch_plan(key, arrays, lods)
