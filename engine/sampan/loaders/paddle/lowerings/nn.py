"""Lowerings of layers: convolution, pooling, normalisation and interpolation."""

import numpy as np

from ....graph.dtypes import FLOAT32, FLOAT64, INT64
from ....ops.elementwise.maps import ChannelAffine
from ....ops.images.resize import Resize
from ....ops.images.sampling import Sampling
from ....ops.movement.copies import Concat, Pad
from ....ops.movement.sizes import ShapeOf
from ....ops.movement.views import Expand, Slice
from ....ops.products.conv import Conv
from ....ops.products.conv_transpose import ConvTranspose
from ....ops.reductions.normalization import Normalize
from ....ops.reductions.pooling import Pool
from ....ops.reductions.reduce import Reduce
from ....ops.window import LooseWindow, Window
from ...builder import GraphBuilder, Unsupported
from ..node import PaddleNode, lowers
from .compose import (
    from_channels_first,
    reshaped,
    scaled,
    shaped_like,
    size_of,
    sliced,
    to_channels_first,
    transposed,
    unsqueezed,
    vector,
)


def window_of(node: PaddleNode, kind: type[Window] = Window) -> Window:
    strides, pads = node.ints("strides"), node.ints("paddings")
    padding = node.choice("padding_algorithm", "EXPLICIT", "SAME", "VALID")
    pads = pads * 2 if len(pads) == len(strides) else pads[::2] + pads[1::2]
    return kind(
        strides=strides,
        dilations=() if padding == "SAME" else node.ints("dilations"),
        pads=pads if padding == "EXPLICIT" else (),
        same="upper" if padding == "SAME" else "",
        ceil_mode=node.flag("ceil_mode"),
    )


@lowers("conv2d(Input Filter)", "conv3d(Input Filter)", "depthwise_conv2d(Input Filter)")
def _conv(g: GraphBuilder, node: PaddleNode) -> str:
    op = Conv(window=window_of(node), groups=node.get("groups", 1))
    result = g.add(op, to_channels_first(g, node, "Input"), node["Filter"], node.input("Bias"))
    return from_channels_first(g, node, "Input", result)


@lowers("conv2d_transpose(Input Filter output_size)", "depthwise_conv2d_transpose(Input Filter output_size)")
@lowers("conv3d_transpose(Input Filter)")
def _conv_transpose(g: GraphBuilder, node: PaddleNode) -> str:
    x, window, sizes = to_channels_first(g, node, "Input"), window_of(node), node.sizes("output_size")
    sized = g.known(sizes) is None or g.known(sizes).size > 0
    # Given sizes choose among the results that differ only in their output padding.
    spare = tuple(stride - 1 for stride in window.strides) if sized else node.ints("output_padding")
    op = ConvTranspose(window=window.replaced(same=""), groups=node.get("groups", 1), output_padding=spare)
    result, axes = g.add(op, x, node["Filter"], node.input("Bias")), range(2, 2 + len(window.strides))
    if sized or window.same:
        padding = _same_padding(g, node, x) if window.same else g.constant([0] * len(axes))
        starts = g.apply("Div", padding, 2)
        sizes = sizes if sized else g.apply("Sub", g.add(ShapeOf(start=2), result), padding)
        result = g.add(Slice(), result, starts, g.apply("Add", starts, sizes), g.constant(axes))
    return from_channels_first(g, node, "Input", result)


def _same_padding(g: GraphBuilder, node: PaddleNode, x: str) -> str:
    """Paddle crops a transposed convolution by what an ordinary one would add to its input."""
    unread = g.apply("Mod", g.apply("Sub", g.add(ShapeOf(start=2), x), 1), node.sizes("strides"))
    return g.apply("Max", g.apply("Sub", g.constant([size - 1 for size in node.shape("Filter")[2:]]), unread), 0)


def _first_windows(g: GraphBuilder, x: str, sizes: tuple[int, ...], strides: tuple[int, ...]) -> str:
    """What Paddle computes when these operators ask for an adaptive maximum, and so what a model was trained with.

    It takes the sizes both as the window and as the number of steps. Its AdaptiveMaxPool layers use another operator.
    """
    zeros, room = (
        (0,) * len(sizes),
        tuple((size - 1) * (stride + 1) for size, stride in zip(sizes, strides, strict=True)),
    )
    pooled = g.add(Pool(kernel=sizes, window=Window(strides=strides, pads=zeros + room)), x)
    first = g.add(Slice(), pooled, g.constant(zeros), g.constant(sizes), g.constant(range(2, 2 + len(sizes))))
    return g.apply("Max", first, float(np.finfo(FLOAT32).min))


