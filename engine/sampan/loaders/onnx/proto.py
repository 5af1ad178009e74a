"""The messages of onnx.proto, with the fields that are read."""

from ..protobuf import Bytes, Integer, Integers, Message, Nested, Real, Reals, Repeated, Text, Texts


class StringStringEntryProto(Message):
    key = Text(1)
    value = Text(2)


class TensorProto(Message):
    EXTERNAL = 1  # as a data_location

    dims = Integers(1)
    data_type = Integer(2)
    float_data = Reals(4)
    int32_data = Integers(5)
    string_data = Texts(6)
    int64_data = Integers(7)
    name = Text(8)
    raw_data = Bytes(9)
    double_data = Reals(10, "<f8")
    uint64_data = Integers(11)
    external_data = Repeated(13, StringStringEntryProto)
    data_location = Integer(14)


class SparseTensorProto(Message):
    values = Nested(1, TensorProto)
    indices = Nested(2, TensorProto)
    dims = Integers(3)


class Dimension(Message):
    dim_value = Integer(1)
    dim_param = Text(2)


class TensorShapeProto(Message):
    dim = Repeated(1, Dimension)


class TensorType(Message):
    elem_type = Integer(1)
    shape = Nested(2, TensorShapeProto)


class SequenceOrOptionalType(Message):
    elem_type: Nested["TypeProto"] = Nested(1, lambda data: TypeProto(data))


class MapType(Message):
    value_type: Nested["TypeProto"] = Nested(2, lambda data: TypeProto(data))


class TypeProto(Message):
    tensor_type = Nested(1, TensorType)
    sequence_type = Nested(4, SequenceOrOptionalType)
    map_type = Nested(5, MapType)
    optional_type = Nested(9, SequenceOrOptionalType)


class ValueInfoProto(Message):
    name = Text(1)
    type = Nested(2, TypeProto)


class AttributeProto(Message):
    FIELD_OF_TYPE = {
        1: "f",
        2: "i",
        3: "s",
        4: "t",
        5: "g",
        6: "floats",
        7: "ints",
        8: "strings",
        9: "tensors",
        11: "sparse_tensor",
        13: "tp",
    }

    name = Text(1)
    f = Real(2)
    i = Integer(3)
    s = Text(4)
    t = Nested(5, TensorProto)
    g: Nested["GraphProto"] = Nested(6, lambda data: GraphProto(data))
    floats = Reals(7)
    ints = Integers(8)
    strings = Texts(9)
    tensors = Repeated(10, TensorProto)
    tp = Nested(14, TypeProto)
    type = Integer(20)
    ref_attr_name = Text(21)
    sparse_tensor = Nested(22, SparseTensorProto)


class NodeProto(Message):
    input = Texts(1)
    output = Texts(2)
    name = Text(3)
    op_type = Text(4)
    attribute = Repeated(5, AttributeProto)
    domain = Text(7)
    overload = Text(8)


class GraphProto(Message):
    node = Repeated(1, NodeProto)
    name = Text(2)
    initializer = Repeated(5, TensorProto)
    doc_string = Text(10)
    input = Repeated(11, ValueInfoProto)
    output = Repeated(12, ValueInfoProto)
    sparse_initializer = Repeated(15, SparseTensorProto)


class OperatorSetIdProto(Message):
    domain = Text(1)
    version = Integer(2)


class FunctionProto(Message):
    name = Text(1)
    input = Texts(4)
    output = Texts(5)
    node = Repeated(7, NodeProto)
    opset_import = Repeated(9, OperatorSetIdProto)
    domain = Text(10)
    attribute_proto = Repeated(11, AttributeProto)
    overload = Text(13)


class ModelProto(Message):
    ir_version = Integer(1)
    producer_name = Text(2)
    domain = Text(4)
    model_version = Integer(5)
    doc_string = Text(6)
    graph = Nested(7, GraphProto)
    opset_import = Repeated(8, OperatorSetIdProto)
    metadata_props = Repeated(14, StringStringEntryProto)
    functions = Repeated(25, FunctionProto)
