"""The inputs that tests and benchmarks feed to the catalogue's models."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Feeds = dict[str, NDArray[Any]]


class Run(NamedTuple):
    feeds: Feeds
    lods: dict[str, list[list[int]]] | None = None


def noise(name: str, *shape: int) -> Feeds:
    return {name: np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)}


def page(batch: int, height: int, width: int) -> Run:
    """Rows of dark strokes on white paper, scaled as the OCR models expect."""
    rng = np.random.default_rng([batch, height, width])
    ink = rng.random((batch, 1, height // 4 + 1, width // 3 + 1)) < 0.4
    ink = ink.repeat(4, 2).repeat(3, 3)[..., :height, :width]
    ink &= (np.abs(np.arange(height) % 48 - 24) < 10)[:, None]
    paper = np.where(ink, -0.8, 0.9) + rng.normal(0, 0.03, (batch, 3, height, width))
    return Run({"x": paper.astype(np.float32)})


def tokens(batch: int, length: int) -> Run:
    ids = np.random.default_rng([batch, length]).integers(1000, 20000, (batch, length))
    mask = np.ones_like(ids)
    mask[1::2, length * 2 // 3 :] = 0
    return Run({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})


def phonemes(length: int) -> Run:
    ids, without_noise = np.random.default_rng(length).integers(3, 100, (1, length)), np.float32([0, 1, 0])
    return Run({"input": ids, "input_lengths": np.array([length]), "scales": without_noise})


def sentences(count: int, *names: str, longest: int = 32) -> Run:
    rng = np.random.default_rng(count)
    offsets = [0, *np.cumsum(rng.integers(max(1, longest // 4), longest + 1, count)).tolist()]
    feeds = {name: rng.integers(0, 5000 if "word" in name else 50, (offsets[-1], 1)) for name in names}
    return Run(feeds, {name: [offsets] for name in names})


def shuffled(values: range) -> list[int]:
    return list(np.random.default_rng(0).permutation(values).tolist())


# A workload is a model, and the runs that one loaded predictor does in order.
WORKLOADS: dict[str, tuple[str, Callable[[], list[Run]]]] = {
    "resnet50": ("resnet50.onnx", lambda: [Run(noise("pixel_values", 1, 3, 224, 224))]),
    "vit_base": ("vit_base.onnx", lambda: [Run(noise("pixel_values", 1, 3, 224, 224))]),
    "whisper_encoder": ("whisper_encoder.onnx", lambda: [Run(noise("input_features", 1, 80, 3000))]),
    "ocr_det": ("ocr_det.onnx", lambda: [page(1, 640, 640)]),
    "ocr_det_large": ("ocr_det.onnx", lambda: [page(1, 1600, 1216)]),
    "ocr_rec_widths": ("ocr_rec.onnx", lambda: [page(1, 48, width) for width in shuffled(range(96, 640, 24))]),
    "ocr_rec_batch": ("ocr_rec.onnx", lambda: [page(16, 48, 320)]),
    "ocr_cls": ("ocr_cls.onnx", lambda: [page(1, 48, 192)]),
    "minilm_128": ("minilm.onnx", lambda: [tokens(1, 128)]),
    "minilm_lengths": ("minilm.onnx", lambda: [tokens(1, length) for length in shuffled(range(5, 65))]),
    "minilm_batch": ("minilm.onnx", lambda: [tokens(8, 64)]),
    "minilm_int8": ("minilm_int8.onnx", lambda: [tokens(1, 128)]),
    "silero_vad": (
        "silero_vad.onnx",
        lambda: [Run(noise("input", 1, 576) | noise("state", 2, 1, 128) | {"sr": np.array(16000)})],
    ),
    "magika": ("magika.onnx", lambda: [Run({"bytes": np.random.default_rng(0).integers(0, 256, (1, 2048), np.int32)})]),
    "piper": ("piper.onnx", lambda: [phonemes(40), phonemes(70)]),
    "lac_gru": ("lac", lambda: [sentences(1, "words")]),
    "lac_gru_batch": ("lac", lambda: [sentences(32, "words")]),
    "lac_lstm_batch": ("lac_rank", lambda: [sentences(32, "word", "entity")]),
    "paddle_rec": ("paddle_rec", lambda: [page(1, 48, 320)]),
}
