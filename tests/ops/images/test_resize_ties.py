"""Nearest resizing against exact fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest

import sampan
from support.models import model, node

HALF = Fraction(1, 2)
POSITIONS = {
    "half_pixel": lambda x, size, out, scale: (x + HALF) / scale - HALF,
    "pytorch_half_pixel": lambda x, size, out, scale: (x + HALF) / scale - HALF,
    "half_pixel_symmetric": lambda x, size, out, scale: (size - out / scale) / 2 + (x + HALF) / scale - HALF,
    "asymmetric": lambda x, size, out, scale: x / scale,
    "tf_half_pixel_for_nn": lambda x, size, out, scale: (x + HALF) / scale,
    "align_corners": lambda x, size, out, scale: Fraction(x * (size - 1), out - 1),
    "tf_crop_and_resize": lambda x, size, out, scale: Fraction(x * (size - 1), out - 1),
}
ROUNDINGS = {
    "round_prefer_floor": lambda x: math.ceil(x - HALF),
    "round_prefer_ceil": lambda x: math.floor(x + HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}
SIZES = [(20, 6), (20, 26), (14, 19), (22, 13), (18, 21), (30, 22), (28, 46), (14, 46), (21, 15), (4100, 4133)]
SCALES = [(size, Fraction(scale)) for size in (7, 10, 11, 26) for scale in (0.75, 1.25, 1.5, 0.375, 3.5)]


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("coordinates", POSITIONS)
@pytest.mark.parametrize("given", ["stretch", "not_larger", "scales"])
def test_a_tie_falls_as_the_mode_says(given, coordinates, rounding):
    options = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    if given == "scales":
        resize, dtype, cases = node("Resize", "x _ target", **options), np.float32, SCALES
    else:
        resize, dtype = node("Resize", "x _ _ target", keep_aspect_ratio_policy=given, **options), np.int64
        cases = [(size, Fraction(out, size)) for size, out in SIZES]
    predictor = sampan.load(model([resize], {"x": (np.float32, [None]), "target": (dtype, [1])}))
    for size, scale in cases:
        out = int(size * scale)
        feeds = {"x": np.arange(size, dtype=np.float32), "target": dtype([scale if given == "scales" else out])}
        nearest = [ROUNDINGS[rounding](POSITIONS[coordinates](x, size, out, scale)) for x in range(out)]
        np.testing.assert_array_equal(predictor.run(feeds)["y"], np.clip(nearest, 0, size - 1))
