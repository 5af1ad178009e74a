"""Decodes the block formats of GGUF files, but for those that need a large codebook. Each block is a row of bytes."""

import math
from collections.abc import Callable
from typing import Annotated, NamedTuple

import numpy as np

from ...errors import OperandError
from ...graph.dtypes import FLOAT32, Array, DType
from ...graph.fields import Count
from ...graph.shapes import Shape, show
from ...graph.value import Value
from ..base import Operator
from .quantization import INT8, UINT8

_NONLINEAR = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], FLOAT32)
_TWICE_FLOAT4 = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12], FLOAT32)


def bit_fields(data: Array, bits: int, run: int = 1) -> Array:
    """Splits rows of bytes. Each `run` of bytes gives its lowest fields first, then the next ones, and so on."""
    runs = data.reshape(len(data), -1, 1, run) >> np.arange(0, 8, bits, dtype=UINT8)[:, None]
    fields: Array = runs & (1 << bits) - 1
    return fields.reshape(len(data), -1).astype(np.int16)


def _number(blocks: Array, start: int, code: str = "<f2") -> Array:
    return blocks[:, start : start + int(code[-1])].copy().view(code).astype(FLOAT32)


def _scaled(values: Array, scales: Array, lows: Array | None = None) -> Array:
    """Each scale, and each amount to take off, serves an equal share of its block."""
    result: Array = values.reshape(*scales.shape, -1) * scales[..., None]
    return result if lows is None else result - lows[..., None]


def _five_bits(data: Array) -> Array:
    values: Array = bit_fields(data[:, 4:], 4, 16) | bit_fields(data[:, :4], 1) << 4
    return values


def _q2_k(b: Array) -> Array:
    return _scaled(bit_fields(b[:, 16:80], 2, 32), _number(b, 80) * (b[:, :16] & 15), _number(b, 82) * (b[:, :16] >> 4))


def _q3_k(b: Array) -> Array:
    scales = (bit_fields(b[:, 96:104], 4, 8) | bit_fields(b[:, 104:108], 2, 4) << 4) - 32
    return _scaled((bit_fields(b[:, 32:96], 2, 32) | bit_fields(b[:, :32], 1, 32) << 2) - 4, _number(b, 108) * scales)


def _q4_k(b: Array) -> Array:
    """Q5_K is the same with a fifth bit. Half of the 6-bit scales and lows are spread over two bytes."""
    whole = b[:, 4:12].reshape(-1, 2, 4)
    spread = bit_fields(b[:, 12:16], 4, 4).reshape(-1, 2, 4) | whole >> 6 << 4
    scales, lows = np.concatenate([whole & 63, spread], 2).transpose(1, 0, 2)
    values = bit_fields(b[:, -128:], 4, 32) | (bit_fields(b[:, 16:48], 1, 32) << 4 if b.shape[1] > 144 else 0)
    return _scaled(values, _number(b, 0) * scales, _number(b, 2) * lows)


def _q6_k(b: Array) -> Array:
    values = (bit_fields(b[:, :128], 4, 64) | bit_fields(b[:, 128:192], 2, 32) << 4) - 32
    return _scaled(values, _number(b, 208) * b[:, 192:208].view(INT8))


def _iq4_xs(b: Array) -> Array:
    scales = (bit_fields(b[:, 4:8], 4) | bit_fields(b[:, 2:4], 2) << 4) - 32
    return _scaled(_NONLINEAR[bit_fields(b[:, 8:], 4, 16)], _number(b, 0) * scales)


def _mxfp4(b: Array) -> Array:
    return _scaled(_TWICE_FLOAT4[bit_fields(b[:, 1:], 4, 16)], np.ldexp(np.float32(1), b[:, :1].astype(int) - 128))


class GgufFormat(NamedTuple):
    elements: int
    size: int  # in bytes
    decode: Callable[[Array], Array]


FORMATS = {
    "q4_0": GgufFormat(32, 18, lambda b: _number(b, 0) * (bit_fields(b[:, 2:], 4, 16) - 8)),
    "q4_1": GgufFormat(32, 20, lambda b: _number(b, 0) * bit_fields(b[:, 4:], 4, 16) + _number(b, 2)),
    "q5_0": GgufFormat(32, 22, lambda b: _number(b, 0) * (_five_bits(b[:, 2:]) - 16)),
    "q5_1": GgufFormat(32, 24, lambda b: _number(b, 0) * _five_bits(b[:, 4:]) + _number(b, 2)),
    "q8_0": GgufFormat(32, 34, lambda b: _number(b, 0) * b[:, 2:].view(INT8)),
    "q8_1": GgufFormat(32, 36, lambda b: _number(b, 0) * b[:, 4:].view(INT8)),
    "q2_k": GgufFormat(256, 84, _q2_k),
    "q3_k": GgufFormat(256, 110, _q3_k),
    "q4_k": GgufFormat(256, 144, _q4_k),
    "q5_k": GgufFormat(256, 176, _q4_k),
    "q6_k": GgufFormat(256, 210, _q6_k),
    "q8_k": GgufFormat(256, 292, lambda b: _number(b, 0, "<f4") * b[:, 4:260].view(INT8)),
    "iq4_nl": GgufFormat(32, 18, lambda b: _number(b, 0) * _NONLINEAR[bit_fields(b[:, 2:], 4, 16)]),
    "iq4_xs": GgufFormat(256, 136, _iq4_xs),
    "tq2_0": GgufFormat(256, 66, lambda b: _number(b, 64) * (bit_fields(b[:, :64], 2, 32) - 1)),
    "mxfp4": GgufFormat(32, 17, _mxfp4),
}


class DequantizePacked(Operator):
    format: Annotated[str, FORMATS]
    shape: tuple[Count, ...]

    def output_dtypes(self, data: DType) -> list[DType]:
        if data != UINT8:
            raise OperandError(f"the blocks must be uint8, not {data}")
        return [FLOAT32]

    def output_shapes(self, data: Value) -> list[Shape]:
        elements, size, _ = FORMATS[self.format]
        if not self.shape or self.shape[-1] % elements:
            raise OperandError(f"the last size of {show(self.shape)} must be a multiple of {elements}")
        if data.shape != (needed := (math.prod(self.shape) // elements * size,)):
            raise OperandError(f"{show(self.shape)} in {self.format} takes bytes of the shape {show(needed)}")
        return [self.shape]

    def compute(self, data: Array) -> list[Array]:
        blocks = np.ascontiguousarray(data).reshape(-1, FORMATS[self.format].size)
        return [(FORMATS[self.format].decode(blocks) if data.size else data).reshape(self.shape)]
