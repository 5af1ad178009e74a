"""What the steps before and after a model have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from pydantic import Field

from ...errors import SampanError, suggestion
from ...graph.dtypes import STRING, Array, is_container
from ...graph.graph import TensorInfo
from ...predictor import Outputs, Predictor, load
from ..document import SettingError
from ..fields import Section
from ..items import Kind
from ..pictures import Image, Picture
from ..sources import unpacked
from .ocr.regions import TextRegion


class TextWindow(NamedTuple):
    """The place of one run in a text that needs several."""

    own: Array  # for each token, whether it counts here and not in a neighbour
    weight: int  # how much of the text the window stands for
    width: int  # its tokens, with the padding
    fixed: bool  # whether the model takes only this width


class PicturePlace(NamedTuple):
    """Where a picture lies in the model's input. Sizes are width and height."""

    picture: tuple[int, int]
    canvas: tuple[int, int]
    box: tuple[int, int, int, int]  # its left, top, right and bottom; beyond the canvas if it is cropped

    @property
    def zoom(self) -> Array:
        return np.asarray(np.subtract(self.box[2:], self.box[:2]) / self.picture)

    def in_picture(self, corners: Array) -> Array:
        return np.asarray((corners - self.box[:2] * 2) / np.tile(self.zoom, 2))


class Hearing(NamedTuple):
    """What the audio step tells a step that runs the model on one window after another."""

    input: str
    rate: int
    most: int  # samples in a run
    feeds: Callable[[Array], dict[str, Array]]


@dataclass(slots=True)
class Sample:
    """One item, one window of a text or one region of a page, on its way through one model."""

    item: Any
    feeds: dict[str, Any] = field(default_factory=dict)
    lods: dict[str, Any] = field(default_factory=dict)
    fillers: dict[str, int] = field(default_factory=dict)  # for the inputs that may be padded along their tokens
    spans: list[tuple[int, int]] = field(default_factory=list)  # each token's place in the text; empty if special
    second: int = 0  # the token with which a pair's second text begins
    window: TextWindow | None = None  # set if the feeds hold only a part of the text
    windows: Callable[[Sample], Iterator[Sample]] | None = None  # makes all those parts, given this sample
    truncated: int | None = None  # the tokens that a max_length has cut
    prefix: str | None = None  # in place of the text step's
    window_tokens: int = 0  # of all the windows that have been read
    prompt: list[int] = field(default_factory=list)  # from the prompt step, for generate
    on_text: Callable[[str], None] | None = None  # is given generated text as it comes
    placement: PicturePlace | None = None  # from the image step
    page: Any = None  # from the page step, for text_boxes
    region: TextRegion | None = None  # from text_boxes, for the models after it
    outputs: Outputs = field(default_factory=Outputs)
    results: dict[str, Any] = field(default_factory=dict)
    offers: dict[Kind, Any] = field(default_factory=dict)  # what the next model may take
    record: dict[str, Any] = field(default_factory=dict)  # what the models have found out about a region
    successors: list[Sample] | None = None  # what goes on in its place: a page's regions, or nothing

    def set_tokens(self, spans: list[tuple[int, int]], fillers: dict[str, int], window: TextWindow | None) -> None:
        """Inputs from two tokenisers have two lengths, so they are not padded."""
        self.spans, self.fillers, self.window = spans, {} if self.spans else fillers, self.window or window

    @property
    def weight(self) -> int:
        return self.window.weight if self.window else 1

    def add_feed(self, name: str, given: Any) -> None:
        """An array, or the pair of rows and LoD that `pack_sequences` returns."""
        if isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], list) and hasattr(given[0], "shape"):
            given, self.lods[name] = given
        self.feeds[name] = given

    def handed_on(self, kind: Kind) -> Sample:
        """The sample of the next model, which takes this kind of item."""
        return Sample(
            self.offers[kind],
            truncated=self.truncated,
            region=self.region,
            offers=dict(self.offers),
            record=dict(self.record),
        )

    def onward(self) -> list[Sample]:
        return [self] if self.successors is None else self.successors


