"""The step that turns text into token numbers."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import partial
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from ....errors import ConfigError, InputError
from ....extras import import_extra
from ....graph.graph import TensorInfo
from ....predictor import Predictor
from ...document import SettingError
from ...items import Kind, Pair
from ...sources import Address, read_text
from ..base import Binding, Feeder, Preprocess, Sample, TextWindow, blame, one_by_one
from .framing import Framer, TokenRow

PACKAGE = "'tokenizers<1'"  # 1.0 has another interface, without the tokens' offsets
USUAL_NAMES = {"input": "input_ids", "mask": "attention_mask", "types": "token_type_ids", "positions": "position_ids"}
DEFAULT_WINDOW = 2048  # where nothing else limits it; attention's cost grows with its square
MOST_TOKENS = 1 << 20


class TextStep(Preprocess):
    """Tokenises text with a Hugging Face tokenizer. A long text is read in overlapping windows."""

    tokenizer: Address = Field(description="A tokenizer.json")
    max_length: int | None = Field(None, gt=0, le=MOST_TOKENS, description="Further tokens are cut; default: none are")
    window: int | None = Field(None, gt=0, le=MOST_TOKENS, description="Tokens in a run; default: the model's limit")
    prefix: str = Field("", description="Put in front of each text, such as 'query: '")
    input: str | None = Field(None, description="The input for the token numbers; default: input_ids, or the only one")
    mask: str | None = Field(None, description="The input for the attention mask; default: attention_mask, if any")
    types: str | None = Field(None, description="The input for the token types; default: token_type_ids, if any")
    positions: str | None = Field(None, description="The input for the positions; default: position_ids, if any")

    @property
    def takes(self) -> Kind:
        return "text"

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if self.max_length and self.window:
            raise ValueError("max_length cuts a long text and window reads all of it, so they do not go together")
        return self

    def bind(self, model: Binding) -> Feeder:
        names = {key: getattr(self, key) or (name if name in model.free else None) for key, name in USUAL_NAMES.items()}
        inputs = {key: model.claim(name, key) for key, name in reversed(names.items()) if name or key == "input"}
        if inputs["input"].dtype.kind not in "iu":
            raise SettingError("input", f"text gives integers, but the model's input is {inputs['input'].describe()}.")
        declared = inputs["input"].shape
        fixed = declared[-1] if declared and isinstance(declared[-1], int) else None
        framer = Framer(read_tokenizer(self.tokenizer), self.prefix)
        length = self.max_length or self.window or fixed or framer.usual_length or DEFAULT_WINDOW
        if length < framer.least_length or (fixed and length > fixed):
            key = "max_length" if self.max_length else "window"
            most = f" and, for this model, at most {fixed}" if fixed else ""
            raise SettingError(key, f"{key}: must be at least {framer.least_length}{most}.")
        feeder = _TextFeeder(framer, inputs, fixed, length, cuts=bool(self.max_length))
        model.tokenizers, model.has_subwords = model.tokenizers + 1, True
        if not fixed:
            model.shortens = partial(feeder.shorten, model.predictor)
        return one_by_one(feeder.feed)


def read_tokenizer(address: str) -> Any:
    tokenizers = import_extra("tokenizers", PACKAGE, "The text step")
    if not tokenizers.__version__.startswith("0."):
        raise ConfigError(f"The text step cannot use tokenizers {tokenizers.__version__}: pip install {PACKAGE}")
    with blame("tokenizer"):
        text = read_text(address)
    try:
        return tokenizers.Tokenizer.from_str(text)
    except Exception as error:  # it raises plain Exceptions
        raise SettingError("tokenizer", f"tokenizer: '{address}' is no tokenizer.json: {error}.") from None


class _TextFeeder:
    def __init__(
        self, framer: Framer, inputs: dict[str, TensorInfo], fixed: int | None, length: int, cuts: bool
    ) -> None:
        self._framer, self._inputs, self._fixed, self._length, self._cuts = framer, inputs, fixed, length, cuts
        self._padding = {key: framer.pad_id if key == "input" else 0 for key in inputs}
        paddable = "mask" in inputs and not fixed
        self._fillers = {info.name: self._padding[key] for key, info in inputs.items()} if paddable else {}

    def feed(self, sample: Sample) -> None:
        framer = self._framer.with_prefix(sample.prefix)
        if self._cuts:
            row, lost = framer.cut(sample.item, self._length)
            sample.truncated = max(lost, sample.truncated or 0)
        else:
            row = next(framer.windows(sample.item, self._length))
            sample.windows = partial(self._windows, sample.item)
        if not row.ids:
            raise InputError("The text has no tokens.")
        self._fill(sample, row)

    def _windows(self, item: str | Pair, text: Sample) -> Iterator[Sample]:
        for row in self._framer.with_prefix(text.prefix).windows(item, self._length):
            window = Sample(item, dict(text.feeds), text.lods)
            self._fill(window, row)
            yield window

    def _fill(self, sample: Sample, row: TokenRow) -> None:
        width = self._fixed or len(row.ids)
        window = None if row.whole else TextWindow(np.array(row.own), row.weight, width, bool(self._fixed))
        sample.set_tokens(row.spans, self._fillers, None if row.whole else window)
        sample.second = row.second
        sample.feeds |= self._feeds(row.ids, row.types, width)

    def _feeds(self, ids: list[int], types: list[int], width: int) -> dict[str, Any]:
        rows = {"input": ids, "mask": [1] * len(ids), "types": types, "positions": list(range(width))}
        return {
            info.name: np.array([rows[key] + [self._padding[key]] * (width - len(rows[key]))], info.dtype)
            for key, info in self._inputs.items()
        }

    def shorten(self, predictor: Predictor, refused: Sample, timeout: float | None) -> bool:
        """Whether the model has refused a sample for its length. Windows are then as long as the model can take.

        No file states that length, and a table of positions has many forms and offsets. So the model is asked.
        """
        token, length = int(refused.feeds[self._inputs["input"].name][0, 0]), len(refused.spans)

        def refuses(count: int) -> bool:
            try:
                feeds = refused.feeds | self._feeds([token] * count, [0] * count, count)
                predictor.run(feeds, refused.lods, timeout=timeout)
            except InputError:
                return True
            return False

        if length > self._length:  # found out since the sample was made
            return True
        if not refuses(length):
            return False
        most = bisect_left(range(1, length), True, key=refuses)
        if most < self._framer.least_length or not refuses(2 * most):  # it has some other demand
            return False
        if self._cuts:
            raise ConfigError(f"The model takes at most {most} tokens. Lower the text step's max_length, or remove it.")
        self._length = most
        return True
