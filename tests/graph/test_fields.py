"""An operator's annotations check its keywords, its values and its operands."""

import numpy as np
import pytest

from sampan.errors import OperandError
from sampan.graph.dtypes import FLOAT32
from sampan.graph.fields import HasFields
from sampan.ops.control import Scan
from sampan.ops.elementwise.maps import Cast, Elementwise
from sampan.ops.movement.copies import Concat
from sampan.ops.movement.indexing import GatherND
from sampan.ops.movement.views import Slice
from sampan.ops.products.conv import Conv
from sampan.ops.window import LooseWindow, Window


def test_a_wrong_keyword_is_an_error():
    with pytest.raises(TypeError, match=r"Conv has no field 'grups'\. Did you mean 'groups'\?"):
        Conv(grups=2)
    with pytest.raises(TypeError, match="Conv has no field 'grups'"):
        Conv().replaced(grups=2)
    with pytest.raises(TypeError, match="Conv has no field 'shape_inputs'"):
        Conv(shape_inputs=(1,))
    with pytest.raises(TypeError, match="Cast needs the field 'to'"):
        Cast()


@pytest.mark.parametrize(
    ("cls", "fields", "message"),
    [
        (Conv, {"groups": 0}, r"Conv\.groups must be a whole number from 1 to \d+, not 0"),
        (Conv, {"groups": True}, "not True"),
        (Conv, {"groups": 2.0}, "not 2.0"),
        (Conv, {"scale": "1"}, "must be a number"),
        (Conv, {"activation": Window()}, "Elementwise or None"),
        (Window, {"strides": [1]}, "must be a tuple"),
        (Window, {"strides": (1 << 63,)}, "must be a tuple of .a whole number"),
        (Window, {"ceil_mode": 1}, "true or false"),
        (Window, {"same": "both"}, "'' or 'upper' or 'lower', not 'both'"),
        (Scan, {"input_axes": ((0,),)}, "must be a tuple"),
        (Elementwise, {"function": "Softsine"}, "a known name, not 'Softsine'"),
    ],
)
def test_a_wrong_value_is_refused(cls, fields, message):
    with pytest.raises(OperandError, match=message):
        cls(**fields)


def test_replacing_leaves_the_original():
    first = Conv(groups=np.int64(2), scale=3)
    second = first.replaced(groups=4)
    assert (first.groups, second.groups, second.scale) == (2, 4, 3)


def test_records_are_equal_by_class_and_fields():
    assert len({Window((2,)), Window(strides=(2,), same=""), Window((3,)), LooseWindow((2,))}) == 3


def test_a_saved_name_means_one_class():
    with pytest.raises(TypeError, match="already saved as 'Conv'"):

        class Other(HasFields, saved_as="Conv"):
            pass


@pytest.mark.parametrize(
    ("op", "given", "message"),
    [
        (Slice(), "xx", "left out: number 2"),
        (Slice(), "x_x", "left out: number 1"),
        (Slice(), "xxx_xx", "at most 5"),
        (GatherND(), "xxx", "at most 2"),
        (Concat(), "xx_x", "left out: number 2"),
    ],
)
def test_the_parameters_of_the_rules_are_the_operands(op, given, message):
    with pytest.raises(OperandError, match=message):
        op.check_operands([None if letter == "_" else FLOAT32 for letter in given])
