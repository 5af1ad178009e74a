"""Discrete Fourier transforms. A tensor's last axis holds a real part, and perhaps an imaginary one."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from ...errors import OperandError
from ...graph.dtypes import FLOAT32, FLOAT64, Array, DType
from ...graph.shapes import Shape, normalize_axis, replace, show
from ...graph.tracing import lift
from ...graph.value import Value
from ..base import Operator
from ..flow import Flow, along, by_batch
from ..movement.selection import only_integer
from ..steps import Steps

DIRECT_PRIMES = 2, 3, 5, 7, 11, 13, 17, 19, 23  # a larger factor costs more than the way round by a convolution
LONGEST = 1 << 31  # whose square is still an int64


class Frames(Operator):
    """Views [batch, samples, parts] as [batch, frames, length, parts]. Takes the step and the length.

    PyTorch exports a real signal without its last axis.
    """

    shape_inputs = (1, 2)
    unbounded_size = True

    def output_shapes(self, signal: Value, step: Value, length: Value) -> list[Shape]:
        hop, size = only_integer(step, "the frame step"), only_integer(length, "the frame length")
        if signal.rank not in (2, 3) or hop < 1 or not 0 < size <= signal.shape[1]:
            raise OperandError(f"{show(signal.shape)} cannot be cut into frames of {size} every {hop} samples")
        return [(signal.shape[0], (signal.shape[1] - size) // hop + 1, size, math.prod(signal.shape[2:]))]

    def axis_flow(self, outs: list[Value], *_: Value | None) -> Flow:
        return by_batch(outs)

    def emit(self, steps: Steps, outs: list[Value], signal: Value, step: Value, length: Value) -> list[Value]:
        batch, sample, part, *_ = *signal.strides, 1
        return [signal.view(outs[0].shape, (batch, sample * step.ints[0] if outs[0].shape[1] > 1 else 0, sample, part))]

    def compute(self, signal: Array, step: Array, length: Array) -> list[Array]:
        frames = np.lib.stride_tricks.sliding_window_view(np.atleast_3d(signal), length.item(), 1)
        return [frames[:, :: step.item()].swapaxes(2, 3)]


class DFT(Operator):
    """Takes signals, their axis, and optionally a length and a window.

    A `one_sided` spectrum leaves out the half that mirrors the other one for a real signal.
    """

    real_only = True
    shape_inputs = (1, 2)
    builds_tables = True
    inverse: bool = False
    one_sided: bool = False

    def has_kernel(self, data: DType, axis: DType, length: DType | None = None, window: DType | None = None) -> bool:
        return data == FLOAT32 and (window is None or window == FLOAT32)

    def _extent(self, data: Value, axis: Value, length: Value | None) -> tuple[int, int]:
        """The axis and the length of the transform."""
        along = normalize_axis(only_integer(axis, "the axis"), data.rank)
        if along == data.rank - 1 or data.shape[-1] not in (1, 2):
            raise OperandError("the last axis must hold the real part and perhaps the imaginary one, and nothing else")
        size = 2 * (data.shape[along] - 1) if self.inverse and self.one_sided else data.shape[along]
        size = only_integer(length, "the length") if length else size
        if not 0 < size <= LONGEST:
            raise OperandError(f"a transform cannot have the length {size}")
        return along, size

    def output_shapes(
        self, data: Value, axis: Value, length: Value | None = None, window: Value | None = None
    ) -> list[Shape]:
        along, size = self._extent(data, axis, length)
        if window and window.shape != (size,):
            raise OperandError(f"the window must have the shape [{size}]")
        if self.one_sided and not self.inverse:
            size = size // 2 + 1
        return [(*replace(data.shape[:-1], along, size), 1 if self.one_sided and self.inverse else 2)]

    def axis_flow(self, outs: list[Value], data: Value, axis: Value, *_: Value | None) -> Flow:
        return along([axis.ints[0], -1], outs, data)

    def emit(
        self,
        steps: Steps,
        outs: list[Value],
        data: Value,
        axis: Value,
        length: Value | None = None,
        window: Value | None = None,
    ) -> list[Value]:
        along, size = self._extent(data, axis, length)
        out, others = steps.new(outs[0]), replace(data.shape[:-1], along)
        cut = 1 if len(others) == 2 and along > 0 else along  # overlapping frames merge with no other axis
        batch = math.prod(others[:cut]), math.prod(others[cut:])

        def signals(value: Value) -> dict[str, Any]:
            moved = value.transposed((*replace(tuple(range(value.rank - 1)), along), along, value.rank - 1))
            view = steps.reshaped(moved, (*batch, *moved.shape[-2:]))
            return {"data": view, "strides": view.strides, "samples": view.shape[2], "parts": view.shape[3]}

        tables = {"roots": lift(_roots, lift(_working_size, size))}
        if lift(_working_size, size) != size:
            tables |= {"chirp": lift(_chirp, size), "filter": lift(_filter, size)}
        steps.call(
            "fourier",
            **{"in": signals(data)},
            **{name: Value.of_table(table) for name, table in tables.items()},
            out=signals(out),
            window=window and steps.arranged(window),
            batch=batch,
            length=size,
            size=lift(_working_size, size),
            inverse=self.inverse,
        )
        return [out]

    def compute(
        self, data: Array, axis: Array, length: Array | None = None, window: Array | None = None
    ) -> list[Array]:
        along, size = self._extent(Value.of(data), Value.of(axis), None if length is None else Value.of(length))
        wide = np.moveaxis(data.astype(FLOAT64), along, -2)
        signals = (wide[..., 0] + 1j * wide[..., 1:].sum(-1)) * (1 if window is None else window.astype(FLOAT64))
        if self.inverse and self.one_sided:
            return [np.moveaxis(np.fft.irfft(signals, size)[..., None], -2, along)]
        spectra = (np.fft.ifft if self.inverse else np.fft.fft)(signals, size)[
            ..., : size // 2 + 1 if self.one_sided else size
        ]
        return [np.moveaxis(np.stack([spectra.real, spectra.imag], -1), -2, along)]


def _working_size(length: int) -> int:
    rest = length
    for prime in DIRECT_PRIMES:
        while rest > 1 and rest % prime == 0:
            rest //= prime
    return length if rest == 1 else 1 << (2 * length - 2).bit_length()


@lru_cache(maxsize=8)
def _roots(size: int) -> Array:
    return np.asarray(np.exp(np.arange(size) * (-2j * np.pi / size)))


def _chirp(length: int) -> Array:
    return np.asarray(np.exp(np.arange(length) ** 2 % (2 * length) * (-1j * np.pi / length)))


def _filter(length: int) -> Array:
    """The spectrum of the chirp's conjugate for lags of either sign, with the factor of the transform back."""
    size, lags = _working_size(length), _chirp(length).conj()
    return np.fft.fft(np.concatenate([lags, np.zeros(size - 2 * length + 1), lags[:0:-1]])) / size
