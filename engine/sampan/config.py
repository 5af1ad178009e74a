"""Every option, defined once. The keywords of `load`, the setters, YAML keys and command-line flags all lead here."""

from __future__ import annotations

import operator
import os
import re
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from . import native
from .errors import ConfigError, suggestion
from .graph.dtypes import PRECISIONS
from .loaders import Source
from .runtime.device import Settings
from .runtime.layouts import detected_cache
from .runtime.place import Place

MOST_THREADS = 256


def _integer(value: Any, low: int, high: int) -> int:
    text = isinstance(value, str) and re.fullmatch(r"\s*\d{1,20}\s*", value)
    if isinstance(value, bool) or not (text or hasattr(value, "__index__")) or not low <= int(value) <= high:
        raise ValueError(f"a whole number from {low} to {high}")
    return int(value) if text else operator.index(value)


def parse_size(value: Any) -> int:
    """Bytes, or a number with a unit. As is usual for memory, KB, MB and GB count in powers of 1024."""
    match = re.fullmatch(r"\s*(\d{1,19}(?:\.\d+)?)\s*(?:([kmgt])i?)?(?:b|bytes?)?\s*", str(value).lower())
    if not match or ("." in match[1] and not match[2] and not float(match[1]).is_integer()):
        raise ValueError("a size such as 16MB, 16 MiB or 16777216")
    return min(int(float(match[1]) * 1024 ** (" kmgt".index(match[2] or " "))), 1 << 60)


def _positive_size(value: Any) -> int:
    if (size := parse_size(value)) == 0:
        raise ValueError("a size above 0, such as 2GB")
    return size


def parse_switch(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "false", "yes", "no", "on", "off", "1", "0"):
        raise ValueError("true or false")
    return word in ("true", "yes", "on", "1")


def _place(value: Any) -> Place:
    return value if isinstance(value, Place) else Place.parse(str(value))


def _precision(value: Any) -> str:
    if (precision := str(value).strip().lower()) not in PRECISIONS:
        raise ValueError(" or ".join(map(repr, PRECISIONS)))
    return precision


def _names(value: Any) -> tuple[str, ...]:
    names = (value,) if isinstance(value, str) or not isinstance(value, Iterable) else tuple(value)
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError("one or more tensor names")
    return tuple(dict.fromkeys(names))


class Option(NamedTuple):
    parse: Callable[[Any], Any]  # raises a ValueError that says what is expected
    default: Any  # None where it depends on the machine or the model
    help: str


OPTIONS = {
    "threads": Option(
        lambda value: _integer(value, 1, MOST_THREADS), None, "threads of one run; default: all usable cores"
    ),
    "place": Option(_place, Place(), "the device: cpu (the default), or cuda:0 and so on"),
    "precision": Option(
        _precision, "fp32", "of matrix products and convolutions: fp32 (the default), bf16, int8 or int4"
    ),
    "outputs": Option(_names, None, "any tensors of the graph to return instead of the model's outputs"),
    "optimize": Option(parse_switch, True, "fuse and fold operators; default: on"),
    "plans": Option(parse_switch, None, "run traced plans, not operator by operator; default: as optimize"),
    "l3_size": Option(
        parse_size, None, "the cache that runs are planned for, 0 for none; default: the last-level cache"
    ),
    "l3_locked": Option(parse_switch, False, "share that region with other predictors, taking turns; default: off"),
    "l3_autotune": Option(parse_switch, True, "time a few schedules for recurring shapes; default: on"),
    "seed": Option(lambda value: _integer(value, 0, (1 << 64) - 1), None, "for random operators; default: random"),
    "memory_limit": Option(_positive_size, None, "bytes that a run's tensors may take; default: all usable memory"),
    "map_weights": Option(
        parse_switch, False, "use the weights in their file, which then must not change; default: off"
    ),
}


class Config:
    """A model and its options. Options are attributes, and are checked when they are set."""

    model: Source | None
    threads: int | None
    place: Place
    precision: str
    outputs: tuple[str, ...] | None
    optimize: bool
    plans: bool | None
    l3_size: int | None
    l3_locked: bool
    l3_autotune: bool
    seed: int | None
    memory_limit: int | None
    map_weights: bool
    given: frozenset[str] = frozenset()  # the options that were set, and not left to their defaults

    def __init__(self, model: Source | None = None, **options: Any) -> None:
        self.model = model
        for name, value in (dict.fromkeys(OPTIONS) | options).items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "model":
            if name not in OPTIONS:
                raise ConfigError(f"There is no option '{name}'. {suggestion(name, OPTIONS)}")
            super().__setattr__("given", self.given - {name} if value is None else self.given | {name})
            try:
                value = OPTIONS[name].default if value is None else OPTIONS[name].parse(value)
            except (ValueError, TypeError) as expected:
                raise ConfigError(f"The option '{name}' must be {expected}, not {value!r}.") from None
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"Config({', '.join(f'{name}={getattr(self, name)!r}' for name in OPTIONS)})"

    def set_model_file(self, path: str | os.PathLike[str]) -> None:
        self.model = path

    def set_model_buffer(self, model: bytes) -> None:
        self.model = model

    def set_threads(self, threads: int) -> None:
        self.threads = threads

    def set_xpu_l3_cache_method(self, l3_size: int, locked: bool = False) -> None:
        """Bounds the region that the busiest tensors share. With `locked`, predictors take turns in one such region."""
        self.l3_size, self.l3_locked = l3_size, locked

    def set_xpu_workspace_l3_size_per_thread(self, l3_size: int = 64 << 20) -> None:
        """Deprecated, as in Paddle-Lite."""
        message = "set_xpu_workspace_l3_size_per_thread is deprecated: call set_xpu_l3_cache_method."
        warnings.warn(message, DeprecationWarning, stacklevel=2)
        self.set_xpu_l3_cache_method(l3_size)

    def set_xpu_l3_cache_autotune(self, autotune: bool = True) -> None:
        self.l3_autotune = autotune

    def settings(self) -> Settings:
        settings = Settings(
            place=self.place,
            isa=native.chosen_instruction_set(),
            threads=self.threads or native.usable_cores(),
            l3_size=detected_cache() if self.l3_size is None else self.l3_size,
            l3_locked=self.l3_locked,
            l3_autotune=self.l3_autotune,
            seed=int.from_bytes(os.urandom(8)) if self.seed is None else self.seed,
            memory_limit=self.memory_limit or native.usable_memory(),
        )
        if self.place.kind == "cpu":
            return settings
        if self.plans is False:
            raise ConfigError(f"{self.place} runs plans only. For plans=False, use the place 'cpu'.")
        from .runtime.cuda.device import fitted_to_device

        return fitted_to_device(settings, self.l3_size, self.memory_limit)
