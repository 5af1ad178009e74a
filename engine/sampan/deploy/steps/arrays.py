"""The step that picks an array for an input."""

from collections.abc import Mapping

import numpy as np
from pydantic import Field

from ...errors import InputError, suggestion
from ..document import SettingError
from ..items import Kind
from .base import Binding, Feeder, Preprocess, Sample, one_by_one


class ArraysStep(Preprocess):
    """Fills an input with one of the item's arrays, or with an output or a result of the model before."""

    input: str | None = Field(None, description="The model's input; needed only if it has several")
    name: str | None = Field(None, description="The array that fills it; default: the one with the input's name")
    add_batch: bool = Field(False, description="Puts an axis of size 1 in front")

    @property
    def takes(self) -> Kind:
        return "arrays"

    def bind(self, model: Binding) -> Feeder:
        target = model.claim(self.input).name
        name = self.name or target
        if model.earlier and name not in model.earlier.array_names:
            hint = suggestion(name, model.earlier.array_names)
            raise SettingError("name", f"the model before gives no '{name}'. An arrays step's name picks one. {hint}")
        if model.earlier:
            model.earlier.needed_whole.add(name)

        def feed(sample: Sample) -> None:
            arrays = sample.item if isinstance(sample.item, Mapping) else {name: sample.item}
            if name not in arrays:
                raise InputError(f"The input has no array {name!r}. {suggestion(name, map(str, arrays))}")
            sample.add_feed(target, arrays[name])
            if self.add_batch:
                given = sample.feeds[target]
                sample.feeds[target] = [given] if isinstance(given, list | tuple) else np.asarray(given)[None]
                sample.lods.pop(target, None)

        return one_by_one(feed)
