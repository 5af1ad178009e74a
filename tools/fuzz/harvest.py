"""A pytest plugin that keeps the ONNX models that the tests run, with their feeds, as seeds."""

import pickle
from collections import Counter
from pathlib import Path
from typing import Any

import pytest

from sampan import Config, predictor

SEEDS = Path(__file__).parents[2] / "build/fuzz/seeds.pickle"
MOST_OF_A_TEST = 12

_seeds: dict[bytes, tuple] = {}
_counts: Counter[str] = Counter()


@pytest.fixture(autouse=True)
def keep_seeds(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> None:
    compile_model, run, sources = predictor.compile_model, predictor.Predictor.run, {}

    def noting_compile(config: Config) -> Any:
        model = compile_model(config)
        sources[model] = config.model
        return model

    def noting_run(self: predictor.Predictor, feeds: Any = None, lods: Any = None, **options: Any) -> Any:
        outputs, source, test = run(self, feeds, lods, **options), sources.get(self._model), request.node.originalname
        is_onnx = isinstance(source, bytes) and source.startswith(b"\x08")
        if is_onnx and type(feeds) is dict and source not in _seeds and _counts[test] < MOST_OF_A_TEST:
            _seeds[source] = source, dict(feeds), dict(lods or {})
            _counts[test] += 1
        return outputs

    monkeypatch.setattr(predictor, "compile_model", noting_compile)
    monkeypatch.setattr(predictor.Predictor, "run", noting_run)


def pytest_sessionfinish() -> None:
    SEEDS.parent.mkdir(parents=True, exist_ok=True)
    SEEDS.write_bytes(pickle.dumps(list(_seeds.values())))
