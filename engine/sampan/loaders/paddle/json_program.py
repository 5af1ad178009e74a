"""Reads the JSON programs of Paddle 3, and gives their positional operands the slot names of the older format."""

from collections.abc import Callable
from typing import Any

from ...graph.limits import MOST_NESTING
from ..documents import at, listed, parse, typed
from .node import SLOTS, Slots
from .program import Block, Damaged, Operation, Program, Variable, number_from

_TYPE_NAMES = {"f16": "float16", "f32": "float32", "f64": "float64", "ui8": "uint8"} | {
    f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)
}
_ANY_OPERANDS = Slots((), ("Out",), {})

# A trailing underscore marks an operator that overwrites its first operand with its first result. These differ.
_OVERWRITTEN = {"assign_out_": 1, "batch_norm_": None, "sync_batch_norm_": None, "rnn_": None}


def read_json_program(data: memoryview) -> Program:
    return _ProgramReader(at(parse(data), "program", "regions", 0, "blocks", 0)).program


def _kind(entry: Any) -> str:
    return typed(at(entry, "#"), str)


def _number(entry: Any, *path: str | int) -> int:
    """Of an operand or a result."""
    return typed(at(entry, *path, "%"), int)


def _attribute(attribute: dict[str, Any]) -> Any:
    if "VD" in typed(attribute, dict):
        return number_from(str(attribute["VD"]))
    kind, value = _kind(attribute), attribute.get("D", "")
    if kind == "0.a_array":
        return tuple(map(_attribute, typed(value or [], list)))
    if kind == "1.a_scalar":
        return at(value, 1)
    return tuple(value) if isinstance(value, list) else value


def _attributes(op: dict[str, Any], key: str = "A") -> dict[str, Any]:
    return {typed(at(entry, "N"), str): _attribute(at(entry, "AT")) for entry in listed(op, key)}