@lowers("pool2d(X ksize)", "pool3d(X kernel_size=ksize)")
def _pool(g: GraphBuilder, node: PaddleNode) -> str:
    x, maximum = to_channels_first(g, node, "X"), node.choice("pooling_type", "max", "avg") == "max"
    sizes, adaptive = node.sizes("ksize"), node.flag("adaptive")
    to_one = adaptive and not maximum and g.known(sizes) is not None and (g.known(sizes) == 1).all()
    if node.flag("global_pooling") or to_one:
        result = g.add(Reduce(function="Max" if maximum else "Mean", first_axis=2), x)
    elif adaptive and maximum:
        result = _first_windows(g, x, node.ints("ksize"), node.ints("strides"))
    elif adaptive:
        result = g.add(Resize(sampling=Sampling("area"), axes=tuple(range(2, node.rank("X")))), x, "", "", sizes)
    else:
        pooling = "max" if maximum else "average" if node.flag("exclusive", True) else "average_padded"
        result = g.add(Pool(kernel=node.ints("ksize"), window=window_of(node, LooseWindow), pooling=pooling), x)
    return from_channels_first(g, node, "X", result)


@lowers("batch_norm(X Mean Variance Scale Bias)", "sync_batch_norm(X Mean Variance Scale Bias)")
def _batch_norm(g: GraphBuilder, node: PaddleNode) -> str:
    if node.flag("trainable_statistics") and not node.flag("use_global_stats"):
        raise Unsupported("with the statistics of each batch")
    deviation = g.apply("Sqrt", g.apply("Add", node["Variance"], node.get("epsilon", 1e-5)))
    scale = g.apply("Div", node.input("Scale") or 1, deviation)
    shift = g.apply("Sub", node.input("Bias") or 0, g.apply("Mul", node["Mean"], scale))
    return from_channels_first(g, node, "X", g.add(ChannelAffine(), to_channels_first(g, node, "X"), scale, shift))


def _affine(g: GraphBuilder, node: PaddleNode, x: str) -> str:
    """Applies the node's scale and bias of each channel, either of which may be missing."""
    scale, bias = node.input("Scale"), node.input("Bias")
    if scale or bias:
        x = g.add(ChannelAffine(), x, scale or scaled(g, bias, 0, 1), bias or scaled(g, scale, 0))
    return from_channels_first(g, node, "X", x)


@lowers("affine_channel(X Scale Bias)")
def _affine_channel(g: GraphBuilder, node: PaddleNode) -> str:
    return _affine(g, node, to_channels_first(g, node, "X"))


@lowers("group_norm(X Scale Bias)", "instance_norm(X Scale Bias)")
def _group_norm(g: GraphBuilder, node: PaddleNode) -> str:
    x, op = to_channels_first(g, node, "X"), Normalize(first_axis=2, epsilon=node.get("epsilon", 1e-5))
    if node.type == "instance_norm":
        return _affine(g, node, g.add(op, x))
    return _affine(g, node, shaped_like(g, g.add(op, reshaped(g, x, 0, node.get("groups", 1), -1)), x))


@lowers("layer_norm(X Scale Bias)")
def _layer_norm(g: GraphBuilder, node: PaddleNode) -> str:
    x, first = node["X"], node.get("begin_norm_axis", 1)
    factors = [node.input("Scale"), node.input("Bias")]
    if first != node.rank("X") - 1:  # they are stored flat
        factors = [factor and reshaped(g, factor, g.add(ShapeOf(start=first), x)) for factor in factors]
    return g.add(Normalize(first_axis=first, epsilon=node.get("epsilon", 1e-5)), x, *factors)


@lowers("rms_norm(X Scale)")
def _rms_norm(g: GraphBuilder, node: PaddleNode) -> str:
    if not (shape := node.ints("normalized_shape")):
        raise Unsupported("in its fused form")
    op = Normalize(first_axis=-len(shape), epsilon=node.get("epsilon", 1e-5), centered=False)
    return g.add(op, node["X"], node.input("Scale"))


