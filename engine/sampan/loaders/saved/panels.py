"""Packed weights as files hold them: in the direct form, whatever a predictor has derived."""

from collections.abc import Sequence
from typing import Any, get_type_hints

from ...errors import OperandError
from ...graph.dtypes import FLOAT32, Array, DType
from ...graph.shapes import Shape, show
from ...graph.value import Packed, Value
from ...ops.base import require
from ...ops.products.formats import FORMATS, Multiplier, WeightFormat
from ...ops.steps import Steps, WeightSteps
from ..documents import at, typed
from .values import dtype_named


def _blanks(op: Multiplier, shape: Shape, dtype: DType) -> dict[Any, Value]:
    """The panels that a file holds for the operator, without their contents."""
    return op.pack(Steps(), Value.dense(shape, dtype)) or {}


def stored_panels(op: Multiplier, packed: Packed, steps: WeightSteps) -> list[Array]:
    forms = packed.forms if packed.source is None else op.pack(steps, Value.of(packed.source)) or {}
    return [forms[key].memory.reshape(blank.shape) for key, blank in _blanks(op, packed.shape, packed.dtype).items()]


def stored_format(entry: Any) -> WeightFormat:
    """Version 1 names none, since it has only one for each dtype."""
    name = entry.get("format", "f32" if dtype_named(at(entry, "dtype")) == FLOAT32 else "int8")
    if type(name) is not dict:
        return at(FORMATS, typed(name, str))  # type: ignore[no-any-return]
    from ...ops.products.blocks import BlockLayout, block_format

    kinds = get_type_hints(BlockLayout)
    require(name.keys() == kinds.keys(), f"a format in blocks must have the keys {', '.join(kinds)}")
    return block_format(BlockLayout(**{key: typed(name[key], kind) for key, kind in kinds.items()}))


def checked_forms(op: Multiplier, shape: Shape, dtype: DType, panels: Sequence[Array]) -> dict[Any, Value]:
    """The kernels trust the panels to be what their operator packs from weights of this shape."""
    require(op.takes(op.weight_format, shape), f"it cannot read weights in the format {op.weight_format.name}")
    blanks = _blanks(op, shape, dtype)
    if [blank.shape for blank in blanks.values()] != [part.shape for part in panels]:
        raise OperandError(f"its panels do not suit weights of {show(shape)}")
    for part in panels:
        op.weight_format.check_saved(part)
    return dict(zip(blanks, map(Value.of, panels), strict=True))
