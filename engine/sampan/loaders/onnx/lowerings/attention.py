"""Lowerings of attention, rotary embeddings and the updates of key-value caches."""

import math
from functools import partial, reduce

from ....errors import OperandError
from ....graph.dtypes import BOOL, FLOAT64, INT64
from ....ops.attention.heads import Band, GroupedAttention, KeyMask, MergeHeads, Rotate, SplitHeads
from ....ops.movement.axes import SwapLastAxes
from ....ops.movement.copies import Concat, Gather, Pad
from ....ops.movement.indexing import ScatterRuns
from ....ops.movement.sizes import Range, ShapeOf
from ....ops.movement.views import Reshape
from ....ops.products.matmul import MatMul
from ....ops.reductions.normalization import Softmax
from ....ops.reductions.reduce import Reduce
from ...builder import GraphBuilder
from ..data import element_type
from ..node import OnnxNode, lowers

HEADS, TOKENS, DEPTH = 1, 2, 3


def size_of(g: GraphBuilder, tensor: str, axis: int) -> str:
    return g.add(ShapeOf(start=axis, end=axis + 1 or None), tensor)


def counted_from(g: GraphBuilder, starts: str, count: str) -> str:
    """[starts, count]: each start, and the numbers after it."""
    steps = g.add(Range(), g.constant(0), count, g.constant(1))
    return g.apply("Add", g.add(Reshape(), starts, g.constant([-1, 1])), steps)


def padded_to(g: GraphBuilder, tensor: str, axis: int, size: str, fill: str = "") -> str:
    pads = g.add(Concat(), g.constant([0]), g.apply("Sub", size, size_of(g, tensor, axis)))
    return g.add(Pad(), tensor, pads, fill, g.constant([axis]))


def additive(g: GraphBuilder, seen: str, key: str, hidden: float = -math.inf) -> str:
    return g.apply("Where", seen, 0, g.constant(hidden, g.dtype(key)))


def seen_keys(g: GraphBuilder, given: str, key: str) -> str:
    return g.add(KeyMask(), given, g.add(Concat(), size_of(g, key, 0), size_of(g, key, TOKENS)))


def band(g: GraphBuilder, op: Band, query: str, key: str, first: str) -> str:
    return g.cast(g.add(op, size_of(g, query, TOKENS), size_of(g, key, TOKENS), first), g.dtype(key))


def appended(g: GraphBuilder, past: str, new: str) -> str:
    return g.add(Concat(axis=TOKENS), past, new) if past else new


def total_mask(g: GraphBuilder, masks: list[str]) -> str:
    return reduce(partial(g.apply, "Add"), masks) if masks else ""


def merged(g: GraphBuilder, heads: str, original: str) -> str:
    return g.add(MergeHeads(), heads, g.add(ShapeOf(), original))


def _masks(g: GraphBuilder, node: OnnxNode, query: str, key: str) -> list[str]:
    given, past, lengths, masks = node.input(3), node.input(4), node.input(6), []
    before, after = node.get("left_window_size", -1), node.get("right_window_size", -1)
    if min(before, after) < -1:
        raise OperandError("a window's size must be -1 or more")
    after = 0 if node.flag("is_causal") else after
    if max(before, after) >= 0:
        first = g.apply("Sub", lengths, size_of(g, query, TOKENS)) if lengths else g.constant(0)
        op = Band(before=None if before < 0 else before, after=None if after < 0 else after)
        masks.append(band(g, op, query, key, size_of(g, past, TOKENS) if past else first))
    if lengths and after != 0:
        masks.append(additive(g, seen_keys(g, lengths, key), key))
    if given:
        given = additive(g, given, key) if g.dtype(given) == BOOL else g.cast(given, g.dtype(query))
        hidden = g.constant(-math.inf, g.dtype(given))
        masks.append(padded_to(g, given, -1, size_of(g, key, TOKENS), hidden) if node.opset >= 24 else given)
    return masks


