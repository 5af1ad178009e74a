"""Keeps one item's failure from the others in its batch."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")


def outcomes(run: Callable[[list[T]], Sequence[Any]], items: list[T]) -> Sequence[Any]:
    """A result or an exception for each item. If `run` itself raises, the items are tried one by one."""
    try:
        return run(items)
    except Exception as error:  # a user's step can raise anything
        if len(items) == 1:
            return [error]
    return [outcome for item in items for outcome in outcomes(run, [item])]
