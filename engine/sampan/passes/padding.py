"""Moves a padding with zeros into the convolution that follows it."""

from ..ops.base import OpGraph
from ..ops.movement.copies import Pad
from ..ops.products.conv import Conv
from .matcher import Index


def fuse_padding(graph: OpGraph) -> None:
    index = Index(graph)
    for position, conv in enumerate(graph.nodes):
        if not isinstance(conv, Conv) or conv.window.same:
            continue
        pad, weights = index.producers.get(conv.inputs[0]), index.constant(conv.inputs[1])
        if not isinstance(pad, Pad) or weights is None or not (extra := _spatial_zeros(pad, weights.ndim, index)):
            continue
        own = conv.window.pads or (0,) * len(extra)
        if len(own) == len(extra):
            window = conv.window.replaced(pads=tuple(a + b for a, b in zip(own, extra, strict=True)))
            graph.nodes[position] = conv.replaced(window=window, inputs=(pad.inputs[0], *conv.inputs[1:]))


def _spatial_zeros(pad: Pad, rank: int, index: Index) -> list[int]:
    _, amounts, fill, axes = (*pad.inputs, "", "")[:4]
    pads, zero = index.constant(amounts), index.scalar(fill)
    if (
        pad.mode != "constant"
        or axes
        or pads is None
        or pads.size != 2 * rank
        or (fill and (zero is None or zero != 0))
    ):
        return []
    sides = pads.reshape(2, rank)
    return [] if sides[:, :2].any() or (sides < 0).any() else list(sides[:, 2:].ravel().tolist())
