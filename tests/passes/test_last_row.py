"""Cutting an output down to its last row."""

import numpy as np
import onnx
import pytest

import sampan
from sampan.passes.selections import keep_last_row
from sampan.passes.variants import with_outputs
from sampan.state.pairs import StatePairs
from support.models import assert_same, model, node, noise

CONSTANTS = {"w": noise(8, 8), "b": noise(8), "rows": noise(5, 8, seed=1), "bytes": np.eye(8, dtype=np.int8) * 3 - 1}
CONSTANTS |= {"flat": [-1, 8], "back": [2, -1, 8], "other": [-1, 4], "one": 1, "zeros": np.arange(5, dtype=np.uint8)}
PRODUCT = node("MatMul", "x w", "p")
QUANTIZED = node("DynamicQuantizeLinear", "x", "q scale zero")
SCALED = [node("Cast", "sums", "real", to=1), node("Mul", "real scale")]
# Each case has the number of rows that its product is left with, of ten.
CASES = {
    "plain": ([node("MatMul", "x w")], 1),
    "norm and bias": ([node("LayerNormalization", "x b", "n"), node("MatMul", "n w", "p"), node("Add", "p b")], 1),
    "broadcast rows": ([PRODUCT, node("Add", "p rows")], 1),
    "capped": ([PRODUCT, node("Div", "p b", "d"), node("Tanh", "d", "t"), node("Mul", "t b")], 1),
    "float16": ([PRODUCT, node("Cast", "p", to=10)], 1),
    "quantised": ([QUANTIZED, node("MatMulInteger", "q bytes zero", "sums"), *SCALED], 1),
    "reshaped": ([node("Reshape", "x flat", "r"), node("MatMul", "r w", "p"), node("Reshape", "p back")], 1),
    "other rows": ([PRODUCT, node("Reshape", "p other")], 10),
    "mixed rows": ([PRODUCT, node("CumSum", "p one")], 10),
    "a zero for each row": ([QUANTIZED, node("MatMulInteger", "q bytes zeros", "sums"), *SCALED], 10),
}


@pytest.mark.parametrize("plans", [True, False])
@pytest.mark.parametrize("case", CASES)
def test_the_last_row_is_the_same(case, plans):
    (nodes, rows), feeds = CASES[case], {"x": noise(2, 5, 8)}
    source = onnx.shape_inference.infer_shapes(model(nodes, feeds, CONSTANTS, dynamic=False))
    whole = sampan.load(source.SerializeToString(), plans=plans)
    graph = with_outputs(whole._model.graph, ["y"])
    keep_last_row(graph)
    narrow = sampan.Stream(whole, StatePairs(whole._model, {}, graph))
    [got], want = narrow.run(feeds).values(), whole.run(feeds)["y"]
    assert_same(got.ravel().astype(want.dtype), want.reshape(-1, want.shape[-1])[-1])
    ran = whole._session().operators.for_users(graph)
    assert [np.prod(op.last_output_shapes[0][:-1]) for op in ran if op.packs] == [rows]
