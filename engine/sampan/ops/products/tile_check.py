"""Before a process uses tiles beyond a kernel set, they must agree with that set's own on a small product."""

from __future__ import annotations

from functools import cache

import numpy as np

from ... import native
from ...graph.dtypes import FLOAT32, Array
from ...graph.value import Value
from ..steps import WeightSteps, dtype_code
from ..window import WindowAxis, window_arguments
from .formats import BF16, F32, INT8, WeightFormat

# Large enough for each such tile to be chosen, and with a remainder along every axis.
ROWS, DEPTH, COLUMNS = 101, 135, 83


@cache
def fault_of(isa: str) -> str | None:
    """What speaks against this extended set."""
    if reason := native.refusal(isa):
        return f"The system refuses this process the CPU's matrix unit ({reason})"
    floats = [BF16] * (native.has_amx(isa) and native.has_bf16(isa)) + [F32] * ("f32" in isa)
    got, wanted = _products(isa, floats), _products(native.kernel_set(isa), floats)
    wrong = [name for name in got if not np.array_equal(got[name], wanted[name])]
    return f"The {isa} kernels give wrong products of {' and '.join(wrong)} on this machine" if wrong else None


def _products(isa: str, floats: list[WeightFormat]) -> dict[str, Array]:
    steps = WeightSteps(native.KernelContext(isa, 1), _aligned_zeros)
    products = {weight_format.name: _of_floats(steps, weight_format) for weight_format in floats}
    return products | {dtype: _of_bytes(steps, dtype) for dtype in ("uint8", "int8")}


def _aligned_zeros(size: int) -> Array:
    """No huge page, which would take longer to clear than all the products take."""
    memory = np.zeros(size + 64, np.uint8)
    return memory[-native.address_of(memory) % 64 :]


def _scrambled(rows: int) -> Array:
    """Whole numbers from -128 to 127. Their products and sums are exact in every format and in any order."""
    hashes = np.arange(rows, rows + rows * DEPTH, dtype=np.uint32) ** 2 * np.uint32(2654435761)
    return (hashes >> 24).astype(np.int8).reshape(rows, DEPTH)


def _of_floats(steps: WeightSteps, weight_format: WeightFormat) -> Array:
    left, right = _scrambled(ROWS).astype(FLOAT32), _scrambled(COLUMNS).astype(FLOAT32)
    if weight_format is F32:  # one term in each sum, with enough bits for each of the six products of parts to show
        left, right = np.eye(ROWS, DEPTH, dtype=FLOAT32), np.full_like(right, 1 + 2**-10)
        left[::2] *= 1 + 2**-10
        left[1::4] *= 1 + 2**-10 + 2**-20
        right[:, 1::4], right[:, 3::4] = 1, 1 + 2**-10 + 2**-20
    rows = weight_format.left_side(steps, Value.of(left), 1)
    panels, out = weight_format.pack(steps, Value.of(right[None])), steps.new(Value((ROWS, COLUMNS), FLOAT32))
    sizes = {"rows": ROWS, "depth": rows.shape[1], "columns": COLUMNS, "in_stride": rows.strides[0]}
    operands = {"in": rows, "panels": panels, "out": out, "out_stride": COLUMNS}
    steps.call("linear", **operands, **sizes, format=weight_format.code, epilogue={"scale": 1.0})
    return out.memory


def _of_bytes(steps: WeightSteps, dtype: str) -> Array:
    rows, weights = Value.of(_scrambled(ROWS).view(dtype)), Value.of(_scrambled(COLUMNS)[None])
    out = steps.new(Value((ROWS, COLUMNS), np.dtype(np.int32)))
    pixels = rows.view((1, DEPTH, ROWS), (0, 1, DEPTH)), out.view((1, COLUMNS, ROWS), (0, 1, COLUMNS))
    dtypes = {"in_dtype": rows.dtype, "weight_dtype": weights.dtype, "out_dtype": out.dtype}
    steps.call(
        "integer_product",
        window=window_arguments(*pixels, [WindowAxis(ROWS, 1)]),
        panels=INT8.pack(steps, weights),
        groups=1,
        in_channels=DEPTH,
        out_channels=COLUMNS,
        quantization={"in_zero": rows, **{name: dtype_code(given) for name, given in dtypes.items()}},
        epilogue={"scale": 1.0},
    )
    return out.memory
