"""Control flow."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from ..errors import OperandError
from ..graph.dtypes import BOOL, INT64, Array, DType, container_of, content_of, dtype_name, is_container, plain_array
from ..graph.fields import Axis, Count
from ..graph.graph import TensorInfo
from ..graph.limits import check_shape
from ..graph.shapes import Shape, normalize_axis
from .base import Host, Operator, OpGraph, only_element, require
from .host.containers import element_of, present

T = TypeVar("T")


class If(Operator):
    """Runs one of two graphs. After the condition come the outer tensors that they use, which are their inputs.

    The planner inlines the chosen branch wherever it can; only otherwise does this run between segments.
    """

    shape_inputs = (0,)
    data_dependent = True
    takes_containers = True
    widens_halves = False
    branches: tuple[OpGraph, OpGraph]  # then, else

    @property
    def subgraphs(self) -> tuple[OpGraph, ...]:
        return self.branches

    def with_subgraphs(self, graphs: Sequence[OpGraph]) -> Self:
        return self.replaced(branches=(graphs[0], graphs[1]))

    def output_dtypes(self, condition: DType, *captured: DType) -> list[DType]:
        if condition.names:
            raise OperandError(f"the condition must be a tensor, not {dtype_name(condition)}")
        then, otherwise = ([output.dtype for output in branch.outputs] for branch in self.branches)
        if list(map(present, then)) != list(map(present, otherwise)):
            raise OperandError("the branches must give the same number and types of outputs")
        return [a if is_container(a, "optional") else b for a, b in zip(then, otherwise, strict=True)]

    def chosen(self, condition: Sequence[Any]) -> OpGraph:
        return self.branches[0 if _truth(condition) else 1]

    def evaluate(self, host: Host, arrays: Sequence[Array]) -> list[Array]:
        branch, given = self.chosen(arrays[0].ravel().tolist()), dict(zip(self.inputs, arrays, strict=True))
        return host.run_graph(branch, [given[info.name] for info in branch.inputs])

    def check_saved(self, graph: OpGraph) -> None:
        for branch in self.branches:
            read = {info.name for info in branch.inputs}
            require(read <= set(self.inputs), "a branch reads a tensor that it is not given")
            require(len(branch.outputs) == len(self.outputs), "its branches must give all of its outputs")


class Repeat(Operator, abstract=True):
    """Runs one graph again and again. The outer tensors that it uses are the last inputs of both."""

    data_dependent = True
    takes_containers = True
    widens_halves = False
    body: OpGraph

    @property
    def subgraphs(self) -> tuple[OpGraph, ...]:
        return (self.body,)

    def with_subgraphs(self, graphs: Sequence[OpGraph]) -> Self:
        return self.replaced(body=graphs[0])

    def check_body(self, given: Sequence[DType]) -> None:
        """Segments run the kernels that their inputs' declared types call for."""
        declared = [present(info.dtype) for info in self.body.inputs]
        require(declared == list(map(present, given)), "its body declares other inputs than it is given")


class Carrier(Repeat, abstract=True):
    """A loop in which each round hands its `carried` values to the next. They are also its first outputs."""

    first_input: ClassVar[int] = 0  # where they start among its own inputs and the body's
    first_result: ClassVar[int] = 0  # and among the body's outputs
    carried: Count

    def carried_names(self, index: int) -> tuple[str, str, str, str]:
        """One value before the loop, at the start of a round, at its end, and after the loop."""
        taken, given = self.body.inputs[self.first_input + index], self.body.outputs[self.first_result + index]
        return self.inputs[self.first_input + index], taken.name, given.name, self.outputs[index]

    def without_carried(self, index: int) -> Self:
        body = dataclasses.replace(
            self.body,
            inputs=_without(self.body.inputs, self.first_input + index),
            outputs=_without(self.body.outputs, self.first_result + index),
        )
        inputs, outputs = _without(self.inputs, self.first_input + index), _without(self.outputs, index)
        return self.replaced(body=body, carried=self.carried - 1, inputs=tuple(inputs), outputs=tuple(outputs))


def _without(items: Sequence[T], index: int) -> list[T]:
    return [*items[:index], *items[index + 1 :]]


