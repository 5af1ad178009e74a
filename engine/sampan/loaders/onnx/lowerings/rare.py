"""Lowerings of the operators that few models hold."""

import re
from itertools import pairwise
from typing import Any

from ....errors import OperandError
from ....graph.dtypes import INT64
from ....ops.elementwise.bit_packing import Pack, Unpack
from ....ops.host.rare import Det, Eye, Hardmax, MelWeightMatrix, ReverseSequence, Unique
from ....ops.host.strings import (
    ImageDecoder,
    RegexFullMatch,
    StringConcat,
    StringNormalizer,
    StringSplit,
    TfIdfVectorizer,
)
from ....ops.movement.copies import Concat, Gather, Pad
from ....ops.movement.sizes import ShapeOf
from ....ops.movement.views import Slice, Unsqueeze
from ....ops.products.columns import Col2Im, DepthwiseConv1d
from ...builder import GraphBuilder, Unsupported
from ..data import element_type
from ..node import OnnxNode, lowers
from .math import as_real
from .nn import window_of


@lowers("Det", "StringConcat")
def _plain(g: GraphBuilder, node: OnnxNode) -> str:
    return g.add(Det() if node.type == "Det" else StringConcat(), *node.inputs)


@lowers("EyeLike")
def _eye(g: GraphBuilder, node: OnnxNode) -> str:
    [like] = node.exactly(1)
    dtype = element_type(node.get("dtype", 0)) if "dtype" in node.attributes else g.dtype(like)
    return g.add(Eye(dtype=dtype, offset=node.get("k", 0)), g.add(ShapeOf(), like))


@lowers("Hardmax")
def _hardmax(g: GraphBuilder, node: OnnxNode) -> str:
    old = node.opset < 13
    return g.add(Hardmax(axis=node.get("axis", 1 if old else -1), flattens=old), *node.inputs)


@lowers("Shrink")
def _shrink(g: GraphBuilder, node: OnnxNode) -> str:
    x, limit, bias = as_real(g, node.inputs[0]), node.get("lambd", 0.5), node.get("bias", 0.0)
    above = g.apply("Where", g.apply("Greater", x, limit), g.apply("Sub", x, bias), 0)
    return g.cast(g.apply("Where", g.apply("Less", x, -limit), g.apply("Add", x, bias), above), g.dtype(node.inputs[0]))


@lowers("CenterCropPad")
def _center_crop_pad(g: GraphBuilder, node: OnnxNode) -> str:
    x, wanted, axes = node.inputs[0], g.cast(node.inputs[1], INT64), node.operand(g, 2, "axes")
    sizes = g.add(ShapeOf(), x)
    growth = g.apply("Sub", wanted, g.add(Gather(), sizes, axes) if axes else sizes)
    before = g.apply("Div", growth, 2)
    return g.add(Pad(), x, g.add(Concat(), before, g.apply("Sub", growth, before)), "", axes)


@lowers("ReverseSequence")
def _reverse_sequence(g: GraphBuilder, node: OnnxNode) -> str:
    time, batch = node.get("time_axis", 0), node.get("batch_axis", 1)
    if {time, batch} != {0, 1}:
        raise OperandError("time and the batch must be the first two axes")
    return g.add(ReverseSequence(time_first=time == 0), *node.inputs)


@lowers("Unique")
def _unique(g: GraphBuilder, node: OnnxNode) -> list[str]:
    return g.add_many(
        Unique(axis=node.get("axis", 0) if "axis" in node.attributes else None, ascending=node.flag("sorted", True)),
        node.inputs,
        4,
    )


@lowers("MelWeightMatrix")
def _mel_weights(g: GraphBuilder, node: OnnxNode) -> str:
    return g.add(MelWeightMatrix(dtype=element_type(node.get("output_datatype", 1))), *node.inputs)


@lowers("Col2Im")
def _col2im(g: GraphBuilder, node: OnnxNode) -> str:
    return g.add(Col2Im(window=window_of(node)), *node.inputs)


