"""The C library. No other package knows cffi."""

from __future__ import annotations

import os
import struct
import threading
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _ffi
from ..errors import ConfigError, SampanError, timeout_error

ffi = _ffi.ffi
lib = ffi.dlopen(os.environ.get("SAMPAN_LIBRARY") or os.path.join(os.path.dirname(_ffi.__file__), "libsampan.so"))

Array = NDArray[Any]

DONE: int = lib.SAMPAN_DONE
PAUSED: int = lib.SAMPAN_PAUSED
BAD_INDEX: int = lib.SAMPAN_BAD_INDEX
STOPPED: int = lib.SAMPAN_STOPPED
FIRST_CALLER_BASE: int = lib.SAMPAN_BASE_CALLER
RANK: int = lib.SAMPAN_RANK
PANEL: int = lib.SAMPAN_PANEL
MAP_INPUTS: int = lib.SAMPAN_MAP_INPUTS
MAP_INSTRUCTIONS: int = lib.SAMPAN_MAP_INSTRUCTIONS

_from_buffer, _run = ffi.from_buffer, lib.sampan_run
_WIDTHS = {"float *": 4, "int32_t *": 4, "int64_t *": 8}
_as_double, _as_word = struct.Struct("d").pack, struct.Struct("q").unpack


@cache
def enum(name: str) -> int:
    """The value of SAMPAN_<NAME> in the header."""
    return int(getattr(lib, "SAMPAN_" + name.upper()))


def usable_cores() -> int:
    return int(lib.sampan_usable_cores())


def usable_memory() -> int:
    return int(lib.sampan_usable_memory())


@cache
def last_level_cache_bytes() -> int:
    return int(lib.sampan_cache_bytes(3) or lib.sampan_cache_bytes(2))


def instruction_sets() -> list[str]:
    """The kernel sets that this CPU can run, fastest first."""
    names: list[str] = []
    while name := lib.sampan_isa_name(len(names)):
        names.append(ffi.string(name).decode())
    return names


def chosen_instruction_set() -> str:
    available = instruction_sets()
    wanted = os.environ.get("SAMPAN_ISA", "").strip().lower() or available[0]
    if wanted not in available:
        raise ConfigError(f"SAMPAN_ISA is '{wanted}', but this CPU runs only {', '.join(available)}.")
    return wanted


def has_bf16(isa: str) -> bool:
    return bool(lib.sampan_has_bf16(isa.encode()))


