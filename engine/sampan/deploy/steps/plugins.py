"""Steps that installed packages add through the entry points sampan.preprocess and sampan.postprocess."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from pydantic import ValidationInfo, create_model, field_validator

from ...errors import ConfigError, InputError, SampanError, printable
from ..fields import Section, beside_file
from ..items import OPENERS, Kind, Pair, open_text
from ..pictures import Pages, Picture, open_picture
from .base import Binding, Feeder, Postprocess, Preprocess, Reader, Sample, one_by_one

Function = Callable[[Any], Any]


class PluginKeys(Section):
    @field_validator("*")
    @classmethod
    def _place_paths(cls, value: Any, info: ValidationInfo) -> Any:
        return beside_file(value, info) if isinstance(value, Path) else value


class Plugin:
    """An entry point's object takes the step's keys as keywords, and returns a function."""

    def __init__(self, section: str, name: str) -> None:
        self._section, self._name = section, name
        found = entry_points(group=f"sampan.{section}", name=name)
        if len(targets := sorted({point.value for point in found})) > 1:
            raise ConfigError(f"several packages define the step '{name}': {', '.join(targets)}.")
        try:
            self._factory = found[name].load()
            keys: dict[str, Any] = {
                key: (Any if p.annotation is p.empty else p.annotation, ... if p.default is p.empty else p.default)
                for key, p in inspect.signature(self._factory, eval_str=True).parameters.items()
                if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
            }
            self.settings: type[PluginKeys] = create_model(name, __base__=PluginKeys, **keys)
            self.settings.model_rebuild()
        except Exception as error:
            raise ConfigError(f"cannot load the step '{name}' from {targets[0]}: {_described(error)}") from error
        if section == "preprocess" and getattr(self._factory, "takes", None) not in ("picture", "text", "arrays"):
            raise ConfigError(f"the step '{name}' needs the attribute takes: 'picture', 'text' or 'arrays'.")

    @staticmethod
    def names(section: str) -> list[str]:
        return sorted(entry_points(group=f"sampan.{section}").names)

    def step(self, settings: PluginKeys) -> Preprocess | Postprocess:
        make = partial(self._make, settings)
        if self._section == "postprocess":
            return _After(make=make)
        return _Before(make=make, kind=self._factory.takes, name=self._name)

    def _make(self, settings: PluginKeys) -> Function:
        try:
            function, name = self._factory(**dict(settings)), self._name
        except Exception as error:
            raise ConfigError(f"cannot set up the step '{self._name}': {_described(error)}") from error

        def call(value: Any) -> Any:
            try:
                return function(value)
            except SampanError:
                raise
            except Exception as error:
                raise InputError(printable(f"The step '{name}' failed: {_described(error)}")) from error

        return call


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


class _Before(Preprocess):
    make: Callable[[], Function]
    kind: Kind
    name: str

    @property
    def takes(self) -> Kind:
        return self.kind

    def bind(self, model: Binding) -> Feeder:
        call, reopen = self.make(), OPENERS[self.kind]
        if model.earlier and self.kind == "arrays":
            model.earlier.needed_whole.update(model.earlier.array_names)

        def changed(text: str) -> str:
            if isinstance(result := call(text), Mapping):
                raise InputError(f"The step '{self.name}' reads one text, so the item cannot have a text_pair.")
            return open_text(result)

        def feed(sample: Sample) -> None:
            if isinstance(sample.item, Pair):
                sample.item = Pair(*map(changed, sample.item))
                return
            result = call(model.in_bytes(sample.item) if self.kind == "picture" else sample.item)
            if isinstance(result, Mapping):
                for name, given in result.items():
                    sample.add_feed(name, given)
            elif self.kind == "picture":
                sample.item = self._changed_picture(sample.item, result)
            else:
                sample.item = reopen(result)

        return one_by_one(feed)

    def _changed_picture(self, before: Picture, result: Any) -> Picture:
        if isinstance(after := open_picture(result), Pages):
            raise InputError(f"The step '{self.name}' must return one picture, not several pages.")
        return Picture(after.pixels, before.stretch) if after.size == before.size else after


class _After(Postprocess):
    make: Callable[[], Function]

    def bind(self, model: Binding) -> Reader:
        call = self.make()
        model.needed_whole.update(model.array_names)
        return lambda sample: call(sample.outputs)
