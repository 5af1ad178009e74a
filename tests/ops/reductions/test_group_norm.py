import numpy as np
import pytest

import sampan
from support.models import check, kernels, model, node, noise, types


def group_norm(target, back="Shape"):
    nodes = [node("Reshape", "x target", "g"), node("InstanceNormalization", "g scale bias", "n")]
    nodes += [node("Transpose", "x", "t"), node("Shape", "x" if back == "Shape" else "t", "back")]
    return [*nodes, node("Reshape", "n back")], {"target": target, "scale": noise(3), "bias": noise(3, seed=1)}


@pytest.mark.parametrize("channels", [1, 7, 24])
def test_instance_norm_reads_a_convolution_as_it_lies(isa, channels):
    nodes = [node("Conv", "x w", "c"), node("InstanceNormalization", "c scale bias", "n"), node("Relu", "n", "r")]
    constants = {"w": noise(channels, 1, 3), "scale": noise(channels), "bias": noise(channels, seed=1)}
    runs = [{"x": noise(2, 1, length)} for length in (9, 130, 131, 700)]
    predictor = check([*nodes, node("Transpose", "r", perm=[0, 2, 1])], runs, constants)
    assert kernels(predictor, runs[-1]) == ["conv", "copy", "group_factors", "map"]


def test_groups_of_whole_channels_or_not(isa):
    nodes, constants = group_norm([0, 3, -1])
    runs = [{"x": noise(*shape)} for shape in [(2, 6, 5, 31), (1, 3, 2, 2), (2, 4, 3, 2)]]
    assert "GroupFactors" in types(check(nodes, runs, constants))


@pytest.mark.parametrize(("target", "back"), [([-1, 3, 6], "Shape"), ([0, 3, -1], "Other")])
def test_other_reshapes_stay(target, back):
    nodes, constants = group_norm(target, back)
    assert types(check(nodes, {"x": noise(2, 6, 3, 2)}, constants)).count("Reshape") == 2


def test_a_large_mean_does_not_cancel(isa):
    x = noise(1, 2, 300) + np.float32([[1e4], [0]])
    x[0, 1] = 77.7
    wide = x.astype(np.float64)
    wanted = (wide - wide.mean(2, keepdims=True)) / np.sqrt(wide.var(2, keepdims=True) + 1e-5)
    constants = {"scale": np.ones(2, np.float32), "bias": np.zeros(2, np.float32)}
    y = sampan.load(model([node("InstanceNormalization", "x scale bias")], {"x": x}, constants)).run({"x": x})["y"]
    np.testing.assert_allclose(y, wanted, atol=2e-3)
    assert not y[0, 1].any()


def test_group_norm_with_factors_for_each_channel(isa):
    norm = node("GroupNormalization", "x scale bias", num_groups=2)
    assert "GroupFactors" in types(
        check([norm], {"x": noise(2, 6, 3, 5)}, {"scale": noise(6), "bias": noise(6, seed=1)})
    )


def test_layer_norm_over_the_pixels_of_a_convolution(isa):
    nodes = [node("Conv", "x w", "c"), node("LayerNormalization", "c scale bias", axis=2)]
    feeds, constants = {"x": noise(2, 1, 6, 7)}, {"w": noise(5, 1, 2, 2), "scale": noise(5, 6), "bias": noise(6)}
    assert "group_factors" in kernels(check(nodes, feeds, constants), feeds)
