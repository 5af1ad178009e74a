"""Lowerings of the operators that make, convert and rearrange tensors."""

from typing import Any

import numpy as np

from ....errors import OperandError
from ....graph.dtypes import FLOAT32, INT64, MOVABLE, STRING, Array
from ....ops.elementwise.conversion import BitCast, Convert
from ....ops.elementwise.maps import Cast
from ....ops.movement.copies import Concat, Gather, Pad, Tile
from ....ops.movement.sizes import Range, ShapeOf, Size
from ....ops.movement.views import Expand, Flatten, Reshape, Slice, Split, Squeeze, Transpose, Unsqueeze
from ...builder import GraphBuilder, array_of
from ..data import element_type
from ..node import OnnxNode, lowers

_PLAIN = {"Expand": Expand, "Range": Range, "Size": Size, "Tile": Tile}


def constant_of(attributes: dict[str, Any]) -> Array:
    if len(attributes) != 1:
        raise OperandError("it must have exactly one value")
    [(name, value)] = attributes.items()
    dtypes = {"value_float": FLOAT32, "value_int": INT64, "value_string": STRING}
    if name.removesuffix("s") in dtypes:
        return array_of(value, dtypes[name.removesuffix("s")])
    if not isinstance(value, np.ndarray):
        raise OperandError(f"the attribute '{name}' must be a tensor")
    return value


@lowers(*_PLAIN)
def _plain(g: GraphBuilder, node: OnnxNode) -> str:
    return g.add(_PLAIN[node.type](), *node.inputs)


@lowers("ConstantOfShape")
def _constant_of_shape(g: GraphBuilder, node: OnnxNode) -> str:
    value = node.get("value", np.zeros((), FLOAT32))
    return g.add(Expand(), g.constant(value, value.dtype, ()), *node.inputs)


@lowers("Shape")
def _shape(g: GraphBuilder, node: OnnxNode) -> str:
    end = node.get("end", 0) if "end" in node.attributes else None
    return g.add(ShapeOf(start=node.get("start", 0), end=end), *node.inputs)


@lowers("Cast", "CastLike")
def _cast(g: GraphBuilder, node: OnnxNode) -> str:
    to = element_type(node.required("to", int)) if node.type == "Cast" else g.dtype(node.inputs[1])
    if {to, g.dtype(node.inputs[0])} <= MOVABLE:
        return g.add(Cast(to=to), node.inputs[0])
    op = Convert(
        to=to,
        saturate=node.flag("saturate", True),
        saturate_infinity=node.opset >= 24 or not to.name.endswith("uz"),
        rounding=node.choice("round_mode", "up", "down", "nearest"),
    )
    return g.add(op, node.inputs[0])


@lowers("BitCast")
def _bit_cast(g: GraphBuilder, node: OnnxNode) -> str:
    return g.add(BitCast(to=element_type(node.required("to", int))), *node.inputs)


@lowers("Identity")
def _identity(g: GraphBuilder, node: OnnxNode) -> str:
    return g.copy(*node.exactly(1))


@lowers("Reshape")
def _reshape(g: GraphBuilder, node: OnnxNode) -> str:
    return g.add(Reshape(allow_zero=node.flag("allowzero")), node.inputs[0], node.operand(g, 1, "shape"))


@lowers("Flatten")
def _flatten(g: GraphBuilder, node: OnnxNode) -> str:
    return g.add(Flatten(axis=node.get("axis", 1)), *node.inputs)


@lowers("Squeeze", "Unsqueeze")
def _squeeze(g: GraphBuilder, node: OnnxNode) -> str:
    return g.add(Squeeze() if node.type == "Squeeze" else Unsqueeze(), node.inputs[0], node.operand(g, 1, "axes"))


@lowers("Transpose")
def _transpose(g: GraphBuilder, node: OnnxNode) -> str:
    return g.add(Transpose(permutation=node.ints("perm") or None), *node.inputs)


@lowers("Slice")
def _slice(g: GraphBuilder, node: OnnxNode) -> str:
    bounds = [node.operand(g, index, name) for index, name in enumerate(("starts", "ends", "axes", "steps"), 1)]
    return g.add(Slice(), node.inputs[0], *bounds)


@lowers("Split")
def _split(g: GraphBuilder, node: OnnxNode) -> list[str]:
    op = Split(axis=node.get("axis", 0))
    return g.add_many(op, [node.inputs[0], node.operand(g, 1, "split")], len(node.outputs))


@lowers("Concat")
def _concat(g: GraphBuilder, node: OnnxNode) -> str:
    return g.add(Concat(axis=node.get("axis", 1)), *node.inputs)


@lowers("Gather")
def _gather(g: GraphBuilder, node: OnnxNode) -> str:
    return g.add(Gather(axis=node.get("axis", 0)), *node.inputs)


@lowers("Pad")
def _pad(g: GraphBuilder, node: OnnxNode) -> str:
    x, op = node.inputs[0], Pad(mode=node.choice("mode", "constant", "reflect", "edge", "wrap"))
    fill = g.constant(node.get("value", 0.0), g.dtype(x)) if node.opset < 11 else node.input(2)
    return g.add(op, x, node.operand(g, 1, "pads"), fill, node.input(3))
