"""Readers of model files. Each gives the same graph, and no format's names or versions go further."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from ..errors import ModelError
from ..ops.base import OpGraph
from ..ops.host.custom import REGISTERED
from .files import SAVED_MAGIC, open_model
from .opened import OpenedFiles
from .paddle_files import is_lite_model, is_paddle_program, locate

if TYPE_CHECKING:
    from .saved.reader import SavedModel

File: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview
Source: TypeAlias = File | tuple[File, File]  # the pair is a Paddle model and its combined parameters


def is_saved_model(source: Source) -> bool:
    if isinstance(source, str | os.PathLike) and os.path.isfile(source) and os.access(source, os.R_OK):
        with open(source, "rb") as file:
            source = file.read(len(SAVED_MAGIC))
    return isinstance(source, bytes) and source.startswith(SAVED_MAGIC)


def load_graph(source: Source, opened: OpenedFiles | None = None, fed: Collection[str] = ()) -> "OpGraph | SavedModel":
    """Each format's reader is imported only once a file needs it. The inputs in `fed` lose their initializers."""
    model, parameters = source if isinstance(source, tuple) and len(source) == 2 else (source, None)
    stem = ""
    if isinstance(model, str | os.PathLike):
        if not os.fspath(model).startswith("hf://"):
            model, beside = locate(Path(os.path.expanduser(model)))
            parameters = beside if parameters is None else parameters
        stem = Path(model).stem
    file = open_model(model, opened)
    if is_paddle_program(file.data):
        from .paddle import load_paddle

        return load_paddle(file, stem, parameters, opened)
    if is_lite_model(file.data):
        raise ModelError(
            f"{file.label} is a .nb file, which holds kernels chosen by Paddle-Lite's opt tool. "
            "Load the original model that it was made from: the __model__, .pdmodel or inference.json file."
        )
    if parameters is not None:
        raise ModelError(f"{file.label} is not a Paddle model, so it takes no file of parameters.")
    if SAVED_MAGIC.startswith(file.data[: len(SAVED_MAGIC)]):
        from .saved.reader import read_saved

        return read_saved(file, REGISTERED)
    from .onnx import load_onnx

    return load_onnx(file, fed)