Feeder: TypeAlias = Callable[[list[Sample]], None]
Reader: TypeAlias = Callable[[Sample], Any]
RunParts: TypeAlias = Callable[[Iterable[Sample]], Iterator[Sample]]  # gives each part of an item its outputs
InTime: TypeAlias = Callable[[Iterable[Any]], Iterator[Any]]  # raises once an item has taken too long


@dataclass(frozen=True)
class Pooled:
    """A reader that keeps a little of each window, so that a long text's outputs are never in memory at once."""

    of_window: Callable[[Sample], Any]
    of_text: Callable[[Sample, list[Any]], Any]

    def __call__(self, sample: Sample) -> Any:
        return self.of_text(sample, [self.of_window(sample)])

    def given(self, windows: list[Any]) -> Reader:
        return lambda sample: self.of_text(sample, windows)


def weighted_mean(arrays: Sequence[Array], weights: Sequence[int]) -> Array:
    if len(arrays) == 1:
        return arrays[0]
    with np.errstate(invalid="ignore"):
        total = sum(array.astype(np.float64) * weight for array, weight in zip(arrays, weights, strict=True))
    return np.asarray(total / sum(weights), arrays[0].dtype)


@contextmanager
def blame(key: str) -> Iterator[None]:
    try:
        yield
    except SampanError as error:
        raise SettingError(key, f"{key}: {error}") from None


class Binding:
    """One model, as its steps see it while they are set up."""

    def __init__(self, predictor: Predictor, earlier: Binding | None, run_parts: RunParts, in_time: InTime) -> None:
        self.predictor, self.earlier, self.run_parts, self.in_time = predictor, earlier, run_parts, in_time
        self.free = {info.name: info for info in predictor.inputs}
        self.offers: set[Kind] = {"arrays", *(earlier.offers if earlier else ())}
        self.array_names = predictor.get_output_names()  # those on offer
        self.per_region: bool = earlier is not None and (earlier.per_region or earlier.finds_regions)
        self.finds_regions: bool = False
        self.tokenizers = 0  # steps that turn the text into tokens
        self.has_subwords = False
        self.in_bytes: Callable[[Picture], Image] = Picture.image  # by the step of pixels, for the plugins before it
        self.tile_feeds: Callable[[Array], dict[str, Any]] | None = None  # from the page step, for text_boxes
        # Given one item's samples with their outputs, it puts them in the order in which they are read.
        self.arranges: Callable[[list[Sample]], list[Sample]] | None = None
        self.places_pictures = self.crops_pictures = False
        self.reads_places = False  # whether a step needs to know where the picture lay
        self.hearing: Hearing | None = None
        self.prompt_tokenizer: Any = None
        self.runs_itself = False  # whether a step after the model runs it, as often as it needs
        self.companions: list[Predictor] = []
        self.needed_whole: set[str] = set()  # the outputs that are joined over a long text's windows
        # Is told of a sample that the model has refused, and of the timeout. True if shorter windows will do.
        self.shortens: Callable[[Sample, float | None], bool] | None = None

    @property
    def metadata(self) -> dict[str, str]:
        return self.predictor._model.graph.metadata

    def load_companion(self, address: str) -> Predictor:
        """A decoder that a step runs, with this model's options."""
        options = {key: value for key, value in self.predictor._model.options.items() if key != "optimize"}
        self.companions.append(load(unpacked(address), **options))
        return self.companions[-1]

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

    def output_of(self, model: Binding, whole: bool = False) -> Callable[[Sample], Array]:
        """With `whole`, that for a long text is joined over its windows."""
        names = model.predictor.get_output_names()
        name = self.output or names[0]
        if name not in names:
            raise SettingError("output", f"the model has no output '{name}'. {suggestion(name, names)}")
        info = model.predictor.outputs[names.index(name)]
        if info.dtype == STRING or is_container(info.dtype):
            raise SettingError("output", f"the step needs numbers, but the output '{name}' is {info.describe()}.")
        if whole:
            model.needed_whole.add(name)
        return lambda sample: sample.outputs[name]


def one_by_one(feed: Callable[[Sample], None]) -> Feeder:
    def feed_all(samples: list[Sample]) -> None:
        for sample in samples:
            feed(sample)

    return feed_all
