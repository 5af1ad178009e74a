"""A model, which threads and clones share, and one thread's session over it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ..graph.dtypes import Array, copied, plain_array
from ..graph.lod import Lod
from ..ops.base import Operator, OpGraph
from ..ops.control import Carrier, Progress
from .choices import Choices
from .device import DeviceContext, Settings
from .host import HostRunner
from .operators import ThreadOperators
from .place import Place
from .plans import PlanCache
from .profile import BodyTimes, StepTime
from .reference import ReferenceRunner
from .schedule import Stage, one_by_one, schedule
from .segment import SegmentRunner

if TYPE_CHECKING:
    from .rounds.runner import ScriptRunner


class Model:
    """The weights, stages, traces, plans and tuning choices. Unless it is `planned`, it runs operator by operator."""

    def __init__(self, graph: OpGraph, settings: Settings, unused_inputs: Sequence[str], planned: bool) -> None:
        self.graph, self.settings, self.unused_inputs, self.planned = graph, settings, unused_inputs, planned
        self.choices = Choices()
        self.plan_caches: dict[Stage, PlanCache] = {}
        self.serials = itertools.count()
        self.derived: dict[Any, Any] = {}  # what owns further graphs, which must live as long as their schedules
        self._schedules: dict[int, list[Stage]] = {}

    def stages(self, graph: OpGraph, repeats: bool = False) -> list[Stage]:
        if id(graph) not in self._schedules:
            self._schedules.setdefault(id(graph), schedule(graph, repeats) if self.planned else one_by_one(graph))
        return self._schedules[id(graph)]


def _back_end(place: Place) -> tuple[type[DeviceContext], type[SegmentRunner]]:
    if place.kind == "cpu":
        return DeviceContext, SegmentRunner
    from .cuda.device import CUDADeviceContext
    from .cuda.segment import CudaSegmentRunner

    return CUDADeviceContext, CudaSegmentRunner


class GraphRunner:
    def __init__(self, graph: OpGraph, session: Session, segment_type: type[SegmentRunner]) -> None:
        stages, single = session.model.stages(graph), HostRunner if session.model.planned else ReferenceRunner
        self.runners = [(segment_type if stage.native else single)(stage, graph, session) for stage in stages]
        self.output_names = [info.name for info in graph.outputs]
        self.constant_outputs: dict[str, Any] = {
            n: plain_array(graph.constants[n], graph.dtypes[n]) for n in self.output_names if n in graph.constants
        }
        # Anything but a segment's result may share memory with an input, a constant or another output.
        fresh = {name for stage in stages if stage.native for name in stage.outputs}
        self.borrowed_outputs = [name for name in self.output_names if name not in fresh]

    def run(
        self, tensors: dict[str, Array], lods: dict[str, Lod], profile: list[StepTime] | None, copy: bool = True
    ) -> None:
        """Takes the inputs in `tensors`, and leaves the outputs there. Only with `copy` may the caller change them."""
        for runner in self.runners:
            runner.run(tensors, lods, profile)
            for name in runner.stage.dead:
                del tensors[name]
        if self.constant_outputs:
            tensors.update(self.constant_outputs)
        for name in self.borrowed_outputs if copy else ():
            tensors[name] = copied(tensors[name])


class Session:
    """All that belongs to one thread: its arena, its patched steps and its operators' last shapes."""

    def __init__(self, model: Model) -> None:
        self.model, self.running = model, False
        device_type, self.runner_type = _back_end(model.settings.place)
        self.device = device_type(model.settings, next(model.serials))
        self.operators = ThreadOperators()
        self._runners: dict[int, GraphRunner] = {}
        self._scripts: dict[int, ScriptRunner | None] = {}
        self.body_times: BodyTimes | None = None  # while an operator with subgraphs is profiled
        self.main = self.runner(model.graph)

    def runner(self, graph: OpGraph, segment_type: type[SegmentRunner] | None = None) -> GraphRunner:
        if id(graph) not in self._runners:
            self._runners[id(graph)] = GraphRunner(graph, self, segment_type or self.runner_type)
        return self._runners[id(graph)]

    @cached_property
    def ops(self) -> list[Operator]:
        return self.operators.for_users(self.model.graph)

    @property
    def random(self) -> np.random.Generator:
        return self.device.random

    def check_memory(self, size: int) -> None:
        self.device.check_memory(size)

    def run_graph(self, graph: OpGraph, inputs: Sequence[Array]) -> list[Array]:
        runner = self.runner(graph)
        tensors = {info.name: array for info, array in zip(graph.inputs, inputs, strict=True)}
        self.device.seconds_until_pause()  # even a body without operators must honour the timeout
        if self.body_times is None:
            runner.run(tensors, {}, None, copy=False)
        else:
            steps: list[StepTime] = []
            runner.run(tensors, {}, steps, copy=False)
            self.body_times.add(steps)
        return [tensors[name] for name in runner.output_names]

    def run_rounds(self, op: Carrier, arrays: Sequence[Any]) -> Progress | None:
        if not self.model.planned or self.model.settings.place.kind != "cpu":
            return None
        if id(op.body) not in self._scripts:
            from .rounds.runner import script_runner

            self._scripts[id(op.body)] = script_runner(op, self)
        script = self._scripts[id(op.body)]
        progress = script.run(arrays, self.body_times) if script else None
        if progress and progress.finished and self.body_times:
            self.body_times.driver = "rounds"
        return progress

    def _segments(self) -> Iterator[SegmentRunner]:
        return (r for graph in self._runners.values() for r in graph.runners if isinstance(r, SegmentRunner))

    def shrink(self) -> None:
        self.device.shrink()
        self._scripts.clear()
        for segment in self._segments():
            segment.forget_plans()

    def stats(self) -> dict[str, Any]:
        segments, settings = list(self._segments()), self.model.settings
        caches = [op.shape_cache for op in self.operators.values() if op.shape_cache]
        placements = [segment.last.placement for segment in segments if segment.last]
        return {
            "shape_cache": {"hits": sum(c.hits for c in caches), "misses": sum(c.misses for c in caches)},
            "plans": {
                "hits": sum(segment.plan_hits for segment in segments),
                "misses": sum(segment.plan_misses for segment in segments),
                "traces": sum(segment.traces for segment in segments),
            },
            "arena_bytes": self.device.arena.used,
            "l3": {
                "size": settings.l3_size,
                "locked": settings.l3_locked,
                "autotune": settings.l3_autotune,
                "hot_bytes": max((placement.layout.hot for placement in placements), default=0),
                "choices": self.model.choices.stored(),
            },
        }
