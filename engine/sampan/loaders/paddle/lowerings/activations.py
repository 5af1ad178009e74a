"""Lowerings of the functions of one tensor."""

import math
from collections.abc import Callable

from ....graph.dtypes import FLOAT32
from ....ops.elementwise.maps import relu
from ....ops.reductions.normalization import Softmax
from ...builder import GraphBuilder, Unsupported
from ..node import PaddleNode, lowers
from .compose import is_channels_last, reshaped, scaled, size_of

_AS_IN_THE_TABLE = """acos acosh asin asinh atan atanh ceil cos cosh erf exp floor log mish reciprocal sigmoid sign
    sin sinh sqrt square tan tanh""".split()

_COMPOSED: dict[str, Callable[[GraphBuilder, str], str]] = {
    "expm1": lambda g, x: g.apply("Expm1", x),
    "log10": lambda g, x: scaled(g, g.apply("Log", x), 1 / math.log(10)),
    "log1p": lambda g, x: g.apply("Log1p", x),
    "log2": lambda g, x: scaled(g, g.apply("Log", x), 1 / math.log(2)),
    "logsigmoid": lambda g, x: g.apply("Neg", g.apply("Softplus", g.apply("Neg", x))),
    "relu": lambda g, x: g.add(relu(), x),
    "rsqrt": lambda g, x: g.apply("Reciprocal", g.apply("Sqrt", x)),
    "softsign": lambda g, x: g.apply("Div", x, g.apply("Add", g.apply("Abs", x), 1)),
    "tanh_shrink": lambda g, x: g.apply("Sub", x, g.apply("Tanh", x)),
    "trunc": lambda g, x: g.apply("Mul", g.apply("Sign", x), g.apply("Floor", g.apply("Abs", x))),
}


@lowers(*[f"{name}(X)" for name in [*_AS_IN_THE_TABLE, *_COMPOSED]])
def _function(g: GraphBuilder, node: PaddleNode) -> str:
    return _COMPOSED[node.type](g, node["X"]) if node.type in _COMPOSED else g.apply(node.type.title(), node["X"])


@lowers("isnan_v2", "isnan(X)", "isinf_v2", "isinf(X)", "isfinite_v2", "isfinite(X)")
def _classify(g: GraphBuilder, node: PaddleNode) -> str:
    x = node["X"] if g.dtype(node["X"]).kind == "f" else g.cast(node["X"], FLOAT32)
    if "nan" in node.type:
        return g.apply("IsNaN", x)
    return g.apply("Less" if "finite" in node.type else "Equal", g.apply("Abs", x), math.inf)


def rounded_away_from_zero(g: GraphBuilder, x: str) -> str:
    nearest = g.apply("Round", x)
    is_tie = g.apply("Equal", g.apply("Abs", g.apply("Sub", x, nearest)), 0.5)
    return g.apply("Where", is_tie, g.apply("Add", x, scaled(g, g.apply("Sign", x), 0.5)), nearest)


@lowers("round_v1", "round(X)")
def _round(g: GraphBuilder, node: PaddleNode) -> str:
    """Paddle 3 rounds ties to even, and earlier versions away from zero."""
    if node.type == "round_v1":
        return rounded_away_from_zero(g, node["X"])
    factor = 10.0 ** min(max(node.get("decimals", 0), -300), 300)
    return scaled(g, g.apply("Round", scaled(g, node["X"], factor)), 1 / factor)


@lowers("relu6(X)")
def _relu6(g: GraphBuilder, node: PaddleNode) -> str:
    return g.apply("Clip", node["X"], alpha=0.0, beta=node.get("threshold", 6.0))


@lowers("brelu", "hardtanh(X)")
def _hard_tanh(g: GraphBuilder, node: PaddleNode) -> str:
    return g.apply("Clip", node["X"], alpha=node.get("t_min", 0.0), beta=node.get("t_max", 24.0))


@lowers("leaky_relu(X negative_slope=alpha)")
def _leaky_relu(g: GraphBuilder, node: PaddleNode) -> str:
    return g.apply("LeakyRelu", node["X"], alpha=node.get("alpha", 0.02))


@lowers("prelu(X Alpha)")
def _prelu(g: GraphBuilder, node: PaddleNode) -> str:
    mode, slope = node.choice("mode", "all", "channel", "element"), node["Alpha"]
    if mode == "channel":
        slope = reshaped(g, slope, -1, *[1] * (0 if is_channels_last(node) else node.rank("X") - 2))
    return g.apply("PRelu", node["X"], reshaped(g, slope) if mode == "all" else slope)


