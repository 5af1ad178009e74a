"""Protobuf's wire format, read in place: no weight is copied and no schema is imported."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..graph.dtypes import Array


class WireError(Exception):
    """The bytes are no protobuf message."""


def _varint(data: memoryview, position: int) -> tuple[int, int]:
    value = data[position]
    if value < 128:
        return value, position + 1
    if data[position + 1] < 128:  # as the lengths of most nodes and the tags of later fields are
        return value & 127 | data[position + 1] << 7, position + 2
    value = 0
    for shift in range(0, 70, 7):
        byte = data[position]
        position += 1
        value |= (byte & 127) << shift
        if byte < 128:
            return (value + (1 << 63) & (1 << 64) - 1) - (1 << 63), position
    raise WireError("a number is too long")


class Message:
    """One message's fields by number. A field's values are integers, or views of its bytes."""

    __slots__ = ("data", "fields")

    def __init__(self, data: Any) -> None:
        if type(data) is not memoryview:
            raise WireError("a number stands where a message belongs")
        fields: dict[int, list[Any]] = {}
        self.data, self.fields = data, fields
        position, end = 0, len(data)
        try:
            while position < end:
                tag, value = data[position], data[position + 1]
                position += 1
                if tag > 127:
                    tag, position = _varint(data, position - 1)
                    value = data[position]
                kind = tag & 7
                if kind in (0, 2):
                    value, position = (value, position + 1) if value < 128 else _varint(data, position)
                elif kind in (1, 5):
                    value = 8 if kind == 1 else 4
                else:
                    raise WireError(f"there is no wire type {kind}")
                if kind and not 0 <= value <= end - position:
                    raise IndexError
                fields.setdefault(tag >> 3, []).append(
                    data[position : (position := position + value)] if kind else value
                )
        except IndexError:
            raise WireError("it ends in the middle of a field") from None

    def __contains__(self, number: int) -> bool:
        return number in self.fields

    def integer(self, number: int, default: int = 0) -> int:
        value = self.fields[number][-1] if number in self.fields else default
        if type(value) is not int:
            raise WireError("bytes stand where a number belongs")
        return value

    def integers(self, number: int) -> list[int]:
        """Packed or not."""
        result = []
        for value in self.fields.get(number, ()):
            if type(value) is int:
                result.append(value)
                continue
            position = 0
            while position < len(value):
                try:
                    item, position = _varint(value, position)
                except IndexError:
                    raise WireError("it ends in the middle of a number") from None
                result.append(item)
        return result

    def chunks(self, number: int) -> list[memoryview]:
        values = self.fields.get(number, [])
        if int in map(type, values):
            raise WireError("a number stands where bytes belong")
        return values

    def reals(self, number: int, dtype: str = "<f4") -> Array:
        """Packed or not."""
        chunks = self.chunks(number)
        if sum(map(len, chunks)) % np.dtype(dtype).itemsize:
            raise WireError("a list of floats is cut short")
        return np.frombuffer(chunks[0] if len(chunks) == 1 else b"".join(chunks), dtype)

    def real(self, number: int, dtype: str = "<f4") -> float:
        values = self.reals(number, dtype)
        return float(values[-1]) if values.size else 0.0

    def texts(self, number: int) -> list[str]:
        try:
            return [str(chunk, "utf-8", "replace") for chunk in self.fields.get(number, ())]
        except TypeError:
            raise WireError("a number stands where text belongs") from None

    def text(self, number: int) -> str:
        try:
            return str(self.fields[number][-1], "utf-8", "replace") if number in self.fields else ""
        except TypeError:
            raise WireError("a number stands where text belongs") from None

    def messages(self, number: int) -> list[Message]:
        return [Message(chunk) for chunk in self.fields.get(number, ())]

    def message(self, number: int) -> Message:
        return Message(self.fields[number][-1]) if number in self.fields else Message(memoryview(b""))
