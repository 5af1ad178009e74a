"""Digests that tell whether a job is still the one that an output was started with."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ...config import OPTIONS
from ...errors import ConfigError
from ...loaders.paddle_files import locate
from ...writing import check_not_output
from ..deployment import Deployment
from ..document import Document
from ..sources import fetch
from .inputs import InputItem

# What changes only speed or rounding, and so may change between the parts of a job.
_HARMLESS = {*OPTIONS, "warmup"} - {"precision", "outputs", "seed"}


class Fingerprint(NamedTuple):
    deployment: str
    items: int
    inputs: str
    weights: str | None = None  # the first release did not record them


class Setup:
    """What decides a job's results, apart from its inputs. Neither where files lie nor the YAML's layout counts."""

    def __init__(self, document: Document, options: Mapping[str, Any], deployment: Deployment) -> None:
        self._digests: dict[Path, str] = {}  # by resolved path
        # It covers only what the file says, so keys and defaults that a release adds leave it as it is.
        self.deployment = _digest_of_json(self._described([document.content, dict(options)], document.path.parent))
        predictors = [*deployment.predictors.values(), *deployment.companions]
        sources = [source for predictor in predictors for source in predictor._model.sources]
        self.unnamed_weights = [source for source in sources if source.path not in self._digests]
        self.weights = _digest_of_json([self._digest(source.path) for source in sources])
        for source in sources:
            if not source.is_current():
                raise ConfigError(f"'{source.path}' changed while the job started. Run the command again.")

    def _described(self, value: Any, folder: Path, key: Any = None) -> Any:
        if isinstance(value, dict):
            kept = (name for name in value if name not in _HARMLESS or key == "models")
            return {str(name): self._described(value[name], folder, name) for name in kept}
        if isinstance(value, list):
            return [self._described(item, folder) for item in value]
        if not isinstance(value, str):
            return value
        path = fetch(value) if value.startswith("hf://") else folder / os.path.expanduser(value)
        files = _named_after(path) if key == "model" else [path]
        return [self._digest(file.resolve()) for file in files if os.path.isfile(file)] or value

    def _digest(self, path: Path) -> str:
        if path not in self._digests:
            check_not_output(path)
            try:
                with open(path, "rb") as file:
                    self._digests[path] = hashlib.file_digest(file, "sha256").hexdigest()
            except OSError as error:
                raise ConfigError(f"Cannot read '{path}': {error.strerror}.") from None
        return self._digests[path]


def _digest_of_json(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def _named_after(path: Path) -> list[Path]:
    """The files that stand for a model's name. Job files hold digests of this list, so it must stay as it is."""
    model, _ = locate(path)
    if model.name == "__model__":
        return sorted(file for file in model.parent.iterdir() if file.suffix not in (".jsonl", ".job"))
    return [model, model.with_suffix(".pdiparams"), Path(f"{model}.data"), Path(f"{model}_data")]


def digest_of_inputs(entries: Iterable[InputItem]) -> tuple[int, str]:
    """Their number and their digest. To read every picture twice would be slow, so a file's size and time stand in."""
    digest, count = hashlib.sha256(), 0
    for origin, item in entries:
        digest.update(ascii((origin, _stamp(item) if isinstance(item, Path) else item)).encode())
        count += 1
    return count, digest.hexdigest()


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns
