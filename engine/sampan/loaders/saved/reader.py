"""Builds the graph of a saved file. Its checksums prove nothing about its maker, so all of it is checked."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ...errors import ModelError, OperandError, printable
from ...graph.dtypes import PRECISIONS, Array, DType, dtype_name
from ...graph.fields import FieldType, HasFields
from ...graph.graph import Graph
from ...graph.value import Packed
from ...ops.base import Operator, OpGraph, require
from ...ops.catalog import saved_class
from ...ops.host.custom import Custom, Rules
from ...ops.products.formats import Multiplier
from ..documents import at, parse, refusal, typed
from ..files import ModelFile
from . import values
from .container import Container, open_container
from .panels import checked_forms, stored_format
from .values import integer, texts

T = TypeVar("T", bound=HasFields)

_PLAIN = (int, str, bool)  # JSON has these as they are
_NODE_KEYS = ("type", "name", "inputs", "outputs")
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
    reader = _GraphReader(container, rules)
    try:
        return reader.model(parse(container.graph))
    except OperandError as cause:
        raise ModelError(printable(f"{file.label} has a damaged graph{reader.place}: {cause}.")) from cause


class _GraphReader:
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
        if (precision := at(document, "precision")) not in PRECISIONS:
            raise refusal(precision, " or ".join(PRECISIONS))
        return SavedModel(
            self.container,
            graph,
            typed(at(document, "optimized"), bool),
            precision,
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
                weight_format = stored_format(entry)
                panels[name] = values.panels_of(entry, self.container.weights, weight_format.dtype)
                blank = Packed(values.shape_of(entry), values.dtype_named(at(entry, "dtype")), {}, weight_format)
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
        cls = saved_class(kind)
        if cls is None or not issubclass(cls, Operator):
            raise ModelError(
                printable(f"{self.container.label} has the operator {kind!r:.60}, which this sampan does not know.")
            )
        self.place = place = f" at node '{name}' ({kind})"
        op = self._instance(cls, {key: value for key, value in stored.items() if key not in _NODE_KEYS})
        self.place = place
        op.name, op.inputs, op.outputs = name, texts(at(stored, "inputs")), texts(at(stored, "outputs"))
        for position, operand in enumerate(op.inputs):
            if (operand and operand not in known) or (operand in panels and not (position == 1 and op.packs)):
                raise OperandError(f"it cannot read '{operand}'")
        for output, dtype in zip(op.outputs, _checked_outputs(op, graph), strict=False):
            if output:
                self._define(output, dtype, known)
        if isinstance(op, Multiplier) and isinstance(packed := graph.constants.get(op.inputs[1]), Packed):
            op.weight_format = packed.format
            forms = checked_forms(op, packed.shape, packed.dtype, panels[op.inputs[1]])
            if packed.forms and forms.keys() != packed.forms.keys():
                raise OperandError("it shares its weights with an operator that packs them otherwise")
            packed.forms = forms
        return op

    def _instance(self, cls: type[T], stored: dict[str, Any]) -> T:
        """A field that the file lacks takes its default. The class checks the values."""
        declared, fields = cls.saved_fields(), {}
        for name, value in cls.upgrade(stored, self.container.version).items():
            if name not in declared:
                raise OperandError(f"a {cls.saved_name} has no field {name!r:.60} in this sampan")
            fields[name] = self._value(declared[name], value)
        if len(fields) < len(declared) and (missing := cls.required_fields() & declared.keys() - fields.keys()):
            raise OperandError(f"it lacks '{min(missing)}'")
        if cls is Custom:
            fields["rules"] = self._custom_rules(typed(fields["title"], str))
        return cls(**fields)

    def _custom_rules(self, title: str) -> Rules:
        if title not in self.rules:
            raise ModelError(
                printable(
                    f"{self.container.label} has the custom operator '{title}'. A saved model holds no code, "
                    "so call sampan.register_operator before loading it."
                )
            )
        return self.rules[title]

    def _value(self, field: FieldType, stored: Any) -> Any:
        base = field.base
        if base in _PLAIN or stored is None:
            return stored
        if base is float:
            return values.real(stored)
        if base is tuple:
            if len(items := field.items(len(typed(stored, list)))) != len(stored):
                raise refusal(stored, f"a list of {len(items)}")
            return tuple(map(self._value, items, stored))
        if base is np.dtype:
            return values.dtype_named(stored)
        if base is np.ndarray:
            return self._array(stored)
        if base is Graph:
            return self._graph(stored)
        if base is dict:
            return {name: self._attribute(item) for name, item in typed(stored, dict).items()}
        options = field.parts or [field]
        if not issubclass(options[0].base, HasFields):
            return self._value(options[0], stored)  # the others are None, or as plain as this one
        cls = saved_class(typed(at(stored, "type"), str))
        if cls is None or not issubclass(cls, tuple(option.base for option in options)):
            raise refusal(stored["type"], str(field))
        return self._instance(cls, {key: value for key, value in stored.items() if key != "type"})

    def _array(self, number: Any) -> Array:
        if integer(number, "count") not in self._views:
            self._views[number] = values.array_of(at(self._arrays, number), self.container.weights)
        return self._views[number]

    def _attribute(self, stored: Any) -> Any:
        if type(stored) is list:
            return tuple(map(self._attribute, stored))
        if type(stored) is not dict:
            return integer(stored, "int") if type(stored) is int else typed(stored, str)
        return self._array(stored["array"]) if "array" in stored else values.real(at(stored, "float"))


def _checked_outputs(op: Operator, graph: OpGraph) -> list[DType]:
    """Their dtypes. Shapes are checked by the operators themselves, at each run."""
    dtypes = [graph.dtypes[name] if name else None for name in op.inputs]
    op.check_operands(dtypes)
    results = op.output_dtypes(*dtypes)
    if not 1 <= len(op.outputs) <= len(results):
        raise OperandError(f"it cannot have {len(op.outputs)} outputs")
    require(op.takes_containers or not any(dtype.names for dtype in results), "it gives tensors, not containers")
    require(op.runs_on(dtypes), "it cannot run on operands of these types")
    op.check_saved(graph)
    return results
