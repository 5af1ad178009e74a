"""A light inference engine for CPUs. What this module exports is the public interface."""

from typing import TYPE_CHECKING, Any

from .config import Config
from .errors import ConfigError, InputError, InternalError, ModelError, SampanError
from .graph.graph import TensorInfo
from .graph.lod import pack_sequences, unpack_sequences
from .predictor import Outputs, Predictor, create_predictor, load
from .runtime.place import Place
from .version import __version__ as __version__

if TYPE_CHECKING:
    from .deploy import Deployment
    from .generation import generate
    from .loaders.onnx.custom import register_operator
    from .stream import Stream

__all__ = [
    "Config",
    "ConfigError",
    "Deployment",
    "InputError",
    "InternalError",
    "ModelError",
    "Outputs",
    "Place",
    "Predictor",
    "SampanError",
    "Stream",
    "TensorInfo",
    "create_predictor",
    "generate",
    "load",
    "pack_sequences",
    "register_operator",
    "unpack_sequences",
]


def __getattr__(name: str) -> Any:
    if name == "Deployment":  # its dependencies are slow to import
        from .deploy import Deployment

        return Deployment
    if name == "register_operator":  # a saved model needs no ONNX loader
        from .loaders.onnx.custom import register_operator

        return register_operator
    if name == "Stream":
        from .stream import Stream

        return Stream
    if name == "generate":
        from .generation import generate

        return generate
    raise AttributeError(f"module 'sampan' has no attribute {name!r}")