def address_of(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def allocate(size: int) -> NDArray[np.uint8]:
    """Zeroed bytes, on huge pages where the system has them. Pages take memory only once they are touched."""
    size = max(size, 1)
    pointer = lib.sampan_map(size) if size < 1 << 62 else None
    if not pointer:
        raise SampanError(f"The system refused {size:,} bytes of memory.")
    owner = ffi.gc(pointer, lambda memory: lib.sampan_unmap(memory, size))
    return np.frombuffer(ffi.buffer(owner, size), np.uint8)


def evict(start: int, end: int) -> None:
    """Drops these addresses of a read-only file mapping from resident memory."""
    lib.sampan_evict(ffi.cast("void *", start), end - start)


# A layout is a word's C type name, a (length, words, layout) for an array, or a struct's {field: (word, layout)}.
def _layout(ctype: Any) -> Any:
    if ctype.kind == "struct":
        return {name: (field.offset // 8, _layout(field.type)) for name, field in ctype.fields}
    if ctype.kind == "array":
        return ctype.length, ffi.sizeof(ctype.item) // 8, _layout(ctype.item)
    return ctype.cname


@cache
def _kernel(name: str) -> tuple[list[int], Any]:
    ctype = ffi.typeof(f"sampan_{name}_args")
    return [lib.sampan_find_kernel(name.encode())] + [0] * (ffi.sizeof(ctype) // 8), _layout(ctype)


def encode_step(kernel: str, arguments: Mapping[str, Any], words: list[int]) -> list[tuple[int, Any]]:
    """Appends a step to `words`. Arguments left out are zero; those that are no plain numbers are returned."""
    blank, layout = _kernel(kernel)
    start, unresolved = len(words), []
    words += blank
    pending: list[tuple[int, Any, Any]] = [(start + 1, layout, arguments)]
    for word, layout, given in pending:
        if type(layout) is dict:
            pending += [(word + layout[name][0], layout[name][1], field) for name, field in given.items()]
        elif type(layout) is tuple:
            if len(given) > layout[0]:
                raise ValueError(f"the {kernel} kernel takes at most {layout[0]} axes or operands, not {len(given)}")
            pending += [(word + i * layout[1], layout[2], item) for i, item in enumerate(given)]
        elif layout == "double":
            [words[word]] = _as_word(_as_double(given))
        elif isinstance(given, int):
            words[word] = given
        elif given is not None:
            # The integer kernels share the windows of the others, and point them at bytes.
            if layout in _WIDTHS and given.dtype.itemsize != _WIDTHS[layout] and not kernel.startswith("integer_"):
                raise ValueError(f"the {kernel} kernel cannot read {given.dtype} as {layout.removesuffix(' *')}")
            unresolved.append((word, given))
    return unresolved


_interruptions: list[BaseException] = []


@cache
def _interrupter() -> Any:
    """Entering Python runs the signal handlers that are due. What one of them raises ends the step."""
    try:
        return ffi.callback("int(void)", lambda: 0, 1, lambda _, error, __: _interruptions.append(error))
    except MemoryError:  # SELinux may forbid callbacks; then Ctrl-C waits for the end of the step
        return ffi.NULL


class Context:
    """A kernel set, a thread count and scratch memory. One thread uses it at a time."""

    def __init__(self, isa: str, threads: int) -> None:
        handle = lib.sampan_create_context(isa.encode(), threads)
        if not handle:
            raise SampanError("The system refused the memory for a context.")
        self.handle = ffi.gc(handle, lib.sampan_destroy_context)
        self._hears_signals = threading.current_thread() is threading.main_thread()
        if self._hears_signals:
            lib.sampan_set_interrupter(handle, _interrupter())

    def set_deadline(self, seconds: float) -> None:
        lib.sampan_set_deadline(self.handle, seconds)

    def cause_of_stop(self) -> BaseException:
        return _interruptions.pop() if self._hears_signals and _interruptions else timeout_error()

    def release_scratch(self) -> None:
        lib.sampan_release_scratch(self.handle)


class Program:
    """Steps whose sizes and addresses are still open, with the lifetimes of the buffers that they use."""

    def __init__(
        self,
        words: Sequence[int],
        starts: Sequence[int],
        patches: Sequence[tuple[int, int, int]] = (),
        lifetimes: Sequence[tuple[int, int, int, int, int]] = (),
        caller_bases: int = 0,
    ) -> None:
        self.words = ffi.new("int64_t[]", words)
        self.starts = ffi.new("int64_t[]", starts)
        self.patches = ffi.new("sampan_patch[]", patches)
        self.lifetimes = ffi.new("sampan_lifetime[]", lifetimes)
        self.bases = ffi.new("void *[]", FIRST_CALLER_BASE + caller_bases)
        self.origins: Sequence[int] = range(len(starts))  # the emitted step behind each one, where a place adds some


class Plan:
    """A program with its sizes and addresses settled.

    `locations` has a (base, offset) row for each buffer. `memory` holds the arrays at its absolute addresses.
    """

    def __init__(self, program: Program, terms: Sequence[int], locations: Array, memory: Sequence[Array]) -> None:
        self.program, self.locations, self.memory = program, locations, memory
        self.terms: Any = terms if isinstance(terms, ffi.CData) else ffi.new("int64_t[]", terms)
        self.bases, self.lifetimes, self.sizes = program.bases, program.lifetimes, self.terms
        self.state = ffi.new(
            "sampan_plan *",
            (
                program.words,
                program.starts,
                len(program.starts),
                program.patches,
                len(program.patches),
                self.terms,
                _from_buffer("sampan_location[]", locations),
                program.bases,
            ),
        )

    def copy(self) -> Plan:
        """The same plan, to be placed in another way."""
        return Plan(self.program, self.terms, self.locations.copy(), self.memory)

    def banded(self, threads: int, band_bytes: int, chain_bytes: int) -> BandedPlan | None:
        """The plan in depth-first order, not yet placed. None if it has no chain."""
        counts = len(self.program.words), len(self.locations), self.lifetimes, len(self.lifetimes)
        banded = lib.sampan_band(self.state, *counts, (threads, band_bytes, chain_bytes))
        if not banded:
            raise MemoryError("It was needed for planning.")
        banded = ffi.gc(banded, lib.sampan_free_banded)
        return BandedPlan(self, banded) if banded.chain_count else None

    def place(self, priority: int, budget: int, apart: bool = True) -> tuple[int, int]:
        """Gives the arena's buffers their locations, and returns the sizes of the hot and the cold region."""
        lifetimes, sizes = self.lifetimes, ffi.new("int64_t[2]")
        locations = _from_buffer("sampan_location[]", self.locations)
        if lib.sampan_place(lifetimes, len(lifetimes), self.sizes, priority, budget, apart, locations, sizes) != DONE:
            raise SampanError("This run needs more memory than can be addressed.")
        return sizes[0], sizes[1]

    def record_times(self, seconds: NDArray[np.float64] | None) -> None:
        self.state.seconds = ffi.NULL if seconds is None else _from_buffer("double[]", seconds)

    def run(self, context: Context, bases: Sequence[Array], first_step: int, seconds: float) -> int:
        """Runs steps for about `seconds` at most. `bases` are the hot region, the cold one and the caller's arrays."""
        self.bases[1 : len(bases) + 1] = map(_from_buffer, bases)
        status: int = _run(context.handle, self.state, first_step, seconds)
        if status == STOPPED:
            raise context.cause_of_stop()
        return status


class BandedPlan(Plan):
    """The same steps over other buffers: windows take the place of the tensors inside its chains."""

    def __init__(self, whole: Plan, banded: Any) -> None:
        locations = np.zeros((banded.buffer_count, 2), np.int64)
        locations[: len(whole.locations)] = whole.locations
        super().__init__(whole.program, whole.terms, locations, whole.memory)
        self._banded, self.state.patches, self.state.chains = banded, banded.patches, banded.chains
        self.lifetimes, self.sizes = banded.lifetimes[0 : banded.lifetime_count], banded.sizes
