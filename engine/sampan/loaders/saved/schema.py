"""The names under which operators and their fields are stored. Files rely on them, so classes may move but these stay.

An entry may be added at any time. To change one, raise the format's version and convert the older entries on reading.

A field's kind is `bool`, `int`, `count` (not negative), `rank` (within 64 of zero), `float`, `str`, `label` (an int or
a str), `dtype`, `array`, `graph` or `attributes`; or `a|b` for one of these texts, `<A|B>` for one of these records or
operators, `[kind]` for a list, `(kind kind)` for a pair, and `kind?` for a value or null.

Operands have a letter each: T is any type, F float32 and B int8 or uint8. A small letter may be left out, and `*`
repeats the last one.
"""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from itertools import zip_longest
from typing import Any, NamedTuple

from ...errors import OperandError


class Entry(NamedTuple):
    home: str  # of the class, within sampan.ops
    operands: str
    outputs: int | None  # at most
    fields: dict[str, str]

    def implementation(self) -> Any:
        return _imported(self.home)


@cache
def _imported(home: str) -> Any:
    module, _, name = home.partition(".")
    return getattr(import_module("...ops." + module, __package__), name)


def _entry(home: str, operands: str = "", outputs: int | None = 1, /, **fields: str) -> Entry:
    return Entry(home, operands, outputs, fields)


_WINDOW = {"strides": "[int]", "dilations": "[int]", "pads": "[int]", "same": "|upper|lower", "ceil_mode": "bool"}
_COORDINATES = (
    "half_pixel|half_pixel_symmetric|pytorch_half_pixel|half_pixel_or_edge|align_corners|asymmetric|ratio|corner_ratio|"
    "tf_half_pixel_for_nn|tf_crop_and_resize"
)

RECORDS = {
    "Window": _entry("window.Window", **_WINDOW),
    "LooseWindow": _entry("window.LooseWindow", **_WINDOW),
    "Instruction": _entry("elementwise.Instruction", kernel="str", operands="[count]", alpha="float", beta="float"),
    "Sampling": _entry(
        "sampling.Sampling",
        mode="nearest|linear|cubic|area",
        coordinates=_COORDINATES,
        rounding="round_prefer_floor|round_prefer_ceil|floor|ceil|by_scale",
        cubic_coefficient="float",
        exclude_outside="bool",
        antialias="bool",
    ),
    "Activation": _entry(
        "recurrent.Activation",
        function="affine|sigmoid|tanh|relu|leaky_relu|hard_sigmoid|elu|softsign|softplus",
        alpha="float",
        beta="float",
    ),
    "Direction": _entry(
        "recurrent.Direction", reverse="bool", gate="<Activation>", candidate="<Activation>", cell="<Activation>"
    ),
}

_ANY_WINDOW = "<Window|LooseWindow>"
_FUNCTION = {"function": "str", "alpha": "float", "beta": "float", "least_rank": "rank"}
_CHAIN = {"program": "[<Instruction>]", "names": "[str]", "result": "dtype", "least_rank": "rank"}
_PRODUCT = {
    "activation": "<Elementwise>?",
    "scale": "float",
    "shift": "float",
    "least_rank": "rank",
    "residual_first": "bool",
}
_CONVOLUTION = {"window": _ANY_WINDOW, "groups": "count"}
_INTEGER_PRODUCT = _PRODUCT | {"weight_scale": "array?", "real": "bool", "quantizer": "<ScalarQuantize>?"}
_SCALED = {"to": "dtype", "axis": "int", "block_size": "count"}
_REDUCTION = "none|add|mul|min|max|mean"
_PACKING = {"axis": "int", "radix": "count", "group": "count"}
_CUSTOM = {"title": "str", "attributes": "attributes", "arity": "count"}