def _result_dtypes(carried: Sequence[DType], results: Sequence[TensorInfo]) -> list[DType]:
    """A value that starts as an optional stays one, even if the body always gives it."""
    returned = [info.dtype for info in results[: len(carried)]]
    if len(returned) < len(carried) or any(b not in (a, present(a)) for a, b in zip(carried, returned, strict=True)):
        raise OperandError("the body must give the carried values back in the same number and types")
    return [*carried, *[info.dtype for info in results[len(carried) :]]]


class Progress(NamedTuple):
    """Where a loop stands after some rounds."""

    rounds: int
    finished: bool
    values: list[Array]  # a Loop's condition, and the carried ones
    stacks: list[Array]


def empty_stack(declared: TensorInfo) -> Array:
    """What no round at all gives."""
    shape = (0, *[size if isinstance(size, int) else 0 for size in declared.shape or ()])
    check_shape(shape)
    return np.empty(shape, declared.dtype)


class _Stacks:
    """Collects what a body gives in each round besides the carried values. The last `listed` may differ in shape."""

    def __init__(self, host: Host, declared: Sequence[TensorInfo], begun: Progress | None, listed: int = 0) -> None:
        self._host, self._declared, self._stacked = host, declared, len(declared) - listed
        self._parts = [[stack] for stack in begun.stacks] if begun else [[] for _ in declared]  # rounds come first
        self._bytes = sum(stack.nbytes for stack in begun.stacks) if begun else 0

    def add(self, results: Sequence[Array]) -> None:
        for position, result in enumerate(results):
            parts = self._parts[position]
            if parts and result.shape != parts[0].shape[1:] and position < self._stacked:
                name = self._declared[position].name
                raise OperandError(f"the body's output '{name}' changes its shape from one round to the next")
            if not parts:
                check_shape((1, *result.shape))
            parts.append(result[None])
            self._bytes += result.nbytes
        self._host.check_memory(2 * self._bytes)  # stacking copies them all

    def result(self, position: int, axis: int = 0, backwards: bool = False) -> Any:
        parts = self._parts[position]
        if position >= self._stacked:
            return [part[index, ...] for part in parts for index in range(len(part))]
        stack = (
            np.concatenate(parts) if len(parts) > 1 else parts[0] if parts else empty_stack(self._declared[position])
        )
        if backwards:
            stack = stack[::-1]
        return np.moveaxis(stack, 0, normalize_axis(axis, stack.ndim)) if axis and (parts or stack.ndim > 1) else stack


class Loop(Carrier):
    """Takes a limit on the rounds and a condition, both optional, then the `carried` values.

    The body takes the round's number, the condition and the carried values. It gives the next condition, the next
    values, and then any tensors that are to be stacked over all rounds. Its condition counts even where there is no
    first one, as in ONNX Runtime: that is how exporters write a `for` loop with a `break`.
    """

    first_input, first_result = 2, 1
    listed: Count = 0  # so many of its last outputs are sequences of the rounds' tensors, and not stacks

    def output_dtypes(self, limit: DType | None = None, going: DType | None = None, *values: DType) -> list[DType]:
        if not self.body.outputs:
            raise OperandError("the body must give a condition")
        condition, *results = self.body.outputs
        for dtype, wanted in zip((condition.dtype, limit, going), (BOOL, INT64, BOOL), strict=True):
            if dtype is not None and dtype != wanted:
                raise OperandError(f"the limit must be int64 and the conditions bool, not {dtype_name(dtype)}")
        dtypes = _result_dtypes(values[: self.carried], results)
        require(self.listed <= len(dtypes) - self.carried, "it lists more outputs than its body gives")
        first = len(dtypes) - self.listed
        return dtypes[:first] + [container_of("sequence", dtype) for dtype in dtypes[first:]]

    def scalar_shapes(self) -> list[Shape]:
        """Some exporters declare the counter and the condition as vectors, and the body counts on that."""
        return [(1,) if info.shape else () for info in self.body.inputs[:2]]

    def evaluate(self, host: Host, arrays: Sequence[Any]) -> list[Any]:
        limit, condition = (*arrays, None, None)[:2]
        last = None if limit is None else only_element(limit, "the limit")
        values, captured = arrays[2 : 2 + self.carried], arrays[2 + self.carried :]
        going, first = np.array(True) if condition is None else condition, 0
        if begun := host.run_rounds(self, arrays):
            first, (going, *values) = begun.rounds, begun.values
        declared = self.body.outputs[1 + self.carried :]
        stacks, (counter_shape, condition_shape) = _Stacks(host, declared, begun, self.listed), self.scalar_shapes()
        for number in itertools.count(first) if last is None else range(first, last):
            if not _truth(going.ravel()):
                break
            counter = np.array(number, INT64, ndmin=len(counter_shape))
            going, *results = host.run_graph(self.body, [counter, going.reshape(condition_shape), *values, *captured])
            values = results[: self.carried]
            if declared:
                stacks.add(results[self.carried :])
        return [*values, *map(stacks.result, range(len(declared)))]

    def check_saved(self, graph: OpGraph) -> None:
        require(self.carried <= len(self.inputs[2:]), "it carries more values than it has")
        self.check_body([INT64, BOOL, *[graph.dtypes[name] for name in self.inputs[2:]]])


