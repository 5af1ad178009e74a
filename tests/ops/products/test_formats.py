"""What every entry of the table of weight formats promises."""

import numpy as np
import pytest

import sampan
from sampan import native
from sampan.errors import OperandError
from sampan.graph.value import Value
from sampan.ops.products.formats import BF16, F32, INT8
from sampan.ops.steps import WeightSteps
from support.models import noise


@pytest.fixture
def steps():
    return WeightSteps(native.KernelContext(sampan.Config().settings().isa, 1))


def contents(panels):
    return panels.memory.reshape(panels.shape)


@pytest.mark.parametrize("weight_format", [F32, BF16], ids=lambda entry: entry.name)
@pytest.mark.parametrize("shape", [(1, 5, 1), (2, 17, 8), (1, 33, 3, 2, 7)])
def test_panels_come_back_from_their_saved_form(steps, weight_format, shape):
    weights = np.round(64 * noise(*shape)) / 64  # which every format holds exactly
    panels, saved = (own.pack(steps, Value.of(weights)) for own in (weight_format, weight_format.saved_as))
    np.testing.assert_array_equal(weight_format.to_saved(contents(panels), saved.shape), contents(saved))
    assert weight_format.from_saved(steps, saved).memory.tobytes() == panels.memory.tobytes()
    assert weight_format.largest(panels.memory) == np.abs(weights).max()


@pytest.mark.parametrize("depth", [1, 8, 9, 104, 105, 233])  # at 14 and 30 blocks, their classes take another line
def test_the_last_saturation_class_of_a_saved_panel_is_checked(steps, depth):
    panels, blocks = contents(INT8.pack(steps, Value.of((100 * noise(1, 20, depth)).astype(np.int8)))), -(-depth // 8)
    INT8.check_saved(panels)
    panels[0, -1, 64 + 128 * blocks :].view(np.uint32)[2 + blocks] = blocks
    with pytest.raises(OperandError, match="damaged saturation classes"):
        INT8.check_saved(panels)