@lowers("lrn(X)")
def _local_response_norm(g: GraphBuilder, node: PaddleNode) -> str:
    x, size = to_channels_first(g, node, "X"), node.get("n", 5)
    window = Window(pads=((size - 1) // 2, 0, 0, size // 2, 0, 0))
    across = Pool(kernel=(size, 1, 1), window=window, pooling="average_padded")
    mean = shaped_like(g, g.add(across, unsqueezed(g, g.apply("Square", x), 1)), x)
    divisor = g.apply(
        "Pow", scaled(g, mean, size * node.get("alpha", 1e-4), node.get("k", 2.0)), node.get("beta", 0.75)
    )
    return from_channels_first(g, node, "X", g.apply("Div", x, divisor))


_METHODS = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}


def _sampling(node: PaddleNode) -> Sampling:
    mode, corners = _METHODS[node.type.partition("_")[0]], node.flag("align_corners", True)
    if mode == "nearest":
        return Sampling(mode, *(("corner_ratio", "round_prefer_ceil") if corners else ("ratio", "floor")))
    if corners or (mode == "linear" and node.get("align_mode", 1) == 1):
        return Sampling(mode, "align_corners" if corners else "ratio")
    return Sampling(mode, "half_pixel_or_edge")


def _scales(g: GraphBuilder, node: PaddleNode, factors: tuple[float, ...]) -> str:
    """Paddle computed with them in float32, until it came to store them in float64."""
    if node.input("Scale"):
        return g.cast(node["Scale"], FLOAT64 if node.type.endswith("_interp") else FLOAT32)
    with np.errstate(over="ignore"):
        narrow = np.array(factors, FLOAT32).tolist() == list(factors)
    return g.constant(factors, FLOAT32 if narrow else FLOAT64)


@lowers(*[f"{method}_interp{form}" for method in _METHODS for form in ("_v1", "_v2", "(X OutSize SizeTensor Scale)")])
def _interpolate(g: GraphBuilder, node: PaddleNode) -> str:
    x, count = to_channels_first(g, node, "X"), node.rank("X") - 2
    factors, scales, sizes = node.floats("scale"), "", ""
    if node.input("SizeTensor") or node.input("OutSize"):
        sizes = node.sizes("OutSize", "SizeTensor")
    elif node.input("Scale") or (factors and min(factors) > 0):
        scales = g.add(Expand(), _scales(g, node, factors[:count]), g.constant([count]))
    else:
        sizes = g.constant([node.get(name, 0) for name in ("out_d", "out_h", "out_w")[-count:]])
    if scales and node.type.endswith("_v1"):  # there the scale only sets the size, and the sizes set the ratio
        before = g.cast(g.add(ShapeOf(start=2), x), FLOAT32)
        scales, sizes = "", g.cast(g.apply("Mul", before, scales), INT64)
    op = Resize(sampling=_sampling(node), axes=tuple(range(2, 2 + count)))
    return from_channels_first(g, node, "X", g.add(op, x, "", scales, sizes))


@lowers("maxout(X)")
def _maxout(g: GraphBuilder, node: PaddleNode) -> str:
    x, axis = node["X"], node.get("axis", 1) % 4
    grouped = reshaped(g, x, *[0] * axis, -1, node.get("groups", 1), g.add(ShapeOf(start=axis + 1), x))
    return g.add(Reduce(function="Max", keep_dims=False), grouped, g.constant([axis + 1]))


@lowers("temporal_shift(X)")
def _temporal_shift(g: GraphBuilder, node: PaddleNode) -> str:
    """Within each clip, some channels come from the frame before, and as many from the frame after."""
    x = transposed(g, to_channels_first(g, node, "X"), 0, 2, 3, 1)
    clips = reshaped(g, x, -1, node.get("seg_num", 1), g.add(ShapeOf(start=1), x))
    shares = g.constant([node.get("shift_ratio", 0.25) * count for count in (1, 2)], FLOAT32)
    cuts = g.cast(g.apply("Mul", g.cast(size_of(g, x, -1), FLOAT32), shares), INT64)
    first, second = sliced(g, cuts, 0, 0, 1), sliced(g, cuts, 0, 1)
    parts = [
        g.add(Pad(), sliced(g, clips, -1, start, end), g.constant([delay, -delay]), "", g.constant([1]))
        for start, end, delay in ((vector(g, 0), first, 1), (first, second, -1))
    ]
    shifted = shaped_like(g, g.add(Concat(axis=-1), *parts, sliced(g, clips, -1, second)), x)
    return from_channels_first(g, node, "X", transposed(g, shifted, 0, 3, 1, 2))