class _ProgramReader:
    def __init__(self, block: dict[str, Any]) -> None:
        self.program = Program()
        self.declared: dict[str, int] = {}  # the variables, numbered as they come
        self.values: dict[int, list[str]] = {0: []}  # a value is one tensor or a list; 0 is an operand left out
        self.fetches = sorted(
            (op for op in listed(block, "ops") if _kind(op) == "1.fetch"),
            key=lambda op: typed(at(_attributes(op), "col"), int),
        )
        self.fetched_as = {_number(op, "I", 0): at(_attributes(op), "name") for op in self.fetches}
        self.inputs: list[tuple[int, str]] = []
        main = self.program.main = self._read_block(block, 0)
        main.arguments = [name for _, name in sorted(self.inputs)]
        for fetch in self.fetches:
            source, name = self._operand(at(fetch, "I", 0)), typed(at(_attributes(fetch), "name"), str)
            if source != [name]:
                main.operations.append(Operation("assign", {"X": source}, {"Out": [name]}))
                self._declare(name, at(fetch, "O", 0, "TT"))
            main.results.append(name)

    def _operand(self, operand: Any) -> list[str]:
        if _number(operand) not in self.values:
            raise Damaged(f"nothing defines the value {_number(operand)}")
        return self.values[_number(operand)]

    def _declare(self, name: str, kind: dict[str, Any]) -> str:
        if not isinstance(name, str) or not name or name != name.encode(errors="replace").decode():
            raise Damaged(f"{name!r:.60} is no name for a variable")
        self.declared.setdefault(name, len(self.declared))
        if _kind(kind) == "0.t_dtensor":
            element = _kind(at(kind, "D", 0)).removeprefix("0.t_")
            shape = tuple(typed(size, int) for size in typed(at(kind, "D", 1), list))
            self.program.variables[name] = Variable(_TYPE_NAMES.get(element, element), shape)
        else:
            self.program.variables[name] = Variable(_kind(kind), ())
        return name

    def _ranks(self, names: list[str]) -> list[int]:
        return [len(self.program.variables[name].shape) for name in names]

    def _define(self, number: int, kind: dict[str, Any], name: str) -> list[str]:
        if _kind(kind) == "0.t_vec":
            self.values[number] = [self._declare(f"{name}.{i}", item) for i, item in enumerate(listed(kind, "D"))]
        else:
            self.values[number] = [self._declare(name, kind)]
        return self.values[number]

    def _read_block(self, source: dict[str, Any], depth: int) -> Block:
        if depth > MOST_NESTING:
            raise Damaged("its blocks are nested too deeply")
        block = Block()
        for argument in listed(source, "args"):
            number = typed(at(argument, "#"), int)
            block.arguments += self._define(number, at(argument, "TT"), f"argument.{-number}")
        for op in listed(source, "ops"):
            kind = _kind(op)
            operands = list(map(self._operand, listed(op, "I")))
            flat = [name for operand in operands for name in operand]
            if kind == "p":
                names = self._define(_number(op, "O"), at(op, "O", "TT"), at(op, "A", 3))
                if listed(op, "OA")[:1] != [0]:  # else it is not persistable, and the file of parameters lacks it
                    self.program.parameters += names
            elif kind in ("1.data", "1.feed"):
                self._read_input(op)
            elif kind == "0.combine":
                self.values[_number(op, "O", 0)] = flat
            elif kind in ("0.split", "0.slice"):
                first = typed(_attributes(op).get("index", 0), int)
                self.values.update({_number(result): [at(flat, i)] for i, result in enumerate(listed(op, "O"), first)})
            elif kind == "2.yield":
                block.results = flat
            elif kind not in ("1.fetch", "0.shadow_output"):
                block.operations.append(self._read_operation(op, operands, depth))
        return block

    def _read_input(self, op: dict[str, Any]) -> None:
        attributes, result = _attributes(op), at(op, "O", 0)
        name = at(self._define(_number(result), at(result, "TT"), str(at(attributes, "name"))), 0)
        if any(typed(_attributes(op, "OA").get("persistable", ()), tuple)):
            self.program.parameters.append(name)
        else:
            self.inputs.append((typed(attributes.get("col", len(self.inputs)), int), name))

    def _read_operation(self, op: dict[str, Any], operands: list[list[str]], depth: int) -> Operation:
        full_name = _kind(op).partition(".")[2]
        kind, results = full_name.removesuffix("_"), list[list[str]]()
        for result in listed(op, "O"):
            number = _number(result)
            results.append(self._define(number, at(result, "TT"), self.fetched_as.get(number, f"{kind}.{number}")))
        changed = _OVERWRITTEN.get(full_name, 0) if kind != full_name and operands else None
        # A change of rank leaves the operand unusable, so then the result can keep a name of its own.
        if changed is not None and self._ranks(at(operands, changed)) == self._ranks(at(results, 0)):
            results[0] = self.values[_number(op, "O", 0)] = operands[changed]
        slots = SLOTS.get(kind, _ANY_OPERANDS)
        first_inner = len(self.declared)
        operation = Operation(
            kind,
            _slots(slots.inputs, operands),
            _slots(slots.outputs, results),
            {slots.renamed.get(name, name): value for name, value in _attributes(op).items()},
            [
                self._read_block(block, depth + 1)
                for region in listed(op, "regions")
                for block in listed(region, "blocks")
            ],
        )
        if kind in ("if", "while"):
            own = {name for result in results for name in result}
            _hand_on_overwritten(operation, lambda name: self.declared[name] < first_inner and name not in own)
        return operation


def _hand_on_overwritten(op: Operation, is_outer: Callable[[str], bool]) -> None:
    """Makes results of the outer variables that the blocks change in place."""
    overwritten = list(
        dict.fromkeys(variable for block in op.blocks for variable in block.written if is_outer(variable))
    )
    if not op.blocks:
        raise Damaged(f"its {op.type} has no block")
    op.outputs.setdefault("Out", []).extend(overwritten)
    for block in op.blocks:
        block.results += overwritten
    if op.type == "while":
        op.inputs.setdefault("X", []).extend(overwritten)
        op.blocks[0].arguments += overwritten


def _slots(names: tuple[str, ...], values: list[list[str]]) -> dict[str, list[str]]:
    """A last name with a star takes all remaining values. Other values without a name are known by their position."""
    if names and names[-1].startswith("*"):
        rest = [name for value in values[len(names) - 1 :] for name in value]
        return dict(zip(names[:-1], values, strict=False)) | {names[-1][1:]: rest}
    return {names[position] if position < len(names) else str(position): value for position, value in enumerate(values)}
