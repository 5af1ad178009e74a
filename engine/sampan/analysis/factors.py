"""Where an item's own tensor lies within the batch's.

An axis is a product of factors, outermost first, such as items x heads. An axis of size 1 has none.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from ..graph.shapes import Shape

SHARED = "shared"  # the item has all of it
ITEMS = "items"  # the item has its own stretch
TOKENS = "tokens"  # the item has the start, and the rest is padding
# Any other role stands for the rows under one input's LoD, of which the item has those of its own sequences.


class Unproved(Exception):
    """The batch may differ from the item."""


class Factor(NamedTuple):
    role: str
    whole: int  # its size in the batch
    alone: int


Factors: TypeAlias = tuple[Factor, ...]


def shared(size: int) -> Factors:
    return () if size == 1 else (Factor(SHARED, size, size),)


def roles(factors: Iterable[Factor]) -> set[str]:
    return {factor.role for factor in factors}


def sizes(factors: Factors) -> tuple[int, int]:
    return math.prod(factor.whole for factor in factors), math.prod(factor.alone for factor in factors)


def merged(axes: Iterable[Factors]) -> Factors:
    """The factors of one axis that runs over all of these."""
    result: list[Factor] = []
    for factor in (factor for factors in axes for factor in factors):
        if result and result[-1].role == factor.role == SHARED:
            result[-1:] = shared(result[-1].whole * factor.whole)
        else:
            result.append(factor)
    return tuple(result)


def reshaped(axes: Iterable[Factors], whole: Shape, alone: Shape) -> list[Factors]:
    """Deals the factors out to the new axes. Only a shared one can be cut in two."""
    waiting, result = list(merged(axes)), []
    for room, own_room in zip(whole, alone, strict=True):
        taken = []
        while room != 1 and waiting:
            factor = waiting.pop(0)
            if factor.role == SHARED and room % factor.whole != 0 and factor.whole % room == 0:
                waiting[:0] = shared(factor.whole // room)
                factor = Factor(SHARED, room, room)
            if room % factor.whole != 0 or own_room % factor.alone != 0:
                raise Unproved
            taken.append(factor)
            room, own_room = room // factor.whole, own_room // factor.alone
        if own_room != 1:
            raise Unproved
        result.append(tuple(taken))
    if waiting:
        raise Unproved
    return result