def _in_steps(g: GraphBuilder, node: OnnxNode, query: str, key: str, value: str, mask: str) -> tuple[str, list[str]]:
    """The result, and the scores at each stage: scaled, capped, masked, and as weights."""
    dtype, heads = g.dtype(query), size_of(g, query, HEADS)
    members = g.apply("Div", heads, size_of(g, key, HEADS))
    owners = g.apply("Div", g.add(Range(), g.constant(0), heads, g.constant(1)), members)
    key, value = (g.add(Gather(axis=HEADS), shared, owners) for shared in (key, value))
    if "scale" in node.attributes:
        query = g.apply("Affine", query, alpha=node.get("scale", 1.0))
    else:
        query = g.apply("Div", query, g.apply("Sqrt", g.cast(size_of(g, query, DEPTH), dtype)))
    scaled = g.add(MatMul(), query, g.add(SwapLastAxes(), key))
    cap = node.get("softcap", 0.0)
    capped = g.apply("Mul", g.apply("Tanh", g.apply("Div", scaled, cap)), cap) if cap > 0 else scaled
    masked = g.apply("Add", capped, mask) if mask else capped
    if node.input(6):  # the slots past each length may hold anything
        seen = seen_keys(g, node.inputs[6], key)
        masked = g.apply("Where", seen, masked, -math.inf)
        value = g.apply("Where", g.add(SwapLastAxes(), seen), value, 0)
    weights = g.cast(g.add(Softmax(), g.cast(masked, FLOAT64 if _wants_float64(node) else dtype)), dtype)
    if mask:
        hidden = g.apply("Equal", g.add(Reduce(function="Max"), mask, g.constant([-1])), -math.inf)
        weights = g.apply("Where", hidden, 0, weights)
    return g.add(MatMul(), weights, value), [scaled, capped, masked, weights]


def _wants_float64(node: OnnxNode) -> bool:
    """A request for less than float32 is met with float32."""
    return bool(element_type(node.get("softmax_precision", 1)) == FLOAT64)


@lowers("Attention")
def _attention(g: GraphBuilder, node: OnnxNode) -> list[str]:
    if bool(node.input(4)) != bool(node.input(5)) or (node.input(4) and node.input(6)):
        raise OperandError("past keys need past values, and exclude nonpad_kv_seqlen")
    query = g.add(SplitHeads(count=node.get("q_num_heads", 0)), node.inputs[0])
    key, value = (
        appended(g, node.input(index + 3), g.add(SplitHeads(count=node.get("kv_num_heads", 0)), node.inputs[index]))
        for index in (1, 2)
    )
    mask, scores = total_mask(g, _masks(g, node, query, key)), []
    if any(node.outputs[3:]) or g.dtype(query) == FLOAT64 or _wants_float64(node):
        result, stages = _in_steps(g, node, query, key, value, mask)
        if not 0 <= (mode := node.get("qk_matmul_output_mode", 0)) < len(stages):
            raise OperandError(f"there is no qk_matmul_output_mode {mode}")
        scores = [stages[mode]]
    else:
        op = GroupedAttention(
            scale=node.get("scale", 0.0) if "scale" in node.attributes else None, cap=node.get("softcap", 0.0)
        )
        result = g.add(op, query, key, value, mask)
    return [merged(g, result, node.inputs[0]), key, value, *scores]


def rows_at(g: GraphBuilder, places: str, *tables: str) -> list[str]:
    return [g.add(Gather(wraps=False), table, places) for table in tables]


@lowers("RotaryEmbedding")
def _rotary_embedding(g: GraphBuilder, node: OnnxNode) -> str:
    x, cosines, sines = node.first(3)
    angles = rows_at(g, node.inputs[3], cosines, sines) if node.input(3) else [cosines, sines]
    op = Rotate(width=node.get("rotary_embedding_dim", 0), interleaved=node.flag("interleaved"))
    return merged(g, g.add(op, g.add(SplitHeads(count=node.get("num_heads", 0)), x), *angles), x)


@lowers("TensorScatter")
def _tensor_scatter(g: GraphBuilder, node: OnnxNode) -> str:
    (cache, update), axis = node.first(2), node.get("axis", -2)
    places = counted_from(g, g.cast(node.input(2) or g.constant(0), INT64), size_of(g, update, axis))
    if node.choice("mode", "linear", "circular") == "circular":
        room = size_of(g, cache, axis)
        places = g.apply("Sub", places, g.apply("Mul", g.apply("Div", places, room), room))
    return g.add(ScatterRuns(axis=axis), cache, places, update)
