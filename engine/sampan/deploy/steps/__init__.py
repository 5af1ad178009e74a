"""The steps before and after a model, by the names that deployment files use."""

from .arrays import ArraysStep
from .audio.features import AudioStep
from .audio.voice import VoiceStep
from .audio.whisper import TranscribeStep
from .base import Postprocess, Preprocess
from .embedding import EmbeddingStep
from .images.boxes import BoxesStep
from .images.image import ImageStep
from .images.mask import MaskStep
from .ocr.boxes import TextBoxesStep
from .ocr.ctc import CtcStep
from .ocr.lines import TextLineStep, UprightStep
from .ocr.page import PageStep
from .scores import ScoreStep, SoftmaxStep, TopKStep
from .texts.characters import CharactersStep
from .texts.generation import GenerateStep, PromptStep
from .texts.tags import TagsStep
from .texts.tokenizer import TextStep

PREPROCESS: dict[str, type[Preprocess]] = {
    "image": ImageStep,
    "text": TextStep,
    "characters": CharactersStep,
    "arrays": ArraysStep,
    "page": PageStep,
    "text_line": TextLineStep,
    "audio": AudioStep,
    "prompt": PromptStep,
}
POSTPROCESS: dict[str, type[Postprocess]] = {
    "top_k": TopKStep,
    "softmax": SoftmaxStep,
    "embedding": EmbeddingStep,
    "ctc": CtcStep,
    "tags": TagsStep,
    "text_boxes": TextBoxesStep,
    "upright": UprightStep,
    "score": ScoreStep,
    "boxes": BoxesStep,
    "mask": MaskStep,
    "generate": GenerateStep,
    "transcribe": TranscribeStep,
    "voice": VoiceStep,
}
