"""Operators that take no time in real models, on NumPy."""

import numpy as np

from ...errors import OperandError
from ...graph.dtypes import FLOAT64, INT64, Array, DType
from ...graph.fields import Axis
from ...graph.shapes import Shape, normalize_axis, show
from ...graph.value import Value
from ..base import Operator, only_element
from ..elementwise.conversion import in_numpy_type
from ..movement.selection import only_integer


def _check_square(data: Value) -> None:
    if data.rank < 2 or data.shape[-1] != data.shape[-2]:
        raise OperandError(f"it needs square matrices, not {show(data.shape)}")


class Det(Operator):
    real_only = True

    def output_shapes(self, data: Value) -> list[Shape]:
        _check_square(data)
        return [data.shape[:-2]]

    def compute(self, data: Array) -> list[Array]:
        return [np.linalg.det(data.astype(FLOAT64))]


class Inverse(Operator):
    real_only = True

    def output_shapes(self, data: Value) -> list[Shape]:
        _check_square(data)
        return [data.shape]

    def keeps_rows(self, data: Value) -> bool:
        return data.rank > 2

    def compute(self, data: Array) -> list[Array]:
        try:
            return [np.linalg.inv(data.astype(FLOAT64))]
        except np.linalg.LinAlgError:
            raise OperandError("a matrix is singular") from None


class Eye(Operator):
    """A matrix of the given shape, with ones on the diagonal that lies `offset` above the main one."""

    shape_inputs = (0,)
    dtype: DType
    offset: int = 0

    def output_dtypes(self, shape: DType) -> list[DType]:
        return [self.dtype]

    def output_shapes(self, shape: Value) -> list[Shape]:
        if shape.size != 2:
            raise OperandError(f"it makes matrices, not the shape {show(shape.ints)}")
        return [tuple(shape.ints)]

    def compute(self, shape: Array) -> list[Array]:
        return [np.eye(shape[0], shape[1], self.offset, self.dtype)]


class Hardmax(Operator):
    """1 at the first maximum along an axis, or over it and all later ones if it `flattens`; else 0."""

    real_only = True
    axis: Axis = -1
    flattens: bool = False

    def compute(self, data: Array) -> list[Array]:
        axis = normalize_axis(self.axis, data.ndim)
        if data.size == 0:
            return [data]
        rows = data.reshape(*data.shape[:axis], -1) if self.flattens else data
        result = np.zeros(rows.shape, data.dtype)
        np.put_along_axis(result, rows.argmax(axis, keepdims=True), 1, axis)
        return [result.reshape(data.shape)]


class ReverseSequence(Operator):
    """Reverses the start of each sequence of a batch. Time and the batch are the first two axes."""

    time_first: bool = True

    def output_shapes(self, data: Value, lengths: Value) -> list[Shape]:
        if data.rank < 2 or lengths.shape != (data.shape[self.time_first],) or lengths.dtype.kind != "i":
            raise OperandError("it needs one integer length for each sequence")
        return [data.shape]

    def compute(self, data: Array, lengths: Array) -> list[Array]:
        rows = data if self.time_first else data.swapaxes(0, 1)
        if ((lengths < 0) | (lengths > len(rows))).any():
            raise OperandError(f"the lengths must be from 0 to {len(rows)}")
        times = np.arange(len(rows))[:, None]
        result = rows[np.where(times < lengths, lengths - 1 - times, times), np.arange(len(lengths))]
        return [result if self.time_first else result.swapaxes(0, 1)]


class Unique(Operator):
    """The distinct elements or slices, where each first occurs, which one each of the input's is, and their counts."""

    data_dependent = True
    axis: Axis | None = None
    ascending: bool = True  # else in the order in which they occur

    def output_dtypes(self, dtype: DType) -> list[DType]:
        return [dtype, INT64, INT64, INT64]

    def compute(self, data: Array) -> list[Array]:
        data, axis = (data.ravel(), 0) if self.axis is None else (data, normalize_axis(self.axis, data.ndim))
        # Ranks stand in for the elements, since NumPy cannot compare slices of strings.
        ranks = np.unique(in_numpy_type(data), return_inverse=True)[1].reshape(data.shape)
        _, first, inverse, counts = np.unique(ranks, True, True, True, axis)
        order = np.arange(len(first)) if self.ascending else first.argsort()
        return [data.take(first[order], axis), first[order], order.argsort()[inverse.ravel()], counts[order]]


class MelWeightMatrix(Operator):
    """Triangular filters over a one-sided spectrum, whose corners are evenly spaced in mels and lie on its bins."""

    real_only = True
    shape_inputs = (0, 1)
    dtype: DType

    def output_dtypes(self, *dtypes: DType) -> list[DType]:
        return [self.dtype]

    def output_shapes(self, bands: Value, length: Value, rate: Value, lowest: Value, highest: Value) -> list[Shape]:
        return [(only_integer(length, "the length") // 2 + 1, only_integer(bands, "the number of bands"))]

    def compute(self, *operands: Array) -> list[Array]:
        bands, length, rate, lowest, highest = (only_element(operand, "each input") for operand in operands)
        if rate <= 0 or not 0 <= lowest <= highest <= rate / 2:
            raise OperandError("the edges must lie between 0 and half of the sample rate")
        mels = np.linspace(np.log1p(lowest / 700), np.log1p(highest / 700), bands + 2, endpoint=False)
        corners = (length + 1) * 700 * np.expm1(mels) // rate
        left, peak, right, bins = corners[:-2], corners[1:-1], corners[2:], np.arange(length // 2 + 1)[:, None]
        slopes = np.where(
            bins < peak, (bins - left) / np.maximum(peak - left, 1), (right - bins) / np.maximum(right - peak, 1)
        )
        return [np.where(bins == peak, 1, slopes.clip(0))]


class ChannelMoments(Operator):
    """The mean and the variance of each channel of a [batch, channels, ...] tensor."""

    real_only = True

    def output_dtypes(self, dtype: DType) -> list[DType]:
        return [dtype, dtype]

    def output_shapes(self, data: Value) -> list[Shape]:
        return [data.shape[1:2] or (1,)] * 2

    def keeps_rows(self, data: Value) -> bool:
        return False

    def compute(self, data: Array) -> list[Array]:
        axes = tuple(axis for axis in range(data.ndim) if axis != 1)
        count = np.float64(np.prod([data.shape[axis] for axis in axes]))
        mean = data.sum(axes, FLOAT64, keepdims=True) / count
        return [mean.ravel(), np.ravel(np.square(data - mean).sum(axes) / count)]
