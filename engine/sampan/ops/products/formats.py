"""The table of weight formats. Each has its other half in native/kernels/products/formats/."""

from __future__ import annotations

import math
from bisect import bisect_left
from typing import Any, NamedTuple

import numpy as np

from ... import native
from ...graph.dtypes import FLOAT32, Array, DType, is_half
from ...graph.fields import Unsaved
from ...graph.shapes import Shape, ceil_div, replace
from ...graph.value import Value
from ..base import Operator, require
from ..steps import Steps, dtype_code


class Hardware(NamedTuple):
    """What decides which formats pay."""

    on_cpu: bool
    has_bf16: bool
    has_byte_dot: bool
    has_amx: bool

    @classmethod
    def of(cls, place: str, isa: str) -> Hardware:
        if place != "cpu":
            return cls(False, True, False, False)
        return cls(True, native.has_bf16(isa), native.has_byte_dot(isa), native.has_amx(isa))


class WeightFormat:
    """How panels of 16 columns are stored, and what the left side of their products looks like.

    This one is float32. Another overrides what differs.
    """

    name = "f32"
    dtype: DType = FLOAT32  # of the panels' elements
    item_values = 1  # kernels count the depth in items, and so many values make one
    from_floats = True  # the `pack` kernel makes it
    rounds_left = False  # so that its direct sum and its transforms differ by more than float32's rounding
    widens = True  # and `widened` gives them back
    winograd_tiles: tuple[int, ...] = (4, 2)  # the sizes that it is exact enough for
    least_winograd_tiles = 16  # fewer do not pay for fetching the larger weights

    @property
    def code(self) -> int:
        return native.enum("format_" + self.name)

    @property
    def stored(self) -> Any:
        """What a saved file calls it."""
        return self.name

    @property
    def arguments(self) -> dict[str, Any]:
        """What tells it to a kernel that takes any panels."""
        return {"format": self.code}

    @property
    def transformed(self) -> WeightFormat:
        """The format of its Winograd forms."""
        return self

    def stand_in(self, hardware: Hardware) -> WeightFormat:
        """Itself, or what takes its place where it has no tile, or another way is faster."""
        return self

    def items(self, values: int) -> int:
        return ceil_div(values, self.item_values)

    def panel_shape(self, depths: Shape) -> Shape:
        return (*depths[:-1], self.items(depths[-1]), native.PANEL)

    def pack(self, steps: Steps, weights: Value, scale: Array | None = None) -> Value:
        """Packs a view of [groups, columns, depth...], with up to four depth axes and a factor for each column."""
        groups, columns, *depths = weights.shape
        shape = (groups, ceil_div(columns, native.PANEL), *self.panel_shape(tuple(depths)))
        panels, padding = steps.new(Value(shape, self.dtype)), 4 - len(depths)
        source = {
            "in": weights,
            "groups": groups,
            "group_stride": weights.strides[0],
            "columns": columns,
            "column_stride": weights.strides[1],
            "depths": [1] * padding + depths,
            "depth_strides": [0] * padding + list(weights.strides[2:]),
        }
        if is_half(weights.dtype):
            source |= {"in_halves": 1, "in_coding": native.enum("coding_" + weights.dtype.name)}
        if panels.size != 0:
            self.emit_packing(steps, source, scale, panels)
        return panels

    def emit_packing(self, steps: Steps, source: dict[str, Any], scale: Array | None, panels: Value) -> None:
        steps.call("pack", **source, scale=None if scale is None else Value.of(scale), out=panels, format=self.code)

    def left_side(self, steps: Steps, data: Value, axis: int) -> Value:
        """The input as kernels read it: in items that are contiguous along this axis."""
        return steps.with_unit_stride(data, axis)

    def emit_linear(self, steps: Steps, **arguments: Any) -> None:
        steps.call("linear", **arguments, format=self.code)

    def largest(self, panels: Array) -> Any:
        """No weight has a larger magnitude. NaN if one is NaN."""
        return np.maximum(panels.max(initial=0), -panels.min(initial=0)).astype(float)

    def widened(self, steps: Steps, panels: Value, depths: Shape) -> Value:
        """The same weights as panels of floats."""
        if self is F32:
            return panels
        out = steps.new(Value((*panels.shape[:2], *depths, native.PANEL), FLOAT32))
        sizes = {"count": math.prod(panels.shape[:2]), "taps": math.prod(depths[:-1]), "values": depths[-1]}
        if out.size != 0:
            steps.call("widen_panels", **{"from": {"panels": panels, **self.arguments}}, out=out, **sizes)
        return out

    def converted(self, steps: Steps, panels: Value, depths: Shape, old: WeightFormat) -> Value:
        """From panels of another format. Each is packed again, as a group of its own."""
        shape = (*panels.shape[:2], *self.panel_shape(depths))
        alike = self.stored == old.stored or {self.name, old.name} == {BF16.name, BF16_WEIGHTS.name}
        if alike and math.prod(shape) == panels.size:
            return Value.of(panels.memory.reshape(shape))
        if self is F32:
            return old.widened(steps, panels, depths)
        floats = old.widened(steps.temporary(), panels, depths)
        columns_first = floats.view(
            (shape[0] * shape[1], native.PANEL, *depths), (floats.strides[1], 1, *floats.strides[2:-1])
        )
        return Value.of(self.pack(steps, columns_first).memory.reshape(shape))

    def check_saved(self, panels: Array) -> None:
        """Checks whatever kernels trust in a file's panels, besides their shape."""


