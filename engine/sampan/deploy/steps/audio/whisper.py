"""The step that writes down speech with Whisper's decoder."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from ....errors import suggestion
from ....generation.decoder import Decoder
from ....generation.reader import Reader as DecoderReader
from ....graph.dtypes import Array
from ....predictor import Outputs, Predictor
from ...document import SettingError
from ...fields import AnyCase
from ...recordings import Playback
from ...sources import Address
from ..base import Binding, Hearing, Postprocess, Reader, Sample, blame
from ..texts.tokenizer import read_tokenizer

TICK_SECONDS = 0.02  # between two time tokens
LATEST_FIRST_TICK = 50
SHORTEST_REST = 1.0  # seconds; the model makes up words for less
MOST_TOKENS = 448  # with the prompt; the size of every Whisper's table of positions


class TranscribeStep(Postprocess):
    """Gives the text of a recording, and its segments with their times. The model is Whisper's encoder."""

    decoder: Address = Field(description="Its merged decoder, or one without a cache")
    tokenizer: Address = Field(description="A tokenizer.json")
    language: Annotated[str, AnyCase] | None = Field(None, description="Such as en; default: heard at the start")
    task: Annotated[Literal["transcribe", "translate"], AnyCase] = "transcribe"
    multilingual: bool = Field(True, description="False for a model whose name ends in .en")
    times: bool = Field(False, description="Also cuts a recording that fits one window into segments")
    suppress: tuple[Annotated[int, Field(ge=0)], ...] = Field((), description="Tokens that are never written")

    def bind(self, model: Binding) -> Reader:
        if not model.hearing:
            raise SettingError("", "transcribe needs the audio step before its model.")
        if not self.multilingual and (self.language not in (None, "en") or self.task != "transcribe"):
            raise SettingError("multilingual", "a model that is not multilingual only transcribes English.")
        with blame("decoder"):
            decoder = model.load_companion(self.decoder)
        model.runs_itself = True
        return _Scribe(self, model, model.hearing, decoder, read_tokenizer(self.tokenizer)).transcribe


class _Segment(NamedTuple):
    start: float
    end: float
    tokens: list[int]


class _Scribe:
    def __init__(self, step: TranscribeStep, model: Binding, hearing: Hearing, decoder: Predictor, tokenizer: Any):
        self._step, self._model, self._hearing, self._decoder, self._tokenizer = (
            step,
            model,
            hearing,
            decoder,
            tokenizer,
        )
        self._marks = {token.content[2:-2]: number for number, token in tokenizer.get_added_tokens_decoder().items()}
        if not {"startoftranscript", "endoftext", "notimestamps", step.task} <= self._marks.keys():
            raise SettingError("tokenizer", "tokenizer: it is not Whisper's.")
        self._end, self._first_tick = self._marks["endoftext"], self._marks["notimestamps"] + 1
        self._languages: list[str] = [name for name in self._marks if re.fullmatch("[a-z]{2,3}", name)]
        if step.language and step.language not in self._languages:
            raise SettingError(
                "language", f"there is no language '{step.language}'. {suggestion(step.language, self._languages)}"
            )
        self._never = [token for token in step.suppress if token < self._first_tick]
        self._never_first = [self._end, *tokenizer.encode(" ", add_special_tokens=False).ids]

    def transcribe(self, sample: Sample) -> dict[str, Any]:
        playback, language, segments = sample.item.at_rate(self._hearing.rate), self._step.language, []
        timed = self._step.times or len(playback.ahead(self._hearing.most + 1)) > self._hearing.most
        for samples in self._model.in_time(iter(lambda: playback.ahead(self._hearing.most).tobytes(), b"")):
            window = np.frombuffer(samples, np.float32)
            encoded = self._model.predictor.run(self._hearing.feeds(window))
            language = language or self._heard_language(encoded)
            found = list(self._segments(self._tokens(encoded, language, timed), playback, len(window)))
            segments += found
            if sample.on_text:
                sample.on_text("".join(self._tokenizer.decode(segment.tokens) for segment in found))
        return {
            "text": self._tokenizer.decode([token for segment in segments for token in segment.tokens]).strip(),
            "language": language,
            "segments": [
                {"text": self._tokenizer.decode(tokens).strip(), "start": round(start, 2), "end": round(end, 2)}
                for start, end, tokens in segments
            ],
        }

    def _reader(self, encoded: Outputs) -> DecoderReader:
        decoder = Decoder.of(self._decoder._model)
        return DecoderReader(self._decoder, decoder, decoder.layout.checked_feeds(encoded))

    def _heard_language(self, encoded: Outputs) -> str:
        if not self._step.multilingual:
            return "en"
        logits = self._reader(encoded).read([self._marks["startoftranscript"]])
        return max(self._languages, key=lambda name: logits[self._marks[name]])

    def _tokens(self, encoded: Outputs, language: str, timed: bool) -> list[int]:
        names = ["startoftranscript", *[language, self._step.task] * self._step.multilingual]
        prompt = [self._marks[name] for name in names + ["notimestamps"] * (not timed)]
        reader, tokens = self._reader(encoded), list[int]()
        while len(prompt) + len(tokens) < MOST_TOKENS:
            logits = reader.read(tokens[-1:] or prompt).astype(np.float64)
            logits[self._never + self._never_first * (not tokens)] = -np.inf
            logits[self._end + 1 : self._first_tick if timed else None] = -np.inf
            if timed:
                self._keep_times_in_order(logits, tokens)
            if (token := int(logits.argmax())) == self._end:
                break
            tokens.append(token)
        return tokens

    def _keep_times_in_order(self, logits: Array, tokens: list[int]) -> None:
        """A time opens each segment and another closes it."""
        first = self._first_tick
        ticks = [token for token in tokens if token >= first]
        is_open, after_tick = len(ticks) % 2 == 1, not tokens or tokens[-1] >= first
        if not tokens:
            logits[first + LATEST_FIRST_TICK + 1 :] = logits[:first] = -np.inf
        elif after_tick:
            logits[slice(first, None) if is_open else slice(self._end)] = -np.inf
        if ticks:
            logits[first : ticks[-1] + is_open] = -np.inf
        if np.logaddexp.reduce(logits[first:]) > logits[:first].max():  # all times share one probability
            logits[:first] = -np.inf

    def _segments(self, tokens: list[int], playback: Playback, count: int) -> Iterator[_Segment]:
        """Moves the playback on. A segment that the window's end has cut off is heard again in the next."""
        rate, is_last = self._hearing.rate, len(playback.ahead(count + 1)) <= count
        offset, length, start, closed = playback.position / rate, count / rate, 0.0, 0.0
        words: list[int] = []
        for is_time, run in groupby(tokens, lambda token: token >= self._first_tick):
            if not is_time:
                words = list(run)
                continue
            times = [min((token - self._first_tick) * TICK_SECONDS, length) for token in run]
            if words:
                yield _Segment(offset + start, offset + times[0], words)
                closed, words = times[0], []
            start = times[-1]
        is_cut = sum(token >= self._first_tick for token in tokens) % 2 == 1
        if is_cut and closed and not (is_last and (words or length - closed < SHORTEST_REST)):
            playback.advance(round(closed * rate))
            return
        if words:
            yield _Segment(offset + start, offset + length, words)
        playback.advance(count)
