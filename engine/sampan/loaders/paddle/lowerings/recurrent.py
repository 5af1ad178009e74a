"""Lowerings of recurrent layers: lstm and gru over LoD, the single step of gru_unit, and the padded rnn."""

from ....errors import OperandError
from ....graph.dtypes import INT64
from ....ops.elementwise.maps import relu
from ....ops.movement.copies import Concat
from ....ops.movement.views import Slice, Split, Squeeze, Transpose
from ....ops.products.matmul import MatMul
from ....ops.sequences.recurrent import IDENTITY, RELU, SIGMOID, TANH, Direction, GateFunction, Recurrent
from ...builder import GraphBuilder
from ...documents import at
from ..node import PaddleNode, lowers
from .compose import reshaped, unsqueezed

_ACTIVATIONS = {"identity": IDENTITY, "sigmoid": SIGMOID, "tanh": TANH, "relu": RELU}  # in the order of their numbers

_MODES = {
    "RNN_TANH": Recurrent(cell="rnn"),
    "RNN_RELU": Recurrent(cell="rnn"),
    "LSTM": Recurrent(cell="lstm", gates="ifco"),
    "GRU": Recurrent(cell="gru_reset_after", gates="ruc"),
}


def _activation(node: PaddleNode, attribute: str, default: str) -> GateFunction:
    if node.type == "gru_unit":
        return at(list(_ACTIVATIONS.values()), node.get(attribute, list(_ACTIVATIONS).index(default)))  # type: ignore[no-any-return]
    return _ACTIVATIONS[node.choice(attribute, default, *_ACTIVATIONS) if node.get(attribute, default) else "identity"]


def _stacked(g: GraphBuilder, *tensors: str) -> str:
    """Along a new first axis. A tensor that is left out stays so."""
    if not all(tensors):
        return ""
    parts = [unsqueezed(g, tensor, 0) for tensor in tensors]
    return parts[0] if len(parts) == 1 else g.add(Concat(), *parts)


def _input_and_weights(g: GraphBuilder, node: PaddleNode) -> tuple[str, str, int]:
    """The projected input, the recurrent weights and their width. The fused operators project for themselves."""
    if node.type.startswith("fusion_"):
        return g.add(MatMul(), node["X"], node["WeightX"]), node["WeightH"], node.shape("WeightH")[0]
    return node["Input"], node["Weight"], node.shape("Weight")[0]


@lowers("lstm(Input H0 C0 Weight Bias) Hidden Cell", "fusion_lstm(X WeightX WeightH Bias H0 C0) Hidden Cell")
def _lstm(g: GraphBuilder, node: PaddleNode) -> dict[str, str]:
    x, weights, width = _input_and_weights(g, node)
    bias, peepholes = reshaped(g, node["Bias"], -1), ""
    if node.flag("use_peepholes", True):
        bias, peepholes = g.add_many(Split(), [bias, g.constant([4 * width, 3 * width])], 2)
    direction = Direction(
        node.flag("is_reverse"),
        _activation(node, "gate_activation", "sigmoid"),
        _activation(node, "candidate_activation", "tanh"),
        _activation(node, "cell_activation", "tanh"),
    )
    op = Recurrent(
        cell="lstm", gates="cifo", directions=(direction,), ragged=True, cell_clip=node.get("cell_clip", 0.0)
    )
    optional = [_stacked(g, tensor) for tensor in (node.input("H0"), node.input("C0"), peepholes)]
    hidden, _, _, cells = g.add_many(
        op, [g.apply("Add", x, bias), _stacked(g, g.add(Transpose(), weights)), "", *optional], 4
    )
    return {"Hidden": hidden, "Cell": cells}


def _gru_parts(g: GraphBuilder, node: PaddleNode) -> tuple[Recurrent, str, list[str]]:
    """The operator, its biased input, and the gates' and the candidate's matrix, which lie one after the other."""
    x, weights, width = _input_and_weights(g, node)
    parts = g.add_many(Split(), [reshaped(g, weights, -1), g.constant([2 * width * width, width * width])], 2)
    direction = Direction(
        node.flag("is_reverse"),
        _activation(node, "gate_activation", "sigmoid"),
        _activation(node, "activation", "tanh"),
    )
    return (
        Recurrent(
            cell="gru_reset_before", gates="urc", directions=(direction,), update_renews=not node.flag("origin_mode")
        ),
        g.apply("Add", x, reshaped(g, node["Bias"], -1)) if node.input("Bias") else x,
        [reshaped(g, part, width, -1) for part in parts],
    )


def _joined(g: GraphBuilder, matrices: list[str]) -> str:
    return _stacked(g, g.add(Transpose(), g.add(Concat(axis=1), *matrices)))


