"""What a deployment file may hold."""

import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, PlainValidator, ValidationError, create_model

from ..config import OPTIONS, Config
from ..errors import ConfigError, suggestion
from .document import Document, Where
from .fields import Section
from .sources import Address
from .steps import POSTPROCESS, PREPROCESS
from .steps.base import Postprocess, Preprocess
from .steps.plugins import Plugin
from .warmup import Warmup

S = TypeVar("S", bound=BaseModel)
_EXPECTED = {
    "model_type": "must be a mapping of keys to values",
    "dict_type": "must be a mapping of keys to values",
    "tuple_type": "must be a list",
    "string_type": "must be text (quotes make it so)",
}


def _option_parser(name: str) -> Callable[[Any], Any]:
    def parse(value: Any) -> Any:
        try:
            return None if value is None else getattr(Config(**{name: value}), name)
        except ConfigError as error:
            raise ValueError(str(error).removeprefix(f"The option '{name}' ").rstrip(".")) from None

    return parse


_OPTION_FIELDS: dict[str, Any] = {
    name: (Annotated[Any, AfterValidator(_option_parser(name))], Field(None, description=option.help))
    for name, option in OPTIONS.items()
}
Options: Any = create_model("Options", __base__=Section, **_OPTION_FIELDS)


def _named_step(given: Any) -> tuple[str, Any]:
    if isinstance(given, str):
        return given.lower() if given.lower() in PREPROCESS | POSTPROCESS else given, None
    if not isinstance(given, dict) or len(given) != 1:
        raise ValueError("each item names one step, with the step's keys indented under that name")
    [(name, settings)] = given.items()
    return str(name), settings


_NamedStep = Annotated[tuple[str, Any], PlainValidator(_named_step)]
NamedSteps = Annotated[tuple[_NamedStep, ...], BeforeValidator(lambda given: () if given is None else given)]


class OneModel(Options):  # type: ignore[misc]
    """A model with its options, and the steps before and after it."""

    model: Address = Field(description="A path, hf://owner/repository/file or pypi://package==version/file")
    warmup: tuple[Warmup, ...] = Field((), description="Shapes to run once on loading: for all inputs, or by name")
    run_alone: bool = Field(False, description="Never joins items into a batch")
    preprocess: NamedSteps = ()
    postprocess: NamedSteps = ()


class ChainedModel(OneModel):
    """A model among several."""

    after: str | None = Field(None, description="The model whose results this one takes; default: it takes the item")


class SeveralModels(Options):  # type: ignore[misc]
    """Models by name. Options given here hold for all of them."""

    models: dict[str, ChainedModel] = Field(min_length=1)


class ModelEntry(NamedTuple):
    """One model of a file. Steps are keyed by where they stand."""

    where: Where
    keys: OneModel
    after: str | None
    options: dict[str, Any]
    preprocess: dict[Where, Preprocess]
    postprocess: dict[Where, Postprocess]


def has_several(document: Document) -> bool:
    """A near miss of 'models' counts, so that it gets the right suggestion."""
    content = document.content if isinstance(document.content, dict) else {}
    nested = any(isinstance(value, dict) for value in content.values())
    return "models" in content or (not isinstance(content.get("model"), str) and nested)


def read_entries(document: Document) -> dict[str, ModelEntry]:
    """The one model of a file without `models` is named after the file."""
    if not has_several(document):
        return {document.path.stem: _entry(document, (), _validated(document, (), OneModel, document.content), {})}
    for key in document.content:
        if key in OneModel.model_fields and key not in OPTIONS:
            hint = "Did you mean 'models'?" if "models" not in document.content else "Move it under a model's name."
            raise document.error((key,), f"'{key}' is for one model. {hint}")
    several = _validated(document, (), SeveralModels, document.content)
    entries: dict[str, ModelEntry] = {}
    for name, given in several.models.items():
        where = ("models", name)
        if not re.fullmatch(r"\w[\w.-]*", name) or name in ("input", "error"):
            raise document.error(where, "a model's name has letters, digits, _, . and -, and is not input or error.")
        if given.after is not None and given.after not in entries:
            hint = suggestion(given.after, entries) if entries else ""
            raise document.error((*where, "after"), f"after: '{given.after}' is no model above this one. {hint}")
        entries[name] = _entry(document, where, given, _options(several))
    return entries


def _options(given: Section) -> dict[str, Any]:
    return {name: getattr(given, name) for name in OPTIONS if getattr(given, name) is not None}


def _entry(document: Document, where: Where, given: OneModel, shared: dict[str, Any]) -> ModelEntry:
    return ModelEntry(
        where,
        given,
        getattr(given, "after", None),
        shared | _options(given),
        _steps(document, (*where, "preprocess"), given.preprocess, PREPROCESS),
        _steps(document, (*where, "postprocess"), given.postprocess, POSTPROCESS),
    )


def _steps(document: Document, where: Where, given: NamedSteps, built_in: Mapping[str, type[Section]]) -> Any:
    steps, section = {}, str(where[-1])
    for position, (name, settings) in enumerate(given):
        place = (*where, position, name)
        if name in built_in:
            steps[place] = _validated(document, place, built_in[name], settings)
            continue
        if name not in (added := Plugin.names(section)):
            raise document.error(place, f"there is no {section} step '{name}'. {suggestion(name, [*built_in, *added])}")
        with document.blame(place):
            plugin = Plugin(section, name)
        steps[place] = plugin.step(_validated(document, place, plugin.settings, settings))
    return steps


def _validated(document: Document, where: Where, kind: type[S], content: Any) -> S:
    try:
        return kind.model_validate(content, context={"folder": document.path.parent})
    except ValidationError as invalid:
        fault = invalid.errors()[0]
    where, message = (*where, *fault["loc"]), fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "unknown_key":
        raise document.error((*where, fault["ctx"]["key"]), message)
    key = next((part for part in reversed(where) if isinstance(part, str) and part.isidentifier()), "the file")
    if fault["type"] == "missing":
        raise document.error(where, f"the key '{key}' is missing.")
    expected = _EXPECTED.get(fault["type"])
    given = "" if fault["type"] == "value_error" else f", not {fault['input']!r:.80}"
    raise document.error(where, f"{key}: {expected or message.replace('Input should', 'must', 1)}{given}.")
