"""Lowerings of one step of an optimiser. Each takes the rate, the step's number, and then lists of tensors."""

from collections.abc import Callable, Sequence

from ....errors import OperandError
from ....graph.dtypes import FLOAT64
from ...builder import GraphBuilder
from ..node import OnnxNode, lowers

DOMAIN = "ai.onnx.preview.training"


def _updated(g: GraphBuilder, node: OnnxNode, lists: int, update: Callable[..., Sequence[str]]) -> list[str]:
    """`update` takes a tensor, its gradient with the norm's added, and its states."""
    count, rest = divmod(len(node.inputs) - 2, lists)
    if rest or count < 1:
        raise OperandError(f"it needs {lists} inputs for each tensor")
    results = []
    for x, gradient, *states in [node.inputs[2 + i :: count] for i in range(count)]:
        gradient = g.apply("Add", g.apply("Mul", x, node.get("norm_coefficient", 0.0)), gradient)
        results.append(update(x, gradient, *states))
    return [name for names in zip(*results, strict=True) for name in names]


def _descend(g: GraphBuilder, x: str, rate: str, direction: str) -> str:
    return g.apply("Sub", x, g.apply("Mul", g.cast(rate, g.dtype(x)), direction))


def _adapted(g: GraphBuilder, node: OnnxNode, direction: str, squares: str) -> str:
    return g.apply("Div", direction, g.apply("Add", g.apply("Sqrt", squares), node.get("epsilon", 1e-6)))


@lowers("Adagrad", domain=DOMAIN)
def _adagrad(g: GraphBuilder, node: OnnxNode) -> list[str]:
    rate, step = (g.cast(name, FLOAT64) for name in node.first(2))
    rate = g.apply("Div", rate, g.apply("Add", g.apply("Mul", step, node.get("decay_factor", 0.0)), 1))

    def update(x: str, gradient: str, squares: str) -> list[str]:
        squares = g.apply("Add", squares, g.apply("Square", gradient))
        return [_descend(g, x, rate, _adapted(g, node, gradient, squares)), squares]

    return _updated(g, node, 3, update)


@lowers("Adam", domain=DOMAIN)
def _adam(g: GraphBuilder, node: OnnxNode) -> list[str]:
    rate, step = (g.cast(name, FLOAT64) for name in node.first(2))
    alpha, beta = node.get("alpha", 0.9), node.get("beta", 0.999)
    first, second = (g.apply("Sub", 1, g.apply("Pow", decay, step)) for decay in (alpha, beta))
    correction = g.apply("Where", g.apply("Greater", step, 0), g.apply("Div", g.apply("Sqrt", second), first), 1)
    rate = g.apply("Mul", rate, correction)

    def average(old: str, new: str, decay: float) -> str:
        return g.apply("Add", g.apply("Mul", old, decay), g.apply("Mul", new, 1 - decay))

    def update(x: str, gradient: str, mean: str, squares: str) -> list[str]:
        mean, squares = average(mean, gradient, alpha), average(squares, g.apply("Square", gradient), beta)
        x = _descend(g, x, rate, _adapted(g, node, mean, squares))
        return [g.apply("Mul", x, 1 - node.get("norm_coefficient_post", 0.0)), mean, squares]

    return _updated(g, node, 4, update)


@lowers("Momentum", domain=DOMAIN)
def _momentum(g: GraphBuilder, node: OnnxNode) -> list[str]:
    rate, step = node.first(2)
    alpha, nesterov = node.required("alpha", float), node.choice("mode", "standard", "nesterov") == "nesterov"

    def update(x: str, gradient: str, velocity: str) -> list[str]:
        push = g.apply(
            "Where", g.apply("Greater", step, 0), g.apply("Mul", gradient, node.required("beta", float)), gradient
        )
        velocity = g.apply("Add", g.apply("Mul", velocity, alpha), push)
        direction = g.apply("Add", gradient, g.apply("Mul", velocity, alpha)) if nesterov else velocity
        return [_descend(g, x, rate, direction), velocity]

    return _updated(g, node, 3, update)
