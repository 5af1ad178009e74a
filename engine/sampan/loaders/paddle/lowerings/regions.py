"""Lowerings of the operators of two-stage detectors, which propose regions and then look at each."""

import math
from itertools import pairwise

from ....errors import OperandError
from ....graph.dtypes import FLOAT32, INT32, INT64
from ....ops.host.regions import PositionSensitivePool
from ....ops.images.detection import Detect
from ....ops.images.warping import RoiPool
from ....ops.movement.copies import Concat, Gather
from ....ops.movement.indexing import GatherND
from ....ops.movement.selection import NonMaxSuppression, TopK
from ....ops.movement.sizes import ShapeOf
from ....ops.movement.views import Expand
from ....ops.reductions.cumulative import Cumulate
from ...builder import GraphBuilder, Unsupported
from ...selections import suppressed
from ..node import PaddleNode, lowers
from .compose import counted, counting, reduced, reshaped, scaled, size_of, sliced, transposed, unsqueezed, vector
from .detection import corners_of, halves

MOST_GROWTH = math.log(1000 / 16)  # of a proposal over its anchor, as in Paddle
MOST_LEVELS = 64


def _owners(g: GraphBuilder, node: PaddleNode, slot: str) -> str:
    """The number of each region's image."""
    if not node.input("RoisNum"):
        raise Unsupported("with regions that a LoD groups")
    ends = g.add(Cumulate(), g.cast(node["RoisNum"], INT64), g.constant(0))
    return counted(g, g.apply("GreaterOrEqual", unsqueezed(g, counting(g, size_of(g, node[slot], 0)), 1), ends), 1)


@lowers("roi_align(X ROIs RoisNum)", "roi_pool(X ROIs RoisNum) Out Argmax", "psroi_pool(X ROIs RoisNum)")
def _pool(g: GraphBuilder, node: PaddleNode) -> str:
    bins, scale = (node.get("pooled_height", 1), node.get("pooled_width", 1)), node.get("spatial_scale", 1.0)
    operands = node["X"], node["ROIs"], _owners(g, node, "ROIs")
    if node.type == "psroi_pool":
        return g.add(PositionSensitivePool(bins=bins, scale=scale), *operands)
    op = RoiPool(
        bins=bins,
        scale=scale,
        pooling="average" if node.type == "roi_align" else "max_of_pixels",
        samples=max(node.get("sampling_ratio", -1), 0),
        half_pixel=node.flag("aligned"),
    )
    return g.add(op, *operands)


@lowers("nms(Boxes threshold=iou_threshold) KeepBoxesIdxs")
def _suppress_in_order(g: GraphBuilder, node: PaddleNode) -> dict[str, str]:
    count = size_of(g, node["Boxes"], 0)
    boxes = unsqueezed(g, g.cast(node["Boxes"], FLOAT32), 0)
    scores = unsqueezed(g, g.apply("Neg", g.cast(counting(g, count), FLOAT32)), 0, 1)
    overlap = g.constant(node.get("iou_threshold", 1.0), FLOAT32)
    triples = suppressed(g, NonMaxSuppression(), boxes, scores, count, overlap)
    return {"KeepBoxesIdxs": g.add(Gather(axis=1), triples, g.constant(2))}


def _best_anchors(g: GraphBuilder, node: PaddleNode, border: float) -> tuple[str, str, str]:
    """The best scores of each image, and the two corners of the boxes that their anchors become."""
    scores, deltas = (transposed(g, node[slot], 0, 2, 3, 1) for slot in ("Scores", "BboxDeltas"))
    scores, most = reshaped(g, scores, 0, -1), node.get("pre_nms_topN", 6000)
    count = size_of(g, scores, 1)
    scores, places = g.add_many(TopK(), [scores, g.apply("Min", count, most) if most > 0 else count], 2)
    anchors, variances = (g.add(Gather(), reshaped(g, node[slot], -1, 4), places) for slot in ("Anchors", "Variances"))
    deltas = g.add(GatherND(batch_axes=1), reshaped(g, deltas, 0, -1, 4), unsqueezed(g, places, 2))
    (low, high), (shift, growth) = halves(g, anchors), halves(g, g.apply("Mul", variances, deltas))
    sizes = scaled(g, g.apply("Sub", high, low), 1, border)
    centres = g.apply("Add", g.apply("Mul", shift, sizes), g.apply("Add", low, scaled(g, sizes, 0.5)))
    low, high = corners_of(g, centres, g.apply("Mul", g.apply("Exp", g.apply("Min", growth, MOST_GROWTH)), sizes))
    return scores, low, scaled(g, high, 1, -border)


