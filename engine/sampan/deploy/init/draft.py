"""A deployment file in the making."""

from dataclasses import dataclass, field
from typing import Any

import yaml
from pydantic import ValidationError

from ...errors import printable
from ..steps import POSTPROCESS, PREPROCESS


@dataclass
class Draft:
    job: str
    model: str
    example: str  # of an item
    sections: dict[str, list[str]] = field(default_factory=lambda: {"preprocess": [], "postprocess": []})
    unknown: list[str] = field(default_factory=list)  # what the files do not say, or what no step follows

    def before(self, step: str, reason: str, /, **keys: Any) -> None:
        self._add("preprocess", step, reason, keys)

    def after(self, step: str, reason: str, /, **keys: Any) -> None:
        self._add("postprocess", step, reason, keys)

    def _add(self, section: str, step: str, reason: str, keys: dict[str, Any]) -> None:
        keys = {key: value for key, value in keys.items() if value is not None}
        try:
            (PREPROCESS | POSTPROCESS)[step].model_validate(keys)
        except ValidationError as invalid:
            fault = invalid.errors()[0]
            raise ValueError(f"{' '.join(map(str, [step, *fault['loc'][:1]]))}: {fault['msg']}") from None
        self.sections[section] += [f"  # {reason}", f"  - {step}:"]
        self.sections[section] += [_entry(key, value, " " * 6) for key, value in keys.items()]

    def text(self, name: str) -> str:
        comments = [f"{self.job}: sampan run {name} {self.example}", *(f"To check: {note}" for note in self.unknown)]
        lines = [f"# {printable(' '.join(comment.split()))}" for comment in comments] + [
            _entry("model", self.model, "")
        ]
        for section, steps in self.sections.items():
            lines += [f"{section}:", *steps] if steps else []
        return "\n".join(lines) + "\n"


class _Dumper(yaml.SafeDumper):
    """Quotes all text, so that no reader takes a label such as 1e3 or no for anything else."""


_Dumper.add_representer(str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, '"'))


def _entry(key: str, value: Any, indent: str) -> str:
    text = yaml.dump([value], Dumper=_Dumper, default_flow_style=True, allow_unicode=True, width=100).strip()[1:-1]
    return f"{indent}{key}: " + text.replace("\n", "\n" + indent)
