"""Lowerings of layers: convolution, pooling, normalisation and resizing."""

from ....errors import OperandError
from ....graph.dtypes import FLOAT32, FLOAT64
from ....ops.elementwise.maps import ChannelAffine
from ....ops.host.rare import ChannelMoments
from ....ops.images.resize import Resize
from ....ops.images.sampling import COORDINATES, ROUNDINGS, Sampling
from ....ops.movement.sizes import ShapeOf
from ....ops.movement.views import Reshape
from ....ops.products.columns import PlainConvolution
from ....ops.products.conv import Conv
from ....ops.products.conv_transpose import ConvTranspose
from ....ops.reductions.normalization import Normalize, Softmax
from ....ops.reductions.pooling import MaxUnpool, Pool
from ....ops.reductions.reduce import Reduce
from ....ops.window import Window
from ...builder import GraphBuilder
from ..data import element_type
from ..node import OnnxNode, lowers


def window_of(node: OnnxNode) -> Window:
    padding = node.choice("auto_pad", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")
    return Window(
        strides=node.ints("strides"),
        dilations=node.ints("dilations"),
        pads=node.ints("pads") if padding == "NOTSET" else (),
        same={"SAME_UPPER": "upper", "SAME_LOWER": "lower"}.get(padding, ""),
        ceil_mode=node.flag("ceil_mode"),
    )


def _convolve(g: GraphBuilder, node: OnnxNode, op: Conv | ConvTranspose) -> str:
    x, weights = node.first(2)
    return g.add(PlainConvolution(like=op) if g.dtype(x) == FLOAT64 else op, x, weights, node.input(2))


@lowers("Conv")
def _conv(g: GraphBuilder, node: OnnxNode) -> str:
    return _convolve(g, node, Conv(window=window_of(node), groups=node.get("group", 1)))


@lowers("ConvTranspose")
def _conv_transpose(g: GraphBuilder, node: OnnxNode) -> str:
    op = ConvTranspose(
        window=window_of(node),
        groups=node.get("group", 1),
        output_padding=node.ints("output_padding"),
        output_sizes=node.ints("output_shape"),
    )
    return _convolve(g, node, op)


def _window_pool(node: OnnxNode, pooling: str) -> Pool:
    return Pool(kernel=node.ints("kernel_shape"), window=window_of(node), pooling=pooling)


@lowers("MaxPool")
def _max_pool(g: GraphBuilder, node: OnnxNode) -> list[str]:
    op = _window_pool(node, "max").replaced(numbering="columns" if node.flag("storage_order") else "tensor")
    return g.add_many(op, node.inputs, 2)


@lowers("AveragePool")
def _average_pool(g: GraphBuilder, node: OnnxNode) -> str:
    """The definition leaves open whether the overhang of `ceil_mode` counts as padding.

    It does not in the frameworks that models come from, but these have no dilated average. For that the only
    authority is ONNX's own reference, where it does.
    """
    padded = "average_whole" if max(node.ints("dilations"), default=1) > 1 else "average_padded"
    return g.add(_window_pool(node, padded if node.flag("count_include_pad") else "average"), *node.inputs)


@lowers("LpPool", "GlobalLpPool")
def _lp_pool(g: GraphBuilder, node: OnnxNode) -> str:
    x, order = node.inputs[0], node.attributes.get("p", 2)
    if not isinstance(order, int | float) or order == 0:
        raise OperandError("p must be a number other than 0")
    op = _window_pool(node, "sum") if node.type == "LpPool" else Reduce(function="Sum", first_axis=2)
    wide = g.cast(x, FLOAT64 if g.dtype(x) == FLOAT64 else FLOAT32)
    sums = g.add(op, g.apply("Pow", g.apply("Abs", wide), order))
    return g.cast(g.apply("Sqrt", sums) if order == 2 else g.apply("Pow", sums, 1 / order), g.dtype(x))


@lowers("MaxUnpool")
def _max_unpool(g: GraphBuilder, node: OnnxNode) -> str:
    op = MaxUnpool(kernel=node.ints("kernel_shape"), strides=node.ints("strides"), pads=node.ints("pads"))
    return g.add(op, *node.inputs)


@lowers("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(g: GraphBuilder, node: OnnxNode) -> str:
    return g.add(Reduce(function="Max" if node.type == "GlobalMaxPool" else "Mean", first_axis=2), *node.inputs)


@lowers("Softmax", "LogSoftmax")
def _softmax(g: GraphBuilder, node: OnnxNode) -> str:
    old = node.opset < 13
    op = Softmax(axis=node.get("axis", 1 if old else -1), flattens=old, logarithm=node.type == "LogSoftmax")
    return g.add(op, *node.inputs)


@lowers("BatchNormalization")
def _batch_norm(g: GraphBuilder, node: OnnxNode) -> list[str]:
    x, running = node.inputs[0], []
    dtype = FLOAT64 if g.dtype(x) == FLOAT64 else FLOAT32
    gamma, beta, mean, variance = (g.cast(name, dtype) for name in node.exactly(5)[1:])
    if node.flag("training_mode"):
        moments, momentum = g.add_many(ChannelMoments(), [g.cast(x, dtype)], 2), node.get("momentum", 0.9)
        for old, new in zip((mean, variance), moments, strict=True):
            average = g.apply("Add", g.apply("Mul", old, momentum), g.apply("Mul", new, 1 - momentum))
            running.append(g.cast(average, g.dtype(node.inputs[3])))
        mean, variance = moments
    scale = g.apply("Div", gamma, g.apply("Sqrt", g.apply("Add", variance, node.get("epsilon", 1e-5))))
    shift = g.apply("Sub", beta, g.apply("Mul", mean, scale))
    if not node.flag("spatial", True):  # each element of a sample has its own statistics
        return [g.cast(g.apply("Add", g.apply("Mul", g.cast(x, dtype), scale), shift), g.dtype(x))]
    return [g.add(ChannelAffine(), x, scale, shift), *running]


@lowers("LayerNormalization", "RMSNormalization")
def _layer_norm(g: GraphBuilder, node: OnnxNode) -> list[str]:
    axis, epsilon, centered = node.get("axis", -1), node.get("epsilon", 1e-5), node.type == "LayerNormalization"
    result = g.add(Normalize(first_axis=axis, epsilon=epsilon, centered=centered), *node.inputs)
    if not any(node.outputs[1:]):
        return [g.cast(result, g.dtype(node.inputs[1]))]
    stash = element_type(node.get("stash_type", 1))
    x = g.cast(node.inputs[0], stash)
    mean = g.add(Reduce(function="Mean", first_axis=axis), x)
    variance = g.add(Reduce(function="Mean", first_axis=axis), g.apply("Square", g.apply("Sub", x, mean)))
    return [result, mean, g.apply("Reciprocal", g.apply("Sqrt", g.apply("Add", variance, epsilon)))]


@lowers("InstanceNormalization")
def _instance_norm(g: GraphBuilder, node: OnnxNode) -> str:
    x, scale, bias = node.exactly(3)
    return g.add(ChannelAffine(), g.add(Normalize(first_axis=2, epsilon=node.get("epsilon", 1e-5)), x), scale, bias)


@lowers("GroupNormalization")
def _group_norm(g: GraphBuilder, node: OnnxNode) -> str:
    x, scale, bias = node.exactly(3)
    grouped = g.add(Reshape(), x, g.constant([0, node.required("num_groups", int), -1]))
    result = g.add(Normalize(first_axis=2, epsilon=node.get("epsilon", 1e-5)), grouped)
    if node.opset < 21:  # one scale and bias for each group
        return g.add(Reshape(), g.add(ChannelAffine(), result, scale, bias), g.add(ShapeOf(), x))
    return g.add(ChannelAffine(), g.add(Reshape(), result, g.add(ShapeOf(), x)), scale, bias)


@lowers("Resize", "Upsample")
def _resize(g: GraphBuilder, node: OnnxNode) -> str:
    mode = node.choice("mode", "nearest", "linear", "cubic", "bilinear").removeprefix("bi")
    if node.type == "Upsample" or node.opset < 11:
        scales = g.constant(node.floats("scales"), FLOAT32) if "scales" in node.attributes else node.inputs[1]
        return g.add(Resize(sampling=Sampling(mode, "asymmetric", "by_scale")), node.inputs[0], "", scales)
    sampling = Sampling(
        mode,
        node.choice("coordinate_transformation_mode", *COORDINATES),
        node.choice("nearest_mode", *ROUNDINGS),
        node.get("cubic_coeff_a", -0.75),
        node.flag("exclude_outside"),
        node.flag("antialias"),
    )
    op = Resize(
        sampling=sampling,
        axes=node.ints("axes") or None,
        aspect=node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller"),
        fill=node.get("extrapolation_value", 0.0),
    )
    return g.add(op, node.inputs[0], node.input(1) if op.crops else "", node.input(2), node.input(3))
