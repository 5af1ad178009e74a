"""Lowerings of the operators that sample images at given places."""

from itertools import product

from ....errors import OperandError
from ....graph.dtypes import INT64
from ....ops.images.warping import AffineGrid, DeformedPatches, GridSample, RoiPool
from ....ops.movement.copies import Concat, Pad
from ....ops.movement.views import Slice
from ....ops.reductions.cumulative import Cumulate
from ....ops.reductions.reduce import Reduce
from ...builder import GraphBuilder, Unsupported
from ...deformable import deformable_conv
from ..node import PaddleNode, lowers
from .compose import END, counting, reshaped, size_of, unsqueezed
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


@lowers("roi_align(X ROIs RoisNum)")
def _roi_align(g: GraphBuilder, node: PaddleNode) -> str:
    if not node.input("RoisNum"):
        raise Unsupported("with regions that a LoD groups")
    op = RoiPool(
        bins=(node.get("pooled_height", 1), node.get("pooled_width", 1)),
        scale=node.get("spatial_scale", 1.0),
        samples=max(node.get("sampling_ratio", -1), 0),
        half_pixel=node.flag("aligned"),
    )
    ends = g.add(Cumulate(), g.cast(node["RoisNum"], INT64), g.constant(0))
    is_past = g.apply("GreaterOrEqual", unsqueezed(g, counting(g, size_of(g, node["ROIs"], 0)), 1), ends)
    owners = g.add(Reduce(function="Sum", keep_dims=False), g.cast(is_past, INT64), g.constant([1]))
    return g.add(op, node["X"], node["ROIs"], owners)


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
