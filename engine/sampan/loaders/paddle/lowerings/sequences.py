"""Lowerings of embeddings, sequence operators and decoders."""

from ....errors import OperandError
from ....graph.dtypes import INT32, INT64
from ....ops.movement.copies import Gather, Pad
from ....ops.movement.sizes import Range
from ....ops.movement.views import Squeeze
from ....ops.products.matmul import MatMul
from ....ops.reductions.reduce import Reduce
from ....ops.sequences.arithmetic import SequenceContext, SequencePool, SequenceSoftmax
from ....ops.sequences.cuts import ImageToSequence, LodOf, LodReset, SequenceReshape, checked_offsets
from ....ops.sequences.decoding import CrfDecode, CtcAlign
from ....ops.sequences.moves import (
    CtcTrim,
    SequenceConcat,
    SequenceExpand,
    SequenceExpandAs,
    SequencePad,
    SequenceReverse,
    SequenceUnpad,
)
from ...builder import GraphBuilder, Unsupported
from ..node import PaddleNode, lowers
from .compose import reshaped, unsqueezed


@lowers("lookup_table(W Ids)", "lookup_table_v2", "embedding(Ids W)")
def _lookup(g: GraphBuilder, node: PaddleNode) -> str:
    """The first version takes a last axis of size 1. The padding id gives zeros, and need not be in the table."""
    ids = node["Ids"] if g.dtype(node["Ids"]) == INT32 else g.cast(node["Ids"], INT64)
    if node.type == "lookup_table":
        ids = g.add(Squeeze(), ids, g.constant([-1]))
    padding = node.get("padding_idx", -1)
    if padding == -1:
        return g.add(Gather(wraps=False), node["W"], ids)
    blank = g.apply("Equal", ids, padding)
    rows = g.add(Gather(wraps=False), node["W"], g.apply("Where", blank, 0, ids))
    return g.apply("Where", unsqueezed(g, blank, -1), 0, rows)


@lowers("sequence_pool(X)")
def _pool(g: GraphBuilder, node: PaddleNode) -> str:
    summary = node.choice("pooltype", "AVERAGE", "SUM", "SQRT", "MAX", "FIRST", "LAST").lower()
    return g.add(SequencePool(summary=summary, fill=node.get("pad_value", 0.0)), node["X"])


@lowers("sequence_softmax(X)")
def _softmax(g: GraphBuilder, node: PaddleNode) -> str:
    return g.add(SequenceSoftmax(), node["X"])


@lowers(
    "sequence_conv(X PaddingData Filter context_length=contextLength context_start=contextStart"
    " context_stride=contextStride padding_trainable=paddingTrainable)"
)
def _convolution(g: GraphBuilder, node: PaddleNode) -> str:
    if node.get("contextStride", 1) != 1:
        raise Unsupported("with a contextStride other than 1")
    op = SequenceContext(start=node.get("contextStart", 0), taps=node.get("contextLength", 0))
    contexts = g.add(op, node["X"], node["PaddingData"] if node.flag("paddingTrainable") else "")
    return g.add(MatMul(), contexts, node["Filter"])


@lowers("sequence_expand(X Y)")
def _expand(g: GraphBuilder, node: PaddleNode) -> str:
    return g.add(SequenceExpand(level=node.get("ref_level", -1)), node["X"], node["Y"])


@lowers("sequence_expand_as")
def _expand_as(g: GraphBuilder, node: PaddleNode) -> str:
    return g.add(SequenceExpandAs(), node["X"], node["Y"])


@lowers("sequence_concat")
def _concat(g: GraphBuilder, node: PaddleNode) -> str:
    return g.add(SequenceConcat(), *node.inputs("X"))


@lowers("sequence_reverse")
def _reverse(g: GraphBuilder, node: PaddleNode) -> str:
    return g.add(SequenceReverse(), node["X"])


@lowers("sequence_reshape")
def _reshape(g: GraphBuilder, node: PaddleNode) -> str:
    return g.add(SequenceReshape(width=node.get("new_dim", 0)), node["X"])


