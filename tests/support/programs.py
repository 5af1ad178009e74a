"""Small Paddle programs, handed to the loader without a file."""

from unittest import mock

import sampan
from sampan.loaders.paddle.blocks import lower_program
from sampan.loaders.paddle.program import Block, Operation, Program, Variable


def op(kind, inputs, outputs="Out=y", **attributes):
    """Slots are separated by spaces, as in "X=a,b Y=c"."""
    slots = [dict(slot.split("=") for slot in text.split()) for text in (inputs, outputs)]
    return Operation(kind, *[{slot: names.split(",") for slot, names in side.items()} for side in slots], attributes)


def load_program(operations, inputs, weights=None, outputs="y", **options):
    """`inputs` maps names to example arrays, which fix only the type and the rank."""
    weights = weights or {}
    variables = {name: Variable(array.dtype.name, (-1,) * array.ndim) for name, array in inputs.items()}
    variables |= {name: Variable(array.dtype.name, array.shape) for name, array in weights.items()}
    program = Program(Block(operations, list(inputs), outputs.split()), variables, list(weights))
    with mock.patch("sampan.compiler.load_graph", return_value=lower_program("test", program, weights)):
        return sampan.load(b"test", **{"threads": 2} | options)
