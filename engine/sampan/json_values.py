"""Turns results into values that JSON can hold."""

import json
import math
from typing import Any

import numpy as np


def json_safe(value: Any) -> Any:
    """Arrays become lists. JSON has no NaN or infinity, so they become strings, as does any foreign type."""
    if isinstance(value, np.ndarray | np.generic):
        plain = value.dtype.kind in "iub" or (value.dtype.kind == "f" and np.isfinite(value).all())
        return value.tolist() if plain else json_safe(value.tolist())
    if isinstance(value, dict):
        return {str(key): json_safe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_safe(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    return value if value is None or isinstance(value, str | int) else str(value)
