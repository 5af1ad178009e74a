"""Writes files atomically."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from .errors import ConfigError, printable


def write_file(path: Path, write: Callable[[IO[bytes]], object]) -> None:
    """Replaces the file only once it is complete, so whoever has the old one open or mapped keeps it."""
    special = os.path.exists(path) and not os.path.isfile(path)  # such as /dev/stdout
    partial = None
    try:
        target = path if special else path.resolve()
        partial = None if special else target.with_name(f".sampan-{os.urandom(8).hex()}")
        with open(partial or target, "wb") as file:
            write(file)
            if partial:
                file.flush()
                os.fsync(file.fileno())
                partial.replace(target)
    except (OSError, ValueError) as error:
        raise ConfigError(printable(f"Cannot write '{path}': {getattr(error, 'strerror', None) or error}.")) from None
    finally:
        if partial:
            with suppress(OSError):
                partial.unlink()
