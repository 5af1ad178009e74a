"""Runs one segment on a GPU: step by step for a new shape, and as CUDA graphs from its second run on."""

from collections.abc import Iterable
from contextlib import nullcontext
from time import perf_counter
from typing import cast

import numpy as np

from ... import native
from ...graph.dtypes import Array
from ...native import cuda
from ...ops.base import Operator, OpGraph
from ...ops.conv import Conv
from ..choices import Choices
from ..device import DeviceContext
from ..profile import StepTime
from ..schedule import Stage
from ..segment import SegmentRunner, failure
from ..variant import Plan
from .arena import shared_hot_region
from .device import CUDADeviceContext
from .plan import CudaPlan, CudaVariant, aligned
from .profile import StepTimer


class CudaSegmentRunner(SegmentRunner):
    variant_type, plan_type = CudaVariant, CudaPlan
    device: CUDADeviceContext

    def __init__(self, stage: Stage, graph: OpGraph, device: DeviceContext, choices: Choices) -> None:
        super().__init__(stage, graph, device, choices)
        self._always_with_care = True
        _forgo_winograd(graph.nodes[index] for index in stage.nodes)

    def _run_with_care(
        self, plan: Plan, arrays: list[Array], outputs: list[Array], recurs: bool, profile: list[StepTime] | None
    ) -> None:
        plan, device = cast(CudaPlan, plan), self.device
        variant, placement, offsets = plan.variant, plan.placement, plan.offsets
        staging = device.arena.staging.reserve(plan.staged_bytes)
        staged = staging.pinned_bytes()
        tables = [(buffer, plan.values[slot]) for buffer, slot in variant.split.tables.items()]
        for buffer, array in (*zip(variant.input_buffers, arrays, strict=True), *tables):
            if buffer in offsets:
                np.ndarray(array.shape, array.dtype, staged, offsets[buffer])[...] = array

        replays = profile is None and plan.scratch_version == device.gpu.scratch_version
        if replays and placement.tuning:
            placement.prepare_repeat(self._situation(arrays), self.choices)
        times = None if profile is None else StepTimer(plan)
        shared = shared_hot_region(device.get_place().index)
        with shared.lock if device.settings.l3_locked else nullcontext():
            _, _, hot, cold, _ = placement.layout
            own_hot = 0 if device.settings.l3_locked else aligned(hot)
            own = device.arena.reserve_on_device(own_hot + cold)
            first = shared.reserve(hot) if device.settings.l3_locked else own
            memory = first.serial, own.serial, staging.serial, plan.scratch_version, placement.window_bytes
            if not replays or memory != plan.captured_for:
                twins = [staging.address + offset for offset in offsets.values()]
                bases = [first.address, own.address + own_hot, *twins, *variant.split.constant_addresses]
                cuda.bind(placement.layout.plan, bases)
                if replays:
                    self._capture(plan, memory)
            with times or nullcontext():
                elapsed = self._run_legs(plan, staged, replays)
        plan.scratch_version = device.gpu.scratch_version
        if replays and placement.tuning:
            placement.record(self._situation(arrays), self.choices, elapsed)
            if not placement.tuning and not placement.window_bytes:
                plan.graphs, plan.captured_for = {}, None  # they hold a part of L2 that nothing needs now

        for buffer, output in zip(variant.output_buffers, outputs, strict=True):
            output[...] = np.ndarray(output.shape, output.dtype, staged, offsets[buffer])
        if profile is not None and times:
            profile += times.steps()

    def _capture(self, plan: CudaPlan, memory: tuple[int, ...]) -> None:
        plan.graphs, plan.captured_for = {}, None
        steps, window = plan.placement.layout.plan, plan.placement.window_bytes
        legs = plan.variant.split.legs
        plan.graphs = {leg.steps: self.device.gpu.capture(steps, leg.steps, window) for leg in legs if leg.steps}
        plan.captured_for = memory

    def _run_legs(self, plan: CudaPlan, staged: Array, replays: bool) -> float:
        device, steps, start = self.device, plan.placement.layout.plan, perf_counter()
        for leg, layout in zip(plan.variant.split.legs, plan.cpu_layouts, strict=True):
            device.seconds_until_pause()
            if leg.steps:
                gpu = device.gpu
                if not (gpu.replay(steps, leg.steps, plan.graphs[leg.steps]) if replays else gpu.run(steps, leg.steps)):
                    raise failure(plan, steps, native.BAD_INDEX)
            if layout:
                memory = device.arena.reserve(layout.bytes)
                self._call(plan, layout.plan, [memory, memory, *[staged[plan.offsets[b] :] for b in leg.shared]])
        return perf_counter() - start


def _forgo_winograd(ops: Iterable[Operator]) -> None:
    """Only the CPU has its kernels. The operators are this thread's own."""
    for op in ops:
        if isinstance(op, Conv):
            op.allow_winograd = False
        for inner in op.subgraphs:
            _forgo_winograd(inner.nodes)
