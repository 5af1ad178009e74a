from itertools import product

import numpy as np
import pytest

from support.models import check, kernels, node, noise, types


def convolve(x, w, b, strides=None, dilations=None, pads=None, group=1):
    """The definition, one tap at a time, in float64."""
    count = x.ndim - 2
    strides, dilations, pads = strides or [1] * count, dilations or [1] * count, pads or [0] * 2 * count
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *zip(pads[:count], pads[count:], strict=True)])
    sizes = [
        (n - (k - 1) * d - 1) // s + 1 for n, k, d, s in zip(x.shape[2:], w.shape[2:], dilations, strides, strict=True)
    ]
    total = np.zeros((len(x), group, len(w) // group, *sizes))
    for tap in np.ndindex(w.shape[2:]):
        window = [
            slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, n, s in zip(tap, dilations, sizes, strides, strict=True)
        ]
        patch = x[(..., *window)].reshape(len(x), group, -1, *sizes)
        total += np.einsum("ngc...,goc->ngo...", patch, w[(..., *tap)].reshape(group, len(w) // group, -1))
    return (total.reshape(len(x), -1, *sizes) + b.reshape(-1, *[1] * count)).astype(np.float32)


def check_conv(shapes, weights, **attributes):
    """With a residual and an activation, so that each kernel's epilogue is covered too."""
    constants = {"w": noise(*weights) / np.float32(np.prod(weights[1:]) ** 0.5), "b": noise(weights[0])}
    nodes = [node("Conv", "x w b", "c", **attributes), node("Add", "c r", "s"), node("LeakyRelu", "s", alpha=0.25)]
    runs, wanted = [], {}
    for shape in shapes:
        result = convolve(noise(*shape), *constants.values(), **attributes)
        runs.append({"x": noise(*shape), "r": noise(*result.shape, seed=1)})
        wanted[shape] = np.maximum(result + runs[-1]["r"], (result + runs[-1]["r"]) / 4)
    predictor = check(nodes, runs, constants, reference=lambda feeds: [wanted[feeds["x"].shape]])
    assert types(predictor) == ["Conv+Add+LeakyRelu"]
    return {kernel for run in runs for kernel in kernels(predictor, run)} - {"copy"}


@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (3, 17), (33, 7), (40, 70)])
@pytest.mark.parametrize(
    ("kernel", "attributes"),
    [
        ((3, 3), {"strides": [2, 2], "pads": [1, 1, 1, 1]}),
        ((2, 4), {"strides": [1, 3], "pads": [0, 5, 3, 4]}),
        ((3, 2), {"dilations": [2, 3], "pads": [2, 0, 1, 3]}),
        ((1, 1), {"strides": [2, 2]}),
    ],
)
def test_direct(isa, inputs, outputs, kernel, attributes):
    shapes = [(1, inputs, 5, 4), (2, inputs, 9, 15), (1, inputs, 3, 1)]
    assert check_conv(shapes, (outputs, inputs, *kernel), **attributes) == {"conv"}


def test_pointwise_is_a_matrix_product(isa):
    assert check_conv([(2, 19, 5, 7), (1, 19, 1, 1)], (21, 19, 1, 1)) == {"linear"}


@pytest.mark.parametrize(("group", "inputs", "outputs"), [(2, 6, 34), (3, 3, 6), (4, 68, 4)])
def test_groups(isa, group, inputs, outputs):
    check_conv([(2, inputs, 6, 7)], (outputs, inputs // group, 3, 3), group=group, pads=[1, 1, 1, 1])


def test_one_and_three_dimensions(isa):
    check_conv([(2, 5, 31), (1, 5, 700)], (9, 5, 4), strides=[2], dilations=[3], pads=[4, 1])
    check_conv([(2, 5, 4, 5, 6)], (9, 5, 2, 3, 2), strides=[1, 2, 1], pads=[1, 0, 1, 0, 1, 2])
    check_conv([(1, 4, 4, 5, 6)], (4, 1, 3, 3, 3), group=4, pads=[1] * 6)


def test_depth_beyond_the_cache(isa):
    check_conv([(1, 1100, 4, 5)], (20, 1100, 3, 3), strides=[1, 2], pads=[1, 1, 1, 1])


@pytest.mark.parametrize("channels", [2, 8, 19, 37])
@pytest.mark.parametrize(
    ("kernel", "stride", "dilation"), [*product((3, 5), (1, 2), (1,)), (7, 1, 1), (4, 3, 1), (3, 1, 2)]
)
def test_depthwise(isa, channels, kernel, stride, dilation):
    shapes = [(2, channels, 7, 5), (1, channels, 14, 8 * stride * 3 + 1), (1, channels, 1, 16)]
    attributes = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": [kernel // 2 * dilation] * 4}
    assert check_conv(shapes, (channels, 1, kernel, kernel), group=channels, **attributes) == {"depthwise"}


def test_depthwise_in_one_dimension(isa):
    assert check_conv([(2, 9, 600)], (9, 1, 3), group=9, pads=[5, 0]) == {"depthwise"}


@pytest.mark.parametrize(("inputs", "outputs"), [(16, 16), (19, 24), (40, 83)])
@pytest.mark.parametrize("pads", [[1, 1, 1, 1], [0, 2, 3, 0]])
@pytest.mark.cpu
def test_winograd(isa, inputs, outputs, pads):
    shapes = [(1, inputs, 8, 7), (1, inputs, 16, 16), (2, inputs, 13, 18), (1, inputs, 47, 45)]
    assert check_conv(shapes, (outputs, inputs, 3, 3), pads=pads) == {"winograd"}


@pytest.mark.parametrize(("taps", "dilation"), [(3, 1), (3, 5), (4, 1), (5, 1), (6, 2), (7, 3), (9, 1), (11, 5)])
@pytest.mark.parametrize(("inputs", "outputs"), [(16, 16), (21, 70)])
@pytest.mark.cpu
def test_winograd_along_one_axis(isa, taps, dilation, inputs, outputs):
    shapes, pads = [(1, inputs, 130), (2, inputs, 613)], [taps // 2 * dilation, taps // 2 * dilation + 1]
    assert check_conv(shapes, (outputs, inputs, taps), dilations=[dilation], pads=pads) == {"winograd_line"}


@pytest.mark.cpu
def test_winograd_along_either_axis_of_a_picture(isa):
    assert check_conv([(1, 16, 5, 140)], (16, 16, 1, 7), strides=[2, 1]) == {"winograd_line"}
    assert check_conv([(2, 16, 140, 1)], (16, 16, 5, 1)) == {"winograd_line"}
    assert check_conv([(1, 16, 2, 140)], (16, 16, 1, 3), pads=[1, 0, 0, 0]) == {"conv"}


def test_weights_that_are_inputs(isa):
    feeds = {"x": noise(1, 16, 17, 18), "w": noise(20, 16, 3, 3), "b": noise(20)}
    check([node("Conv", "x w b")], feeds, reference=lambda feeds: [convolve(*feeds.values())])


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER", "VALID"])
def test_automatic_padding(auto_pad):
    runs = [{"x": noise(1, 3, height, width)} for height, width in ((8, 9), (9, 8), (4, 13))]
    check([node("Conv", "x w", auto_pad=auto_pad, strides=[2, 3])], runs, {"w": noise(4, 3, 4, 2)})


@pytest.mark.parametrize(
    ("weights", "attributes"),
    [
        ((5, 1, 2, 2), {"strides": [2, 2]}),
        ((5, 9, 4, 4), {"strides": [2, 2], "pads": [1, 2, 1, 0]}),
        ((5, 9, 3, 3), {"strides": [2, 2], "pads": [1, 1, 1, 1], "output_padding": [1, 1]}),
        ((6, 3, 3, 2), {"strides": [2, 3], "dilations": [2, 2], "group": 2}),
        ((5, 4, 1, 2), {"strides": [3, 4]}),
        ((5, 4, 3, 3), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ((5, 17, 16), {"strides": [8], "pads": [4, 4]}),
        ((5, 3, 2, 3, 2), {"strides": [2, 1, 2]}),
    ],
)
def test_transposed(isa, weights, attributes):
    channels = weights[1] * attributes.get("group", 1)
    constants = {"w": noise(*weights), "b": noise(channels), "k": noise(channels, *[1] * (len(weights) - 2), seed=2)}
    nodes = [node("ConvTranspose", "x w b", "c", **attributes), node("Mul", "c k", "s"), node("Sigmoid", "s")]
    runs = [
        {"x": noise(batch, weights[0], *sizes[: len(weights) - 2])} for batch, sizes in ((1, (3, 7, 2)), (2, (5, 2, 4)))
    ]
    assert types(check(nodes, runs, constants)) == ["ConvTranspose+Sigmoid"]


@pytest.mark.parametrize("pads", [[0, 0], [1, 1]])
def test_transposed_with_a_residual(isa, pads):
    nodes = [node("ConvTranspose", "x w", "c", strides=[2], pads=pads), node("Add", "c r")]
    check(nodes, {"x": noise(2, 3, 6), "r": noise(2, 5, 14 - sum(pads))}, {"w": noise(3, 5, 4)})
