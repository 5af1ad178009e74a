"""The step that turns sound into a tensor."""

from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from ....errors import InputError
from ....graph.dtypes import Array
from ...fields import AnyCase
from ...items import Kind
from ..base import Binding, Feeder, Hearing, Preprocess, Sample, one_by_one

FRAME_SECONDS, HOP_SECONDS = 0.025, 0.01  # Whisper's
KNEE_HERTZ, KNEE_MELS, MELS_A_LOG = 1000, 15, 27 / np.log(6.4)  # Slaney's scale is linear below the knee


class AudioStep(Preprocess):
    """Gives a recording's samples, or Whisper's log-mel features of them, with a batch of one."""

    input: str | None = Field(None, description="The model's input; needed only if it has several")
    rate: int = Field(16000, ge=4000, le=192_000, description="The model's samples a second")
    features: Annotated[Literal["samples", "log_mel"], AnyCase] = "samples"
    mels: int = Field(80, gt=0, le=512, description="With log_mel, the number of bands")
    seconds: int = Field(30, gt=0, le=600, description="The most that one run takes; log_mel pads to this")
    normalize: bool = Field(False, description="With samples, gives them the mean 0 and the variance 1")

    @property
    def takes(self) -> Kind:
        return "audio"

    @model_validator(mode="after")
    def _check_features(self) -> Self:
        for key, features in {"mels": "log_mel", "normalize": "samples"}.items():
            if key in self.model_fields_set and self.features != features:
                raise ValueError(f"{key} needs features: {features}")
        return self

    def bind(self, model: Binding) -> Feeder:
        mask = model.claim("attention_mask") if "attention_mask" in model.free else None
        name, most = model.claim(self.input).name, self.seconds * self.rate

        def feeds(samples: Array) -> dict[str, Array]:
            tensor = (self._log_mel(samples) if self.features == "log_mel" else self._plain(samples))[None]
            return {name: tensor} | ({mask.name: np.ones((1, tensor.shape[-1]), mask.dtype)} if mask else {})

        def feed(sample: Sample) -> None:
            if model.runs_itself:
                return
            if len(samples := sample.item.at_rate(self.rate).ahead(most + 1)) > most:
                raise InputError(
                    f"The recording lasts over {self.seconds} s. Cut it, or raise the audio step's seconds."
                )
            sample.feeds |= feeds(samples)

        model.hearing = Hearing(name, self.rate, most, feeds)
        return one_by_one(feed)

    def _plain(self, samples: Array) -> Array:
        return np.asarray((samples - samples.mean()) / np.sqrt(samples.var() + 1e-7) if self.normalize else samples)

    @cached_property
    def filters(self) -> Array:
        """Triangles of equal area, as [bands, bins]."""
        mels = np.linspace(0, KNEE_MELS + np.log(self.rate / 2 / KNEE_HERTZ) * MELS_A_LOG, self.mels + 2)
        corners = KNEE_HERTZ * np.where(mels < KNEE_MELS, mels / KNEE_MELS, np.exp((mels - KNEE_MELS) / MELS_A_LOG))
        hertz = np.fft.rfftfreq(round(FRAME_SECONDS * self.rate), 1 / self.rate)
        triangles = [np.interp(hertz, corners[band : band + 3], [0, 1, 0]) for band in range(self.mels)]
        return np.asarray(np.array(triangles) * 2 / (corners[2:] - corners[:-2])[:, None])

    def _log_mel(self, samples: Array) -> Array:
        size, hop = round(FRAME_SECONDS * self.rate), round(HOP_SECONDS * self.rate)
        padded = np.pad(np.pad(samples, (0, self.seconds * self.rate - len(samples))), size // 2, "reflect")
        frames = np.lib.stride_tricks.sliding_window_view(padded, size)[::hop][:-1]
        power = np.abs(np.fft.rfft(frames * np.hanning(size + 1)[:-1])) ** 2
        levels = np.log10(np.maximum(self.filters @ power.T, 1e-10))
        return np.asarray((np.maximum(levels, levels.max() - 8) + 4) / 4, np.float32)
