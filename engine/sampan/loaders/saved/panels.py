"""Packed weights as files hold them: in the direct form and in float32 or bytes, whatever a predictor has derived."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import native
from ...errors import OperandError
from ...graph.dtypes import FLOAT32, Array, DType
from ...graph.shapes import Shape, ceil_div, show
from ...graph.value import Packed, Value
from ...ops.base import Operator
from ...ops.steps import Steps, WeightSteps


def _layout(op: Operator, shape: Shape, dtype: DType) -> tuple[dict[Any, Value], Steps]:
    """The panels that the operator would pack, without their contents, and the steps that would fill them."""
    steps, plain = Steps(), op.replaced(bf16=False) if getattr(op, "bf16", False) else op
    return plain.pack(steps, Value.dense(shape, dtype)) or {}, steps


def stored_panels(op: Operator, packed: Packed, steps: WeightSteps) -> list[Array]:
    forms, panels = packed.forms if packed.source is None else op.pack(steps, Value.of(packed.source)) or {}, []
    for key, blank in _layout(op, packed.shape, packed.dtype)[0].items():
        content = forms[key].memory.reshape(forms[key].shape)
        panels.append(_unpaired(content, blank.shape) if getattr(op, "bf16", False) else content)
    return panels


def _unpaired(words: Array, shape: Shape) -> Array:
    """Each word has two steps of the depth in bfloat16, the first in its low half."""
    halves = words.view(np.uint32)
    floats = np.stack([halves << 16, halves & 0xFFFF0000], -2).view(FLOAT32)
    return floats.reshape(*shape[:-2], 2 * words.shape[-2], shape[-1])[..., : shape[-2], :]


def checked_forms(op: Operator, shape: Shape, dtype: DType, panels: Sequence[Array]) -> dict[Any, Value]:
    """The kernels trust the panels to be what their operator packs from weights of this shape."""
    blanks, steps = _layout(op, shape, dtype)
    if [blank.shape for blank in blanks.values()] != [part.shape for part in panels]:
        raise OperandError(f"its panels do not suit weights of {show(shape)}")
    for step in steps.steps:
        if step.kernel == "integer_pack":
            _check_rankings(panels[0], ceil_div(math.prod(step.arguments["depths"]), 8))
    return dict(zip(blanks, map(Value.of, panels), strict=True))


def _check_rankings(panels: Array, octets: int) -> None:
    """A panel of bytes ends in three counts and an order of its octets, which kernels use as indices."""
    start = native.PANEL * (4 + 8 * octets)
    rankings = panels[..., start : start + 4 * (3 + octets)].view(np.uint32)
    if rankings[..., :3].max(initial=0) > octets or (rankings[..., 3:] >= octets).any():
        raise OperandError("a panel of its weights has a damaged ranking")
