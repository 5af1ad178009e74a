"""Lets AddressSanitizer see each tensor's bounds.

Tensors share the arena, and weights share chunks or a mapped file, so a kernel that strays from one of them lands in
memory that the sanitizer takes for valid. Here each gets an allocation of its exact size.
"""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from unittest import mock

import numpy as np

from sampan import native

SANITIZERS = os.environ.get("SAMPAN_SANITIZE", "").split(",")  # set by tools/sanitized
MOST_BYTES = 1 << 29  # a plan whose tensors together take more stays in the arena
POISON = 0xFF

_run_in_arena = native.KernelPlan.run


def _exact_copy(array: np.ndarray) -> np.ndarray:
    """It is as misaligned as the original."""
    skew = native.address_of(array) % array.itemsize
    copy = np.empty(skew + array.nbytes, np.uint8)[skew:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _run_guarded(
    plan: native.KernelPlan, context: native.KernelContext, bases: Sequence[np.ndarray], step: int, seconds: float
):
    sizes = {life.buffer: plan.sizes[life.size_term] for life in plan.lifetimes}
    if sum(sizes.values()) > MOST_BYTES:
        return _run_in_arena(plan, context, bases, step, seconds)
    by_size = sorted(plan.memory, key=lambda array: array.nbytes)
    originals = {native.address_of(array): array for array in by_size if array.flags.c_contiguous and array.size}
    copies = {address: _exact_copy(array) for address, array in originals.items()}
    placed, guarded = plan.locations.copy(), []
    for number, (base, address) in enumerate(placed.tolist()):
        if number in sizes or (base == 0 and address in copies):
            guarded.append(np.full(sizes[number], POISON, np.uint8) if number in sizes else copies[address])
            plan.locations[number] = 0, native.address_of(guarded[-1])
    try:
        status = _run_in_arena(plan, context, bases, step, seconds)
        while status == native.PAUSED:  # a run cannot leave this memory before its end
            status = _run_in_arena(plan, context, bases, plan.state.step, seconds)
    finally:
        plan.locations[...] = placed
    for address, original in originals.items():
        if not bases and original.flags.writeable:  # the steps that pack weights write to absolute addresses
            original[...] = copies[address]
        assert original.tobytes() == copies[address].tobytes(), "a kernel has written to a constant"
    return status


def guarded_tensors(on: bool = True) -> AbstractContextManager:
    return mock.patch.object(native.KernelPlan, "run", _run_guarded) if on else nullcontext()
