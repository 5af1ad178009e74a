"""Lowerings of layers: convolution, pooling, normalisation and resizing."""

from ...graph.dtypes import BOOL, FLOAT32, FLOAT64
from ...ops.conv import Conv
from ...ops.conv_transpose import ConvTranspose
from ...ops.elementwise import ChannelAffine
from ...ops.normalization import Normalize, Softmax
from ...ops.pooling import Pool
from ...ops.reduction import Reduce
from ...ops.resize import Resize
from ...ops.sampling import COORDINATES, ROUNDINGS, Sampling
from ...ops.sizes import ShapeOf
from ...ops.views import Expand, Reshape
from ...ops.window import Window
from ..builder import GraphBuilder, Unsupported
from .node import OnnxNode, lowers


def window_of(node: OnnxNode) -> Window:
    padding = node.choice("auto_pad", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")
    return Window(
        strides=node.ints("strides"),
        dilations=node.ints("dilations"),
        pads=node.ints("pads") if padding == "NOTSET" else (),
        same={"SAME_UPPER": "upper", "SAME_LOWER": "lower"}.get(padding, ""),
        ceil_mode=node.flag("ceil_mode"),
    )


@lowers("Conv")
def _conv(g: GraphBuilder, node: OnnxNode) -> str:
    return g.add(Conv(window=window_of(node), groups=node.get("group", 1)), *node.inputs[:2], node.input(2))


@lowers("ConvTranspose")
def _conv_transpose(g: GraphBuilder, node: OnnxNode) -> str:
    op = ConvTranspose(
        window=window_of(node),
        groups=node.get("group", 1),
        output_padding=node.ints("output_padding"),
        output_sizes=node.ints("output_shape"),
    )
    return g.add(op, *node.inputs[:2], node.input(2))


@lowers("MaxPool", "AveragePool")
def _pool(g: GraphBuilder, node: OnnxNode) -> str:
    pooling = "max" if node.type == "MaxPool" else "average_padded" if node.flag("count_include_pad") else "average"
    return g.add(Pool(kernel=node.ints("kernel_shape"), window=window_of(node), pooling=pooling), *node.inputs)


@lowers("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(g: GraphBuilder, node: OnnxNode) -> str:
    return g.add(Reduce(function="Max" if node.type == "GlobalMaxPool" else "Mean", first_axis=2), *node.inputs)


@lowers("Softmax", "LogSoftmax")
def _softmax(g: GraphBuilder, node: OnnxNode) -> str:
    old = node.opset < 13
    op = Softmax(axis=node.get("axis", 1 if old else -1), flattens=old, logarithm=node.type == "LogSoftmax")
    return g.add(op, *node.inputs)


@lowers("BatchNormalization")
def _batch_norm(g: GraphBuilder, node: OnnxNode) -> str:
    if node.flag("training_mode") or not node.flag("spatial", True):
        raise Unsupported("in training mode" if node.flag("training_mode") else "with spatial=0")
    x = node.inputs[0]
    gamma, beta, mean, variance = (
        g.cast(name, FLOAT64 if g.dtype(x) == FLOAT64 else FLOAT32) for name in node.inputs[1:]
    )
    scale = g.apply("Div", gamma, g.apply("Sqrt", g.apply("Add", variance, node.get("epsilon", 1e-5))))
    return g.add(ChannelAffine(), x, scale, g.apply("Sub", beta, g.apply("Mul", mean, scale)))


@lowers("LayerNormalization", "RMSNormalization")
def _layer_norm(g: GraphBuilder, node: OnnxNode) -> str:
    centered = node.type == "LayerNormalization"
    op = Normalize(first_axis=node.get("axis", -1), epsilon=node.get("epsilon", 1e-5), centered=centered)
    return g.add(op, *node.inputs)


@lowers("InstanceNormalization")
def _instance_norm(g: GraphBuilder, node: OnnxNode) -> str:
    x, scale, bias = node.inputs
    return g.add(ChannelAffine(), g.add(Normalize(first_axis=2, epsilon=node.get("epsilon", 1e-5)), x), scale, bias)


@lowers("GroupNormalization")
def _group_norm(g: GraphBuilder, node: OnnxNode) -> str:
    x, scale, bias = node.inputs
    grouped = g.add(Reshape(), x, g.constant([0, node.required("num_groups"), -1]))
    result = g.add(Normalize(first_axis=2, epsilon=node.get("epsilon", 1e-5)), grouped)
    if node.opset < 21:  # one scale and bias for each group
        return g.add(Reshape(), g.add(ChannelAffine(), result, scale, bias), g.add(ShapeOf(), x))
    return g.add(ChannelAffine(), g.add(Reshape(), result, g.add(ShapeOf(), x)), scale, bias)


@lowers("Dropout")
def _dropout(g: GraphBuilder, node: OnnxNode) -> list[str]:
    x, training = node.inputs[0], node.input(2)
    if training and (g.known(training) is None or g.known(training).any()):
        raise Unsupported("in training mode")
    kept = g.constant(1, BOOL if node.opset >= 10 else g.dtype(x))
    return [x, g.add(Expand(), kept, g.add(ShapeOf(), x))]


@lowers("Resize", "Upsample")
def _resize(g: GraphBuilder, node: OnnxNode) -> str:
    mode = node.choice("mode", "nearest", "linear", "cubic", "bilinear").removeprefix("bi")
    if node.type == "Upsample" or node.opset < 11:
        scales = g.constant(node.attributes["scales"], FLOAT32) if "scales" in node.attributes else node.inputs[1]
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
