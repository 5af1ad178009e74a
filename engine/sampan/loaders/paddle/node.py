"""One Paddle operator as a lowering sees it, and the table of lowerings."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from ...errors import OperandError
from ...graph.dtypes import INT64, DType
from ...ops.base import OpGraph
from ...ops.movement.copies import Concat
from ...ops.movement.views import Reshape
from ..builder import GraphBuilder, Unsupported
from .program import Block, Operation, Variable, element_type

T = TypeVar("T")


class Scope(Protocol):
    builder: GraphBuilder
    variables: Mapping[str, Variable]
    captured: list[str]  # the outer tensors that it has read

    def resolve(self, variable: str) -> str:
        """The tensor that a variable holds now."""

    def find(self, variable: str) -> str:
        """The same, or an empty name if it holds nothing."""

    def enter(self, block: Block, dtypes: Sequence[DType]) -> Scope:
        """Lowers an inner block, as a graph with inputs of these types. The last ones are the block's arguments."""

    def leave(self, outputs: Sequence[str]) -> OpGraph:
        """Completes the graph of an inner block."""


@dataclass(slots=True)
class PaddleNode:
    """Slots and attributes have the names of the protobuf format, whichever format the operator came from."""

    operation: Operation
    scope: Scope

    @property
    def type(self) -> str:
        return self.operation.type

    def inputs(self, slot: str) -> list[str]:
        return [self.scope.resolve(variable) for variable in self.operation.inputs.get(slot, ())]

    def input(self, slot: str) -> str:
        """An optional input, or an empty name."""
        return next(iter(self.inputs(slot)), "")

    def __getitem__(self, slot: str) -> str:
        """A required input."""
        if not (name := self.input(slot)):
            raise OperandError(f"the input '{slot}' is missing")
        return name

    def output_count(self, slot: str) -> int:
        return len(self.operation.outputs.get(slot, ()))

    def declared(self, slot: str) -> Variable:
        names = self.operation.inputs.get(slot) or self.operation.outputs.get(slot)
        if not names or names[0] not in self.scope.variables:
            raise OperandError(f"'{slot}' is missing or not declared")
        return self.scope.variables[names[0]]

    def shape(self, slot: str) -> tuple[int, ...]:
        """The declared shape of an input or output. Only the rank and the sizes of parameters are sure to hold."""
        return self.declared(slot).shape

    def rank(self, slot: str) -> int:
        return len(self.shape(slot))

    def _attribute(self, name: str, default: Any) -> Any:
        """Paddle 3 passes many former attributes as operands, which are nearly always constants."""
        if not (tensors := self.inputs(name)):
            return self.operation.attributes.get(name, default)
        arrays = [self.scope.builder.known(tensor) for tensor in tensors]
        if any(array is None for array in arrays):
            raise Unsupported(f"with a computed {name}")
        values = tuple(value for array in arrays for value in array.ravel().tolist())
        if not values and not isinstance(default, tuple):
            raise OperandError(f"its {name} is empty")
        return values if isinstance(default, tuple) else values[0]

    def get(self, name: str, default: T) -> T:
        """An attribute of the default's type."""
        value, kind = self._attribute(name, default), type(default)
        if kind in (int, float, bool) and isinstance(value, int | float) and (kind is float or value % 1 == 0):
            value = kind(value)  # type: ignore[call-arg]
        if default is not None and not isinstance(value, kind):
            raise OperandError(f"the attribute '{name}' must be of type {kind.__name__}")
        return value  # type: ignore[no-any-return]

    def divisor(self, name: str, default: float) -> float:
        if (value := self.get(name, default)) == 0:
            raise OperandError(f"the attribute '{name}' must not be 0")
        return value

    def flag(self, name: str, default: bool = False) -> bool:
        return self.get(name, default)

    def ints(self, name: str, default: tuple[int, ...] = ()) -> tuple[int, ...]:
        """A list of integers. One integer counts as a list too."""
        values = self._attribute(name, default)
        values = values if isinstance(values, tuple) else (values,)
        if not all(type(value) is int for value in values):
            raise OperandError(f"the attribute '{name}' must hold integers")
        return values

    def floats(self, name: str) -> tuple[float, ...]:
        values = self._attribute(name, ())
        values = values if isinstance(values, tuple) else (values,)
        if not all(isinstance(value, int | float) for value in values):
            raise OperandError(f"the attribute '{name}' must hold numbers")
        return tuple(map(float, values))

    def choice(self, name: str, *allowed: str) -> str:
        """The first of the allowed values is the default."""
        value = self.get(name, allowed[0]) or allowed[0]
        if value not in allowed:
            raise Unsupported(f"with {name} {value!r}")
        return value

    def dtype(self, name: str, default: DType) -> DType:
        code = self.operation.attributes.get(name, -1)
        return default if code in (-1, "undefined", "Undefined(ALL_DTYPE)") else element_type(code)

    def sizes(self, name: str, *slots: str) -> str:
        """A vector of int64: from the first of the slots that holds a tensor or a list of them, else the attribute."""
        g = self.scope.builder
        tensors = next(filter(None, map(self.inputs, (*slots, name))), [])
        if all(g.known(tensor) is not None for tensor in tensors):
            values = [value for tensor in tensors for value in g.known(tensor).ravel().tolist()]
            return g.constant(values if tensors else self.ints(name))
        parts = [g.add(Reshape(), g.cast(tensor, INT64), g.constant([-1])) for tensor in tensors]
        return parts[0] if len(parts) == 1 else g.add(Concat(axis=0), *parts)


# A lowering adds operators. It returns the tensors of the main output, such as Out or Y, or those of each slot.
Tensors: TypeAlias = str | Sequence[str]
Lowering: TypeAlias = Callable[[GraphBuilder, PaddleNode], Tensors | Mapping[str, Tensors]]


class Slots(NamedTuple):
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    renamed: dict[str, str]


LOWERINGS: dict[str, Lowering] = {}
SLOTS: dict[str, Slots] = {}


def lowers(*operators: str) -> Callable[[Lowering], Lowering]:
    """Registers a lowering for operators of either format.

    An operator that Paddle 3 has comes with its slots, as in "topk(X k) Out Indices" or "pow(X y=factor)".
    It names the operands in order, renames attributes, and names the results if there is more to them than Out.
    An operand that used to be an attribute takes that attribute's name.
    """

    def register(lowering: Lowering) -> Lowering:
        for operator in operators:
            name, has_slots, rest = operator.partition("(")
            LOWERINGS[name] = lowering
            if has_slots:
                operands, results = (part.split() for part in rest.split(")"))
                renamed = dict(word.split("=") for word in operands if "=" in word)
                inputs = tuple(word for word in operands if "=" not in word)
                SLOTS[name] = Slots(inputs, tuple(results) or ("Out",), renamed)
        return lowering

    return register
