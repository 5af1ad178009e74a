import numpy as np
import pytest

import sampan
from support.models import assert_same, check, kernels, model, node, noise, oracle

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
CELLS = [("RNN", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("LSTM", {})]


def layer(kind, width, operands="x w r b n h c", depth=5, **attributes):
    """The node, its weights, its outputs' names, and a function from steps and lengths to feeds."""
    directions, rows = 1 + (attributes.get("direction") == "bidirectional"), GATES[kind] * width
    names = operands.split()[: 8 if kind == "LSTM" else 6]
    weights = {
        "w": noise(directions, rows, depth),
        "r": noise(directions, rows, width, seed=1) / np.float32(width**0.5),
        "b": noise(directions, 2 * rows, seed=2),
        "p": noise(directions, 3 * width, seed=3),
    }

    def feeds(steps, lengths):
        state = (directions, len(lengths), width)
        given = {"x": noise(steps, len(lengths), depth), "n": np.int32(lengths), "h": noise(*state, seed=4)}
        return {name: array for name, array in (given | {"c": noise(*state, seed=5)}).items() if name in names}

    outputs = "y last_h last_c" if kind == "LSTM" else "y last_h"
    nodes = [node(kind, " ".join(names), outputs, hidden_size=width, **attributes)]
    return nodes, {name: array for name, array in weights.items() if name in names}, outputs, feeds


@pytest.mark.parametrize(("kind", "attributes"), CELLS)
@pytest.mark.parametrize("width", [1, 7, 16, 33, 70, 150])
def test_cells_at_every_tile_edge(isa, kind, attributes, width):
    nodes, weights, outputs, feeds = layer(kind, width, direction="bidirectional", **attributes)
    runs = [feeds(1, [1]), feeds(4, [4, 2]), feeds(5, [2, 5, 0, 1, 3, 5, 4, 2, 1]), feeds(3, [0, 0])]
    predictor = check(nodes, runs, weights, outputs=outputs)
    assert "pack" not in kernels(predictor, runs[2])


@pytest.mark.parametrize(("kind", "attributes"), CELLS)
@pytest.mark.parametrize("direction", ["forward", "reverse"])
@pytest.mark.parametrize("operands", ["x w r", "x w r b n", "x w r _ _ h"])
def test_optional_operands(kind, attributes, direction, operands):
    nodes, weights, outputs, feeds = layer(kind, 6, operands, direction=direction, **attributes)
    check(nodes, feeds(4, [3, 4, 1]), weights, outputs=outputs)


@pytest.mark.parametrize(("kind", "attributes"), CELLS)
@pytest.mark.parametrize(("width", "lengths"), [(200, [3]), (400, [3, 1, 2]), (9, list(range(4)) * 60)])
def test_every_way_of_sharing_the_work_gives_the_same_bits(isa, kind, attributes, width, lengths):
    nodes, weights, outputs, feeds = layer(kind, width, **attributes)
    source = model(nodes, run := feeds(3, lengths), weights, outputs)
    alone, *shared = (sampan.load(source, threads=threads).run(run).values() for threads in (1, 3))
    for want, got, *others in zip(oracle(source)(run), alone, *shared, strict=True):
        assert_same(got, want)
        np.testing.assert_array_equal(others, [got])


@pytest.mark.parametrize("attributes", [{}, {"input_forget": 1}, {"clip": 0.4}])
@pytest.mark.parametrize("operands", ["x w r b n h c", "x w r b n h c p"])
def test_peepholes_clip_and_coupled_gates(isa, attributes, operands):
    nodes, weights, outputs, feeds = layer("LSTM", 19, operands, direction="bidirectional", **attributes)
    check(nodes, feeds(4, [3, 4, 1]), weights, outputs=outputs)


@pytest.mark.parametrize(("kind", "attributes"), CELLS[:3])
def test_clip(kind, attributes):
    nodes, weights, outputs, feeds = layer(kind, 5, clip=0.4, **attributes)
    check(nodes, feeds(4, [3, 4, 1]), weights, outputs=outputs)


ACTIVATIONS = [
    ("Relu", 0, lambda x: np.maximum(x, 0)),
    ("Sigmoid", 0, lambda x: 1 / (1 + np.exp(-x))),
    ("Softsign", 0, lambda x: x / (1 + abs(x))),
    ("Softplus", 0, lambda x: np.logaddexp(x, 0)),
    ("Affine", 2, lambda x: 0.3 * x + 0.6),
    ("LeakyRelu", 1, lambda x: np.where(x < 0, 0.3 * x, x)),
    ("LeakyRelu", 0, lambda x: np.where(x < 0, 0.01 * x, x)),
    ("ThresholdedRelu", 1, lambda x: np.where(x < 0.3, 0, x)),
    ("ScaledTanh", 2, lambda x: 0.3 * np.tanh(0.6 * x)),
    ("HardSigmoid", 2, lambda x: np.clip(0.3 * x + 0.6, 0, 1)),
    ("HardSigmoid", 0, lambda x: np.clip(0.2 * x + 0.5, 0, 1)),
    ("Elu", 1, lambda x: np.where(x < 0, 0.3 * np.expm1(x), x)),
]


@pytest.mark.parametrize(("name", "parameters", "function"), ACTIVATIONS)
def test_each_activation(isa, name, parameters, function):
    given = dict([("activation_alpha", [0.3]), ("activation_beta", [0.6])][:parameters])
    nodes, weights, _, feeds = layer("RNN", 21, "x w r", activations=[name], **given)
    check(nodes, feeds(1, [1] * 3), weights, reference=lambda f: [function(f["x"] @ weights["w"][0].T)[None]])


@pytest.mark.parametrize(("kind", "count"), [("GRU", 4), ("LSTM", 6)])
def test_parameters_go_to_the_activations_that_take_them(kind, count):
    attributes = {
        "activations": ["HardSigmoid", "Tanh", "LeakyRelu", "Sigmoid", "ScaledTanh", "Softsign"][:count],
        "activation_alpha": [0.3, 0.2, 0.7],
        "activation_beta": [0.4, 0.9],
    }
    nodes, weights, outputs, feeds = layer(kind, 5, direction="bidirectional", **attributes)
    check(nodes, feeds(4, [3, 4, 1]), weights, outputs=outputs)


@pytest.mark.parametrize(("kind", "attributes"), CELLS)
def test_batch_first_with_weights_as_inputs(kind, attributes):
    nodes, weights, outputs, feeds = layer(kind, 6, direction="bidirectional", **attributes)
    run = feeds(4, [3, 4, 1])
    every, *last = oracle(model(nodes, run, weights, outputs))(run)
    wanted = [every.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in last)]
    swapped = {name: array.swapaxes(0, 1) if array.ndim == 3 else array for name, array in run.items()}
    nodes = layer(kind, 6, direction="bidirectional", layout=1, **attributes)[0]
    check(nodes, swapped | weights, outputs=outputs, reference=lambda _: wanted)


