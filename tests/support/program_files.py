"""Writes small Paddle programs in the protobuf format."""

import struct

import numpy as np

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


def message(*fields):
    """Fields are pairs of a number and an integer, a float, a text or a message."""
    parts = []
    for number, value in fields:
        if isinstance(value, float):
            parts.append(_varint(number << 3 | 5) + struct.pack("<f", value))
        elif isinstance(value, int):
            parts.append(_varint(number << 3) + _varint(value))
        else:
            content = value.encode() if isinstance(value, str) else value
            parts.append(_varint(number << 3 | 2) + _varint(len(content)) + content)
    return b"".join(parts)


def _operation(operation):
    fields = [(3, operation.type)]
    for side, slots in enumerate((operation.inputs, operation.outputs), 1):
        fields += [(side, message((1, slot), *[(2, name) for name in names])) for slot, names in slots.items()]
    for name, value in operation.attributes.items():
        code, field = {int: (0, 3), float: (1, 4), str: (2, 5), list: (3, 6), bool: (6, 10)}[type(value)]
        values = [(field, item) for item in (value if isinstance(value, list) else [value])]
        fields.append((4, message((1, name), (2, code), *values)))
    return message(*fields)


def _description(dtype, shape):
    return message((1, TYPES[str(dtype)]), *[(2, size) for size in shape])


def program(ops, inputs, parameters=None, outputs="y"):
    """`inputs` maps names to a dtype and a shape, and `parameters` maps them to arrays."""
    parameters = parameters or {}
    declared = inputs | {name: (array.dtype, array.shape) for name, array in parameters.items()}
    variables = [
        message((1, name), (2, message((1, 7), (3, message((1, _description(*kind)))))), (3, name in parameters))
        for name, kind in declared.items()
    ]
    feeds = [op("feed", "X=feed", f"Out={name}", col=column) for column, name in enumerate(inputs)]
    fetches = [op("fetch", f"X={name}", "Out=fetch", col=column) for column, name in enumerate(outputs.split())]
    operations = map(_operation, [*reversed(feeds), *ops, *reversed(fetches)])  # the columns give the order
    return message((1, message((1, 0), (2, -1), *[(3, v) for v in variables], *[(4, o) for o in operations])))


def record(array):
    description = _description(array.dtype, array.shape)
    return struct.pack("<IQIi", 0, 0, 0, len(description)) + description + np.ascontiguousarray(array).tobytes()


def combined(parameters):
    return b"".join(record(parameters[name]) for name in sorted(parameters))
