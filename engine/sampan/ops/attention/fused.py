"""Fused attention."""

import math

from ...graph.dtypes import FLOAT32, DType
from ...graph.fields import Axis
from ...graph.shapes import Shape, broadcast, replace
from ...graph.tracing import identical
from ...graph.value import Value
from ..elementwise.maps import Elementwise
from ..flow import Flow, from_end
from ..products.formats import Multiplier
from ..products.matmul import MatMul, matmul_shape, matrix_batches
from ..products.product import split_axis
from ..reductions.normalization import Softmax
from ..steps import Steps, scalar


class Attention(Multiplier):
    """softmax(query @ key * scale + mask) @ value, where `key` is already [..., depth, keys]."""

    scale: float = 1.0
    axis: Axis = -1  # of the softmax
    flattens: bool = False
    zero_masked_rows: bool = False  # a row whose softmax is NaN attends to nothing
    # These two need the kernel: matrices, a softmax along the keys, and a mask that does not widen the scores.
    zero_hidden_rows: bool = False  # a key whose mask is -infinity is not read, and a row without keys gives zeros
    cap: float = 0.0  # above 0, the scaled scores become cap * tanh(score / cap)

    def has_kernel(self, *dtypes: DType | None) -> bool:
        return all(dtype is None or dtype == FLOAT32 for dtype in dtypes)

    def score_shape(self, query: Value, key: Value, mask: Value | None) -> Shape:
        shape = matmul_shape(query.shape, key.shape)
        return broadcast(shape, mask.shape) if mask else shape

    def output_shapes(self, query: Value, key: Value, value: Value, mask: Value | None = None) -> list[Shape]:
        return [matmul_shape(self.score_shape(query, key, mask), value.shape)]

    def axis_flow(
        self, outs: list[Value], query: Value, key: Value, value: Value, mask: Value | None = None
    ) -> Flow | None:
        if min(query.rank, key.rank, value.rank) < 2 or self.axis not in (
            -1,
            len(self.score_shape(query, key, mask)) - 1,
        ):
            return None
        keys, values = (*from_end(key)[:-2], None, "key"), (*from_end(value)[:-2], "key", None)
        masks = (*from_end(mask)[:-1], "key") if mask and mask.rank else ()
        return Flow([from_end(query, [-1]), keys, values, masks], [from_end(outs[0], [-1])], pooled=["key"])

    def flops(self, outs: list[Value], query: Value, key: Value, value: Value, mask: Value | None = None) -> int:
        return 2 * math.prod(self.score_shape(query, key, mask)) * (query.shape[-1] + value.shape[-1])

    def emit(
        self, steps: Steps, outs: list[Value], query: Value, key: Value, value: Value, mask: Value | None = None
    ) -> list[Value]:
        scores = self.score_shape(query, key, mask)
        ordinary = min(query.rank, key.rank, value.rank) >= 2 and self.axis in (-1, len(scores) - 1)
        if not ordinary or scores[-2:] != (query.shape[-2], key.shape[-1]) or key.shape[-1] == 0:
            return [self._emit_parts(steps, query, key, value, mask)]
        if (query.rank, key.rank, value.rank, outs[0].rank) == (4, 4, 4, 4):
            keys, values = _unrepeated(steps, key.transposed((0, 1, 3, 2))), _unrepeated(steps, value)
            heads = [part.shape[:2] for part in (query, key, value, outs[0])]
            if keys and values and keys.shape[1] == values.shape[1] and heads == heads[:1] * 4:
                steps.bypassed.update([key.buffer, value.buffer])
                return [self.emit_grouped(steps, query, keys, values, mask)]
        return [self._emit_kernel(steps, outs[0].shape, query, key, value, mask)]

    def emit_grouped(
        self, steps: Steps, query: Value, key: Value, value: Value, mask: Value | None, sinks: Value | None = None
    ) -> Value:
        """All three are [batch, heads, tokens, depth], and neighbouring heads of the query share one of the others.

        `sinks` has a score for each head, which takes its share of the softmax and has no value.
        """
        batch, heads, queries, _ = query.shape
        groups, keys = key.shape[1:3]
        key, shape = key.transposed((0, 1, 3, 2)), (batch, heads, queries, value.shape[3])
        if keys == 0:
            return steps.arranged(scalar(0, FLOAT32).expanded(shape))
        mask = mask and mask.expanded((batch, heads, queries, keys))
        sinks = sinks and steps.reshaped(sinks, (heads, 1, 1)).expanded((batch, heads, queries, 1))
        if groups == heads:
            return self._emit_kernel(steps, shape, query, key, value, mask, sinks)
        # With one token, the heads of a group become the queries of one product, which reads its keys once.
        order = (0, 1, 3, 2, 4) if queries == 1 else range(5)

        def by_group(part: Value) -> Value:
            return split_axis(part, 1, (groups, heads // groups)).transposed(order)

        query, mask, sinks = by_group(query), mask and by_group(mask), sinks and by_group(sinks)
        key, value = (split_axis(part, 1, (groups, 1)) for part in (key, value))
        return steps.reshaped(
            self._emit_kernel(steps, (*query.shape[:4], shape[3]), query, key, value, mask, sinks), shape
        )

    def _emit_kernel(
        self,
        steps: Steps,
        shape: Shape,
        query: Value,
        key: Value,
        value: Value,
        mask: Value | None,
        sinks: Value | None = None,
    ) -> Value:
        query, scores = steps.with_unit_stride(query, -1), (query.shape[-2], key.shape[-1])
        # The heads of the result lie as those of the query do, so merging them again takes no copy.
        last = query.rank - 1
        order = (*[axis for axis in query.order if axis != last], last) if query.rank == len(shape) else None
        out = steps.new(Value(shape, FLOAT32), order)
        operands = {"query": query, "key": key, "value": value, "out": out} | ({"sinks": sinks} if sinks else {})
        if mask:
            mask = steps.with_unit_stride(mask.expanded((*mask.shape[:-1], scores[-1])), -1)
            operands["mask"] = mask.expanded((*mask.shape[:-2], *scores))
        for batch, matrices in matrix_batches(out.shape[:-2], list(operands.values())):
            steps.call(
                "attention",
                **dict(zip(operands, matrices, strict=True)),
                batch=batch,
                queries=query.shape[-2],
                keys=key.shape[-1],
                depth=query.shape[-1],
                value_depth=value.shape[-1],
                scale=self.scale,
                cap=self.cap,
                zero_masked_rows=self.zero_masked_rows,
                format=self.weight_format.code,
                zero_hidden_rows=self.zero_hidden_rows,
            )
        return out

    def _emit_parts(self, steps: Steps, query: Value, key: Value, value: Value, mask: Value | None) -> Value:
        # A scale that shrinks comes first and one that grows comes last, so nothing overflows that need not.
        multiply, scale, shrinks = Elementwise(function="Mul"), scalar(self.scale, FLOAT32), abs(self.scale) < 1
        scores = MatMul().apply(steps, multiply.apply(steps, query, scale) if shrinks else query, key)
        scores = scores if shrinks else multiply.apply(steps, scores, scale)
        if mask:
            scores = Elementwise(function="Add").apply(steps, scores, mask)
        weights = Softmax(axis=self.axis, flattens=self.flattens).apply(steps, scores)
        if self.zero_masked_rows:
            undefined = Elementwise(function="IsNaN").apply(steps, weights)
            weights = Elementwise(function="Where").apply(steps, undefined, scalar(0, FLOAT32), weights)
        return MatMul().apply(steps, weights, value)


def _unrepeated(steps: Steps, heads: Value) -> Value | None:
    """If [batch, heads, tokens, depth] is a copy in which each head was repeated, the heads that it was made of."""
    original = steps.originals.get(heads.buffer)
    if not original or original.rank != 5 or not identical(original.strides[2], 0):
        return None
    batch, groups, members, tokens, depth = original.shape
    if heads.shape != (batch, groups * members, tokens, depth) or heads.offset != 0 or not heads.is_dense():
        return None
    return original.view(replace(original.shape, 2), replace(original.strides, 2))
