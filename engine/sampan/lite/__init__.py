"""Paddle-Lite's Python interface: `from sampan.lite import *` takes the place of `from paddlelite.lite import *`."""

from .config import CxxConfig
from .places import CLPrecisionType, CLTuneMode, DataLayoutType, Place, PowerMode, PrecisionType, TargetType
from .predictor import CxxPredictor, Tensor, create_paddle_predictor

__all__ = [
    "CLPrecisionType",
    "CLTuneMode",
    "CxxConfig",
    "CxxPredictor",
    "DataLayoutType",
    "Place",
    "PowerMode",
    "PrecisionType",
    "TargetType",
    "Tensor",
    "create_paddle_predictor",
]
