"""One thread's way through a model: its own operators, plans and device context, over the shared weights."""

from __future__ import annotations

import dataclasses
import itertools
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..graph.dtypes import Array, copied, plain_array
from ..graph.lod import Lod
from ..ops.base import Operator, OpGraph, ShapeCache
from .choices import Choices
from .device import DeviceContext, Settings
from .host import HostRunner
from .place import Place
from .profile import StepTime
from .schedule import Stage, schedule
from .segment import SegmentRunner


class Model:
    """What all threads and clones share."""

    def __init__(self, graph: OpGraph, settings: Settings, unused_inputs: Sequence[str] = ()) -> None:
        self.graph, self.settings, self.unused_inputs = graph, settings, unused_inputs
        self.choices = Choices()
        self.streams = itertools.count()
        self._schedules: dict[int, list[Stage]] = {}

    def stages(self, graph: OpGraph) -> list[Stage]:
        if id(graph) not in self._schedules:
            self._schedules.setdefault(id(graph), schedule(graph))
        return self._schedules[id(graph)]


def _back_end(place: Place) -> tuple[type[DeviceContext], type[SegmentRunner]]:
    if place.kind == "cpu":
        return DeviceContext, SegmentRunner
    from .cuda.device import CUDADeviceContext
    from .cuda.segment import CudaSegmentRunner

    return CUDADeviceContext, CudaSegmentRunner


class GraphRunner:
    def __init__(self, graph: OpGraph, stages: list[Stage], session: Session) -> None:
        self.graph = graph
        host = weakref.proxy(session)
        self.runners = [
            session.runner_type(stage, graph, session.device, session.model.choices)
            if stage.native
            else HostRunner(stage, graph, session.device, host)
            for stage in stages
        ]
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
    def __init__(self, model: Model) -> None:
        self.model, self.running = model, False
        device_type, self.runner_type = _back_end(model.settings.place)
        self.device = device_type(model.settings, next(model.streams))
        self._originals: dict[int, OpGraph] = {}
        self._runners: dict[int, GraphRunner] = {}
        self._ops: list[Operator] = []
        refresh = weakref.WeakMethod(self._show_last_run)
        self._refresh = lambda: (method := refresh()) and method()
        self.main = self._runner(self._own_copy(model.graph))

    def _own_copy(self, graph: OpGraph) -> OpGraph:
        nodes = [
            op.with_subgraphs([self._own_copy(inner) for inner in op.subgraphs]).replaced(
                shape_cache=ShapeCache(self._refresh)
            )
            for op in graph.nodes
        ]
        self._ops += nodes
        copy = dataclasses.replace(graph, nodes=nodes)
        self._originals[id(copy)] = graph
        return copy

    def _runner(self, graph: OpGraph) -> GraphRunner:
        if id(graph) not in self._runners:
            self._runners[id(graph)] = GraphRunner(graph, self.model.stages(self._originals[id(graph)]), self)
        return self._runners[id(graph)]

    @property
    def random(self) -> np.random.Generator:
        return self.device.random

    def check_memory(self, size: int) -> None:
        self.device.check_memory(size)

    def run_graph(self, graph: OpGraph, inputs: Sequence[Array]) -> list[Array]:
        runner = self._runner(graph)
        tensors = {info.name: array for info, array in zip(graph.inputs, inputs, strict=True)}
        self.device.seconds_until_pause()  # even a body without operators must honour the timeout
        runner.run(tensors, {}, None, copy=False)
        return [tensors[name] for name in runner.output_names]

    def _segments(self) -> Iterator[SegmentRunner]:
        return (r for graph in self._runners.values() for r in graph.runners if isinstance(r, SegmentRunner))

    def _show_last_run(self) -> None:
        for segment in self._segments():
            segment.show_last_run()

    def shrink(self) -> None:
        self.device.shrink()
        for segment in self._segments():
            segment.forget_plans()

    def stats(self) -> dict[str, Any]:
        segments, settings = list(self._segments()), self.model.settings
        caches = [op.shape_cache for op in self._ops if op.shape_cache]
        placements = [segment.last_plan.placement for segment in segments if segment.last_plan]
        return {
            "shape_cache": {
                "hits": sum(cache.hits for cache in caches) + sum(s.shape_hits for s in segments),
                "misses": sum(cache.misses for cache in caches) + sum(s.shape_misses for s in segments),
            },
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
