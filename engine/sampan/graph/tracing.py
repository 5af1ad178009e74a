"""Shape arithmetic that is recorded once and replayed for other shapes.

Operators are written in plain integers. While a plan is traced, the sizes that can change are `Dim`s: they act as
their current values and record what is done with them. A comparison records a guard, and a replay is valid only
for inputs that pass every guard. Annotations say `int` for both.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

from ..errors import BUGS, OperandError

T = TypeVar("T")
_UNGUARDED = object()
_MOST_FACTORS = 64  # or a size of 1 that is squared again and again would fill the memory


class TapeEntry(NamedTuple):
    slot: int
    function: Callable[..., Any]
    operands: Sequence[int]
    is_guard: bool


class Tape:
    """A straight-line program over numbered slots."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        self.offsets: dict[int, tuple[Dim, int]] = {}  # the slots that hold a Dim plus a constant
        self._inputs: list[int] = []
        self._program: dict[int, list[Any]] = {}  # slot: [slot, function, operand getter, the value it must have]
        self._known: dict[Any, int] = {}

    def _add(self, value: Any) -> int:
        self.values.append(value)
        return len(self.values) - 1

    def input(self, value: T) -> T:
        """Stands in for the next value that `replay` will be given."""
        self._inputs.append(self._add(value))
        return cast(T, self.wrap(self._inputs[-1]))

    def wrap(self, slot: int) -> Traced:
        value = self.values[slot]
        return Dim(self, value, 1, (slot,)) if type(value) is int else Traced(self, value, slot)

    def slot_of(self, operand: Any) -> int:
        if isinstance(operand, Traced):
            return operand.slot
        if type(operand) is not int:
            return self._add(operand)
        if operand not in self._known:
            self._known[operand] = self._add(operand)
        return self._known[operand]

    def record(self, function: Callable[..., Any], *slots: int) -> int:
        slot = self._known.get((function, slots))
        if slot is None:
            slot = self._known[function, slots] = self._add(function(*[self.values[i] for i in slots]))
            operands = operator.itemgetter(*slots if len(slots) > 1 else [slice(slots[0], slots[0] + 1)])
            self._program[slot] = [slot, function, operands, _UNGUARDED]
        return slot

    def guard(self, comparison: Callable[[Any, Any], bool], left: Any, right: Any) -> bool:
        slot = self.record(comparison, self.slot_of(left), self.slot_of(right))
        outcome: bool = self.values[slot]
        self._program[slot][3] = outcome
        return outcome

    @property
    def input_slots(self) -> Sequence[int]:
        return self._inputs

    def entries(self) -> Iterator[TapeEntry]:
        slots = range(len(self.values))
        for slot, function, operands, required in self._program.values():
            yield TapeEntry(slot, function, operands(slots), required is not _UNGUARDED)

    def replay(self, inputs: Sequence[Any]) -> list[Any] | None:
        """The slots' values for other inputs, or None if these take another path."""
        values = self.values.copy()
        for slot, value in zip(self._inputs, inputs, strict=True):
            values[slot] = value
        return values if _run(self._program.values(), values) else None

    def following(self, changed: Iterable[int]) -> tuple[set[int], Callable[[list[Any]], bool]]:
        """The slots that depend on these, and a function that replays them alone and says whether the guards hold."""
        reached, slots = set(changed), range(len(self.values))
        for slot, _, operands, _ in self._program.values():
            if not reached.isdisjoint(operands(slots)):
                reached.add(slot)
        return reached, partial(_run, [line for slot, line in self._program.items() if slot in reached])


def _run(program: Iterable[list[Any]], values: list[Any]) -> bool:
    try:
        for slot, function, operands, required in program:
            values[slot] = result = function(*operands(values))
            if required is not _UNGUARDED and result != required:
                return False
    except (OperandError, *BUGS):
        return False  # tracing again raises it with the operator's name
    return True


class Traced:
    """Any value that depends on the inputs' shapes, such as a LoD level or a table. Use it through `lift`."""

    __slots__ = ("_slot", "tape", "value")
    __array_ufunc__ = None

    def __init__(self, tape: Tape, value: Any, slot: int) -> None:
        self.tape, self.value, self._slot = tape, value, slot

    @property
    def slot(self) -> int:
        return self._slot

    def replayed(self, values: list[Any]) -> Any:
        return values[self._slot]

    def __repr__(self) -> str:
        return repr(self.value)


