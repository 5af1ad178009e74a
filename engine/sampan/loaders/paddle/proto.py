"""The messages of Paddle's framework.proto, with the fields that are read."""

from ..protobuf import Integer, Integers, Message, Nested, Real, Reals, Repeated, Text, Texts


class TensorDesc(Message):
    data_type = Integer(1)
    dims = Integers(2)


class DenseTensorDesc(Message):
    tensor = Nested(1, TensorDesc)
    lod_level = Integer(2)


class VarType(Message):
    DENSE_TENSOR = 7

    type = Integer(1)
    dense_tensor = Nested(3, DenseTensorDesc)


class VarDesc(Message):
    name = Text(1)
    type = Nested(2, VarType)
    persistable = Integer(3)


class OpScalar(Message):
    b = Integer(2)
    i = Integer(3)
    r = Real(4, "<f8")


class OpAttr(Message):
    FIELD_OF_TYPE = dict(
        enumerate(
            """i f s ints floats strings b bools block_idx l blocks_idx longs float64s var_name vars_name float64 scalar
            scalars""".split()
        )
    )

    name = Text(1)
    type = Integer(2)
    i = Integer(3)
    f = Real(4)
    s = Text(5)
    ints = Integers(6)
    floats = Reals(7)
    strings = Texts(8)
    b = Integer(10)
    bools = Integers(11)
    block_idx = Integer(12)
    l = Integer(13)  # noqa: E741
    longs = Integers(15)
    float64s = Reals(16, "<f8")
    var_name = Texts(17)
    vars_name = Texts(18)
    float64 = Real(19, "<f8")
    scalar = Nested(20, OpScalar)
    scalars = Repeated(21, OpScalar)


class OpVar(Message):
    parameter = Text(1)
    arguments = Texts(2)


class OpDesc(Message):
    inputs = Repeated(1, OpVar)
    outputs = Repeated(2, OpVar)
    type = Text(3)
    attrs = Repeated(4, OpAttr)


class BlockDesc(Message):
    idx = Integer(1)
    parent_idx = Integer(2)
    vars = Repeated(3, VarDesc)
    ops = Repeated(4, OpDesc)


class ProgramDesc(Message):
    blocks = Repeated(1, BlockDesc)