class Scan(Carrier):
    """Takes the `carried` values, then the tensors that the body gets slice by slice. Axes come with a direction."""

    input_axes: tuple[tuple[Axis, bool], ...]  # each with whether it is read backwards
    output_axes: tuple[tuple[Axis, bool], ...]

    def output_dtypes(self, first: DType, *others: DType) -> list[DType]:
        return _result_dtypes((first, *others)[: self.carried], self.body.outputs)

    def evaluate(self, host: Host, arrays: Sequence[Array]) -> list[Array]:
        values, captured = arrays[: self.carried], arrays[self.carried + len(self.input_axes) :]
        scanned = [
            plain_array(np.moveaxis(array, own, 0) if (own := normalize_axis(axis, array.ndim)) else array, array.dtype)
            for array, (axis, _) in zip(arrays[self.carried :], self.input_axes, strict=False)
        ]
        if len(lengths := set(map(len, scanned))) != 1:
            raise OperandError(f"the scanned axes must have one length, not {sorted(lengths)}")
        first = 0
        if begun := host.run_rounds(self, [*values, *scanned, *captured]):
            first, values = begun.rounds, begun.values
        stacks = _Stacks(host, self.body.outputs[self.carried :], begun)
        ways = list(zip(scanned, self.input_axes, strict=True))
        for number in range(first, lengths.pop()):
            slices = [array[~number if backwards else number, ...] for array, (_, backwards) in ways]
            results = host.run_graph(self.body, [*values, *slices, *captured])
            values = results[: self.carried]
            stacks.add(results[self.carried :])
        return [*values, *[stacks.result(position, *way) for position, way in enumerate(self.output_axes)]]

    def check_saved(self, graph: OpGraph) -> None:
        given, count = [graph.dtypes[name] for name in self.inputs], len(self.input_axes)
        scanned = given[self.carried : self.carried + count]
        fits = len(scanned) == count > 0 and self.carried + len(self.output_axes) == len(self.body.outputs)
        require(fits and not any(map(is_container, scanned)), "its axes do not suit its operands")
        self.check_body(given)


class SequenceMap(Repeat):
    """Applies the body to each element of the sequences among its operands. Tensors reach it whole."""

    def output_dtypes(self, sequence: DType, *others: DType) -> list[DType]:
        element_of(sequence)
        return [container_of("sequence", info.dtype) for info in self.body.outputs]

    def evaluate(self, host: Host, arrays: Sequence[Any]) -> list[Any]:
        mapped = [
            isinstance(a, list) and not is_container(i.dtype) for a, i in zip(arrays, self.body.inputs, strict=True)
        ]
        if len(lengths := {len(sequence) for sequence in itertools.compress(arrays, mapped)}) != 1:
            raise OperandError(f"the sequences must have one length, not {sorted(lengths)}")
        rounds = [
            host.run_graph(self.body, [array[i] if each else array for array, each in zip(arrays, mapped, strict=True)])
            for i in range(lengths.pop())
        ]
        return [[results[i] for results in rounds] for i in range(len(self.body.outputs))]

    def check_saved(self, graph: OpGraph) -> None:
        require(len(self.inputs) == len(self.body.inputs), "its body declares other inputs than it is given")
        given = [(graph.dtypes[name], info.dtype) for name, info in zip(self.inputs, self.body.inputs, strict=True)]
        self.check_body([content_of(a) if is_container(a, "sequence") and not is_container(b) else a for a, b in given])


def _truth(condition: Any) -> bool:
    if len(condition) != 1:
        raise OperandError(f"the condition must have one element, not {len(condition)}")
    return bool(condition[0])
