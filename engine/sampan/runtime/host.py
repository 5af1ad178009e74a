"""Runs one operator on NumPy, between segments."""

from __future__ import annotations

import time
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import BUGS, OperandError
from ..graph.dtypes import Array, DType, plain_array
from ..graph.lod import Lod
from ..graph.value import Packed, Value
from ..ops.base import OpGraph, Signature
from .planner import operand_error
from .profile import StepTime
from .schedule import Stage

if TYPE_CHECKING:
    from .session import Session


class HostRunner:
    def __init__(self, stage: Stage, graph: OpGraph, session: Session) -> None:
        self.stage, self.graph, self.device = stage, graph, session.device
        self.host: Session = weakref.proxy(session)  # a cycle would keep the arena after its thread has ended
        self.op = session.operators[graph.nodes[stage.nodes[0]]]

    def run(self, tensors: dict[str, Array], lods: dict[str, Lod], profile: list[StepTime] | None) -> None:
        op = self.op
        self.device.seconds_until_pause()
        arrays: list[Any] = [tensors[n] if n in tensors else self.graph.constants.get(n) for n in op.inputs]
        inputs = [
            Value.of(a).with_lod(lods.get(n, ())) if isinstance(a, np.ndarray | Packed) else None
            for n, a in zip(op.inputs, arrays, strict=True)
        ]
        try:
            outs = [] if op.data_dependent else op.infer_shape(inputs)
            self.device.check_outputs([(out.shape, out.dtype) for out in outs])
            results = zip(op.outputs, self._results(arrays, inputs, outs, lods, profile), strict=False)
            outputs = {name: result for name, result in results if name}
            for name, out in zip(op.outputs, outs, strict=False):
                if name and outputs[name].shape != out.shape:
                    raise OperandError(f"it gave the shape {list(outputs[name].shape)}, not {list(out.shape)}")
                if out.lod:
                    lods[name] = out.lod
        except (OperandError, *BUGS) as cause:
            raise operand_error(op, inputs, cause) from cause
        tensors.update(outputs)
        if op.data_dependent and op.shape_cache:
            op.shape_cache.signature = Signature.of(
                inputs, [Value.of(o).with_lod(lods.get(n, ())) for n, o in outputs.items() if isinstance(o, np.ndarray)]
            )

    def _results(
        self,
        arrays: list[Any],
        inputs: list[Value | None],
        outs: list[Value],
        lods: dict[str, Lod],
        profile: list[StepTime] | None,
    ) -> list[Array]:
        op, start = self.op, time.perf_counter()
        with np.errstate(all="ignore"):
            pairs = zip(op.outputs, op.evaluate(self.host, arrays))  # noqa: B905, the keyword is slow
            results = [_plain(result, self.graph.dtypes[name]) if name else result for name, result in pairs]
        if profile is not None:
            shape = getattr(results[0], "shape", ())
            profile.append(StepTime(op.name, op.type, "numpy", time.perf_counter() - start, 0, shape))
        return results


def _plain(result: Any, dtype: DType) -> Any:
    """What kernels can read. A container's elements become so when they are taken out."""
    return result if dtype.names else plain_array(result, dtype)
