"""A model with the steps before and after it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..config import OPTIONS
from ..errors import InputError, suggestion
from ..predictor import Predictor, load
from .document import Document
from .schema import Steps, read_entry


class Deployment:
    """Made by `from_yaml`."""

    def __init__(self, document: Document, entry: Steps, options: Mapping[str, Any]) -> None:
        self.predictor: Predictor = load(
            entry.model, **{name: getattr(entry, name) for name in OPTIONS} | dict(options)
        )
        inputs, outputs = self.predictor.get_input_names(), self.predictor.get_output_names()
        self._before: dict[str, Any] = {}
        self._after: dict[str, tuple[str, Any]] = {}
        for position, (kind, step) in enumerate(item.step() for item in entry.preprocess):
            where, name = ("preprocess", position, kind, "input"), step.input or (len(inputs) == 1 and inputs[0])
            if name not in inputs or name in self._before:
                free = [other for other in inputs if other not in self._before]
                hint = suggestion(name or "", free) if free else "Each one has its step already."
                raise document.error(where, f"{kind} needs the name of the model's input that it fills. {hint}")
            self._before[name] = step
        for position, (kind, step) in enumerate(item.step() for item in entry.postprocess):
            where, name = ("postprocess", position, kind, "output"), step.output or outputs[0]
            if name not in outputs:
                raise document.error(where, f"the model has no output '{name}'. {suggestion(name, outputs)}")
            self._after[kind if kind not in self._after else f"{kind}_{position + 1}"] = name, step

    @classmethod
    def from_yaml(cls, path: str | os.PathLike[str], **options: Any) -> Deployment:
        """Options given here win over the file's."""
        document = Document(Path(path))
        return cls(document, read_entry(document), options)

    def feeds(self, item: Any) -> Mapping[str, Any]:
        if self._before:
            return {name: step.apply(item) for name, step in self._before.items()}
        if not isinstance(item, Mapping):
            raise InputError("This deployment has no preprocess step, so its input must be arrays by name.")
        return item

    def results(self, outputs: Mapping[str, Any]) -> dict[str, Any]:
        return {key: step.apply(outputs[name]) for key, (name, step) in self._after.items()} or dict(outputs)

    def run(self, item: Any) -> dict[str, Any]:
        """Each postprocess step's result under its name, or the model's outputs if there is no such step."""
        return self.results(self.predictor.run(self.feeds(item)))
