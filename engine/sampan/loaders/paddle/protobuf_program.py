"""Reads the protobuf programs of Paddle 1 and 2: `__model__` and `.pdmodel`."""

from collections.abc import Callable
from typing import Any

from ...graph.limits import MOST_NESTING
from ..documents import at, typed
from .program import Block, Damaged, Operation, Program, Variable
from .proto import BlockDesc, OpScalar, ProgramDesc

_TRAINING_NOTES = {"op_role", "op_role_var", "op_callstack", "op_namescope", "op_device", "with_quant_attr"}

# Paddle 3 gave these names to other operators, or changed what they do.
_RENAMED = {"sum": "add_n", "mean": "mean_all", "flatten": "flatten2"} | {
    name: f"{name}_v1"
    for name in """expand expand_as one_hot round isnan isinf isfinite strided_slice set_value
        nearest_interp linear_interp bilinear_interp trilinear_interp bicubic_interp""".split()
}


def _scalar(scalar: OpScalar) -> int | float:
    return scalar.r if scalar.has("r") else scalar.i if scalar.has("i") else scalar.b


# By the field of an attribute: what its value becomes.
_CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("i", "l", "f", "float64", "s"), lambda value: value),
    **dict.fromkeys(("ints", "longs", "strings"), tuple),
    **dict.fromkeys(("floats", "float64s"), lambda values: tuple(values.tolist())),
    "b": bool,
    "bools": lambda values: tuple(map(bool, values)),
    "scalar": _scalar,
    "scalars": lambda values: tuple(map(_scalar, values)),
}


def read_protobuf_program(data: memoryview) -> Program:
    blocks, program = ProgramDesc(data).blocks, Program()
    for block in blocks:
        for variable in block.vars:
            if (kind := variable.type).type != kind.DENSE_TENSOR:
                continue
            dense = kind.dense_tensor
            tensor = dense.tensor
            declared = Variable(tensor.data_type, tuple(tensor.dims), dense.lod_level > 0)
            program.variables.setdefault(variable.name, declared)
            if variable.persistable and block is blocks[0]:
                program.parameters.append(variable.name)
    operations = _read_block(dict(enumerate(blocks)), 0, 0).operations

    def by_column(kind: str) -> list[Operation]:
        return sorted((op for op in operations if op.type == kind), key=lambda op: typed(at(op.attributes, "col"), int))

    program.main = Block(
        [op for op in operations if op.type not in ("feed", "fetch")],
        [at(op.outputs, "Out", 0) for op in by_column("feed")],
        [at(op.inputs, "X", 0) for op in by_column("fetch")],
    )
    return program


def _read_block(unread: dict[int, BlockDesc], index: int, depth: int) -> Block:
    if index not in unread or depth > MOST_NESTING:
        raise Damaged(f"block {index} is missing, used twice or nested too deeply")
    block = Block()
    for desc in unread.pop(index).ops:
        inputs, outputs = ({slot.parameter: slot.arguments for slot in side} for side in (desc.inputs, desc.outputs))
        op = Operation(_RENAMED.get(desc.type, desc.type), inputs, outputs)
        for attribute in desc.attrs:
            name, field = attribute.name, attribute.FIELD_OF_TYPE.get(attribute.type)
            if field == "block_idx":
                op.blocks.append(_read_block(unread, attribute.block_idx, depth + 1))
            elif field in ("var_name", "vars_name"):
                inputs[name] = getattr(attribute, field)
            elif field in _CONVERSIONS and name not in _TRAINING_NOTES:
                op.attributes[name] = _CONVERSIONS[field](getattr(attribute, field))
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
