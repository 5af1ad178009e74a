"""Makes the graph that a stream runs once its caches lie in slabs."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..graph.dtypes import BOOL, FLOAT32, DType
from ..graph.graph import TensorInfo
from ..graph.shapes import replace
from ..ops.base import Operator, OpGraph
from ..ops.elementwise.maps import Cast, Elementwise
from ..ops.movement.copies import Concat
from ..passes.prune import prune
from ..runtime.moving import MovingSegmentRunner
from .flow import StateFlow
from .operators import CommonExtent, ConcatInPlace, ViewCache, WriteCacheInPlace


class CacheGroup(NamedTuple):
    """State inputs that share a slab, of this dtype."""

    names: tuple[str, ...]
    axis: int
    rank: int
    dtype: DType


class SlabInputs(NamedTuple):
    group: CacheGroup
    slab: str
    extent: str


class InPlaceGraph:
    """`graph` takes a slab and an extent for each group. Its outputs lack the caches, and all state that is unchanged.

    `sources` names the output that feeds each input which a run changes.
    """

    segment_type = MovingSegmentRunner

    def __init__(self, flow: StateFlow, sources: Mapping[str, str], groups: Sequence[CacheGroup]) -> None:
        self._flow, old = flow, flow.graph
        self.cached = cached = {name for group in groups for name in group.names}
        self.is_partial = cached != flow.appended.keys()  # the others may fit a slab after the run
        self.sources = {name: out for name, out in sources.items() if name not in cached and name not in flow.unchanged}
        dropped = {output for name, output in sources.items() if name not in self.sources}
        self.graph: OpGraph = dataclasses.replace(
            old,
            inputs=[info for info in old.inputs if info.name not in cached],
            outputs=[info for info in old.outputs if info.name not in dropped],
            dtypes=dict(old.dtypes),
        )
        self._replaced: dict[Operator, list[Operator]] = {}
        self._views: dict[str, list[Operator]] = {}
        self._wide_names: dict[str, str] = {}
        self._last: list[Operator] = []
        self.slabs = [self._add_slab(group) for group in groups]
        self.graph.nodes = [new for op in old.nodes for new in self._rewritten(op)]
        self.graph.nodes += [op for info in self.graph.outputs for op in self._views.pop(info.name, ())] + self._last
        prune(self.graph)

    def _tensor(self, stem: str, dtype: DType) -> str:
        name = self.graph.unused_name(stem)
        self.graph.dtypes[name] = dtype
        return name

    def _add_slab(self, group: CacheGroup) -> SlabInputs:
        first = next(info for info in self._flow.graph.inputs if info.name == group.names[0])
        declared = first.shape or (None,) * group.rank
        length = declared[group.axis] if isinstance(declared[group.axis], str) else None
        slab, extent, result = (
            self._tensor(f"{first.name}.{role}", dtype)
            for role, dtype in (("slab", group.dtype), ("extent", BOOL), ("next_extent", BOOL))
        )
        self.graph.inputs += [
            TensorInfo(slab, group.dtype, (len(group.names), *replace(declared, group.axis, None))),  # type: ignore[arg-type]
            TensorInfo(extent, BOOL, (0, length)),
        ]
        inputs = SlabInputs(group, slab, extent)
        extents = tuple(self._add_cache(inputs, index, name) for index, name in enumerate(group.names))
        self._last.append(CommonExtent(name=first.name, inputs=extents, outputs=(result,)))
        self.graph.outputs.append(TensorInfo(result, BOOL, None))
        self.sources[extent] = result
        return inputs

    def _add_cache(self, inputs: SlabInputs, index: int, name: str) -> str:
        """Returns the cache's extent after the run."""
        (op, widened), place = self._flow.appended[name], (inputs.slab, inputs.extent)
        fields, operands = {"index": index, "axis": inputs.group.axis}, list(op.inputs[1:])
        view = self._tensor(f"{name}.float32", FLOAT32) if widened else name
        self._views[name] = [ViewCache(name=name, inputs=place, outputs=(view,), **fields)]  # type: ignore[arg-type]
        self._replaced[op] = []
        if widened:  # the slab holds float32, which attention reads, but only what float16 can hold
            self._wide_names[name] = view
            self._views[name].append(Cast(name=name, to=self.graph.dtypes[name], inputs=(view,), outputs=(name,)))
            for position, new in enumerate(operands if isinstance(op, Concat) else operands[:1]):
                operands[position] = rounded = self._tensor(f"{new}.rounded", FLOAT32)
                rounding = Elementwise(name=op.name, function="RoundToFloat16", inputs=(new,), outputs=(rounded,))
                self._replaced[op].append(rounding)
        extent = self._tensor(f"{name}.longer", BOOL)
        kind = ConcatInPlace if isinstance(op, Concat) else WriteCacheInPlace
        outputs = op.outputs[0], extent
        self._replaced[op].append(kind(name=op.name, inputs=(*place, *operands), outputs=outputs, **fields))  # type: ignore[arg-type]
        return extent

    def _rewritten(self, op: Operator) -> list[Operator]:
        """A view comes just before its first reader: one that crossed from stage to stage would be copied."""
        ops = self._replaced.get(op, [op])
        views = [view for each in ops for name in each.inputs for view in self._views.pop(name, ())]
        if not op.reads_elements and op.inputs[0] in self._wide_names:
            ops = [op.replaced(inputs=(self._wide_names[op.inputs[0]],))]
        return views + ops
