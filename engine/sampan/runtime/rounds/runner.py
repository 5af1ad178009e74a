"""Runs one loop's script for one thread, and gives C the plans and the memory that it asks for.

Whatever else stops the script, an error too, leaves the rest of the rounds to Python, from the start of that round.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

from ... import native
from ...errors import OperandError, SampanError
from ...graph.dtypes import Array, plain_array
from ...native.scripts import NO_ROOM, UNPLANNED, KernelScript
from ...ops.base import all_operators
from ...ops.control import Carrier, Progress
from ..moving import MovingSegmentRunner
from ..profile import BodyTimes
from ..segment import SegmentRunner
from .formulas import Untranslatable
from .script import Script, Unscriptable
from .variants import Variants

if TYPE_CHECKING:
    from ..session import Session

KEPT_BYTES = 1 << 20  # smaller buffers stay for the next run, which then needs one call
GROWTH, STACK_GROWTH = 2, 4
# A segment may need so many new variants in a run, and one more in every few rounds. Beyond that Python is quicker.
FREE_VARIANTS, ROUNDS_A_VARIANT = 24, 16
RUNS_BEFORE_RETRY = 64

_APPEND = native.enum("command_append")


def script_runner(op: Carrier, session: Session) -> ScriptRunner | None:
    """None if the rounds need Python. Their sizes seldom recur, so there they get plans that move along."""
    locked = session.model.settings.l3_locked  # each round then waits for its turn in the shared region
    for inner in {id(graph): graph for _, graph in all_operators(op.body)}.values():
        session.model.stages(inner, repeats=True)
        session.runner(inner, MovingSegmentRunner)
    dtypes = [op.body.dtypes[name] if name else None for name in op.inputs]
    try:
        return None if locked else ScriptRunner(Script(op, dtypes, session.model.stages), session)
    except (Unscriptable, OperandError):
        return None


class ScriptRunner:
    def __init__(self, script: Script, session: Session) -> None:
        self._script, self._device, self._operators = script, session.device, session.operators
        operands = [(segment.inputs, segment.outputs) for segment in script.segments]
        self._native = KernelScript(script.commands, operands, script.dtypes)
        for number, constant in script.constants.items():
            self._native.lend(number, constant)
        self._segments = []
        for number, segment in enumerate(script.segments):
            runner = next(each for each in session.runner(segment.graph).runners if each.stage is segment.stage)
            assert isinstance(runner, SegmentRunner)
            self._segments.append(Variants(number, segment, runner, self._native))
        self._arena_bytes = self._new_variants = self._runs_to_skip = 0

    def run(self, arrays: Sequence[Any], times: BodyTimes | None) -> Progress | None:
        if self._runs_to_skip:
            self._runs_to_skip -= 1
            return None
        pairs = zip(self._script.inputs, arrays, strict=True)
        given = {number: plain_array(array, array.dtype) for number, array in pairs if number is not None}
        if not all(map(self._native.lend, given, given.values())):
            return None
        try:
            finished = self._run_script(times)
            return self._progress(given, finished)
        finally:
            if times is not None:
                self._record_times(False)
            if self._native.buffer_bytes > KEPT_BYTES:
                self._native.free_buffers()

    def _run_script(self, times: BodyTimes | None) -> bool:
        script, device, self._new_variants = self._native, self._device, 0
        script.rewind()
        arena = device.arena.reserve(self._arena_bytes)
        while True:
            if times is not None:
                self._record_times(True)
            status = script.run(device.kernels, arena, device.seconds_until_pause())
            if times is not None:
                for steps in chain.from_iterable(variants.times() for variants in self._segments):
                    times.add(steps)
            if status == native.DONE:
                return True
            if status == UNPLANNED and self._plan():
                arena = device.arena.reserve(self._arena_bytes)
            elif status != native.PAUSED and not (status == NO_ROOM and self._grow()):
                return False

    def _record_times(self, wanted: bool) -> None:
        for variants in self._segments:
            for variant in variants.all:
                variant.record_times(wanted)

    def _rounds(self) -> int:
        if self._native.state.command < self._script.first_round:
            return 0
        return int(self._native.view(self._script.counter).item())

    def _room(self) -> int:
        return self._device.settings.memory_limit - self._native.buffer_bytes - self._arena_bytes

    def _plan(self) -> bool:
        self._new_variants += 1
        if self._new_variants > FREE_VARIANTS * len(self._segments) + self._rounds() // ROUNDS_A_VARIANT:
            self._runs_to_skip = RUNS_BEFORE_RETRY
            return False
        variants = self._segments[self._script.commands[self._native.state.command].number]
        try:
            variant = variants.make()
        except (Untranslatable, SampanError):
            return False
        if variant.arena_bytes - self._arena_bytes > self._room():
            return False
        self._arena_bytes = max(variant.arena_bytes, self._arena_bytes)
        variants.add(variant)
        return True

    def _grow(self) -> bool:
        state, room = self._native.state, self._room()
        if state.wanted_bytes > room:
            return False
        is_stack = self._script.commands[state.command].kind == _APPEND
        ample = self._native.capacity(state.cramped) * (STACK_GROWTH if is_stack else GROWTH)
        if state.wanted_bytes < ample and room // 2 < state.wanted_bytes:  # it would grow by one round at a time
            return False
        self._native.enlarge(state.cramped, max(state.wanted_bytes, min(ample, room)), keep=is_stack)
        return True

    def _progress(self, given: dict[int, Array], finished: bool) -> Progress | None:
        script, rounds = self._native, self._rounds()
        if not rounds:
            return None
        for variants in self._segments:
            if last := variants.last():
                self._operators.last_plans[variants.segment.stage] = last
        keeps = script.buffer_bytes <= KEPT_BYTES
        results = [
            given[number] if number in given else script.view(number).copy() if keeps else script.take(number)
            for number in self._script.results
        ]
        values = len(results) - len(self._script.stacks)
        return Progress(rounds, finished, results[:values], [stack[:rounds] for stack in results[values:]])