@lowers("CausalConvWithState")
def _causal_conv(g: GraphBuilder, node: OnnxNode) -> list[str]:
    (x, weights), bias, past = node.first(2), node.input(2), node.input(3)
    dilation, last = node.get("dilation", 1), g.constant([2])
    history = g.apply("Mul", g.apply("Sub", g.add(ShapeOf(start=2), weights), 1), dilation)
    if past:
        samples = g.add(Concat(axis=2), past, x)
    else:
        samples = g.add(Pad(), x, g.add(Concat(), history, g.constant([0])), "", last)
    result = g.add(DepthwiseConv1d(dilation=dilation), samples, weights)
    if bias:
        result = g.apply("Add", result, g.add(Unsqueeze(), bias, g.constant([1])))
    if node.choice("activation", "none", "silu", "swish") != "none":
        result = g.apply("Swish", result, alpha=1.0)
    return [result, g.add(Slice(), samples, g.add(ShapeOf(start=2), x), g.constant([Slice.BEYOND_ANY_SIZE]), last)]


@lowers("Pack", "Unpack")
def _packing(g: GraphBuilder, node: OnnxNode) -> str:
    if ("bits" in node.attributes) == ("radix" in node.attributes) or not 1 <= node.get("bits", 1) <= 8:
        raise OperandError("it needs either 1 to 8 bits, or a radix and a group size")
    radix, group = (
        (node.get("radix", 0), node.required("group_size", int))
        if "radix" in node.attributes
        else (1 << node.get("bits", 1), 1)
    )
    layout: dict[str, Any] = {"axis": node.get("axis", -1), "radix": radix, "group": group}
    op = Pack(word=element_type(node.get("output_type", 2)), **layout) if node.type == "Pack" else Unpack(**layout)
    return g.add(op, *node.inputs)


@lowers("StringSplit")
def _string_split(g: GraphBuilder, node: OnnxNode) -> list[str]:
    op = StringSplit(delimiter=node.get("delimiter", ""), most_splits=node.get("maxsplit", -1))
    return g.add_many(op, node.inputs, 2)


@lowers("StringNormalizer")
def _string_normalizer(g: GraphBuilder, node: OnnxNode) -> str:
    if re.match(r"(tr|az|lt)(?![a-z])", node.get("locale", "")):  # only these have case rules of their own
        raise Unsupported(f"with locale {node.get('locale', '')!r}")
    op = StringNormalizer(
        stop_words=node.texts("stopwords"),
        case_sensitive=node.flag("is_case_sensitive"),
        case=node.choice("case_change_action", "NONE", "LOWER", "UPPER").removeprefix("NONE").lower(),
    )
    return g.add(op, *node.inputs)


@lowers("RegexFullMatch")
def _regex(g: GraphBuilder, node: OnnxNode) -> str:
    op = RegexFullMatch(pattern=node.get("pattern", ""))
    op.compiled()  # refuses a bad pattern at load
    return g.add(op, *node.inputs)


@lowers("TfIdfVectorizer")
def _tf_idf(g: GraphBuilder, node: OnnxNode) -> str:
    pool, starts = node.texts("pool_strings") or node.ints("pool_int64s"), node.ints("ngram_counts")
    grams: list[tuple[Any, ...]] = [
        tuple(pool[start : start + length])
        for length, (first, end) in enumerate(pairwise([*starts, len(pool)]), 1)
        for start in range(max(first, 0), min(end, len(pool)), length)
    ]
    mode, columns = node.choice("mode", "TF", "IDF", "TFIDF"), node.ints("ngram_indexes")
    weights: tuple[float, ...] = (mode != "TF" and node.floats("weights")) or (1.0,) * len(grams)
    if not len(grams) == len(columns) == len(weights) or min(columns, default=-1) < 0:
        raise OperandError("each n-gram needs an index and a weight")
    lengths = range(node.required("min_gram_length", int), node.required("max_gram_length", int) + 1)
    counted = [number for number, gram in enumerate(grams) if len(gram) in lengths]
    op = TfIdfVectorizer(
        grams=tuple(grams[number] for number in counted),
        columns=tuple(columns[number] for number in counted),
        weights=tuple(weights[number] for number in counted),
        most_skips=node.required("max_skip_count", int),
        width=max(columns) + 1,
        counts_once=mode == "IDF",
    )
    return g.add(op, *node.inputs)


@lowers("ImageDecoder")
def _image_decoder(g: GraphBuilder, node: OnnxNode) -> str:
    return g.add(ImageDecoder(pixels=node.choice("pixel_format", "RGB", "BGR", "Grayscale")), *node.inputs)
