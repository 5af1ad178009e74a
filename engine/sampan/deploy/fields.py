"""The kinds of field that deployment files have."""

import os
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from ..errors import suggestion
from ..writing import check_not_output


class Section(BaseModel):
    """A mapping with known keys. An empty one may be written as nothing at all."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if isinstance(given, dict):
            for key in given:
                if key not in cls.model_fields:
                    hint = suggestion(key, cls.model_fields) if cls.model_fields else "This step has no keys."
                    context = {"key": str(key), "hint": hint}
                    raise PydanticCustomError("unknown_key", "there is no key '{key}'. {hint}", context)
        return {} if given is None else given

    @field_validator("*", mode="wrap")
    @classmethod
    def _refuse_switches_as_numbers(cls, given: Any, validate: Any) -> Any:
        value = validate(given)
        if isinstance(given, bool) and not isinstance(value, bool):
            raise ValueError("must be a number, not true or false")
        return value


def beside_file(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    path = folder / os.path.expanduser(path)
    check_not_output(path)  # here, since an added step opens its files itself
    return path


def _divided(given: Any) -> Any:
    if not isinstance(given, str) or "/" not in given:
        return given
    try:
        above, below = map(float, given.split("/"))
        return above / below
    except (ValueError, ZeroDivisionError):
        raise ValueError(f"must be a number or a fraction such as 1/255, not {given!r:.40}") from None


Quotient = Annotated[float, BeforeValidator(_divided), WithJsonSchema({"type": ["number", "string"]})]
AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
