import numpy as np
import pytest

import sampan
from support.models import assert_same
from support.program_files import program
from support.programs import op

INPUTS = {"boxes": ("float32", [-1, -1, 4]), "scores": ("float32", [-1, -1, -1])}


def overlaps(boxes, border):
    low, high = np.maximum(boxes[:, None, :2], boxes[:, :2]), np.minimum(boxes[:, None, 2:], boxes[:, 2:])
    shared = np.where((high < low).any(-1), 0, (high - low + border).prod(-1))
    areas = (boxes[:, 2:] - boxes[:, :2] + border).prod(-1)
    return shared / (areas[:, None] + areas - shared)


def thinned(kind, boxes, scores, border):
    """The positions that stay among boxes that come best first, with their scores."""
    above = np.tril(overlaps(boxes, border), -1)
    if kind == "greedy":
        kept = []
        for position in range(len(boxes)):
            kept += [position] * bool((above[position, kept] <= 0.3).all())
        return [(position, scores[position]) for position in kept]
    cover = above.max(1, initial=0)
    factors = np.exp((cover**2 - above**2) * 2) if kind == "gaussian" else (1 - above) / (1 - cover)
    return [(position, score) for position, score in enumerate(scores * factors.min(1, initial=1)) if score > 0.2]


def reference(kind, boxes, scores, border, candidates, kept):
    rows, counts = [], []
    for own_boxes, own_scores in zip(boxes, scores, strict=True):
        found = []
        for label, line in enumerate(own_scores):
            best = [i for i in np.argsort(-line, kind="stable") if line[i] > 0.1][:candidates]
            found += [[label, s, *own_boxes[best[i]]] for i, s in thinned(kind, own_boxes[best], line[best], border)]
        found = sorted(found, key=lambda row: -row[1])[:kept]
        rows += sorted(found, key=lambda row: row[0]) if kind == "greedy" else found
        counts.append(len(found))
    return np.float32(rows).reshape(-1, 6), np.int32(counts)


@pytest.mark.parametrize("kind", ["greedy", "linear", "gaussian"])
@pytest.mark.parametrize(("border", "candidates", "kept"), [(0, 999, 999), (1, 33, 20)])
def test_against_a_plain_reference(isa, kind, border, candidates, kept):
    name, counts = ("multiclass_nms3", "NmsRoisNum") if kind == "greedy" else ("matrix_nms", "RoisNum")
    attributes = {"score_threshold": 0.1, "nms_threshold": 0.3, "post_threshold": 0.2, "background_label": -1}
    attributes |= {"nms_top_k": candidates, "keep_top_k": kept, "normalized": not border}
    nms = op(name, "BBoxes=boxes Scores=scores", f"Out=y {counts}=n", use_gaussian=kind == "gaussian", **attributes)
    predictor, random = sampan.load(program([nms], INPUTS, outputs="y n"), threads=2), np.random.default_rng(0)
    for count in (0, 1, 7, 8, 9, 17, 70):
        corners = random.uniform(0, 20, (2, count, 2))
        boxes = np.float32(np.concatenate([corners, corners + random.uniform(2, 9, corners.shape)], -1))
        scores = np.float32(random.uniform(0, 1, (2, 3, count)))
        results = predictor.run({"boxes": boxes, "scores": scores}).values()
        for got, want in zip(results, reference(kind, boxes, scores, border, candidates, kept), strict=True):
            assert_same(got, want)


@pytest.mark.parametrize("counts", [[2, 3], [-1, 2], [2**31 - 1, 0]])
def test_counts_beyond_the_boxes_are_refused(isa, counts):
    inputs = INPUTS | {"scores": ("float32", [-1, -1]), "counts": ("int32", [-1])}
    predictor = sampan.load(program([op("multiclass_nms3", "BBoxes=boxes Scores=scores RoisNum=counts")], inputs))
    with pytest.raises(sampan.InputError, match="out of range"):
        predictor.run({"boxes": np.ones((4, 2, 4)), "scores": np.ones((4, 2)), "counts": counts})
