"""Lowerings of the operators that sample images and transform signals."""

import math
from functools import partial, reduce

from ....errors import OperandError
from ....graph.dtypes import INT64
from ....ops.images.warping import AffineGrid, DeformedPatches, GridSample, RoiPool
from ....ops.movement.copies import Gather, Pad
from ....ops.movement.sizes import ShapeOf, Size
from ....ops.movement.views import Slice
from ....ops.reductions.reduce import Reduce
from ....ops.signals.fourier import DFT, Frames
from ...builder import GraphBuilder
from ...deformable import deformable_conv
from ...norms import euclidean_norm
from ..node import OnnxNode, lowers
from .nn import window_of

END = Slice.BEYOND_ANY_SIZE
WIDEST_LRN = 1024


@lowers("GridSample")
@lowers("GridSample", domain="com.microsoft")
def _grid_sample(g: GraphBuilder, node: OnnxNode) -> str:
    borders = {"zeros": "zeros", "border": "edge", "reflection": "reflect"}
    op = GridSample(
        mode=node.choice("mode", "linear", "nearest", "cubic", "bilinear", "bicubic").removeprefix("bi"),
        border=borders[node.choice("padding_mode", *borders)],
        align_corners=node.flag("align_corners"),
    )
    images, grid = node.exactly(2)
    return g.add(op, images, grid)


@lowers("AffineGrid")
def _affine_grid(g: GraphBuilder, node: OnnxNode) -> str:
    return g.add(AffineGrid(align_corners=node.flag("align_corners")), *node.inputs)


@lowers("RoiAlign")
def _roi_align(g: GraphBuilder, node: OnnxNode) -> str:
    images, regions, owners = node.exactly(3)
    modes = ("half_pixel", "output_half_pixel")[:: 1 if node.opset >= 16 else -1]
    op = RoiPool(
        bins=(node.get("output_height", 1), node.get("output_width", 1)),
        pooling="average" if node.choice("mode", "avg", "max") == "avg" else "max",
        scale=node.get("spatial_scale", 1.0),
        samples=node.get("sampling_ratio", 0),
        half_pixel=node.choice("coordinate_transformation_mode", *modes) == "half_pixel",
    )
    return g.add(op, images, regions, owners)


@lowers("MaxRoiPool")
def _max_roi_pool(g: GraphBuilder, node: OnnxNode) -> str:
    images, regions = node.exactly(2)
    op = RoiPool(bins=node.ints("pooled_shape"), pooling="max_of_pixels", scale=node.get("spatial_scale", 1.0))
    corners = g.add(Slice(), regions, g.constant(1), g.constant(END), g.constant(1))
    return g.add(op, images, corners, g.cast(g.add(Gather(axis=1), regions, g.constant(0)), INT64))


@lowers("DeformConv")
def _deform_conv(g: GraphBuilder, node: OnnxNode) -> str:
    images, weights, offsets = node.first(3)
    groups = node.get("group", 1)
    op = DeformedPatches(window=window_of(node), groups=groups, offset_groups=node.get("offset_group", 1))
    return deformable_conv(g, op, images, weights, offsets, node.input(4), node.input(3))


@lowers("DFT")
def _dft(g: GraphBuilder, node: OnnxNode) -> str:
    axis = g.constant(node.get("axis", 1)) if node.opset < 20 else node.input(2) or g.constant(-2)
    return g.add(
        DFT(inverse=node.flag("inverse"), one_sided=node.flag("onesided")), node.inputs[0], axis, node.input(1)
    )


@lowers("STFT")
def _stft(g: GraphBuilder, node: OnnxNode) -> str:
    signal, step, window = *node.first(2), node.input(2)
    length = node.input(3) or (g.add(Size(), window) if window else g.add(ShapeOf(start=1, end=2), signal))
    frames = g.add(Frames(), signal, step, length)
    return g.add(DFT(one_sided=node.flag("onesided", True)), frames, g.constant(2), "", window)


@lowers("LRN")
def _local_response_norm(g: GraphBuilder, node: OnnxNode) -> str:
    [x], size, channels = node.exactly(1), node.get("size", 0), g.constant([1])
    if not 0 < size <= WIDEST_LRN:
        raise OperandError(f"the size must be from 1 to {WIDEST_LRN}")
    squares = g.add(Pad(), g.apply("Mul", x, x), g.constant([(size - 1) // 2, size // 2]), "", channels)
    shifted = [g.add(Slice(), squares, g.constant(i), g.constant(i + 1 - size or END), channels) for i in range(size)]
    total = reduce(partial(g.apply, "Add"), shifted)
    base = g.apply("Affine", total, alpha=node.get("alpha", 1e-4) / size, beta=node.get("bias", 1.0))
    return g.apply("Mul", x, g.apply("Exp", g.apply("Affine", g.apply("Log", base), alpha=-node.get("beta", 0.75))))


@lowers("LpNormalization")
def _lp_norm(g: GraphBuilder, node: OnnxNode) -> str:
    [x], order = node.exactly(1), node.get("p", 2)
    if order not in (1, 2):
        raise OperandError("p must be 1 or 2")
    axes = g.constant([node.get("axis", -1)])
    norm = g.add(Reduce(function="Sum"), g.apply("Abs", x), axes) if order == 1 else euclidean_norm(g, x, axes)
    return g.apply("Div", x, g.apply("Where", g.apply("Equal", norm, 0), math.inf, norm))
