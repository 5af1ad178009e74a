"""The steps before and after a model, by the names that deployment files use."""

from .base import Postprocess, Preprocess
from .embedding import EmbeddingStep
from .image import ImageStep
from .scores import SoftmaxStep, TopKStep
from .text import TextStep

PREPROCESS: dict[str, type[Preprocess]] = {"image": ImageStep, "text": TextStep}
POSTPROCESS: dict[str, type[Postprocess]] = {"top_k": TopKStep, "softmax": SoftmaxStep, "embedding": EmbeddingStep}
