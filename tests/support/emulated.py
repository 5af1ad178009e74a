"""Sends every plan to tests/native/replay.c, which may be built for another architecture and run under qemu."""

import platform
import subprocess
from pathlib import Path

import numpy as np
from numpy.lib.array_utils import byte_bounds

from sampan import native

BUILD = Path(__file__).parents[2] / "build"
FOREIGN, FOREIGN_SET = ("aarch64", "neon") if platform.machine() == "x86_64" else ("x86_64", "avx2")
COMMANDS = {
    "wide": [BUILD / "wide/tests/replay", "wide"],
    f"qemu-{FOREIGN_SET}": [f"qemu-{FOREIGN}", "-cpu", "max", BUILD / "foreign/tests/replay", FOREIGN_SET],
}
if FOREIGN == "aarch64":
    COMMANDS["qemu-i8mm"] = [*COMMANDS["qemu-neon"][:-1], "i8mm"]


def _bytes_behind(array):
    """All the memory that a view spans, and where in it the view starts."""
    low, high = byte_bounds(array) if array.size else (native.address_of(array),) * 2
    return native.ffi.buffer(native.ffi.cast("char *", low), high - low), native.address_of(array) - low


class Emulator:
    def __init__(self, name):
        self.process = subprocess.Popen(COMMANDS[name], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def close(self):
        self.process.communicate()

    def _send(self, words):
        data = bytes(native.ffi.buffer(words))
        self.process.stdin.write(np.int64(len(data) // 8).tobytes() + data)

    def _receive(self, size):
        data = self.process.stdout.read(size)
        assert len(data) == size, f"the kernels crashed with status {self.process.wait()}"
        return data

    def run(self, plan, bases):
        program = plan.program
        arena = {life.buffer: plan.terms[life.size_term] for life in program.lifetimes}
        absolute = {native.address_of(array): array for array in sorted(plan.memory, key=lambda array: array.nbytes)}
        offsets, regions, returned = [], [], []
        for number, (base, offset) in enumerate(plan.locations.tolist()):
            array = bases[base - 1] if base >= native.FIRST_CALLER_BASE else absolute.get(offset)
            if number in arena or array is None:
                offsets.append(0 if number in arena else -1)
                regions.append(np.int64([arena.get(number, 0), 0, 0]).tobytes())
                continue
            memory, start = _bytes_behind(array)
            offsets.append(start)
            regions.append(np.int64([len(memory), 1, array.flags.writeable]).tobytes() + bytes(memory))
            returned += [(memory, bytes(memory))] if array.flags.writeable else []
        for words in (program.words, program.starts, program.patches, plan.terms, native.ffi.new("int64_t[]", offsets)):
            self._send(words)
        self.process.stdin.write(b"".join(regions))
        self.process.stdin.flush()
        reply = np.frombuffer(self._receive(32), np.int64).tolist()
        status, plan.state.step, plan.state.bad_index, plan.state.bad_limit = reply
        for memory, before in returned:
            # Operands that share memory were sent as copies, so only what changed in each may come back.
            now, before, after = (
                np.frombuffer(data, np.uint8) for data in (memory, before, self._receive(len(memory)))
            )
            np.copyto(now, after, where=after != before)
        return status
