"""Every tile for bytes gives the exact sums, and is checked before a process uses it."""

from contextlib import nullcontext

import numpy as np
import pytest

import sampan
from sampan import native
from sampan.ops.products import tile_check
from support.models import model, node

pytestmark = pytest.mark.cpu


@pytest.mark.parametrize("left", [np.uint8, np.int8])
@pytest.mark.parametrize(("depth", "columns"), [(5, 3), (24, 16), (77, 83)])
def test_every_height_with_extreme_bytes(isa, left, depth, columns):
    random = np.random.default_rng(depth)
    w = random.choice(np.int8([-128, -3, 127]), (depth, columns))
    predictor = sampan.load(model([node("MatMulInteger", "x w")], {"x": np.zeros((1, depth), left)}, {"w": w}))
    for rows in [*range(1, 14), 55]:
        x = random.choice(np.uint8([1, 127, 128, 255]), (rows, depth)).view(left)
        np.testing.assert_array_equal(predictor.run({"x": x})["y"], x.astype(int) @ w)


@pytest.mark.parametrize("name", native.instruction_sets())
def test_only_an_extended_set_is_checked_and_a_wrong_one_is_dropped(name, monkeypatch, request):
    def isa_for(kind, dtype):
        source = model([node(kind, "x w")], {"x": np.ones((1, 8), dtype)}, {"w": np.ones((8, 8), dtype)})
        return sampan.load(source).context.settings.isa

    monkeypatch.setenv("SAMPAN_ISA", name)
    plain = native.kernel_set(name)
    assert isa_for("MatMulInteger", np.int8) == name
    assert isa_for("MatMul", np.float32) == (name if name == "amx-f32" else plain)
    monkeypatch.setattr(tile_check, "_products", lambda isa, _: {"uint8": np.array(isa)})
    tile_check.fault_of.cache_clear()
    request.addfinalizer(tile_check.fault_of.cache_clear)
    with nullcontext() if name == plain else pytest.warns(UserWarning, match=f"The {name} kernels give wrong products"):
        assert isa_for("MatMulInteger", np.int8) == plain