@lowers(
    "generate_proposals_v2",
    "generate_proposals(Scores BboxDeltas ImShape Anchors Variances "
    "pre_nms_top_n=pre_nms_topN post_nms_top_n=post_nms_topN) RpnRois RpnRoiProbs RpnRoisNum",
)
def _propose(g: GraphBuilder, node: PaddleNode) -> dict[str, str]:
    if node.input("ImInfo"):
        raise Unsupported("in the form of Paddle 1")
    border = float(node.flag("pixel_offset", True))
    scores, *corners = _best_anchors(g, node, border)
    image = unsqueezed(g, g.add(Gather(axis=1), node["ImShape"], g.constant([1, 0])), 1)
    low, high = (g.apply("Max", g.apply("Min", corner, scaled(g, image, 1, -border)), 0) for corner in corners)
    sides = scaled(g, g.apply("Sub", high, low), 1, border)
    is_large = g.apply("GreaterOrEqual", reduced(g, "Min", sides, 2), max(node.get("min_size", 0.1), 1))
    boxes, scores = g.add(Concat(axis=2), low, high), g.apply("Where", is_large, scores, -math.inf)

    # An image with no box left gets one of zeros.
    has_none = unsqueezed(g, g.apply("Equal", counted(g, is_large, 1), 0), 1)
    spare = g.apply("Where", has_none, g.constant(0, FLOAT32), -math.inf)
    scores = g.add(Concat(axis=1), scores, spare)
    boxes = g.add(Concat(axis=1), boxes, g.add(Expand(), g.constant(0, FLOAT32), vector(g, g.add(ShapeOf(), spare), 4)))

    overlap, kept = node.get("nms_thresh", 0.5), node.get("post_nms_topN", 1000)
    op = Detect(
        least_score=-math.inf,
        kept=kept if kept > 0 and overlap > 0 else -1,
        in_pixels=bool(border),
        most_overlap=overlap if overlap > 0 else math.inf,
        tightening=node.get("eta", 1.0),
    )
    room, _, counts, total = g.add_many(op, [boxes, unsqueezed(g, scores, 1)], 4)
    rows = sliced(g, room, 0, 0, total)
    return {
        "RpnRois": sliced(g, rows, 1, 2),
        "RpnRoiProbs": sliced(g, rows, 1, 1, 2),
        "RpnRoisNum": g.cast(counts, INT32),
    }


def _order(g: GraphBuilder, keys: str) -> str:
    return g.add_many(TopK(smallest=True), [keys, size_of(g, keys, 0)], 2)[1]


@lowers("distribute_fpn_proposals(FpnRois RoisNum) MultiFpnRois MultiLevelRoIsNum RestoreIndex")
def _distribute(g: GraphBuilder, node: PaddleNode) -> dict[str, str | list[str]]:
    """A region twice as wide and high belongs to the next level of the pyramid."""
    regions, first, last = node["FpnRois"], node.get("min_level", 2), node.get("max_level", 5)
    octaves = range(first - node.get("refer_level", 4), last + 1 - node.get("refer_level", 4))
    if not octaves or max(abs(octaves[0]), abs(octaves[-1])) > MOST_LEVELS:
        raise OperandError(f"it cannot have the levels {first} to {last}")
    low, high = halves(g, regions)
    sides = g.apply("Sub", high, low)
    sides = g.apply("Where", g.apply("Less", sides, 0), 0, scaled(g, sides, 1, float(node.flag("pixel_offset", True))))
    size = g.apply("Div", g.apply("Sqrt", reduced(g, "Prod", sides, 1)), node.divisor("refer_scale", 224))
    steps = g.constant([2.0**octave for octave in octaves[1:]], g.dtype(regions))
    levels = counted(g, g.apply("GreaterOrEqual", unsqueezed(g, scaled(g, size, 1, 1e-6), 1), steps), 1)

    on_level = g.apply("Equal", g.constant(range(len(octaves)), shape=(-1, 1)), levels)
    of_image = g.apply(
        "Equal", unsqueezed(g, counting(g, size_of(g, node["RoisNum"], 0)), 1), _owners(g, node, "FpnRois")
    )
    counts = g.cast(counted(g, g.apply("And", unsqueezed(g, on_level, 1), of_image), 2), INT32)
    order = _order(g, levels)
    by_level, bounds = (
        g.add(Gather(), regions, order),
        vector(g, 0, g.add(Cumulate(), counted(g, on_level, 1), g.constant(0))),
    )
    edges = [sliced(g, bounds, 0, level, level + 1) for level in range(len(octaves) + 1)]
    return {
        "MultiFpnRois": [sliced(g, by_level, 0, start, end) for start, end in pairwise(edges)],
        "MultiLevelRoIsNum": [g.add(Gather(), counts, g.constant(level)) for level in range(len(octaves))],
        "RestoreIndex": unsqueezed(g, g.cast(_order(g, order), INT32), 1),
    }
