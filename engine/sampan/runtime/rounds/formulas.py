"""Translates a trace's tape for C, so that a round with another counter or other sizes needs no Python.

Formulas use the tape's own slots. What C cannot compute stays as it is now, under guards on all that it depends on.
"""

import operator
from collections.abc import Sequence
from typing import Any

from ... import native
from ...graph.dtypes import INT32, INT64, Array
from ...graph.tracing import Dim, TapeEntry, fits_width
from ...graph.value import assemble
from ...native.scripts import Formula
from ..plans import Plan
from ..trace import traces_elements

MOST_COMPARED_BYTES = 256  # of a shape tensor that holds no sizes, such as a condition

_OPERATIONS: dict[Any, str] = {
    operator.add: "add",
    operator.mul: "mul",
    operator.floordiv: "floordiv",
    operator.mod: "mod",
    operator.eq: "equal",
    operator.lt: "less",
    min: "min",
    max: "max",
    fits_width: "fits_bits",
}


class Untranslatable(Exception):
    """The segment has a tensor that a script cannot describe or compare."""


def _is_word(value: Any) -> bool:
    return type(value) in (int, bool) and fits_width(value, 64)


class Formulas:
    """`values` are the plan's, with tables of their own where formulas write them."""

    def __init__(self, plan: Plan, arrays: Sequence[Array], inputs: Sequence[int], outputs: Sequence[int]) -> None:
        self.values, self.formulas = list(plan.values), list[Formula]()
        self.slots = [int(value) if _is_word(value) else 0 for value in self.values]
        self.varying: set[int] = set()
        self._tables: dict[int, Sequence[int]] = {}  # the slots of arrays that formulas fill, with their elements'
        self._scratch = self.new_slot()
        self._read_inputs(plan, arrays, inputs)
        for entry in plan.trace.tape.entries():
            if any(slot in self.varying or slot in self._tables for slot in entry.operands):
                self._translate(entry)
        for tensor, value in zip(outputs, plan.trace.outputs, strict=True):
            if value.rank > native.RANK:
                raise Untranslatable
            self.emit("set_rank", tensor, right=value.rank)
            for axis, size in enumerate(value.shape):
                self.emit("set_size", tensor, self.slot_of(size), axis)

    def emit(self, operation: str, result: int = 0, left: int = 0, right: int = 0) -> int:
        self.formulas.append(Formula(native.enum("formula_" + operation), result, left, right))
        return result

    def new_slot(self, value: int = 0) -> int:
        if not fits_width(value, 64):
            raise Untranslatable
        self.slots.append(value)
        return len(self.slots) - 1

    def slot_of(self, size: Any) -> int:
        """The tape is shared and finished, so a product that it lacks is computed here."""
        if not isinstance(size, Dim):
            return self.new_slot(int(size))
        if not all(_is_word(self.values[factor]) for factor in size.factors):
            raise Untranslatable
        slot, *factors = size.factors if size.coefficient == 1 else (self.new_slot(size.coefficient), *size.factors)
        for factor in factors:
            slot = self.emit("mul", self.new_slot(), slot, factor)
        return slot

    def _read_inputs(self, plan: Plan, arrays: Sequence[Array], inputs: Sequence[int]) -> None:
        """The leaves come in the trace's order, so each rank and size is checked before what it bounds is read."""
        trace, leaves = plan.trace, list[list[tuple[str, int, int, int]]]()
        for name, array, tensor in zip(trace.stage.inputs, arrays, inputs, strict=True):
            leaves += [[("get_rank", tensor, 0, array.ndim)], []]  # a body's inputs have no LoD
            leaves += [[("get_size", tensor, axis, size)] for axis, size in enumerate(array.shape)]
            if name in trace.stage.shape_tensors and traces_elements(array):
                getter = f"get_{array.dtype.name}"
                leaves += [[(getter, tensor, index, n)] for index, n in enumerate(array.ravel().tolist())]
            elif name in trace.stage.shape_tensors:
                if array.nbytes > MOST_COMPARED_BYTES:
                    raise Untranslatable
                leaves.append([("get_byte", tensor, index, byte) for index, byte in enumerate(array.tobytes())])
        slots = trace.leaf_slots()
        for position, reads in enumerate(leaves):
            for getter, tensor, index, value in reads:
                slot = slots.get(position)
                if slot is None:
                    self.emit("require", left=self.emit(getter, self._scratch, tensor, index), right=value)
                elif slot in self.varying:
                    self.emit("equal", self._scratch, self.emit(getter, self._scratch, tensor, index), slot)
                    self.emit("require", left=self._scratch, right=1)
                else:
                    self.varying.add(self.emit(getter, slot, tensor, index))

    def _translate(self, entry: TapeEntry) -> None:
        slot, function, operands, is_guard = entry
        numbers = [self.values[each] for each in (slot, *operands)]
        if function in _OPERATIONS and len(operands) == 2 and all(map(_is_word, numbers)):
            self.emit(_OPERATIONS[function], slot, *operands)
            self._pin(slot) if is_guard else self.varying.add(slot)
        elif function is assemble and numbers[0].dtype in (INT32, INT64) and all(map(_is_word, numbers[3:])):
            table = self.values[slot] = numbers[0].copy()
            address, self._tables[slot] = self.new_slot(native.address_of(table)), operands[2:]
            for index, element in enumerate(operands[2:]):
                if element in self.varying:
                    self.emit(f"set_{table.dtype.name}", address, element, index)
        else:
            for operand in operands:
                for element in self.varying.intersection(self._tables.get(operand, [operand])):
                    self._pin(element)

    def _pin(self, slot: int) -> None:
        self.emit("require", left=slot, right=self.slots[slot])
        self.varying.discard(slot)
