"""Lays out a text or a pair as a model reads it: between special tokens, and either cut or in windows."""

from collections.abc import Iterator
from copy import copy
from itertools import chain, islice
from typing import Any, NamedTuple, Self

from ....errors import InputError
from ...items import Pair
from .tokens import Stretch, Token, one_end, stretches, tokenize

MOST_SHORTER_WINDOWS = 16  # of a pair's shorter text, since each is read with every window of the longer
_STAND_INS = ((1 << 32) - 1, (1 << 32) - 2)  # no vocabulary has these numbers


class TokenRow(NamedTuple):
    """One run's tokens, without padding."""

    ids: list[int]
    types: list[int]
    spans: list[tuple[int, int]]
    own: list[bool]  # over all rows of an item, each token is owned once, and in order
    second: int  # where the second text's tokens begin
    weight: int  # how much of the item the row stands for
    whole: bool  # whether it is the item's only row


class _Template(NamedTuple):
    """What a tokenizer puts before, between and after the texts, as numbers and types."""

    specials: list[list[tuple[int, int]]]
    types: list[int]  # of each text

    def room(self, length: int) -> int:
        return length - sum(map(len, self.specials))


def _template(tokenizer: Any, texts: int) -> _Template | None:
    """Has the tokenizer frame one stand-in for each text. None if it leaves one out or moves it."""
    encodings = [tokenizer.encode("", add_special_tokens=False) for _ in range(texts)]
    for position, encoding in enumerate(encodings):
        encoding.truncate(0)
        encoding.pad(1, pad_id=_STAND_INS[position], pad_type_id=position)
    framed = tokenizer.post_process(*encodings)
    if tuple(number for number in framed.ids if number in _STAND_INS) != _STAND_INS[:texts]:
        return None
    template = _Template([[]], [])
    for number, kind in zip(framed.ids, framed.type_ids, strict=True):
        if number in _STAND_INS:
            template.types.append(kind)
            template.specials.append([])
        else:
            template.specials[-1].append((number, kind))
    return template


