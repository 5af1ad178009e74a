"""The shapes that a model is run on before its first item."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, TypeAlias

import numpy as np
from pydantic import Discriminator, Field, Tag

from ..errors import InputError
from ..graph.dtypes import FLOAT32, STRING
from ..predictor import Predictor
from .fields import Section

MOST_ELEMENTS = 1 << 28

Shape: TypeAlias = Annotated[tuple[Annotated[int, Field(ge=0, le=MOST_ELEMENTS)], ...], Field(max_length=32)]


class Sequences(Section):
    """The shape of an input that has a LoD."""

    shape: Shape
    lod: tuple[tuple[int, ...], ...]


def _form(given: Any) -> str:
    return "a mapping" if isinstance(given, dict) else "a list"


_Input: TypeAlias = Annotated[
    Annotated[Shape, Tag("a list")] | Annotated[Sequences, Tag("a mapping")], Discriminator(_form)
]
Warmup: TypeAlias = Annotated[
    Annotated[Shape, Tag("a list")] | Annotated[dict[str, _Input], Tag("a mapping")], Discriminator(_form)
]


def warm_up(predictor: Predictor, shapes: Warmup) -> None:
    """One shape stands for every input. All values are 1, which suits masks and indices."""
    dtypes = {info.name: info.dtype for info in predictor.inputs}
    feeds, lods = {}, {}
    for name, given in (shapes if isinstance(shapes, Mapping) else dict.fromkeys(dtypes, shapes)).items():
        dtype = dtypes.get(name, FLOAT32)  # the predictor tells a wrong name from that of a pruned input
        shape = given.shape if isinstance(given, Sequences) else given
        if math.prod(filter(None, shape)) > MOST_ELEMENTS:
            raise InputError(f"an input may have {MOST_ELEMENTS:,} elements at most.")
        feeds[name] = np.full(shape, "1" if dtype == STRING else 1, dtype)
        if isinstance(given, Sequences):
            lods[name] = given.lod
    predictor.run(feeds, lods)
