"""A light inference engine for CPUs. What this module exports is the public interface."""

from .config import Config
from .errors import ConfigError, InputError, ModelError, SampanError
from .graph.graph import TensorInfo
from .graph.lod import pack_sequences, unpack_sequences
from .predictor import Outputs, Predictor, create_predictor, load
from .runtime.place import Place

__version__ = "0.1.0"
__all__ = [
    "Config",
    "ConfigError",
    "InputError",
    "ModelError",
    "Outputs",
    "Place",
    "Predictor",
    "SampanError",
    "TensorInfo",
    "create_predictor",
    "load",
    "pack_sequences",
    "unpack_sequences",
]
