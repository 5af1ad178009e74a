"""The steps for a picture of one line of text: scaling it, and turning it upright."""

import math
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from ....errors import ConfigError, InputError
from ....graph.dtypes import Array
from ...pictures import UPSIDE_DOWN
from ..base import Binding, Feeder, OfOneOutput, Reader, Sample
from ..images.pixels import Side
from ..scores import one_row
from .page import OcrStep, opencv
from .regions import page_turns, reading_order

MOST_WIDTH = 1 << 16


class TextLineStep(OcrStep):
    """Scales a line of text to a height, and pads it on the right."""

    height: Side = 48
    width: Side | None = Field(None, description="A fixed width, to which a longer line is squeezed")
    min_width: Side = Field(320, description="Without a fixed width, a shorter line is padded to this")
    group: int = Field(6, gt=0, description="Without a fixed width, this many of a page's lines share a padded width")

    @model_validator(mode="after")
    def _check_width(self) -> Self:
        if self.width and {"min_width", "group"} & self.model_fields_set:
            raise ValueError("min_width and group do not go with a fixed width")
        return self

    def bind(self, model: Binding) -> Feeder:
        name, resize = self.claim(model).name, opencv().resize

        def feed(samples: list[Sample]) -> None:
            ratios = [width / height for width, height in (sample.item.true_size for sample in samples)]
            for sample, ratio, width in zip(samples, ratios, self._padded_widths(ratios), strict=True):
                if width > MOST_WIDTH:
                    raise InputError(f"A line of text would be {width} pixels wide, and the limit is {MOST_WIDTH}.")
                size = min(math.ceil(self.height * ratio), width), self.height
                sample.feeds[name] = self.tensor(resize(np.asarray(self.in_color(sample.item)), size), width)

        return feed

    def _padded_widths(self, ratios: list[float]) -> list[int]:
        """Padding changes what a recogniser reads. So lines get the widths that RapidOCR's batches give them."""
        if self.width:
            return [self.width] * len(ratios)
        widths, order = [0] * len(ratios), np.argsort(ratios).tolist()
        for rank, line in enumerate(order):
            widest = order[min((rank // self.group + 1) * self.group, len(order)) - 1]
            widths[line] = max(int(self.height * ratios[widest]), self.min_width)
        return widths


class UprightStep(OfOneOutput):
    """Reads the probabilities of 0 and 180 degrees, and turns the picture for the model that comes after."""

    threshold: float = Field(0.9, ge=0.5, le=1, description="The picture is turned if 180 is more probable than this")

    def bind(self, model: Binding) -> Reader:
        output = self.output_of(model, whole=True)

        def probabilities(sample: Sample) -> Array:
            scores = one_row(output(sample), "upright")
            if len(scores) != 2:
                raise ConfigError(
                    f"upright needs two scores, for 0 and 180 degrees, but the model gives {len(scores)}."
                )
            return scores

        def arrange(lines: list[Sample]) -> list[Sample]:
            regions = [line.region for line in lines if line.region]
            if len(regions) < len(lines):
                return lines
            turns = page_turns(regions, [bool(probabilities(line)[1] > self.threshold) for line in lines])
            for line, region in zip(lines, regions, strict=True):
                line.region = region._replace(page_upside_down=turns == 2 + region.vertical)
            return [lines[position] for position in reading_order(regions, turns)]

        def read(sample: Sample) -> dict[str, bool]:
            """A line in doubt lies as its page does."""
            upright, upside_down = probabilities(sample).tolist()
            on_turned_page = sample.region and sample.region.page_upside_down
            turned = upright <= self.threshold if on_turned_page else upside_down > self.threshold
            if turned and "picture" in sample.offers:
                sample.offers["picture"] = sample.offers["picture"].oriented(UPSIDE_DOWN)
            return {"turned": turned}

        model.arranges = arrange
        return read
