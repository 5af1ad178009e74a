import numpy as np
import pytest

import sampan
from support.models import check, kernels, model, node, noise

CHANNELS = [1, 3, 8, 17, 33]


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("border", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("corners", [0, 1])
def test_grid_sample(isa, mode, border, corners):
    sample = node("GridSample", "x grid", mode=mode, padding_mode=border, align_corners=corners)
    check([sample], [{"x": noise(2, c, 5, 7), "grid": noise(2, 3, 4, 2, seed=c) * 3} for c in CHANNELS], opset=20)
    wide = {"x": noise(2, 3, 5, 7).astype(np.float64), "grid": noise(2, 3, 4, 2).astype(np.float64) * 3}
    check([sample], wide, opset=20)
    if mode != "cubic":
        check([sample], {"x": noise(2, 3, 4, 2, 5), "grid": noise(2, 3, 2, 4, 3) * 2}, opset=20)


@pytest.mark.parametrize("border", ["zeros", "border", "reflection"])
def test_wild_coordinates_stay_inside_the_image(isa, border):
    grid = np.float32([np.nan, np.inf, -np.inf, 1e30, 0, 0]).reshape(1, 1, 3, 2)
    feeds = {"x": np.ones((1, 1, 1, 2), np.float32), "grid": grid}
    y = sampan.load(model([node("GridSample", "x grid", padding_mode=border, align_corners=1)], feeds)).run(feeds)["y"]
    assert y.ravel().tolist() == ([0, 0, 1] if border == "zeros" else [1, 1, 1])


@pytest.mark.parametrize(
    ("mode", "pixels", "wanted"),
    [
        ("nearest", np.array([1, 2**62 + 1]), [2**62 + 1, 0]),
        ("nearest", np.array(["a", "b"], object), ["b", ""]),
        ("linear", np.complex64([4, 4j]), [1 + 3j, 0]),
    ],
)
def test_grid_sample_of_other_types(mode, pixels, wanted):
    feeds = {"x": pixels.reshape(1, 1, 2), "grid": np.float32([[[0.5], [9]]])}
    predictor = sampan.load(model([node("GridSample", "x grid", mode=mode, align_corners=1)], feeds))
    assert predictor.run(feeds)["y"].ravel().tolist() == wanted


@pytest.mark.parametrize("corners", [0, 1])
def test_affine_grid(isa, corners):
    grid = node("AffineGrid", "maps size", align_corners=corners)
    check([grid], [{"maps": noise(2, 2, 3), "size": np.array([2, 1, h, w])} for h, w in [(4, 5), (3, 2)]], opset=20)
    check([grid], {"maps": noise(1, 3, 4), "size": np.array([1, 1, 2, 3, 4])}, opset=20)


def regions(count):
    corners = np.sort(noise(count, 2, 2) * 16 + 10, axis=1).reshape(count, 4)
    return corners, np.arange(count) % 2


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("samples", [0, 2])
@pytest.mark.parametrize("pixels", ["half_pixel", "output_half_pixel"])
def test_roi_align(isa, mode, samples, pixels):
    sizes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "sampling_ratio": samples}
    align = node("RoiAlign", "x rois owners", mode=mode, coordinate_transformation_mode=pixels, **sizes)
    runs = [dict(zip(["rois", "owners"], regions(c), strict=True), x=noise(2, c, 9, 11)) for c in CHANNELS]
    check([align], runs)


def test_roi_align_of_a_vast_region_is_quick_and_a_wrong_image_is_named():
    feeds = {"x": noise(1, 1, 4, 4), "rois": np.float32([[-1e11, -1e11, 1e11, 1e11]]), "owners": np.array([0])}
    predictor = sampan.load(model([node("RoiAlign", "x rois owners")], feeds))
    assert abs(predictor.run(feeds)["y"].item()) < 1e-15
    with pytest.raises(sampan.InputError, match="index 1 is out of range"):
        predictor.run(feeds | {"owners": np.array([1])})


def test_max_roi_pool(isa):
    corners, owners = regions(9)
    feeds = {"x": noise(2, 5, 9, 11), "rois": np.column_stack([owners, corners]).astype(np.float32)}
    check([node("MaxRoiPool", "x rois", pooled_shape=[2, 3], spatial_scale=0.5)], feeds)


@pytest.mark.parametrize(("groups", "offset_groups"), [(1, 1), (2, 3), (6, 2)])
def test_deformable_convolution(isa, groups, offset_groups):
    window = {"pads": [1, 0, 1, 2], "strides": [2, 1], "dilations": [1, 2]}
    deform = node("DeformConv", "x w offsets b mask", group=groups, offset_group=offset_groups, **window)
    taps = 6 * offset_groups
    feeds = {"x": noise(2, 18, 7, 5), "offsets": noise(2, 2 * taps, 4, 5) * 3, "mask": noise(2, taps, 4, 5)}
    check([deform], feeds, {"w": noise(12, 18 // groups, 3, 2), "b": noise(12)})


def test_deformable_convolution_by_whole_pixels_in_three_dimensions(isa):
    x, weights = noise(1, 3, 4, 5, 6), noise(2, 3, 2, 2, 2)
    offsets = np.zeros((1, 8, 3, 3, 4, 5), np.float32)
    offsets[:, :, 1] = 1
    shifted = np.pad(x[:, :, :, 1:], [(0, 0)] * 3 + [(0, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(shifted, (2, 2, 2), (2, 3, 4))
    reference = lambda _: [np.einsum("ncdhwijk,mcijk->nmdhw", windows, weights)]  # noqa: E731
    feeds = {"x": x, "offsets": offsets.reshape(1, 24, 3, 4, 5)}
    check([node("DeformConv", "x w offsets")], feeds, {"w": weights}, reference=reference)


def test_local_response_and_lp_normalisation(isa):
    x = noise(2, 7, 3, 4) * 9
    x[0, :, 0] = 0
    nodes = [node("LRN", "x", size=5, alpha=0.1), *(node("LpNormalization", "x", f"l{p}", p=p, axis=1) for p in (1, 2))]
    assert "numpy" not in kernels(check(nodes, {"x": x}, outputs="y l1 l2"), {"x": x})
