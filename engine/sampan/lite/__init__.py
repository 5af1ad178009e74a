"""Paddle-Lite's Python interface: `from sampan.lite import *` takes the place of `from paddlelite.lite import *`."""

from .config import CxxConfig, MobileConfig
from .opt import Opt
from .places import CLPrecisionType, CLTuneMode, DataLayoutType, Place, PowerMode, PrecisionType, TargetType
from .predictor import CxxPredictor, LightPredictor, Tensor, create_paddle_predictor

__all__ = [
    "CLPrecisionType",
    "CLTuneMode",
    "CxxConfig",
    "CxxPredictor",
    "DataLayoutType",
    "LightPredictor",
    "MobileConfig",
    "Opt",
    "Place",
    "PowerMode",
    "PrecisionType",
    "TargetType",
    "Tensor",
    "create_paddle_predictor",
]
