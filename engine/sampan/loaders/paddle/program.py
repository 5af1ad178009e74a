"""A Paddle program, in the one form that both of its file formats are read into."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...errors import OperandError
from ...graph.dtypes import DType
from ..builder import Unsupported

# Protobuf programs and parameter files number the types. JSON programs name them as NumPy does.
_TYPE_NAMES = dict(enumerate("bool int16 int32 int64 float16 float32 float64".split())) | {20: "uint8", 21: "int8"}


class Damaged(Exception):
    """The file breaks the rules of its format."""


def number_from(text: str) -> float:
    try:
        return int(text) if text.lstrip("-").isdigit() else float(text)
    except ValueError:
        raise OperandError(f"{text!r:.60} is no number") from None


def element_type(code: int | str) -> DType:
    name = _TYPE_NAMES.get(code) if isinstance(code, int) else code
    if name not in _TYPE_NAMES.values():
        raise Unsupported(f"of element type {code}")
    return np.dtype(name)


class Variable(NamedTuple):
    """What a program declares. Only the types of inputs can be trusted. A size of -1 is open."""

    type: int | str
    shape: tuple[int, ...]
    has_lod: bool = False


@dataclass(slots=True)
class Operation:
    """Slots hold lists of variables. A variable may be written more than once."""

    type: str
    inputs: dict[str, list[str]]
    outputs: dict[str, list[str]]
    attributes: dict[str, Any] = field(default_factory=dict)
    blocks: list[Block] = field(default_factory=list)


@dataclass(slots=True)
class Block:
    """It may read outer variables, but hands on what it writes only as results. A loop's first is its condition."""

    operations: list[Operation] = field(default_factory=list)
    arguments: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)

    @property
    def written(self) -> list[str]:
        return [variable for op in self.operations for slot in op.outputs.values() for variable in slot]


@dataclass
class Program:
    main: Block = field(default_factory=Block)  # its arguments and results are the model's inputs and outputs
    variables: dict[str, Variable] = field(default_factory=dict)
    parameters: list[str] = field(default_factory=list)
