"""Lowerings of the operators of object detectors."""

import math

from ....errors import OperandError
from ....graph.dtypes import FLOAT32, INT32, INT64
from ....ops.images.detection import Detect
from ....ops.movement.copies import Concat, Gather
from ....ops.movement.sizes import ShapeOf
from ....ops.sequences.cuts import LodOf, LodReset
from ...builder import GraphBuilder, Unsupported, array_of
from ..node import PaddleNode, lowers
from .compose import counting, reshaped, scaled, size_of, sliced, spread_like, transposed, unsqueezed, vector


def halves(g: GraphBuilder, boxes: str) -> tuple[str, str]:
    return sliced(g, boxes, -1, 0, 2), sliced(g, boxes, -1, 2, 4)


def corners_of(g: GraphBuilder, centres: str, sizes: str) -> tuple[str, str]:
    reach = scaled(g, sizes, 0.5)
    return g.apply("Sub", centres, reach), g.apply("Add", centres, reach)


def _extent(g: GraphBuilder, image: str) -> str:
    """The width and the height."""
    return g.cast(vector(g, size_of(g, image, 3), size_of(g, image, 2)), FLOAT32)


def _pixel_positions(g: GraphBuilder, image: str) -> str:
    """The column and the row of each position, as [height, width, 2]."""
    rows, columns = (g.cast(counting(g, size_of(g, image, axis)), FLOAT32) for axis in (2, 3))
    across = g.apply("Mul", unsqueezed(g, columns, 1), g.constant([1, 0], FLOAT32))
    return g.apply("Add", across, g.apply("Mul", unsqueezed(g, rows, 1, 2), g.constant([0, 1], FLOAT32)))


@lowers("yolo_box(X ImgSize) Boxes Scores")
def _yolo_box(g: GraphBuilder, node: PaddleNode) -> dict[str, str]:
    x, anchors, classes = node["X"], array_of(node.ints("anchors"), FLOAT32, (-1, 1, 1, 2)), node.get("class_num", 1)

    def by_anchor(channels: str, depth: int) -> str:
        split = reshaped(g, channels, 0, len(anchors), depth, g.add(ShapeOf(start=2), x))
        return transposed(g, split, 0, 1, 3, 4, 2)

    cells = by_anchor(sliced(g, x, 1, len(anchors) * node.flag("iou_aware")), 5 + classes)
    confidence = g.apply("Sigmoid", sliced(g, cells, -1, 4, 5))
    if node.flag("iou_aware"):
        overlap = g.apply("Sigmoid", by_anchor(sliced(g, x, 1, 0, len(anchors)), 1))
        weight = node.get("iou_aware_factor", 0.5)
        confidence = g.apply("Mul", g.apply("Pow", confidence, 1 - weight), g.apply("Pow", overlap, weight))
    image = reshaped(g, g.cast(g.add(Gather(axis=1), node["ImgSize"], g.constant([1, 0])), FLOAT32), 0, 1, 1, 1, 2)
    cell, (shift, growth) = g.apply("Div", image, _extent(g, x)), halves(g, cells)
    stretch = node.get("scale_x_y", 1.0)
    centres = g.apply("Add", scaled(g, g.apply("Sigmoid", shift), stretch, (1 - stretch) / 2), _pixel_positions(g, x))
    sizes = g.apply("Mul", g.apply("Exp", growth), g.constant(anchors / node.divisor("downsample_ratio", 32), FLOAT32))
    low, high = corners_of(g, g.apply("Mul", centres, cell), g.apply("Mul", sizes, cell))
    if node.flag("clip_bbox", True):
        low, high = g.apply("Max", low, 0), g.apply("Min", high, scaled(g, image, 1, -1))
    unsure = g.apply("Less", confidence, node.get("conf_thresh", 0.01))
    boxes = g.apply("Where", unsure, 0, g.add(Concat(axis=-1), low, high))
    scores = g.apply("Mul", g.apply("Sigmoid", sliced(g, cells, -1, 5)), g.apply("Where", unsure, 0, confidence))
    return {"Boxes": reshaped(g, boxes, 0, -1, 4), "Scores": reshaped(g, scores, 0, -1, classes)}


def _prior_sizes(node: PaddleNode) -> list[tuple[float, float]]:
    if not all(size > 0 for name in ("aspect_ratios", "min_sizes", "max_sizes") for size in node.floats(name)):
        raise OperandError("its ratios and sizes must be above 0")
    ratios = [1.0]
    for ratio in node.floats("aspect_ratios"):
        if all(abs(ratio - other) >= 1e-6 for other in ratios):
            ratios += [ratio, 1 / ratio] if node.flag("flip", True) else [ratio]
    smallest, largest, sizes = node.floats("min_sizes"), node.floats("max_sizes"), []
    if largest and len(largest) != len(smallest):
        raise OperandError("min_sizes and max_sizes must be equally long")
    for position, side in enumerate(smallest):
        own = [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios]
        if largest:
            between = math.sqrt(side * largest[position])
            own.insert(1 if node.flag("min_max_aspect_ratios_order") else len(own), (between, between))
        sizes += own
    return sizes


