"""Small models of faults that other engines have shipped, with recorded runs."""

from pathlib import Path

import numpy as np
import pytest

import sampan
from support.models import assert_same

CASES = sorted(Path(__file__).with_name("recorded").iterdir())


def side(run, prefix):
    return {key.removeprefix(prefix): array for key, array in run.items() if key.startswith(prefix)}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_recorded_runs(isa, case):
    """Twice over, and compared only at the end, so that a stale plan or an overwritten output shows."""
    runs = [dict(np.load(file)) for file in sorted(case.glob("run_*.npz"), key=lambda file: int(file.stem[4:]))] * 2
    predictor = sampan.load(case / "model.onnx")
    results = [predictor.run(side(run, "in:")) for run in runs]
    assert results
    for run, result in zip(runs, results, strict=True):
        for name, wanted in side(run, "out:").items():
            assert_same(result[name], wanted)
