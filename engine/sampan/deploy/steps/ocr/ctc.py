"""The step that reads text from a model trained with connectionist temporal classification."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import ConfigDict, Field

from ....errors import ConfigError
from ...document import SettingError
from ...fields import AnyCase
from ..base import Binding, OfOneOutput, Reader, Sample, blame
from ..labels import Entries, in_order, read_vocabulary
from ..scores import one_sequence, softmax


class CtcStep(OfOneOutput):
    """Takes the best class of each frame, and drops repeats and blanks."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    characters: Entries | None = Field(None, description="A list or a file; default: the model's 'character' metadata")
    blank: Annotated[Literal["first", "last"], AnyCase] = Field("first", description="Which class is the blank")
    softmax: bool = Field(False, description="Turns logits into probabilities first")
    min_score: float = Field(0, ge=0, le=1, description="A line of a page with a lower score is left out")

    def bind(self, model: Binding) -> Reader:
        output, alphabets = self.output_of(model, whole=True), self._alphabets(model)
        if self.min_score and not model.per_region:
            raise SettingError("min_score", "min_score leaves out lines of a page, so it must come after text_boxes.")
        model.offers.add("text")

        def read(sample: Sample) -> dict[str, Any]:
            frames = one_sequence(output(sample), "ctc")
            classes = frames.shape[1]
            if classes not in alphabets:
                raise ConfigError(f"ctc has {min(alphabets)} characters, but the model gives {classes} classes.")
            best = frames.argmax(1)
            kept = (np.diff(best, prepend=-1) != 0) & (best != (0 if self.blank == "first" else classes - 1))
            scores = (softmax(frames[kept]) if self.softmax else frames[kept]).max(1)
            score = float(scores.mean(dtype=np.float64)) if scores.size else 0.0
            sample.offers["text"] = text = "".join(alphabets[classes][index] for index in best[kept])
            if self.min_score and score < self.min_score:
                sample.successors = []
            return {"text": text, "score": score}

        return read

    def _alphabets(self, model: Binding) -> dict[int, tuple[str, ...]]:
        """By the number of classes. A list may leave out the blank, and PaddleOCR's also leave out a final space."""
        if self.characters is not None:
            with blame("characters"):
                listed = in_order(read_vocabulary(self.characters))
        elif not (listed := tuple(model.metadata.get("character", "").splitlines())):
            raise SettingError("characters", "ctc needs the key 'characters', since the model does not list its own.")
        others = [("", *known) if self.blank == "first" else (*known, "") for known in (listed, (*listed, " "))]
        return {len(alphabet): alphabet for alphabet in (listed, *others)}
