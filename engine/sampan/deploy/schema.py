"""What a deployment file may hold."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import AfterValidator, BaseModel, Field, PlainValidator, ValidationError, create_model

from ..config import OPTIONS, Config
from ..errors import ConfigError, suggestion
from .document import Document, Where
from .fields import Section
from .sources import Address
from .steps import POSTPROCESS, PREPROCESS
from .steps.base import Postprocess, Preprocess

S = TypeVar("S", bound=BaseModel)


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
        return given, None
    if not isinstance(given, dict) or len(given) != 1:
        raise ValueError("each item names one step, with the step's keys indented under that name")
    [(name, settings)] = given.items()
    return str(name), settings


NamedSteps = tuple[Annotated[tuple[str, Any], PlainValidator(_named_step)], ...]


class OneModel(Options):  # type: ignore[misc]
    model: Address = Field(description="A path, or hf://owner/repository/file")
    preprocess: NamedSteps = ()
    postprocess: NamedSteps = ()


class Entry(NamedTuple):
    """One model of a file. Steps are keyed by where they stand."""

    where: Where
    model: str
    options: dict[str, Any]
    preprocess: dict[Where, Preprocess]
    postprocess: dict[Where, Postprocess]


def read_entries(document: Document) -> dict[str, Entry]:
    return {document.path.stem: _entry(document, (), _validated(document, (), OneModel, document.content))}


def _entry(document: Document, where: Where, given: OneModel) -> Entry:
    return Entry(
        where,
        given.model,
        {name: getattr(given, name) for name in OPTIONS if getattr(given, name) is not None},
        _steps(document, (*where, "preprocess"), given.preprocess, PREPROCESS),
        _steps(document, (*where, "postprocess"), given.postprocess, POSTPROCESS),
    )


def _steps(document: Document, where: Where, given: NamedSteps, known: Mapping[str, type[S]]) -> dict[Where, S]:
    steps = {}
    for position, (name, settings) in enumerate(given):
        place = (*where, position, name)
        if name not in known:
            raise document.error(place, f"there is no {where[-1]} step '{name}'. {suggestion(name, known)}")
        steps[place] = _validated(document, place, known[name], settings)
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
    expected = {"model_type": "must be a mapping of keys to values", "tuple_type": "must be a list"}.get(fault["type"])
    given = "" if fault["type"] == "value_error" else f", not {fault['input']!r:.80}"
    raise document.error(where, f"{key}: {expected or message.replace('Input should', 'must', 1)}{given}.")
