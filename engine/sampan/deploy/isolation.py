"""Keeps one item's failure from the others in its batch."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .deployment import Deployment, Prepared

T = TypeVar("T")


def outcomes(run: Callable[[list[T]], Sequence[Any]], items: list[T]) -> Sequence[Any]:
    """A result or an exception for each item. If `run` itself raises, the items are tried one by one."""
    try:
        return run(items)
    except Exception as error:  # a user's step can raise anything
        if len(items) == 1:
            return [error]
    return [outcome for item in items for outcome in outcomes(run, [item])]


def run_apart(deployment: Deployment, prepare: Callable[[T], Prepared], items: Sequence[T]) -> list[Any]:
    """Each item's results, or the exception that preparing or running it gave."""
    prepared = [outcomes(lambda alone: [prepare(*alone)], [item])[0] for item in items]
    good = [item for item in prepared if not isinstance(item, Exception)]
    results = iter(outcomes(deployment.run_prepared, good) if good else ())
    return [item if isinstance(item, Exception) else next(results) for item in prepared]
