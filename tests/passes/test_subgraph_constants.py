"""Weights that branches and bodies take from the graphs around them."""

import numpy as np
import pytest

import sampan
from sampan.graph.value import Packed
from sampan.ops.base import all_operators
from support.models import assert_same, check, graph, model, node, noise
from support.saved import reloaded

ROUND = {"i": np.array(0), "c": np.array(True)}


def large_constants(predictor):
    owners = [owner for _, owner in all_operators(predictor._model.graph)]
    return list({id(c): c for owner in owners for c in owner.constants.values() if np.prod(c.shape) >= 1024}.values())


def inner_types(op):
    return [[inner.type for inner in subgraph.nodes] for subgraph in op.subgraphs]


def test_folded_constants_reach_nested_bodies():
    product = [node("MatMul", "v turned", "m"), node("Add", "m bias", "a"), node("Relu", "a", "r")]
    branches = {"then_branch": graph(product, {}, outputs="r"), "else_branch": graph([node("Neg", "v")], {})}
    body = graph([node("If", "flag", "next", **branches)], ROUND | {"v": noise(2, 32)}, outputs="c next")
    nodes = [node("Transpose", "w", "turned"), node("Neg", "b", "bias"), node("Loop", "n _ x", body=body)]
    feeds = {"x": noise(2, 32), "n": np.array(2), "flag": np.array(True)}
    predictor = check(nodes, feeds, {"w": noise(32, 32), "b": noise(32)})
    [loop] = predictor.ops
    assert inner_types(loop.body.nodes[0]) == [["Linear+Relu"], ["Neg"]]
    assert [type(constant) for constant in large_constants(predictor)] == [Packed]
    assert_same(reloaded(predictor).run(feeds)["y"], predictor.run(feeds)["y"])


@pytest.mark.parametrize("kind", ["Loop", "Scan"])
def test_a_weight_that_a_loop_only_hands_on_is_packed(kind):
    steps, carried = [node("Identity", "k", "same"), node("MatMul", "v k", "next")], {"k": noise(32, 32)}
    feeds = {"x": noise(2, 32), "n": np.array(3), "rows": noise(3, 1)}
    if kind == "Loop":
        body = graph(steps, ROUND | carried | {"v": feeds["x"]}, outputs="c same next")
        loop = node("Loop", "n _ w x", "after z", body=body)
    else:
        body = graph(steps, carried | {"v": feeds["x"], "row": noise(1)}, outputs="same next")
        loop = node("Scan", "w x rows", "after z", body=body, num_scan_inputs=1)
    predictor = check([loop, node("MatMul", "z after")], feeds, {"w": noise(32, 32) / 4})
    assert inner_types(predictor.ops[0]) == [["Linear"]]
    assert [type(constant) for constant in large_constants(predictor)] == [Packed]
    assert_same(reloaded(predictor).run(feeds)["y"], predictor.run(feeds)["y"])


BYTES = (noise(32, 32) * 100).astype(np.int8)
USES = {
    "halves": (["MatMul x w"], noise(2, 32).astype(np.float16), noise(32, 32).astype(np.float16)),
    "dequantised": (["DequantizeLinear w scale", "MatMul x t"], noise(2, 32), BYTES),
    "integers": (["MatMulInteger x w"], BYTES[:2].view(np.uint8), BYTES // 2),
    "convolution": (["Conv x w"], noise(1, 16, 5, 5), noise(16, 16, 3, 3)),
    "summand": (["Transpose w", "Add x t"], noise(32, 32), noise(32, 32, seed=1)),
}


@pytest.mark.parametrize("use", USES)
def test_branches_and_the_outer_graph_keep_one_copy_of_a_weight(use):
    steps, x, w = USES[use]

    def layer(result):
        names = ["t" + result] * (len(steps) - 1) + [result]
        parts = [step.replace(" t", " t" + result).split(" ", 1) for step in steps]
        return [node(*part, name) for part, name in zip(parts, names, strict=True)]

    branches = {f"{side}_branch": graph(layer(side), {}, outputs=side) for side in ("then", "else")}
    feeds, constants = {"x": x, "c": np.array(True)}, {"w": w, "scale": np.float32(0.01)}
    source = model([node("If", "c", "y", **branches), *layer("z")], feeds, constants, outputs="y z")
    [wanted] = sampan.load(model(layer("y"), {"x": x}, constants)).run({"x": x}).values()
    for predictor in (sampan.load(source), reloaded(sampan.load(source))):
        assert len(large_constants(predictor)) == 1
        for condition in (True, False):
            for got in predictor.run({"x": x, "c": np.array(condition)}).values():
                assert_same(got, wanted, 0, 0)


def test_constants_that_differ_in_one_bit_stay_apart():
    tables = {"a": np.zeros(2048, np.float32), "b": np.zeros(2048, np.float32)}
    tables["b"][5] = -0.0
    branches = {
        f"{s}_branch": graph([node("Div", f"x {t}", s)], {}, outputs=s) for s, t in (("then", "a"), ("else", "b"))
    }
    runs = [{"x": np.ones(1, np.float32), "c": np.array(c)} for c in (True, False)]
    check([node("If", "c", **branches)], runs, tables)
