"""What the steps before and after a model have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from pydantic import Field

from ...errors import ConfigError, suggestion
from ...graph.dtypes import Array
from ...graph.graph import TensorInfo
from ...predictor import Outputs, Predictor
from ..fields import Section

Kind: TypeAlias = Literal["picture", "text", "arrays"]


@dataclass(slots=True)
class Sample:
    """One item, or one region of a page, on its way through one model."""

    item: Any
    feeds: dict[str, Any] = field(default_factory=dict)
    lods: dict[str, Any] = field(default_factory=dict)
    fillers: dict[str, int] = field(default_factory=dict)  # for the inputs that may be padded along their tokens
    spans: list[tuple[int, int]] = field(default_factory=list)  # each token's place in the text; empty if special
    outputs: Outputs = field(default_factory=Outputs)
    results: dict[str, Any] = field(default_factory=dict)


Feeder: TypeAlias = Callable[[list[Sample]], None]
Reader: TypeAlias = Callable[[Sample], Any]


class SettingError(Exception):
    """A step's key does not suit the model or a file. The deployment adds the line."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


@contextmanager
def blame(key: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise SettingError(key, f"{key}: {error}") from None


class Binding:
    """One model, as its steps see it while they are set up."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self.free = {info.name: info for info in predictor.inputs}
        self.takes: Kind = "arrays"

    def claim(self, name: str | None, key: str = "input") -> TensorInfo:
        """The input that a step fills. It need not be named if it is the only one left."""
        if name is None and len(self.free) == 1:
            [name] = self.free
        if name not in self.free:
            hint = suggestion(name or "", self.free) if self.free else "Each one has its step already."
            raise SettingError(key, f"{key}: must name the model's input that the step fills. {hint}")
        return self.free.pop(name)


class Preprocess(Section):
    @property
    def takes(self) -> Kind:
        raise NotImplementedError

    def bind(self, model: Binding) -> Feeder:
        """Returns what fills the feeds of one item's samples. Any number of threads may call that at once."""
        raise NotImplementedError


class Postprocess(Section):
    def bind(self, model: Binding) -> Reader:
        """Returns what turns a sample's outputs into this step's result."""
        raise NotImplementedError


class OfOneOutput(Postprocess):
    output: str | None = Field(None, description="The model's output that it reads; default: the first")

    def output_of(self, model: Binding) -> Callable[[Sample], Array]:
        names = model.predictor.get_output_names()
        name = self.output or names[0]
        if name not in names:
            raise SettingError("output", f"the model has no output '{name}'. {suggestion(name, names)}")
        return lambda sample: sample.outputs[name]


def one_by_one(feed: Callable[[Sample], None]) -> Feeder:
    def feed_all(samples: list[Sample]) -> None:
        for sample in samples:
            feed(sample)

    return feed_all
