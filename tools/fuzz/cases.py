"""One input to the engine, and what may come of it."""

import contextlib
import random
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import guards
import sampan

MEMORY_LIMIT = "8MB"
TIMEOUT = 0.2

Run = tuple[dict[str, Any], dict[str, Any]]  # feeds and LoDs


@contextlib.contextmanager
def written(files: dict[str, bytes]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        yield Path(folder)


class ModelCase(NamedTuple):
    files: dict[str, bytes]  # the first one is loaded
    options: dict[str, Any]
    runs: list[Run]

    def load(self, **options: Any) -> sampan.Predictor:
        name, content = next(iter(self.files.items()))
        if len(self.files) == 1:
            return sampan.load(content, **self.options | options)
        with written(self.files) as folder:
            return sampan.load(folder / name, **self.options | options)

    def attempt(self) -> Iterator[str]:
        """Names each stage that it gets to."""
        predictor = self.load()
        yield "loaded"
        results = [_run(predictor, *run) for run in self.runs]
        if any(results):
            yield "ran"
        if any(results) and predictor.stats()["arena_bytes"] and self.options.get("l3_size"):
            plain = self.load(l3_size=0, threads=1)
            for result, wanted in [(result, _run(plain, *run)) for result, run in zip(results, self.runs, strict=True)]:
                assert not result or not wanted or result == wanted, "the cache budget or the threads change a result"


def _contents(tensors: dict[str, Any]) -> list[Any]:
    arrays = [array for array in tensors.values() if isinstance(array, np.ndarray) and array.dtype != object]
    return [len(tensors), *[(array.shape, array.tobytes()) for array in arrays]]


def _run(predictor: sampan.Predictor, feeds: dict[str, Any], lods: dict[str, Any]) -> list[Any] | None:
    given = {name: feeds[name] for name in predictor.get_input_names() if name in feeds}
    before, result = _contents(given), None
    with refusal_allowed():
        result = _contents(predictor.run(given, {name: lods[name] for name in lods if name in given}, timeout=TIMEOUT))
    assert _contents(given) == before, "an input was written"
    return result


@contextlib.contextmanager
def refusal_allowed() -> Iterator[None]:
    try:
        yield
    except sampan.InternalError as error:
        raise error.__cause__ from None  # its traceback shows the place
    except sampan.SampanError as error:
        assert str(error).replace("\n", " ").isprintable(), "the message can steer a terminal"


def random_options(rng: random.Random) -> dict[str, Any]:
    return {
        "optimize": rng.random() < 0.8,
        "plans": rng.random() < 0.85,
        "threads": rng.choice([1] * 8 + [2, 3]),
        "l3_size": rng.choice([None, None, 0, 1 << 8, 1 << 11, 1 << 14, 1 << 17]),
        "memory_limit": MEMORY_LIMIT,
        "seed": 0,
    }


def outcome(case: Any, guarded: bool = False) -> str:
    """The last stage that a case gets to. Anything but a refusal on purpose is a fault, and is raised."""
    stage = "refused"
    with warnings.catch_warnings(), guards.guarded_tensors(guarded), refusal_allowed():
        warnings.filterwarnings("error", module="sampan")
        for stage in case.attempt():  # noqa: B007
            pass
    return stage
