"""Runs of Paddle on small models, kept so that the tests need no Paddle. tools/generate/record_paddle.py makes them.

An archive holds several cases. A case has the keys file:NAME for the model's files, or catalogue for a real model's
name; labels for what each output computes; and RUN:in:NAME, RUN:out:NAME, RUN:inlod:NAME:LEVEL, RUN:outlod:NAME:LEVEL.
"""

import io
import lzma
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parents[1] / "loaders/paddle/recordings"


def read_archive(path):
    cases = {}
    with np.load(io.BytesIO(lzma.decompress(path.read_bytes()))) as arrays:
        for key in arrays:
            case, _, rest = key.partition("/")
            cases.setdefault(case, {})[rest] = arrays[key]
    return cases


def write_archive(path, cases):
    """Compressed as a whole, since the cases repeat each other."""
    buffer = io.BytesIO()
    np.savez(buffer, **{f"{case}/{key}": array for case in sorted(cases) for key, array in cases[case].items()})
    path.write_bytes(lzma.compress(buffer.getvalue()))


def section(case, prefix):
    return {key.removeprefix(prefix): array for key, array in case.items() if key.startswith(prefix)}


def write_files(case, folder):
    for name, content in section(case, "file:").items():
        (folder / name).write_bytes(content.tobytes())
    return folder


def tensors(case, run, side):
    """The arrays of one run's inputs or outputs, and their LoDs."""
    arrays = section(case, f"{run}:{side}:")
    lods = {name: [v.tolist() for _, v in sorted(section(case, f"{run}:{side}lod:{name}:").items())] for name in arrays}
    return arrays, {name: lod for name, lod in lods.items() if lod}


def mismatches(predictor, case, atol=2e-5):
    """Compares only after all runs, each made twice, so that a stale cache or an overwritten output shows."""
    runs = sorted({int(key.partition(":")[0]) for key in case if key[0].isdigit()}) * 2
    results = [predictor.run(*tensors(case, run, "in")) for run in runs]
    wrong = {}
    for run, result in zip(runs, results, strict=True):
        arrays, lods = tensors(case, run, "out")
        for label, (name, want) in zip(case.get("labels", arrays), arrays.items(), strict=True):
            got, lod = result[name], result.lods.get(name)
            if (got.dtype, got.shape, lod) != (want.dtype, want.shape, lods.get(name)):
                wrong[str(label)] = f"{got.dtype} {got.shape} {lod}, not {want.dtype} {want.shape} {lods.get(name)}"
            elif not _close(got, want, atol):
                wrong[str(label)] = f"off by {np.abs(got.astype(float) - want).max()} in run {run}"
    return wrong


def _close(got, want, atol):
    if want.dtype.kind != "f":
        return np.array_equal(got, want)
    return np.allclose(got, want, *((2e-3, 2e-3) if want.dtype == np.float16 else (1e-4, atol)), equal_nan=True)
