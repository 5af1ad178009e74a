"""A deformable convolution, which both formats have, as a pointwise one over gathered patches."""

from ..ops.images.warping import DeformedPatches
from ..ops.movement.axes import SwapLastAxes
from ..ops.movement.sizes import ShapeOf
from ..ops.movement.views import AlignAxes, Flatten, Reshape
from ..ops.products.conv import Conv
from .builder import GraphBuilder


def deformable_conv(
    g: GraphBuilder, op: DeformedPatches, images: str, weights: str, offsets: str, mask: str, bias: str = ""
) -> str:
    patches = g.add(op, images, g.add(ShapeOf(start=2), weights), offsets, mask)
    taps_first = g.add(SwapLastAxes(), g.add(Reshape(), weights, g.constant([0, 0, -1])))
    pointwise = g.add(AlignAxes(axis=0), g.add(Flatten(), taps_first), weights)
    return g.add(Conv(groups=op.groups), patches, pointwise, bias)
