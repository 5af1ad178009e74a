"""What a deployment file may hold."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, ValidationError, ValidationInfo, create_model, model_validator

from ..config import OPTIONS, Config
from ..errors import ConfigError
from .document import Document
from .fields import Section, beside_file
from .image import ImageStep
from .top_k import TopKStep


class OneStep(Section):
    """A list item that names one step and gives its settings."""

    @model_validator(mode="before")
    @classmethod
    def _allow_bare_names(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return {name: settings or {} for name, settings in given.items()}
        return {given: {}} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _require_one(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise ValueError(f"each item names one step: {' or '.join(type(self).model_fields)}")
        return self

    def step(self) -> tuple[str, Any]:
        [name] = self.model_fields_set
        return name, getattr(self, name)


class Preprocess(OneStep):
    image: ImageStep | None = None


class Postprocess(OneStep):
    top_k: TopKStep | None = None


def _model_source(text: str, info: ValidationInfo) -> str:
    return text if text.startswith("hf://") else str(beside_file(Path(text), info))


def _option_parser(name: str) -> Callable[[Any], Any]:
    def parse(value: Any) -> Any:
        try:
            return getattr(Config(**{name: value}), name)
        except ConfigError as error:
            raise ValueError(str(error).removeprefix(f"The option '{name}' ").rstrip(".")) from None

    return parse


class Steps(Section):
    model: Annotated[str, AfterValidator(_model_source)] = Field(description="A path, or hf://owner/repository/file")
    preprocess: tuple[Preprocess, ...] = ()
    postprocess: tuple[Postprocess, ...] = ()


_OPTION_FIELDS: dict[str, Any] = {
    name: (Annotated[Any, AfterValidator(_option_parser(name))], Field(None, description=option.help))
    for name, option in OPTIONS.items()
}
Entry: type[Steps] = create_model("Entry", __base__=Steps, **_OPTION_FIELDS)


def read_entry(document: Document) -> Steps:
    try:
        return Entry.model_validate(document.content, context={"folder": document.path.parent})
    except ValidationError as invalid:
        fault = invalid.errors()[0]
    where, message = fault["loc"], fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "unknown_key":
        raise document.error((*where, fault["ctx"]["key"]), message)
    key = next((part for part in reversed(where) if isinstance(part, str) and part.isidentifier()), "the file")
    if fault["type"] == "missing":
        raise document.error(where, f"the key '{key}' is missing.")
    expected = {"model_type": "must be a mapping of keys to values", "tuple_type": "must be a list"}.get(fault["type"])
    given = "" if fault["type"] == "value_error" else f", not {fault['input']!r:.80}"
    raise document.error(where, f"{key}: {expected or message.replace('Input should', 'must', 1)}{given}.")
