"""Rarer uses of windows: Col2Im, float64 convolutions and causal ones."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from ...errors import OperandError
from ...graph.dtypes import FLOAT32, STRING, Array, DType
from ...graph.fields import Positive
from ...graph.shapes import Shape, ceil_div, show
from ...graph.value import Value
from ..base import Operator
from ..steps import Steps
from ..window import Window, WindowAxis
from .conv import Conv
from .conv_transpose import ConvTranspose

Index = tuple[Any, ...]


def _taps(axes: Sequence[WindowAxis], windows: Shape, image: Shape) -> Iterator[tuple[Index, Index, Index]]:
    """Each tap that meets the image, with the windows in which it does and the pixels that it meets there."""
    choices: list[list[tuple[int, slice, slice]]] = []
    for axis, count, size in zip(axes, windows, image, strict=True):
        choices.append([])
        for tap in range(axis.kernel):
            start = tap * axis.dilation - axis.pad
            first, end = max(0, ceil_div(-start, axis.stride)), min(count, ceil_div(size - start, axis.stride))
            pixels = slice(start + first * axis.stride, start + (end - 1) * axis.stride + 1, axis.stride)
            choices[-1] += [(tap, slice(first, end), pixels)] if first < end else []
    for choice in product(*choices):
        tap_index, window_index, pixel_index = ((..., *index) for index in zip(*choice, strict=True))
        yield tap_index, window_index, pixel_index


class Col2Im(Operator):
    """Adds blocks of [batch, channels * block size, blocks] into images. Then come the image's and a block's sizes."""

    shape_inputs = (1, 2)
    window: Window = Window()

    def output_dtypes(self, data: DType, *_: DType) -> list[DType]:
        if data == STRING:
            raise OperandError("strings cannot be added up")
        return [data]

    def axes(self, image: Sequence[int], block: Sequence[int]) -> list[WindowAxis]:
        """One at a time, since a window has at most three."""
        count, axes = len(image), []
        window = self.window
        if len(block) != count or any(len(given) not in (0, count) for given in (window.strides, window.dilations)):
            raise OperandError(f"the block, strides and dilations must suit an image of {show(image)}")
        for i in range(count):
            single = Window(
                strides=window.strides[i : i + 1], dilations=window.dilations[i : i + 1], pads=window.pads[i::count]
            )
            axes += single.axes((1, 1, image[i]), block[i : i + 1])
        return axes

    def output_shapes(self, data: Value, image: Value, block: Value) -> list[Shape]:
        count, size = math.prod(axis.out for axis in self.axes(image.ints, block.ints)), math.prod(block.ints)
        if data.rank != 3 or data.shape[1] % size != 0 or data.shape[2] != count:
            raise OperandError(f"it needs {count} blocks of {size} values for each channel")
        return [(data.shape[0], data.shape[1] // size, *image.ints)]

    def compute(self, data: Array, image: Array, block: Array) -> list[Array]:
        axes = self.axes(image.ravel().tolist(), block.ravel().tolist())
        out = np.zeros(self.shape_for(data, image, block), data.dtype)
        windows = tuple(axis.out for axis in axes)
        blocks = data.reshape(*out.shape[:2], *block.ravel(), *windows)
        for tap, inside, pixels in _taps(axes, windows, out.shape[2:]):
            out[pixels] += blocks[(*tap, *inside[1:])]
        return [out]


class PlainConvolution(Operator):
    """What `like` computes, in float64."""

    real_only = True
    like: Conv | ConvTranspose

    @property
    def type(self) -> str:
        return self.like.type

    def output_dtypes(self, *dtypes: DType) -> list[DType]:
        return self.like.output_dtypes(*dtypes)

    def output_shapes(self, *inputs: Value) -> list[Shape]:
        return self.like.output_shapes(*inputs)

    def compute(self, data: Array, weights: Array, bias: Array | None = None) -> list[Array]:
        def grouped(array: Array, axis: int) -> Array:
            groups = self.like.groups
            return array.reshape(*array.shape[:axis], groups, array.shape[axis] // groups, *array.shape[axis + 1 :])

        out = np.zeros(self.shape_for(data, weights), data.dtype)
        source, factors, target = grouped(data, 1), grouped(weights, 0), grouped(out, 1)
        if isinstance(self.like, Conv):
            axes = self.like.window.axes(data.shape, weights.shape[2:])
            for tap, windows, pixels in _taps(axes, out.shape[2:], data.shape[2:]):
                target[windows] += np.einsum("ngi...,goi->ngo...", source[pixels], factors[tap], optimize=True)
        else:
            axes = self.like.axes(Value.of(data), Value.of(weights))
            for tap, windows, pixels in _taps(axes, data.shape[2:], out.shape[2:]):
                target[pixels] += np.einsum("ngi...,gio->ngo...", source[windows], factors[tap], optimize=True)
        return [out if bias is None else out + bias.reshape(-1, *[1] * (out.ndim - 2))]


class DepthwiseConv1d(Operator):
    """Each channel with its own filter of [channels, 1, taps], unpadded. The input may be one short of a window."""

    real_only = True
    dilation: Positive = 1

    def output_shapes(self, data: Value, weights: Value) -> list[Shape]:
        if data.rank != 3 or weights.shape[:-1] != (data.shape[1], 1):
            raise OperandError(f"weights of {show(weights.shape)} do not suit an input of {show(data.shape)}")
        return [(*data.shape[:2], data.shape[2] - (weights.shape[2] - 1) * self.dilation)]

    def _conv(self, channels: int) -> Conv:
        return Conv(window=Window(dilations=(self.dilation,)), groups=int(channels))

    def has_kernel(self, *dtypes: DType) -> bool:
        return all(dtype == FLOAT32 for dtype in dtypes)

    def emit(self, steps: Steps, outs: list[Value], data: Value, weights: Value) -> list[Value]:
        return [self._conv(data.shape[1]).apply(steps, data, weights)]
