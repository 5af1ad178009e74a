"""Where each output position of a resized axis reads, and with what weights."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import Annotated, NamedTuple

import numpy as np

from ...errors import OperandError
from ...graph.dtypes import FLOAT32, FLOAT64, INT64, Array
from ...graph.fields import Record

FARTHEST = 2.0**40  # wild coordinates are brought this near, as in the kernels

COORDINATES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)
ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_PADDLE_COORDINATES = ("ratio", "corner_ratio", "half_pixel_or_edge")


class Sampling(Record):
    """The mode "area" averages what an output touches. The rounding "by_scale" is down to enlarge and up to shrink."""

    mode: Annotated[str, ("nearest", "linear", "cubic", "area")] = "nearest"
    coordinates: Annotated[str, COORDINATES + _PADDLE_COORDINATES] = "half_pixel"
    rounding: Annotated[str, (*ROUNDINGS, "by_scale")] = "round_prefer_floor"  # of "nearest"
    cubic_coefficient: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False

    @property
    def is_paddles(self) -> bool:
        return self.coordinates in _PADDLE_COORDINATES


class Taps(NamedTuple):
    indices: Array  # [out, taps]
    weights: Array
    inside: Array  # false where a crop leaves the input


def source_positions(how: Sampling, size: int, out: int, scale: float | Fraction, crop: tuple[float, float]) -> Array:
    """In float32, as the models' frameworks compute them.

    A rounded ratio of sizes would move a tie between two nearest pixels to either side. So there each position is one
    division of whole or half numbers, which leaves a tie exact.
    """
    coordinates = how.coordinates
    exact = how.mode == "nearest" and not how.is_paddles and isinstance(scale, Fraction)
    x: Array = np.arange(out, dtype=FLOAT64 if exact else FLOAT32)
    after, before = map(float, scale.as_integer_ratio() if exact else (scale, 1))
    if coordinates == "asymmetric":
        return x * before / after
    if coordinates in ("ratio", "corner_ratio"):  # asymmetric and align_corners, but rounded as a product
        return x * (float(1 / (scale or 1)) if coordinates == "ratio" else (size - 1) / max(out - 1, 1))
    if coordinates == "tf_half_pixel_for_nn":
        return (x + 0.5) * before / after
    if coordinates == "align_corners":
        return x * float(size - 1) / float(max(out - 1, 1))
    if coordinates == "tf_crop_and_resize":
        start, end = np.float32(crop[0]), np.float32(crop[1])
        if out == 1:
            return x + (start + end) * (size - 1) / 2
        return start * (size - 1) + x * (end - start) * (size - 1) / (out - 1)
    if coordinates == "pytorch_half_pixel" and out == 1:
        return x
    if coordinates == "half_pixel_or_edge" and out == 1:  # a single position lies at the edge, not in the middle
        return x - 0.5
    if coordinates == "half_pixel_symmetric":
        return (x + 0.5 - out / 2) * before / after + (size - 1) / 2
    return (x + 0.5) * before / after - 0.5


@lru_cache(maxsize=64, typed=True)
@np.errstate(all="ignore")
def sampling_taps(
    how: Sampling, size: int, out: int, scale: float | Fraction | None, crop: tuple[float, float]
) -> Taps:
    if size == 0:
        raise OperandError("an empty axis cannot be resized")
    if how.mode == "area":
        return _area_taps(size, out)
    scale = Fraction(out, size) if scale is None else scale
    positions = source_positions(how, size, out, scale, crop)
    inside = (positions >= 0) & (positions <= size - 1)
    positions = np.nan_to_num(positions).clip(-FARTHEST, FARTHEST)
    if how.mode == "nearest":
        rounding = how.rounding if how.rounding != "by_scale" else "ceil" if scale < 1 else "floor"
        nearest = ROUNDINGS[rounding](positions).astype(INT64).clip(0, size - 1)
        return Taps(nearest[:, None], np.ones((out, 1), FLOAT32), inside)
    squeeze = min(float(scale), 1.0) if how.antialias else 1.0
    reach = math.ceil((1 if how.mode == "linear" else 2) / squeeze)
    indices = np.floor(positions).astype(INT64)[:, None] + np.arange(1 - reach, reach + 1)
    distance = np.abs(indices - positions[:, None]) * squeeze
    weights = np.maximum(1 - distance, 0) if how.mode == "linear" else cubic_weights(distance, how.cubic_coefficient)
    if how.exclude_outside:
        weights = weights * ((indices >= 0) & (indices < size))
    total = weights.sum(axis=1, keepdims=True)
    return Taps(indices.clip(0, size - 1), (weights / np.where(total == 0, 1, total)).astype(FLOAT32), inside)


def _area_taps(size: int, out: int) -> Taps:
    """A window that is shorter than the longest repeats its last position, with no weight."""
    edges = np.arange(out + 1, dtype=INT64)[:, None] * size
    starts, ends = edges[:-1] // out, -(-edges[1:] // out)
    indices = starts + np.arange((ends - starts).max())
    return Taps(np.minimum(indices, ends - 1), ((indices < ends) / (ends - starts)).astype(FLOAT32), np.ones(out, bool))


def cubic_weights(d: Array, a: float) -> Array:
    return np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, np.where(d < 2, (((d - 5) * d + 8) * d - 4) * a, 0))
