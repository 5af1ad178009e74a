"""Weights that are quantised in blocks along the depth. native/kernels/products/formats/narrow.h has their panels."""

from __future__ import annotations

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ... import native
from ...graph.dtypes import FLOAT16, FLOAT32, Array, bit_width, kind_of
from ...graph.mapping import evict
from ...graph.shapes import Shape, ceil_div
from ...graph.value import Packed, Value
from ..base import require
from ..steps import Steps
from .formats import F32, Hardware, WeightFormat, converted_rows
from .matmul import Linear

UINT8 = np.dtype(np.uint8)
MOST_BLOCK = 1 << 16  # the integer sum of a longer one could overflow
PIECE_BYTES = 1 << 21  # so much of a mapped file is resident while it is packed

# The two 4-bit types of bitsandbytes.
_FP4 = np.array([0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4], FLOAT32)
_NF4 = """-1 -0.6961928009986877 -0.5250730514526367 -0.39491748809814453 -0.28444138169288635 -0.18477343022823334
    -0.09105003625154495 0 0.07958029955625534 0.16093020141124725 0.24611230194568634 0.33791524171829224
    0.44070982933044434 0.5626170039176941 0.7229568362236023 1"""
CODEBOOKS = {"fp4": np.concatenate([_FP4, -_FP4]), "nf4": np.array(_NF4.split(), FLOAT32)}


class BlockLayout(NamedTuple):
    codes: str  # int4, int8, or the name of a codebook
    block: int
    scale_bytes: int  # of float16 or float32
    zero_bytes: int  # of nothing for the middle code, uint8, or float32
    rounds_left: bool  # to bytes, in the same blocks, so that their sums are integers


class BlockFormat(WeightFormat):
    """Only linear layers and the tables that are tied to them take it. `block_format` gives the instances."""

    dtype = UINT8
    from_floats = False

    def __init__(self, layout: BlockLayout) -> None:
        integers = layout.codes in ("int4", "int8")
        require(integers or (layout.codes in CODEBOOKS and not layout.zero_bytes), "its codes are of no known kind")
        require(integers or not layout.rounds_left, "only integer codes take a rounded left side")
        require(0 < layout.block <= MOST_BLOCK and layout.block % 8 == 0, f"no block can hold {layout.block} weights")
        require(layout.scale_bytes in (2, 4) and layout.zero_bytes in (0, 1, 4), "its scales or zeros have no type")
        self.layout, self.name = layout, f"{layout.codes}/{layout.block}"
        self.bits = 8 if layout.codes == "int8" else 4
        self.header_bytes = native.PANEL * (layout.scale_bytes + layout.zero_bytes)
        self.block_bytes = self.header_bytes + native.PANEL * layout.block * self.bits // 8

    @property
    def stored(self) -> Any:
        return self.layout._asdict()

    @property
    def arguments(self) -> dict[str, Any]:
        codes, block, scale_bytes, zero_bytes, _ = self.layout
        coding = native.enum("coding_" + {"int4": "nibbles", "int8": "bytes"}.get(codes, "codebook"))
        sizes = {"block": block, "scale_bytes": scale_bytes, "zero_bytes": zero_bytes}
        codebook = Value.of(CODEBOOKS[codes]) if codes in CODEBOOKS else None
        return {"layout": {"coding": coding, "codebook": codebook, **sizes}}

    def panel_shape(self, depths: Shape) -> Shape:
        return ceil_div(math.prod(depths), self.layout.block), self.block_bytes

    def emit_packing(self, steps: Steps, source: dict[str, Any], scale: Array | None, panels: Value) -> None:
        """`Blocks` fills the panels, or the pass that rounds a float model."""
        assert source["in"].known is None

    def left_side(self, steps: Steps, data: Value, axis: int) -> Value:
        if not self.layout.rounds_left:
            return super().left_side(steps, data, axis)
        words = ceil_div(data.shape[axis], self.layout.block) * (self.layout.block // 4 + 3)
        return converted_rows(steps, data, axis, words, "round_blocks", (self.bits, self.layout.block), self.arguments)

    def emit_linear(self, steps: Steps, **arguments: Any) -> None:
        steps.call("block_linear", **arguments, **self.arguments, rounded=self.layout.rounds_left)

    def stand_in(self, hardware: Hardware) -> WeightFormat:
        return self if hardware.on_cpu else F32

    def parts(self, panels: Array) -> tuple[Array, Array, Array]:
        """Views of [panels, blocks, ...]: the scales, the zero points, and the lines of 32-bit words."""
        blocks, middle = panels.reshape(-1, *panels.shape[-2:]), native.PANEL * self.layout.scale_bytes
        scales, zeros, lines = np.split(blocks, [middle, self.header_bytes], -1)
        zeros = zeros.view(FLOAT32) if self.layout.zero_bytes == 4 else zeros
        words = lines.view(np.uint32).reshape(*lines.shape[:2], -1, native.PANEL)
        return scales.view(f"f{self.layout.scale_bytes}"), zeros, words

    def largest(self, panels: Array) -> Any:
        scales, zeros, _ = self.parts(panels)
        return largest_of_blocks(scales, self.bits) * (1 + float(np.abs(zeros).max(initial=0)) / (1 << self.bits))


@cache
def block_format(layout: BlockLayout) -> BlockFormat:
    return BlockFormat(layout)


def largest_of_blocks(scales: Array, bits: int) -> float:
    """A bound on the weights, if the zero points are among the codes."""
    return float(np.abs(scales).max(initial=0)) * (1 << bits)


def split_codes(packed: Array, bits: int) -> Array:
    """One byte for each code, of rows whose codes are packed from the lowest bits up."""
    codes: Array = packed[..., None] >> np.arange(0, 8, bits, dtype=UINT8) & (1 << bits) - 1
    return codes.reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)


