"""Pixels of more than 8 bits, and which of their values are black and white."""

from typing import NamedTuple, TypeAlias

import numpy as np

from ...errors import InputError
from ...graph.dtypes import Array

Range: TypeAlias = tuple[float, float]

# Scanners and cameras put 8, 10 or 12 bits into 16, and seldom say so.
FEWER_BITS_WHITES, FULL_WHITE = (255, 1023, 4095), 65535
# Floats up to this may be light above white as well as very dark bytes.
DOUBTFUL_FLOATS = 16


class DeepPixels(NamedTuple):
    colors: Array  # rows, columns, and one or three channels
    alpha: Array | None = None  # rows, columns and one channel, from 0 to 1
    white: float | None = None  # if the file states it
    inverted: bool = False  # white is zero
    premultiplied: bool = False

    def levels(self, given: Range | None, brighten: bool = False) -> Array:
        """Float32 from 0 for black to 255 for white, with the alpha as a last channel if there is one.

        Low whole numbers may be a dark picture or one of fewer bits. `brighten` takes them for the latter.
        """
        low, high = self.colors.min().item(), self.colors.max().item()
        if np.isnan(low):
            raise InputError("The picture's levels have no range, since some are NaN. Give those pixels a level.")
        black, white = given or self._usual_range(low, high, brighten)
        with np.errstate(over="ignore"):  # what overflows lies outside the range, and is clipped
            shares = np.subtract(self.colors, black, dtype=np.float32, order="C")
            shares /= white - black
        if self.alpha is not None and self.premultiplied:
            np.divide(shares, self.alpha, out=shares, where=self.alpha > 0)
        shares.clip(0, 1, out=shares)
        if self.inverted:
            np.subtract(1, shares, out=shares)
        levels: Array = shares if self.alpha is None else np.dstack([shares, self.alpha])
        levels *= 255
        return levels

    def _usual_range(self, low: float, high: float, brighten: bool) -> Range:
        if self.white:
            whites: tuple[float, ...] = (self.white,)
        elif self.colors.dtype.kind == "f":
            whites = (1, 255) if high > DOUBTFUL_FLOATS else (1,)
        elif low < 0 or high > FEWER_BITS_WHITES[-1] or not (self.colors.astype(np.int16) % 257).any():
            whites = (FULL_WHITE,)  # also for bytes that were widened, however dark
        elif brighten:
            whites = FEWER_BITS_WHITES
        else:
            fewest = next(white for white in FEWER_BITS_WHITES if high <= white)
            raise InputError(
                f"The picture's levels range from {low:g} to {high:g}, so it is dark or has fewer than 16 bits. "
                f"Save it with 8 bits, or give the step black and white: range: [0, {FULL_WHITE}] for 16 bits, "
                f"and for {fewest.bit_length()} bits range: [0, {fewest}]."
            )
        if low >= 0 and (holding := [white for white in whites if high <= white]):
            return 0, holding[0]
        raise InputError(
            f"The picture's levels range from {low:g} to {high:g}, and nothing says which are black and white. "
            f"Give the step those two, as in range: [{low:g}, {high:g}]."
        )


def split_alpha(samples: Array, channels: int) -> tuple[Array, Array | None]:
    """The colours, and the channel after them as a share of its type's range."""
    samples = np.atleast_3d(samples)
    if samples.shape[2] == channels:
        return samples, None
    opaque = 1 if samples.dtype.kind == "f" else np.iinfo(samples.dtype).max
    alpha = samples[..., channels : channels + 1].astype(np.float32) / np.float32(opaque)
    return samples[..., :channels], np.nan_to_num(alpha).clip(0, 1)