class Dim(Traced):
    """An integer, kept as a coefficient times some slots, so that equal products are seen to be equal."""

    __slots__ = ("coefficient", "factors")

    def __init__(self, tape: Tape, value: int, coefficient: int, factors: tuple[int, ...]) -> None:
        self.tape, self.value, self._slot = tape, value, -1
        self.coefficient, self.factors = coefficient, factors

    @property
    def slot(self) -> int:
        if self._slot < 0:
            tape, slot = self.tape, self.factors[0]
            for factor in self.factors[1:]:
                slot = tape.record(operator.mul, slot, factor)
            if self.coefficient != 1:
                slot = tape.record(operator.mul, slot, tape.slot_of(self.coefficient))
            self._slot = slot
        return self._slot

    def replayed(self, values: list[Any]) -> Any:
        return self.coefficient * math.prod(values[factor] for factor in self.factors)

    def _product(self, value: int, coefficient: int, factors: tuple[int, ...]) -> Any:
        return Dim(self.tape, value, coefficient, factors) if coefficient and factors else coefficient

    def __mul__(self, other: Any) -> Any:
        if type(other) is not Dim:
            other = operator.index(other)
            return self._product(self.value * other, self.coefficient * other, self.factors)
        factors = tuple(sorted(self.factors + other.factors))
        if len(factors) > _MOST_FACTORS:
            return lift(operator.mul, self, other)
        return self._product(self.value * other.value, self.coefficient * other.coefficient, factors)

    def __add__(self, other: Any) -> Any:
        if type(other) is Dim:
            if other.factors == self.factors:
                return self._product(self.value + other.value, self.coefficient + other.coefficient, self.factors)
            return lift(operator.add, self, other)
        if other == 0:
            return self
        bare = self.coefficient == 1 and len(self.factors) == 1
        base, offset = self.tape.offsets.get(self.factors[0], (self, 0)) if bare else (self, 0)
        offset += operator.index(other)
        if offset == 0:
            return base
        result = lift(operator.add, base, offset)
        self.tape.offsets[result.slot] = base, offset
        return result

    def _exact_quotient(self, other: Any) -> Any:
        coefficient, factors = (other.coefficient, other.factors) if type(other) is Dim else (other, ())
        left = list(self.factors)
        for factor in factors:
            if factor not in left:
                return None
            left.remove(factor)
        if other == 0 or self.coefficient % coefficient:
            return None
        return self._product(self.value // peek(other), self.coefficient // coefficient, tuple(left))

    def __floordiv__(self, other: Any) -> Any:
        exact = self._exact_quotient(other)
        return lift(operator.floordiv, self, other) if exact is None else exact

    def __mod__(self, other: Any) -> Any:
        return lift(operator.mod, self, other) if self._exact_quotient(other) is None else 0

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __rfloordiv__(self, other: Any) -> Any:
        return lift(operator.floordiv, other, self)

    def __rmod__(self, other: Any) -> Any:
        return lift(operator.mod, other, self)

    __radd__, __rmul__ = __add__, __mul__

    def __eq__(self, other: Any) -> bool:
        return identical(self, other) or self.tape.guard(operator.eq, self, other)

    def __lt__(self, other: Any) -> bool:
        return not identical(self, other) and self.tape.guard(operator.lt, self, other)

    def __gt__(self, other: Any) -> bool:
        return not identical(self, other) and self.tape.guard(operator.lt, other, self)

    def __le__(self, other: Any) -> bool:
        return not self > other

    def __ge__(self, other: Any) -> bool:
        return not self < other

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        """Ties the trace to the current value."""
        return cast(int, pin(self))

    def __hash__(self) -> int:
        return hash(pin(self))


def lift(function: Callable[..., T], *operands: Any) -> T:
    """Calls a pure function, and records the call if an operand is traced."""
    for operand in operands:
        if isinstance(operand, Traced):
            tape = operand.tape
            return cast(T, tape.wrap(tape.record(function, *map(tape.slot_of, operands))))
    return function(*operands)


def identical(a: Any, b: Any) -> bool:
    """Whether two sizes are equal for all inputs. Leaves no guard."""
    if type(a) is Dim:
        return type(b) is Dim and a.coefficient == b.coefficient and a.factors == b.factors
    return type(b) is not Dim and bool(a == b)


def peek(value: T) -> T:
    """The current value, without a guard: only for choices that are right either way."""
    return cast(T, value.value) if isinstance(value, Traced) else value


def pin(value: T) -> T:
    """The current value, with a guard that it stays the same."""
    if isinstance(value, Traced):
        value.tape.guard(_same_float if isinstance(value.value, float) else operator.eq, value, value.value)
    return peek(value)


def _same_float(a: float, b: float) -> bool:
    """NaN does not equal itself, and the two zeros equal each other."""
    return a.hex() == b.hex()


def fits_bits(value: int, bits: int) -> bool:
    """Whether a signed integer of this width holds the value, with a guard. Python's own integers never wrap."""
    return value.tape.guard(fits_width, value, bits) if isinstance(value, Traced) else fits_width(value, bits)


def fits_width(value: int, bits: int) -> bool:
    return value >> bits - 1 in (0, -1)


def replayed(value: Any, values: list[Any]) -> Any:
    """A size, a level, or nested tuples and lists of them, as they are in one replay."""
    if isinstance(value, tuple | list):
        return type(value)(replayed(item, values) for item in value)
    return value.replayed(values) if isinstance(value, Traced) else value


def minimum(a: int, b: int) -> int:
    """The builtin would compare, and so leave a guard."""
    return a if identical(a, b) else lift(min, a, b)


def maximum(a: int, b: int) -> int:
    return a if identical(a, b) else lift(max, a, b)
