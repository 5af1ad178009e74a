"""Resizing by interpolation."""

import math
from fractions import Fraction
from operator import attrgetter
from typing import Annotated, Any, NamedTuple

import numpy as np

from ...errors import OperandError
from ...graph.dtypes import FLOAT16, FLOAT32, FLOAT64, Array, DType, dtype_name, kind_of
from ...graph.shapes import Shape, normalize_axes, show
from ...graph.tracing import lift
from ...graph.value import Value
from ..base import Operator
from ..elementwise.maps import Cast, Elementwise
from ..elementwise.quantization import BYTES
from ..flow import Flow, along
from ..steps import Steps, dtype_code, prevailing_order, scalar
from .sampling import Sampling, Taps, sampling_taps

_indices, _weights, _inside = map(attrgetter, Taps._fields)


class ResizedAxis(NamedTuple):
    out: int
    scale: float | Fraction | None = None  # None for out / in
    crop: tuple[float, float] = (0.0, 1.0)


class Resize(Operator):
    """Takes a crop region, scales and sizes, each optional, for `axes` or for all of them."""

    shape_inputs = (1, 2, 3)
    builds_tables = True
    sampling: Sampling = Sampling()
    axes: tuple[int, ...] | None = None
    aspect: Annotated[str, ("stretch", "not_larger", "not_smaller")] = "stretch"  # or sizes bound one common scale
    fill: float = 0.0  # where a crop leaves the input

    @property
    def crops(self) -> bool:
        return self.sampling.coordinates == "tf_crop_and_resize"

    def targets(
        self, data: Value, region: Value | None = None, scales: Value | None = None, sizes: Value | None = None
    ) -> dict[int, ResizedAxis]:
        """The axes that change."""
        axes = range(data.rank) if self.axes is None else normalize_axes(self.axes, data.rank)
        given = sizes if sizes and sizes.size else scales
        if given is None or given.size != len(axes):
            raise OperandError(f"resizing {show(data.shape)} needs {len(axes)} scales or sizes")
        before = [data.shape[axis] for axis in axes]
        if given is scales:
            if not all(0 < scale < math.inf for scale in given.numbers):
                raise OperandError(f"scales must be positive and finite, not {show(given.numbers)}")
            pairs = zip(before, given.numbers, strict=True)
            targets = [ResizedAxis(_scaled(size, scale, given.dtype), scale) for size, scale in pairs]
            if self.sampling.is_paddles and [target.out for target in targets] == before:
                return {}  # whatever the scales are
        elif self.aspect == "stretch":
            targets = [ResizedAxis(size) for size in given.ints]
        else:
            ratios = [Fraction(int(out), int(size)) for out, size in zip(given.ints, before, strict=True)]
            scale = min(ratios) if self.aspect == "not_larger" else max(ratios)
            targets = [ResizedAxis(math.floor(scale * int(size) + Fraction(1, 2)), scale) for size in before]
        if self.crops and region and region.size:
            if region.size != 2 * len(axes):
                raise OperandError(f"its region must have {2 * len(axes)} numbers, not {region.size}")
            crops = zip(region.numbers[: len(axes)], region.numbers[len(axes) :], strict=True)
            targets = [target._replace(crop=crop) for target, crop in zip(targets, crops, strict=True)]
        return {
            axis: target
            for axis, size, target in zip(axes, before, targets, strict=True)
            if target.scale not in (None, 1) or target.crop != (0, 1) or target.out != size
        }

    def output_dtypes(self, data: DType, *others: DType | None) -> list[DType]:
        picks = self.sampling.mode == "nearest" and not self.crops
        for dtype in (*others, None if picks else data):
            if dtype is not None and kind_of(dtype) not in "biuf":
                raise OperandError(f"it takes real numbers, not {dtype_name(dtype)}")
        return [data]

    def output_shapes(
        self, data: Value, region: Value | None = None, scales: Value | None = None, sizes: Value | None = None
    ) -> list[Shape]:
        targets = self.targets(data, region, scales, sizes)
        return [tuple(targets[axis].out if axis in targets else size for axis, size in enumerate(data.shape))]

    def axis_flow(self, outs: list[Value], data: Value, *operands: Value | None) -> Flow:
        targets = self.targets(data, *operands)
        flow = along(targets, outs, data)
        return Flow([*flow.inputs, None, None, None], flow.outputs, settings=targets)

    def has_kernel(self, dtype: DType, *_: DType | None) -> bool:
        return dtype in (FLOAT32, FLOAT16) or (dtype in BYTES and self.sampling.mode == "nearest" and not self.crops)

    def emit(self, steps: Steps, outs: list[Value], data: Value, *operands: Value | None) -> list[Value]:
        if data.dtype in BYTES:
            [picked] = self.emit(steps, outs, Cast(to=FLOAT32).apply(steps, data), *operands)
            return [Cast(to=data.dtype).apply(steps, picked)]
        targets = self.targets(data, *operands)
        taps = {axis: lift(sampling_taps, self.sampling, data.shape[axis], *targets[axis]) for axis in targets}
        order = prevailing_order([data], data.rank) or tuple(range(data.rank))
        data, waiting = steps.arranged(data, order), [axis for axis in order if axis in targets]
        while waiting:
            together = 2 if len(waiting) > 1 and order.index(waiting[0]) + 1 == order.index(waiting[1]) else 1
            axes, waiting = waiting[:together], waiting[together:]
            shape = tuple(targets[axis].out if axis in axes else size for axis, size in enumerate(data.shape))
            out = steps.new(Value(shape, data.dtype), order)
            _emit_resample(steps, data, out, order, {axis: taps[axis] for axis in axes})
            data = out
        for axis in targets if self.crops else ():
            shape = (targets[axis].out, *[1] * (data.rank - axis - 1))
            inside = Value.of_table(lift(_inside, taps[axis])).view(shape, (1,) * len(shape))
            data = Elementwise(function="Where").apply(steps, inside, data, scalar(self.fill, data.dtype))
        return [data]

    def compute(self, data: Array, *operands: Array | None) -> list[Array]:
        result = data
        values = [None if operand is None else Value.of(operand) for operand in operands]
        for axis, target in self.targets(Value.of(data), *values).items():
            taps = sampling_taps(self.sampling, data.shape[axis], *target)
            trailing = (1,) * (data.ndim - axis - 1)
            if self.sampling.mode == "nearest":
                result = np.take(result, taps.indices[:, 0], axis)
            else:
                picked = np.take(result.astype(FLOAT64), taps.indices, axis)
                result = (picked * taps.weights.reshape(taps.weights.shape + trailing)).sum(axis + 1)
            if self.crops:
                result = np.where(taps.inside.reshape(-1, *trailing), result, self.fill)
        if data.dtype.kind in "iu" and result.dtype.kind == "f":
            result = np.rint(result).clip(np.iinfo(data.dtype).min, np.iinfo(data.dtype).max)
        return [result]


