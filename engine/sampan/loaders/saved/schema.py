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
    module, _, name = home.rpartition(".")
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
    "Instruction": _entry(
        "elementwise.maps.Instruction", kernel="str", operands="[count]", alpha="float", beta="float"
    ),
    "Sampling": _entry(
        "images.sampling.Sampling",
        mode="nearest|linear|cubic|area",
        coordinates=_COORDINATES,
        rounding="round_prefer_floor|round_prefer_ceil|floor|ceil|by_scale",
        cubic_coefficient="float",
        exclude_outside="bool",
        antialias="bool",
    ),
    "Activation": _entry(
        "sequences.recurrent.Activation",
        function="affine|sigmoid|tanh|relu|leaky_relu|hard_sigmoid|elu|softsign|softplus",
        alpha="float",
        beta="float",
    ),
    "Direction": _entry(
        "sequences.recurrent.Direction",
        reverse="bool",
        gate="<Activation>",
        candidate="<Activation>",
        cell="<Activation>",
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
    "Identity": _entry("movement.views.Identity", "T"),
    "Reshape": _entry("movement.views.Reshape", "TT", allow_zero="bool"),
    "Flatten": _entry("movement.views.Flatten", "T", axis="int"),
    "Squeeze": _entry("movement.views.Squeeze", "Tt"),
    "Unsqueeze": _entry("movement.views.Unsqueeze", "TT"),
    "AlignAxes": _entry("movement.views.AlignAxes", "TT", axis="rank"),
    "Transpose": _entry("movement.views.Transpose", "T", permutation="[int]?"),
    "Expand": _entry("movement.views.Expand", "TT"),
    "Slice": _entry("movement.views.Slice", "TTTtt"),
    "Split": _entry("movement.views.Split", "Tt", None, axis="int"),
    "MergeAxes": _entry("movement.axes.MergeAxes", "T", first="int", last="int"),
    "DropUnitAxes": _entry("movement.axes.DropUnitAxes", "TT"),
    "InsertAxes": _entry("movement.axes.InsertAxes", "TT"),
    "WithoutLod": _entry("movement.axes.WithoutLod", "T"),
    "SwapLastAxes": _entry("movement.axes.SwapLastAxes", "T"),
    "MatrixAxes": _entry("movement.axes.MatrixAxes", "T", rows_first="bool", transposed="bool"),
    "Partition": _entry("movement.axes.Partition", "Tt", None, axis="int"),
    "EndOfAxis": _entry("movement.axes.EndOfAxis", "T*", axis="int", last="bool", least_rank="rank"),
    "Shape": _entry("movement.sizes.ShapeOf", "T", start="int", end="int?"),
    "Size": _entry("movement.sizes.Size", "T"),
    "Range": _entry("movement.sizes.Range", "TTT"),
    # Elementwise
    "Elementwise": _entry("elementwise.maps.Elementwise", "Ttt", **_FUNCTION),
    "Chain": _entry("elementwise.maps.Chain", "T*", **_CHAIN),
    "Cast": _entry("elementwise.maps.Cast", "T", to="dtype"),
    "ChannelAffine": _entry("elementwise.maps.ChannelAffine", "TTT"),
    "Convert": _entry("elementwise.conversion.Convert", "T", to="dtype", saturate="bool", saturate_infinity="bool",
                      rounding="up|down|nearest"),
    "BitCast": _entry("elementwise.conversion.BitCast", "T", to="dtype"),
    # Products
    "Linear": _entry("products.matmul.Linear", "FFff", **_PRODUCT),
    "MatMul": _entry("products.matmul.MatMul", "TT"),
    "Einsum": _entry("products.einsum.Einsum", "T*", equation="str"),
    "OneHotProduct": _entry("products.one_hot.OneHotProduct", "TTF"),
    "Conv": _entry("products.conv.Conv", "FFff", **_PRODUCT, **_CONVOLUTION, allow_winograd="bool"),
    "ConvTranspose": _entry("products.conv_transpose.ConvTranspose", "FFff", **_PRODUCT, **_CONVOLUTION,
                            output_padding="[int]", output_sizes="[int]"),
    "PlainConvolution": _entry("products.columns.PlainConvolution", "TTt", like="<Conv|ConvTranspose>"),
    "DepthwiseConv1d": _entry("products.columns.DepthwiseConv1d", "FF", dilation="count"),
    "Col2Im": _entry("products.columns.Col2Im", "TTT", window=_ANY_WINDOW),
    "Recurrent": _entry("sequences.recurrent.Recurrent", "FFtfff", 4, cell="rnn|lstm|gru_reset_before|gru_reset_after",
                        gates="str", directions="[<Direction>]", ragged="bool", clip="float", cell_clip="float",
                        coupled="bool", update_renews="bool", clears_empty="bool"),
    # Quantisation
    "IntegerMatMul": _entry("products.integer.IntegerMatMul", "BBffbbtf", **_INTEGER_PRODUCT),
    "IntegerConv": _entry("products.integer.IntegerConv", "BBffbbtf", **_INTEGER_PRODUCT, **_CONVOLUTION),
    "Quantize": _entry("elementwise.quantization.Quantize", "TTt", **_SCALED, precision="dtype", saturate="bool"),
    "Dequantize": _entry("elementwise.quantization.Dequantize", "TTt", **_SCALED),
    "DynamicQuantize": _entry("elementwise.quantization.DynamicQuantize", "F", 3),
    "ScalarQuantize": _entry("elementwise.quantization.ScalarQuantize", "F",
                             **_FUNCTION | {"function": "QuantizeInt8|QuantizeUint8"}, to="dtype"),
    "ScalarDequantize": _entry("elementwise.quantization.ScalarDequantize", "B", alpha="float", beta="float",
                               least_rank="rank"),
    "AlongAxis": _entry("elementwise.quantization.AlongAxis", "T", trailing="rank"),
    "ByteTable": _entry("elementwise.quantization.Lookup", "BB", least_rank="rank"),
    "AddBytes": _entry("elementwise.quantization.AddBytes", "BB", **_CHAIN),
    "DequantizePacked": _entry("elementwise.gguf.DequantizePacked", "B", format="str", shape="[count]"),
    "Pack": _entry("elementwise.bit_packing.Pack", "B", **_PACKING, word="dtype"),
    "Unpack": _entry("elementwise.bit_packing.Unpack", "TT", **_PACKING),
    # Normalisation and attention
    "Softmax": _entry("reductions.normalization.Softmax", "T", axis="int", flattens="bool", logarithm="bool"),
    "Normalize": _entry("reductions.normalization.Normalize", "Ttt", axes="[int]?", first_axis="int", epsilon="float",
                        centered="bool"),
    "GroupFactors": _entry("reductions.group_norm.GroupFactors", "FFF", 3, groups="count", epsilon="float"),
    "Attention": _entry("attention.fused.Attention", "FFFf", scale="float", axis="int", flattens="bool",
                        zero_masked_rows="bool", zero_hidden_rows="bool", cap="float"),
    "GroupedAttention": _entry("attention.heads.GroupedAttention", "FFFf", scale="float?", cap="float"),
    "SplitHeads": _entry("attention.heads.SplitHeads", "Tt", count="int"),
    "MergeHeads": _entry("attention.heads.MergeHeads", "TT"),
    "ProjectionBias": _entry("attention.heads.ProjectionBias", "TT"),
    "TokenPlaces": _entry("attention.heads.TokenPlaces", "TT"),
    "Band": _entry("attention.heads.Band", "TTT", before="int?", after="int?"),
    "KeyMask": _entry("attention.heads.KeyMask", "TT"),
    "Rotate": _entry("attention.heads.Rotate", "FFF", width="int", interleaved="bool"),
    # Moving and choosing
    "Concat": _entry("movement.copies.Concat", "T*", axis="int"),
    "Gather": _entry("movement.copies.Gather", "TT", axis="int", wraps="bool"),
    "Tile": _entry("movement.copies.Tile", "TT"),
    "Pad": _entry("movement.copies.Pad", "TTtt", mode="constant|reflect|edge|wrap"),
    "GatherElements": _entry("movement.indexing.GatherElements", "TT", axis="int"),
    "GatherND": _entry("movement.indexing.GatherND", "TT", batch_axes="int"),
    "ScatterElements": _entry("movement.indexing.ScatterElements", "TTT", axis="int", reduction=_REDUCTION),
    "ScatterND": _entry("movement.indexing.ScatterND", "TTT", batch_axes="int", reduction=_REDUCTION),
    "ScatterRuns": _entry("movement.indexing.ScatterRuns", "TTT", axis="int", reduction=_REDUCTION),
    "OneHot": _entry("movement.patterns.OneHot", "TTT", axis="int", wraps="bool"),
    "Trilu": _entry("movement.patterns.Trilu", "TT", upper="bool"),
    "MoveBlocks": _entry("movement.patterns.MoveBlocks", "T", size="int", to_space="bool", channels_first="bool"),
    "TopK": _entry("movement.selection.TopK", "TT", 2, axis="int", smallest="bool"),
    "CountNonZero": _entry("movement.selection.CountNonZero", "T"),
    "NonZero": _entry("movement.selection.NonZero", "TT"),
    # Reductions
    "Reduce": _entry("reductions.reduce.Reduce", "Tt", function="Sum|Mean|Prod|Min|Max", keep_dims="bool",
                     first_axis="int?"),
    "ArgExtreme": _entry("reductions.reduce.ArgExtreme", "T", axis="int", keep_dims="bool", smallest="bool",
                         last="bool"),
    "Cumulate": _entry("reductions.cumulative.Cumulate", "TT", product="bool", exclusive="bool", reverse="bool"),
    # Images and signals
    "Pool": _entry("reductions.pooling.Pool", "T", 2, kernel="[int]", window=_ANY_WINDOW, adaptive="bool",
                   pooling="max|sum|average|average_padded|average_whole", numbering="tensor|columns|plane"),
    "MaxUnpool": _entry("reductions.pooling.MaxUnpool", "TTt", kernel="[int]", strides="[int]", pads="[int]",
                        numbering="tensor|plane"),
    "Resize": _entry("images.resize.Resize", "Tttt", sampling="<Sampling>", axes="[int]?", fill="float",
                     aspect="stretch|not_larger|not_smaller"),
    "GridSample": _entry("images.warping.GridSample", "TT", mode="nearest|linear|cubic", border="zeros|edge|reflect",
                         align_corners="bool"),
    "AffineGrid": _entry("images.warping.AffineGrid", "TT", align_corners="bool"),
    "RoiPool": _entry("images.warping.RoiPool", "FFT", bins="[int]", pooling="average|max|max_of_pixels", scale="float",
                      samples="int", half_pixel="bool"),
    "DeformedPatches": _entry("images.warping.DeformedPatches", "FTFf", **_CONVOLUTION, offset_groups="count"),
    "NonMaxSuppression": _entry("movement.selection.NonMaxSuppression", "FFTff", 2, centered="bool"),
    "Detect": _entry("images.detection.Detect", "FFt", 4, thinning="greedy|linear|gaussian", background="int",
                     least_score="float", candidates="int", kept="int", in_pixels="bool", most_overlap="float",
                     tightening="float", least_decayed="float", sigma="float"),
    "Frames": _entry("signals.fourier.Frames", "TTT"),
    "DFT": _entry("signals.fourier.DFT", "TTtt", inverse="bool", one_sided="bool"),
    # LoD
    "LodOf": _entry("sequences.cuts.LodOf", "T", lengths="bool"),
    "LodReset": _entry("sequences.cuts.LodReset", "Tt", offsets="[count]", appends="bool"),
    "SequenceReshape": _entry("sequences.cuts.SequenceReshape", "T", width="int"),
    "ImageToSequence": _entry("sequences.cuts.ImageToSequence", "Tt", kernel="[int]", strides="[int]", padding="[int]",
                              shrink="[int]"),
    "SequenceReverse": _entry("sequences.moves.SequenceReverse", "T"),
    "SequenceExpand": _entry("sequences.moves.SequenceExpand", "TT", level="int"),
    "SequenceExpandAs": _entry("sequences.moves.SequenceExpandAs", "TT", level="int"),
    "SequenceConcat": _entry("sequences.moves.SequenceConcat", "T*"),
    "SequencePad": _entry("sequences.moves.SequencePad", "TT", 2, length="int?"),
    "SequenceUnpad": _entry("sequences.moves.SequenceUnpad", "TT"),
    "CtcTrim": _entry("sequences.moves.CtcTrim", "TT"),
    "SequencePool": _entry("sequences.arithmetic.SequencePool", "F", summary="sum|average|sqrt|max|first|last",
                           fill="float"),
    "SequenceSoftmax": _entry("sequences.arithmetic.SequenceSoftmax", "F"),
    "SequenceContext": _entry("sequences.arithmetic.SequenceContext", "Ff", start="int", taps="int"),
    "CrfDecode": _entry("sequences.decoding.CrfDecode", "FFtt"),
    "CtcAlign": _entry("sequences.decoding.CtcAlign", "Tt", 2, blank="int", merges="bool", fill="int"),
    # Control flow and containers
    "If": _entry("control.If", "T*", None, branches="(graph graph)"),
    "Loop": _entry("control.Loop", "t*", None, body="graph", carried="count"),
    "Scan": _entry("control.Scan", "T*", None, body="graph", carried="count", input_axes="[(int bool)]",
                   output_axes="[(int bool)]"),
    "SequenceMap": _entry("control.SequenceMap", "T*", None, body="graph"),
    "Forward": _entry("host.containers.Forward", "t", dtype="dtype"),
    "OptionalHasElement": _entry("host.containers.OptionalHasElement", "t"),
    "SequenceConstruct": _entry("host.containers.SequenceConstruct", "t*", element="dtype"),
    "SequenceLength": _entry("host.containers.SequenceLength", "T"),
    "SequenceAt": _entry("host.containers.SequenceAt", "TT"),
    "SequenceInsert": _entry("host.containers.SequenceInsert", "TTt"),
    "SequencePut": _entry("host.containers.SequencePut", "TTt"),
    "SequenceErase": _entry("host.containers.SequenceErase", "Tt"),
    "SplitToSequence": _entry("host.containers.SplitToSequence", "Tt", axis="int", keep_dims="bool"),
    "ConcatFromSequence": _entry("host.containers.ConcatFromSequence", "T", axis="int", stacks="bool"),
    # Text and classical machine learning
    "StringConcat": _entry("host.strings.StringConcat", "TT"),
    "StringSplit": _entry("host.strings.StringSplit", "T", 2, delimiter="str", most_splits="int"),
    "StringNormalizer": _entry("host.strings.StringNormalizer", "T", stop_words="[str]", case_sensitive="bool",
                               case="|lower|upper"),
    "RegexFullMatch": _entry("host.strings.RegexFullMatch", "T", pattern="str"),
    "TfIdfVectorizer": _entry("host.strings.TfIdfVectorizer", "T", grams="[[label]]", columns="[count]",
                              weights="[float]",
                              most_skips="int", width="count", counts_once="bool"),
    "ImageDecoder": _entry("host.strings.ImageDecoder", "T", pixels="RGB|BGR|Grayscale"),
    "AsRows": _entry("host.classical.AsRows", "T"),
    "KeyTable": _entry("host.classical.Lookup", "T", keys="array", values="array"),
    "ZipMap": _entry("host.classical.ZipMap", "T", labels="[label]"),
    "Probit": _entry("host.classical.Probit", "T"),
    "Forest": _entry("host.classical.Forest", "T", roots="array", features="array", modes="array", splits="array",
                     members="[[float]]", children="array", missing_is_true="array", votes="array",
                     aggregate="sum|mean|min|max"),
    # The rest
    "Random": _entry("host.random.Random", "T", seed="count?", distribution="normal|uniform",
                     parameters="(float float)",
                     dtype="dtype"),
    "Multinomial": _entry("host.random.Multinomial", "T", seed="count?", count="int", dtype="dtype"),
    "Dropout": _entry("host.random.Dropout", "TTT", 2, seed="count?"),
    "Det": _entry("host.rare.Det", "T"),
    "Eye": _entry("host.rare.Eye", "T", dtype="dtype", offset="int"),
    "Hardmax": _entry("host.rare.Hardmax", "T", axis="int", flattens="bool"),
    "ReverseSequence": _entry("host.rare.ReverseSequence", "TT", time_first="bool"),
    "Unique": _entry("host.rare.Unique", "T", 4, axis="int?", ascending="bool"),
    "MelWeightMatrix": _entry("host.rare.MelWeightMatrix", "TTTTT", dtype="dtype"),
    "ChannelMoments": _entry("host.rare.ChannelMoments", "T", 2),
    "Custom": _entry("host.custom.Custom", "t*", None, **_CUSTOM),
}
# fmt: on

ENTRIES = RECORDS | OPERATORS
_BY_CLASS = {entry.home: entry for entry in OPERATORS.values()}


@cache
def _operand_letters(kind: type) -> str:
    homes = (f"{base.__module__.removeprefix('sampan.ops.')}.{base.__name__}" for base in kind.__mro__)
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
