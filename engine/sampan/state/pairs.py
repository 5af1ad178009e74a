"""Which outputs feed which inputs: the check of those pairs, the state to start with, and the graphs to run."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import ConfigError, InputError, suggestion
from ..graph.dtypes import FLOAT32, STRING, Array, is_container
from ..graph.graph import TensorInfo
from ..graph.shapes import Shape, replace, show
from ..ops.attention.caches import TOKENS, WriteCache
from ..ops.base import OpGraph, all_operators
from ..ops.elementwise.maps import Cast
from ..ops.movement.copies import Concat
from ..ops.movement.views import Identity
from ..runtime.session import Model
from .flow import Conditions, StateFlow, condition_inputs
from .rewrite import CacheGroup, InPlaceGraph


class StatePairs:
    """`sources` names the output that feeds each state input. All streams of a model with these pairs share it."""

    segment_type = None

    @staticmethod
    def of(model: Model, pairs: Mapping[str, str]) -> "StatePairs":
        if not isinstance(pairs, Mapping) or not all(isinstance(n, str) for pair in pairs.items() for n in pair):
            raise ConfigError("stream takes a dict from output names to input names, such as {'stateN': 'state'}.")
        key = StatePairs, id(model.graph), frozenset(pairs.items())
        found: StatePairs = model.derived.get(key) or model.derived.setdefault(key, StatePairs(model, pairs))
        return found

    def __init__(self, model: Model, pairs: Mapping[str, str], graph: OpGraph | None = None) -> None:
        """`graph` is one that was cut from the model's, to run in its place."""
        self.graph = graph = graph or model.graph
        inputs, outputs = ({info.name: info for info in infos} for infos in (graph.inputs, graph.outputs))
        self.sources: dict[str, str] = {}
        for output, name in pairs.items():
            _check_pair(output, name, inputs, outputs)
            if name in self.sources:
                raise ConfigError(f"The input {name!r} is fed by two outputs, {self.sources[name]!r} and {output!r}.")
            self.sources[name] = output
        self.inputs = {name: inputs[name] for name in self.sources}
        self.other_inputs = [info for info in graph.inputs if info.name not in self.sources]
        self._outputs = outputs
        self._appended = set(_appended_axes(graph))
        # A GPU gets a copy of each input anyway, and the path without plans is there to vouch for the rest.
        self._works_in_place = model.planned and model.settings.place.kind == "cpu"
        self.conditions = [
            name for name in condition_inputs(graph) if self._works_in_place and name not in self.sources
        ]
        self._flows: dict[Conditions, StateFlow] = {}
        self._graphs: dict[tuple[Conditions, tuple[CacheGroup, ...]], InPlaceGraph] = {}

    def check_fit(self, name: str, shape: Shape) -> None:
        if not _may_be_equal(shape, self.inputs[name].shape):
            raise InputError(
                f"The output {self.sources[name]!r} has the shape {show(shape)}, so it cannot feed the input "
                f"{name!r}, which must be {self.inputs[name].describe()}."
            )

    def flow(self, conditions: Conditions) -> StateFlow:
        if conditions not in self._flows:
            truths = {
                name: any(value) for name, value in zip(self.conditions, conditions, strict=True) if len(value) == 1
            }
            self._flows.setdefault(
                conditions, StateFlow(self.graph, self.sources if self._works_in_place else {}, truths)
            )
        return self._flows[conditions]

    def in_place_graph(self, conditions: Conditions, state: Mapping[str, Array]) -> InPlaceGraph | None:
        """Caches of one shape share a slab. None if nothing is gained over the model's own graph."""
        flow, members = self.flow(conditions), defaultdict(list)
        for name, (op, widened) in flow.appended.items():
            cache, axis = state[name], _axis(op)
            if -cache.ndim <= axis < cache.ndim and 0 not in replace(cache.shape, axis % cache.ndim):
                members[axis % cache.ndim, cache.shape, FLOAT32 if widened else self.inputs[name].dtype].append(name)
        if not members and not flow.unchanged:
            return None
        groups = tuple(
            CacheGroup(tuple(names), axis, len(shape), dtype) for (axis, shape, dtype), names in members.items()
        )
        key = conditions, groups
        return self._graphs.get(key) or self._graphs.setdefault(key, InPlaceGraph(flow, self.sources, groups))

    def first_values(self, feeds: Mapping[str, Array]) -> dict[str, Any]:
        return {name: self._first_value(name, feeds) for name in self.sources if name not in feeds}

    def _first_value(self, name: str, feeds: Mapping[str, Array]) -> Any:
        """Zeros, or empty along an axis that grows. Other open sizes follow the feeds."""
        info = self.inputs[name]
        if is_container(info.dtype):
            return None if is_container(info.dtype, "optional") else [] if is_container(info.dtype, "sequence") else {}
        if info.shape is None:
            raise InputError(f"The model declares no shape for the state {name!r}, so the first run must feed it.")
        named, batch = self._fed_sizes(feeds)
        growing = self._growing_axes(info)
        shape: list[int | None] = [
            size if isinstance(size, int) else 0 if axis in growing else named.get(size)
            for axis, size in enumerate(info.shape)
        ]
        if None in shape and not any(named.get(size) == batch and size for size in info.shape):
            shape[shape.index(None)] = batch
        if None in shape and 0 not in shape:
            raise InputError(
                f"The state {name!r} is {info.describe()}, and no other input tells the size of its axis "
                f"{shape.index(None)}, so the first run must feed it."
            )
        return np.full([size or 0 for size in shape], "" if info.dtype == STRING else 0, info.dtype)

    def _fed_sizes(self, feeds: Mapping[str, Array]) -> tuple[dict[Any, int], int]:
        """The sizes that have names, and the batch's: that of the first input whose first axis is open."""
        named: dict[Any, int] = {}
        batches = []
        for info in [*self.other_inputs, *self.inputs.values()]:
            if info.shape and isinstance(array := feeds.get(info.name), np.ndarray):
                sizes = zip(info.shape, array.shape, strict=True)
                named = {label: size for label, size in sizes if isinstance(label, str)} | named
                batches += [] if isinstance(info.shape[0], int) else [len(array)]
        return named, batches[0] if batches else 1

    def _growing_axes(self, info: TensorInfo) -> set[int]:
        """Those that the graph appends to; or else those to which the output gives another name than the input."""
        assert info.shape is not None
        rank, result = len(info.shape), self._outputs[self.sources[info.name]].shape
        open_axes = [axis for axis, size in enumerate(info.shape) if not isinstance(size, int)]
        if found := {a for a in open_axes if not self._appended.isdisjoint([(info.name, a), (info.name, a - rank)])}:
            return found
        renamed = [a for a in open_axes if result and info.shape[a] and result[a] and info.shape[a] != result[a]]
        return set(renamed[-1:]) if len(open_axes) > 1 else set()


