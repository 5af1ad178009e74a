"""Sound files, read a block at a time."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import InputError, printable
from ..extras import import_extra
from ..graph.dtypes import Array

MOST_HOURS = 24
RATES = range(1000, 768_001)
BLOCK_SAMPLES = 1 << 18  # of all channels together


@dataclass(frozen=True)
class Recording:
    source: bytes | str | os.PathLike[str]

    @contextmanager
    def opened(self) -> Iterator[Any]:
        soundfile = import_extra("soundfile", "soundfile soxr", "Reading sound")
        try:
            with io.BytesIO(self.source) if isinstance(self.source, bytes) else open(self.source, "rb") as raw:
                if not raw.seekable():
                    raise ValueError("it is a pipe. Save it as a file")
                with soundfile.SoundFile(raw) as file:
                    if file.samplerate not in RATES:
                        raise ValueError(
                            f"it has {file.samplerate:,} samples a second, not {RATES[0]:,} to {RATES[-1]:,}"
                        )
                    if not 0 < file.frames <= MOST_HOURS * 3600 * file.samplerate:
                        raise ValueError(f"it is empty, does not state its length, or lasts over {MOST_HOURS} hours")
                    yield file
        except (OSError, ValueError, soundfile.SoundFileError) as error:
            reason = getattr(error, "strerror", None) or getattr(error, "error_string", error)
            subject = f"'{os.fsdecode(self.source)}'" if self._is_path else "the input"
            raise InputError(
                printable(f"Cannot read {subject} as WAV, FLAC or MP3: {str(reason).rstrip('.')}.")
            ) from None

    @property
    def _is_path(self) -> bool:
        return not isinstance(self.source, bytes)

    def _blocks(self, rate: int) -> Iterator[Array]:
        """The mean of the channels."""
        soxr = import_extra("soxr", "soundfile soxr", "Reading sound")
        with self.opened() as file:
            resampler = soxr.ResampleStream(file.samplerate, rate, 1) if file.samplerate != rate else None
            while len(block := file.read(BLOCK_SAMPLES // file.channels, "float32", always_2d=True)):
                if not np.isfinite(mono := block.mean(1)).all():
                    raise ValueError("a sample is not a finite number")
                yield resampler.resample_chunk(mono) if resampler else mono
            if resampler:
                yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)

    def at_rate(self, rate: int) -> "Playback":
        return Playback(self._blocks(rate))


class Playback:
    """Holds only the samples between its position and the furthest that were looked at."""

    def __init__(self, blocks: Iterator[Array]) -> None:
        self._blocks, self._held = blocks, np.zeros(0, np.float32)
        self.position = 0

    def ahead(self, count: int) -> Array:
        """Fewer only at the end."""
        while len(self._held) < count and (block := next(self._blocks, None)) is not None:
            self._held = np.concatenate([self._held, block])
        return self._held[:count]

    def advance(self, count: int) -> None:
        self.position, self._held = self.position + min(count, len(self._held)), self._held[count:]


def open_recording(item: Any) -> Recording:
    if not isinstance(item, bytes | str | os.PathLike):
        raise InputError(f"A recording is a path or a file's bytes, not {type(item).__name__}.")
    with (recording := Recording(item)).opened():
        return recording
