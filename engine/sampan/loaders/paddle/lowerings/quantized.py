"""Lowerings of the operators that PaddleSlim puts into quantised models. Their scale is the largest magnitude."""

import numpy as np

from ....errors import OperandError
from ....ops.elementwise.maps import Cast
from ....ops.elementwise.quantization import INT8, Dequantize, Quantize
from ....ops.reductions.reduce import Reduce
from ...builder import GraphBuilder
from ..node import PaddleNode, lowers
from .activations import rounded_away_from_zero
from .compose import reshaped, scaled

_TIES_TO_EVEN = 0


def _top_of(bits: int) -> int:
    if not 1 <= bits <= 64:
        raise OperandError(f"a level must have from 1 to 64 bits, not {bits}")
    return (1 << bits - 1) - 1


def _largest_level(node: PaddleNode) -> int:
    return _top_of(node.get("bit_length", 8))


def _aligned(g: GraphBuilder, node: PaddleNode, scale: str, axis: int) -> str:
    return reshaped(g, scale) if axis < 0 else reshaped(g, scale, -1, *[1] * (node.rank("X") - axis - 1))


def _step(g: GraphBuilder, scale: str, levels: float) -> str:
    """A channel of zeros has the scale 0, and must not turn into NaN."""
    return g.apply("Max", g.apply("Div", scale, levels), 1e-30)


def _quantized(g: GraphBuilder, node: PaddleNode, scale: str, axis: int, rounding: int) -> str:
    """Paddle keeps the levels in the type of the input."""
    x, top = node["X"], _largest_level(node)
    if top == 127 and rounding == _TIES_TO_EVEN:
        levels = g.add(Quantize(to=INT8, axis=max(axis, 0)), x, _step(g, reshaped(g, scale, -1), top))
        return g.cast(levels, g.dtype(x))
    ratio = g.apply("Div", x, _step(g, _aligned(g, node, scale, axis), top))
    if rounding == _TIES_TO_EVEN:
        return g.apply("Round", g.apply("Clip", ratio, alpha=-top - 1.0, beta=top))
    return rounded_away_from_zero(g, g.apply("Clip", ratio, alpha=-top, beta=top))


def _as_integers(g: GraphBuilder, levels: str) -> str:
    """The levels in an integer type, where it is sure that they are integers."""
    if (array := g.known(levels)) is not None:
        with np.errstate(invalid="ignore"):
            narrow = array.astype(INT8)
        return g.constant(narrow, INT8) if np.array_equal(narrow, array) else levels
    producer = next((op for op in reversed(g.graph.nodes) if levels in op.outputs), None)
    return producer.inputs[0] if isinstance(producer, Cast) and g.dtype(producer.inputs[0]) == INT8 else levels


def _dequantized(g: GraphBuilder, node: PaddleNode, levels: str, scale: str, axis: int, top: float) -> str:
    levels, step = _as_integers(g, levels), g.apply("Div", scale, top)
    if g.dtype(levels) == INT8:
        return g.add(Dequantize(to=g.dtype(scale), axis=max(axis, 0)), levels, reshaped(g, step, -1))
    return g.apply("Mul", g.cast(levels, g.dtype(scale)), _aligned(g, node, step, axis))


@lowers("quantize_linear(X Scale)", "dequantize_linear(X Scale)")
def _linear(g: GraphBuilder, node: PaddleNode) -> str:
    """Paddle's kernels never read the zero point."""
    axis = node.get("quant_axis", 0)
    if node.flag("only_observer") and axis < 0:
        return node["X"]
    if node.type == "quantize_linear":
        return _quantized(g, node, node["Scale"], axis, node.get("round_type", _TIES_TO_EVEN))
    return _dequantized(g, node, node["X"], node["Scale"], axis, _largest_level(node))


@lowers(
    *[
        f"fake_{per}quantize_{both}abs_max(X) Out OutScale"
        for per in ("", "channel_wise_")
        for both in ("", "dequantize_")
    ]
)
@lowers(
    *[
        f"fake_quantize_{kind}_abs_max(X InScale) Out OutScale"
        for kind in ("range", "moving_average", "dequantize_moving_average")
    ]
)
def _fake_quantize(g: GraphBuilder, node: PaddleNode) -> dict[str, str]:
    axis, scale = node.get("quant_axis", 0) if "channel_wise" in node.type else -1, node.input("InScale")
    if not scale:
        others = g.constant([other for other in range(node.rank("X")) if other != axis])
        largest = g.add(Reduce(function="Max", first_axis=None), g.apply("Abs", node["X"]), others)
        scale = reshaped(g, largest, -1)
    result = _quantized(g, node, scale, axis, node.get("round_type", 1))
    if "dequantize" in node.type:
        result = _dequantized(g, node, result, scale, axis, _largest_level(node))
    return {"Out": result, "OutScale": scale}


@lowers("fake_dequantize_max_abs(X Scale)")
def _fake_dequantize(g: GraphBuilder, node: PaddleNode) -> str:
    return _dequantized(g, node, node["X"], node["Scale"], -1, node.get("max_range", 127.0))


@lowers("fake_channel_wise_dequantize_max_abs(X Scales)")
def _fake_dequantize_channels(g: GraphBuilder, node: PaddleNode) -> str:
    """With two scales, those of the weights and of the input, it follows a product of levels."""
    scales, tops = node.inputs("Scales"), list(map(_top_of, node.ints("quant_bits", (8,))))
    if len(scales) not in (1, 2) or len(tops) < len(scales):
        raise OperandError("it needs one or two scales, and the bits of each")
    if len(scales) == 1:
        return _dequantized(g, node, node["X"], scales[0], node.get("quant_axis", 0), tops[0])
    scale = g.apply("Mul", scales[0], scaled(g, scales[1], 1 / tops[1]))
    return _dequantized(g, node, node["X"], scale, node.get("x_num_col_dims", 1), tops[0])


@lowers("moving_average_abs_max_scale(X)")
def _observe(g: GraphBuilder, node: PaddleNode) -> str:
    return node["X"]
