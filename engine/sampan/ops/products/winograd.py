"""Which weights may use Winograd's convolution, and the forms that its kernels read."""

import math

import numpy as np

from ... import native
from ...graph.dtypes import FLOAT32
from ...graph.shapes import Shape, ceil_div
from ...graph.value import Value
from ..steps import Steps

_MEASURES = ("energy", "rarer_sign", "fractions", "least_tap")
DEAD_ENERGY, MOST_ENERGY = 1e-30, 1e24


def weights_suit_winograd(survey: Value, shape: Shape) -> bool:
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


def survey_weights(steps: Steps, direct: Value, shape: Shape, paired: bool) -> Value:
    """The gain of each input channel, followed by the measures of each filter."""
    filters, channels, *kernel = shape
    survey = steps.new(Value((channels + len(_MEASURES) * filters,), FLOAT32))
    measures = survey.sliced(0, channels, survey.size - channels)
    sizes = {"taps": math.prod(kernel), "in_channels": channels, "out_channels": filters}
    steps.call("winograd_survey", **{"in": direct}, gains=survey, filters=measures, paired=paired, **sizes)
    return survey


def line_panels(steps: Steps, direct: Value, taps: int, channels: dict[str, int]) -> Value:
    points = 6 if taps == 3 else 8 * ceil_div(taps - 1, 4)
    panels = steps.new(Value((direct.size // taps * points,), FLOAT32))
    steps.call("winograd_line_pack", **{"in": direct}, out=panels, taps=taps, **channels)
    return panels


def tile_panels(steps: Steps, direct: Value, tile: int, channels: dict[str, int]) -> Value:
    panels = steps.new(Value((direct.size // 9 * (tile + 2) ** 2,), FLOAT32))
    steps.call("winograd_pack", **{"in": direct}, out=panels, tile=tile, **channels)
    return panels
