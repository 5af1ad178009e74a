"""Builds the graph of a saved file. Its checksums prove nothing about its maker, so all of it is checked."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...errors import ModelError, OperandError, printable
from ...graph.dtypes import Array, DType, dtype_name
from ...graph.graph import Graph
from ...graph.value import Packed
from ...ops.base import Operator, OpGraph
from ...ops.host.custom import Rules, custom_operator
from ..documents import at, parse, refusal, typed
from ..files import ModelFile
from . import values
from .checks import check_operator
from .container import Container, open_container
from .panels import checked_forms
from .schema import ENTRIES, OPERATORS
from .values import integer, texts

_PROVENANCE = dict.fromkeys(("producer_name", "domain", "description", "graph_name", "graph_description"), str)


class SavedModel(NamedTuple):
    container: Container
    graph: OpGraph
    optimized: bool
    precision: str
    unused_inputs: tuple[str, ...]
    choices: list[Any]


def read_saved(file: ModelFile, rules: Mapping[str, Rules]) -> SavedModel:
    """`rules` are those of the custom operators that the file may name."""
    container = open_container(file)
    reader = _Reader(container, rules)
    try:
        return reader.model(parse(container.graph))
    except OperandError as cause:
        raise ModelError(printable(f"{file.label} has a damaged graph{reader.place}: {cause}.")) from cause


class _Reader:
    def __init__(self, container: Container, rules: Mapping[str, Rules]) -> None:
        self.container, self.rules = container, rules
        self.place = ""  # for messages
        self._arrays: list[Any] = []
        self._views: dict[int, Array] = {}
        self._packed: dict[int, Packed] = {}
        self._dtypes: dict[str, DType] = {}  # all graphs share their names, since the planner inlines branches
        self._constants: dict[str, Array | Packed] = {}
        self._depth = 0

    def model(self, document: Any) -> SavedModel:
        self._arrays = typed(at(document, "arrays"), list)
        graph = self._graph(at(document, "graph"))
        self.place = ""
        graph.metadata = {key: typed(text, str) for key, text in typed(at(document, "metadata"), dict).items()}
        kinds = _PROVENANCE | {"version": int}
        graph.provenance = {
            key: typed(value, at(kinds, key)) for key, value in typed(at(document, "provenance"), dict).items()
        }
        return SavedModel(
            self.container,
            graph,
            typed(at(document, "optimized"), bool),
            self._value("fp32|bf16", at(document, "precision")),
            texts(at(document, "unused_inputs")),
            typed(at(document, "choices"), list),
        )

    def _graph(self, stored: Any) -> OpGraph:
        if self._depth > values.MOST_NESTING:
            raise OperandError("its graphs nest too deeply")
        self._depth += 1
        graph: OpGraph = Graph(dtypes=self._dtypes)
        known: set[str] = set()
        graph.inputs = list(map(values.tensor_info, typed(at(stored, "inputs"), list)))
        for info in graph.inputs:
            self._define(info.name, info.dtype, known, not isinstance(self._constants.get(info.name), Packed))
        panels = {}
        for name, number in typed(at(stored, "constants"), dict).items():
            entry = typed(at(self._arrays, integer(number, "count")), dict)
            if "panels" in entry:
                panels[name] = values.panels_of(entry, self.container.weights)
                blank = Packed(values.shape_of(entry), values.dtype_named(at(entry, "dtype")), {})
                graph.constants[name] = self._packed.setdefault(number, blank)
            else:
                graph.constants[name] = self._array(number)
            constant, earlier = graph.constants[name], self._constants.get(name)
            alike = type(constant) is type(earlier) is np.ndarray and constant.shape == earlier.shape
            self._define(name, constant.dtype, known, alike)
        self._constants.update(graph.constants)
        for node in typed(at(stored, "nodes"), list):
            graph.nodes.append(self._node(node, graph, known, panels))
        graph.outputs = list(map(values.tensor_info, typed(at(stored, "outputs"), list)))
        for info in graph.outputs:
            if info.name not in known or info.name in panels or info.dtype != self._dtypes[info.name]:
                raise OperandError(f"the graph has no {dtype_name(info.dtype)} tensor '{info.name}' to return")
        self._depth -= 1
        return graph

    def _define(self, name: str, dtype: DType, known: set[str], shared: bool = False) -> None:
        """A subgraph names the outer tensors and constants that it uses again, so these are `shared`."""
        taken = name in self._dtypes and (not shared or self._dtypes[name] != dtype)
        if not name or name in known or taken:
            raise OperandError(f"the tensor '{name}' is defined twice")
        self._dtypes[name] = dtype
        known.add(name)

    def _node(self, stored: Any, graph: OpGraph, known: set[str], panels: Mapping[str, list[Array]]) -> Operator:
        kind, name = typed(at(stored, "type"), str), typed(at(stored, "name"), str)
        if kind not in OPERATORS:
            raise ModelError(
                printable(f"{self.container.label} has the operator {kind!r:.60}, which this sampan does not know.")
            )
        self.place = place = f" at node '{name}' ({kind})"
        op: Operator = self._record(stored, extra_keys=3)
        self.place = place
        op.name, op.inputs, op.outputs = name, texts(at(stored, "inputs")), texts(at(stored, "outputs"))
        for position, operand in enumerate(op.inputs):
            if (operand and operand not in known) or (operand in panels and not (position == 1 and op.packs)):
                raise OperandError(f"it cannot read '{operand}'")
        for output, dtype in zip(op.outputs, check_operator(kind, op, graph), strict=False):
            if output:
                self._define(output, dtype, known)
        if op.packs and isinstance(packed := graph.constants.get(op.inputs[1]), Packed):
            forms = checked_forms(op, packed.shape, packed.dtype, panels[op.inputs[1]])
            if packed.forms and forms.keys() != packed.forms.keys():
                raise OperandError("it shares its weights with an operator that packs them otherwise")
            packed.forms = forms
        return op

    def _record(self, stored: Any, extra_keys: int = 0) -> Any:
        entry = ENTRIES[at(stored, "type")]
        fields = {field: self._value(kind, at(stored, field)) for field, kind in entry.fields.items()}
        if len(stored) > 1 + len(fields) + extra_keys:
            raise OperandError(f"a {stored['type']} has no other fields than {', '.join(['type', *fields])}")
        if at(stored, "type") != "Custom":
            return entry.implementation()(**fields)
        if fields["title"] not in self.rules:
            raise ModelError(
                printable(
                    f"{self.container.label} has the custom operator '{fields['title']}'. A saved model holds no code, "
                    "so call sampan.register_operator before loading it."
                )
            )
        return custom_operator(self.rules[fields["title"]], **fields)

    def _value(self, kind: str, stored: Any) -> Any:
        if kind in ("int", "count", "rank"):
            return integer(stored, kind)
        if kind == "float":
            return values.real(stored)
        if kind == "bool":
            return typed(stored, bool)
        if kind[-1] == "?":
            return None if stored is None else self._value(kind[:-1], stored)
        if kind[0] == "[":
            return tuple([self._value(kind[1:-1], item) for item in typed(stored, list)])
        if kind[0] == "(":
            if len(typed(stored, list)) != len(kinds := kind[1:-1].split()):
                raise refusal(stored, f"a list of {len(kinds)}")
            return tuple(map(self._value, kinds, stored))
        if kind[0] == "<":
            if at(stored, "type") not in kind[1:-1].split("|"):
                raise refusal(at(stored, "type"), kind[1:-1].replace("|", " or "))
            return self._record(stored)
        if "|" in kind and stored not in kind.split("|"):
            raise refusal(stored, " or ".join(filter(None, kind.split("|"))))
        if kind == "dtype":
            return values.dtype_named(stored)
        if kind == "array":
            return self._array(stored)
        if kind == "graph":
            return self._graph(stored)
        if kind == "attributes":
            return {name: self._attribute(item) for name, item in typed(stored, dict).items()}
        return integer(stored, "int") if kind == "label" and type(stored) is int else typed(stored, str)

    def _array(self, number: Any) -> Array:
        if integer(number, "count") not in self._views:
            self._views[number] = values.array_of(at(self._arrays, number), self.container.weights)
        return self._views[number]

    def _attribute(self, stored: Any) -> Any:
        if type(stored) is list:
            return tuple(map(self._attribute, stored))
        if type(stored) is not dict:
            return self._value("label", stored)
        return self._value("array", at(stored, "array")) if "array" in stored else values.real(at(stored, "float"))
