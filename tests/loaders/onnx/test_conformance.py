"""The ONNX project's own operator cases, read from the onnx package and run through `sampan.backend`."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

from sampan import ConfigError, InputError, ModelError, backend
from support.models import model, node, noise
from support.saved import reloaded, same_bits

# Their outputs are random, or come from float16 arithmetic that cannot give the expected value.
UNCHECKABLE = re.compile("bernoulli|training_dropout(?!_zero_ratio)|small_log_probability_float16.*expanded")
REFUSED = set()


def as_value(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    if isinstance(value, list):
        return list(map(as_value, value))
    return value if value is None else np.asarray(value)


def agrees(got, want, case):
    if want is None or got is None:
        return want is got
    if isinstance(want, list):
        return len(got) == len(want) and all(agrees(a, b, case) for a, b in zip(got, want, strict=True))
    if want.dtype.kind in "OUS":
        return got.shape == want.shape and got.tolist() == want.tolist()
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return False
    if want.dtype.kind in "iub":
        return np.array_equal(got, want)
    rtol = max(case.rtol, {"float16": 2**-9, "bfloat16": 2**-6}.get(want.dtype.name, 0))
    return np.allclose(got.astype(float), want.astype(float), rtol, max(case.atol, 1e-6), equal_nan=True)


def verdict(case):
    try:
        prepared = backend.prepare(case.model, threads=1)
    except ModelError:
        return "refused"
    saved = backend.SampanRep(reloaded(prepared.predictor))
    for inputs, wanted in case.data_sets:
        outputs = list(prepared.run(as_value(list(inputs))))
        if not agrees(outputs, as_value(list(wanted)), case):
            return "wrong"
        if not same_bits(list(saved.run(as_value(list(inputs)))), outputs):
            return "changed by saving"
    return "right"


def test_every_case_is_right_or_is_known_to_be_refused():
    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in load_model_tests(kind="node") if not UNCHECKABLE.search(case.name)]
    assert len(cases) > 2000
    faults = {case.name: result for case in cases if (result := verdict(case)) != "right"}
    assert faults == dict.fromkeys(REFUSED, "refused")


def test_the_backend_takes_inputs_in_any_of_onnxs_forms():
    x = noise(2, 3)
    proto = onnx.load_from_string(model([node("Neg", "x")], {"x": x}))
    for inputs in (x, [x], {"x": x}):
        outputs = backend.run_model(proto, inputs)
        assert outputs[0] is outputs["y"]
        np.testing.assert_array_equal(outputs.y, -x)
    with pytest.raises(InputError, match="takes 1 inputs, not 2"):
        backend.run_model(proto, [x, x])


def test_the_backend_runs_one_node_at_the_given_opset():
    x, softmax = np.zeros((1, 2, 2), np.float32), node("Softmax", "x")
    assert backend.run_node(softmax, [x])[0].max() == 0.5
    assert backend.run_node(softmax, [x], opset_version=11)[0].max() == 0.25


def test_the_backend_says_what_it_cannot_run():
    known, unknown = (onnx.load_from_string(model([node(kind, "x")], {"x": noise(1)})) for kind in ("Neg", "Novel"))
    assert backend.is_compatible(known)
    assert not backend.is_compatible(unknown)
    assert not backend.is_compatible(known, "CUDA")
    with pytest.raises(ConfigError, match="not 'CUDA'"):
        backend.prepare(known, "CUDA")
