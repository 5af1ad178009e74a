"""ONNX lets a caller feed an input that also has an initializer.

Such initializers are folded and packed like any others, since hardly anyone feeds them. For a run that does, the
model is compiled once more, with those as inputs.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from .errors import InputError, printable
from .graph.graph import TensorInfo
from .loaders.opened import SourceFile

M = TypeVar("M")
MOST_VARIANTS = 4  # each has weights of its own


class Overrides(Generic[M]):
    """`files` are those that `compile` would read again."""

    def __init__(
        self, inputs: Sequence[TensorInfo], compile: Callable[[frozenset[str]], M], files: Sequence[SourceFile]
    ) -> None:
        self.inputs = {info.name: info for info in inputs}
        self._compile, self._files = compile, files
        self._models: dict[frozenset[str], M] = {}
        self._lock = threading.Lock()

    def taking(self, names: frozenset[str]) -> M:
        with self._lock:
            model = self._models[names] = self._models.pop(names, None) or self._compiled(names)
            if len(self._models) > MOST_VARIANTS:
                del self._models[next(iter(self._models))]
            return model

    def _compiled(self, names: frozenset[str]) -> M:
        for file in (file for file in self._files if not file.is_current()):
            raise InputError(
                printable(
                    f"To take '{min(names)}' in place of its initializer, the model must be read again, but "
                    f"'{file.path}' has changed since it was loaded. Load it again."
                )
            )
        return self._compile(names)
