"""ONNX Runtime's Python interface on sampan. docs/onnxruntime.md lists what differs."""

import sys

from ..errors import InputError, ModelError, SampanError
from .element_types import TypeHelper
from .options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from .session import PROVIDER, InferenceSession, ModelMetadata, NodeArg, set_seed
from .values import IOBinding, OrtValue

__version__ = "1.32.0"  # of the interface, since packages compare it with what they need
__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "install",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]

_ERRORS = {
    "InvalidArgument": InputError,
    **dict.fromkeys(["InvalidGraph", "InvalidProtobuf", "NoSuchFile", "NotImplemented"], ModelError),
    **dict.fromkeys(["EPFail", "Fail", "RuntimeException"], SampanError),
}


def get_device() -> str:
    return "CPU"


def get_available_providers() -> list[str]:
    return [PROVIDER]


get_all_providers = get_available_providers


def disable_telemetry_events() -> None:
    """sampan has no telemetry."""


def set_default_logger_severity(level: int) -> None:
    """sampan writes no log."""


set_default_logger_verbosity = set_default_logger_severity


def install() -> None:
    """Makes `import onnxruntime` give this module, in this process. Call it before importing what needs it."""
    this = sys.modules[__name__]
    if sys.modules.get("onnxruntime") is this:
        return
    from ..standing_in import add_module, announce, warn_if_imported

    warn_if_imported("onnxruntime")
    for name in [name for name in sys.modules if name.startswith("onnxruntime.")]:
        del sys.modules[name]
    sys.modules["onnxruntime"] = this
    # Packages import these from where the original keeps them.
    add_module("onnxruntime.capi.onnxruntime_pybind11_state", _ERRORS | {name: vars(this)[name] for name in __all__})
    add_module("onnxruntime.capi.onnxruntime_inference_collection", {name: vars(this)[name] for name in __all__})
    add_module("onnxruntime.transformers.io_binding_helper", {"TypeHelper": TypeHelper})
    announce("onnxruntime", __version__)
