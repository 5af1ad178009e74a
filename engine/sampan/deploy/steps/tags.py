"""The step that gives each token its tag."""

import re
from statistics import fmean
from typing import Any

from pydantic import ConfigDict, Field

from ...errors import ConfigError, InputError
from ..document import SettingError
from .base import Binding, OfOneOutput, Reader, Sample, blame
from .labels import Entries, read_labels
from .scores import one_sequence, softmax

_MARKED = re.compile(r"(?P<front>[BIESLU])-(?P<name>.+)|(?P<stem>.+)-(?P<back>[BIESLU])")


class TagsStep(OfOneOutput):
    """Gives each token's tag, from the tags' numbers or from their logits."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    labels: Entries | None = Field(None, description="A list or a file; default: the numbers of the tags")
    group: bool = Field(False, description="Joins tokens into words or entities by marks such as B-PER or PER-I")

    def bind(self, model: Binding) -> Reader:
        if not model.has_tokens:
            raise SettingError("", "tags needs the text or the characters step before its model.")
        if self.group and self.labels is None:
            raise SettingError("group", "group needs labels.")
        output = self.output_of(model)
        with blame("labels"):
            labels = None if self.labels is None else read_labels(self.labels)

        def label(number: int) -> str:
            if labels is not None and not 0 <= number < len(labels):
                raise ConfigError(f"tags has {len(labels)} labels, but the model gives the tag {number}.")
            return labels[number] if labels else str(number)

        def read(sample: Sample) -> list[dict[str, Any]]:
            if not isinstance(sample.item, str):
                raise InputError("tags needs text, not arrays.")
            array = output(sample)
            if array.dtype.kind in "iu":
                found: list[dict[str, Any]] = [{"tag": label(number)} for number in array.ravel().tolist()]
            else:
                rows = softmax(one_sequence(array, "tags"))
                if labels is not None and len(labels) != rows.shape[1]:
                    raise ConfigError(f"tags has {len(labels)} labels, but the model gives {rows.shape[1]} scores.")
                found = [{"tag": label(int(row.argmax())), "score": float(row.max())} for row in rows]
            if len(found) < len(sample.spans):
                raise ConfigError(f"tags needs a tag for each of {len(sample.spans)} tokens, but gets {len(found)}.")
            pairs = zip(found, sample.spans, strict=False)  # a model of fixed length also tags its padding
            tokens = [tag | {"start": start, "end": end} for tag, (start, end) in pairs if start < end]
            parts = _grouped(tokens) if self.group else tokens
            return [{"text": sample.item[part["start"] : part["end"]], **part} for part in parts]

        return read


def _grouped(tokens: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """B begins a group, E and L end one, S and U stand alone, and O is outside all."""
    groups: list[tuple[str, list[dict[str, Any]]]] = []
    growing = None
    for token in tokens:
        match = _MARKED.fullmatch(token["tag"])
        mark, name = (match["front"] or match["back"], match["name"] or match["stem"]) if match else ("I", token["tag"])
        if name != growing or mark in "BSU":
            groups.append((name, []))
        groups[-1][1].append(token)
        growing = name if mark in "BI" else None
    return [
        members[0] | {"tag": name, "end": members[-1]["end"]} | _mean_score(members)
        for name, members in groups
        if name != "O"
    ]


def _mean_score(members: list[dict[str, Any]]) -> dict[str, float]:
    return {"score": fmean(member["score"] for member in members)} if "score" in members[0] else {}
