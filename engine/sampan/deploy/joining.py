"""Joins a model's outputs for the windows of a long text into those for the whole text."""

from collections.abc import Iterable

import numpy as np

from ..errors import InputError
from ..graph.dtypes import Array
from ..graph.graph import TensorInfo
from ..predictor import Outputs
from .steps.base import Sample, TextWindow, weighted_mean

MOST_BYTES = 1 << 28
_WAY_OUT = "Split the text, or give the text step a max_length."


class Joiner:
    """Outputs for each token are put end to end, without the overlaps. One row of floats is averaged."""

    def __init__(self, infos: Iterable[TensorInfo]) -> None:
        self._infos = list(infos)
        self._outputs: list[Outputs] = []
        self._windows: list[TextWindow] = []
        self._bytes = 0

    def add(self, sample: Sample) -> None:
        assert sample.window
        if not self._infos:
            return
        kept = Outputs({info.name: sample.outputs[info.name] for info in self._infos})
        kept.lods = sample.outputs.lods
        self._outputs.append(kept)
        self._windows.append(sample.window)
        self._bytes += sum(getattr(array, "nbytes", 0) for array in kept.values())
        if self._bytes > MOST_BYTES:
            raise InputError(
                f"The model's outputs for this text have more than {MOST_BYTES:,} bytes. "
                "Pool them with a step such as embedding, split the text, or give the text step a max_length."
            )

    def joined(self) -> Outputs:
        joined = Outputs()
        joined.lods = {}
        for info in self._infos:
            joined[info.name] = array = self._one(info, [outputs[info.name] for outputs in self._outputs])
            if info.name in self._outputs[0].lods:
                joined.lods[info.name] = [[0, len(array)]]
        return joined

    def _one(self, info: TensorInfo, arrays: list[Array]) -> Array:
        if all(isinstance(array, np.ndarray) and array.ndim == arrays[0].ndim for array in arrays):
            if parts := self._owned_parts(info, arrays):
                return np.concatenate(*parts)
            if all(np.array_equal(array, arrays[0]) for array in arrays):
                return arrays[0]
            shape, *others = {array.shape for array in arrays}
            if arrays[0].dtype.kind == "f" and not others and sum(size > 1 for size in shape) <= 1:
                return weighted_mean(arrays, [window.weight for window in self._windows])
        raise InputError(
            f"The text needs {len(arrays)} windows, but the output '{info.name}' cannot be joined over them: "
            f"it is neither one row of floats nor one entry for each token. {_WAY_OUT}"
        )

    def _owned_parts(self, info: TensorInfo, arrays: list[Array]) -> tuple[list[Array], int] | None:
        """Each window's own tokens and the axis that they lie along, if the output has one such axis."""
        first = arrays[0]
        axis = next((axis for axis, size in enumerate(first.shape) if size > 1), None)
        if axis is None:
            return None
        frames = first.shape[axis] // self._windows[0].width if axis < first.ndim - 1 else 1  # for each token
        pairs = list(zip(arrays, self._windows, strict=True))
        before, after = first.shape[:axis], first.shape[axis + 1 :]
        if any(array.shape != (*before, frames * window.width, *after) for array, window in pairs):
            return None
        stated = info.shape or ()
        if len(stated) == first.ndim == axis + 1 and isinstance(stated[axis], int) and not self._windows[0].fixed:
            return None  # classes or features, as many as the tokens by chance
        return [np.compress(window.own.repeat(frames), array, axis) for array, window in pairs], axis
