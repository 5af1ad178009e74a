"""Caches of keys and values."""

import numpy as np

from ...errors import OperandError
from ...graph.dtypes import INT64, MOVABLE, DType
from ...graph.shapes import Shape, replace, show
from ...graph.tracing import maximum
from ...graph.value import Value
from ..base import Operator, require
from ..elementwise.maps import Instruction, emit_map
from ..flow import BATCH, Flow
from ..movement.selection import only_integer
from ..steps import Steps

TOKENS = 2


class WriteCache(Operator):
    """Puts new tokens into [batch, heads, length, depth], from each entry's first place on.

    The cache keeps its length if that is at least the total, and else grows by zeros. An empty one suits any tokens.
    """

    shape_inputs = (3,)
    unbounded_size = True

    def output_dtypes(self, past: DType, new: DType, first: DType, total: DType) -> list[DType]:
        require(past == new and first == INT64, "the cache and the new tokens must have one type")
        return [new]

    def has_kernel(self, past: DType, *others: DType) -> bool:
        return past in MOVABLE

    def output_shapes(self, past: Value, new: Value, first: Value, total: Value) -> list[Shape]:
        ranks_suit = past.rank == new.rank == 4
        if not ranks_suit or (past.shape[TOKENS] != 0 and replace(past.shape, TOKENS) != replace(new.shape, TOKENS)):
            raise OperandError(f"a cache of {show(past.shape)} cannot take the heads {show(new.shape)}")
        require(first.shape in ((1,), new.shape[:1]), "it needs one length for each sequence")
        return [replace(new.shape, TOKENS, maximum(past.shape[TOKENS], only_integer(total, "the total length")))]

    def axis_flow(self, outs: list[Value], *_: Value) -> Flow:
        return Flow([BATCH, BATCH, BATCH, None], [BATCH])

    def emit(self, steps: Steps, outs: list[Value], past: Value, new: Value, first: Value, total: Value) -> list[Value]:
        if new.shape[TOKENS] == 0 and past.shape == outs[0].shape:  # the layer shares another one's cache
            return [past]
        cache = steps.new(outs[0])
        steps.copy(past, cache.sliced(TOKENS, 0, past.shape[TOKENS]))
        write_tokens(steps, cache, new, first, past.shape[TOKENS], kept=0)
        return [cache]


class Evicted(Operator):
    """How many tokens a sliding window's cache has dropped, after so many in all. Also takes the cache's length.

    Whenever it is full, it drops all that the window no longer needs.
    """

    shape_inputs = (1,)
    kernel_dtypes = (INT64,)
    window: int

    def output_shapes(self, counts: Value, length: Value) -> list[Shape]:
        room = only_integer(length, "the cache's length")
        require(room >= self.window > 0, f"a window of {self.window} tokens needs a cache of that length, not {room}")
        return [counts.shape]

    def emit(self, steps: Steps, outs: list[Value], counts: Value, length: Value) -> list[Value]:
        # The excess over the room, rounded up to whole drops, is the excess over the window, rounded down.
        numbers = [self.window, 0, length.ints[0] - self.window + 1]
        operands = [counts, *[Value.of_elements(np.array(number, object), INT64) for number in numbers]]
        program = [("sub", (0, 1)), ("max", (4, 2)), ("div", (5, 3)), ("mul", (6, 3))]
        return [emit_map(steps, outs[0], operands, [Instruction(*line) for line in program])]


def write_tokens(steps: Steps, cache: Value, new: Value, first: Value | None, filled: int, kept: int) -> None:
    new = steps.with_unit_stride(new, 3)
    batch, heads, tokens, depth = new.shape
    steps.call(
        "write_cache",
        **{"in": new},
        first=first,
        cache=cache,
        batch=batch,
        heads=heads,
        tokens=tokens,
        depth=depth,
        item_bytes=new.dtype.itemsize,
        kept=kept,
        filled=filled,
        length=cache.shape[TOKENS],
        first_stride=first and first.expanded((batch,)).strides[0],
        in_strides=new.strides[:3],
        cache_strides=cache.strides[:3],
    )
