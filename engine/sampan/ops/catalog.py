"""Finds a class by its name in saved files. No text from a file ever names a module."""

from collections.abc import Iterator
from importlib import import_module

from ..graph.fields import CLASSES, HasFields

# Importing all operators would slow the start, so the search begins where most models' operators are.
_USUAL = """products.matmul reductions.normalization products.conv reductions.reduce movement.sizes attention.fused
    movement.axes reductions.pooling movement.indexing elementwise.quantization products.integer images.resize"""


def operator_modules() -> Iterator[str]:
    yield from (f"{__package__}.{name}" for name in _USUAL.split())
    import pkgutil

    from . import __path__

    yield from (module.name for module in pkgutil.walk_packages(__path__, f"{__package__}."))


def saved_class(name: str) -> type[HasFields] | None:
    if name not in CLASSES:
        for module in operator_modules():
            import_module(module)
            if name in CLASSES:
                break
    return CLASSES.get(name)
