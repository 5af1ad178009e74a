"""Lowers blocks: gives each write of a variable a tensor of its own, and keeps the account of what is unsupported."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from ...errors import BUGS, ModelError, OperandError, internal_error, printable
from ...graph.dtypes import Array, DType
from ...graph.graph import TensorInfo, UsualSize
from ...ops.base import OpGraph
from ..builder import GraphBuilder, LostTensor, Unsupported, UnsupportedOperators
from .lods import variables_without_lod
from .node import LOWERINGS, PaddleNode, Tensors
from .program import Block, Operation, Program, Variable, element_type

_MAIN_OUTPUTS = ("Out", "out", "Output", "Y", "Result", "OutputBox")


class BlockReader:
    def __init__(self, label: str, variables: Mapping[str, Variable], parent: BlockReader | None = None) -> None:
        self.label, self.variables, self.parent = label, variables, parent
        self.builder: GraphBuilder = GraphBuilder(parent.builder.graph.dtypes if parent else None)
        self.unsupported: Counter[str] = parent.unsupported if parent else Counter()
        self.tensors: dict[str, str | Exception] = {}  # what each variable holds, or what reading it raises
        self.writes_left: Counter[str] = Counter()
        self.captured: list[str] = []

    def _held(self, variable: str) -> str | Exception | None:
        if variable not in self.tensors and self.parent and (outer := self.parent._held(variable)):
            self.tensors[variable] = outer
            if isinstance(outer, str) and (constant := self.parent.builder.known(outer)) is not None:
                self.builder.graph.constants[outer] = constant
            elif isinstance(outer, str):
                self.captured.append(outer)
        return self.tensors.get(variable)

    def resolve(self, variable: str) -> str:
        if (tensor := self._held(variable)) is None:
            raise ModelError(printable(f"{self.label} reads '{variable}', which nothing defines."))
        if isinstance(tensor, Exception):
            raise tensor
        return tensor

    def find(self, variable: str) -> str:
        return "" if isinstance(self._held(variable), Unsupported | None) else self.resolve(variable)

    def define(self, variable: str) -> str:
        """The main block's last write of a variable bears its name, so that it can be asked for as an output."""
        self.writes_left[variable] -= 1
        is_last = self.writes_left[variable] == 0
        name = self.tensors[variable] = self.builder.graph.unused_name(variable if is_last else variable + "@earlier")
        return name

    def enter(self, block: Block, dtypes: Sequence[DType]) -> BlockReader:
        inner, faults = BlockReader(self.label, self.variables, self), self.unsupported.total()
        for variable, dtype in zip([""] * (len(dtypes) - len(block.arguments)) + block.arguments, dtypes, strict=True):
            info = TensorInfo(inner.define(variable), dtype, None)
            inner.builder.graph.dtypes[info.name] = dtype
            inner.builder.graph.inputs.append(info)
        inner.lower(block.operations)
        if self.unsupported.total() > faults:
            raise LostTensor
        return inner

    def leave(self, outputs: Sequence[str]) -> OpGraph:
        graph = self.builder.graph
        graph.inputs += [TensorInfo(name, graph.dtypes[name], None) for name in self.captured]
        graph.outputs = [TensorInfo(name, graph.dtypes[name], None) for name in outputs]
        return graph

    def declared(self, variable: str, name: str) -> TensorInfo:
        """Paddle checks no sizes, and image models such as PP-OCRv2 are used at others than they declare."""
        if variable not in self.variables:
            return TensorInfo(name, self.builder.dtype(name), None)
        sizes = self.variables[variable].shape
        usual = [UsualSize(size) if len(sizes) > 3 and axis != 1 else size for axis, size in enumerate(sizes)]
        return TensorInfo(name, self.builder.dtype(name), tuple(None if size < 0 else size for size in usual))

    def lower(self, operations: Sequence[Operation]) -> None:
        for op in operations:
            written = [variable for slot in op.outputs.values() for variable in slot]
            main = next((slot for slot in _MAIN_OUTPUTS if op.outputs.get(slot)), "")
            name = self.builder.node_name = next(iter(op.outputs.get(main, written)), op.type)
            try:
                self._lower(op, main)
            except (Unsupported, LostTensor) as reason:
                if isinstance(reason, Unsupported):
                    self.unsupported[f"{op.type} {reason}".strip()] += 1
                self.tensors.update(dict.fromkeys(written, LostTensor()))
            except OperandError as cause:
                raise ModelError(printable(f"node '{name}' ({op.type}) is not valid: {cause}.")) from cause
            except BUGS as cause:
                raise internal_error(f"to read node '{name}' ({op.type})", cause) from cause

    def _lower(self, op: Operation, main: str) -> None:
        if op.type not in LOWERINGS:
            raise Unsupported
        g = self.builder
        first_new = len(g.graph.nodes)
        results = LOWERINGS[op.type](g, PaddleNode(op, self))
        results = results if isinstance(results, Mapping) else {main: results}
        g.name_results(self._written(op, results), first_new)

    def _written(self, op: Operation, results: Mapping[str, Tensors]) -> Iterator[tuple[str, str]]:
        """Defines the operator's variables, and pairs each result that is no constant with its name."""
        graph = self.builder.graph
        for slot, variables in op.outputs.items():
            if slot not in results:
                for variable in variables:
                    if self._held(variable) is None:
                        self.tensors[variable] = Unsupported(f"on the output {slot} of {op.type}")
                continue
            tensors = [tensors] if isinstance(tensors := results[slot], str) else tensors
            for variable, tensor in zip(variables, tensors, strict=bool(variables)):
                if tensor in graph.constants:
                    graph.add_constant(self.define(variable), graph.constants[tensor])
                else:
                    yield tensor, self.define(variable)


def lower_program(label: str, program: Program, parameters: Mapping[str, Array]) -> OpGraph:
    reader, main = BlockReader(label, program.variables), program.main
    graph = reader.builder.graph
    plain = variables_without_lod(program).intersection(main.results).difference(parameters)
    operations = main.operations + [Operation("forget_lod", {"X": [name]}, {"Out": [name]}) for name in sorted(plain)]
    reader.writes_left.update([*main.written, *plain])
    for variable in main.arguments:
        try:
            graph.dtypes[variable] = element_type(program.variables[variable].type)
        except (Unsupported, KeyError) as reason:
            reader.unsupported[f"an input {reason if isinstance(reason, Unsupported) else 'that is no tensor'}"] += 1
            reader.tensors[variable] = LostTensor()
        else:
            reader.tensors[variable] = variable
            graph.inputs.append(reader.declared(variable, variable))
    for variable, array in parameters.items():
        reader.tensors.setdefault(variable, graph.add_constant(variable, array))
    reader.lower(operations)
    for variable in dict.fromkeys(main.results):
        try:
            graph.outputs.append(reader.declared(variable, reader.resolve(variable)))
        except Unsupported as reason:
            reader.unsupported[f"fetch {reason}"] += 1
        except LostTensor:
            continue
    if reader.unsupported:
        raise UnsupportedOperators(label, reader.unsupported)
    return graph
