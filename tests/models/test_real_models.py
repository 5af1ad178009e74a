"""Downloaded models against ONNX Runtime, on every kernel set of this CPU."""

import numpy as np
import pytest

import sampan
from catalogue import CATALOGUE, fetch
from sampan import native
from support.models import oracle
from support.saved import same_bits
from workloads import WORKLOADS, tokens

pytestmark = pytest.mark.downloads
NEED_NO_PYTORCH = [
    name for name, (model, _) in WORKLOADS.items() if model.endswith(".onnx") and "export" not in CATALOGUE[model]
]


def error(got, want):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    return np.linalg.norm(got - want) / np.linalg.norm(want)


@pytest.mark.parametrize("workload", NEED_NO_PYTORCH)
def test_against_onnx_runtime(workload, monkeypatch):
    name, make_runs = WORKLOADS[workload]
    runs, reference = make_runs()[:4], oracle(str(fetch(name)))
    wanted = [reference(run.feeds) for run in runs]
    # In a quantised model a last bit moves a rounding, and the later layers amplify that.
    tolerance = 0.2 if "int8" in name else 1e-3
    for isa, optimize in [*((isa, True) for isa in native.instruction_sets()), ("", False)]:
        monkeypatch.setenv("SAMPAN_ISA", isa)
        predictor = sampan.load(fetch(name), optimize=optimize)
        for run, outputs in zip(runs, wanted, strict=True):
            assert max(map(error, predictor.run(run.feeds).values(), outputs)) < tolerance, (isa, optimize)


@pytest.mark.parametrize(
    "workload", [name for name, (model, _) in WORKLOADS.items() if "export" not in CATALOGUE[model]]
)
def test_saving_changes_no_bit(workload, tmp_path):
    name, make_runs = WORKLOADS[workload]
    original = sampan.load(fetch(name))
    original.save(tmp_path / "model.sampan")
    saved = sampan.load(tmp_path / "model.sampan")
    for run in make_runs()[:2]:
        assert same_bits(saved.run(*run), original.run(*run))


def test_new_lengths_need_no_new_trace():
    predictor = sampan.load(fetch("minilm.onnx"))
    for length in range(5, 40):
        predictor.run(tokens(1, length).feeds)
    assert predictor.stats()["plans"] == {"hits": 0, "misses": 35, "traces": 1}


def test_from_the_hub():
    entry, feeds = CATALOGUE["minilm.onnx"], tokens(2, 9).feeds
    [got] = sampan.load(f"hf://{entry['repository']}/{entry['file']}").run(feeds).values()
    assert error(got, oracle(str(fetch("minilm.onnx")))(feeds)[0]) < 1e-4
    with pytest.raises(sampan.ModelError, match="Cannot fetch 'absent.onnx'"):
        sampan.load(f"hf://{entry['repository']}/absent.onnx")
