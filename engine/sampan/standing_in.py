"""Makes sampan's modules answer to another package's name, in this process."""

import sys
import warnings
from collections.abc import Iterator, Mapping
from importlib.machinery import ModuleSpec
from importlib.metadata import Distribution, DistributionFinder
from pathlib import Path
from types import ModuleType
from typing import Any


def add_module(name: str, members: Mapping[str, Any]) -> None:
    """The packages above it are made too, where they are missing."""
    parent, _, own = name.rpartition(".")
    if parent and parent not in sys.modules:
        add_module(parent, {})
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(members, __path__=[], __spec__=ModuleSpec(name, None, is_package=True))
    if parent:
        setattr(sys.modules[parent], own, module)


def warn_if_imported(name: str) -> None:
    if name in sys.modules:
        warnings.warn(f"{name} is already imported, and the modules that hold it keep using it.", stacklevel=3)


class _Release(Distribution):
    def __init__(self, name: str, version: str) -> None:
        self._text = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"

    def read_text(self, filename: str) -> str | None:
        return self._text if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parent / path


class _ReleaseFinder(DistributionFinder):
    def __init__(self, name: str, version: str) -> None:
        self._name, self._version = name, version

    def find_spec(self, *arguments: Any, **options: Any) -> None:
        """The modules are in `sys.modules` already."""

    def find_distributions(self, context: Any = None) -> Iterator[Distribution]:
        if context and context.name == self._name:
            yield _Release(self._name, self._version)


def announce(name: str, version: str) -> None:
    """Packages ask `importlib.metadata` whether what they need is installed."""
    sys.meta_path.append(_ReleaseFinder(name, version))
