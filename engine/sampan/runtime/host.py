"""Runs one operator on NumPy, between segments."""

from __future__ import annotations

import time
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import BUGS, OperandError
from ..graph.dtypes import Array, DType, plain_array
from ..graph.lod import Lod
from ..graph.shapes import Shape
from ..graph.value import Packed, Value
from ..ops.base import OpGraph, Signature
from .planner import operand_error
from .profile import BodyTimes, StepTime
from .schedule import Stage

if TYPE_CHECKING:
    from .session import Session

_TENSORS = np.ndarray, Packed


class HostRunner:
    def __init__(self, stage: Stage, graph: OpGraph, session: Session) -> None:
        self.stage, self.graph, self.device = stage, graph, session.device
        self.host: Session = weakref.proxy(session)  # a cycle would keep the arena after its thread has ended
        self.op = session.operators[graph.nodes[stage.nodes[0]]]

    def run(self, tensors: dict[str, Array], lods: dict[str, Lod], profile: list[StepTime] | None) -> None:
        op = self.op
        self.device.seconds_until_pause()
        arrays: list[Any] = [tensors[n] if n in tensors else self.graph.constants.get(n) for n in op.inputs]
        inputs = [] if op.data_dependent else self._values(arrays, lods)  # a loop's round should not pay for them
        try:
            outs = [] if op.data_dependent else op.infer_shape(inputs)
            if outs:
                self.device.check_outputs([(out.shape, out.dtype) for out in outs])
            results = zip(op.outputs, self._results(arrays, inputs, outs, lods, profile))  # noqa: B905
            outputs = {name: result for name, result in results if name}
            for name, out in zip(op.outputs, outs):  # noqa: B905
                if name and outputs[name].shape != out.shape:
                    raise OperandError(f"it gave the shape {list(outputs[name].shape)}, not {list(out.shape)}")
                if out.lod:
                    lods[name] = out.lod
        except (OperandError, *BUGS) as cause:
            raise operand_error(op, inputs or self._values(arrays, lods), cause) from cause
        tensors.update(outputs)
        if op.data_dependent and op.shape_cache:
            op.shape_cache.signature = Signature(
                *_shapes_and_lods(op.inputs, arrays, lods), *_shapes_and_lods(outputs, outputs.values(), lods)
            )

    def _values(self, arrays: list[Any], lods: dict[str, Lod]) -> list[Value | None]:
        return [
            Value.of(array).with_lod(lods.get(name, ())) if isinstance(array, _TENSORS) else None
            for name, array in zip(self.op.inputs, arrays, strict=True)
        ]

    def _results(
        self,
        arrays: list[Any],
        inputs: list[Value | None],
        outs: list[Value],
        lods: dict[str, Lod],
        profile: list[StepTime] | None,
    ) -> list[Array]:
        op, start = self.op, time.perf_counter()
        if profile is None:
            return self._evaluate(arrays)
        outer, inner = self.host.body_times, BodyTimes()
        try:
            self.host.body_times = inner
            results = self._evaluate(arrays)
        finally:
            self.host.body_times = outer
        own = time.perf_counter() - start - sum(step.seconds for step in inner.steps.values())
        profile.append(StepTime(op.name, op.type, inner.driver, max(own, 0), 0, getattr(results[0], "shape", ())))
        profile += inner.steps.values()
        return results

    def _evaluate(self, arrays: list[Any]) -> list[Array]:
        with np.errstate(all="ignore"):
            pairs = zip(self.op.outputs, self.op.evaluate(self.host, arrays))  # noqa: B905, the keyword is slow
            return [_plain(result, self.graph.dtypes[name]) if name else result for name, result in pairs]


def _plain(result: Any, dtype: DType) -> Any:
    """What kernels can read. A container's elements become so when they are taken out."""
    return result if dtype.names else plain_array(result, dtype)


def _shapes_and_lods(
    names: Iterable[str], arrays: Iterable[Any], lods: dict[str, Lod]
) -> tuple[list[Shape], list[Lod]]:
    shapes, levels = [], []
    for name, array in zip(names, arrays):  # noqa: B905
        if isinstance(array, _TENSORS):
            shapes.append(array.shape)
            levels.append(lods.get(name, ()))
    return shapes, levels
