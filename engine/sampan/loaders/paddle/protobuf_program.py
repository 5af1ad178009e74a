"""Reads the protobuf programs of Paddle 1 and 2: `__model__` and `.pdmodel`."""

from collections.abc import Callable
from typing import Any

from ...graph.limits import MOST_NESTING
from ..documents import at, typed
from ..protobuf import Message
from .program import Block, Damaged, Operation, Program, Variable

_DENSE_TENSOR = 7
_BLOCK, _VARIABLE, _VARIABLES = 8, 13, 14
_TRAINING_NOTES = {"op_role", "op_role_var", "op_callstack", "op_namescope", "op_device", "with_quant_attr"}

# Paddle 3 gave these names to other operators, or changed what they do.
_RENAMED = {"sum": "add_n", "mean": "mean_all", "flatten": "flatten2"} | {
    name: f"{name}_v1"
    for name in """expand expand_as one_hot round isnan isinf isfinite strided_slice set_value
        nearest_interp linear_interp bilinear_interp trilinear_interp bicubic_interp""".split()
}


def _scalar(scalar: Message) -> bool | int | float:
    return scalar.real(4, "<f8") if 4 in scalar else scalar.integer(3) if 3 in scalar else scalar.integer(2)


_ATTRIBUTES: dict[int, Callable[[Message], Any]] = {
    0: lambda a: a.integer(3),
    1: lambda a: a.real(4),
    2: lambda a: a.text(5),
    3: lambda a: tuple(a.integers(6)),
    4: lambda a: tuple(a.reals(7).tolist()),
    5: lambda a: tuple(a.texts(8)),
    6: lambda a: bool(a.integer(10)),
    7: lambda a: tuple(map(bool, a.integers(11))),
    9: lambda a: a.integer(13),
    11: lambda a: tuple(a.integers(15)),
    12: lambda a: tuple(a.reals(16, "<f8").tolist()),
    15: lambda a: a.real(19, "<f8"),
    16: lambda a: _scalar(a.message(20)),
    17: lambda a: tuple(map(_scalar, a.messages(21))),
}


def read_protobuf_program(data: memoryview) -> Program:
    blocks, program = Message(data).messages(1), Program()
    for block in blocks:
        for variable in block.messages(3):
            name, kind = variable.text(1), variable.message(2)
            if kind.integer(1) != _DENSE_TENSOR:
                continue
            dense = kind.message(3)
            tensor = dense.message(1)
            declared = Variable(tensor.integer(1), tuple(tensor.integers(2)), dense.integer(2) > 0)
            program.variables.setdefault(name, declared)
            if variable.integer(3) and block is blocks[0]:
                program.parameters.append(name)
    operations = _read_block(dict(enumerate(blocks)), 0, 0).operations

    def by_column(kind: str) -> list[Operation]:
        return sorted((op for op in operations if op.type == kind), key=lambda op: typed(at(op.attributes, "col"), int))

    program.main = Block(
        [op for op in operations if op.type not in ("feed", "fetch")],
        [at(op.outputs, "Out", 0) for op in by_column("feed")],
        [at(op.inputs, "X", 0) for op in by_column("fetch")],
    )
    return program


def _read_block(unread: dict[int, Message], index: int, depth: int) -> Block:
    if index not in unread or depth > MOST_NESTING:
        raise Damaged(f"block {index} is missing, used twice or nested too deeply")
    block = Block()
    for message in unread.pop(index).messages(4):
        inputs, outputs = ({slot.text(1): slot.texts(2) for slot in message.messages(side)} for side in (1, 2))
        op = Operation(_RENAMED.get(message.text(3), message.text(3)), inputs, outputs)
        for attribute in message.messages(4):
            name, kind = attribute.text(1), attribute.integer(2)
            if kind == _BLOCK:
                op.blocks.append(_read_block(unread, attribute.integer(12), depth + 1))
            elif kind in (_VARIABLE, _VARIABLES):
                inputs[name] = attribute.texts(17 if kind == _VARIABLE else 18)
            elif kind in _ATTRIBUTES and name not in _TRAINING_NOTES:
                op.attributes[name] = _ATTRIBUTES[kind](attribute)
        block.operations.append(_structured(op))
    return block


def _structured(op: Operation) -> Operation:
    """Gives branches and loops the form that they have in Paddle 3."""
    if op.type == "select_input" and len(at(op.inputs, "X")) == 2:
        choices = [Block(results=[choice]) for choice in reversed(at(op.inputs, "X"))]
        return Operation("if", {"Cond": at(op.inputs, "Mask")}, op.outputs, blocks=choices)
    if op.type == "conditional_block" and op.attributes.get("is_scalar_condition"):
        block, written = at(op.blocks, 0), at(op.outputs, "Out")
        block.results = written
        return Operation(
            "if", {"Cond": at(op.inputs, "Cond")}, {"Out": written}, blocks=[block, Block(results=written)]
        )
    if op.type == "while":
        block, condition = at(op.blocks, 0), at(op.inputs, "Condition")
        carried = block.arguments = list(dict.fromkeys(at(op.outputs, "Out") + condition))
        block.results = condition + carried
        return Operation("while", {"Condition": condition, "X": carried}, {"Out": carried}, blocks=[block])
    return op