@lowers("sequence_pad")
def _pad(g: GraphBuilder, node: PaddleNode) -> dict[str, str]:
    length = node.get("padded_length", -1)
    padded, lengths = g.add_many(SequencePad(length=None if length == -1 else length), [node["X"], node["PadValue"]], 2)
    return {"Out": padded, "Length": lengths}


@lowers("sequence_unpad")
def _unpad(g: GraphBuilder, node: PaddleNode) -> str:
    """Lengths that come straight from sequence_pad are those of its input's LoD, so no segment has to end for them."""
    lengths = node["Length"]
    padded = [op.inputs[0] for op in g.graph.nodes if isinstance(op, SequencePad) and op.outputs[1] == lengths]
    return g.add(SequenceUnpad(), node["X"], padded[0] if padded else g.add(LodOf(lengths=True), lengths))


@lowers("sequence_mask(X maxlen)")
def _mask(g: GraphBuilder, node: PaddleNode) -> str:
    x, steps = node["X"], node.sizes("maxlen", "MaxLenTensor")
    if g.known(steps) is not None and (g.known(steps) < 0).all():
        steps = g.cast(g.add(Reduce(function="Max"), x), INT64)
    positions = g.add(Range(), g.constant(0), reshaped(g, steps), g.constant(1))
    mask = g.apply("Less", g.cast(positions, g.dtype(x)), unsqueezed(g, x, -1))
    return g.cast(mask, node.dtype("out_dtype", INT64))


@lowers("lod_reset(X Y)")
def _lod_reset(g: GraphBuilder, node: PaddleNode) -> str:
    """Y gives its LoD or, if it is int32 and has none, its values."""
    x, reference, appends = node["X"], node.input("Y"), node.flag("append")
    if not reference:
        return g.add(LodReset(offsets=checked_offsets(node.ints("target_lod")), appends=appends), x)
    if g.dtype(reference) != INT32:
        return g.add(LodReset(), x, reference)
    return g.add(LodReset(appends=appends), x, g.add(LodOf(lengths=False), reference))


@lowers("im2sequence(X Y)")
def _image_to_sequence(g: GraphBuilder, node: PaddleNode) -> str:
    x, pads = node["X"], node.ints("paddings", (0, 0, 0, 0))
    if len(pads) != 4:
        raise OperandError("paddings must hold the top, left, bottom and right amounts")
    if any(pads):
        x = g.add(Pad(), x, g.constant([0, 0, *pads[:2], 0, 0, *pads[2:]]))
    op = ImageToSequence(
        kernel=node.ints("kernels"),
        strides=node.ints("strides", (1, 1)),
        padding=(pads[0] + pads[2], pads[1] + pads[3]),
        shrink=node.ints("out_stride", (1, 1)),
    )
    return g.add(op, x, node.input("Y"))


@lowers("crf_decoding(Emission Transition Label Length) ViterbiPath")
def _crf(g: GraphBuilder, node: PaddleNode) -> dict[str, str]:
    integers = [name and g.cast(name, INT64) for name in (node.input("Label"), node.input("Length"))]
    return {"ViterbiPath": g.add(CrfDecode(), node["Emission"], node["Transition"], *integers)}


@lowers("ctc_align(Input InputLength) Output OutputLength")
def _ctc(g: GraphBuilder, node: PaddleNode) -> dict[str, str]:
    x, lengths = node["Input"], node.input("InputLength")
    op = CtcAlign(
        blank=node.get("blank", 0), merges=node.flag("merge_repeated", True), fill=node.get("padding_value", 0)
    )
    tokens, counts = g.add_many(op, [g.cast(x, INT64), lengths and g.cast(lengths, INT64)], 2)
    if not lengths:
        return {"Output": g.cast(g.add(CtcTrim(), tokens, g.add(LodOf(lengths=True), counts)), g.dtype(x))}
    return {"Output": g.cast(tokens, g.dtype(x)), "OutputLength": g.cast(counts, g.dtype(x))}
