"""sampan as an `onnx.backend`. Keywords are the options of `sampan.load`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep, namedtupledict

from .errors import ConfigError, InputError, ModelError
from .predictor import Predictor, load


class SampanRep(BackendRep):
    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """Takes a dict, a list in the order of the inputs, or the only input. Outputs go by position and by name."""
        outputs = self.predictor.run(_by_name(inputs, self.predictor.get_input_names()), **options)
        names = self.predictor.get_output_names()
        return namedtupledict("Outputs", names)(*[outputs[name] for name in names])


def _by_name(inputs: Any, names: Sequence[str]) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(values) != len(names):
        raise InputError(f"The model takes {len(names)} inputs, not {len(values)}.")
    return dict(zip(names, values, strict=True))


class SampanBackend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device in ("CPU", "CPU:0")

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
        try:
            return cls.supports_device(device) and bool(cls.prepare(model, device, **options))
        except ModelError:
            return False

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> SampanRep:
        if not cls.supports_device(device):
            raise ConfigError(f"The backend runs on the device 'CPU', not {device!r}.")
        # onnx's test runner passes its own tolerances along.
        options = {name: value for name, value in options.items() if name not in ("rtol", "atol")}
        return SampanRep(load(model.SerializeToString(), **options))

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **options: Any
    ) -> tuple[Any, ...]:
        """Runs at `opset_version`, or else the newest. The outputs' types follow from the node itself."""
        feeds = {name: np.asarray(value) for name, value in _by_name(inputs, list(filter(None, node.input))).items()}
        infos = [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for name, value in feeds.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        known = [s.since_version for s in onnx.defs.get_all_schemas() if s.domain == node.domain]
        opset = onnx.helper.make_opsetid(node.domain, options.pop("opset_version", max(known, default=1)))
        model = onnx.helper.make_model(onnx.helper.make_graph([node], "node", infos, outputs), opset_imports=[opset])
        return cls.prepare(model, device, **options).run(feeds)


is_compatible = SampanBackend.is_compatible
prepare = SampanBackend.prepare
run_model = SampanBackend.run_model
run_node = SampanBackend.run_node
supports_device = SampanBackend.supports_device
