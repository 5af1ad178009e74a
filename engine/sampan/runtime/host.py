"""Runs one operator on NumPy, between segments."""

import time
from typing import Any

import numpy as np

from ..errors import BUGS, OperandError
from ..graph.dtypes import Array, DType, plain_array
from ..graph.lod import Lod
from ..graph.value import Value
from ..ops.base import Host, OpGraph, Signature
from .device import DeviceContext
from .planner import operand_error
from .profile import StepTime
from .schedule import Stage


class HostRunner:
    def __init__(self, stage: Stage, graph: OpGraph, device: DeviceContext, host: Host) -> None:
        self.stage, self.graph, self.device, self.host = stage, graph, device, host
        self.op = graph.nodes[stage.nodes[0]]

    def run(self, tensors: dict[str, Array], lods: dict[str, Lod], profile: list[StepTime] | None) -> None:
        op, start = self.op, time.perf_counter()
        self.device.seconds_until_pause()
        arrays: list[Any] = [tensors[n] if n in tensors else self.graph.constants.get(n) for n in op.inputs]
        inputs = [
            Value.of(a).with_lod(lods.get(n, ())) if isinstance(a, np.ndarray) else None
            for n, a in zip(op.inputs, arrays, strict=True)
        ]
        try:
            expected = [] if op.data_dependent else op.infer_shape(inputs)
            self.device.check_memory(sum(out.size * out.dtype.itemsize for out in expected))
            with np.errstate(all="ignore"):
                results = zip(op.outputs, op.evaluate(self.host, arrays), strict=False)
                outputs = {name: _plain(result, self.graph.dtypes[name]) for name, result in results if name}
            for name, out in zip(op.outputs, expected, strict=False):
                if name and outputs[name].shape != out.shape:
                    raise OperandError(f"it gave the shape {list(outputs[name].shape)}, not {list(out.shape)}")
                if out.lod:
                    lods[name] = out.lod
        except (OperandError, *BUGS) as cause:
            raise operand_error(op, inputs, cause) from cause
        tensors.update(outputs)
        if op.data_dependent and op.shape_cache:
            op.shape_cache.misses += 1
            op.shape_cache.signature = Signature.of(
                inputs, [Value.of(o) for o in outputs.values() if isinstance(o, np.ndarray)]
            )
        if profile is not None:
            shape = getattr(next(iter(outputs.values())), "shape", ())
            profile.append(StepTime(op.name, op.type, "numpy", time.perf_counter() - start, 0, shape))


def _plain(result: Any, dtype: DType) -> Any:
    """What kernels can read. A container's elements become so when they are taken out."""
    return result if dtype.names else plain_array(result, dtype)
