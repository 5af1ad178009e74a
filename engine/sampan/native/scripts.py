"""The scripts by which C runs the rounds of a loop. sampan.h describes them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .context import KernelContext
from .library import RANK, STOPPED, Array, ffi, lib
from .plans import KernelPlan

UNPLANNED: int = lib.SAMPAN_UNPLANNED
NO_ROOM: int = lib.SAMPAN_NO_ROOM

_from_buffer = ffi.from_buffer


class Command(NamedTuple):
    kind: int
    target: int = 0
    source: int = 0
    other: int = 0
    number: int = 0


class Formula(NamedTuple):
    operation: int
    result: int
    left: int
    right: int


class KernelVariant:
    """A placed plan with the formulas that fit it to a round. The `counting` ones run only while times are recorded."""

    def __init__(
        self, plan: KernelPlan, formulas: Sequence[Formula], counting: Sequence[Formula], slots: Sequence[int]
    ) -> None:
        self.plan, self.slots = plan, ffi.new("int64_t[]", slots)
        self._formulas = ffi.new("sampan_formula[]", [*formulas, *counting])
        fields = plan.state, plan.terms, self.slots, self._formulas, len(formulas), len(self._formulas)
        self.state = ffi.new("sampan_variant *", fields)


class KernelScript:
    """`segments` has the numbers of each one's input tensors, and those of its outputs."""

    def __init__(
        self,
        commands: Sequence[Command],
        segments: Sequence[tuple[Sequence[int], Sequence[int]]],
        dtypes: Sequence[np.dtype[Any]],
    ) -> None:
        self._dtypes, self._commands = dtypes, ffi.new("sampan_command[]", commands)
        self._operands = [ffi.new("int64_t[]", [*inputs, *outputs]) for inputs, outputs in segments]
        pairs = zip(self._operands, segments, strict=True)
        self._segments = ffi.new("sampan_segment[]", [(own, len(inputs), len(own)) for own, (inputs, _) in pairs])
        self._table = ffi.new("sampan_tensor[]", [{"item_bytes": dtype.itemsize} for dtype in dtypes])
        self._tensors = list(self._table)
        self._buffers: dict[Any, Array] = {}  # by address, since tensors swap them
        self.buffer_bytes = 0
        self.state = ffi.new("sampan_script *", (self._commands, len(commands), self._segments, self._table))

    def lend(self, number: int, array: Array) -> bool:
        """Makes a tensor show a plain array, which the caller keeps alive. False if it has too many axes."""
        if array.ndim > RANK:
            return False
        tensor = self._tensors[number]
        tensor.data, tensor.bytes, tensor.rank, tensor.shape = (
            _from_buffer(array),
            array.nbytes,
            array.ndim,
            array.shape,
        )
        return True

    def view(self, number: int) -> Array:
        """It is valid until the script goes on."""
        tensor = self._tensors[number]
        memory = ffi.buffer(tensor.data, tensor.bytes) if tensor.bytes else None
        return np.ndarray(ffi.unpack(tensor.shape, tensor.rank), self._dtypes[number], memory)

    def take(self, number: int) -> Array:
        """The tensor, in the buffer that it had until now."""
        tensor = self._tensors[number]
        if not tensor.capacity:
            return self.view(number).copy()
        tensor.capacity, buffer = 0, self._buffers[tensor.data]
        self._free(tensor.data)
        return np.ndarray(ffi.unpack(tensor.shape, tensor.rank), self._dtypes[number], buffer)

    def capacity(self, number: int) -> int:
        return int(self._tensors[number].capacity)

    def enlarge(self, number: int, capacity: int, keep: bool) -> None:
        tensor, buffer = self._tensors[number], np.empty(capacity, np.uint8)
        old, address = tensor.data if tensor.capacity else None, ffi.cast("void *", _from_buffer(buffer))
        if keep and old:
            ffi.memmove(address, old, tensor.bytes)
        self._buffers[address] = buffer
        self.buffer_bytes += capacity
        tensor.data = address
        tensor.capacity = capacity
        if old:
            self._free(old)

    def _free(self, address: Any) -> None:
        self.buffer_bytes -= len(self._buffers.pop(address))

    def free_buffers(self) -> None:
        for tensor in self._tensors:
            tensor.capacity = 0
        self._buffers, self.buffer_bytes = {}, 0

    def set_variants(self, segment: int, variants: Sequence[KernelVariant]) -> None:
        """The caller keeps both these and the former ones alive until this returns."""
        following = ffi.NULL
        for variant in reversed(variants):
            variant.state.next, following = following, variant.state
        self._segments[segment].variants = self._segments[segment].chosen = following

    def is_chosen(self, segment: int, variant: KernelVariant) -> bool:
        return bool(self._segments[segment].chosen == variant.state)

    def rewind(self) -> None:
        self.state.command = self.state.is_within_plan = 0

    def run(self, context: KernelContext, arena: Array, seconds: float) -> int:
        self.state.arena = _from_buffer(arena)
        status: int = lib.sampan_run_script(context.handle, self.state, seconds)
        if status == STOPPED:
            raise context.cause_of_stop()
        return status
