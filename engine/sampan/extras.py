"""Optional dependencies."""

import importlib
from types import ModuleType

from .errors import ConfigError


def import_extra(module: str, package: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ConfigError(f"{purpose} needs a package that is not installed: pip install {package}") from None
