"""Readers of model files. Each gives the same graph, and no format's names or versions go further."""

import os
from typing import TypeAlias

from ..ops.base import OpGraph
from .files import open_model
from .onnx import load_onnx

Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview


def load_graph(source: Source) -> OpGraph:
    return load_onnx(open_model(source))
