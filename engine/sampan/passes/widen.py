"""Makes a float16 or bfloat16 graph compute in float32.

Weights are widened once, and results are rounded only where the model asks for it: at its outputs and in casts.
A tensor's own name always stands for its declared type, and its float32 twin gets a new one.
"""

import numpy as np

from ..errors import OperandError
from ..graph.dtypes import COMPUTABLE, FLOAT16, FLOAT32, FLOAT64, Array, DType, is_half, widened
from ..graph.mapping import evict
from ..ops.base import Operator, OpGraph
from ..ops.elementwise.conversion import Convert, conversion
from ..ops.elementwise.maps import Cast, Elementwise
from ..ops.images.resize import Resize
from ..ops.movement.copies import Gather, Pad
from ..ops.products.tables import GatherHalves
from .half_weights import keep_half_weights
from .prune import prune


def widen_halves(graph: OpGraph, keeps_weights: bool = False) -> None:
    """With `keeps_weights`, those of products and tables keep their 16 bits."""
    if any(map(is_half, set(graph.dtypes.values()))):
        if keeps_weights:
            keep_half_weights(graph)
        _widen_graph(graph, {name for name, dtype in graph.dtypes.items() if is_half(dtype)}, {})


def _widen_graph(graph: OpGraph, halves: set[str], weights: dict[str, Array]) -> None:
    """`weights` has those that any graph of the model has widened."""
    for op in graph.nodes:
        for inner in op.subgraphs:
            _widen_graph(inner, halves, weights)
    _Widener(graph, halves, weights).rewrite()
    prune(graph)


class _Widener:
    def __init__(self, graph: OpGraph, halves: set[str], weights: dict[str, Array]) -> None:
        self.graph, self.halves, self.weights = graph, halves, weights
        self.twins: dict[str, str] = {}
        self.born_wide: set[str] = set()
        self.wanted_wide: set[str] = set()

    def rewrite(self) -> None:
        nodes, self.graph.nodes = self.graph.nodes, []
        for op in reversed(nodes):
            if self._needs_wide(op):
                self.wanted_wide.update(op.inputs)
        for op in nodes:
            if isinstance(op, Cast | Convert):
                self._cast(op)
            elif isinstance(op, GatherHalves) and (result := op.outputs[0]) in self.halves:
                self._append_widened(op, op.inputs, [result])
            elif not self._runs_wide(op) or not self._widen(op):
                self.graph.nodes.append(op)

    def _needs_wide(self, op: Operator) -> bool:
        """What only moves or resamples elements follows its readers."""
        if not op.widens_halves or not op.reads_elements or isinstance(op, Cast | Convert) or self._looks_up(op):
            return False
        follows = op.moves_elements or isinstance(op, Pad | Resize)
        return not follows or not self.wanted_wide.isdisjoint(op.outputs)

    def _looks_up(self, op: Operator) -> bool:
        """Of an embedding table, only the rows that are read get widened."""
        if not isinstance(op, Gather) or self.graph.dtypes[op.inputs[0]] != FLOAT16:
            return False
        return op.inputs[0] in self.graph.constants and op.inputs[1] not in self.graph.constants

    def _runs_wide(self, op: Operator) -> bool:
        if self.halves.isdisjoint(op.inputs) or not op.widens_halves:
            return False
        return self._needs_wide(op) or not self.born_wide.isdisjoint(op.inputs)

    def _widen(self, op: Operator) -> bool:
        dtypes = self.graph.dtypes
        try:
            results = op.output_dtypes(*[widened(dtypes[name]) if name else None for name in op.inputs])
        except OperandError:
            return False
        changed = {
            name: dtype for name, dtype in zip(op.outputs, results, strict=False) if name and dtype != dtypes[name]
        }
        if any(dtype != widened(dtypes[name]) for name, dtype in changed.items()):
            return False
        self._append_widened(op, tuple(map(self._wide, op.inputs)), list(changed))
        return True

    def _append_widened(self, op: Operator, inputs: tuple[str, ...], changed: list[str]) -> None:
        dtypes = self.graph.dtypes
        outputs = tuple(self._new_twin(name) if name in changed else name for name in op.outputs)
        self.graph.nodes.append(op.replaced(inputs=inputs, outputs=outputs))
        for name in changed:
            self._append(conversion(FLOAT32, dtypes[name]), op.name, self.twins[name], name)
        self.born_wide.update(changed)

    def _cast(self, op: Cast | Convert) -> None:
        [source], [result] = op.inputs, op.outputs
        if source in self.born_wide or (source in self.graph.constants and op.to == FLOAT32):
            source = self._wide(source)
        dtype: DType = self.graph.dtypes[source]
        native = isinstance(op, Convert) and {dtype, op.to} <= COMPUTABLE
        self._append(Cast(to=op.to) if native else op.replaced(), op.name, source, result)
        if result in self.halves and dtype in COMPUTABLE and dtype != FLOAT64:
            # Rounding within float32 joins a chain of functions, which two casts would cut.
            unrounded = source if dtype == FLOAT32 else self._new_twin(result)
            if unrounded != source:
                self._append(Cast(to=FLOAT32), op.name, source, unrounded)
            rounding = Elementwise(function="RoundToFloat16" if op.to == FLOAT16 else "RoundToBfloat16")
            self._append(rounding, op.name, unrounded, self._new_twin(result))
            self.born_wide.update([result] if result in self.wanted_wide else [])

    def _wide(self, name: str) -> str:
        if name in self.halves and name not in self.twins:
            constant = self.graph.constants.get(name)
            if isinstance(constant, np.ndarray):
                if name not in self.weights:
                    self.weights[name] = constant.astype(FLOAT32)
                self.graph.constants[self._new_twin(name)] = self.weights[name]
                evict(constant)
            else:
                self._append(conversion(self.graph.dtypes[name], FLOAT32), name, name, self._new_twin(name))
        return self.twins.get(name, name)

    def _new_twin(self, name: str) -> str:
        twin = self.twins[name] = self.graph.unused_name(name + ".float32")
        self.graph.dtypes[twin] = FLOAT32
        return twin

    def _append(self, op: Operator, name: str, source: str, result: str) -> None:
        op.name, op.inputs, op.outputs = name, (source,), (result,)
        self.graph.nodes.append(op)
