"""Lowers blocks: gives each write of a variable a tensor of its own, and keeps the account of what is unsupported."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from ...errors import OPERAND_FAULTS, ModelError, printable
from ...graph.dtypes import Array
from ...graph.graph import TensorInfo
from ...ops.base import OpGraph
from ..builder import GraphBuilder, Unsupported, UnsupportedOperators
from .node import LOWERINGS, PaddleNode
from .program import Operation, Program, Variable, element_type

_MAIN_OUTPUTS = ("Out", "Output", "Y", "Result", "OutputBox")


class _Lost(Exception):
    """A tensor comes from an unsupported operator, so nothing is known about it."""


class BlockReader:
    def __init__(self, label: str, variables: Mapping[str, Variable]) -> None:
        self.label, self.variables = label, variables
        self.builder = GraphBuilder()
        self.unsupported: Counter[str] = Counter()
        self.tensors: dict[str, str | Exception] = {}  # what each variable holds, or what reading it raises
        self.writes_left: Counter[str] = Counter()

    def resolve(self, variable: str) -> str:
        if variable not in self.tensors:
            raise ModelError(printable(f"{self.label} reads '{variable}', which nothing defines."))
        if isinstance(tensor := self.tensors[variable], Exception):
            raise tensor
        return tensor

    def define(self, variable: str) -> str:
        """The last write of a variable bears its name, so that it can be asked for as an output."""
        self.writes_left[variable] -= 1
        left = self.writes_left[variable]
        name = self.tensors[variable] = self.builder.graph.unused_name(f"{variable}@{left}" if left > 0 else variable)
        return name

    def declared(self, variable: str, name: str) -> TensorInfo:
        known = self.variables.get(variable)
        shape = known and tuple(None if size < 0 else size for size in known.shape)
        return TensorInfo(name, self.builder.dtype(name), shape)

    def lower(self, operations: Sequence[Operation]) -> None:
        for op in operations:
            written = [variable for slot in op.outputs.values() for variable in slot]
            main = next((slot for slot in _MAIN_OUTPUTS if op.outputs.get(slot)), "")
            name = self.builder.node_name = next(iter(op.outputs.get(main, written)), op.type)
            try:
                self._lower(op, main)
            except (Unsupported, _Lost) as reason:
                if isinstance(reason, Unsupported):
                    self.unsupported[f"{op.type} {reason}".strip()] += 1
                self.tensors.update(dict.fromkeys(written, _Lost()))
            except OPERAND_FAULTS as cause:
                detail = "an operand or attribute is missing" if isinstance(cause, LookupError) else cause
                raise ModelError(printable(f"node '{name}' ({op.type}) is not valid: {detail}.")) from cause

    def _lower(self, op: Operation, main: str) -> None:
        if op.type not in LOWERINGS:
            raise Unsupported
        g = self.builder
        first_new = len(g.graph.nodes)
        results = LOWERINGS[op.type](g, PaddleNode(op, self))
        results = results if isinstance(results, Mapping) else {main: results}
        renamed: dict[str, str] = {}
        for slot, variables in op.outputs.items():
            if slot not in results:
                for variable in variables:
                    self.tensors.setdefault(variable, Unsupported(f"on the output {slot} of {op.type}"))
                continue
            tensors = [tensors] if isinstance(tensors := results[slot], str) else tensors
            for variable, tensor in zip(variables, tensors, strict=bool(variables)):
                tensor, name = renamed.get(tensor, tensor), self.define(variable)
                if tensor in g.graph.constants:
                    g.graph.add_constant(name, g.graph.constants[tensor])
                else:
                    g.name_result(tensor, name, first_new)
                    renamed[tensor] = name


def lower_program(label: str, program: Program, parameters: Mapping[str, Array]) -> OpGraph:
    reader, main = BlockReader(label, program.variables), program.main
    graph = reader.builder.graph
    reader.writes_left.update(variable for op in main.operations for slot in op.outputs.values() for variable in slot)
    for variable in main.arguments:
        try:
            graph.dtypes[variable] = element_type(program.variables[variable].type)
        except (Unsupported, KeyError) as reason:
            reader.unsupported[f"an input {reason if isinstance(reason, Unsupported) else 'that is no tensor'}"] += 1
            reader.tensors[variable] = _Lost()
        else:
            reader.tensors[variable] = variable
            graph.inputs.append(reader.declared(variable, variable))
    for variable, array in parameters.items():
        reader.tensors.setdefault(variable, graph.add_constant(variable, array))
    reader.lower(main.operations)
    for variable in dict.fromkeys(main.results):
        try:
            graph.outputs.append(reader.declared(variable, reader.resolve(variable)))
        except Unsupported as reason:
            reader.unsupported[f"fetch {reason}"] += 1
        except _Lost:
            continue
    if reader.unsupported:
        raise UnsupportedOperators(label, reader.unsupported)
    return graph
