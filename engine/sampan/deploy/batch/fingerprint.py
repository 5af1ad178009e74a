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
from ..document import Document
from ..sources import fetch
from .inputs import Entry

# What changes only speed or rounding, and so may change between the parts of a job.
_HARMLESS = {*OPTIONS, "warmup"} - {"precision", "outputs", "seed"}


class Fingerprint(NamedTuple):
    deployment: str
    items: int
    inputs: str


def digest_of_deployment(document: Document, options: Mapping[str, Any]) -> str:
    """Covers what the file says and the files that it names, but not where they lie or how it is laid out."""
    described = _described([document.content, dict(options)], document.path.parent)
    return hashlib.sha256(json.dumps(described, sort_keys=True, default=str).encode()).hexdigest()


def _described(value: Any, folder: Path, key: Any = None) -> Any:
    if isinstance(value, dict):
        kept = (name for name in value if name not in _HARMLESS or key == "models")
        return {str(name): _described(value[name], folder, name) for name in kept}
    if isinstance(value, list):
        return [_described(item, folder) for item in value]
    if not isinstance(value, str):
        return value
    path = fetch(value) if value.startswith("hf://") else folder / os.path.expanduser(value)
    files = _model_files(path) if key == "model" else [path]
    return [_digest_of_file(file) for file in files if os.path.isfile(file)] or value


def _model_files(path: Path) -> list[Path]:
    model, _ = locate(path)
    if model.name == "__model__":  # its weights may have any names
        return sorted(file for file in model.parent.iterdir() if file.suffix not in (".jsonl", ".job"))
    return [model, model.with_suffix(".pdiparams"), Path(f"{model}.data"), Path(f"{model}_data")]


def _digest_of_file(path: Path) -> str:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise ConfigError(f"Cannot read '{path}': {error.strerror}.") from None


def digest_of_inputs(entries: Iterable[Entry]) -> tuple[int, str]:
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
