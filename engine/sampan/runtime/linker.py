"""Turns emitted steps into the flat program that C runs."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import native
from ..graph.dtypes import Array
from ..graph.tracing import Tape, Traced, identical
from ..graph.value import Buffer, Value
from ..ops.steps import Step
from .device import DeviceContext


class LinkedProgram:
    """Each run supplies the `external` buffers. All others without content go into the arena."""

    def __init__(self, tape: Tape, steps: Sequence[Step], external: Sequence[Buffer | None]) -> None:
        self._tape = tape
        self._terms = {tape.slot_of(0): 0, tape.slot_of(1): 1}
        self._numbers: dict[Buffer | None, int] = {None: 0}
        for buffer in external:
            self._numbers[buffer] = len(self._numbers)
        words: list[int] = []
        starts: list[int] = []
        patches: list[tuple[int, Buffer | None, int]] = []
        uses: dict[Buffer, list[int]] = {}
        in_place: list[tuple[int, Buffer, list[Buffer]]] = []
        for position, step in enumerate(steps):
            starts.append(len(words))
            kernel = native.kernel(step.kernel)
            operands = kernel.encode(step.arguments, words)
            if kernel.in_place:
                in_place.append((position, *_replaceable(operands)))
            for word, operand, _ in operands:
                buffer = operand.storage() if isinstance(operand, Value) else None
                patches.append(
                    (word, buffer, self._term(operand.offset * operand.dtype.itemsize if buffer else operand))
                )
                if buffer and buffer.content is None and buffer not in self._numbers:
                    uses.setdefault(buffer, []).append(position)
        lifetimes = self._share_and_number(in_place, uses)
        numbered = [(word, self._numbers.setdefault(b, len(self._numbers)), term) for word, b, term in patches]
        self.program = native.KernelProgram(words, starts, numbered, lifetimes, len(external))
        self._pick_terms = operator.itemgetter(*self._terms)

        self._locations = np.zeros((len(self._numbers), 2), np.int64)
        self._locations[1 : 1 + len(external), 0] = native.FIRST_CALLER_BASE + np.arange(len(external))
        self._constants: list[Array] = []
        self.tables: list[tuple[int, int]] = []  # buffers whose content is traced, with its slot
        for buffer, number in self._numbers.items():
            content: Any = buffer and buffer.content
            if isinstance(content, Traced):
                self.tables.append((number, content.slot))
            elif content is not None:
                self._locations[number, 1] = native.address_of(content)
                self._constants.append(content)
        del self._numbers

    def _term(self, size: Any) -> int:
        slot = self._tape.slot_of(size if isinstance(size, Traced) else operator.index(size))
        return self._terms.setdefault(slot, len(self._terms))

    def _share_and_number(
        self, in_place: Sequence[tuple[int, Buffer, list[Buffer]]], uses: dict[Buffer, list[int]]
    ) -> list[tuple[int, int, int, int, int]]:
        """Merges each in-place output with the input that dies in its step, and gives the arena's lifetimes."""
        owners = {buffer: buffer for buffer in uses}
        for position, out, candidates in in_place:
            dying = [
                owners[buffer] for buffer in candidates if buffer in owners and uses[owners[buffer]][-1] == position
            ]
            if dying and out in owners:
                owners[out] = dying[0]
                uses[dying[0]] += uses.pop(out)
        for buffer, owner in owners.items():
            self._numbers[buffer] = self._numbers.setdefault(owner, len(self._numbers))
        return [(self._numbers[b], used[0], used[-1], len(used), self._term(b.size)) for b, used in uses.items()]

    def term_slots(self) -> list[int]:
        return list(self._terms)

    def size_terms(self) -> set[int]:
        """The terms that give the sizes of the arena's buffers."""
        return {lifetime.size_term for lifetime in self.program.lifetimes}

    def bind(self, values: list[Any], device: DeviceContext) -> native.KernelPlan:
        """The program for one replay's values, on one thread. Its arena is not placed yet."""
        locations, memory = self._locations.copy(), self._constants
        if self.tables:
            memory = memory + [values[slot] for _, slot in self.tables]
            for number, slot in self.tables:
                locations[number, 1] = native.address_of(values[slot])
        return native.KernelPlan(device.own_copy(self.program), self._pick_terms(values), locations, memory)


def _replaceable(operands: Sequence[tuple[int, Any, bool]]) -> tuple[Buffer, list[Buffer]]:
    """The output of a step that can work in place, and the inputs that lie exactly as it does."""
    [out] = [value for _, value, written in operands if written]
    inputs = [value for _, value, written in operands if isinstance(value, Value) and not written]
    unlike = {value.buffer for value in inputs if not _lie_alike(value, out)}
    return out.buffer, [value.buffer for value in inputs if value.buffer and value.buffer not in unlike]


def _lie_alike(a: Value, b: Value) -> bool:
    if a.dtype.itemsize != b.dtype.itemsize or a.rank != b.rank or not all(map(identical, a.shape, b.shape)):
        return False
    axes = zip(a.shape, a.strides, b.strides, strict=True)
    return all(identical(n, 1) or identical(x, y) for n, x, y in axes) and a.fills_buffer() and b.fills_buffer()
