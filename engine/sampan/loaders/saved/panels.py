"""Packed weights as files hold them: in the direct form and in a saved format, whatever a predictor has derived."""

from collections.abc import Sequence
from typing import Any

from ...errors import OperandError
from ...graph.dtypes import Array, DType
from ...graph.shapes import Shape, show
from ...graph.value import Packed, Value
from ...ops.products.formats import Multiplier, WeightFormat
from ...ops.steps import Steps, WeightSteps


def _blanks(op: Multiplier, shape: Shape, dtype: DType) -> dict[Any, Value]:
    """The panels that a file holds for the operator, without their contents."""
    return op.replaced(weight_format=op.weight_format.saved_as).pack(Steps(), Value.dense(shape, dtype)) or {}


def stored_panels(op: Multiplier, packed: Packed, steps: WeightSteps) -> list[Array]:
    forms = packed.forms if packed.source is None else op.pack(steps, Value.of(packed.source)) or {}
    return [
        op.weight_format.to_saved(forms[key].memory.reshape(forms[key].shape), blank.shape)
        for key, blank in _blanks(op, packed.shape, packed.dtype).items()
    ]


def stored_format(op: Multiplier, name: str | None) -> WeightFormat:
    formats = {None: op.weight_format} | {other.name: other for other in op.other_formats}
    if name not in formats:
        raise OperandError(f"it cannot read panels of the format {name!r:.60}")
    return formats[name]


def checked_forms(op: Multiplier, shape: Shape, dtype: DType, panels: Sequence[Array]) -> dict[Any, Value]:
    """The kernels trust the panels to be what their operator packs from weights of this shape."""
    blanks = _blanks(op, shape, dtype)
    if [blank.shape for blank in blanks.values()] != [part.shape for part in panels]:
        raise OperandError(f"its panels do not suit weights of {show(shape)}")
    for part in panels:
        op.weight_format.saved_as.check_saved(part)
    return dict(zip(blanks, map(Value.of, panels), strict=True))
