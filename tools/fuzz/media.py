"""Recordings, PDF files and Parquet files, damaged."""

import io
import random
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import pyarrow.parquet
import soundfile
from PIL import Image

from sampan.deploy.batch.inputs import Inputs
from sampan.deploy.pictures import Pages, open_picture
from sampan.deploy.recordings import open_recording
from support.models import noise

from . import values
from .cases import written


@cache
def _seeds() -> dict[str, bytes]:
    files = {kind: io.BytesIO() for kind in ("wav", "flac", "mp3", "pdf", "parquet")}
    for kind in ("wav", "flac", "mp3"):
        soundfile.write(files[kind], noise(800, 2) / 9, 8000, format=kind)
    Image.new("L", (9, 9)).save(files["pdf"], "PDF", creationDate=None, modDate=None)
    pyarrow.parquet.write_table(pyarrow.table({"id": [1, 2], "text": ["a", None]}), files["parquet"])
    return {kind: file.getvalue() for kind, file in files.items()}


class MediaCase(NamedTuple):
    kind: str
    content: bytes

    def attempt(self) -> Iterator[str]:
        if self.kind == "parquet":
            with written({"items.parquet": self.content}) as folder:
                entries = list(Inputs((str(folder / "items.parquet"),), "text", "utf-8-sig", None, ()))
            assert [entry.origin["line"] for entry in entries] == list(range(1, len(entries) + 1))
        elif self.kind == "pdf":
            opened = open_picture(self.content)
            assert all(min(page.size) > 0 for page in (opened if isinstance(opened, Pages) else [opened]))
        else:
            assert len(open_recording(self.content).at_rate(16000).ahead(1 << 20)) > 0
        yield "ran"


def media_target(rng: random.Random) -> MediaCase:
    kind, content = rng.choice(list(_seeds().items()))
    for _ in range(rng.choice([0, 1, 1, 3])):
        content = values.damaged(rng, content)
    return MediaCase(kind, content)
