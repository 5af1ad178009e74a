"""A stream: runs of one model in which some outputs feed inputs of the next run."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .errors import InputError, SampanError
from .feeds import FeedChecker, fits
from .graph.dtypes import Array, copied
from .state.pairs import StatePairs

if TYPE_CHECKING:
    from .predictor import Feeds, Lods, Outputs, Predictor


class Stream:
    """Made by `Predictor.stream`. Any thread may run it, but only one at a time."""

    def __init__(self, predictor: Predictor, pairs: StatePairs) -> None:
        self._predictor, self._pairs = predictor, pairs
        self._checker = FeedChecker(pairs.other_inputs, [*predictor._model.unused_inputs, *pairs.inputs])
        self._state: dict[str, Array] = {}
        self._turn = threading.Lock()

    @property
    def state(self) -> dict[str, Array]:
        """A copy of what the next run gets, by input name. It is empty until the first run."""
        return {name: copied(value) for name, value in self._state.items()}

    def reset(self) -> None:
        """The next run starts as the first one did."""
        self._state = {}

    def clone(self) -> Stream:
        """Another stream that goes on from this one's state, on its own."""
        other = Stream(self._predictor, self._pairs)
        other._state = self._state
        return other

    def run(self, feeds: Feeds, lods: Lods | None = None, *, timeout: float | None = None) -> Outputs:
        """Returns the outputs that are not state. A state input among the feeds takes the state's place.

        If the run fails, the state stays as it was.
        """
        if self._turn.locked():
            raise SampanError("This stream is running already. Give each thread its own, or let them take turns.")
        with self._turn:
            arrays, sources = self._checker.arrays(feeds), self._pairs.sources
            given: dict[str, Any] = {name: feeds[name] for name in sources if name in feeds}
            arrays |= FeedChecker([self._pairs.inputs[name] for name in given], ()).arrays(given)
            state = self._state or {n: self._pairs.first_value(n, arrays) for n in sources if n not in given}
            outputs = self._predictor.run(state | arrays, lods, timeout=timeout)
            state = {name: outputs.pop(output) for name, output in sources.items()}
            self._check_fit(state)
            self._state = state
            return outputs

    def _check_fit(self, state: Mapping[str, Any]) -> None:
        for name, value in state.items():
            info = self._pairs.inputs[name]
            if isinstance(value, np.ndarray) and info.shape is not None and not fits(value.shape, info.shape):
                raise InputError(
                    f"The output {self._pairs.sources[name]!r} has the shape {list(value.shape)}, so it cannot feed "
                    f"the input {name!r}, which must be {info.describe()}."
                )
