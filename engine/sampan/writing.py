"""Writes files atomically, and never over a file that is being read."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import IO

from .errors import ConfigError, printable

_ACCESS_LIST = "system.posix_acl_access"

_outputs: ContextVar[tuple[tuple[Path, os.stat_result], ...]] = ContextVar("outputs", default=())


@contextmanager
def about_to_write(*paths: Path) -> Iterator[None]:
    """Within this block, `check_not_output` refuses these files, under any name. Read all inputs before writing."""
    existing = [(path, path.stat()) for path in paths if os.path.isfile(path)]
    token = _outputs.set((*_outputs.get(), *existing))
    try:
        yield
    finally:
        _outputs.reset(token)


def check_not_output(path: str | os.PathLike[str]) -> None:
    """Whatever reads a user's file calls this first."""
    if not (outputs := _outputs.get()) or not os.path.isfile(path):
        return
    status = os.stat(path)
    for output, output_status in outputs:
        if os.path.samestat(status, output_status):
            role = "the output" if Path(path) == output else f"the same file as the output '{output}'"
            raise ConfigError(printable(f"'{path}' is {role}, so it cannot be an input. Give the output another name."))


def write_file(path: Path, write: Callable[[IO[bytes]], object]) -> None:
    """Replaces the file only once it is complete, so whoever has the old one open or mapped keeps it."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # such as /dev/stdout
            with open(path, "wb") as file:
                write(file)
        else:
            _replace(Path(os.path.realpath(path)), write)
    except (OSError, ValueError) as error:
        raise ConfigError(printable(f"Cannot write '{path}': {getattr(error, 'strerror', None) or error}.")) from None


def _replace(target: Path, write: Callable[[IO[bytes]], object]) -> None:
    draft, exists = target.with_name(f".sampan-{os.urandom(8).hex()}"), target.exists()
    first_mode = target.stat().st_mode & 0o600 if exists else 0o666  # whoever opens it early could read it later
    try:
        with open(draft, "xb", opener=partial(os.open, mode=first_mode)) as file:
            if exists:
                _copy_permissions(target, file.fileno())
            write(file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        with suppress(OSError):
            draft.unlink()


def _copy_permissions(original: Path, descriptor: int) -> None:
    status = original.stat()
    with suppress(OSError):  # a user may choose only among their own groups
        os.fchown(descriptor, -1, status.st_gid)
    mode = status.st_mode & 0o777
    if os.fstat(descriptor).st_gid == status.st_gid:
        _copy_access_list(original, descriptor)
    else:
        common = mode >> 3 & mode & 0o7  # the group has other members now, so it must not matter who is in it
        mode = mode & 0o700 | common << 3 | common
    with suppress(PermissionError):  # a file system such as FAT has one mode for all files
        os.fchmod(descriptor, mode)
    with suppress(OSError):  # only root may give a file away
        os.fchown(descriptor, status.st_uid, -1)


def _copy_access_list(original: Path, descriptor: int) -> None:
    """If the original has none, the one that a new file inherits from its folder goes."""
    try:
        if _ACCESS_LIST in os.listxattr(original):
            os.setxattr(descriptor, _ACCESS_LIST, os.getxattr(original, _ACCESS_LIST))
        elif _ACCESS_LIST in os.listxattr(descriptor):
            os.removexattr(descriptor, _ACCESS_LIST)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
