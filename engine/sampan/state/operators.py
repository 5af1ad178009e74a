"""The operators that read and extend caches in place.

A slab holds several caches of one shape, as [caches, ...] with spare room along the axis that grows. An extent is an
empty array of [0, length]: it tells how much of that room is filled, so that the length is traced like any other size.
"""

from ..errors import OperandError
from ..graph.dtypes import DType
from ..graph.shapes import Shape, replace
from ..graph.value import Value
from ..ops.attention.caches import TOKENS, WriteCache, write_tokens
from ..ops.base import Operator, OpGraph, require
from ..ops.movement.copies import Concat
from ..ops.steps import Steps


class SlabFull(Exception):
    """Planning has found that a slab must hold caches of this length."""

    def __init__(self, slab: str, length: int) -> None:
        self.slab, self.length = slab, length


class OnSlab(Operator, abstract=True):
    """Takes a slab and its extent first. Only a stream makes these, so no file may hold one."""

    index: int
    axis: int

    def has_kernel(self, *dtypes: DType) -> bool:
        return True

    def check_saved(self, graph: OpGraph) -> None:
        raise OperandError("it belongs to a stream")

    def cache(self, slab: Value, length: int) -> Value:
        return slab.view(replace(slab.shape[1:], self.axis, length), slab.strides[1:], self.index * slab.strides[0])


class ViewCache(OnSlab):
    def output_shapes(self, slab: Value, extent: Value) -> list[Shape]:
        return [self.cache(slab, extent.shape[1]).shape]

    def emit(self, steps: Steps, outs: list[Value], slab: Value, extent: Value) -> list[Value]:
        return [self.cache(slab, extent.shape[1])]


class Extend(OnSlab, abstract=True):
    """Gives the longer cache, and its extent. It never writes to the filled part, so a failed run changes nothing."""

    def output_dtypes(self, slab: DType, extent: DType, *_: DType) -> list[DType]:
        return [slab, extent]

    def shapes_within(self, slab: Value, shape: Shape) -> list[Shape]:
        require(replace(shape, self.axis) == replace(slab.shape[1:], self.axis), "the cache changes its shape")
        # A cache that filled its room would be dense, and so get other steps and another trace.
        if (length := shape[self.axis]) >= slab.shape[1 + self.axis]:
            raise SlabFull(self.inputs[0], int(length))
        return [shape, (0, length)]

    def results(self, steps: Steps, outs: list[Value], slab: Value) -> list[Value]:
        cache = self.cache(slab, 0)
        return [cache.view(outs[0].shape, cache.strides), steps.new(outs[1])]


class ConcatInPlace(Extend):
    def output_shapes(self, slab: Value, extent: Value, *parts: Value) -> list[Shape]:
        [shape] = Concat(axis=self.axis).output_shapes(*parts, self.cache(slab, extent.shape[1]))
        return self.shapes_within(slab, shape)

    def emit(self, steps: Steps, outs: list[Value], slab: Value, extent: Value, *parts: Value) -> list[Value]:
        results, start = self.results(steps, outs, slab), extent.shape[1]
        for part in parts:
            end = start + part.shape[self.axis]
            if (part.rank, self.axis) == (4, TOKENS):  # then all caches share one traced position, and no address moves
                write_tokens(steps, results[0].sliced(TOKENS, 0, end), part, None, start, kept=start)
            else:
                steps.copy(part, results[0].sliced(self.axis, start, part.shape[self.axis]))
            start = end
        return results


class WriteCacheInPlace(Extend):
    """Its kernel refuses tokens whose places lie in the filled part."""

    shape_inputs = (4,)

    def output_shapes(self, slab: Value, extent: Value, *operands: Value) -> list[Shape]:
        [shape] = WriteCache().output_shapes(self.cache(slab, extent.shape[1]), *operands)
        return self.shapes_within(slab, shape)

    def emit(self, steps: Steps, outs: list[Value], slab: Value, extent: Value, *operands: Value) -> list[Value]:
        results, (new, first, _) = self.results(steps, outs, slab), operands
        write_tokens(steps, results[0], new, first, extent.shape[1], kept=extent.shape[1])
        return results


class CommonExtent(Operator):
    """The caches of a slab must grow alike."""

    def output_shapes(self, *extents: Value) -> list[Shape]:
        require(all(extent.shape == extents[0].shape for extent in extents), "the caches grow by different amounts")
        return [extents[0].shape]

    def emit(self, steps: Steps, outs: list[Value], *extents: Value) -> list[Value]:
        return [steps.new(outs[0])]
