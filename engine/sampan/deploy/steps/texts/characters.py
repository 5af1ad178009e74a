"""The step that turns text into one sequence of a LoD batch."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from pydantic import ConfigDict, Field

from ....errors import ConfigError, InputError
from ...document import SettingError
from ...items import Kind, Pair
from ...sources import Address, read_text
from ..base import Binding, Feeder, Preprocess, Sample, TextWindow, blame, one_by_one
from ..labels import Entries, read_vocabulary, trimmed
from .tokens import Stretch, Token, stretches

WINDOW = 1 << 14  # characters in one run


class CharactersStep(Preprocess):
    """Looks each character up in a vocabulary, and gives the numbers as one LoD sequence."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    vocabulary: Entries = Field(description="A list or a file")
    unknown: str | None = Field(None, description="The entry for any other character; default: such text is refused")
    replace: Address | None = Field(None, description="A file of lines with a character, a tab and its stand-in")
    input: str | None = Field(None, description="The model's input; needed only if it has several")

    @property
    def takes(self) -> Kind:
        return "text"

    def bind(self, model: Binding) -> Feeder:
        info, model.tokenizers = model.claim(self.input), model.tokenizers + 1
        shape = (-1,) if info.shape and len(info.shape) == 1 else (-1, 1)
        with blame("vocabulary"):
            known = {entry: number for number, entry in read_vocabulary(self.vocabulary)}
        if self.unknown is not None and self.unknown not in known:
            raise SettingError("unknown", f"unknown: the vocabulary has no entry {self.unknown!r}.")
        unknown = None if self.unknown is None else known[self.unknown]
        with blame("replace"):
            stand_ins = _read_pairs(self.replace) if self.replace else {}

        def tokens(text: str) -> Iterator[Token]:
            for start, character in enumerate(text):
                if (number := known.get(stand_ins.get(character, character), unknown)) is None:
                    raise InputError(
                        f"The vocabulary has no character {character!r}, and the step has no `unknown` entry."
                    )
                yield number, (start, start + 1)

        def fill(sample: Sample, stretch: Stretch) -> Sample:
            numbers, count = [number for number, _ in stretch.tokens], len(stretch.tokens)
            sample.add_feed(info.name, (np.array(numbers, np.int64).reshape(shape), [[0, count]]))
            window = None
            if not (stretch.first and stretch.last):
                window = TextWindow(np.isin(range(count), stretch.own), len(stretch.own), count, fixed=False)
            sample.set_tokens([span for _, span in stretch.tokens], {}, window)
            return sample

        def windows(text: str, sample: Sample) -> Iterator[Sample]:
            for stretch in stretches(tokens(text), WINDOW):
                yield fill(Sample(text, dict(sample.feeds), dict(sample.lods)), stretch)

        def feed(sample: Sample) -> None:
            if isinstance(sample.item, Pair):
                raise InputError("The characters step reads one text, so the item cannot have a text_pair.")
            fill(sample, next(stretches(tokens(sample.item), WINDOW)))
            sample.windows = partial(windows, sample.item)

        return one_by_one(feed)


def _read_pairs(address: str) -> dict[str, str]:
    pairs = {}
    for position, line in enumerate(read_text(address).split("\n"), 1):
        character, _, stand_in = line.partition("\t")
        if character and stand_in:
            pairs[character] = trimmed(stand_in)
        elif line.strip():
            raise ConfigError(f"{address}:{position}: {line!r:.40} is not a character, a tab and its stand-in.")
    if not pairs:
        raise ConfigError(f"'{address}' is empty.")
    return pairs
