"""Integer products against sums in int64. Nothing here has a tolerance."""

import itertools

import numpy as np
import pytest

import sampan
from support.models import check, kernels, model, node, noise, oracle

BYTES = [np.uint8, np.int8]
PAIRS = list(itertools.product(BYTES, BYTES))
EXACT = {"rtol": 0, "atol": 0}


def integers(dtype, *shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(0, 256, shape).astype(dtype)


def sums(a, b, a_zero=0, b_zero=0):
    return np.asarray(np.matmul(a.astype(np.int64) - a_zero, b.astype(np.int64) - b_zero)).astype(np.int32)


@pytest.mark.parametrize(("left", "right"), PAIRS)
@pytest.mark.parametrize(("depth", "columns"), [(1, 1), (8, 15), (13, 16), (24, 17), (7, 64), (40, 65), (33, 150)])
def test_matmul_at_every_tile_edge(isa, left, right, depth, columns):
    constants = {"b": integers(right, depth, columns), "az": integers(left), "bz": integers(right, columns)}
    runs = [{"a": integers(left, rows, depth)} for rows in (0, 1, 2, 3, 4, 5, 6, 7, 48, 49, 101)]
    reference = lambda feeds: [sums(feeds["a"], *constants.values())]  # noqa: E731
    predictor = check([node("MatMulInteger", "a b az bz")], runs, constants, reference=reference)
    assert kernels(predictor, runs[-1]) == ["integer_product"]


@pytest.mark.parametrize("sign", [1, -1])
def test_no_sum_of_products_saturates(isa, sign):
    """Each block of eight of the depth has weights that just fit a shared 16-bit sum, or just do not."""
    blocks = [
        [a, b, 0, 0, c, d, 0, 0]
        for a, b, c, d in [(32, 32, 32, 32), (33, 32, 32, 32), (64, 64, 64, 64), (64, 65, 0, 0), (0, 0, 65, 64)]
    ]
    blocks += [[127, -127, 0, 0, 1, -1, 0, 0], [127, -127, 0, 0, 2, 0, 0, 0], [127] * 8, [0, 0, 127, 2, 0, 0, 0, 0]]
    for column in (0, 15):
        weights = np.zeros((8 * len(blocks) + 8, 16), np.int8)
        weights[:, column] = [*(sign * np.ravel(blocks)), *[-128] * 8]
        rows = np.uint8([[255] * len(weights), [255, 0] * (len(weights) // 2)])
        reference = lambda feeds, weights=weights: [sums(feeds["a"], weights)]  # noqa: E731
        check([node("MatMulInteger", "a b")], {"a": rows}, {"b": weights}, reference=reference)


@pytest.mark.parametrize("spread", [8, 25, 50])
def test_weights_of_mixed_sizes_in_several_blocks(isa, spread):
    weights = np.random.default_rng(spread).normal(0, spread, (520, 200)).clip(-128, 127).astype(np.int8)
    feeds = {"a": integers(np.uint8, 300, 520) | 0xF0}
    check([node("MatMulInteger", "a b")], feeds, {"b": weights}, reference=lambda _: [sums(feeds["a"], weights)])


def near_zero(dtype, zero, shape, outliers):
    """Bytes within the 128 values around the zero point, but for a share that may be anything."""
    rng = np.random.default_rng([zero, *shape])
    values = np.clip(zero - 64, 0, 128) + rng.choice([0, 127, 127, 127, 5, 64], shape)
    values = np.where(rng.random(shape) < outliers, rng.integers(0, 256, shape), values)
    return (values + np.iinfo(dtype).min).astype(dtype)


@pytest.mark.parametrize("sign", [1, -1])
def test_no_sum_of_seven_bit_products_saturates(isa, sign):
    """Some blocks just fit the class that shares four such products, and some just do not."""
    blocks = [(32, 32, 32, 32)] * 3 + [(64, 64, 64, 64), (127, 127, 1, 1), (127, 127, 2, 1), (127, 127, 3, 2)]
    weights = np.zeros((8 * len(blocks) + 8, 32), np.int8)
    weights[:, 0] = weights[:, 31] = [
        *(sign * np.ravel([[a, b, 0, 0, c, d, 0, 0] for a, b, c, d in blocks])),
        *[-128] * 8,
    ]
    rows = np.full((5, len(weights)), 127, np.uint8)
    check([node("MatMulInteger", "a b")], {"a": rows}, {"b": weights}, reference=lambda _: [sums(rows, weights)])


@pytest.mark.parametrize(("dtype", "zero", "weight_zero"), [(np.uint8, 0, 0), (np.uint8, 131, 5), (np.int8, 250, 0)])
@pytest.mark.parametrize("depth", [64, 77, 200])
def test_outliers_among_values_near_the_zero_point(isa, dtype, zero, weight_zero, depth):
    weights = np.random.default_rng(depth).normal(0, 40, (depth, 150)).clip(-128, 127).astype(np.int8)
    constants = {"b": weights, "az": dtype(zero + np.iinfo(dtype).min), "bz": np.int8(weight_zero)}
    runs = [{"a": near_zero(dtype, zero, (rows, depth), share)} for rows in (1, 101) for share in (0, 0.02, 0.09)]
    reference = lambda feeds: [sums(feeds["a"], *constants.values())]  # noqa: E731
    check([node("MatMulInteger", "a b az bz")], runs, constants, reference=reference)


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((5,), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 4, 5), (5,)),
        ((2, 7, 8), (8, 20)),
        ((3, 1, 7, 5), (2, 5, 17)),
        ((2, 3, 4, 16), (1, 3, 16, 6)),
        ((4, 0), (0, 3)),
    ],
)
def test_batches_with_zero_points_for_rows_and_columns(isa, a, b, constant):
    feeds = {"a": integers(np.int8, *a), "az": integers(np.int8, *((*a[:-1], 1) if a[1:] else ()))}
    right = {"b": integers(np.uint8, *b), "bz": integers(np.uint8, *((*b[:-2], 1, b[-1]) if b[1:] else ()))}
    reference = lambda _: [sums(feeds["a"], right["b"], feeds["az"], right["bz"])]  # noqa: E731
    feeds, constants = (feeds, right) if constant else (feeds | right, None)
    check([node("MatMulInteger", "a b az bz")], feeds, constants, reference=reference)


def test_a_vector_of_zero_points_goes_along_the_rows(isa):
    feeds = {"a": integers(np.uint8, 5, 5), "b": integers(np.int8, 5, 5, seed=1), "az": integers(np.uint8, 5)}
    reference = lambda _: [sums(feeds["a"], feeds["b"], feeds["az"][:, None])]  # noqa: E731
    check([node("MatMulInteger", "a b az")], feeds, reference=reference)


def convolved(x, w, x_zero, w_zero, **attributes):
    """float32 holds these small sums exactly."""
    shifted = {"x": x.astype(np.float32) - x_zero, "w": (w.T.astype(np.float32) - w_zero).T.copy()}
    return oracle(model([node("Conv", "x w", **attributes)], shifted))(shifted)[0].astype(np.int32)


WINDOWS = [
    ((2, 3, 9, 11), (20, 3, 3, 3), {"pads": [1, 2, 0, 1], "strides": [2, 1]}),
    ((1, 16, 7, 8), (70, 16, 1, 1), {}),
    ((2, 16, 7, 8), (8, 16, 1, 1), {"strides": [2, 2]}),
    ((1, 16, 3, 4), (6, 8, 1, 1), {"group": 2}),
    ((1, 6, 8, 8), (9, 2, 2, 3), {"group": 3, "dilations": [2, 2], "pads": [2, 2, 2, 2]}),
    ((2, 5, 70), (4, 5, 4), {"auto_pad": "SAME_LOWER", "strides": [3]}),
    ((1, 2, 4, 5, 6), (3, 2, 2, 3, 2), {"pads": [1] * 6}),
    ((1, 3, 6, 1), (3, 3, 3, 1), {"pads": [4, 0, 0, 0]}),
    ((2, 75, 9, 7), (75, 1, 3, 3), {"group": 75, "pads": [1] * 4}),
    ((1, 16, 13, 13), (16, 1, 5, 5), {"group": 16, "pads": [2] * 4, "strides": [2, 2]}),
    ((1, 3, 4, 4, 4), (3, 1, 2, 2, 2), {"group": 3, "dilations": [2, 1, 2]}),
    ((1, 4, 5, 5), (8, 1, 3, 3), {"group": 4}),
    ((1, 3, 20, 9), (8, 3, 2, 7), {"pads": [1, 3, 1, 3]}),
    ((1, 12, 9, 8), (70, 12, 3, 3), {"pads": [1] * 4}),
    ((1, 36, 6, 7), (20, 36, 2, 2), {"pads": [2] * 4, "dilations": [2, 2]}),
]


@pytest.mark.parametrize(("left", "right"), PAIRS[1:3])
@pytest.mark.parametrize(("data", "weights", "attributes"), WINDOWS)
def test_convolutions(isa, left, right, data, weights, attributes):
    constants = {"w": integers(right, *weights), "xz": integers(left, seed=3), "wz": integers(right, weights[0])}
    reference = lambda feeds: [convolved(feeds["x"], *constants.values(), **attributes)]  # noqa: E731
    nodes = [node("ConvInteger", "x w xz wz", **attributes)]
    check(nodes, {"x": integers(left, *data)}, constants, reference=reference)


@pytest.mark.parametrize("channels", [3, 24, 25])
def test_convolution_with_outliers(isa, channels):
    constants = {"w": integers(np.int8, 80, channels, 3, 3), "xz": np.uint8(100)}
    feeds = {"x": near_zero(np.uint8, 100, (1, channels, 15, 14), 0.02)}
    reference = lambda _: [convolved(feeds["x"], *constants.values(), 0, pads=[1] * 4)]  # noqa: E731
    check([node("ConvInteger", "x w xz", pads=[1] * 4)], feeds, constants, reference=reference)


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize(("data", "weights", "attributes"), [WINDOWS[i] for i in (0, 1, 4, 8)])
def test_requantised_convolution_is_one_step(isa, dtype, data, weights, attributes):
    channels, limits = weights[0], np.iinfo(dtype)
    w, scales, bias = integers(np.int8, *weights), noise(channels) / 4 + 1, (noise(channels) * 9000).astype(np.int32)
    constants = {"xs": np.float32(0.02), "xz": dtype(90), "w": w, "ws": scales, "wz": np.int8(0)}
    constants |= {"ys": np.float32(3), "yz": dtype(20), "b": bias}
    feeds = {"x": integers(dtype, *data)}
    total = convolved(feeds["x"], w, 90, 0, **attributes) + bias[:, None, None]
    real = total.astype(np.float32) * (constants["xs"] * scales / constants["ys"])[:, None, None]
    expected = (np.rint(real) + 20).clip(limits.min, limits.max).astype(dtype)
    nodes = [node("QLinearConv", "x " + " ".join(constants), **attributes)]
    predictor = check(nodes, feeds, constants, reference=lambda _: [expected])
    assert len(set(kernels(predictor, feeds)) - {"copy"}) == 1


@pytest.mark.parametrize("shape", [(), (1,), (3, 11), (2, 50, 333), (0, 4)])
@pytest.mark.parametrize(("factor", "shift"), [(3, 1), (1, 2), (1, -2), (0, 0)])
def test_dynamic_quantisation(isa, shape, factor, shift):
    x = np.asarray(noise(*shape) * factor + shift, np.float32)
    scale = (x.max(initial=0) - x.min(initial=0)) / np.float32(255) or np.float32(1)
    zero = np.rint(-x.min(initial=0) / scale)
    expected = [np.uint8((np.rint(x / scale) + zero).clip(0, 255)), scale, np.uint8(zero)]
    nodes = [node("DynamicQuantizeLinear", "x", "y s z")]
    check(nodes, {"x": x}, outputs="y s z", reference=lambda _: list(map(np.asarray, expected)), **EXACT)


@pytest.mark.parametrize(("operand", "size"), [("az", 4), ("bz", 3)])
def test_zero_points_that_do_not_fit_are_refused(operand, size):
    feeds = {"a": integers(np.uint8, 3, 2), "b": integers(np.uint8, 2, 4), "az": np.uint8([1]), "bz": np.uint8([1])}
    predictor = sampan.load(model([node("MatMulInteger", "a b az bz")], feeds))
    with pytest.raises(sampan.InputError, match="zero point must have one element or the shape"):
        predictor.run(feeds | {operand: integers(np.uint8, size)})
