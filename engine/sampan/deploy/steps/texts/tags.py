"""The step that gives each token its tag."""

import re
from collections.abc import Iterable, Iterator
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from pydantic import ConfigDict, Field

from ....errors import ConfigError, InputError
from ....graph.dtypes import Array
from ...document import SettingError
from ...items import Pair
from ..base import Binding, OfOneOutput, Pooled, Reader, Sample, blame
from ..labels import Entries, read_labels
from ..scores import one_sequence, softmax
from .words import end_with_marks, goes_on

_MARKED = re.compile(r"(?P<front>[BIESLU])-(?P<name>.+)|(?P<stem>.+)-(?P<back>[BIESLU])")
OUTSIDE = "O"


class _Tagged(NamedTuple):
    """A token, a word or an entity."""

    tag: str
    score: float | None
    start: int
    end: int


class _Tags(NamedTuple):
    """One run's tokens of one text. Arrays take a tenth of the room of tuples, which counts for a long text."""

    numbers: Array
    scores: Array | None
    spans: Array


class TagsStep(OfOneOutput):
    """Gives each token's tag, from the tags' numbers or from their logits."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    labels: Entries | None = Field(None, description="A list or a file; default: the numbers of the tags")
    group: bool = Field(False, description="Joins tokens into words or entities by marks such as B-PER or PER-I")

    def bind(self, model: Binding) -> Reader:
        if not model.tokenizers:
            raise SettingError("", "tags needs the text or the characters step before its model.")
        if self.group and self.labels is None:
            raise SettingError("group", "group needs labels.")
        output = self.output_of(model)
        with blame("labels"):
            labels = None if self.labels is None else read_labels(self.labels)

        def of_window(sample: Sample) -> list[_Tags]:
            if not isinstance(sample.item, str | Pair):
                raise InputError("tags needs text, not arrays.")
            return _by_text(sample, *_best(output(sample), labels))

        def of_text(sample: Sample, windows: list[list[_Tags]]) -> list[dict[str, Any]]:
            texts = sample.item._asdict() if isinstance(sample.item, Pair) else {"": sample.item}
            records = []
            for position, (name, text) in enumerate(texts.items()):
                found = _tokens([window[position] for window in windows], labels)
                if self.group:
                    found = _entities(_words(found, text) if model.has_subwords else found)
                records += [_record(tagged, text, name) for tagged in found]
            return records

        return Pooled(of_window, of_text)


def _best(array: Array, labels: tuple[str, ...] | None) -> tuple[Array, Array | None]:
    """Each token's tag, and its probability if the model gives logits."""
    if array.dtype.kind in "iu":
        if labels is not None and (unnamed := array[(array < 0) | (array >= len(labels))]).size:
            raise ConfigError(f"tags has {len(labels)} labels, but the model gives the tag {unnamed[0]}.")
        return array.ravel(), None
    rows = softmax(one_sequence(array, "tags"))
    if labels is not None and len(labels) != rows.shape[1]:
        raise ConfigError(f"tags has {len(labels)} labels, but the model gives {rows.shape[1]} scores.")
    return rows.argmax(1), rows.max(1)


def _by_text(sample: Sample, numbers: Array, scores: Array | None) -> list[_Tags]:
    """For the first and the second text. Padding, special tokens and another window's tokens are left out."""
    if len(numbers) < len(sample.spans):
        raise ConfigError(f"tags needs a tag for each of {len(sample.spans)} tokens, but gets {len(numbers)}.")
    spans = np.array(sample.spans, np.int64).reshape(-1, 2)
    kept = np.flatnonzero((spans[:, 0] < spans[:, 1]) & (sample.window.own if sample.window else True))
    texts = np.split(kept, [np.searchsorted(kept, sample.second) if isinstance(sample.item, Pair) else len(kept)])
    return [_Tags(numbers[text], None if scores is None else scores[text], spans[text]) for text in texts]


def _tokens(windows: list[_Tags], labels: tuple[str, ...] | None) -> Iterator[_Tagged]:
    for tags in windows:
        scores = [None] * len(tags.numbers) if tags.scores is None else tags.scores.tolist()
        for number, score, (start, end) in zip(tags.numbers.tolist(), scores, tags.spans.tolist(), strict=True):
            yield _Tagged(labels[number] if labels else str(number), score, start, end)


def _words(tokens: Iterable[_Tagged], text: str) -> Iterator[_Tagged]:
    """A word has the tag of its first token, which is the one that models are trained on.

    Several tokens can be the first: the bytes of a character, or SentencePiece's mark for a space with the token
    after it. Of those, the first that names an entity counts.
    """
    word = space = None
    for token in tokens:
        piece = text[token.start : token.end]
        if piece.isspace():
            space = token if piece == " " and token.tag != OUTSIDE else None
            continue
        start, end = token.end - len(piece.lstrip()), end_with_marks(text, token.start + len(piece.rstrip()))
        if word and goes_on(text, word.end, start):
            leader = token if start == word.start and word.tag == OUTSIDE else word
            word = _Tagged(leader.tag, leader.score, word.start, max(end, word.end))
        else:
            yield from [word] if word else []
            leader = space if space and space.end == start else token
            word = _Tagged(leader.tag, leader.score, start, end)
    yield from [word] if word else []


def _entities(words: Iterable[_Tagged]) -> Iterator[_Tagged]:
    """B begins a group, E and L end one, S and U stand alone, and O is outside all."""
    members: list[_Tagged] = []
    growing = None
    for word in words:
        match = _MARKED.fullmatch(word.tag)
        mark, name = (match["front"] or match["back"], match["name"] or match["stem"]) if match else ("I", word.tag)
        if members and (name != growing or mark in "BSU"):
            yield _merged(members)
            members = []
        if name != OUTSIDE:
            members.append(word._replace(tag=name))
        growing = name if mark in "BI" else None
    if members:
        yield _merged(members)


def _merged(members: list[_Tagged]) -> _Tagged:
    scores = [member.score for member in members if member.score is not None]
    return members[0]._replace(score=fmean(scores) if scores else None, end=members[-1].end)


def _record(tagged: _Tagged, text: str, name: str) -> dict[str, Any]:
    record = {"text": text[tagged.start : tagged.end], **tagged._asdict(), "in": name or None}
    return {key: value for key, value in record.items() if value is not None}