@lowers("prior_box(Input Image) Boxes Variances")
def _prior_box(g: GraphBuilder, node: PaddleNode) -> dict[str, str]:
    x, image, steps = node["Input"], _extent(g, node["Image"]), [node.get("step_w", 0.0), node.get("step_h", 0.0)]
    step = g.constant(steps, FLOAT32) if all(steps) else g.apply("Div", image, _extent(g, x))
    centres = g.apply("Mul", scaled(g, _pixel_positions(g, x), 1, node.get("offset", 0.5)), step)
    corners = corners_of(g, unsqueezed(g, centres, 2), g.constant(_prior_sizes(node), FLOAT32))
    boxes = g.add(Concat(axis=-1), *[g.apply("Div", corner, image) for corner in corners])
    boxes = g.apply("Clip", boxes, alpha=0.0, beta=1.0) if node.flag("clip", True) else boxes
    return {"Boxes": boxes, "Variances": spread_like(g, g.constant(node.floats("variances"), FLOAT32), boxes)}


@lowers("box_coder(PriorBox PriorBoxVar TargetBox)")
def _box_coder(g: GraphBuilder, node: PaddleNode) -> str:
    priors, targets, border = node["PriorBox"], node["TargetBox"], float(not node.flag("box_normalized", True))
    variances = node.input("PriorBoxVar") or g.constant(node.floats("variance") or [1] * 4, g.dtype(targets))
    encodes = node.choice("code_type", "encode_center_size", "decode_center_size") == "encode_center_size"
    if not encodes and node.get("axis", 0) == 1:
        priors, variances = unsqueezed(g, priors, -2), unsqueezed(g, variances, -2)
    low, high = halves(g, priors)
    sizes = scaled(g, g.apply("Sub", high, low), 1, border)
    centres = g.apply("Add", low, scaled(g, sizes, 0.5))
    if encodes:
        low, high = halves(g, unsqueezed(g, targets, 1))
        shift = g.apply("Div", g.apply("Sub", scaled(g, g.apply("Add", high, low), 0.5), centres), sizes)
        growth = g.apply("Abs", g.apply("Div", scaled(g, g.apply("Sub", high, low), 1, border), sizes))
        return g.apply("Div", g.add(Concat(axis=-1), shift, g.apply("Log", growth)), variances)
    shift, growth = halves(g, g.apply("Mul", targets, variances))
    centres = g.apply("Add", g.apply("Mul", shift, sizes), centres)
    low, high = corners_of(g, centres, g.apply("Mul", g.apply("Exp", growth), sizes))
    return g.add(Concat(axis=-1), low, scaled(g, high, 1, -border))


@lowers("multiclass_nms", "multiclass_nms2", "multiclass_nms3(BBoxes Scores RoisNum) Out Index NmsRoisNum")
@lowers("matrix_nms(BBoxes Scores) Out Index RoisNum")
def _suppress(g: GraphBuilder, node: PaddleNode) -> dict[str, str]:
    op = Detect(
        thinning="greedy" if node.type != "matrix_nms" else "gaussian" if node.flag("use_gaussian") else "linear",
        background=node.get("background_label", 0),
        least_score=node.get("score_threshold", 0.0),
        candidates=node.get("nms_top_k", -1),
        kept=node.get("keep_top_k", -1),
        in_pixels=not node.flag("normalized", True),
        most_overlap=node.get("nms_threshold", 0.3),
        tightening=node.get("nms_eta", 1.0),
        least_decayed=node.get("post_threshold", 0.0),
        sigma=node.get("gaussian_sigma", 2.0),
    )
    operands = [node["BBoxes"], node["Scores"]]
    if node.rank("Scores") == 2:
        if not node.input("RoisNum"):
            raise Unsupported("with boxes that a LoD groups")
        operands.append(g.cast(node["RoisNum"], INT64))
    rows, indices, counts, total = g.add_many(op, operands, 4)
    rows, indices = (sliced(g, room, 0, 0, total) for room in (rows, indices))
    if node.type in ("multiclass_nms", "multiclass_nms2"):
        images = g.add(LodOf(lengths=True), counts)
        rows, indices = (g.add(LodReset(), result, images) for result in (rows, indices))
    return {"Out": rows, "Index": g.cast(indices, INT32)} | dict.fromkeys(
        ("NmsRoisNum", "RoisNum"), g.cast(counts, INT32)
    )