class Framer:
    """Takes over a tokenizer's truncation and padding. The prefix is in every row, like a special token."""

    def __init__(self, tokenizer: Any, prefix: str) -> None:
        self._tokenizer, self._prefix = tokenizer, prefix
        truncation = tokenizer.truncation or {}
        self.usual_length: int | None = truncation.get("max_length")
        self._side, self._strategy = truncation.get("direction", "right"), truncation.get("strategy")
        self.pad_id: int = (tokenizer.padding or {}).get("pad_id", 0)
        tokenizer.no_truncation()
        tokenizer.no_padding()
        self._templates = {texts: _template(tokenizer, texts) for texts in (1, 2)}

    def with_prefix(self, prefix: str | None) -> Self:
        if prefix is None:
            return self
        other = copy(self)
        other._prefix = prefix
        return other

    @property
    def least_length(self) -> int:
        """That of a row with one token of text."""
        template, _ = self._opened("")
        return 1 - template.room(0)

    def cut(self, item: str | Pair, length: int) -> tuple[TokenRow, int]:
        """One row of at most `length` tokens, and the number of tokens that it lacks."""
        template, texts = self._opened(item)
        room = self._room(template, length)
        ends, counts = zip(*(one_end(tokens, room, self._side) for tokens in texts), strict=True)
        sizes = self._shares(counts[0], counts[1], room) if len(texts) == 2 else [len(ends[0])]
        kept = [
            end[len(end) - size :] if self._side == "left" else end[:size]
            for end, size in zip(ends, sizes, strict=True)
        ]
        return _row(template, list(map(Stretch.whole, kept))), sum(counts) - sum(sizes)

    def _shares(self, first: int, second: int, room: int) -> list[int]:
        """The tokens that each of two texts keeps. The longer gives way, unless the tokenizer names one that can."""
        if self._strategy == "only_first" and second < room:
            return [min(first, room - second), second]
        if self._strategy == "only_second" and first < room:
            return [first, min(second, room - first)]
        shorter = min(first, second, room // 2)
        longer = min(max(first, second), room - shorter)
        return [longer, shorter] if first > second else [shorter, longer]

    def windows(self, item: str | Pair, length: int) -> Iterator[TokenRow]:
        """Rows of at most `length` tokens that cover the item. The text is tokenised as they are asked for."""
        template, texts = self._opened(item)
        room = self._room(template, length)
        if len(texts) == 1:
            return (_row(template, [stretch]) for stretch in stretches(texts[0], room))
        return (_row(template, pair) for pair in _paired(texts, room))

    def _room(self, template: _Template, length: int) -> int:
        if (room := template.room(length)) < len(template.types):
            raise InputError(f"The special tokens and the prefix leave no room for the text in {length} tokens.")
        return room

    def _opened(self, item: str | Pair) -> tuple[_Template, list[Iterator[Token]]]:
        first, *others = item if isinstance(item, Pair) else [item]
        if not (template := self._templates[1 + len(others)]):
            raise InputError(f"The tokenizer's template has no place for {'text_pair' if others else 'the text'}.")
        tokens = tokenize(self._tokenizer, self._prefix + first)
        if self._prefix:
            leading, tokens = _split_prefix(tokens, len(self._prefix))
            front, *rest = template.specials
            template = template._replace(specials=[front + [(number, template.types[0]) for number in leading], *rest])
        return template, [tokens, *(tokenize(self._tokenizer, text) for text in others)]


def _split_prefix(tokens: Iterator[Token], size: int) -> tuple[list[int], Iterator[Token]]:
    """A prefix is tokenised with its text, since its last space may belong to the text's first token."""
    leading: list[int] = []
    shifted = ((number, (max(start - size, 0), max(end - size, 0))) for number, (start, end) in tokens)
    for number, span in shifted:
        if span[1]:
            return leading, chain([(number, span)], shifted)
        leading.append(number)
    return leading, shifted


def _paired(texts: list[Iterator[Token]], room: int) -> Iterator[list[Stretch]]:
    """The shorter text is whole in each row, if that leaves a quarter for the longer. Else both are in stretches."""
    heads = [list(islice(tokens, room * MOST_SHORTER_WINDOWS // 2)) for tokens in texts]
    short = int(len(heads[1]) < len(heads[0]))
    fits = sum(map(len, heads)) <= room or len(heads[short]) <= room * 3 // 4
    size = len(heads[short]) if fits else room // 2
    parts = list(islice(stretches(chain(heads[short], texts[short]), size), MOST_SHORTER_WINDOWS + 1))
    if len(parts) > MOST_SHORTER_WINDOWS:
        raise InputError(
            f"Both texts of the pair are long, and the shorter may fill {MOST_SHORTER_WINDOWS} windows at most. "
            "Split it, or give the text step a max_length."
        )
    for stretch in stretches(chain(heads[1 - short], texts[1 - short]), room - size):
        for part in parts:
            yield [stretch, part] if short else [part, stretch]


def _row(template: _Template, parts: list[Stretch]) -> TokenRow:
    ids: list[int] = []
    types: list[int] = []
    spans: list[tuple[int, int]] = []
    own: list[bool] = []
    starts, weight = [], 1
    for position, specials in enumerate(template.specials):
        # A token is owned by the first row in which all that comes before it has been.
        reached = all(part.last for part in parts[:position])
        ids += [number for number, _ in specials]
        types += [kind for _, kind in specials]
        spans += [(0, 0)] * len(specials)
        own += [reached and all(part.first for part in parts[position:])] * len(specials)
        starts.append(len(ids))
        for part in parts[position : position + 1]:
            counts = reached and all(later.first for later in parts[position + 1 :])
            ids += [number for number, _ in part.tokens]
            types += [template.types[position]] * len(part.tokens)
            spans += [span for _, span in part.tokens]
            own += [counts and index in part.own for index in range(len(part.tokens))]
            weight *= max(len(part.own), 1)
    return TokenRow(ids, types, spans, own, starts[1], weight, all(part.first and part.last for part in parts))
