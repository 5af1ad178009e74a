"""Recognises Paddle models, and finds a model's files from a folder, a prefix or the parameters' path."""

import os
import re
from pathlib import Path

from ..errors import ModelError, printable

_PROGRAM_SUFFIXES = (".json", ".pdmodel")
_OLD_PROGRAMS, _OLD_PARAMETERS = ("__model__", "model"), ("__params__", "params", "weights")

# A protobuf program starts with block 0, in a field that is a number in ONNX files.
_PROGRAM = re.compile(rb'\n[\x80-\xff]{0,4}[\x00-\x7f]\x08\x00|\{\s*"(base_code|program)"')
_LITE_MODEL = re.compile(rb"[\x00-\x02]\x00[\w.+/-]{2,16}\x00")  # a format version, then that of the converter


def is_paddle_program(data: memoryview) -> bool:
    return bool(_PROGRAM.match(data[:64]))


def is_lite_model(data: memoryview) -> bool:
    return bool(_LITE_MODEL.match(bytes(data[:18]) + b"\0"))


def locate(path: Path) -> tuple[Path, Path | None]:
    """The file that holds the graph, and that of the parameters if it is the one given."""
    if os.path.isdir(path):
        return _program_in(path), None
    if path.name in _OLD_PARAMETERS and os.path.exists(path):
        return _program_in(path.parent), path
    if path.suffix == ".pdiparams" and os.path.exists(path):
        return _with_prefix(path.with_suffix("")) or _program_in(path.parent), path
    return path if os.path.exists(path) else _with_prefix(path) or path, None


def _with_prefix(prefix: Path) -> Path | None:
    return next(filter(os.path.isfile, [Path(f"{prefix}{suffix}") for suffix in _PROGRAM_SUFFIXES]), None)


def _other_models(folder: Path) -> list[Path]:
    """Hidden files are left out, since macOS puts one beside each file on a foreign disk."""
    return sorted(path for path in folder.glob("[!.]*") if path.suffix.lower() == ".onnx" and not path.is_dir())


def _program_in(folder: Path) -> Path:
    usual = [folder / name for name in _OLD_PROGRAMS] + [
        _with_prefix(folder / "model"),
        _with_prefix(folder / "inference"),
    ]
    others = {
        _with_prefix(path.with_suffix("")) for end in ("pdiparams", "pdmodel") for path in folder.glob(f"*.{end}")
    }
    found = [path for path in usual if path and os.path.isfile(path)][:1] or sorted(filter(None, others))
    found = found or _other_models(folder) or _other_models(folder / "onnx")  # where repositories keep their exports
    if len(found) > 1:
        raise ModelError(
            printable(
                f"'{folder}' holds several models. Name one of: {', '.join(str(p.relative_to(folder)) for p in found)}."
            )
        )
    if not found:
        raise ModelError(
            printable(f"The folder '{folder}' holds no model: no .onnx, __model__, .pdmodel or inference.json file.")
        )
    return found[0]