@lowers("elu(X)", "celu(X)", "selu(X)")
def _elu(g: GraphBuilder, node: PaddleNode) -> str:
    alpha, scale = (1.6732632423543772, 1.0507009873554805) if node.type == "selu" else (1.0, 1.0)
    alpha = node.get("alpha", alpha)
    result = g.apply(
        "Elu", node["X"], alpha=alpha, beta=1 / node.divisor("alpha", alpha) if node.type == "celu" else 1.0
    )
    return scaled(g, result, node.get("scale", scale))


@lowers("gelu(X)")
def _gelu(g: GraphBuilder, node: PaddleNode) -> str:
    return g.apply("GeluTanh" if node.flag("approximate") else "Gelu", node["X"])


@lowers("swish(X)", "silu(X)")
def _swish(g: GraphBuilder, node: PaddleNode) -> str:
    return g.apply("Swish", node["X"], alpha=node.get("beta", 1.0))


@lowers("hard_sigmoid", "hardsigmoid(X)")
def _hard_sigmoid(g: GraphBuilder, node: PaddleNode) -> str:
    return g.apply("HardSigmoid", node["X"], alpha=node.get("slope", 0.2), beta=node.get("offset", 0.5))


@lowers("hard_swish", "hardswish(X)")
def _hard_swish(g: GraphBuilder, node: PaddleNode) -> str:
    top = node.divisor("threshold", 6.0)
    result = g.apply("HardSwish", node["X"], alpha=1 / top, beta=node.get("offset", 3.0) / top)
    return scaled(g, result, top / node.divisor("scale", 6.0))


@lowers("softplus(X)")
def _softplus(g: GraphBuilder, node: PaddleNode) -> str:
    x, beta, threshold = node["X"], node.divisor("beta", 1.0), node.get("threshold", 20.0)
    steep = scaled(g, x, beta)
    smooth = scaled(g, g.apply("Softplus", steep), 1 / beta)
    # From 20 on the two sides are equal in float32, and the plain form lets a spelt-out mish fuse.
    return smooth if threshold >= 20 else g.apply("Where", g.apply("Greater", steep, threshold), x, smooth)


@lowers("stanh(X)")
def _scaled_tanh(g: GraphBuilder, node: PaddleNode) -> str:
    return scaled(g, g.apply("Tanh", scaled(g, node["X"], node.get("scale_a", 0.67))), node.get("scale_b", 1.7159))


@lowers("softshrink(X threshold=lambda)")
def _soft_shrink(g: GraphBuilder, node: PaddleNode) -> str:
    bound = node.get("lambda", 0.5)
    return g.apply("Sub", node["X"], g.apply("Clip", node["X"], alpha=-bound, beta=bound))


@lowers("hard_shrink", "hardshrink(X)")
def _hard_shrink(g: GraphBuilder, node: PaddleNode) -> str:
    return g.apply("Where", g.apply("Greater", g.apply("Abs", node["X"]), node.get("threshold", 0.5)), node["X"], 0)


@lowers("thresholded_relu(X)")
def _thresholded_relu(g: GraphBuilder, node: PaddleNode) -> str:
    above = g.apply("Greater", node["X"], node.get("threshold", 1.0))
    return g.apply("Where", above, node["X"], node.get("value", 0.0))


@lowers("softmax(X)", "log_softmax(X)")
def _softmax(g: GraphBuilder, node: PaddleNode) -> str:
    return g.add(Softmax(axis=node.get("axis", -1), logarithm=node.type == "log_softmax"), node["X"])


@lowers("dropout(X Seed dropout_prob mode=dropout_implementation)")
def _dropout(g: GraphBuilder, node: PaddleNode) -> str:
    if node.get("dropout_implementation", "") == "upscale_in_train":
        return node["X"]
    return scaled(g, node["X"], 1 - node.get("dropout_prob", 0.5))


@lowers("rrelu(X) Out Noise")
def _randomized_relu(g: GraphBuilder, node: PaddleNode) -> str:
    if not node.flag("is_test"):
        raise Unsupported("in training mode")
    return g.apply("LeakyRelu", node["X"], alpha=(node.get("lower", 1 / 8) + node.get("upper", 1 / 3)) / 2)


@lowers("logit(X)")
def _logit(g: GraphBuilder, node: PaddleNode) -> str:
    x, margin = node["X"], node.get("eps", 1e-6)
    x = g.apply("Min", g.apply("Max", x, margin), 1 - margin) if margin else x
    return g.apply("Log", g.apply("Div", x, g.apply("Sub", 1, x)))


@lowers("label_smooth(X PriorDist)")
def _smooth_labels(g: GraphBuilder, node: PaddleNode) -> str:
    x, share = node["X"], node.get("epsilon", 0.0)
    prior = node.input("PriorDist") or g.apply("Reciprocal", g.cast(size_of(g, x, -1), g.dtype(x)))
    return g.apply("Add", scaled(g, x, 1 - share), scaled(g, reshaped(g, prior, -1), share))
