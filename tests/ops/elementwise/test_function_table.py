"""The kernels have every function that the table says they have, and no other can reach them."""

import numpy as np
import pytest

import sampan
from sampan.errors import OperandError
from sampan.graph.dtypes import BOOL, FLOAT32, FLOAT64, INT64
from sampan.graph.value import Value
from sampan.ops.elementwise.functions import FUNCTIONS, arity, runs_in_c
from sampan.ops.elementwise.maps import Elementwise, Instruction, emit_map
from sampan.ops.steps import Steps
from support.models import assert_same, kernels, model, node
from support.saved import repacked, saved_bytes, unpacked


def alone(op, feeds):
    """Some functions come only from passes, so the model is written as a saved file."""
    document, weights = unpacked(saved_bytes(sampan.load(model([node("Identity", "a")], feeds))))
    fields = {"function": op.function, "alpha": op.alpha, "beta": op.beta}
    document["graph"]["nodes"] = [{"type": "Elementwise", "name": "", "inputs": [*feeds], "outputs": ["f"]} | fields]
    [result] = op.output_dtypes(*[array.dtype for array in feeds.values()])
    document["graph"]["outputs"] = [{"name": "f", "dtype": result.name, "shape": None}]
    return sampan.load(repacked(document, weights)), result


@pytest.mark.parametrize("domain", [FLOAT32, FLOAT64, INT64], ids=str)
def test_each_kernel_agrees_with_numpy(isa, domain):
    first, second = np.array([[-7.3, -0.6, 0, 0.3, 1.7, 2, 5.1], [3.1, 1.2, 2, 1.5, 2.5, 2, 3.4]]).astype(domain)
    for name in [name for name in FUNCTIONS if runs_in_c(name, domain)]:
        op = Elementwise(function=name, alpha=0.0 if name == "Relu" else 0.25, beta=np.inf if name == "Relu" else 1.0)
        arrays = [first.astype(BOOL)] * (arity(name) == 3) + [first, second][: arity(name)]
        feeds = dict(zip("abc", arrays, strict=False))
        predictor, result = alone(op, feeds)
        with np.errstate(all="ignore"):
            wanted = op.compute(*arrays)[0].astype(result)
        assert kernels(predictor, feeds) == ["map"], name
        assert_same(predictor.run(feeds)["f"], wanted, 1e-5, 1e-6)


def test_a_function_that_c_lacks_is_an_error():
    with pytest.raises(OperandError, match=r"Instruction\.kernel must be a known name"):
        Elementwise(function="Cosh").instruction([0])
    for kernel, dtype in [("exp", INT64), ("exp", FLOAT64), ("bit_and", FLOAT32), ("bit_and", FLOAT64)]:
        data = Value.dense((3,), dtype)
        with pytest.raises(TypeError, match=f"C has no '{kernel}' for {dtype}"):
            emit_map(Steps(), data, [data], [Instruction(kernel, (0, 0))])
