"""bfloat16 must give what float32 gives on the rounded operands. Without the instructions, only weights are."""

import ml_dtypes
import numpy as np
import pytest

import sampan
from sampan import native
from support.emulated import COMMANDS
from support.models import assert_same, kernels, model, node, noise, oracle


def rounded(array):
    return array.astype(ml_dtypes.bfloat16).astype(np.float32)


@pytest.fixture
def has_bf16(isa, monkeypatch):
    if isa in ("wide", "qemu-neon") or sampan.Config().place.kind == "cuda":
        monkeypatch.setattr(native, "has_bf16", lambda _: True)
        return True
    if isa in COMMANDS:
        monkeypatch.setattr(native, "has_bf16", lambda _: False)
    return native.has_bf16(isa)


def load(source, has_bf16, **options):
    if has_bf16:
        return sampan.load(source, precision="bf16", **options)
    with pytest.warns(UserWarning, match="no bfloat16 instructions .* runs in fp32"):
        return sampan.load(source, precision="bf16", **options)


def check_rounding(has_bf16, nodes, shapes, weights, **options):
    as_used = rounded if has_bf16 else np.asarray
    constants = {"w": noise(*weights), "b": np.float32(0.123)}
    predictor = load(model(nodes, {"x": noise(*shapes[0])}, constants), has_bf16, **options)
    reference = oracle(model(nodes, {"x": noise(*shapes[0])}, constants | {"w": rounded(constants["w"])}))
    for x in (noise(*shape) for shape in shapes):
        assert_same(predictor.run({"x": x})["y"], reference({"x": as_used(x)})[0])


@pytest.mark.parametrize(("depth", "columns"), [(1, 5), (19, 17), (32, 64), (70, 150)])
@pytest.mark.parametrize("optimize", [True, False])
def test_linear(has_bf16, depth, columns, optimize):
    nodes = [node("MatMul", "x w", "p"), node("Add", "p b", "s"), node("Relu", "s")]
    check_rounding(
        has_bf16,
        nodes,
        [(rows, depth) for rows in (1, 2, 3, 5, 6, 13)],
        (depth, columns),
        optimize=optimize,
        plans=True,
    )


@pytest.mark.parametrize(
    ("kind", "weights", "attributes"),
    [
        ("Conv", (20, 3, 3, 3), {"strides": [2, 2], "pads": [1, 1, 1, 1]}),
        ("Conv", (20, 67, 2, 3), {"pads": [1, 0, 1, 2]}),
        ("Conv", (20, 33, 1, 1), {}),
        ("ConvTranspose", (5, 9, 3, 4), {"strides": [2, 2]}),
    ],
)
def test_convolutions(has_bf16, kind, weights, attributes):
    nodes = [node(kind, "x w", "c", **attributes), node("Add", "c b")]
    check_rounding(has_bf16, nodes, [(2, weights[kind == "Conv"], 6, 7)], weights)


@pytest.fixture
def without_amx(isa, monkeypatch):
    """A matrix unit takes every dense convolution, and takes it directly."""
    if isa not in COMMANDS and native.has_amx(isa):
        monkeypatch.setenv("SAMPAN_ISA", "avx512")


@pytest.mark.cpu
def test_depthwise_and_small_winograd_layers_stay_in_float32(has_bf16, without_amx):
    nodes = [node("Conv", "x w", "c"), node("Conv", "c d", group=16)]
    feeds = {"x": noise(1, 16, 20, 20)}
    source = model(nodes, feeds, {"w": noise(16, 16, 3, 3), "d": noise(16, 1, 3, 3)})
    np.testing.assert_array_equal(load(source, has_bf16).run(feeds)["y"], sampan.load(source).run(feeds)["y"])


@pytest.mark.cpu
@pytest.mark.parametrize(("channels", "filters"), [(256, 256), (259, 270)])
def test_large_winograd_layers_round_their_transforms(has_bf16, without_amx, channels, filters):
    nodes = [node("Conv", "x w", "c", pads=[1] * 4), node("Add", "c b")]
    constants, shape = {"w": noise(filters, channels, 3, 3), "b": noise(filters, 1, 1)}, (1, channels, 11, 12)
    # Small multiples of a power of two survive both the transforms and the rounding, so any slip shows.
    whole = {name: np.round(8 * array) / 4096 for name, array in constants.items()}
    feeds = {"x": np.round(8 * noise(*shape))}
    source = model(nodes, feeds, whole)
    predictor = load(source, has_bf16)
    assert set(kernels(predictor, feeds)) == {"copy", "winograd"}
    np.testing.assert_array_equal(predictor.run(feeds)["y"], oracle(source)(feeds)[0])
    feeds["x"][0, -1, 4, 5], feeds["x"][0, 0, 10, 0] = np.inf, -np.inf  # their tiles take the direct sum
    np.testing.assert_array_equal(predictor.run(feeds)["y"], oracle(source)(feeds)[0])

    feeds = {"x": noise(*shape)}
    source = model(nodes, feeds, constants)
    exact = source if has_bf16 else model(nodes, feeds, constants | {"w": rounded(constants["w"])})
    got, [wanted] = load(source, has_bf16).run(feeds)["y"], oracle(exact)(feeds)
    error = np.linalg.norm(got - wanted) / np.linalg.norm(wanted)
    assert 2**-10 < error < 2**-7 if has_bf16 else error < 1e-5


def test_the_batch_does_not_choose_between_winograd_and_the_direct_sum(has_bf16):
    x = noise(4, 256, 8, 8)
    predictor = load(model([node("Conv", "x w", pads=[1] * 4)], {"x": x}, {"w": noise(256, 256, 3, 3) / 32}), has_bf16)
    assert_same(predictor.run({"x": x})["y"][:1], predictor.run({"x": x[:1]})["y"], atol=2e-5)


def test_products_of_one_input_round_it_once_and_keep_nan(has_bf16):
    feeds = {"x": np.uint32([[0x7F800001, 0], [0x7FFFFFFF, 0], [0x3F808000, 0]]).view(np.float32)}
    nodes = [node("MatMul", "x w", "y"), node("MatMul", "x v", "z")]
    predictor = load(model(nodes, feeds, {"w": np.ones((2, 1), np.float32), "v": noise(2, 3)}, "y z"), has_bf16)
    assert kernels(predictor, feeds) == ["to_bf16"] * has_bf16 + ["linear"] * 2
    np.testing.assert_array_equal(predictor.run(feeds)["y"].ravel(), [np.nan, np.nan, 1 if has_bf16 else 1 + 2**-8])


@pytest.mark.parametrize(("keys", "depth"), [(1, 4), (17, 15), (70, 32)])
@pytest.mark.cpu
def test_attention(has_bf16, keys, depth):
    feeds = {"q": noise(2, 20, depth), "k": noise(2, depth, keys, seed=1), "v": noise(2, keys, 19)}
    source = model([node("MatMul", "q k", "s"), node("Softmax", "s", "p"), node("MatMul", "p v")], feeds)
    [wanted] = oracle(source)({name: rounded(array) if has_bf16 else array for name, array in feeds.items()})
    # The softmax's weights are rounded too, each by up to 2^-9 of itself, and the values are at most 1.
    assert_same(load(source, has_bf16).run(feeds)["y"], wanted, atol=2**-9 if has_bf16 else 2e-5)