class Bf16Format(WeightFormat):
    """Both sides are rounded. An item is a 32-bit word of two neighbours, with the first in its low half."""

    name = "bf16"
    item_values, rounds_left = 2, True
    # The larger transform would amplify the rounding too much, and the smaller saves half as much time as in float32.
    winograd_tiles: tuple[int, ...] = (2,)
    least_winograd_tiles = 32

    def left_side(self, steps: Steps, data: Value, axis: int) -> Value:
        return converted_rows(steps, data, axis, self.items(data.shape[axis]), "to_bf16", self, {})

    def stand_in(self, hardware: Hardware) -> WeightFormat:
        return BF16_WEIGHTS if not hardware.has_bf16 else BF16_DIRECT if hardware.has_amx else BF16

    def largest(self, panels: Array) -> Any:
        return largest_half(panels, "bfloat16")


class DirectBf16Format(Bf16Format):
    """The same panels, never transformed: beside a matrix unit, the transforms cost more than they save."""

    winograd_tiles = ()


class HalvesFormat(WeightFormat):
    """Weights of 16 bits under a left side of floats, with the results of float32. Two depths share a line of words."""

    def __init__(self, name: str, coding: str) -> None:
        self.name, self.coding = name, coding

    @property
    def transformed(self) -> WeightFormat:
        return F32

    def panel_shape(self, depths: Shape) -> Shape:
        return ceil_div(math.prod(depths), 2), native.PANEL

    def stand_in(self, hardware: Hardware) -> WeightFormat:
        return self if hardware.on_cpu else F32

    def largest(self, panels: Array) -> Any:
        return largest_half(panels, self.coding)


def largest_half(array: Array, coding: str) -> Any:
    """The largest magnitude among the bits of some float16 or bfloat16."""
    bits = max(int(array.view(np.int16).max(initial=0)), int(array.view(np.uint16).max(initial=0)) & 0x7FFF)
    largest = np.uint16(bits).view(np.float16) if coding == "float16" else np.uint32(bits << 16).view(FLOAT32)
    return largest.astype(float)