# fmt: off
OPERATORS = {
    # Views
    "Identity": _entry("views.Identity", "T"),
    "Reshape": _entry("views.Reshape", "TT", allow_zero="bool"),
    "Flatten": _entry("views.Flatten", "T", axis="int"),
    "Squeeze": _entry("views.Squeeze", "Tt"),
    "Unsqueeze": _entry("views.Unsqueeze", "TT"),
    "AlignAxes": _entry("views.AlignAxes", "TT", axis="rank"),
    "Transpose": _entry("views.Transpose", "T", permutation="[int]?"),
    "Expand": _entry("views.Expand", "TT"),
    "Slice": _entry("views.Slice", "TTTtt"),
    "Split": _entry("views.Split", "Tt", None, axis="int"),
    "MergeAxes": _entry("axes.MergeAxes", "T", first="int", last="int"),
    "DropUnitAxes": _entry("axes.DropUnitAxes", "TT"),
    "InsertAxes": _entry("axes.InsertAxes", "TT"),
    "WithoutLod": _entry("axes.WithoutLod", "T"),
    "SwapLastAxes": _entry("axes.SwapLastAxes", "T"),
    "MatrixAxes": _entry("axes.MatrixAxes", "T", rows_first="bool", transposed="bool"),
    "Partition": _entry("axes.Partition", "Tt", None, axis="int"),
    "EndOfAxis": _entry("axes.EndOfAxis", "T*", axis="int", last="bool", least_rank="rank"),
    "Shape": _entry("sizes.ShapeOf", "T", start="int", end="int?"),
    "Size": _entry("sizes.Size", "T"),
    "Range": _entry("sizes.Range", "TTT"),
    # Elementwise
    "Elementwise": _entry("elementwise.Elementwise", "Ttt", **_FUNCTION),
    "Chain": _entry("elementwise.Chain", "T*", **_CHAIN),
    "Cast": _entry("elementwise.Cast", "T", to="dtype"),
    "ChannelAffine": _entry("elementwise.ChannelAffine", "TTT"),
    "Convert": _entry("conversion.Convert", "T", to="dtype", saturate="bool", saturate_infinity="bool",
                      rounding="up|down|nearest"),
    "BitCast": _entry("conversion.BitCast", "T", to="dtype"),
    # Products
    "Linear": _entry("matmul.Linear", "FFff", **_PRODUCT),
    "MatMul": _entry("matmul.MatMul", "TT"),
    "Einsum": _entry("einsum.Einsum", "T*", equation="str"),
    "OneHotProduct": _entry("one_hot_product.OneHotProduct", "TTF"),
    "Conv": _entry("conv.Conv", "FFff", **_PRODUCT, **_CONVOLUTION, allow_winograd="bool"),
    "ConvTranspose": _entry("conv_transpose.ConvTranspose", "FFff", **_PRODUCT, **_CONVOLUTION,
                            output_padding="[int]", output_sizes="[int]"),
    "PlainConvolution": _entry("columns.PlainConvolution", "TTt", like="<Conv|ConvTranspose>"),
    "DepthwiseConv1d": _entry("columns.DepthwiseConv1d", "FF", dilation="count"),
    "Col2Im": _entry("columns.Col2Im", "TTT", window=_ANY_WINDOW),
    "Recurrent": _entry("recurrent.Recurrent", "FFtfff", 4, cell="rnn|lstm|gru_reset_before|gru_reset_after",
                        gates="str", directions="[<Direction>]", ragged="bool", clip="float", cell_clip="float",
                        coupled="bool", update_renews="bool", clears_empty="bool"),
    # Quantisation
    "IntegerMatMul": _entry("integer.IntegerMatMul", "BBffbbtf", **_INTEGER_PRODUCT),
    "IntegerConv": _entry("integer.IntegerConv", "BBffbbtf", **_INTEGER_PRODUCT, **_CONVOLUTION),
    "Quantize": _entry("quantization.Quantize", "TTt", **_SCALED, precision="dtype", saturate="bool"),
    "Dequantize": _entry("quantization.Dequantize", "TTt", **_SCALED),
    "DynamicQuantize": _entry("quantization.DynamicQuantize", "F", 3),
    "ScalarQuantize": _entry("quantization.ScalarQuantize", "F",
                             **_FUNCTION | {"function": "QuantizeInt8|QuantizeUint8"}, to="dtype"),
    "ScalarDequantize": _entry("quantization.ScalarDequantize", "B", alpha="float", beta="float", least_rank="rank"),
    "AlongAxis": _entry("quantization.AlongAxis", "T", trailing="rank"),
    "ByteTable": _entry("quantization.Lookup", "BB", least_rank="rank"),
    "AddBytes": _entry("quantization.AddBytes", "BB", **_CHAIN),
    "DequantizePacked": _entry("packed.DequantizePacked", "B", format="str", shape="[count]"),
    "Pack": _entry("packing.Pack", "B", **_PACKING, word="dtype"),
    "Unpack": _entry("packing.Unpack", "TT", **_PACKING),
    # Normalisation and attention
    "Softmax": _entry("normalization.Softmax", "T", axis="int", flattens="bool", logarithm="bool"),
    "Normalize": _entry("normalization.Normalize", "Ttt", axes="[int]?", first_axis="int", epsilon="float",
                        centered="bool"),
    "GroupFactors": _entry("group_norm.GroupFactors", "FFF", 3, groups="count", epsilon="float"),
    "Attention": _entry("attention.Attention", "FFFf", scale="float", axis="int", flattens="bool",
                        zero_masked_rows="bool", zero_hidden_rows="bool", cap="float"),
    "GroupedAttention": _entry("heads.GroupedAttention", "FFFf", scale="float?", cap="float"),
    "SplitHeads": _entry("heads.SplitHeads", "Tt", count="int"),
    "MergeHeads": _entry("heads.MergeHeads", "TT"),
    "ProjectionBias": _entry("heads.ProjectionBias", "TT"),
    "TokenPlaces": _entry("heads.TokenPlaces", "TT"),
    "Band": _entry("heads.Band", "TTT", before="int?", after="int?"),
    "KeyMask": _entry("heads.KeyMask", "TT"),
    "Rotate": _entry("heads.Rotate", "FFF", width="int", interleaved="bool"),
    # Moving and choosing
    "Concat": _entry("movement.Concat", "T*", axis="int"),
    "Gather": _entry("movement.Gather", "TT", axis="int", wraps="bool"),
    "Tile": _entry("movement.Tile", "TT"),
    "Pad": _entry("movement.Pad", "TTtt", mode="constant|reflect|edge|wrap"),
    "GatherElements": _entry("indexing.GatherElements", "TT", axis="int"),
    "GatherND": _entry("indexing.GatherND", "TT", batch_axes="int"),
    "ScatterElements": _entry("indexing.ScatterElements", "TTT", axis="int", reduction=_REDUCTION),
    "ScatterND": _entry("indexing.ScatterND", "TTT", batch_axes="int", reduction=_REDUCTION),
    "ScatterRuns": _entry("indexing.ScatterRuns", "TTT", axis="int", reduction=_REDUCTION),
    "OneHot": _entry("patterns.OneHot", "TTT", axis="int", wraps="bool"),
    "Trilu": _entry("patterns.Trilu", "TT", upper="bool"),
    "MoveBlocks": _entry("patterns.MoveBlocks", "T", size="int", to_space="bool", channels_first="bool"),
    "TopK": _entry("selection.TopK", "TT", 2, axis="int", smallest="bool"),
    "CountNonZero": _entry("selection.CountNonZero", "T"),
    "NonZero": _entry("selection.NonZero", "TT"),
    # Reductions
    "Reduce": _entry("reduction.Reduce", "Tt", function="Sum|Mean|Prod|Min|Max", keep_dims="bool", first_axis="int?"),
    "ArgExtreme": _entry("reduction.ArgExtreme", "T", axis="int", keep_dims="bool", smallest="bool", last="bool"),
    "Cumulate": _entry("cumulative.Cumulate", "TT", product="bool", exclusive="bool", reverse="bool"),
    # Images and signals
    "Pool": _entry("pooling.Pool", "T", 2, kernel="[int]", window=_ANY_WINDOW, adaptive="bool",
                   pooling="max|sum|average|average_padded|average_whole", numbering="tensor|columns|plane"),
    "MaxUnpool": _entry("pooling.MaxUnpool", "TTt", kernel="[int]", strides="[int]", pads="[int]",
                        numbering="tensor|plane"),
    "Resize": _entry("resize.Resize", "Tttt", sampling="<Sampling>", axes="[int]?", fill="float",
                     aspect="stretch|not_larger|not_smaller"),
    "GridSample": _entry("warping.GridSample", "TT", mode="nearest|linear|cubic", border="zeros|edge|reflect",
                         align_corners="bool"),
    "AffineGrid": _entry("warping.AffineGrid", "TT", align_corners="bool"),
    "RoiPool": _entry("warping.RoiPool", "FFT", bins="[int]", pooling="average|max|max_of_pixels", scale="float",
                      samples="int", half_pixel="bool"),
    "DeformedPatches": _entry("warping.DeformedPatches", "FTFf", **_CONVOLUTION, offset_groups="count"),
    "NonMaxSuppression": _entry("selection.NonMaxSuppression", "FFTff", 2, centered="bool"),
    "Detect": _entry("detection.Detect", "FFt", 4, thinning="greedy|linear|gaussian", background="int",
                     least_score="float", candidates="int", kept="int", in_pixels="bool", most_overlap="float",
                     tightening="float", least_decayed="float", sigma="float"),
    "Frames": _entry("fourier.Frames", "TTT"),
    "DFT": _entry("fourier.DFT", "TTtt", inverse="bool", one_sided="bool"),
    # LoD
    "LodOf": _entry("sequence_cuts.LodOf", "T", lengths="bool"),
    "LodReset": _entry("sequence_cuts.LodReset", "Tt", offsets="[count]", appends="bool"),
    "SequenceReshape": _entry("sequence_cuts.SequenceReshape", "T", width="int"),
    "ImageToSequence": _entry("sequence_cuts.ImageToSequence", "Tt", kernel="[int]", strides="[int]", padding="[int]",
                              shrink="[int]"),
    "SequenceReverse": _entry("sequence_moves.SequenceReverse", "T"),
    "SequenceExpand": _entry("sequence_moves.SequenceExpand", "TT", level="int"),
    "SequenceExpandAs": _entry("sequence_moves.SequenceExpandAs", "TT", level="int"),
    "SequenceConcat": _entry("sequence_moves.SequenceConcat", "T*"),
    "SequencePad": _entry("sequence_moves.SequencePad", "TT", 2, length="int?"),
    "SequenceUnpad": _entry("sequence_moves.SequenceUnpad", "TT"),
    "CtcTrim": _entry("sequence_moves.CtcTrim", "TT"),
    "SequencePool": _entry("sequence_math.SequencePool", "F", summary="sum|average|sqrt|max|first|last", fill="float"),
    "SequenceSoftmax": _entry("sequence_math.SequenceSoftmax", "F"),
    "SequenceContext": _entry("sequence_math.SequenceContext", "Ff", start="int", taps="int"),
    "CrfDecode": _entry("decoding.CrfDecode", "FFtt"),
    "CtcAlign": _entry("decoding.CtcAlign", "Tt", 2, blank="int", merges="bool", fill="int"),
    # Control flow and containers
    "If": _entry("control.If", "T*", None, branches="(graph graph)"),
    "Loop": _entry("control.Loop", "t*", None, body="graph", carried="count"),
    "Scan": _entry("control.Scan", "T*", None, body="graph", carried="count", input_axes="[(int bool)]",
                   output_axes="[(int bool)]"),
    "SequenceMap": _entry("control.SequenceMap", "T*", None, body="graph"),
    "Forward": _entry("containers.Forward", "t", dtype="dtype"),
    "OptionalHasElement": _entry("containers.OptionalHasElement", "t"),
    "SequenceConstruct": _entry("containers.SequenceConstruct", "t*", element="dtype"),
    "SequenceLength": _entry("containers.SequenceLength", "T"),
    "SequenceAt": _entry("containers.SequenceAt", "TT"),
    "SequenceInsert": _entry("containers.SequenceInsert", "TTt"),
    "SequencePut": _entry("containers.SequencePut", "TTt"),
    "SequenceErase": _entry("containers.SequenceErase", "Tt"),
    "SplitToSequence": _entry("containers.SplitToSequence", "Tt", axis="int", keep_dims="bool"),
    "ConcatFromSequence": _entry("containers.ConcatFromSequence", "T", axis="int", stacks="bool"),
    # Text and classical machine learning
    "StringConcat": _entry("strings.StringConcat", "TT"),
    "StringSplit": _entry("strings.StringSplit", "T", 2, delimiter="str", most_splits="int"),
    "StringNormalizer": _entry("strings.StringNormalizer", "T", stop_words="[str]", case_sensitive="bool",
                               case="|lower|upper"),
    "RegexFullMatch": _entry("strings.RegexFullMatch", "T", pattern="str"),
    "TfIdfVectorizer": _entry("strings.TfIdfVectorizer", "T", grams="[[label]]", columns="[count]", weights="[float]",
                              most_skips="int", width="count", counts_once="bool"),
    "ImageDecoder": _entry("strings.ImageDecoder", "T", pixels="RGB|BGR|Grayscale"),
    "AsRows": _entry("classical.AsRows", "T"),
    "KeyTable": _entry("classical.Lookup", "T", keys="array", values="array"),
    "ZipMap": _entry("classical.ZipMap", "T", labels="[label]"),
    "Probit": _entry("classical.Probit", "T"),
    "Forest": _entry("classical.Forest", "T", roots="array", features="array", modes="array", splits="array",
                     members="[[float]]", children="array", missing_is_true="array", votes="array",
                     aggregate="sum|mean|min|max"),
    # The rest
    "Random": _entry("random.Random", "T", seed="count?", distribution="normal|uniform", parameters="(float float)",
                     dtype="dtype"),
    "Multinomial": _entry("random.Multinomial", "T", seed="count?", count="int", dtype="dtype"),
    "Dropout": _entry("random.Dropout", "TTT", 2, seed="count?"),
    "Det": _entry("rare.Det", "T"),
    "Eye": _entry("rare.Eye", "T", dtype="dtype", offset="int"),
    "Hardmax": _entry("rare.Hardmax", "T", axis="int", flattens="bool"),
    "ReverseSequence": _entry("rare.ReverseSequence", "TT", time_first="bool"),
    "Unique": _entry("rare.Unique", "T", 4, axis="int?", ascending="bool"),
    "MelWeightMatrix": _entry("rare.MelWeightMatrix", "TTTTT", dtype="dtype"),
    "ChannelMoments": _entry("rare.ChannelMoments", "T", 2),
    "Custom": _entry("custom.Custom", "t*", None, **_CUSTOM),
}
# fmt: on

ENTRIES = RECORDS | OPERATORS
_BY_CLASS = {entry.home: entry for entry in OPERATORS.values()}


@cache
def _operand_letters(kind: type) -> str:
    homes = (f"{base.__module__.rpartition('.')[2]}.{base.__name__}" for base in kind.__mro__)
    return next(_BY_CLASS[home] for home in homes if home in _BY_CLASS).operands


def check_operand_count(op: Any, operands: Sequence[object]) -> str:
    """An operand that is left out is None. Returns the operands' letters."""
    letters = _operand_letters(op.__class__)
    if letters.endswith("*"):
        letters = letters[:-1].ljust(len(operands), letters[-2])
    if len(operands) > len(letters):
        raise OperandError(f"it takes at most {len(letters)} inputs")
    for position, (letter, operand) in enumerate(zip_longest(letters, operands)):
        if letter.isupper() and operand is None:
            raise OperandError(f"an input that it needs is left out: number {position}")
    return letters
