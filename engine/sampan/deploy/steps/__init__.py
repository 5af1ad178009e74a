"""The steps before and after a model, by the names that deployment files use."""

from .arrays import ArraysStep
from .base import Postprocess, Preprocess
from .boxes import TextBoxesStep
from .characters import CharactersStep
from .ctc import CtcStep
from .embedding import EmbeddingStep
from .image import ImageStep
from .lines import TextLineStep, UprightStep
from .page import PageStep
from .scores import SoftmaxStep, TopKStep
from .tags import TagsStep
from .text import TextStep

PREPROCESS: dict[str, type[Preprocess]] = {
    "image": ImageStep,
    "text": TextStep,
    "characters": CharactersStep,
    "arrays": ArraysStep,
    "page": PageStep,
    "text_line": TextLineStep,
}
POSTPROCESS: dict[str, type[Postprocess]] = {
    "top_k": TopKStep,
    "softmax": SoftmaxStep,
    "embedding": EmbeddingStep,
    "ctc": CtcStep,
    "tags": TagsStep,
    "text_boxes": TextBoxesStep,
    "upright": UprightStep,
}