def converted_rows(
    steps: Steps, data: Value, axis: int, words: int, kernel: str, way: Any, arguments: dict[str, Any]
) -> Value:
    """A left side with so many 32-bit words along the axis. Products that want it in the same way share it."""
    if (key := (way, data, axis)) not in steps.converted:
        order, length = (*[other for other in range(data.rank) if other != axis], axis), data.shape[axis]
        out = steps.converted[key] = steps.new(Value(replace(data.shape, axis, words), FLOAT32), order)
        if out.size != 0:
            rows = {"in": steps.arranged(data, order), "rows": data.size // length, "length": length}
            steps.call(kernel, **rows, **arguments, out=out)
    return steps.converted[key]


class Int8Format(WeightFormat):
    """Packed from int8 or uint8. A panel has column sums, blocks of eight, and the blocks' saturation classes.

    The weights cannot absorb a scale, so their operator applies it.
    """

    name = "int8"
    dtype = np.dtype(np.uint8)
    from_floats = widens = False
    winograd_tiles = ()

    def panel_shape(self, depths: Shape) -> Shape:
        return (self._panel_bytes(ceil_div(math.prod(depths), 8)),)

    def _classes_start(self, blocks: int) -> int:
        return native.PANEL * (4 + 8 * blocks)

    def _panel_bytes(self, blocks: int) -> int:
        return self._classes_start(blocks) + 64 * ceil_div(3 + blocks, 16)

    def emit_packing(self, steps: Steps, source: dict[str, Any], scale: Array | None, panels: Value) -> None:
        steps.call("int8_pack", **source, out=panels, dtype=dtype_code(source["in"].dtype))

    def largest(self, panels: Array) -> Any:
        return 128.0

    def check_saved(self, panels: Array) -> None:
        """The classes are three counts and an order of the blocks, which kernels use as indices."""
        blocks = bisect_left(range(panels.shape[-1]), panels.shape[-1], key=self._panel_bytes)
        classes = panels[..., self._classes_start(blocks) :][..., : 4 * (3 + blocks)].view(np.uint32)
        sound = classes[..., :3].max(initial=0) <= blocks and (classes[..., 3:] < blocks).all()
        require(sound, "a panel of its weights has damaged saturation classes")


class ScaledInt8Format(WeightFormat):
    """Floats that were rounded to bytes: a panel of int8, and then a scale for each column.

    The kernel rounds each row of the left side to bytes too.
    """

    name = "scaled_int8"
    dtype = Int8Format.dtype
    rounds_left = True
    winograd_tiles: tuple[int, ...] = ()
    MOST_DEPTH = 1 << 16  # a deeper sum could overflow
    SCALE_BYTES = 4 * native.PANEL

    def panel_shape(self, depths: Shape) -> Shape:
        require(math.prod(depths) <= self.MOST_DEPTH, "its sums are too long for 8-bit weights")
        return (INT8.panel_shape(depths)[0] + self.SCALE_BYTES,)

    def _split(self, panels: Array) -> tuple[Array, Array]:
        return panels[..., : -self.SCALE_BYTES], panels[..., -self.SCALE_BYTES :].view(FLOAT32)

    def largest(self, panels: Array) -> Any:
        return 128 * np.abs(self._split(panels)[1]).max(initial=0).astype(float)

    def check_saved(self, panels: Array) -> None:
        INT8.check_saved(self._split(panels)[0])


class Int8WeightsFormat(ScaledInt8Format):
    """The same panels under a left side of floats. Each load decides for its own CPU which layers take it."""

    name = "int8_weights"
    rounds_left = False
    winograd_tiles = WeightFormat.winograd_tiles

    @property
    def stored(self) -> Any:
        return SCALED_INT8.name

    @property
    def transformed(self) -> WeightFormat:
        return F32


F32, BF16, INT8, SCALED_INT8 = WeightFormat(), Bf16Format(), Int8Format(), ScaledInt8Format()
BF16_DIRECT, INT8_WEIGHTS = DirectBf16Format(), Int8WeightsFormat()
F16, BF16_WEIGHTS = HalvesFormat("f16", "float16"), HalvesFormat("bf16_weights", "bfloat16")
# By the names that files have. blocks.py makes the formats in blocks.
FORMATS = {entry.name: entry for entry in (F32, BF16, INT8, SCALED_INT8, F16, BF16_WEIGHTS)}


class Multiplier(Operator, abstract=True):
    """An operator whose kernel multiplies by panels. A pass chooses their format, and the operator only hands it on."""

    weight_format: Unsaved[WeightFormat] = F32

    def takes(self, weight_format: WeightFormat, weights: Shape) -> bool:
        """Whether its kernels can read weights of this shape in that format."""
        return weight_format is type(self).weight_format
