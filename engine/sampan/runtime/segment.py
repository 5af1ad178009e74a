"""Runs one segment for one thread: finds or makes its plan, binds the arrays, and calls C."""

import math
import time
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from contextlib import nullcontext

import numpy as np

from .. import native
from ..errors import BUGS, SampanError, internal_error
from ..graph.dtypes import Array
from ..graph.lod import Lod
from ..graph.tracing import replayed
from ..graph.value import Value
from ..ops.base import OpGraph, Signature
from .arena import SHARED_HOT_REGION
from .choices import Choices, Situation
from .device import PAUSE_SECONDS, DeviceContext
from .layouts import Layout
from .planner import operand_error
from .profile import StepTime
from .schedule import Stage
from .variant import Plan, Variant

MOST_PLANS = 128
MOST_LARGE_PLANS = 8
MOST_VARIANTS = 16


class SegmentRunner:
    variant_type, plan_type = Variant, Plan  # another place has its own kinds of both

    def __init__(self, stage: Stage, graph: OpGraph, device: DeviceContext, choices: Choices) -> None:
        self.stage, self.graph, self.device, self.choices = stage, graph, device, choices
        self._deciding = [position for position, name in enumerate(stage.inputs) if name in stage.deciding]
        self._always_with_care = device.settings.l3_locked
        self._variants: list[Variant] = []
        self._plans: OrderedDict[Hashable, Plan] = OrderedDict()
        self._key: list[Hashable] | None = None
        self.last_plan: Plan | None = None
        self._shown: Plan | None = None
        self.plan_hits = self.plan_misses = self.traces = 0
        self.shape_hits = self.shape_misses = 0  # of the operators that a plan stood in for

    def run(self, tensors: dict[str, Array], lods: dict[str, Lod], profile: list[StepTime] | None) -> None:
        stage, device = self.stage, self.device
        arrays = [tensors[name] for name in stage.inputs]
        key: list[Hashable] = [array.shape for array in arrays]
        if lods:
            key += [lods.get(name, ()) for name in stage.inputs]
        for position in self._deciding:
            key.append(arrays[position].tobytes())
        plan = self.last_plan
        if plan and key == self._key:
            self.plan_hits += 1
            self.shape_hits += len(plan.variant.applications)
            recurs = True
        else:
            plan, recurs = self._find_plan(key, arrays, lods)

        outputs = [np.empty(shape, dtype) for shape, dtype in plan.outputs]
        if (plan.placement.tuning and recurs) or profile is not None or self._always_with_care:
            self._run_with_care(plan, arrays, outputs, recurs, profile)
        else:
            _, steps, hot, cold, size = plan.placement.layout
            memory = device.arena.reserve(size)
            self._call(plan, steps, [memory, memory[hot:] if cold else memory, *arrays, *outputs])
        for name, output in zip(stage.outputs, outputs):  # noqa: B905, the keyword is slow
            tensors[name] = output
        if plan.has_lods:
            lods.update(zip(stage.outputs, plan.lods, strict=True))

    def _find_plan(self, key: list[Hashable], arrays: list[Array], lods: dict[str, Lod]) -> tuple[Plan, bool]:
        previous, self.last_plan = self.last_plan, None
        plan = self._plans.get(tuple(key))
        recurs, traces = plan is not None, self.traces
        if plan:
            self.plan_hits += 1
            self._plans.move_to_end(tuple(key))
        else:
            self.plan_misses += 1
            try:
                plan = self._make_plan(arrays, [lods.get(name, ()) for name in self.stage.inputs])
            except BUGS as cause:
                raise internal_error("to plan the run", cause) from cause
            self._plans[tuple(key)] = plan
            self._forget_old_plans(plan)
        if traces == self.traces:
            count = len(plan.variant.applications)
            changed = plan.variant.traced_ops if previous and previous.variant is plan.variant else count
            self.shape_misses += changed
            self.shape_hits += count - changed
        self._key, self.last_plan = key, plan
        return plan, recurs

    def _forget_old_plans(self, newest: Plan) -> None:
        """A plan in bands is large, and costs little beside its run, so few of them stay."""
        if len(self._plans) > MOST_PLANS:
            self._plans.popitem(last=False)
        if newest.is_large:
            for key in [key for key, plan in self._plans.items() if plan.is_large][:-MOST_LARGE_PLANS]:
                del self._plans[key]

    def _make_plan(self, arrays: list[Array], lods: list[Lod]) -> Plan:
        for variant in self._variants:
            if (values := variant.replay(arrays, lods)) is not None:
                return self.plan_type(variant, values, self.device)
        self.traces += 1
        self._shown = None
        variant = self.variant_type(self.stage, self.graph, self.device, arrays, lods)
        self._variants = [variant, *self._variants[: MOST_VARIANTS - 1]]
        return self.plan_type(variant, variant.trace.values, self.device)

    def _run_with_care(
        self, plan: Plan, arrays: list[Array], outputs: list[Array], recurs: bool, profile: list[StepTime] | None
    ) -> None:
        """The run with tuning, profiling or the shared hot region."""
        placement = plan.placement
        if placement.tuning and recurs:
            placement.find_candidates(self.device.seconds_until_pause)
            placement.prepare_repeat(self._situation(arrays), self.choices)
        layout = placement.layout
        seconds = None if profile is None else np.zeros(len(plan.variant.kernels))
        layout.plan.record_times(seconds)
        try:
            elapsed = self._timed(plan, layout, [*arrays, *outputs])
        finally:
            layout.plan.record_times(None)
        if placement.tuning:
            placement.record(self._situation(arrays), self.choices, elapsed)
        if profile is not None and seconds is not None:
            profile += step_times(plan, seconds.tolist())

    def _situation(self, arrays: list[Array]) -> Situation:
        shapes = tuple((name, array.shape) for name, array in zip(self.stage.inputs, arrays, strict=True))
        return Situation("".join(self.stage.outputs[:1]), self.device.settings.l3_size, shapes)

    def _timed(self, plan: Plan, layout: Layout, callers: list[Array]) -> float:
        """The time leaves out the wait for a turn in the shared region."""
        locked = self.device.settings.l3_locked
        own = self.device.arena.reserve(layout.cold if locked else layout.bytes)
        with SHARED_HOT_REGION.turn(self.device.seconds_until_pause) if locked else nullcontext():
            regions = [SHARED_HOT_REGION.reserve(layout.hot), own] if locked else [own, own[layout.hot :]]
            start = time.perf_counter()
            self._call(plan, layout.plan, regions + callers)
            return time.perf_counter() - start

    def _call(self, plan: Plan, steps: native.Plan, bases: Sequence[Array]) -> None:
        device = self.device
        seconds = PAUSE_SECONDS if device.deadline == math.inf else device.seconds_until_pause()
        status = steps.run(device.kernels, bases, 0, seconds)
        while status == native.PAUSED:
            status = steps.run(device.kernels, bases, steps.state.step, device.seconds_until_pause())
        if status != native.DONE:
            raise failure(plan, steps, status)

    def show_last_run(self) -> None:
        """Brings the operators' last shapes up to date with the plan that ran instead of them."""
        if self.last_plan is None or self.last_plan is self._shown:
            return
        self._shown = self.last_plan
        for op, key, signature, _, _ in self.last_plan.variant.applications:
            if op.shape_cache:
                op.shape_cache.key = key
                op.shape_cache.signature = Signature(*[replayed(part, self.last_plan.values) for part in signature])

    def forget_plans(self) -> None:
        self._plans.clear()


