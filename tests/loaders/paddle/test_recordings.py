"""Operators and models against what Paddle itself computed, in both formats."""

import numpy as np
import pytest

import sampan
from catalogue import fetch
from support.models import kernels, types
from support.recordings import FOLDER, mismatches, read_archive, section, tensors, write_files
from support.saved import same_bits, saved_bytes

CASES = {
    f"{path.name.partition('.')[0]}-{name}": case
    for path in sorted(FOLDER.iterdir())
    for name, case in read_archive(path).items()
}
SMALL = [name for name, case in CASES.items() if "catalogue" not in case]


@pytest.mark.parametrize(("optimize", "plans"), [(True, None), (False, True), (False, None)])
@pytest.mark.parametrize("name", SMALL)
def test_small_models(name, optimize, plans, tmp_path):
    predictor = sampan.load(write_files(CASES[name], tmp_path), optimize=optimize, plans=plans)
    assert mismatches(predictor, CASES[name]) == {}
    saved, given = sampan.load(saved_bytes(predictor), plans=plans), tensors(CASES[name], 0, "in")
    assert (saved.inputs, saved.outputs) == (predictor.inputs, predictor.outputs)
    assert same_bits(saved.run(*given), predictor.run(*given))


@pytest.mark.downloads
@pytest.mark.parametrize("name", sorted(CASES.keys() - SMALL))
def test_real_models(name):
    case = CASES[name]
    predictor = sampan.load(fetch(str(case["catalogue"])), outputs=list(section(case, "0:out:")))
    assert mismatches(predictor, case, atol=1e-4) == {}


@pytest.mark.parametrize("name", ["transformer-protobuf", "transformer-json"])
def test_a_transformer_fuses_and_is_traced_once(name, tmp_path):
    predictor = sampan.load(write_files(CASES[name], tmp_path))
    assert types(predictor).count("Attention") == 1
    assert not {"MatMul", "Softmax", "Gelu"} & set(types(predictor))
    for length in range(2, 7):
        assert "numpy" not in kernels(predictor, {"ids": np.ones((1, length), np.int64)})
    assert predictor.stats()["plans"]["traces"] == 1


def test_normalisation_and_activation_fuse_into_convolutions(tmp_path):
    predictor = sampan.load(write_files(CASES["dense_models-pir_convnet"], tmp_path))
    assert not {"ChannelAffine", "Relu", "HardSwish", "Add"} & set(types(predictor))


@pytest.mark.parametrize("name", ["detection-protobuf", "sampling-json", "interpolation-json"])
def test_heavy_operators_run_in_c(name, tmp_path):
    predictor = sampan.load(write_files(CASES[name], tmp_path))
    steps = predictor.profile(*tensors(CASES[name], 0, "in"))
    assert {step.type for step in steps if step.kernel == "numpy"} <= {"LodOf"}
