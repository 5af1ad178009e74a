"""Opens the files of one load, and notices if one of them changes meanwhile."""

import mmap
import os
import stat
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from .. import native
from ..errors import ModelError, printable
from ..writing import check_not_output

MAPPED_BYTES = 1 << 22  # smaller files are read at once


class SourceFile(NamedTuple):
    path: Path  # with its links resolved
    status: os.stat_result  # when it was opened

    def is_at(self, path: Path) -> bool:
        return os.path.isfile(path) and os.path.isfile(self.path) and path.samefile(self.path)

    def is_current(self) -> bool:
        """Whether its path still leads to the bytes that were read."""
        return self._stamp_now() == _stamp(self.status)

    def was_rewritten(self) -> bool:
        """Deleting a file, or renaming another over it, leaves its bytes to whoever has it open."""
        return self._stamp_now() not in (None, _stamp(self.status))

    def _stamp_now(self) -> tuple[int, int] | None:
        """None if the path no longer leads to the same file."""
        try:
            now = self.path.stat()
        except OSError:
            return None
        return _stamp(now) if os.path.samestat(now, self.status) else None


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


class OpenedFiles:
    """A context that spans the load. If a file changes within it, that is its error, whatever else went wrong."""

    def __init__(self) -> None:
        self._files: dict[Path, SourceFile] = {}
        self._watches: list[tuple[Path, native.MappingWatch]] = []
        self._watching = False
        self._last_read = b""

    @property
    def only_small_file(self) -> bytes:
        """Its bytes, if the load has read one file at once and no other."""
        return self._last_read if len(self._files) <= 1 else b""

    @property
    def sources(self) -> tuple[SourceFile, ...]:
        """In the order of their opening, so the one with the graph comes first."""
        return tuple(self._files.values())

    def __enter__(self) -> Self:
        self._watching = True
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        watches, self._watches, self._watching = self._watches, [], False
        changed = [path for path, watch in watches if watch.close()]
        changed += [path for path, file in self._files.items() if file.was_rewritten()]
        if changed and isinstance(error, Exception | None):
            message = f"'{changed[0]}' changed or became unreadable during the load. Load it again once it is complete."
            raise ModelError(printable(message)) from None

    def open(self, path: Path) -> memoryview:
        """Within the context a large file is mapped, so that it is never in memory whole beside its packed weights."""
        check_not_output(path)
        try:
            with open(path, "rb") as file:
                status = os.fstat(file.fileno())
                if stat.S_ISCHR(status.st_mode):  # such as /dev/zero, which has no end
                    raise ValueError("it is a device")
                if stat.S_ISREG(status.st_mode):
                    self._files.setdefault(path, SourceFile(path.resolve(), status))
                if status.st_size < MAPPED_BYTES or not self._watching:
                    self._last_read = file.read()
                    return memoryview(self._last_read)
                data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        except (OSError, ValueError) as error:
            raise ModelError(printable(f"Cannot read '{path}': {getattr(error, 'strerror', None) or error}.")) from None
        self._watches.append((path, native.MappingWatch(np.frombuffer(data, np.uint8))))
        return data
