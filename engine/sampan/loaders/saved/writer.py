"""Turns a prepared graph into the parts of a file."""

import json
import math
from collections.abc import Mapping
from types import UnionType
from typing import Any

import numpy as np

from ...graph.dtypes import STRING, Array, dtype_name
from ...graph.fields import FieldType, HasFields
from ...graph.graph import Graph, TensorInfo, UsualSize
from ...graph.value import Packed
from ...ops.base import Operator, OpGraph
from ...ops.products.formats import Multiplier
from ...ops.steps import WeightSteps
from .container import ALIGNMENT, container_parts
from .panels import stored_panels


def saved_parts(graph: OpGraph, notes: Mapping[str, Any], steps: WeightSteps) -> list[Any]:
    """The buffers that make the file. `notes` join the graph at the top of the JSON."""
    writer = _Writer(steps)
    document = {**notes, "metadata": graph.metadata, "provenance": graph.provenance, "graph": writer.graph(graph)}
    text = json.dumps(document | {"arrays": writer.arrays}, separators=(",", ":"))
    return container_parts(text.encode(), writer.weights)


def _float(number: float) -> float | str:
    """JSON has no numbers for infinities and NaN."""
    return float(number) if math.isfinite(number) else str(float(number))


def _info(info: TensorInfo) -> dict[str, Any]:
    shape = info.shape and [{"usual": int(size)} if isinstance(size, UsualSize) else size for size in info.shape]
    return {"name": info.name, "dtype": dtype_name(info.dtype), "shape": shape}


class _Writer:
    def __init__(self, steps: WeightSteps) -> None:
        self._steps = steps
        self.arrays: list[dict[str, Any]] = []
        self.weights: list[Any] = []
        self._size = 0
        self._numbers: dict[int, int] = {}  # of the arrays that are stored, by their ids

    def graph(self, graph: OpGraph) -> dict[str, Any]:
        packers = {op.inputs[1]: op for op in graph.nodes if op.packs}
        return {
            "inputs": list(map(_info, graph.inputs)),
            "outputs": list(map(_info, graph.outputs)),
            "constants": {name: self._array(constant, packers.get(name)) for name, constant in graph.constants.items()},
            "nodes": [
                self._instance(op) | {"name": op.name, "inputs": op.inputs, "outputs": op.outputs} for op in graph.nodes
            ],
        }

    def _instance(self, instance: HasFields) -> dict[str, Any]:
        fields = instance.saved_fields().items()
        return {"type": instance.saved_name} | {name: self._value(own, getattr(instance, name)) for name, own in fields}

    def _value(self, field: FieldType, value: Any) -> Any:
        if isinstance(value, HasFields):
            return self._instance(value)
        if field.base is UnionType:
            return self._value(next(part for part in field.parts if part.holds(value)), value)
        if field.base is tuple:
            return list(map(self._value, field.items(len(value)), value))
        if field.base is dict:
            return {name: self._attribute(item) for name, item in value.items()}
        ways: Any = {float: _float, np.dtype: dtype_name, np.ndarray: self._array, Graph: self.graph}
        return None if value is None else ways.get(field.base, field.base)(value)

    def _attribute(self, value: Any) -> Any:
        """A custom operator's attributes have no declared kinds, so floats and arrays say what they are."""
        if isinstance(value, tuple):
            return list(map(self._attribute, value))
        if isinstance(value, np.ndarray):
            return {"array": self._array(value)}
        return {"float": _float(value)} if isinstance(value, float) else value

    def _array(self, array: Array | Packed, packer: Operator | None = None) -> int:
        if id(array) not in self._numbers:
            entry: dict[str, Any] = {"dtype": dtype_name(array.dtype), "shape": array.shape}
            if isinstance(array, Packed):
                assert isinstance(packer, Multiplier)
                panels = stored_panels(packer, array, self._steps)
                entry["format"] = packer.weight_format.stored
                entry["panels"] = [{"shape": part.shape, "offset": self._place(part)} for part in panels]
            elif array.dtype == STRING:
                entry["strings"] = array.ravel().tolist()
            else:
                entry["offset"] = self._place(array)
            self._numbers[id(array)] = len(self.arrays)
            self.arrays.append(entry)
        return self._numbers[id(array)]

    def _place(self, array: Array) -> int:
        offset, padding = self._size, bytes(-array.nbytes % ALIGNMENT)
        self.weights += [np.ascontiguousarray(array).reshape(-1).view(np.uint8).data, padding]
        self._size += array.nbytes + len(padding)
        return offset