def test_half_precision():
    nodes, weights, outputs, feeds = layer("LSTM", 6, "x w r b")
    halves = [{name: array.astype(np.float16) for name, array in part.items()} for part in (feeds(4, [4, 4]), weights)]
    check(nodes, *halves, outputs=outputs, atol=2e-3)


def test_no_steps_and_no_sequences():
    nodes, weights, outputs, feeds = layer("LSTM", 6, "x w r b")
    predictor = sampan.load(model(nodes, feeds(2, [2]), weights, outputs))
    assert predictor.run(feeds(2, []))["y"].shape == (2, 1, 0, 6)
    assert_same(predictor.run(feeds(0, [0, 0]))["last_c"], np.zeros((1, 2, 6), np.float32))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n": np.int32([5, 1])}, "length must be from 0 to 4, the number of steps, but is 5"),
        ({"n": np.int32([-1, 1])}, "but is -1"),
        ({"n": np.int32([1])}, r"the lengths must have the shape \[2\]"),
        ({"h": noise(1, 3, 6)}, r"the first hidden state must have the shape \[1, 2, 6\]"),
        ({"r": noise(1, 24, 5)}, r"the recurrent weights must be \[1, 4 \* hidden, hidden\]"),
        ({"r": noise(1, 20, 5)}, r"the projected input must be \[steps, batch, 20\]"),
    ],
)
def test_bad_operands(change, message):
    nodes, weights, outputs, feeds = layer("LSTM", 6)
    run = feeds(4, [4, 2]) | weights
    with pytest.raises(sampan.InputError, match=message):
        sampan.load(model(nodes, run, outputs=outputs)).run(run | change)
