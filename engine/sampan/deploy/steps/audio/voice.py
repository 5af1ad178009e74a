"""The step that finds speech with Silero's detector."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
from pydantic import Field

from ...document import SettingError
from ...recordings import Playback
from ..base import Binding, Postprocess, Reader, Sample

CHUNK_SECONDS, CONTEXT_SECONDS = 0.032, 0.004  # what the model is trained on
HYSTERESIS = 0.15


class VoiceStep(Postprocess):
    """Gives the start and the end of each stretch of speech, in seconds."""

    threshold: float = Field(0.5, gt=0, lt=1, description="Speech starts at this probability")
    min_speech: float = Field(0.25, ge=0, description="A shorter stretch is left out")
    min_silence: float = Field(0.1, ge=0, description="A shorter pause ends no stretch")
    margin: float = Field(0.03, ge=0, description="Added at both ends")

    def bind(self, model: Binding) -> Reader:
        outputs = model.predictor.get_output_names()
        if not model.hearing or "state" not in model.free or len(outputs) != 2:
            raise SettingError("", "voice needs the audio step, and a model that has a state as Silero's does.")
        name, rate, model.runs_itself = model.hearing.input, model.hearing.rate, True
        chunk, context = round(CHUNK_SECONDS * rate), round(CONTEXT_SECONDS * rate)
        fixed = {"sr": np.array(rate)} if "sr" in model.free else {}

        def probabilities(playback: Playback) -> Iterator[tuple[float, float]]:
            stream, window = model.predictor.stream({outputs[1]: "state"}), np.zeros(context, np.float32)
            while len(samples := playback.ahead(chunk)):
                window = np.concatenate([window[-context:], samples, np.zeros(chunk - len(samples), np.float32)])
                yield playback.position / rate, float(stream.run({name: window[None], **fixed})[outputs[0]].flat[0])
                playback.advance(chunk)

        def read(sample: Sample) -> list[dict[str, float]]:
            playback = sample.item.at_rate(rate)
            found = list(self._stretches(model.in_time(probabilities(playback))))
            length = playback.position / rate
            ended = [(start, length if end is None else end) for start, end in found]
            return self._widened([(start, end) for start, end in ended if end - start > self.min_speech], length)

        return read

    def _stretches(self, chunks: Iterable[tuple[float, float]]) -> Iterator[tuple[float, float | None]]:
        start = pause = None
        for time, probability in chunks:
            if probability >= self.threshold:
                start, pause = time if start is None else start, None
            elif start is not None and probability < max(self.threshold - HYSTERESIS, 0.01):
                pause = time if pause is None else pause
                if time - pause >= self.min_silence:
                    yield start, pause
                    start = pause = None
        if start is not None:
            yield start, None

    def _widened(self, stretches: list[tuple[float, float]], length: float) -> list[dict[str, float]]:
        """Neighbours share a short pause between them."""
        limits = [0, *((before[1] + after[0]) / 2 for before, after in pairwise(stretches)), length]
        return [
            {"start": round(max(start - self.margin, low), 3), "end": round(min(end + self.margin, high), 3)}
            for (start, end), (low, high) in zip(stretches, pairwise(limits), strict=False)
        ]
