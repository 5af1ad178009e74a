"""Reads the JSON in a model's file, and takes nothing in it on trust."""

import json
from typing import Any, TypeVar

from ..errors import OperandError

T = TypeVar("T")


def parse(data: bytes | memoryview) -> Any:
    try:
        return json.loads(bytes(data))
    except (ValueError, RecursionError) as cause:
        raise OperandError(f"its JSON is not valid: {cause}") from None


def refusal(value: Any, wanted: str) -> OperandError:
    return OperandError(f"{value!r:.60} stands where {wanted} belongs")


def typed(value: Any, kind: type[T]) -> T:
    if type(value) is not kind:
        raise refusal(value, f"a value of type {kind.__name__}")
    return value


def at(value: Any, *path: str | int) -> Any:
    """Follows keys and positions."""
    for step in path:
        if step not in (typed(value, dict) if isinstance(step, str) else range(len(typed(value, list)))):
            raise OperandError(f"it lacks {step!r}" if isinstance(step, str) else f"a list has no entry {step}")
        value = value[step]
    return value


def listed(value: Any, key: str) -> list[Any]:
    """A list that may be left out."""
    return typed(typed(value, dict).get(key, []), list)