def _check_pair(output: str, name: str, inputs: Mapping[str, TensorInfo], outputs: Mapping[str, TensorInfo]) -> None:
    if output not in outputs and output in inputs and name in outputs:
        raise ConfigError(f"stream takes each output first, and then its input: write {{{name!r}: {output!r}}}.")
    if output not in outputs:
        raise ConfigError(f"The model has no output {output!r}. {suggestion(output, outputs)}")
    if name not in inputs:
        raise ConfigError(f"The model has no input {name!r}. {suggestion(name, inputs)}")
    given, wanted = outputs[output], inputs[name]
    if given.dtype != wanted.dtype or not _may_be_equal(given.shape, wanted.shape):
        raise ConfigError(
            f"The output {output!r} is {given.describe()}, so it cannot feed the input {name!r}, "
            f"which must be {wanted.describe()}."
        )


def _may_be_equal(a: Sequence[Any] | None, b: Sequence[Any] | None) -> bool:
    if a is None or b is None:
        return True
    return len(a) == len(b) and all(x == y for x, y in zip(a, b, strict=True) if type(x) is type(y) is int)


def _axis(op: Concat | WriteCache) -> int:
    return op.axis if isinstance(op, Concat) else TOKENS


def _appended_axes(graph: OpGraph) -> Iterator[tuple[str, int]]:
    """Each tensor that something is appended to, with the axis."""
    origins: dict[str, str] = {}
    for op, _ in all_operators(graph):
        if isinstance(op, Identity | Cast):
            origins[op.outputs[0]] = origins.get(op.inputs[0], op.inputs[0])
        elif isinstance(op, Concat | WriteCache):
            yield origins.get(op.inputs[0], op.inputs[0]), _axis(op)
