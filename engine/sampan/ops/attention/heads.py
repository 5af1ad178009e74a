"""The parts of attention layers that models hold as single nodes. Tensors are [batch, heads, tokens, depth]."""

import math

import numpy as np

from ...errors import OperandError
from ...graph.dtypes import BOOL, FLOAT32, INT64, Array, DType
from ...graph.shapes import Shape, broadcast, show, with_rank
from ...graph.value import Value
from ..base import Operator
from ..elementwise.maps import Elementwise, Instruction, emit_map
from ..flow import BATCH, Flow, broadcasting, from_end
from ..movement.patterns import positions
from ..movement.selection import only_integer
from ..products.product import split_axis
from ..steps import Steps, scalar
from .fused import Attention

_SWAP = 0, 2, 1, 3  # heads and tokens
_IN_HEADS, _MERGED = ("batch", None, "token"), ("batch", "token")


def _check_heads(*values: Value) -> None:
    for value in values:
        if value.rank != 4:
            raise OperandError(f"{show(value.shape)} is not [batch, heads, tokens, depth]")


class SplitHeads(Operator):
    """Cuts [batch, tokens, heads * depth] into heads, by their `count` or else by the depth in the second operand.

    A tensor that has four axes already stays as it is.
    """

    shape_inputs = (1,)
    count: int = 0

    def output_shapes(self, data: Value, depth: Value | None = None) -> list[Shape]:
        if data.rank == 4:
            return [data.shape]
        size = only_integer(depth, "a head's depth") if depth and not self.count else 0
        count = self.count or (data.shape[-1] // size if data.rank and size > 0 else 0)
        if data.rank != 3 or count < 1 or data.shape[2] % count != 0:
            raise OperandError(f"{show(data.shape)} cannot be cut into {count} heads")
        return [(data.shape[0], count, data.shape[1], data.shape[2] // count)]

    def axis_flow(self, outs: list[Value], data: Value, depth: Value | None = None) -> Flow:
        return broadcasting(outs, data) if data.rank == 4 else Flow([_MERGED], [_IN_HEADS])

    def emit(self, steps: Steps, outs: list[Value], data: Value, depth: Value | None = None) -> list[Value]:
        return [data if data.rank == 4 else split_axis(data, 2, outs[0].shape[1::2]).transposed(_SWAP)]

    def compute(self, data: Array, depth: Array | None = None) -> list[Array]:
        shape = self.shape_for(data, depth)
        return [data if data.ndim == 4 else data.reshape([shape[axis] for axis in _SWAP]).transpose(_SWAP)]


class MergeHeads(Operator):
    """Undoes SplitHeads. The second operand is the shape that the heads were cut from."""

    def output_shapes(self, data: Value, original: Value) -> list[Shape]:
        _check_heads(data)
        batch, heads, tokens, depth = data.shape
        return [data.shape if original.size == 4 else (batch, tokens, heads * depth)]

    def axis_flow(self, outs: list[Value], data: Value, original: Value) -> Flow:
        return Flow([_IN_HEADS, None], [_IN_HEADS if original.size == 4 else _MERGED])

    def emit(self, steps: Steps, outs: list[Value], data: Value, original: Value) -> list[Value]:
        return [data if original.size == 4 else steps.reshaped(data.transposed(_SWAP), outs[0].shape)]

    def compute(self, data: Array, original: Array) -> list[Array]:
        return [data if original.size == 4 else data.transpose(_SWAP).reshape(self.shape_for(data, original))]


class ProjectionBias(Operator):
    """Adds a bias to [batch, tokens, heads * depth]. A tensor in heads is a cache, and holds it already."""

    def output_shapes(self, data: Value, bias: Value) -> list[Shape]:
        return [data.shape if data.rank == 4 else broadcast(data.shape, bias.shape)]

    def axis_flow(self, outs: list[Value], data: Value, bias: Value) -> Flow:
        return broadcasting(outs, data) if data.rank == 4 else broadcasting(outs, data, bias)

    def emit(self, steps: Steps, outs: list[Value], data: Value, bias: Value) -> list[Value]:
        return [data if data.rank == 4 else Elementwise(function="Add").apply(steps, data, bias)]


class TokenPlaces(Operator):
    """Positions as [batch or 1, tokens], from all of them or from the first alone. Also takes the number of tokens."""

    shape_inputs = (1,)

    def output_shapes(self, given: Value, tokens: Value) -> list[Shape]:
        return [
            (1, only_integer(tokens, "the number of tokens")) if given.rank < 2 and given.size == 1 else given.shape
        ]

    def axis_flow(self, outs: list[Value], given: Value, tokens: Value) -> Flow | None:
        return Flow([from_end(given), None], [from_end(outs[0])]) if given.rank >= 2 else None

    def emit(self, steps: Steps, outs: list[Value], given: Value, tokens: Value) -> list[Value]:
        if given.rank >= 2 or given.size != 1:
            return [given]
        return [emit_map(steps, outs[0], [given, positions(steps, tokens.ints[0])], [Instruction("add", (0, 1))])]


class Band(Operator):
    """The float32 mask that lets each query see `before` earlier and `after` later keys; None stands for all.

    Takes the numbers of queries and keys, and the first query's place among the keys, for the batch or each entry.
    """

    shape_inputs = (0, 1)
    unbounded_size = True
    before: int | None = None
    after: int | None = None

    def output_dtypes(self, *dtypes: DType) -> list[DType]:
        return [FLOAT32]

    def output_shapes(self, queries: Value, keys: Value, first: Value) -> list[Shape]:
        return [
            (first.size, 1, only_integer(queries, "the number of queries"), only_integer(keys, "the number of keys"))
        ]

    def emit(self, steps: Steps, outs: list[Value], queries: Value, keys: Value, first: Value) -> list[Value]:
        # Each diagonal is seen or not as a whole, so one vector, read with a backward stride, is the whole mask.
        entries, _, rows, columns = outs[0].shape
        diagonals = Value((entries, rows + columns - 1), BOOL)
        bounds = -(1 << 62) if self.before is None else -self.before, 1 << 62 if self.after is None else self.after
        shifts = [steps.reshaped(first, (entries, 1)), Value.of_elements(np.array(rows - 1, object), INT64)]
        operands = [positions(steps, diagonals.shape[1]), *shifts, *[scalar(bound, INT64) for bound in bounds]]
        program = [Instruction("sub", (0, 1)), Instruction("sub", (5, 2)), Instruction("greater_or_equal", (6, 3))]
        program += [Instruction("less_or_equal", (6, 4)), Instruction("and", (7, 8))]
        seen = emit_map(steps, diagonals, operands, program)
        mask = Elementwise(function="Where").apply(steps, seen, scalar(0, FLOAT32), scalar(-math.inf, FLOAT32))
        return [steps.arranged(mask).view(outs[0].shape, (diagonals.shape[1], 0, -1, 1), rows - 1)]


class KeyMask(Operator):
    """Which keys take part, as [batch, 1, queries or 1, keys]. The second operand is [batch, keys], the two sizes.

    The first holds a flag for each key, or for each query and key; or each entry's length, perhaps followed by starts.
    """

    shape_inputs = (1,)

    def output_dtypes(self, *dtypes: DType) -> list[DType]:
        return [BOOL]

    def output_shapes(self, given: Value, sizes: Value) -> list[Shape]:
        if sizes.size != 2:
            raise OperandError("it needs the numbers of sequences and of keys")
        batch, keys = sizes.ints
        if given.shape not in ((batch,), (2 * batch,)) and not (given.rank in (2, 3) and given.shape[-1] in (keys, 1)):
            raise OperandError(f"a mask of {show(given.shape)} does not suit {batch} sequences of {keys} keys")
        return [(batch, 1, 1, keys) if given.rank == 1 else (given.shape[0], 1, *with_rank(given.shape[1:], 2))]

    def axis_flow(self, outs: list[Value], given: Value, sizes: Value) -> Flow | None:
        if given.rank == 1:
            return Flow([BATCH, None], [BATCH]) if given.size == sizes.ints[0] else None
        queries = "query" if given.rank == 3 else None
        return Flow(
            [("batch", "query", "key") if queries else ("batch", "key"), None], [("batch", None, queries, "key")]
        )

    def emit(self, steps: Steps, outs: list[Value], given: Value, sizes: Value) -> list[Value]:
        if given.rank > 1:
            flags = steps.reshaped(given, outs[0].shape)
            return [Elementwise(function="Greater").apply(steps, flags, scalar(0, given.dtype))]
        batch, keys = sizes.ints
        ends = steps.reshaped(given.sliced(0, 0, batch), (batch, 1, 1, 1))
        starts = (
            scalar(0, INT64) if given.size == batch else ends.view(ends.shape, ends.strides, batch * given.strides[0])
        )
        program = [Instruction("less", (0, 1)), Instruction("greater_or_equal", (0, 2)), Instruction("and", (3, 4))]
        return [emit_map(steps, outs[0], [positions(steps, keys), ends, starts], program)]


class GroupedAttention(Operator):
    """Attention in which neighbouring heads of the query may share one head of keys and values.

    The optional mask is added to the scores. Where it is -infinity, the key and the value do not count, whatever they
    hold. A query that is left without keys gives zeros. Each head may have a sink: one more score, with no value.
    """

    kernel_dtypes = (FLOAT32,)
    scale: float | None = None  # 1 / sqrt(depth) if there is none
    cap: float = 0.0

    def output_shapes(
        self, query: Value, key: Value, value: Value, mask: Value | None = None, sinks: Value | None = None
    ) -> list[Shape]:
        _check_heads(query, key, value)
        batch, heads, queries, depth = query.shape
        suited = key.shape == (batch, *value.shape[1:-1], depth) and value.shape[0] == batch
        if not suited or key.shape[1] == 0 or heads % key.shape[1] != 0:
            raise OperandError("the queries, keys and values do not suit each other")
        scores = batch, heads, queries, key.shape[2]
        if mask and broadcast(scores, mask.shape) != scores:
            raise OperandError(f"a mask of {show(mask.shape)} does not broadcast to {show(scores)}")
        if sinks and sinks.shape != (heads,):
            raise OperandError(f"{heads} heads need as many sinks, not {show(sinks.shape)}")
        return [(batch, heads, queries, value.shape[3])]

    def axis_flow(
        self,
        outs: list[Value],
        query: Value,
        key: Value,
        value: Value,
        mask: Value | None = None,
        sinks: Value | None = None,
    ) -> Flow | None:
        if sinks:
            return None
        keys, masks = ("batch", None, "key"), ("batch", None, "token", "key")[4 - (mask.rank if mask else 0) :]
        return Flow([_IN_HEADS, keys, keys, masks], [_IN_HEADS], pooled=["key"])

    def flops(self, outs: list[Value], query: Value, key: Value, *_: Value) -> int:
        return 2 * (query.size + outs[0].size) * key.shape[2]

    def emit(
        self,
        steps: Steps,
        outs: list[Value],
        query: Value,
        key: Value,
        value: Value,
        mask: Value | None = None,
        sinks: Value | None = None,
    ) -> list[Value]:
        scale = max(int(query.shape[3]), 1) ** -0.5 if self.scale is None else self.scale
        attention = Attention(scale=scale, cap=self.cap, zero_hidden_rows=True)
        return [attention.emit_grouped(steps, query, key, value, mask, sinks)]


class Rotate(Operator):
    """Rotary position embedding, by cosines and sines of [batch or 1, tokens, pairs]."""

    kernel_dtypes = (FLOAT32,)
    width: int = 0  # the part of the depth that is turned; 0 for all
    interleaved: bool = False
    follows_tables: bool = False  # they give the width

    def _width(self, data: Value, cosines: Value) -> int:
        return 2 * cosines.shape[-1] if self.follows_tables and cosines.rank else self.width or data.shape[3]

    def _angles(self, data: Value, cosines: Value) -> Shape:
        return data.shape[0], data.shape[2], self._width(data, cosines) // 2

    def output_shapes(self, data: Value, cosines: Value, sines: Value) -> list[Shape]:
        if data.rank != 4 or not 0 <= (width := self._width(data, cosines)) <= data.shape[3] or width % 2 != 0:
            raise OperandError("an even number of each head's elements must be turned, and no more than it has")
        wanted = self._angles(data, cosines)
        for table in (cosines, sines) if data.shape[2] != 0 else ():  # a layer without new keys has its queries' angles
            if table.rank != 3 or table.shape[2] < wanted[2] or broadcast(table.shape[:2], wanted[:2]) != wanted[:2]:
                raise OperandError(f"the cosines and sines must have the shape {show(wanted)}")
        return [data.shape]

    def axis_flow(self, outs: list[Value], *_: Value) -> Flow:
        return Flow([_IN_HEADS, _MERGED, _MERGED], [_IN_HEADS])

    def emit(self, steps: Steps, outs: list[Value], data: Value, cosines: Value, sines: Value) -> list[Value]:
        batch, tokens, pairs = shape = self._angles(data, cosines)
        data = steps.with_unit_stride(data, 3)
        out = steps.new(outs[0], (*[axis for axis in data.order if axis != 3], 3))
        cosines, sines = (steps.arranged(table.sliced(2, 0, pairs).expanded(shape)) for table in (cosines, sines))
        steps.call(
            "rotate",
            **{"in": data},
            cosines=cosines,
            sines=sines,
            out=out,
            batch=batch,
            tokens=tokens,
            heads=data.shape[1],
            depth=data.shape[3],
            pairs=pairs,
            interleaved=self.interleaved,
            in_strides=data.transposed(_SWAP).strides[:3],
            out_strides=out.transposed(_SWAP).strides[:3],
        )
        return [out]