def _scaled(size: int, scale: float, dtype: DType) -> int:
    """The product is rounded to the precision of the scale."""
    if scale == int(scale):
        return size * int(scale)
    return lift(_scaled_in_float64 if dtype == FLOAT64 else _scaled_in_float32, size, scale)


def _scaled_in_float64(size: int, scale: float) -> int:
    return int(size * scale)


@np.errstate(all="ignore")
def _scaled_in_float32(size: int, scale: float) -> int:
    return int(np.float32(size) * np.float32(scale))


def _tap_count(taps: Taps) -> int:
    return int(taps.indices.shape[1])


def _emit_resample(steps: Steps, data: Value, out: Value, order: tuple[int, ...], taps: dict[int, Taps]) -> None:
    """Resamples one axis, or two that follow each other in memory."""
    tables: list[dict[str, Any]] = [
        {
            "out": out.shape[axis],
            "taps": lift(_tap_count, own),
            "in_stride": data.strides[axis],
            "out_stride": out.strides[axis],
            "indices": Value.of_table(lift(_indices, own)),
            "weights": Value.of_table(lift(_weights, own)),
        }
        for axis, own in taps.items()
    ]
    unit = {"out": 1, "taps": 1, "indices": scalar(0, np.dtype(np.int64)), "weights": scalar(1, FLOAT32)}
    first, last = next(iter(taps)), next(reversed(taps))
    steps.call(
        "resample",
        **{"in": data},
        out=out,
        dtype=dtype_code(data.dtype),
        outer=math.prod(data.shape[axis] for axis in order[: order.index(first)]),
        in_outer_stride=data.shape[first] * data.strides[first],
        out_outer_stride=out.shape[first] * out.strides[first],
        inner=data.strides[last],
        height=tables[0] if len(tables) > 1 else unit,
        width=tables[-1],
    )