def failure(plan: Plan, steps: native.Plan, status: int) -> SampanError:
    state = steps.state
    if status != native.BAD_INDEX:
        return SampanError("The system refused the scratch memory that this run needs.")

    op, _, signature, _, _ = next(a for a in plan.variant.applications if steps.program.origins[state.step] in a.steps)
    operands = [Value(shape, np.dtype(np.void)) for shape in replayed(signature.input_shapes, plan.values)]
    return operand_error(op, operands, op.describe_bad_index(state.bad_index, state.bad_limit))


def step_times(plan: Plan, seconds: list[float]) -> list[StepTime]:
    """An operator's arithmetic is shared among its steps by their times, leaving out the copies."""
    kernels = plan.variant.kernels
    times = [StepTime("outputs", "Copy", kernel, spent, 0, ()) for kernel, spent in zip(kernels, seconds, strict=True)]
    for op, _, signature, steps, flops in plan.variant.applications:
        working = {step: seconds[step] for step in steps if kernels[step] not in ("copy", "pack")}
        for step in steps:
            share = working.get(step, 0) / (sum(working.values()) or 1)
            shape, total = replayed((signature.output_shapes[0], flops), plan.values)
            times[step] = StepTime(op.name, op.type, kernels[step], seconds[step], round(total * share), shape)
    return times
