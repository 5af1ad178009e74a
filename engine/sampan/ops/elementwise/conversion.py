"""Conversions that involve strings, or the narrow types of ml_dtypes."""

import math
from typing import Annotated, Any

import numpy as np

from ...errors import OperandError
from ...graph.dtypes import FLOAT32, FLOAT64, INT64, MOVABLE, STRING, Array, DType, bit_width, kind_of
from ...graph.value import Value
from ..base import Operator
from ..flow import Flow, broadcasting
from .maps import Cast


class Convert(Operator):
    """`saturate` concerns the 8-bit floats, and `rounding` only the one that holds powers of two."""

    to: DType
    saturate: bool = True
    saturate_infinity: bool = True
    rounding: Annotated[str, ("up", "down", "nearest")] = "up"

    @property
    def type(self) -> str:
        return "Cast"

    def output_dtypes(self, dtype: DType) -> list[DType]:
        return [self.to]

    def axis_flow(self, outs: list[Value], *inputs: Value) -> Flow:
        return broadcasting(outs, *inputs)

    def compute(self, data: Array) -> list[Array]:
        if data.dtype == self.to:
            return [data]
        numbers = _parsed(data, self.to) if data.dtype == STRING else in_numpy_type(data)
        if self.to == STRING:
            return [np.array(list(map(_written, numbers.ravel())), STRING).reshape(data.shape)]
        if numbers.dtype.kind == "c" and self.to.kind not in "cb":
            numbers = numbers.real  # as NumPy does, but it would warn
        if self.to.name == "float8_e8m0fnu":
            return [self._power_of_two(numbers.astype(FLOAT64)).view(self.to)]
        if self.to.name.startswith("float8") and self.saturate:
            numbers = self._saturated(numbers.astype(FLOAT64))
        elif kind_of(self.to) in "iu" and self.to.kind == "V":
            numbers = _narrow_integers(numbers, self.to)
        return [numbers.astype(self.to)]

    def _saturated(self, numbers: Array) -> Array:
        import ml_dtypes

        largest = float(ml_dtypes.finfo(self.to).max)  # type: ignore[no-untyped-call]
        return np.where(self.saturate_infinity | np.isfinite(numbers), numbers.clip(-largest, largest), numbers)

    def _power_of_two(self, numbers: Array) -> Array:
        """The biased exponents, with 255 for NaN."""
        magnitude = np.abs(numbers)
        clipped = magnitude.clip(2.0**-127, 2.0**127)
        fraction, exponent = np.frexp(clipped)
        carry = {"up": fraction > 0.5, "nearest": fraction >= 0.75, "down": False}[self.rounding]
        valid = ~np.isnan(magnitude) if self.saturate else clipped == magnitude
        return np.where(valid, exponent + 126 + carry, 255).astype(np.uint8)


def conversion(source: DType, to: DType) -> Operator:
    return Cast(to=to) if {source, to} <= MOVABLE else Convert(to=to)


def in_numpy_type(data: Array) -> Array:
    """The same numbers in a type that NumPy can compute with."""
    if data.dtype.type.__module__ == "numpy":
        return data
    return data.astype(FLOAT32 if kind_of(data.dtype) == "f" else np.int8)


def _narrow_integers(numbers: Array, to: DType) -> Array:
    """Integers wrap. Floats that are out of range have no defined result, and give 0 as in ml_dtypes."""
    whole, count = numbers.astype(INT64), 1 << bit_width(to)
    lowest = -count // 2 if kind_of(to) == "i" else 0
    return np.where((lowest <= whole) & (whole < lowest + count), whole, 0) if numbers.dtype.kind == "f" else whole


def _parsed(texts: Array, to: DType) -> Array:
    def number(text: str) -> float:
        try:
            return int(text) if kind_of(to) in "iu" and text.strip().lstrip("+-").isdigit() else float(text)
        except ValueError:
            raise OperandError(f"{text!r} is no number") from None

    numbers = np.vectorize(number, [STRING])(texts)
    return np.asarray(numbers).astype(to if to.kind in "iu" else FLOAT64)


def _written(number: Any) -> str:
    if not isinstance(number, np.floating):
        return str(int(number))
    if math.isfinite(number):
        return np.format_float_positional(number, trim="-")
    return "NaN" if math.isnan(number) else "INF" if number > 0 else "-INF"


class BitCast(Operator):
    """Reads each element's bits as another type of the same width."""

    widens_halves = False
    to: DType

    def output_dtypes(self, dtype: DType) -> list[DType]:
        if STRING in (dtype, self.to) or self.to.names or bit_width(dtype) != bit_width(self.to):
            raise OperandError(f"{dtype} and {self.to} do not have the same width")
        return [self.to]

    def axis_flow(self, outs: list[Value], *inputs: Value) -> Flow:
        return broadcasting(outs, *inputs)

    def compute(self, data: Array) -> list[Array]:
        return [data.view(self.to)]
