"""Bad operands are refused on purpose, and any other exception is reported as a fault in sampan."""

import numpy as np
import pytest

import sampan
from fuzz.cases import ModelCase, outcome
from sampan.loaders.onnx.node import LOWERINGS
from sampan.ops.host.rare import Hardmax
from sampan.ops.reductions.normalization import Softmax
from support.models import check, graph, model, node, noise

X = {"x": noise(2, 3)}


def broken(*_, **__):
    raise TypeError("a slip")


@pytest.mark.parametrize(
    ("kind", "owner", "method"),
    [
        ("Softmax", Softmax, "has_kernel"),
        ("Softmax", Softmax, "output_shapes"),
        ("Softmax", Softmax, "emit"),
        ("Hardmax", Hardmax, "compute"),
        ("Softmax", sampan.runtime.trace.Trace, "_link"),
    ],
)
@pytest.mark.parametrize("constant", [False, True])
def test_a_bug_is_not_blamed_on_the_user(monkeypatch, kind, owner, method, constant):
    monkeypatch.setattr(owner, method, broken)
    source = model(
        [node(kind, "x", "a"), node(kind, "c" if constant else "a", "b"), node("Add", "a b")], X, {"c": X["x"]}
    )
    with pytest.raises(sampan.InternalError, match="fault in sampan.*TypeError: a slip") as caught:
        sampan.load(source).run(X)
    assert isinstance(caught.value.__cause__, TypeError)


def test_a_bug_in_a_lowering_names_the_node(monkeypatch):
    monkeypatch.setitem(LOWERINGS, ("", "Relu"), broken)
    with pytest.raises(sampan.InternalError, match=r"node 'y' \(Relu\)"):
        sampan.load(model([node("Relu", "x")], X))


def test_the_fuzzer_counts_a_bug_as_a_fault(monkeypatch):
    case = ModelCase({"m.onnx": model([node("Softmax", "x")], X)}, {}, [(X, {})])
    assert outcome(case) == "ran"
    monkeypatch.setattr(Softmax, "emit", broken)
    with pytest.raises(TypeError, match="a slip"):
        outcome(case)


CONSTANTS = {"one": [1], "two": [1, 2], "text": np.array(["a"], object), "flag": [True], "nan": np.float32(np.nan)}
CONSTANTS |= {"step": np.float32(1), "pair": np.float32([0, 1]), "huge": np.float32([1, np.inf])}


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (node("Slice", "x two one"), "starts, ends, axes and steps must be equally many"),
        (node("Conv", "x"), "left out"),
        (node("Add", "_ x"), "left out"),
        (node("Unsqueeze", "x"), "left out"),
        (node("Softsign", "x x"), "takes 1 inputs, not 2"),
        (node("Transpose", "x x"), "at most 1 inputs"),
        (node("Softmax", "text"), "real numbers, not string"),
        (node("Sigmoid", "flag"), "not defined for bool"),
        (node("Clip", "x pair"), "minimum must be a single number"),
        (node("Range", "step nan step"), "must be finite"),
        (node("Resize", "x _ huge"), "positive and finite"),
        (node("Cast", "x", to="float"), "'to' must be of type int"),
        (node("Constant", "", value_int="a"), "does not fit int64"),
        (node("RandomUniformLike", "x", low=2.0), "no uniform distribution"),
        (node("LinearRegressor", "x", domain="ai.onnx.ml", coefficients=[1.0] * 3, targets=2), "cannot give 2 scores"),
    ],
    ids=lambda value: getattr(value, "op_type", ""),
)
def test_bad_operands_are_named(bad, message):
    with pytest.raises((sampan.ModelError, sampan.InputError), match=message):
        sampan.load(model([bad], X, CONSTANTS)).run(X)


def test_a_loop_gives_its_body_a_counter_of_the_declared_rank():
    nodes = [node("Identity", "going", "still"), node("Gather", "x i", "row")]
    body = graph(nodes, {"i": ("int64", [1]), "going": ("bool", [1])}, outputs="still row")
    check([node("Loop", "count flag", body=body)], X, {"count": [2], "flag": [True]})


def test_an_empty_name_after_the_operands_is_no_operand():
    got = sampan.load(model([node("Pow", "x two _")], X, {"two": np.float32(2)})).run(X)["y"]
    np.testing.assert_allclose(got, X["x"] ** 2, 1e-6)
