"""Finds a class by its name in saved files. No text from a file ever names a module."""

import os
import re
import sys
from collections.abc import Iterator
from functools import cache
from importlib import import_module

from ..graph.fields import CLASSES, HasFields
from . import __path__


def saved_class(name: str) -> type[HasFields] | None:
    if name not in CLASSES and name in _homes():
        import_module(_homes()[name])
    if name not in CLASSES:  # a frozen program has no sources
        import_operators()
    return CLASSES.get(name)


def import_operators() -> None:
    import pkgutil

    for module in pkgutil.walk_packages(__path__, f"{__package__}."):
        import_module(module.name)


@cache
def _homes() -> dict[str, str]:
    """The classes that are not imported yet, with their modules. Searching the sources is quicker than importing."""
    homes: dict[str, str] = {}
    for module, path in _sources(__path__[0], __package__):
        if module not in sys.modules:
            with open(path, "rb", buffering=0) as source:
                names = re.findall(rb'\nclass (?:.*saved_as=")?(\w+)', source.read())
            homes |= dict.fromkeys(map(bytes.decode, names), module)
    return homes


def _sources(folder: str, package: str) -> Iterator[tuple[str, str]]:
    for entry in list(os.scandir(folder)) if os.path.isdir(folder) else ():
        if entry.name.startswith("__"):
            continue
        if entry.name.endswith(".py"):
            yield f"{package}.{entry.name[:-3]}", entry.path
        else:
            yield from _sources(entry.path, f"{package}.{entry.name}")
