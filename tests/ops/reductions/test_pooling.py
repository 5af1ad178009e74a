import numpy as np
import pytest

import sampan
from support.models import assert_same, check, kernels, model, node, noise, oracle
from support.programs import load_program, op

WINDOWS = [
    {"kernel_shape": [3], "strides": [2], "pads": [1, 0]},
    {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1], "ceil_mode": 1},
    {"kernel_shape": [2, 3], "dilations": [2, 1], "pads": [1, 1, 1, 1]},
    {"kernel_shape": [3, 3], "strides": [2, 2], "auto_pad": "SAME_LOWER"},
    {"kernel_shape": [1, 2, 3], "strides": [1, 2, 2], "ceil_mode": 1},
    {"kernel_shape": [2, 3, 2], "strides": [2, 1, 2], "pads": [1, 1, 0, 0, 1, 1]},
]
POOLS = [
    ("MaxPool", "y at", {}),
    ("MaxPool", "y at", {"storage_order": 1}),
    ("AveragePool", "y", {}),
    ("AveragePool", "y", {"count_include_pad": 1}),
    ("LpPool", "y", {}),
    ("LpPool", "y", {"p": 3}),
]


def images(window, channels=3):
    return noise(2, channels, *(6, 5, 8)[: len(window["kernel_shape"])])


@pytest.mark.parametrize(("kind", "outputs", "attributes"), POOLS)
@pytest.mark.parametrize("window", WINDOWS)
def test_windows(isa, kind, outputs, attributes, window):
    runs = [{"x": images(window, channels)} for channels in (1, 5, 16, 67)]
    check([node(kind, "x", outputs, **window, **attributes)], runs, outputs=outputs)


@pytest.mark.parametrize(("kind", "outputs", "attributes"), POOLS)
@pytest.mark.parametrize("window", WINDOWS)
def test_float64_keeps_its_precision(kind, outputs, attributes, window):
    nodes, x = [node(kind, "x", outputs, **window, **attributes)], images(window)
    wanted = oracle(model(nodes, {"x": x}, outputs=outputs))({"x": x})
    # No float32 can hold these values.
    got = sampan.load(model(nodes, {"x": x.astype(float)}, outputs=outputs)).run({"x": x.astype(float) * 1e50})
    assert_same(got["y"] / 1e50, wanted[0].astype(float))
    if "at" in got:
        assert_same(got["at"], wanted[1])


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.float16])
def test_narrow_types_run_on_the_kernel(isa, dtype):
    feeds = {"x": (noise(2, 5, 6, 7) * 127).astype(np.int64).astype(dtype) // dtype(16)}  # with many ties
    predictor = check([node("MaxPool", "x", "y at", **WINDOWS[1])], feeds, outputs="y at")
    assert "pool" in kernels(predictor, feeds)


@pytest.mark.parametrize(("kind", "outputs"), [("MaxPool", "y"), ("MaxPool", "y at"), ("AveragePool", "y")])
def test_a_depth_of_one_takes_the_planar_kernel_and_agrees_with_the_general_one(isa, kind, outputs):
    """With depth and height swapped, the same pooling is no longer planar."""
    results = []
    for kernel, order in [("pool", [0, 1, 2]), ("pool3d", [1, 0, 2])]:
        x = noise(2, 19, 4, 7, 6).transpose(0, 1, *np.add(order, 2)).copy()
        sizes, strides, pads = np.take([[1, 3, 2], [1, 2, 1], [0, 1, 1]], order, 1).tolist()
        nodes = [node(kind, "x", outputs, kernel_shape=sizes, strides=strides, pads=pads * 2)]
        predictor = sampan.load(model(nodes, {"x": x}, outputs=outputs))
        assert {"pool", "pool3d"}.intersection(kernels(predictor, {"x": x})) == {kernel}
        pooled, *indices = predictor.run({"x": x}).values()
        found = [pooled, *(x.ravel()[at] for at in indices)]
        results.append([array.transpose(0, 1, *np.add(order, 2)) for array in found])
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("window", [{"strides": [2, 1, 1]}, {"pads": [1, 0, 0, 0, 0, 0]}, {"pads": [0, 0, 0, 1, 0, 0]}])
def test_a_depth_of_one_with_stride_or_padding_takes_the_general_kernel(isa, window):
    x, pads = noise(1, 3, 5, 4, 4), window.get("pads", [0] * 6)
    padded = np.pad(x, [(0, 0), (0, 0), pads[::3], (0, 0), (0, 0)])[:, :, :: window.get("strides", [1])[0]]
    nodes = [node("AveragePool", "x", kernel_shape=[1, 4, 4], count_include_pad=1, **window)]
    predictor = check(nodes, {"x": x}, reference=lambda _: [padded.mean((3, 4), keepdims=True)])
    assert "pool3d" in kernels(predictor, {"x": x})


@pytest.mark.parametrize(("dilation", "last"), [(1, 1.0), (2, 0.5)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_only_a_dilated_average_counts_its_overhang(dilation, last, dtype):
    nodes = [
        node("AveragePool", "x", kernel_shape=[2], strides=[3], dilations=[dilation], ceil_mode=1, count_include_pad=1)
    ]
    check(nodes, {"x": np.ones((1, 1, 4), dtype)}, reference=lambda _: [np.array([[[1, last]]], dtype)])


@pytest.mark.parametrize("order", [1, 2, 3])
def test_global_norm(order):
    check([node("GlobalLpPool", "x", p=order)], {"x": noise(2, 3, 4, 5)}, opset=18)


@pytest.mark.parametrize("window", [WINDOWS[0], WINDOWS[1], WINDOWS[5]])
@pytest.mark.parametrize("constant", [False, True])
def test_unpooling_puts_the_maxima_back(isa, window, constant):
    x, inverse = images(window), {key: value for key, value in window.items() if key != "ceil_mode"}
    nodes = [node("MaxPool", "x", "p at", **window), node("Shape", "x", "s"), node("MaxUnpool", "p at s", **inverse)]
    kept = np.zeros_like(x)
    at = oracle(model(nodes[:1], {"x": x}, outputs="at"))({"x": x})[0]
    kept.flat[at] = x.flat[at]
    check(nodes, {} if constant else {"x": x}, {"x": x} if constant else None, reference=lambda _: [kept])


def test_unpooling_infers_its_size_and_checks_its_indices():
    feeds = {"x": noise(1, 2, 2, 3), "at": np.arange(12).reshape(1, 2, 2, 3) * 2}
    predictor = check([node("MaxUnpool", "x at", kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 0, 1])], feeds)
    with pytest.raises(sampan.InputError, match="index 40 is out of range"):
        predictor.run(feeds | {"at": feeds["at"] + 18})


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("sizes", [(1, 1), (3, 4), (9, 5)])
def test_adaptive_maximum(isa, dtype, sizes):
    x = noise(2, 19, 7, 5).astype(dtype)
    operation = op("max_pool2d_with_index", "X=x", "Out=y Mask=at", ksize=sizes, adaptive=True)
    pooled, at = load_program([operation], {"x": x}, outputs="y at").run({"x": x}).values()
    for position in np.ndindex(sizes):
        ends = zip(position, x.shape[2:], sizes, strict=True)
        window = x[(..., *[slice(i * size // out, -(-(i + 1) * size // out)) for i, size, out in ends])]
        assert_same(pooled[(..., *position)], window.max((2, 3)))
    assert_same(np.take_along_axis(x.reshape(2, 19, -1), at.reshape(2, 19, -1), 2).reshape(pooled.shape), pooled)
