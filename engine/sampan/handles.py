"""Inputs and outputs as handles, for use in Paddle-Lite's manner."""

import threading
from collections.abc import Iterable
from typing import Any

from .errors import InputError
from .feeds import as_array
from .graph.dtypes import Array


class HandleValues(threading.local):
    """The arrays and LoDs behind a predictor's input or output handles. Each thread has its own."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self.lods: dict[str, list[list[int]]] = {}


class OutputHandle:
    """Stays valid across runs, and shows the latest."""

    _WHEN_EMPTY = "call run() first"

    def __init__(self, name: str, values: HandleValues) -> None:
        self.name, self._values = name, values

    def numpy(self) -> Array:
        if self.name not in self._values.arrays:
            raise InputError(f"{self.name!r} has no value yet: {self._WHEN_EMPTY}.")
        return self._values.arrays[self.name]

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def lod(self) -> list[list[int]]:
        return self._values.lods.get(self.name, [])


class InputHandle(OutputHandle):
    _WHEN_EMPTY = "call from_numpy(array) first"

    def from_numpy(self, array: Any) -> None:
        """Takes a copy."""
        self._values.arrays[self.name] = as_array(array, self.name).copy()

    def set_lod(self, lod: Iterable[Iterable[int]]) -> None:
        try:
            self._values.lods[self.name] = [list(level) for level in lod]
        except TypeError:
            raise InputError(
                f"the LoD of {self.name!r} must be a list of lists of offsets, such as [[0, 3, 7]]."
            ) from None
