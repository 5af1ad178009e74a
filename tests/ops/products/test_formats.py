"""What every entry of the table of weight formats promises."""

import numpy as np
import pytest

import sampan
from sampan import native
from sampan.errors import OperandError
from sampan.graph.value import Value
from sampan.ops.products.formats import BF16, BF16_WEIGHTS, F16, F32, INT8
from sampan.ops.steps import WeightSteps
from support.models import noise

FLOAT_FORMATS = [F32, BF16, F16, BF16_WEIGHTS]


@pytest.fixture
def steps():
    return WeightSteps(native.KernelContext(sampan.Config().settings().isa, 1))


def contents(panels):
    return panels.memory.reshape(panels.shape)


@pytest.mark.parametrize("old", FLOAT_FORMATS, ids=lambda entry: entry.name)
@pytest.mark.parametrize("shape", [(1, 5, 1), (2, 17, 8), (1, 33, 3, 2, 7)])
def test_panels_convert_between_the_formats_of_floats(steps, old, shape):
    weights = np.round(64 * noise(*shape)) / 64  # which every format holds exactly
    panels = old.pack(steps, Value.of(weights))
    assert old.largest(contents(panels)) == np.abs(weights).max()
    for new in FLOAT_FORMATS:
        converted, direct = new.converted(steps, panels, shape[2:], old), new.pack(steps, Value.of(weights))
        assert (converted.shape, converted.memory.tobytes()) == (direct.shape, direct.memory.tobytes())


@pytest.mark.parametrize("depth", [1, 8, 9, 104, 105, 233])  # at 14 and 30 blocks, their classes take another line
def test_the_last_saturation_class_of_a_saved_panel_is_checked(steps, depth):
    panels, blocks = contents(INT8.pack(steps, Value.of((100 * noise(1, 20, depth)).astype(np.int8)))), -(-depth // 8)
    INT8.check_saved(panels)
    panels[0, -1, 64 + 128 * blocks :].view(np.uint32)[2 + blocks] = blocks
    with pytest.raises(OperandError, match="damaged saturation classes"):
        INT8.check_saved(panels)
