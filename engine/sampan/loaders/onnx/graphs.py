"""Reads ONNX graphs: scopes, the order of nodes, and the account of what is unsupported."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterator
from functools import cache

from ...errors import OPERAND_FAULTS, ModelError, printable
from ...graph.dtypes import Array
from ...graph.graph import TensorInfo
from ...ops.base import OpGraph
from ..builder import GraphBuilder, Unsupported, UnsupportedOperators
from ..files import ModelFile
from ..protobuf import Message
from .data import read_attribute, read_info, read_shape, read_sparse_tensor, read_tensor
from .node import LOWERINGS, OnnxNode
from .tensors import constant_of

OLDEST_OPSET = 7
LEGACY_ATTRIBUTES = {"broadcast", "consumed_inputs", "is_test", "paddings", "height_scale", "output_sequence"}
MOST_NESTING = 32


class ModelReader:
    """What all graphs of one model share."""

    def __init__(self, file: ModelFile, opsets: dict[str, int]) -> None:
        self.label, self.opsets = file.label, opsets
        self.beside = cache(file.beside)
        self.unsupported: Counter[str] = Counter()

    def raise_if_unsupported(self, graph: OpGraph) -> None:
        if self.unsupported:
            error = UnsupportedOperators(self.label, self.unsupported)
            error.inputs, error.outputs = graph.inputs, graph.outputs
            raise error


class _Lost(Exception):
    """A tensor comes from an unsupported node, so nothing is known about it."""


class GraphReader:
    def __init__(self, model: ModelReader, parent: GraphReader | None = None) -> None:
        self.model, self.parent = model, parent
        self.builder: GraphBuilder = GraphBuilder(parent.builder.graph.dtypes if parent else None)
        self.depth: int = parent.depth + 1 if parent else 0
        self.names: dict[str, str | None] = {"": ""}  # the file's names to ours; None for lost tensors
        self.captured: list[str] = []

    def read(self, message: Message) -> OpGraph:
        if self.depth > MOST_NESTING:
            raise ModelError(f"{self.model.label} nests graphs more than {MOST_NESTING} deep.")
        graph = self.builder.graph
        self._read_initializers(message)
        for info in message.messages(11):
            if info.text(1) not in self.names:
                self._read_input(info)
        for node in self._in_running_order(message.messages(1)):
            self._read_node(node)
        for info in message.messages(12):
            try:
                name = self._resolve(info.text(1), "an output")
            except _Lost:
                continue
            graph.outputs.append(TensorInfo(name, graph.dtypes[name], read_shape(info.message(2).message(1))))
        graph.inputs += [TensorInfo(name, graph.dtypes[name], None) for name in self.captured]
        return graph

    def _define(self, name: str) -> str:
        """The main graph keeps its names; those of subgraphs are made unique."""
        if name in self.names:
            raise ModelError(printable(f"{self.model.label} defines the tensor '{name}' twice."))
        own = self.names[name] = self.builder.graph.unused_name(f"{name}@{self.depth}" if self.parent else name)
        return own

    def _define_constant(self, name: str, array: Array) -> None:
        self.builder.graph.add_constant(self._define(name), array)

    def _read_initializers(self, message: Message) -> None:
        dense = [(tensor.text(8), tensor, read_tensor) for tensor in message.messages(5)]
        sparse = [(tensor.message(1).text(8), tensor, read_sparse_tensor) for tensor in message.messages(15)]
        for name, tensor, read in dense + sparse:
            try:
                self._define_constant(name, read(tensor, self.model.beside))
            except Unsupported as reason:
                self._lose(f"a constant {reason}", [name])
            except OPERAND_FAULTS as cause:
                raise ModelError(printable(f"The tensor '{name}' is damaged: {cause}.")) from cause

    def _read_input(self, message: Message) -> None:
        try:
            info = read_info(message)
        except Unsupported as reason:
            self._lose(f"an input {reason}", [message.text(1)])
            return
        info = info._replace(name=self._define(info.name))
        self.builder.graph.dtypes[info.name] = info.dtype
        self.builder.graph.inputs.append(info)

    def _lose(self, description: str | None, names: list[str]) -> None:
        if description:
            self.model.unsupported[description] += 1
        self.names.update({name: None for name in names if name})

    def _resolve(self, name: str, reader: str) -> str:
        if name not in self.names and self.parent:
            outer = self.names[name] = self.parent._resolve(name, reader)
            if outer in self.parent.builder.graph.constants:
                self.builder.graph.constants[outer] = self.parent.builder.graph.constants[outer]
            else:
                self.captured.append(outer)
        if name not in self.names:
            raise ModelError(printable(f"In {self.model.label}, {reader} is '{name}', which nothing defines."))
        if (own := self.names[name]) is None:
            raise _Lost
        return own

    def _read_subgraph(self, message: Message) -> tuple[OpGraph, list[str]]:
        reader, faults = GraphReader(self.model, self), self.model.unsupported.total()
        graph = reader.read(message)
        if self.model.unsupported.total() > faults or len(graph.outputs) < len(message.chunks(12)):
            raise _Lost
        return graph, reader.captured

    def _read_node(self, message: Message) -> None:
        kind, outputs, builder = message.text(4), message.texts(2), self.builder
        domain = "" if message.text(7) == "ai.onnx" else message.text(7)
        title, opset = f"{domain}.{kind}".lstrip("."), self.model.opsets.get(domain, 1)
        name = builder.node_name = message.text(3) or next(filter(None, outputs), kind)
        lowering, first_new = LOWERINGS.get((domain, kind)), len(builder.graph.nodes)
        try:
            attributes = {a.text(1): read_attribute(a, self.model.beside) for a in message.messages(5)}
            if not domain and opset < OLDEST_OPSET and not LEGACY_ATTRIBUTES.isdisjoint(attributes):
                raise Unsupported(f"in its form of opset {opset} (convert the model to opset {OLDEST_OPSET} or later)")
            if title == "Constant":
                self._define_constant(outputs[0], constant_of(attributes))
                return
            if lowering is None:
                raise Unsupported
            inputs = [self._resolve(operand, f"an input of node '{name}'") for operand in message.texts(1)]
            results = lowering(builder, OnnxNode(kind, opset, inputs, outputs, attributes, self._read_subgraph))
            results = [results] if isinstance(results, str) else results
            if any(outputs[len(results) :]):
                raise Unsupported(f"with {len(outputs)} outputs")
            for output, result in zip(outputs, results, strict=False):
                if output:
                    builder.name_result(result, self._define(output), first_new)
        except Unsupported as reason:
            self._lose(f"{title} {reason}".strip(), outputs)
        except _Lost:
            self._lose(None, outputs)
        except (*OPERAND_FAULTS, AttributeError) as cause:
            detail = "an input or output is missing" if isinstance(cause, IndexError | KeyError) else cause
            raise ModelError(printable(f"node '{name}' ({title}) is not valid: {detail}.")) from cause

    def _in_running_order(self, nodes: list[Message]) -> Iterator[Message]:
        """The file's order, except that a node waits for its inputs: not every tool sorts them."""
        written = {name for node in nodes for name in node.texts(2) if name}
        waiting: dict[str, list[int]] = {}
        missing = []
        for position, node in enumerate(nodes):
            needed = written.intersection(_reads(node, self.depth))
            missing.append(len(needed))
            for name in needed:
                waiting.setdefault(name, []).append(position)
        ready = [position for position, count in enumerate(missing) if count == 0]
        while ready:
            node = nodes[heapq.heappop(ready)]
            yield node
            for position in [position for name in node.texts(2) for position in waiting.pop(name, ())]:
                missing[position] -= 1
                if missing[position] == 0:
                    heapq.heappush(ready, position)
        if waiting:
            raise ModelError(printable(f"{self.model.label} has a cycle: '{min(waiting)}' is never computed."))


def _reads(node: Message, depth: int) -> list[str]:
    """The tensors that a node reads, also from within its subgraphs."""
    names = node.texts(1)
    if depth <= MOST_NESTING and node.text(4) in ("If", "Loop", "Scan", "SequenceMap"):
        for graph in [attribute.message(6) for attribute in node.messages(5)]:
            nodes = graph.messages(1)
            own = {name for inner in nodes for name in inner.texts(2)}
            own.update([info.text(1) for info in graph.messages(11)], [tensor.text(8) for tensor in graph.messages(5)])
            used = [name for inner in nodes for name in _reads(inner, depth + 1)]
            names += [name for name in used + [info.text(1) for info in graph.messages(12)] if name not in own]
    return names
