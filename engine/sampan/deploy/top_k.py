"""The step that turns scores into the best few labels."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, ConfigDict, Field, ValidationInfo

from ..errors import ConfigError
from ..graph.dtypes import FLOAT64, Array
from ..graph.shapes import show
from .fields import Section, beside_file, read_text


def _read_labels(given: Any, info: ValidationInfo) -> Any:
    if not isinstance(given, str):
        return given
    return [line.strip() for line in read_text(beside_file(Path(given), info)).rstrip().splitlines()]


class TopKStep(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    output: str | None = Field(None, description="The model's output; default: the first")
    k: int = Field(5, gt=0)
    softmax: bool = False
    labels: Annotated[tuple[str, ...] | None, BeforeValidator(_read_labels, json_schema_input_type=str | list[str])] = (
        Field(None, description="A list, or a file with one label a line; default: the numbers of the classes")
    )

    def apply(self, scores: Array) -> list[dict[str, Any]]:
        row = scores.astype(FLOAT64).ravel()
        if row.size != max(scores.shape, default=1):
            raise ConfigError(f"top_k needs one row of scores, but the output has the shape {show(scores.shape)}.")
        if self.labels is not None and len(self.labels) != row.size:
            raise ConfigError(f"top_k has {len(self.labels)} labels, but the model gives {row.size} scores.")
        if self.softmax:
            row = np.exp(row - row.max())
            row /= row.sum()
        best = np.argsort(-row, kind="stable")[: self.k].tolist()
        return [{"label": self.labels[i] if self.labels else str(i), "index": i, "score": float(row[i])} for i in best]