@lowers(
    "gru(Input H0 Weight Bias) BatchGate BatchResetHiddenPrev BatchHidden Hidden",
    "fusion_gru(X H0 WeightX WeightH Bias) ReorderedH0 XX BatchedInput BatchedOut Hidden",
)
def _gru(g: GraphBuilder, node: PaddleNode) -> dict[str, str]:
    op, x, matrices = _gru_parts(g, node)
    return {"Hidden": g.add(op.replaced(ragged=True), x, _joined(g, matrices), "", _stacked(g, node.input("H0")))}


def _activated(g: GraphBuilder, activation: GateFunction, x: str) -> str:
    if activation in (IDENTITY, RELU):
        return x if activation == IDENTITY else g.add(relu(), x)
    return g.apply(activation.function.title(), x)


@lowers("gru_unit(Input HiddenPrev Weight Bias) Gate ResetHiddenPrev Hidden")
def _gru_unit(g: GraphBuilder, node: PaddleNode) -> dict[str, str]:
    (op, x, matrices), before, width = _gru_parts(g, node), node["HiddenPrev"], node.shape("Weight")[0]
    hidden = g.add(op, _stacked(g, x), _joined(g, matrices), "", _stacked(g, before))

    # The kernel keeps its gates to itself. These operators stay only in the rare model that reads them.
    [direction] = op.directions
    to_gates, to_candidate = g.add_many(Split(axis=1), [x, g.constant([2 * width, width])], 2)
    gates = _activated(g, direction.gate, g.apply("Add", to_gates, g.add(MatMul(), before, matrices[0])))
    reset = g.apply("Mul", g.add_many(Split(axis=1), [gates], 2)[1], before)
    candidate = _activated(g, direction.candidate, g.apply("Add", to_candidate, g.add(MatMul(), reset, matrices[1])))
    return {
        "Gate": g.add(Concat(axis=1), gates, candidate),
        "ResetHiddenPrev": reset,
        "Hidden": g.add(Squeeze(), hidden, g.constant([0])),
    }


def _layer_bias(g: GraphBuilder, op: Recurrent, biases: list[str]) -> tuple[str, str]:
    """What joins the projected input, and what a GRU adds to its candidate's product before the reset."""
    to_input, to_hidden, inside = _stacked(g, *biases[::2]), _stacked(g, *biases[1::2]), ""
    if op.cell == "gru_reset_after":
        reset, update, inside = g.add_many(Split(axis=1), [to_hidden], 3)
        to_hidden = g.add(Concat(axis=1), reset, update, g.apply("Mul", inside, 0))
    return reshaped(g, g.apply("Add", to_input, to_hidden), -1), inside


@lowers("rnn(Input PreState WeightList SequenceLength) Out DropoutState State")
def _rnn(g: GraphBuilder, node: PaddleNode) -> dict[str, str | list[str]]:
    """The weights of the input and of the hidden state come in turn, for each layer and direction; then the biases."""
    mode, layers, count = node.choice("mode", *_MODES), node.get("num_layers", 1), 1 + node.flag("is_bidirec")
    directions = tuple(Direction(bool(i), candidate=RELU if mode == "RNN_RELU" else TANH) for i in range(count))
    x, states, tensors = node["Input"], node.inputs("PreState"), node.inputs("WeightList")
    weights, biases = tensors[: 2 * count * layers], tensors[2 * count * layers :]
    if layers < 1 or len(weights) != 2 * count * layers or len(biases) not in (0, len(weights)):
        raise OperandError(f"{len(tensors)} weights and biases do not suit {layers} layers in {count} directions")
    if len(states) != 1 + (mode == "LSTM"):
        raise OperandError(f"{len(states)} first states do not suit the mode {mode}")
    lengths = node.input("SequenceLength") and g.cast(node["SequenceLength"], INT64)
    last = []
    for layer in range(layers):
        op, own = _MODES[mode].replaced(directions=directions), slice(2 * count * layer, 2 * count * (layer + 1))
        x, terms = g.add(MatMul(), x, g.add(Transpose(), g.add(Concat(), *weights[own][::2]))), ""
        if biases:
            bias, terms = _layer_bias(g, op, biases[own])
            x = g.apply("Add", x, bias)
        first = [g.add(Slice(), s, g.constant([count * layer]), g.constant([count * (layer + 1)])) for s in states]
        inputs = [x, _stacked(g, *weights[own][1::2]), lengths, *[*first, ""][:2], terms]
        x, *ends = g.add_many(op, inputs, 1 + len(states))
        last.append(ends)
    return {"Out": x, "State": [ends[0] if layers == 1 else g.add(Concat(), *ends) for ends in zip(*last, strict=True)]}
