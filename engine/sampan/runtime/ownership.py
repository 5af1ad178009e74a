"""Copies what a graph still reads from mapped files into memory, so that nothing done to the files can reach it."""

from typing import Any

import numpy as np

from .. import native
from ..graph.dtypes import Array
from ..graph.mapping import evict_file, mapping_of
from ..graph.value import Packed, Value
from ..ops.base import Operator, OpGraph
from ..ops.steps import WeightSteps

PIECE_BYTES = 4 << 20  # this much of an array is resident twice at a time


def own_weights(graph: OpGraph, steps: WeightSteps) -> None:
    _Copier(steps).visit(graph)


class _Copier:
    def __init__(self, steps: WeightSteps) -> None:
        self._steps = steps
        self._copies: dict[Any, Array] = {}  # branches and tied layers go on sharing their constants

    def visit(self, graph: OpGraph) -> None:
        graph.constants.update(self._owned(graph.constants))
        for op in graph.nodes:
            self._owned(op)
            for inner in op.subgraphs:
                self.visit(inner)

    def _owned(self, value: Any) -> Any:
        """Packed weights and operators are changed in place."""
        if isinstance(value, np.ndarray):
            return value if mapping_of(value) is None else self._copy(value)
        if isinstance(value, Packed):
            mapped = {key: form.memory for key, form in value.forms.items() if mapping_of(form.memory) is not None}
            value.forms.update({key: Value.of(self._copy(panels)) for key, panels in mapped.items()})
        elif isinstance(value, Operator):
            vars(value).update(self._owned(vars(value)))
        elif type(value) is dict:
            return {key: self._owned(item) for key, item in value.items()}
        elif type(value) in (tuple, list):
            return type(value)(map(self._owned, value))
        return value

    def _copy(self, array: Array) -> Array:
        key = native.address_of(array), array.dtype, array.shape, array.strides
        if key not in self._copies:
            copy = self._copies[key] = self._steps.new(Value(array.shape, array.dtype)).memory.reshape(array.shape)
            source, target = (each.reshape(-1).view(np.uint8) for each in (np.ascontiguousarray(array), copy))
            for start in range(0, len(source), PIECE_BYTES):
                piece = slice(start, start + PIECE_BYTES)
                target[piece] = source[piece]
                evict_file(array)
            copy.flags.writeable = False
        return self._copies[key]
