"""Where a page's lines lie, and the order in which they are read."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ....graph.dtypes import Array


class TextRegion(NamedTuple):
    corners: Array  # x and y in the picture, clockwise from the top left
    same_row: Sequence[float]  # across and down: lines that begin closer than this are in one row
    length: float
    vertical: bool  # its picture was laid on its side, with the top to the left
    page_upside_down: bool = False


def reading_order(regions: Sequence[TextRegion], quarter_turns: int = 0) -> list[int]:
    """The regions' positions, row by row and from left to right, on a page that was turned clockwise so often."""
    starts = []
    for region in regions:
        x, y = region.corners[quarter_turns].tolist()
        starts.append([(x, y), (y, -x), (-x, -y), (-y, x)][quarter_turns])
    reach = [region.same_row[1 - quarter_turns % 2] for region in regions]
    order: list[int] = []
    for line in sorted(range(len(regions)), key=lambda line: starts[line][::-1]):
        (x, y), place = starts[line], len(order)
        while place:
            before = order[place - 1]
            if x >= starts[before][0] or abs(y - starts[before][1]) >= min(reach[line], reach[before]):
                break
            place -= 1
        order.insert(place, line)
    return order


def page_turns(regions: Sequence[TextRegion], upside_down: Sequence[bool]) -> int:
    """The quarter turns, clockwise, with which most of the text lies."""
    turns = [region.vertical + 2 * turned for region, turned in zip(regions, upside_down, strict=True)]
    return int(np.bincount(turns, [region.length for region in regions]).argmax())
