"""Lowerings of the operators that sample images at given places."""

from itertools import product

from ....errors import OperandError
from ....ops.images.warping import AffineGrid, DeformedPatches, GridSample
from ....ops.movement.copies import Concat, Pad
from ....ops.movement.views import Slice
from ....ops.products.columns import Col2Im
from ....ops.window import Window
from ...builder import GraphBuilder, Unsupported
from ...deformable import deformable_conv
from ..node import PaddleNode, lowers
from .compose import END, reshaped, size_of, unsqueezed
from .nn import window_of

_BORDERS = {"zeros": "zeros", "border": "edge", "reflection": "reflect"}
WIDEST_UNFOLD = 64


@lowers("grid_sampler", "grid_sample(X Grid)")
def _grid_sample(g: GraphBuilder, node: PaddleNode) -> str:
    op = GridSample(
        mode=node.choice("mode", "bilinear", "nearest").removeprefix("bi"),
        border=_BORDERS[node.choice("padding_mode", *_BORDERS)],
        align_corners=node.flag("align_corners", True),
    )
    return g.add(op, node["X"], node["Grid"])


@lowers("affine_grid(Theta output_shape)")
def _affine_grid(g: GraphBuilder, node: PaddleNode) -> str:
    op = AffineGrid(align_corners=node.flag("align_corners", True))
    return g.add(op, node["Theta"], node.sizes("output_shape", "OutputShape"))


@lowers("deformable_conv_v1", "deformable_conv(Input Offset Filter Mask)")
def _deformable_conv(g: GraphBuilder, node: PaddleNode) -> str:
    groups, offset_groups = node.get("groups", 1), node.get("deformable_groups", 1)
    op = DeformedPatches(window=window_of(node), groups=groups, offset_groups=offset_groups)
    return deformable_conv(g, op, node["Input"], node["Filter"], node["Offset"], node.input("Mask"))


@lowers("unfold(X)")
def _unfold(g: GraphBuilder, node: PaddleNode) -> str:
    """Each tap of the window is a strided slice."""
    kernel, dilations, (top, left, bottom, right) = map(node.ints, ("kernel_sizes", "dilations", "paddings"))
    if len(kernel) != 2:
        raise OperandError(f"the window must have two axes, not {len(kernel)}")
    if max(kernel) > WIDEST_UNFOLD:
        raise Unsupported(f"with a window wider than {WIDEST_UNFOLD}")
    padded, taps = g.add(Pad(), node["X"], g.constant([0, 0, top, left, 0, 0, bottom, right])), []
    for tap in product(*map(range, kernel)):
        starts = [at * gap for at, gap in zip(tap, dilations, strict=True)]
        ends = [(at + 1 - size) * gap or END for at, size, gap in zip(tap, kernel, dilations, strict=True)]
        picked = g.add(Slice(), padded, *map(g.constant, (starts, ends, (2, 3), node.ints("strides"))))
        taps.append(unsqueezed(g, picked, 2))
    channels = g.apply("Mul", size_of(g, padded, 1), len(taps))
    return reshaped(g, g.add(Concat(axis=2), *taps), 0, channels, -1)


@lowers("fold(X) Y")
def _fold(g: GraphBuilder, node: PaddleNode) -> str:
    window = Window(strides=node.ints("strides"), dilations=node.ints("dilations"), pads=node.ints("paddings"))
    return g.add(Col2Im(window=window), node["X"], node.sizes("output_sizes"), node.sizes("kernel_sizes"))
