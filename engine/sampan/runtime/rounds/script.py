"""Turns a loop, with the loops and branches within it, into commands over numbered tensors. This needs no shapes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ... import native
from ...graph.dtypes import BOOL, INT64, MOVABLE, Array, DType, plain_array
from ...native.scripts import Command
from ...ops.base import Operator, OpGraph
from ...ops.control import Carrier, If, Loop, Scan, empty_stack
from ..schedule import Stage


class Unscriptable(Exception):
    """A part of the loop needs Python."""


class ScriptedSegment(NamedTuple):
    stage: Stage
    graph: OpGraph
    inputs: list[int]
    outputs: list[int]


class _Head(NamedTuple):
    """What a loop has set up for its rounds."""

    counter: int
    carried: list[int]  # a Loop's condition comes first
    stacks: list[int]
    start: int  # the first command of a round


class Script:
    """A Scan at the top gets its scanned axes in front, and gives its stacks as the rounds fill them."""

    def __init__(self, op: Carrier, given: Sequence[DType | None], stages: Callable[[OpGraph], list[Stage]]) -> None:
        self.commands: list[Command] = []
        self.segments: list[ScriptedSegment] = []
        self.dtypes: list[DType] = []
        self.constants: dict[int, Array] = {}
        self._stages = stages
        self._written: set[int] = set()  # the tensors that have buffers, and do not just show other memory
        self.inputs = [None if dtype is None else self._tensor(dtype) for dtype in given]
        self.counter, carried, self.stacks, self.first_round = self._loop(op, self.inputs)
        self.results = carried + self.stacks

    def _tensor(self, dtype: DType) -> int:
        if dtype not in MOVABLE:
            raise Unscriptable
        self.dtypes.append(dtype)
        return len(self.dtypes) - 1

    def _buffer(self, dtype: DType) -> int:
        self._written.add(number := self._tensor(dtype))
        return number

    def _constant(self, array: Array) -> int:
        if array.ndim > native.RANK:
            raise Unscriptable
        self.constants[number := self._tensor(array.dtype)] = array
        return number

    def _emit(self, kind: str, target: int = 0, source: int = 0, other: int = 0, number: int = 0) -> int:
        self.commands.append(Command(native.enum("command_" + kind), target, source, other, number))
        return len(self.commands) - 1

    def _land(self, jump: int) -> None:
        self.commands[jump] = self.commands[jump]._replace(number=len(self.commands))

    def _copy(self, source: int) -> int:
        self._emit("copy", target := self._buffer(self.dtypes[source]), source)
        return target

    def _move(self, targets: Sequence[int], sources: Sequence[int], first_own: int) -> None:
        """All at once. Tensors from `first_own` on are written anew before their next use, so they need no copy."""
        swaps: dict[int, int] = {}
        for target, source in zip(targets, sources, strict=True):
            if source != target:
                is_spare = source >= first_own and source in self._written and source not in swaps
                swaps[source if is_spare else self._copy(source)] = target
        for source, target in swaps.items():
            self._emit("swap", target, source)

    def _graph(self, graph: OpGraph, inputs: Sequence[int]) -> list[int]:
        numbers = {info.name: number for info, number in zip(graph.inputs, inputs, strict=True)}

        def number_of(name: str) -> int:
            if name not in numbers:
                numbers[name] = self._constant(plain_array(graph.constants[name], graph.dtypes[name]))
            return numbers[name]

        for stage in self._stages(graph):
            if stage.native:
                outputs = [self._buffer(graph.dtypes[name]) for name in stage.outputs]
                self._emit("segment", number=len(self.segments))
                self.segments.append(ScriptedSegment(stage, graph, list(map(number_of, stage.inputs)), outputs))
                numbers.update(zip(stage.outputs, outputs, strict=True))
            else:
                op = graph.nodes[stage.nodes[0]]
                if not op.subgraphs:
                    raise Unscriptable
                operands = [number_of(name) if name else None for name in op.inputs]
                numbers.update(zip(op.outputs, self._nested(op, operands), strict=False))
        return [number_of(info.name) for info in graph.outputs]

    def _nested(self, op: Operator, operands: list[int | None]) -> list[int]:
        if isinstance(op, If):
            return self._branch(op, _present(operands))
        if not isinstance(op, Carrier) or (isinstance(op, Loop) and op.listed) or not _keeps_axes(op):
            raise Unscriptable
        head = self._loop(op, operands)
        return head.carried[op.first_result :] + head.stacks

    def _branch(self, op: If, operands: list[int]) -> list[int]:
        if self.dtypes[operands[0]] != BOOL:
            raise Unscriptable
        given = dict(zip(op.inputs, operands, strict=True))
        outputs = [self._buffer(info.dtype) for info in op.branches[0].outputs]
        jump = self._emit("jump_unless", source=operands[0])
        for branch in op.branches:
            first_own = len(self.dtypes)
            self._move(outputs, self._graph(branch, [given[info.name] for info in branch.inputs]), first_own)
            past_the_other = self._emit("jump")
            self._land(jump)
            jump = past_the_other
        self._land(jump)
        return outputs

    def _loop(self, op: Carrier, operands: Sequence[int | None]) -> _Head:
        initial, rest = _present(operands[op.first_input :][: op.carried]), operands[op.first_input + op.carried :]
        names = map(op.carried_names, range(op.carried))
        values = [
            number if taken == given else self._copy(number)
            for number, (_, taken, given, _) in zip(initial, names, strict=True)
        ]
        stacked = op.body.outputs[op.first_result + op.carried :]
        stacks = [self._copy(self._constant(empty_stack(info))) for info in stacked]
        if isinstance(op, Loop):
            head, inputs, exits = self._start_loop(op, *(*operands, None, None)[:2], values=values, stacks=stacks)
        else:
            assert isinstance(op, Scan)
            head, inputs, exits = self._start_scan(op, _present(rest[: len(op.input_axes)]), values, stacks)
            rest = rest[len(op.input_axes) :]
        first_own = len(self.dtypes)
        results = self._graph(op.body, inputs + _present(rest))
        for stack, item in zip(stacks, results[len(head.carried) :], strict=True):
            self._emit("append", stack, item)
        # Nothing fails after the swaps, so Python can always take over at the start of a round.
        self._move(head.carried, results[: len(head.carried)], first_own)
        self._emit("next_round", head.counter, number=head.start)
        for jump in exits:
            self._land(jump)
        return head

    def _start_loop(
        self, op: Loop, *bounds: int | None, values: list[int], stacks: list[int]
    ) -> tuple[_Head, list[int], list[int]]:
        """Also gives the body's inputs, without the captured ones, and the jumps that end the loop."""
        (limit, condition), (counter_shape, condition_shape) = bounds, op.scalar_shapes()
        counter = self._copy(self._constant(np.zeros(counter_shape, INT64)))
        going = self._copy(self._constant(np.array(True)) if condition is None else condition)
        head = _Head(counter, [going, *values], stacks, len(self.commands))
        exits = [] if limit is None else [self._emit("jump_unless_below", source=counter, other=limit)]
        exits.append(self._emit("jump_unless", source=going))
        self._emit("set_rank", going, number=len(condition_shape))
        return head, [counter, going, *values], exits

    def _start_scan(
        self, op: Scan, scanned: list[int], values: list[int], stacks: list[int]
    ) -> tuple[_Head, list[int], list[int]]:
        counter, length = self._copy(self._constant(np.zeros((), INT64))), self._buffer(INT64)
        for tensor in scanned:
            self._emit("length", length, tensor, scanned[0])
        head = _Head(counter, values, stacks, len(self.commands))
        exits = [self._emit("jump_unless_below", source=counter, other=length)]
        slices = [self._tensor(self.dtypes[tensor]) for tensor in scanned]
        for view, tensor, (_, backwards) in zip(slices, scanned, op.input_axes, strict=True):
            self._emit("slice_backwards" if backwards else "slice", view, tensor, counter)
        return head, values + slices, exits


def _keeps_axes(op: Carrier) -> bool:
    if not isinstance(op, Scan):
        return True
    return all(axis == 0 for axis, _ in op.input_axes) and all(way == (0, False) for way in op.output_axes)


def _present(numbers: Sequence[int | None]) -> list[int]:
    return [number for number in numbers if number is not None]
