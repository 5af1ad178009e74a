"""Convolutions. Tensors keep their [batch, channels, ...] shapes, but lie with the channels innermost."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from ...errors import OperandError
from ...graph.fields import Positive
from ...graph.shapes import Order, Shape, ceil_div, channels_last, show
from ...graph.tracing import Traced
from ...graph.value import Value
from ..steps import Steps
from ..window import Window, WindowAxis, window_arguments
from .product import Product, split_axis
from .winograd import line_panels, survey_weights, tile_panels, weights_suit_winograd

CACHED_WEIGHT_BYTES = 1 << 20


class Convolution(Product, abstract=True):
    window: Window = Window()
    groups: Positive = 1

    def channel_axis(self) -> int:
        return 1

    def product_order(self, rank: int) -> Order:
        return channels_last(rank)

    def check_weights(self, weights: Value) -> None:
        if weights.rank < 3 or weights.shape[0] % self.groups != 0:
            raise OperandError(f"weights of {show(weights.shape)} do not suit a convolution in {self.groups} groups")
        self.window.declared_axes(weights.shape[2:])

    def check_channels(self, data: Value, channels: int) -> None:
        if data.rank < 2 or data.shape[1] != channels:
            raise OperandError(f"the input must have {channels} channels, but has the shape {show(data.shape)}")


class Conv(Convolution):
    """The weights are [out channels, in channels of a group, ...]."""

    allow_winograd: bool = False

    def product_shape(self, data: Value, weights: Value) -> Shape:
        self.check_weights(weights)
        self.check_channels(data, weights.shape[1] * self.groups)
        return (data.shape[0], weights.shape[0], *[a.out for a in self.window.axes(data.shape, weights.shape[2:])])

    def flops(self, outs: list[Value], data: Value, weights: Value, *_: Value | None) -> int:
        return 2 * outs[0].size * math.prod(weights.shape[1:])

    def is_depthwise(self, weights: Value) -> bool:
        return self.groups > 1 and weights.shape[:2] == (self.groups, 1) and weights.rank <= 4

    def pack(self, steps: Steps, weights: Value) -> dict[Any, Value]:
        self.check_weights(weights)
        groups = 1 if self.is_depthwise(weights) else self.groups
        channels_innermost = weights.transposed(channels_last(weights.rank))
        grouped = split_axis(channels_innermost, 0, (groups, weights.shape[0] // groups))
        return {"direct": self.pack_panels(steps, grouped)}

    def emit_product(self, steps: Steps, data: Value, weights: Value, out: Value, epilogue: dict[str, Any]) -> None:
        axes = self.window.axes(data.shape, weights.shape[2:])
        tile = self._winograd_tile(weights, out, axes)
        tile = tile if tile and self._weights_suit(steps, weights) else 0
        data = steps.with_unit_stride(data, 1) if tile else self.left_side(steps, data)
        window, channels = window_arguments(data, out, axes), self._channels(weights)
        pointwise = all(axis[1:] == (1, 1, 1, 0, 0) for axis in axes)
        along_line = self._suits_line(weights, window) and self._weights_suit(steps, weights)
        panels = self._form(steps, weights, tile or ("line" if along_line else "direct"))
        if self.is_depthwise(weights):
            steps.call("depthwise", window=window, panels=panels, channels=self.groups, epilogue=epilogue)
        elif pointwise and self.groups == 1 and data.is_dense(channels_last(data.rank)):
            columns, depth = weights.shape[0], data.shape[1]
            sizes = {"rows": out.size // columns, "depth": depth, "columns": columns}
            strides = {"in_stride": depth, "out_stride": columns, "paired": self.bf16}
            steps.call("linear", **{"in": data}, panels=panels, out=out, epilogue=epilogue, **sizes, **strides)
        elif tile or along_line:
            steps.call(
                "winograd" if tile else "winograd_line",
                window=window,
                panels=panels,
                direct=self._form(steps, weights, "direct"),
                gains=self._form(steps, weights, "survey"),
                tile=tile,
                in_channels=weights.shape[1],  # it rounds the input to pairs itself, after the transform
                out_channels=weights.shape[0],
                paired=self.bf16,
                epilogue=epilogue,
            )
        else:
            options = {"groups": self.groups, "paired": self.bf16}
            steps.call("conv", window=window, panels=panels, epilogue=epilogue, **options, **channels)

    def _channels(self, weights: Value) -> dict[str, int]:
        return {
            "in_channels": ceil_div(weights.shape[1], 1 + self.bf16),
            "out_channels": weights.shape[0] // self.groups,
        }

    def lazy_forms(self, weights: Value) -> dict[Any, Callable[[Steps], Value]]:
        kernel = weights.shape[2:]
        if not self._may_transform(weights) or not set(self.window.strides) <= {1}:
            return {}
        if kernel == (3, 3) and set(self.window.dilations) <= {1}:
            forms = ("direct", "survey", 2) if self.bf16 else ("direct", "survey", 2, 4)
            return {form: partial(self._build_form, weights, form) for form in forms}
        if not self.bf16 and math.prod(kernel) == max(kernel, default=0) >= 3:
            return {form: partial(self._build_form, weights, form) for form in ("direct", "survey", "line")}
        return {}

    def _form(self, steps: Steps, weights: Value, form: int | str) -> Value:
        if form != "direct":
            self._form(steps, weights, "direct")  # which the others are built from
        return steps.weight_form(weights, form, partial(self._build_form, weights, form))

    def _build_form(self, weights: Value, form: int | str, steps: Steps) -> Value:
        """The direct panels, their survey, Winograd's panels for tiles of 2 or 4, or those along a line."""
        if form == "direct":
            return self.weight_forms(steps, weights)["direct"]
        assert weights.packed
        direct = weights.packed.forms.get("direct") or self.weight_forms(steps.temporary(), weights)["direct"]
        channels = self._channels(weights)
        if form == "survey":
            return survey_weights(steps, direct, weights.shape, self.bf16)
        if isinstance(form, int):
            return tile_panels(steps, direct, form, channels | {"paired": self.bf16})
        return line_panels(steps, direct, math.prod(weights.shape[2:]), channels)

    def _weights_suit(self, steps: Steps, weights: Value) -> bool:
        return weights_suit_winograd(self._form(steps, weights, "survey"), weights.shape)

    def _may_transform(self, weights: Value) -> bool:
        """Winograd's transforms cost more than they save on few channels, or on weights that change."""
        return self.allow_winograd and self.groups == 1 and weights.packed is not None and min(weights.shape[:2]) >= 16

    def _suits_line(self, weights: Value, window: dict[str, Any]) -> bool:
        """Short lines would spend the gain on fetching the larger weights."""
        width, others = window["width"], (window["depth"], window["height"])
        if self.bf16 or not self._may_transform(weights) or width["kernel"] < 3 or width["stride"] != 1:
            return False
        flat = all(axis["kernel"] == 1 and axis["pad"] == axis["pad_after"] == 0 for axis in others)
        for_all_sizes = _stays_cached(weights, 2) and isinstance(width["out"], Traced) and width["dilation"] <= 16
        return flat and (for_all_sizes or width["out"] >= max(128, 8 * width["dilation"]))

    def _winograd_tile(self, weights: Value, out: Value, axes: list[WindowAxis]) -> int:
        """4, 2, or 0 for the direct way. Larger tiles save more work, but their larger weights need more use."""
        if not self._may_transform(weights) or [axis[1:4] for axis in axes] != [(3, 1, 1)] * 2:
            return 0
        # The larger transform would amplify bfloat16's rounding too much. The smaller saves half as much time there.
        tiles, least = ((2,), 32) if self.bf16 else ((4, 2), 16)
        if _stays_cached(weights, 4) and isinstance(out.size, Traced):
            return tiles[0]
        batch, _, height, width = out.shape
        for tile in tiles:
            if height >= tile and width >= tile and batch * ceil_div(height, tile) * ceil_div(width, tile) >= least:
                return tile
        return 0


def _stays_cached(weights: Value, growth: int) -> bool:
    """Such weights cost little even on tiny inputs, so one form, and one trace, can serve every size."""
    return weights.size * weights.dtype.itemsize * growth <= CACHED_WEIGHT_BYTES
