"""Finds the files of a folder or a glob, in order, without holding their names in memory."""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path

from ...errors import InputError

_WINDOWS_HIDDEN = ("thumbs.db", "desktop.ini")


def is_pattern(text: str) -> bool:
    return any(character in text for character in "*?[")


def find_files(source: str) -> Iterator[str]:
    """All files under a folder, or those that match a glob, sorted by path."""
    if os.path.isdir(source):
        return _sorted_on_disk(_matches(source, ["**"]))
    parts = Path(source).expanduser().parts
    fixed = list(takewhile(lambda part: not is_pattern(part), parts[:-1]))
    folder = os.path.join("", *fixed)
    return _sorted_on_disk(_matches(folder, parts[len(fixed) :]) if os.path.isdir(folder or ".") else ())


def _matches(folder: str, patterns: Sequence[str]) -> Iterator[str]:
    """The glob module would first list each folder in full."""
    pattern, *rest = patterns
    if pattern == "**":
        yield from _matches(folder, rest or ["*"])
    try:
        with os.scandir(folder or ".") as entries:
            for entry in entries:
                hidden = entry.name.startswith(".") and not pattern.startswith(".")
                if hidden or entry.name.lower() in _WINDOWS_HIDDEN or not fnmatchcase(entry.name, pattern):
                    continue
                path = os.path.join(folder, entry.name)
                if pattern == "**":
                    yield from _matches(path, patterns) if entry.is_dir(follow_symlinks=False) else ()
                elif entry.is_dir():
                    yield from _matches(path, rest) if rest else ()
                elif not rest:
                    yield path
    except OSError as error:
        raise InputError(f"Cannot list the folder '{folder}': {error.strerror}.") from None


def _sorted_on_disk(paths: Iterable[str]) -> Iterator[str]:
    # Without a name, SQLite makes a temporary database, of which it keeps 2 MB in memory.
    with closing(sqlite3.connect("", check_same_thread=False)) as database:
        database.execute("CREATE TABLE found (path BLOB)")
        database.executemany("INSERT INTO found VALUES (?)", ((os.fsencode(path),) for path in paths))
        for (path,) in database.execute("SELECT DISTINCT path FROM found ORDER BY path"):
            yield os.fsdecode(path)
