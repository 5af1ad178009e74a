"""The step that turns text into token numbers."""

from typing import Any

import numpy as np
from pydantic import Field

from ...errors import ConfigError, InputError
from ...extras import import_extra
from ..document import SettingError
from ..items import Kind, Pair
from ..sources import Address, read_text
from .base import Binding, Feeder, Preprocess, Sample, blame, one_by_one

PACKAGE = "'tokenizers<1'"  # 1.0 has another interface, without the tokens' offsets
USUAL_NAMES = {"input": "input_ids", "mask": "attention_mask", "types": "token_type_ids", "positions": "position_ids"}


class TextStep(Preprocess):
    """Tokenises text with a Hugging Face tokenizer."""

    tokenizer: Address = Field(description="A tokenizer.json")
    max_length: int | None = Field(None, gt=0, le=1 << 20, description="Tokens kept; default: the tokenizer's limit")
    prefix: str = Field("", description="Put in front of each text, such as 'query: '")
    input: str | None = Field(None, description="The input for the token numbers; default: input_ids, or the only one")
    mask: str | None = Field(None, description="The input for the attention mask; default: attention_mask, if any")
    types: str | None = Field(None, description="The input for the token types; default: token_type_ids, if any")
    positions: str | None = Field(None, description="The input for the positions; default: position_ids, if any")

    @property
    def takes(self) -> Kind:
        return "text"

    def bind(self, model: Binding) -> Feeder:
        names = {key: getattr(self, key) or (name if name in model.free else None) for key, name in USUAL_NAMES.items()}
        inputs = {key: model.claim(name, key) for key, name in reversed(names.items()) if name or key == "input"}
        if inputs["input"].dtype.kind not in "iu":
            raise SettingError("input", f"text gives integers, but the model's input is {inputs['input'].describe()}.")
        declared = inputs["input"].shape
        fixed = declared[-1] if declared and isinstance(declared[-1], int) else None
        tokenizer, pad_id = self._tokenizer(fixed)
        paddable = "mask" in inputs and not fixed
        fillers = {info.name: pad_id if key == "input" else 0 for key, info in inputs.items()} if paddable else {}
        skipped, model.has_tokens = len(self.prefix), True

        def feed(sample: Sample) -> None:
            try:
                first, second = sample.item if isinstance(sample.item, Pair) else (sample.item, None)
                tokens = tokenizer.encode(self.prefix + first, second)
            except Exception as error:  # such as a word that it does not know, if it has no token for those
                raise InputError(f"The tokenizer refuses the text: {error}.") from None
            if not len(tokens):
                raise InputError("The text has no tokens.")
            sample.set_tokens([(max(a - skipped, 0), max(b - skipped, 0)) for a, b in tokens.offsets], fillers)
            if fixed:
                tokens.pad(fixed, pad_id=pad_id)
            rows = {"input": tokens.ids, "mask": tokens.attention_mask, "types": tokens.type_ids}
            for key, info in inputs.items():
                sample.feeds[info.name] = np.array([rows.get(key, range(len(tokens)))], info.dtype)

        return one_by_one(feed)

    def _tokenizer(self, fixed: int | None) -> tuple[Any, int]:
        """The tokenizer without its padding, and the number that it pads with."""
        tokenizers = import_extra("tokenizers", PACKAGE, "The text step")
        if not tokenizers.__version__.startswith("0."):
            raise ConfigError(f"The text step cannot use tokenizers {tokenizers.__version__}: pip install {PACKAGE}")
        with blame("tokenizer"):
            text = read_text(self.tokenizer)
        try:
            tokenizer = tokenizers.Tokenizer.from_str(text)
        except Exception as error:  # it raises plain Exceptions
            raise SettingError("tokenizer", f"tokenizer: '{self.tokenizer}' is no tokenizer.json: {error}.") from None
        if limit := self.max_length or fixed:
            least = tokenizer.num_special_tokens_to_add(False) + 1
            if limit < least or (fixed and limit > fixed):
                most = f" and, for this model, at most {fixed}" if fixed else ""
                raise SettingError("max_length", f"max_length: must be at least {least}{most}.")
            tokenizer.enable_truncation(limit)
        pad_id = (tokenizer.padding or {}).get("pad_id", 0)
        tokenizer.no_padding()
        return tokenizer, pad_id
