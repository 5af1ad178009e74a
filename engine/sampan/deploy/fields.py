"""The kinds of field that deployment files have."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationInfo, model_validator
from pydantic_core import PydanticCustomError

from ..errors import suggestion


class Section(BaseModel):
    """A mapping with known keys. An empty one may be written as nothing at all."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if isinstance(given, dict):
            for key in given:
                if key not in cls.model_fields:
                    context = {"key": str(key), "hint": suggestion(key, cls.model_fields)}
                    raise PydanticCustomError("unknown_key", "there is no key '{key}'. {hint}", context)
        return {} if given is None else given


def beside_file(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    return folder / path.expanduser()


AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
