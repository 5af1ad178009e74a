"""Control flow."""

from collections.abc import Sequence
from typing import Any, Self

from ..errors import OperandError
from ..graph.dtypes import Array, DType
from .base import Host, Operator, OpGraph


class If(Operator):
    """Runs one of two graphs. After the condition come the outer tensors that they use, which are their inputs.

    The planner inlines the chosen branch wherever it can; only otherwise does this run between segments.
    """

    shape_inputs = (0,)
    data_dependent = True
    branches: tuple[OpGraph, ...]  # then, else

    @property
    def subgraphs(self) -> tuple[OpGraph, ...]:
        return self.branches

    def with_subgraphs(self, graphs: Sequence[OpGraph]) -> Self:
        return self.replaced(branches=tuple(graphs))

    def output_dtypes(self, *dtypes: DType) -> list[DType]:
        then, otherwise = ([output.dtype for output in branch.outputs] for branch in self.branches)
        if then != otherwise:
            raise OperandError("the branches must give the same number and types of outputs")
        return then

    def chosen(self, condition: Sequence[Any]) -> OpGraph:
        if len(condition) != 1:
            raise OperandError(f"the condition must have one element, not {len(condition)}")
        return self.branches[0 if condition[0] else 1]

    def evaluate(self, host: Host, arrays: Sequence[Array]) -> list[Array]:
        branch, given = self.chosen(arrays[0].ravel().tolist()), dict(zip(self.inputs, arrays, strict=True))
        return host.run_graph(branch, [given[info.name] for info in branch.inputs])
