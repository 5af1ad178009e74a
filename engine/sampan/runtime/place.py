"""The name of a device."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ..errors import ConfigError


@dataclass(frozen=True)
class Place:
    kind: str = "cpu"
    index: int = 0

    def __post_init__(self) -> None:
        if self.kind not in ("cpu", "cuda") or type(self.index) is not int or self.index < 0:
            raise ConfigError(f"A place is 'cpu' or 'cuda' with an index from 0 up, not {self.kind!r}, {self.index!r}.")

    @staticmethod
    def parse(text: str) -> Place:
        match = re.fullmatch(r"(cpu|cuda)(?::(\d{1,6}))?", text.strip().lower())
        if not match:
            raise ConfigError(f"A place is written as 'cpu' or 'cuda:0', not {text!r}.")
        return Place(match[1], int(match[2] or 0))

    def __str__(self) -> str:
        return "cpu" if self == Place() else f"{self.kind}:{self.index}"
