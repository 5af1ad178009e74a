"""Lowerings of LSTM, GRU and RNN."""

from ....errors import OperandError
from ....graph.dtypes import INT64
from ....ops.movement.copies import Concat
from ....ops.movement.views import Flatten, Reshape, Split, Transpose
from ....ops.products.matmul import MatMul
from ....ops.sequences.recurrent import Direction, GateFunction, Recurrent
from ...builder import GraphBuilder, Unsupported
from ..node import OnnxNode, lowers

# By lower-case name: the activation with its default parameters, and how many of them a node may give.
ACTIVATIONS = {
    "sigmoid": (GateFunction("sigmoid"), 0),
    "tanh": (GateFunction("tanh", 1.0, 1.0), 0),
    "relu": (GateFunction("relu"), 0),
    "affine": (GateFunction("affine", 1.0), 2),
    "leakyrelu": (GateFunction("leaky_relu", 0.01), 1),
    "thresholdedrelu": (GateFunction("relu", 1.0), 1),
    "scaledtanh": (GateFunction("tanh", 1.0, 1.0), 2),
    "hardsigmoid": (GateFunction("hard_sigmoid", 0.2, 0.5), 2),
    "elu": (GateFunction("elu", 1.0), 1),
    "softsign": (GateFunction("softsign"), 0),
    "softplus": (GateFunction("softplus"), 0),
}


def _activations(node: OnnxNode) -> list[GateFunction]:
    alphas, betas = iter(node.floats("activation_alpha")), iter(node.floats("activation_beta"))
    activations: list[GateFunction] = []
    for name in node.texts("activations"):
        if name.lower() not in ACTIVATIONS:
            raise Unsupported(f"with the activation {name!r}")
        usual, count = ACTIVATIONS[name.lower()]
        alpha = next(alphas, usual.alpha) if count > 0 else usual.alpha
        beta = next(betas, usual.beta) if count > 1 else usual.beta
        activations.append(usual.replaced(alpha=alpha, beta=beta))
    return activations


def _directions(node: OnnxNode, *roles: str) -> tuple[Direction, ...]:
    direction = node.choice("direction", "forward", "reverse", "bidirectional")
    reverses = (False, True) if direction == "bidirectional" else (direction == "reverse",)
    activations = _activations(node)
    if activations and len(activations) not in (len(roles) * len(reverses), 2 * len(roles)):
        raise OperandError(f"it needs {len(roles)} activations for each direction, not {len(activations)} in all")
    remaining = iter(activations)
    return tuple(Direction(reverse, **dict(zip(roles, remaining, strict=False))) for reverse in reverses)


def _operator(node: OnnxNode) -> Recurrent:
    if node.type == "RNN":
        op = Recurrent(cell="rnn", directions=_directions(node, "candidate"))
    elif node.type == "GRU":
        cell = "gru_reset_after" if node.flag("linear_before_reset") else "gru_reset_before"
        op = Recurrent(cell=cell, gates="urc", directions=_directions(node, "gate", "candidate"))
    else:
        directions = _directions(node, "gate", "candidate", "cell")
        op = Recurrent(cell="lstm", gates="iofc", directions=directions, coupled=node.flag("input_forget"))
    return op.replaced(clip=node.get("clip", 0.0), clears_empty=True)


@lowers("LSTM", "GRU", "RNN")
def _recurrent(g: GraphBuilder, node: OnnxNode) -> list[str]:
    x, weights, recurrent = node.first(3)
    projected = g.add(MatMul(), x, g.add(Transpose(), g.add(Flatten(axis=2), weights)))
    return recur(g, node, projected, recurrent)


def recur(g: GraphBuilder, node: OnnxNode, projected: str, recurrent: str) -> list[str]:
    """The layer's outputs, from X times the weights of all directions. Reads the node's inputs from the bias on."""
    op = _operator(node)
    bias, hidden, cell, terms = map(node.input, (3, 5, 6, 7))
    if terms:
        into, out_of, forget = g.add_many(Split(axis=1), [terms], 3)
        terms = g.add(Concat(axis=1), into, forget, out_of)
    if bias and op.cell == "gru_reset_after":
        *parts, terms = g.add_many(Split(axis=1), [bias], 6)
        bias = g.add(Concat(axis=1), g.apply("Add", parts[0], parts[3]), g.apply("Add", parts[1], parts[4]), parts[2])
    elif bias:
        bias = g.apply("Add", *g.add_many(Split(axis=1), [bias], 2))
    if bias:
        projected = g.apply("Add", projected, g.add(Reshape(), bias, g.constant([-1])))

    def swapped(name: str) -> str:
        return g.add(Transpose(permutation=(1, 0, 2)), name) if name and node.flag("layout") else name

    lengths = node.input(4) and g.cast(node.input(4), INT64)
    inputs = [swapped(projected), recurrent, lengths, swapped(hidden), swapped(cell), terms]
    every, *last = g.add_many(op, inputs, 3 if op.cell == "lstm" else 2)
    every = g.add(Reshape(), every, g.constant([0, 0, len(op.directions), node.get("hidden_size", -1)]))
    every = g.add(Transpose(permutation=(1, 0, 2, 3) if node.flag("layout") else (0, 2, 1, 3)), every)
    return [every, *map(swapped, last)]
