import numpy as np
import pytest

import sampan
from support.models import check, model, node, noise


def round_trip(**attributes):
    return [node("QuantizeLinear", "x s z", "q", **attributes), node("DequantizeLinear", "q s z", **attributes)]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [((), {}), ((1,), {}), ((7,), {}), ((19,), {"axis": -1}), ((3, 7, 5), {"axis": 2, "block_size": 4})],
)
def test_each_granularity_rounds_and_saturates(isa, dtype, shape, attributes):
    scale = (noise(*shape) + 1.5) / np.iinfo(dtype).max
    constants = {"s": np.asarray(scale, np.float32), "z": np.asarray(noise(*shape, seed=1) * 9 + 10).astype(dtype)}
    check(round_trip(**attributes), {"x": noise(3, 7, 19) * 2}, constants, outputs="q y", rtol=0, atol=0)


def test_halves_round_to_even(isa):
    feeds = {"x": np.float32([-np.inf, -5, -3, -1, 1, 3, 5, 1e30, np.inf] * 9)}
    expected = np.int8([-128, -1, -1, 1, 1, 3, 3, 127, 127] * 9)
    constants = {"s": np.float32(2), "z": np.int8(1)}
    check([node("QuantizeLinear", "x s z")], feeds, constants, reference=lambda _: [expected])


def test_scales_that_do_not_fit_are_refused():
    feeds = {"x": noise(2, 3)}
    predictor = sampan.load(model([node("QuantizeLinear", "x s")], feeds, {"s": noise(4)}))
    with pytest.raises(sampan.InputError, match=r"scale must have one element or the shape \[3\]"):
        predictor.run(feeds)
