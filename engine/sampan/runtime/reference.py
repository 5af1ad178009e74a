"""Runs one operator without a plan: its shapes are concrete, and each result is a dense array of its own.

It uses the operators and their kernels, but no tracer, linker, arena or bands, so it can vouch for those.
"""

import time
from typing import Any

import numpy as np

from .. import native
from ..errors import OperandError
from ..graph.dtypes import Array
from ..graph.lod import Lod
from ..graph.value import Value
from ..ops.control import If
from ..ops.steps import Step, Steps, single_step
from .device import addressing_error, scratch_error
from .host import HostRunner
from .profile import StepTime, operator_times
from .schedule import has_kernel


class ReferenceRunner(HostRunner):
    def _results(
        self,
        arrays: list[Any],
        inputs: list[Value | None],
        outs: list[Value],
        lods: dict[str, Lod],
        profile: list[StepTime] | None,
    ) -> list[Array]:
        op = self.op
        if isinstance(op, If):
            return self._run_branch(op, arrays, lods, profile)
        if op.data_dependent or not op.deterministic or not has_kernel(op, self.graph):
            return super()._results(arrays, inputs, outs, lods, profile)
        if all(out.size == 0 for out in outs):
            return [np.empty(out.shape, out.dtype) for out in outs]
        for position, (name, value) in enumerate(zip(op.inputs, inputs, strict=True)):
            if value and name not in self.graph.constants and position not in op.shape_inputs:
                value.known = None  # or the operator would take it for a constant
        steps = Steps(self.device.weights)
        results = [_dense(steps, result) for result in op.emit(steps, outs, *inputs)]
        self._allocated = 0
        seconds = list(map(self._run_step, steps.steps))
        if profile is not None:
            kernels = [step.kernel for step in steps.steps]
            profile += operator_times(op, kernels, seconds, op.flops(outs, *inputs), outs[0].shape)
        return [np.ndarray(result.shape, result.dtype, self._memory(result)) for result in results]

    def _run_branch(
        self, op: If, arrays: list[Any], lods: dict[str, Lod], profile: list[StepTime] | None
    ) -> list[Array]:
        """LoDs pass through the branch, as they do where a plan inlines it."""
        branch = op.chosen(arrays[0].ravel().tolist())
        tensors, inner = dict(zip(op.inputs, arrays, strict=True)), dict(lods)
        self.host.runner(branch).run(tensors, inner, profile, copy=False)
        pairs = zip(op.outputs, branch.outputs, strict=False)
        lods.update({name: inner[info.name] for name, info in pairs if info.name in inner})
        return [tensors[info.name] for info in branch.outputs]

    def _run_step(self, step: Step) -> float:
        try:
            plan = single_step(step, self._memory)
        except (OverflowError, ValueError) as error:
            raise addressing_error(error) from None
        start = time.perf_counter()
        status = plan.run(self.device.kernels, [], 0, self.device.seconds_until_pause())
        if status == native.BAD_INDEX:
            raise OperandError(self.op.describe_bad_index(plan.state.bad_index, plan.state.bad_limit))
        if status != native.DONE:
            raise scratch_error()
        return time.perf_counter() - start

    def _memory(self, value: Value) -> Array:
        """A buffer gets its memory when it is first used."""
        assert value.buffer
        if value.buffer.content is None:
            self._allocated += value.buffer.size
            self.device.check_memory(self._allocated)
            value.buffer.content = np.empty(value.buffer.size, np.uint8)
        return value.buffer.content


def _dense(steps: Steps, result: Value) -> Value:
    if result.fills_buffer() and result.is_dense():
        return result
    copy = steps.new(result)
    steps.copy(result, copy)
    return copy
