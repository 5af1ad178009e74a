"""Writes small Paddle programs in the protobuf format."""

import struct

import numpy as np

from sampan.loaders.paddle.proto import OpAttr, ProgramDesc, TensorDesc, VarType
from sampan.loaders.protobuf import Message
from support.programs import op

TYPES = {
    "bool": 0,
    "int16": 1,
    "int32": 2,
    "int64": 3,
    "float16": 4,
    "float32": 5,
    "float64": 6,
    "uint8": 20,
    "int8": 21,
}


def _varint(number):
    number &= (1 << 64) - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def encoded(kind, fields):
    """A message of the class `kind`. A field goes by its name or its number, and has one value or a list of them."""
    parts = []
    for name, given in fields.items():
        field = vars(kind).get(name)
        tag = (field.number if field else name) << 3
        for value in given if isinstance(given, list) else [given]:
            if isinstance(value, float):
                parts.append(_varint(tag | 5) + struct.pack("<f", value))
            elif isinstance(value, int):
                parts.append(_varint(tag) + _varint(value))
            elif isinstance(value, str | bytes | dict):
                content = encoded(getattr(field, "parse", Message), value) if isinstance(value, dict) else value
                content = content.encode() if isinstance(content, str) else content
                parts.append(_varint(tag | 2) + _varint(len(content)) + content)
    return b"".join(parts)


def _attribute(name, value):
    field = {int: "i", float: "f", str: "s", list: "ints", bool: "b"}[type(value)]
    return {"name": name, "type": list(OpAttr.FIELD_OF_TYPE.values()).index(field), field: value}


def _operation(operation):
    inputs, outputs = (
        [{"parameter": slot, "arguments": list(names)} for slot, names in slots.items()]
        for slots in (operation.inputs, operation.outputs)
    )
    attributes = [_attribute(name, value) for name, value in operation.attributes.items()]
    return {"type": operation.type, "inputs": inputs, "outputs": outputs, "attrs": attributes}


def description(dtype, shape):
    """Paddle's files have no other types, so those are written as float32."""
    return {"data_type": TYPES.get(str(dtype), TYPES["float32"]), "dims": list(shape)}


def program(ops, inputs, parameters=None, outputs="y"):
    """`inputs` maps names to a dtype and a shape, and `parameters` maps them to arrays."""
    parameters = parameters or {}
    declared = inputs | {name: (array.dtype, array.shape) for name, array in parameters.items()}
    variables = [
        {
            "name": name,
            "type": {"type": VarType.DENSE_TENSOR, "dense_tensor": {"tensor": description(*kind)}},
            "persistable": name in parameters,
        }
        for name, kind in declared.items()
    ]
    feeds = [op("feed", "X=feed", f"Out={name}", col=column) for column, name in enumerate(inputs)]
    fetches = [op("fetch", f"X={name}", "Out=fetch", col=column) for column, name in enumerate(outputs.split())]
    operations = map(_operation, [*reversed(feeds), *ops, *reversed(fetches)])  # the columns give the order
    return encoded(ProgramDesc, {"blocks": {"idx": 0, "parent_idx": -1, "vars": variables, "ops": list(operations)}})


def record(array):
    header = encoded(TensorDesc, description(array.dtype, array.shape))
    return struct.pack("<IQIi", 0, 0, 0, len(header)) + header + np.ascontiguousarray(array).tobytes()


def combined(parameters):
    return b"".join(record(parameters[name]) for name in sorted(parameters))
