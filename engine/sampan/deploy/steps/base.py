"""What the steps before and after a model have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from pydantic import Field

from ...errors import SampanError, suggestion
from ...graph.dtypes import STRING, Array, is_container
from ...graph.graph import TensorInfo
from ...predictor import Outputs, Predictor
from ..document import SettingError
from ..fields import Section
from ..items import Kind


@dataclass(slots=True)
class Sample:
    """One item, or one region of a page, on its way through one model."""

    item: Any
    feeds: dict[str, Any] = field(default_factory=dict)
    lods: dict[str, Any] = field(default_factory=dict)
    fillers: dict[str, int] = field(default_factory=dict)  # for the inputs that may be padded along their tokens
    spans: list[tuple[int, int]] = field(default_factory=list)  # each token's place in the text; empty if special
    page: Any = None  # from the page step, for text_boxes
    outputs: Outputs = field(default_factory=Outputs)
    results: dict[str, Any] = field(default_factory=dict)
    offers: dict[Kind, Any] = field(default_factory=dict)  # what the next model may take
    record: dict[str, Any] = field(default_factory=dict)  # what the models have found out about a region
    successors: list[Sample] | None = None  # what goes on in its place: a page's regions, or nothing

    def set_tokens(self, spans: list[tuple[int, int]], fillers: dict[str, int]) -> None:
        """Inputs from two tokenisers have two lengths, so they are not padded."""
        self.spans, self.fillers = spans, {} if self.spans else fillers

    def add_feed(self, name: str, given: Any) -> None:
        """An array, or the pair of rows and LoD that `pack_sequences` returns."""
        if isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], list) and hasattr(given[0], "shape"):
            given, self.lods[name] = given
        self.feeds[name] = given

    def onward(self) -> list[Sample]:
        return [self] if self.successors is None else self.successors


Feeder: TypeAlias = Callable[[list[Sample]], None]
Reader: TypeAlias = Callable[[Sample], Any]


@contextmanager
def blame(key: str) -> Iterator[None]:
    try:
        yield
    except SampanError as error:
        raise SettingError(key, f"{key}: {error}") from None


class Binding:
    """One model, as its steps see it while they are set up."""

    def __init__(self, predictor: Predictor, earlier: Binding | None) -> None:
        self.predictor, self.earlier = predictor, earlier
        self.free = {info.name: info for info in predictor.inputs}
        self.offers: set[Kind] = {"arrays", *(earlier.offers if earlier else ())}
        self.array_names = predictor.get_output_names()  # those on offer
        self.per_region: bool = earlier is not None and (earlier.per_region or earlier.finds_regions)
        self.finds_regions: bool = False
        self.has_tokens = self.has_page = False

    @property
    def metadata(self) -> dict[str, str]:
        return self.predictor._model.graph.metadata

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
        info = model.predictor.outputs[names.index(name)]
        if info.dtype == STRING or is_container(info.dtype):
            raise SettingError("output", f"the step needs numbers, but the output '{name}' is {info.describe()}.")
        return lambda sample: sample.outputs[name]


def one_by_one(feed: Callable[[Sample], None]) -> Feeder:
    def feed_all(samples: list[Sample]) -> None:
        for sample in samples:
            feed(sample)

    return feed_all
