"""Classes that declare their fields as annotations. The keyword check and the saved form follow from these."""

import inspect
from collections.abc import Collection
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Self, TypeAlias, TypeVar, Union, dataclass_transform, get_args, get_origin

import numpy as np

from ..errors import OperandError, suggestion
from .limits import MOST_RANK

T = TypeVar("T")

# The second part of an annotation holds the allowed values: a range, a tuple, or a table whose keys they are.
Count: TypeAlias = Annotated[int, range(1 << 63)]
Positive: TypeAlias = Annotated[int, range(1, 1 << 63)]
Rank: TypeAlias = Annotated[int, range(MOST_RANK + 1)]
Axis: TypeAlias = Annotated[int, range(-MOST_RANK, MOST_RANK + 1)]  # negative ones count from the end
Unsaved: TypeAlias = Annotated[T, "unsaved"]  # a file does not hold it, so it loads as its default

_INT64 = range(-1 << 63, 1 << 63)
_STAND_INS = {int: (int, np.integer), float: (float, int, np.floating, np.integer), bool: (bool, np.bool_)}
_WORDS = {bool: "true or false", float: "a number", str: "a text", NoneType: "None"}


class FieldType:
    """An annotation, taken apart."""

    def __init__(self, annotation: Any) -> None:
        annotation, *notes = get_args(annotation) if get_origin(annotation) is Annotated else [annotation]
        base, arguments = get_origin(annotation) or annotation or NoneType, get_args(annotation)
        self.saved = "unsaved" not in notes
        self.allowed: Collection[Any] | None = _INT64 if base is int else None
        self.allowed = next((note for note in notes if note != "unsaved"), self.allowed)
        self.base: Any = UnionType if base is Union else base
        self.any_length = ... in arguments
        # The alternatives of a union, or the items of a tuple.
        self.parts = [FieldType(part) for part in arguments if part is not ... and self.base in (UnionType, tuple)]

    def items(self, length: int) -> "list[FieldType]":
        return self.parts * length if self.any_length else self.parts

    def holds(self, value: Any) -> bool:
        base = self.base
        if type(value) is base and base is not tuple:  # as nearly all values are, and loading checks thousands
            return self.allowed is None or value in self.allowed
        if base is UnionType:
            return any(part.holds(value) for part in self.parts)
        if not isinstance(value, _STAND_INS.get(base, base)) or (type(value) is bool and base is not bool):
            return False
        if base is tuple:
            items = self.items(len(value))
            return len(items) == len(value) and all(map(FieldType.holds, items, value))
        return self.allowed is None or (int(value) if base is int else value) in self.allowed

    def __str__(self) -> str:
        if isinstance(self.allowed, range):
            return f"a whole number from {self.allowed.start} to {self.allowed.stop - 1}"
        if self.allowed is not None:
            return " or ".join(map(repr, self.allowed)) if len(self.allowed) <= 12 else "a known name"
        if self.base is tuple:
            return f"a tuple of ({', '.join([*map(str, self.parts), *['...'] * self.any_length])})"
        return " or ".join(map(str, self.parts)) or _WORDS.get(self.base) or f"a {self.base.__name__}"


@cache
def _own_fields(cls: type) -> dict[str, FieldType]:
    annotated = {name: FieldType(given) for name, given in inspect.get_annotations(cls, eval_str=True).items()}
    return {name: field for name, field in annotated.items() if field.base is not ClassVar}


CLASSES: "dict[str, type[HasFields]]" = {}  # those imported so far, by their names in saved files


@dataclass_transform(kw_only_default=True, eq_default=False)
class HasFields:
    """Takes its fields as keywords, and checks them. A dataclass would slow the import for each class.

    A wrong keyword is our mistake, so it is a TypeError. A wrong value comes from a model, so it is an OperandError.
    """

    saved_name: ClassVar[str]

    def __init_subclass__(cls, abstract: bool = False, saved_as: str = "") -> None:
        """Files name a class as it was first released, so one that is renamed gives that name in `saved_as`."""
        cls.saved_name = "" if abstract else saved_as or cls.__name__
        if not abstract and CLASSES.setdefault(cls.saved_name, cls).__module__ != cls.__module__:
            raise TypeError(f"{CLASSES[cls.saved_name]} is already saved as '{cls.saved_name}'")

    @classmethod
    @cache
    def declared_fields(cls) -> dict[str, FieldType]:
        """Worked out on first use, since most loads need few classes."""
        return {name: field for base in reversed(cls.__mro__) for name, field in _own_fields(base).items()}

    @classmethod
    @cache
    def saved_fields(cls) -> dict[str, FieldType]:
        return {name: field for name, field in cls.declared_fields().items() if field.saved}

    @classmethod
    @cache
    def required_fields(cls) -> frozenset[str]:
        return frozenset(name for name in cls.declared_fields() if not hasattr(cls, name))

    def __init__(self, **fields: Any) -> None:
        self._set(fields)
        if missing := self.required_fields().difference(fields):
            raise TypeError(f"{self.__class__.__name__} needs the field '{min(missing)}'")

    def replaced(self, **fields: Any) -> Self:
        copy = object.__new__(self.__class__)
        copy.__dict__.update(self.__dict__)
        copy._set(fields)
        return copy

    def _set(self, fields: dict[str, Any]) -> None:
        declared = self.declared_fields()
        for name, value in fields.items():
            if name not in declared:
                raise TypeError(f"{self.__class__.__name__} has no field '{name}'. {suggestion(name, declared)}")
            if not declared[name].holds(value):
                raise OperandError(f"{self.__class__.__name__}.{name} must be {declared[name]}, not {value!r:.60}")
        self.__dict__.update(fields)

    @classmethod
    def upgrade(cls, stored: dict[str, Any], version: int) -> dict[str, Any]:
        """Turns the JSON fields that a file of this version holds into today's. The result is checked like any."""
        return stored


@dataclass_transform(kw_only_default=False, eq_default=False)
class Record(HasFields, abstract=True):
    """A value within a field. It also takes its fields by position, and is equal to one with equal fields."""

    def __init__(self, *values: Any, **fields: Any) -> None:
        if values:
            fields = dict(zip(list(self.declared_fields())[: len(values)], values, strict=True), **fields)
        super().__init__(**fields)

    def _values(self) -> tuple[Any, ...]:
        return tuple([getattr(self, name) for name in self.declared_fields()])

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._values() == other._values()

    def __hash__(self) -> int:
        return hash(self._values())

    def __repr__(self) -> str:
        return f"{self.__class__.__name__}{self._values()}"
