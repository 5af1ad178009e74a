"""Builds a graph one operator at a time, and checks names and dtypes as it goes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import ModelError, OperandError, printable
from ..graph.dtypes import INT64, Array, DType, dtype_name, is_container, widened
from ..graph.graph import Graph, TensorInfo
from ..graph.shapes import show
from ..ops.base import Operator, OpGraph
from ..ops.elementwise.conversion import conversion
from ..ops.elementwise.maps import Elementwise
from ..ops.host.containers import Forward
from ..ops.movement.views import Identity


class Unsupported(Exception):
    """A valid node that sampan cannot run. The message, if any, says what about it."""


class LostTensor(Exception):
    """A tensor comes from an unsupported operator, so nothing is known about it."""


class UnsupportedOperators(ModelError):
    def __init__(self, label: str, counts: Mapping[str, int]) -> None:
        self.label, self.counts = label, dict(sorted(counts.items()))
        self.inputs: list[TensorInfo] = []  # as far as they could be read
        self.outputs: list[TensorInfo] = []
        listed = ", ".join(f"{kind} ({count}x)" if count > 1 else kind for kind, count in self.counts.items())
        super().__init__(printable(f"{label} has unsupported operators: {listed}."))

    def __reduce__(self) -> tuple[Any, ...]:
        return UnsupportedOperators, (self.label, self.counts)


def array_of(value: Any, dtype: DType | None, shape: Sequence[int] | None = None) -> Array:
    """From what a file holds, so that NumPy's refusal is the file's fault."""
    try:
        return np.array(value, dtype) if shape is None else np.array(value, dtype).reshape(shape)
    except (ValueError, TypeError, OverflowError):
        wanted = f"{'a tensor' if dtype is None else dtype_name(dtype)}{'' if shape is None else ' ' + show(shape)}"
        raise OperandError(f"{value!r:.60} does not fit {wanted}") from None


class GraphBuilder:
    """A subgraph's builder shares `dtypes` with its parent's, so that names are unique across all of them."""

    def __init__(self, dtypes: dict[str, DType] | None = None) -> None:
        self.graph: OpGraph = Graph(dtypes={} if dtypes is None else dtypes)
        self.node_name = ""  # of the file's node that is being lowered

    def dtype(self, name: str) -> DType:
        if not name:
            raise OperandError("an input that it needs is left out")
        return self.graph.dtypes[name]

    def constant(self, value: Any, dtype: DType = INT64, shape: Sequence[int] | None = None) -> str:
        return self.graph.add_constant(self.node_name + ".constant", array_of(value, dtype, shape))

    def all_bits(self, like: str) -> str:
        """The number of its type in which every bit is set."""
        return self.constant(np.array(-1).astype(self.dtype(like)), self.dtype(like))

    def known(self, name: str) -> Any:
        """A constant's array, or None."""
        return self.graph.constants.get(name)

    def add(self, op: Operator, *inputs: str) -> str:
        return self.add_many(op, inputs, 1)[0]

    def add_many(self, op: Operator, inputs: Sequence[str], count: int) -> list[str]:
        """Appends an operator, and returns fresh names for its outputs."""
        given = list(inputs)
        while given and not given[-1]:
            given.pop()
        op.name, op.inputs, op.outputs = self.node_name, tuple(given), ("",) * count
        dtypes = [self.dtype(name) if name else None for name in given]
        op.check_operands(dtypes)
        results = op.output_dtypes(*dtypes)
        if any(dtype is None for dtype in results):
            raise OperandError("an input that it needs is left out")
        if len(results) < count:
            raise OperandError(f"it has {len(results)} outputs, not {count}")
        running = [None if dtype is None else widened(dtype) for dtype in dtypes] if op.widens_halves else dtypes
        if not op.runs_on(running):
            raise Unsupported(f"on {dtype_name(self.dtype(given[0]))}")
        names = []
        for dtype in results[:count]:
            names.append(self.graph.unused_name(self.node_name + ".out"))
            self.graph.dtypes[names[-1]] = dtype
        op.outputs = tuple(names)
        self.graph.nodes.append(op)
        return names

    def apply(self, function: str, *operands: str | float, alpha: float = 0.0, beta: float = 0.0) -> str:
        """An elementwise function. A number becomes a constant of the type of the last tensor among the operands."""
        dtype = self.dtype(next((operand for operand in reversed(operands) if isinstance(operand, str)), ""))
        names = [operand if isinstance(operand, str) else self._number(operand, dtype) for operand in operands]
        op = Elementwise(function=function, alpha=alpha, beta=beta) if alpha or beta else Elementwise(function=function)
        return self.add(op, *names)

    def _number(self, number: float, dtype: DType) -> str:
        """It counts as `dtype`, but is held in the type of the computation: float16 would lose a small epsilon."""
        name = self.constant(number, widened(dtype))
        self.graph.dtypes[name] = dtype
        return name

    def cast(self, name: str, dtype: DType) -> str:
        return name if self.dtype(name) == dtype else self.add(conversion(self.dtype(name), dtype), name)

    def copy(self, name: str) -> str:
        return self.add(Forward(dtype=self.dtype(name)) if is_container(self.dtype(name)) else Identity(), name)

    def name_results(self, pairs: Iterable[tuple[str, str]], first_new_node: int) -> None:
        """Gives each tensor the name beside it: by renaming it if it is new and unread, else through a copy."""
        recent, stem = self.graph.nodes[first_new_node:], self.node_name + ".out"
        made = {name for op in recent for name in op.outputs if name.startswith(stem)}
        fresh, renamed = made.difference(*[op.inputs for op in recent]), dict[str, str]()
        for result, name in pairs:
            if result in fresh and result not in renamed:
                renamed[result] = name
            else:
                result = self.copy(renamed.get(result, result))
                self.graph.nodes[-1].outputs = (name,)
            self.graph.dtypes[name] = self.graph.dtypes.pop(result)
        for op in recent:
            op.outputs = tuple([renamed.get(output, output) for output in op.outputs])