def join_codes(codes: Array, bits: int) -> Array:
    """The way back."""
    shared = 8 // bits
    packed = codes[..., ::shared].copy()
    for place in range(1, shared):
        part = codes[..., place::shared]
        packed[..., : part.shape[-1]] |= part << place * bits
    return packed


def unsigned_codes(codes: Array) -> Array:
    """Of an array of any integer type of up to 8 bits. Signed ones rise by the middle code."""
    bits = bit_width(codes.dtype)
    return np.asarray((codes.view(UINT8) ^ (1 << bits - 1) * (kind_of(codes.dtype) == "i")) & (1 << bits) - 1)


def _fits_float16(scales: Array) -> bool:
    if scales.dtype == FLOAT32 and (scales[:1].view(np.uint32) & 0x1FFF).any():
        return False
    with np.errstate(over="ignore"):
        return scales.dtype == FLOAT16 or np.array_equal(scales.astype(FLOAT32).astype(FLOAT16), scales.astype(FLOAT32))


class Blocks(Packed):
    """A float32 matrix of [depth, columns], as (code - zero) * scale. It holds these until `fill` makes its panels.

    `codes` is uint8 of [columns, bytes], with 2, 4 or 8 `bits` to a code, from the lowest up. `scales` and `zeros` are
    [columns, blocks]. Without zero points it is the middle code. A `codebook` says what each nibble stands for instead.
    """

    __slots__ = ("arrays", "bits")
    format: BlockFormat

    def __init__(
        self,
        codes: Array,
        scales: Array,
        zeros: Array | None,
        depth: int,
        bits: int,
        block: int,
        *,
        rounds_left: bool = False,
        codebook: str = "",
    ) -> None:
        if zeros is None and bits == 2:  # which become nibbles
            zeros = np.full(scales.shape, 2, UINT8)
        if zeros is not None and (zeros == (128 if bits == 8 else 8)).all():
            zeros = None
        zero_bytes = 0 if zeros is None else 1 if zeros.dtype == UINT8 else 4
        kind, scale_bytes = codebook or ("int8" if bits == 8 else "int4"), 2 if _fits_float16(scales) else 4
        layout = BlockLayout(kind, block, scale_bytes, zero_bytes, rounds_left)
        super().__init__((depth, len(codes)), FLOAT32, {}, block_format(layout))
        self.bits, self.arrays = bits, [codes, scales] if zeros is None else [codes, scales, zeros]
        evict(scales)

    def linear(self) -> Linear:
        return Linear(weight_format=self.format)

    def has_weights_of(self, other: Blocks) -> bool:
        """Neither is filled yet."""
        alike = (self.shape, self.bits, self.format.layout[:-1]) == (other.shape, other.bits, other.format.layout[:-1])
        return alike and all(map(equal_arrays, self.arrays, other.arrays))

    def fill(self, steps: Steps) -> None:
        if self.forms:
            return
        panels = self.format.pack(steps, Value.dense((1, *self.shape[::-1]), FLOAT32))
        memory = panels.memory.reshape(panels.shape[1:])
        count = max(1, PIECE_BYTES // memory[0].nbytes)
        for first in range(0, len(memory), count):
            columns = slice(first * native.PANEL, (first + count) * native.PANEL)
            pieces = [array[columns] for array in self.arrays]
            self._fill_panels(memory[first : first + count], *pieces)
            for piece in pieces:
                evict(piece)
        self.forms, self.arrays = {"direct": panels}, []

    def _fill_panels(self, panels: Array, codes: Array, *parameters: Array) -> None:
        *headers, lines = self.format.parts(panels)
        count, blocks, depth, width = lines.shape
        if self.bits == 2:
            codes = join_codes(split_codes(codes, 2), 4)
        words = _padded(codes, count * width, blocks * depth * 4).view(np.uint32)
        lines[:] = words.reshape(count, width, blocks, depth).transpose(0, 2, 3, 1)
        for header, given in zip(headers, parameters, strict=False):
            header[:] = _padded(given, count * width, blocks).reshape(count, width, blocks).swapaxes(1, 2)


def _padded(matrix: Array, rows: int, columns: int) -> Array:
    if matrix.shape == (rows, columns):
        return np.ascontiguousarray(matrix)
    whole, kept = np.zeros((rows, columns), matrix.dtype), matrix[:, :columns]
    whole[: len(kept), : kept.shape[1]] = kept
    return whole


def pieces_of(array: Array) -> list[slice]:
    rows = max(1, PIECE_BYTES * len(array) // max(array.nbytes, 1))
    return [slice(first, first + rows) for first in range(0, len(array), rows)]


def equal_arrays(a: Array, b: Array) -> bool:
    """Bit for bit. The first row tells most apart, and views of the same elements need no reading."""
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    if (native.address_of(a), a.strides) == (native.address_of(b), b.strides):
        return True
    a, b = (array.view(f"u{array.itemsize}") for array in (a, b))
    same = all(np.array_equal(a[piece], b[piece]) for piece in [slice(1), *pieces_of(a)])
    evict(a)
    evict(b)
    return same
