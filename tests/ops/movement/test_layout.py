"""Views, copies, gathers, padding, pooling and resizing."""

from itertools import permutations

import numpy as np
import pytest

import sampan
from support.models import check, kernels, model, node, noise


def ints(**lists):
    return {name: np.array(values, np.int64) for name, values in lists.items()}


@pytest.mark.parametrize("dtype", ["float32", "uint8", "float16", "int64"])
def test_every_transpose(isa, dtype):
    x = np.arange(3 * 5 * 37 * 9).reshape(3, 5, 37, 9).astype(dtype)
    orders = list(permutations(range(4)))
    nodes = [node("Transpose", "x", f"y{i}", perm=order) for i, order in enumerate(orders)]
    outputs = " ".join(f"y{i}" for i in range(len(orders)))
    check(
        nodes, {"x": x}, outputs=outputs, reference=lambda _: [x.transpose(order) for order in orders], rtol=0, atol=0
    )


def test_more_axes_than_a_kernel_takes(isa):
    check([node("Tile", "x repeats")], {"x": noise(2, 3, 2, 3, 2)}, ints(repeats=[2] * 5))
    check([node("Transpose", "x", "t"), node("Add", "t x")], {"x": noise(*[2] * 10)})


def test_an_empty_output_that_numpy_cannot_shape():
    predictor = sampan.load(model([node("Expand", "x shape")], {"x": noise(1), "shape": np.array([1, 1])}))
    with pytest.raises(sampan.SampanError, match="past the limit"):
        predictor.run({"x": noise(1), "shape": np.array([2**62, 0])})


def test_views_leave_no_step():
    nodes = [
        node("Transpose", "x", "t", perm=[1, 0, 2]),
        node("Slice", "t starts ends axes", "s"),
        node("Unsqueeze", "s axes", "u"),
        node("Expand", "u shape", "e"),
        node("Neg", "e"),
    ]
    feeds = {"x": noise(3, 4, 5)}
    assert kernels(check(nodes, feeds, ints(starts=[1], ends=[3], axes=[0], shape=[2, 1, 1, 1])), feeds) == ["map"]


@pytest.mark.parametrize("target", [[0, -1], [-1], [2, 2, 0, 5], [4, 5, 3], [1, 4, 1, 3, 5, 1], [12, 5]])
def test_reshape_of_a_transposed_tensor(target):
    nodes = [node("Transpose", "x", "t", perm=[1, 0, 2]), node("Reshape", "t target")]
    target = [3 if size == 0 and axis == 2 else size for axis, size in enumerate(target)]
    check(nodes, {"x": noise(3, 4, 5)}, ints(target=target))


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_clamp_at_every_size(step):
    far = np.iinfo(np.int64).max
    bounds = [(start, end) for start in (-100, -3, 0, 2, 100) for end in (-far, -2, 0, 4, far - 1)]
    constants = ints(axes=[0], step=[step], **{f"n{n}": [n] for pair in bounds for n in pair})
    nodes = [node("Slice", f"x n{start} n{end} axes step", f"y{i}") for i, (start, end) in enumerate(bounds)]
    runs = [{"x": noise(rows, 2)} for rows in (5, 9, 2, 1, 3, 4)]
    check(nodes, runs, constants, outputs=" ".join(f"y{i}" for i in range(len(bounds))))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_concat_split_and_tile(isa, axis):
    nodes = [
        node("Transpose", "a", "t", perm=[2, 1, 0]),
        node("Concat", "t b t", "c", axis=axis),
        node("Split", "c", "y z", axis=axis, num_outputs=2),
        node("Tile", "z repeats", "w"),
    ]
    check(nodes, {"a": noise(5, 4, 3), "b": noise(3, 4, 5)}, ints(repeats=[2, 1, 3]), outputs="y z w")


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_gather(isa, axis, dtype):
    feeds = {"x": noise(4, 5, 6), "i": np.array([[0, -1, 3], [2, 2, -4]], dtype)}
    check([node("Gather", "x i", axis=axis)], feeds, reference=lambda _: [np.take(*feeds.values(), axis)])


@pytest.mark.parametrize("index", [4, -5, 1 << 40])
def test_gather_checks_its_indices(isa, index):
    predictor = sampan.load(
        model([node("Gather", "table i", name="lookup")], {"i": np.array([0])}, {"table": noise(4, 3)})
    )
    with pytest.raises(sampan.InputError, match=f"'lookup'.*index {index} is out of range for an axis of size 4"):
        predictor.run({"i": np.array([0, index, 1])})
    np.testing.assert_array_equal(predictor.run({"i": np.array([3, 0, 1])})["y"], noise(4, 3)[[3, 0, 1]])


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
@pytest.mark.parametrize("pads", [[0, 1, 2, 0, 2, 3], [1, 0, -1, 0, -2, 2]])
def test_pad(isa, mode, pads):
    def reference(feeds):
        sides = np.reshape(pads, (2, 3)).T
        cropped = feeds["x"][tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in sides)]
        return [np.pad(cropped, sides.clip(0), mode, **({"constant_values": 7} if mode == "constant" else {}))]

    runs = [{"x": noise(2, 4, 5)}, {"x": noise(3, 6, 3)}]
    check([node("Pad", "x pads fill", mode=mode)], runs, ints(pads=pads) | {"fill": np.float32(7)}, reference=reference)


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32"])
def test_range(isa, dtype):
    bounds = [(0, 700, 1), (10, -3, -4), (5, 5, 1), (3, 900, 1)]
    runs = [dict(zip("abc", (np.array(n, dtype) for n in three), strict=True)) for three in bounds]
    check([node("Range", "a b c")], runs, reference=lambda feeds: [np.arange(*feeds.values(), dtype=dtype)])


@pytest.mark.parametrize("channels", [1, 9, 70])
@pytest.mark.parametrize(
    ("kind", "options"), [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})]
)
def test_pooling(isa, channels, kind, options):
    runs = [{"x": noise(2, channels, 7, 9)}, {"x": noise(1, channels, 4, 600)}]
    check([node(kind, "x", kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 2, 1], ceil_mode=1, **options)], runs)
    check([node(kind, "x", kernel_shape=[2, 3], dilations=[2, 3], **options)], runs)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
@pytest.mark.parametrize("channels_last", [False, True])
def test_resize(isa, mode, coordinates, channels_last):
    first = node("MaxPool", "x", "p", kernel_shape=[1, 1]) if channels_last else node("Identity", "x", "p")
    nodes = [first, node("Resize", "p _ scales", mode=mode, coordinate_transformation_mode=coordinates)]
    runs = [{"x": noise(2, 19, 5, 7)}, {"x": noise(2, 19, 8, 4)}]
    check(nodes, runs, {"scales": np.float32([1, 1, 2, 0.75])})


@pytest.mark.parametrize("empty", [(0,), (1, 0, 0), (5, 0, 7)])
@pytest.mark.parametrize("order", ["nothing x x", "x nothing x"])
def test_an_empty_part_of_a_concat_suits_any_other(empty, order):
    feeds = {"nothing": noise(*empty), "x": noise(2, 3, 4)}
    check([node("Concat", order, axis=-2)], feeds, reference=lambda feeds: [np.tile(feeds["x"], (1, 2, 1))])
