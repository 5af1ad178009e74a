"""One text's way through a decoder."""

from collections.abc import Sequence

import numpy as np

from ..errors import InputError
from ..graph.dtypes import Array
from ..graph.graph import TensorInfo
from ..predictor import Outputs, Predictor
from ..state.pairs import StatePairs
from ..stream import Stream
from .decoder import Decoder


class Reader:
    def __init__(self, predictor: Predictor, decoder: Decoder, feeds: dict[str, Array]) -> None:
        self._predictor, self._decoder, self._feeds = predictor, decoder, feeds
        self._stream = Stream(predictor, decoder.step)
        self._text: list[int] = []
        self._first_state: dict[str, Array] = {}

    def read(self, tokens: list[int]) -> Array:
        """Adds tokens to the text, and returns the logits of the one that comes next."""
        decoder, start = self._decoder, len(self._text)
        decoder.check_length(start + len(tokens))
        self._text += tokens
        try:
            outputs = self._read_next(tokens, start) if start else self._read_prompt(tokens)
        except InputError as cause:
            if not start:
                raise
            message = f"The model has read {start} tokens but fails at the next, so its context is probably full."
            raise InputError(f"{message}\n{cause}") from cause
        [logits] = outputs.values()
        rows = logits.reshape(-1, logits.shape[-1])
        row: Array = rows[min(len(self._text), len(rows)) - 1 if decoder.padded else -1]
        return row

    def _read_prompt(self, tokens: list[int]) -> Outputs:
        decoder = self._decoder
        outputs = self._take_first_branch(decoder.first, tokens) if decoder.first else None
        if decoder.setup:
            self._feeds |= Stream(self._predictor, decoder.setup).run(self._feeds)
        if outputs is not None:
            return outputs
        # Pieces of equal length, so that no short one reads all the weights for a few tokens.
        count = -(-len(tokens) // decoder.piece) if decoder.piece and decoder.layout.pairs else 1
        for piece in range(count):
            start, end = len(tokens) * piece // count, len(tokens) * (piece + 1) // count
            outputs = self._stream.run(self._feeds_for(tokens[start:end], start))
        assert outputs is not None
        return outputs

    def _take_first_branch(self, first: StatePairs, tokens: list[int]) -> Outputs:
        layout, feeds = self._decoder.layout, self._feeds_for(tokens, 0)
        feeds |= {info.name: _no_past(info) for info in first.other_inputs if info.name not in feeds}
        outputs = Stream(self._predictor, first).run(feeds)
        self._first_state = {name: outputs.pop(output) for output, name in layout.pairs.items()}
        self._feeds |= {name: outputs.pop(output) for output, name in layout.cross_pairs.items()}
        return outputs

    def _read_next(self, tokens: list[int], start: int) -> Outputs:
        if not self._decoder.layout.pairs:
            return self._stream.run(self._feeds_for(self._text, 0))
        feeds = self._feeds_for(tokens, start)
        if self._first_state:
            feeds, self._first_state = feeds | self._first_state, {}
        return self._stream.run(feeds)

    def _feeds_for(self, tokens: Sequence[int], start: int) -> dict[str, Array]:
        feeds = self._feeds.copy()
        for name, make in self._decoder.token_inputs.items():
            feeds[name] = make(tokens, start)
        return feeds


def _no_past(info: TensorInfo) -> Array:
    shape = [size if isinstance(size, int) else int(axis == 0) for axis, size in enumerate(info.shape or (0,))]
    return np.zeros(shape, info.dtype)
