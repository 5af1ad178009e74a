"""LoD levels as operators use them. A level is traced, so all that reads its offsets goes through `lift`."""

import numpy as np

from ...errors import OperandError
from ...graph.dtypes import INT64, Array
from ...graph.lod import Level, Lod
from ...graph.tracing import lift
from ...graph.value import Value


def required_lod(value: Value, role: str = "its input") -> Lod:
    if not value.lod:
        raise OperandError(f"{role} has no LoD: give the model's input one, as in lods={{name: [[0, 3, 7]]}}")
    if not value.shape or level_end(value.lod[-1]) != value.shape[0]:
        raise OperandError(f"the LoD of {role} ends at {level_end(value.lod[-1])}, which is not its number of rows")
    return value.lod


def sequence_count(level: Level) -> int:
    return lift(len, level) - 1


def level_end(level: Level) -> int:
    return lift(_last, level)


def offsets_of(level: Level) -> Value:
    """The level as an int64 array, for a kernel."""
    return Value.of_table(lift(_as_array, level))


def lengths_of(level: Level) -> Array:
    return np.diff(_as_array(level))


def level_of(lengths: Array) -> Level:
    return (0, *np.cumsum(lengths).tolist())


def bad_length(length: int, steps: int) -> str:
    return f"a sequence's length must be from 0 to {steps}, the number of steps, but is {length}"


def _last(level: Level) -> int:
    return level[-1]


def _as_array(level: Level) -> Array:
    return np.array(level, INT64)
