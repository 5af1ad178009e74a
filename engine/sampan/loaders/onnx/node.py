"""One ONNX node as a lowering sees it, and the table of lowerings."""

import builtins
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from ...errors import OperandError
from ...graph.dtypes import DType
from ...ops.base import OpGraph
from ..builder import GraphBuilder, Unsupported
from .proto import GraphProto

T = TypeVar("T")


class UnknownChoice(Unsupported):
    """A function body must not stand in here, since it would take the value for the default."""


class _Operands(list[str]):
    """A node's inputs. Asking for one by its position says that it is needed."""

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, int) and not (-len(self) <= index < len(self) and super().__getitem__(index)):
            raise OperandError("an input that it needs is left out")
        return super().__getitem__(index)


@dataclass(slots=True)
class OnnxNode:
    type: str
    opset: int
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    # Takes the types of a subgraph's inputs, and also gives the outer tensors that it uses.
    read_graph: Callable[[GraphProto, Sequence[DType]], tuple[OpGraph, list[str]]]

    def __post_init__(self) -> None:
        self.inputs = _Operands(self.inputs)

    def input(self, index: int) -> str:
        """An optional input's name, or an empty one."""
        return "".join(self.inputs[index : index + 1])

    def first(self, count: int) -> list[str]:
        """The inputs that it needs. Optional ones may follow."""
        return [self.inputs[index] for index in range(count)]

    def exactly(self, count: int) -> list[str]:
        if any(self.inputs[count:]):
            raise OperandError(f"it takes {count} inputs, not {len(self.inputs)}")
        return self.first(count)

    def get(self, name: str, default: T) -> T:
        """An attribute of the default's type."""
        value: T = self.attributes.get(name, default)
        if default is not None and not isinstance(value, type(default)):
            raise OperandError(f"the attribute '{name}' must be of type {type(default).__name__}")
        return value

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.get(name, int(default)))

    def ints(self, name: str) -> tuple[int, ...]:
        return self._list(name, (int,), "integers")

    def required(self, name: str, kind: builtins.type[T]) -> T:
        if name not in self.attributes:
            raise OperandError(f"the attribute '{name}' is missing")
        if not isinstance(value := self.attributes[name], kind):
            raise OperandError(f"the attribute '{name}' must be of type {kind.__name__}")
        return value

    def floats(self, name: str) -> tuple[float, ...]:
        return self._list(name, (float, int), "numbers")

    def texts(self, name: str) -> tuple[str, ...]:
        return self._list(name, (str,), "texts")

    def _list(self, name: str, kinds: tuple[builtins.type, ...], plural: str) -> tuple[Any, ...]:
        values: tuple[Any, ...] = self.get(name, ())
        if not all(type(value) in kinds for value in values):
            raise OperandError(f"the attribute '{name}' must hold {plural}")
        return values

    def choice(self, name: str, *allowed: str) -> str:
        """The first of the allowed values is the default."""
        value = self.get(name, allowed[0]) or allowed[0]
        if value not in allowed:
            raise UnknownChoice(f"with {name} {value!r}")
        return value

    def operand(self, g: GraphBuilder, index: int, name: str) -> str:
        """Integers that older opsets give as an attribute and newer ones as an input."""
        return g.constant(self.ints(name)) if name in self.attributes else self.input(index)


# A lowering adds operators, and returns the tensors that are the node's outputs.
Lowering: TypeAlias = Callable[[GraphBuilder, OnnxNode], str | Sequence[str]]
LOWERINGS: dict[tuple[str, str], Lowering] = {}


def lowers(*types: str, domain: str = "") -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys([(domain, name) for name in types], lowering))
        return lowering

    return register
