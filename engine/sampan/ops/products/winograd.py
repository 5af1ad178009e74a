"""Whether a convolution uses Winograd's transforms, and the forms of its weights that their kernels read."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from itertools import repeat
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ... import native
from ...graph.dtypes import FLOAT32
from ...graph.shapes import Shape, ceil_div
from ...graph.tracing import Traced
from ...graph.value import Value
from ..steps import Steps

if TYPE_CHECKING:
    from .conv import Conv

Form: TypeAlias = int | str  # the side of a tile, "line" for tiles along one axis, "direct" or "survey"

_MEASURES = ("energy", "rarer_sign", "fractions", "least_tap")
DEAD_ENERGY, MOST_ENERGY = 1e-30, 1e24
CACHED_WEIGHT_BYTES = 1 << 20


def winograd_forms(conv: Conv, shape: Shape) -> tuple[Form, ...]:
    """The transforms that constant weights of this shape may use, best first. On few channels they cost too much."""
    if not conv.allow_winograd or conv.groups != 1 or len(shape) < 3 or min(shape[:2]) < 16:
        return ()
    window, tiles = conv.window, conv.weight_format.winograd_tiles
    if shape[2:] == (3, 3) and set(window.strides + window.dilations) <= {1}:
        return tiles
    long_axes = [(size, step) for size, step in zip(shape[2:], window.strides or repeat(1), strict=False) if size > 1]
    along_line = len(long_axes) == 1 and long_axes[0][0] >= 3 and long_axes[0][1] == 1
    return ("line",) if along_line and 4 in tiles else ()


def choose_form(conv: Conv, steps: Steps, weights: Value, out: Value, window: dict[str, Any]) -> Form | None:
    """The transform for these sizes and these weights, or None for the direct sum."""
    for form in winograd_forms(conv, weights.shape) if weights.packed else ():
        if _tiles_pay(conv, weights, out, form) if isinstance(form, int) else _line_pays(window):
            return form if _weights_suit(_form(conv, steps, weights, "survey"), weights.shape) else None
    return None


def _tiles_pay(conv: Conv, weights: Value, out: Value, tile: int) -> bool:
    """Larger tiles save more work, but their larger weights need more use."""
    if _stays_cached(weights) and isinstance(out.size, Traced):
        return True
    batch, _, height, width = out.shape
    least = conv.weight_format.least_winograd_tiles
    if conv.weight_format.rounds_left:  # the choice shows in the result, which must not depend on the batch
        batch = 1
    return height >= tile and width >= tile and batch * ceil_div(height, tile) * ceil_div(width, tile) >= least


def _line_pays(window: dict[str, Any]) -> bool:
    """Short lines gain little for the larger weights. Where the length varies, one form serves all, and one trace."""
    width, others = window["width"], (window["depth"], window["height"])
    flat = all(axis["kernel"] == 1 and axis["pad"] == axis["pad_after"] == 0 for axis in others)
    for_all_sizes = isinstance(width["out"], Traced) and width["dilation"] <= 16
    return flat and (for_all_sizes or width["out"] >= max(128, 8 * width["dilation"]))


def _stays_cached(weights: Value) -> bool:
    """Such weights cost little even on tiny inputs, so one form, and one trace, can serve every size."""
    return weights.size * weights.dtype.itemsize * 4 <= CACHED_WEIGHT_BYTES


def _weights_suit(survey: Value, shape: Shape) -> bool:
    """The transforms round where a direct sum can be exact, and some weights are chosen for that exactness.

    A filter of one sign keeps sums of squares from being negative. One of whole numbers, or of halves and quarters,
    counts. A sparse one, or one without a tap, leaves parts of its window out. Any such filter calls for the direct
    sum, and so do weights near the ends of float32's range. What depends on the input, the kernels check tile by tile.
    """
    gains, filters = survey.memory[: shape[1]], survey.memory[shape[1] :].reshape(-1, shape[0])
    energy, rarer_sign, fractions, least_tap = (filters[native.enum("survey_" + name)] for name in _MEASURES)
    ordinary = (rarer_sign > 0) & (fractions > 0) & (least_tap > np.count_nonzero(gains) / 2) & (energy < MOST_ENERGY)
    dead = energy < DEAD_ENERGY  # as training leaves some filters
    return bool((ordinary | dead).all() and not dead.all())


def emit_winograd(conv: Conv, steps: Steps, weights: Value, form: Form, **arguments: Any) -> None:
    steps.call(
        "winograd_line" if form == "line" else "winograd",
        panels=_form(conv, steps, weights, form),
        direct=direct_form(conv, steps, weights),
        gains=_form(conv, steps, weights, "survey"),
        tile=0 if form == "line" else form,
        in_channels=weights.shape[1],
        out_channels=weights.shape[0],
        format=conv.weight_format.transformed.code,
        direct_format=conv.weight_format.code,
        **arguments,
    )


def form_builders(conv: Conv, weights: Value) -> dict[Form, Callable[[Steps], Value]]:
    forms = winograd_forms(conv, weights.shape)
    return {form: partial(_build, conv, weights, form) for form in ("direct", "survey", *forms) if forms}


def direct_form(conv: Conv, steps: Steps, weights: Value) -> Value:
    return steps.weight_form(weights, "direct", partial(_build, conv, weights, "direct"))


def _form(conv: Conv, steps: Steps, weights: Value, form: Form) -> Value:
    direct_form(conv, steps, weights)  # which the others are built from
    return steps.weight_form(weights, form, partial(_build, conv, weights, form))


def _build(conv: Conv, weights: Value, form: Form, steps: Steps) -> Value:
    if form == "direct":
        return conv.weight_forms(steps, weights)["direct"]
    assert weights.packed
    direct = weights.packed.forms.get("direct") or conv.weight_forms(steps.temporary(), weights)["direct"]
    (filters, channels), taps, code = weights.shape[:2], math.prod(weights.shape[2:]), conv.weight_format.code
    if form != "survey" and (transformed := conv.weight_format.transformed) is not conv.weight_format:
        direct, code = conv.weight_format.widened(steps.temporary(), direct, (taps, channels)), transformed.code
    common = {"in": direct, "in_channels": channels, "out_channels": filters}
    if form == "survey":  # the gain of each input channel, followed by the measures of each filter
        out = steps.new(Value((channels + len(_MEASURES) * filters,), FLOAT32))
        measures = out.sliced(0, channels, out.size - channels)
        steps.call("winograd_survey", **common, gains=out, filters=measures, taps=taps, format=code)
    elif isinstance(form, int):
        out = steps.new(Value((direct.size // taps * (form + 2) ** 2,), direct.dtype))
        steps.call("winograd_pack", **common, out=out, tile=form, format=code)
    else:
        out = steps.new(Value((direct.size // taps * (6 if taps == 3 else 8 * ceil_div(taps - 1, 4)),), FLOAT32))
        steps.call("winograd_line_pack", **common, out=out, taps=taps)
    return out
