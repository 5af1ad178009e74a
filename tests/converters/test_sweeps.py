"""What the converters' scripts write, against ONNX Runtime's and Paddle's results. `make test-converted` runs them."""

import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest

import sampan
from support import ROOT
from support.models import oracle

pytestmark = pytest.mark.converted


def written(environment, script, folder, pattern):
    subprocess.run([ROOT / "build" / environment / "bin/python", Path(__file__).with_name(script), folder], check=True)
    return sorted(folder.glob(pattern))


def assert_agree(results, wanted):
    for got, want in zip(results.values(), wanted, strict=True):
        if isinstance(want, list):  # of maps from classes to probabilities
            assert [list(row) for row in got] == [list(row) for row in want]
            got, want = (np.array([list(row.values()) for row in rows], float) for rows in (got, want))
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, 1e-4, 1e-4 * np.abs(want).max(initial=0))
        else:
            np.testing.assert_array_equal(got, want)


def sweep(cases, folder):
    """A case is a name, a model, feeds and results. Each also goes through a saved file."""
    faults, count = {}, 0
    for count, (name, source, feeds, wanted) in enumerate(cases, 1):  # noqa: B007
        try:
            (predictor := sampan.load(source)).save(folder / "saved.sampan")
            for each in (predictor, sampan.load(folder / "saved.sampan")):
                assert_agree(each.run({name: feeds[name] for name in each.get_input_names()}), wanted)
        except (sampan.SampanError, AssertionError) as fault:
            faults[name] = str(fault)[:300]
    assert not faults
    print(f"{count} are right")
    return count


def test_scikit_learn(tmp_path):
    def cases():
        for path in written("scikit-learn", "scikit_learn.py", tmp_path, "*.onnx"):
            feeds = pickle.loads(path.with_suffix(".feeds").read_bytes())
            try:
                yield path.stem, path, feeds, oracle(str(path))(feeds)
            except Exception as error:
                print(f"ONNX Runtime does not run {path.stem}: {error}")

    assert sweep(cases(), tmp_path) >= 100


@pytest.mark.parametrize("version", [2, 3])
def test_paddle(version, tmp_path):
    def cases():
        for path in written(f"paddle-{version}", "paddle_layers.py", tmp_path, "*.npz"):
            arrays = np.load(path)
            yield str(arrays["text"]), path.with_suffix(""), arrays, [arrays[n] for n in arrays if n.startswith("arr_")]

    assert sweep(cases(), tmp_path) >= 230
