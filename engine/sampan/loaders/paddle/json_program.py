"""Reads the JSON programs of Paddle 3, and gives their positional operands the slot names of the older format."""

import json
from collections.abc import Callable
from typing import Any

from ...graph.limits import MOST_NESTING
from .node import SIGNATURES, Signature
from .program import Block, Damaged, Operation, Program, Variable

_TYPE_NAMES = {"f16": "float16", "f32": "float32", "f64": "float64", "ui8": "uint8"} | {
    f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)
}
_ANY_OPERANDS = Signature((), ("Out",), {})

# A trailing underscore marks an operator that overwrites its first operand with its first result. These differ.
_OVERWRITTEN = {"assign_out_": 1, "batch_norm_": None, "sync_batch_norm_": None, "rnn_": None}


def read_json_program(data: memoryview) -> Program:
    [block] = json.loads(bytes(data))["program"]["regions"][0]["blocks"]
    return _Reader(block).program


def _attribute(attribute: dict[str, Any]) -> Any:
    if "VD" in attribute:
        return float(attribute["VD"])
    kind, value = attribute["#"], attribute.get("D", "")
    if kind == "0.a_array":
        return tuple(map(_attribute, value))
    if kind == "1.a_scalar":
        return value[1]
    return tuple(value) if isinstance(value, list) else value


def _attributes(op: dict[str, Any], key: str = "A") -> dict[str, Any]:
    return {entry["N"]: _attribute(entry["AT"]) for entry in op.get(key, ())}


class _Reader:
    def __init__(self, block: dict[str, Any]) -> None:
        self.program = Program()
        self.declared: dict[str, int] = {}  # the variables, numbered as they come
        self.values: dict[int, list[str]] = {0: []}  # a value is one tensor or a list; 0 is an operand left out
        self.fetches = sorted(
            (op for op in block["ops"] if op["#"] == "1.fetch"), key=lambda op: _attributes(op)["col"]
        )
        self.fetched_as = {op["I"][0]["%"]: _attributes(op)["name"] for op in self.fetches}
        self.inputs: list[tuple[int, str]] = []
        main = self.program.main = self._read_block(block, 0)
        main.arguments = [name for _, name in sorted(self.inputs)]
        for fetch in self.fetches:
            source, name = self.values[fetch["I"][0]["%"]], _attributes(fetch)["name"]
            if source != [name]:
                main.operations.append(Operation("assign", {"X": source}, {"Out": [name]}))
                self._declare(name, fetch["O"][0]["TT"])
            main.results.append(name)

    def _declare(self, name: str, kind: dict[str, Any]) -> str:
        if not isinstance(name, str) or not name.encode():
            raise Damaged(f"{name!r:.60} is no name for a variable")
        self.declared.setdefault(name, len(self.declared))
        if kind["#"] == "0.t_dtensor":
            element = kind["D"][0]["#"].removeprefix("0.t_")
            shape = tuple(map(int, kind["D"][1]))
            self.program.variables[name] = Variable(_TYPE_NAMES.get(element, element), shape)
        else:
            self.program.variables[name] = Variable(kind["#"], ())
        return name

    def _ranks(self, names: list[str]) -> list[int]:
        return [len(self.program.variables[name].shape) for name in names]

    def _define(self, number: int, kind: dict[str, Any], name: str) -> list[str]:
        if kind["#"] == "0.t_vec":
            self.values[number] = [self._declare(f"{name}.{i}", item) for i, item in enumerate(kind["D"])]
        else:
            self.values[number] = [self._declare(name, kind)]
        return self.values[number]

    def _read_block(self, source: dict[str, Any], depth: int) -> Block:
        if depth > MOST_NESTING:
            raise Damaged("its blocks are nested too deeply")
        block = Block()
        for argument in source.get("args", ()):
            block.arguments += self._define(argument["#"], argument["TT"], f"argument.{-argument['#']}")
        for op in source["ops"]:
            kind = op["#"]
            operands = [self.values[operand["%"]] for operand in op.get("I", ())]
            flat = [name for operand in operands for name in operand]
            if kind == "p":
                self.program.parameters += self._define(op["O"]["%"], op["O"]["TT"], op["A"][3])
            elif kind in ("1.data", "1.feed"):
                self._read_input(op)
            elif kind == "0.combine":
                self.values[op["O"][0]["%"]] = flat
            elif kind in ("0.split", "0.slice"):
                first = _attributes(op).get("index", 0)
                self.values.update({result["%"]: [flat[i]] for i, result in enumerate(op["O"], first)})
            elif kind == "2.yield":
                block.results = flat
            elif kind not in ("1.fetch", "0.shadow_output"):
                block.operations.append(self._read_operation(op, operands, depth))
        return block

    def _read_input(self, op: dict[str, Any]) -> None:
        attributes, [result] = _attributes(op), op["O"]
        [name] = self._define(result["%"], result["TT"], str(attributes["name"]))
        if any(_attributes(op, "OA").get("persistable", ())):
            self.program.parameters.append(name)
        else:
            self.inputs.append((attributes.get("col", len(self.inputs)), name))

    def _read_operation(self, op: dict[str, Any], operands: list[list[str]], depth: int) -> Operation:
        full_name = op["#"].partition(".")[2]
        kind, results = full_name.removesuffix("_"), list[list[str]]()
        for result in op.get("O", ()):
            number = result["%"]
            results.append(self._define(number, result["TT"], self.fetched_as.get(number, f"{kind}.{number}")))
        changed = _OVERWRITTEN.get(full_name, 0) if kind != full_name and operands else None
        # A change of rank leaves the operand unusable, so then the result can keep a name of its own.
        if changed is not None and self._ranks(operands[changed]) == self._ranks(results[0]):
            results[0] = self.values[op["O"][0]["%"]] = operands[changed]
        signature = SIGNATURES.get(kind, _ANY_OPERANDS)
        first_inner = len(self.declared)
        operation = Operation(
            kind,
            _slots(signature.inputs, operands),
            _slots(signature.outputs, results),
            {signature.renamed.get(name, name): value for name, value in _attributes(op).items()},
            [self._read_block(block, depth + 1) for region in op.get("regions", ()) for block in region["blocks"]],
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
    op.outputs["Out"] += overwritten
    for block in op.blocks:
        block.results += overwritten
    if op.type == "while":
        op.inputs["X"] += overwritten
        op.blocks[0].arguments += overwritten


def _slots(names: tuple[str, ...], values: list[list[str]]) -> dict[str, list[str]]:
    """A last name with a star takes all remaining values. Other values without a name are known by their position."""
    if names and names[-1].startswith("*"):
        rest = [name for value in values[len(names) - 1 :] for name in value]
        return dict(zip(names[:-1], values, strict=False)) | {names[-1][1:]: rest}
    return {names[position] if position < len(names) else str(position): value for position, value in enumerate(values)}
