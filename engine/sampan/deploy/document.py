"""Reads a YAML file, and remembers the line of each key for error messages."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from ..errors import ConfigError, SampanError, printable
from ..writing import check_not_output

Where = tuple[str | int, ...]  # the keys and positions that lead to a value

MOST_BYTES = 1 << 20
MOST_VALUES = 100_000  # aliases can make a short file stand for very many values
MOST_DEPTH = 32


class SettingError(Exception):
    """A step's key does not suit the model or a file. The document adds the line."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class Document:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[Where, int] = {}
        check_not_output(path)
        try:
            with open(path, "rb") as file:
                data = file.read(MOST_BYTES + 1)
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise ConfigError(printable(f"Cannot read '{path}': {reason}.")) from None
        if len(data) > MOST_BYTES:
            raise self.error(
                (), f"the file has more than {MOST_BYTES:,} bytes. Long lists can go in files of their own."
            )
        try:
            self.content = self._parse(data)
        except yaml.MarkedYAMLError as error:
            line, text = (mark.line + 1, mark.buffer or "") if (mark := error.problem_mark) else (1, "")
            before, no_break, _ = text.partition("\xa0")
            hint = f" Line {before.count(chr(10)) + 1} has a no-break space: type a plain one." if no_break else ""
            hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else hint
            raise ConfigError(printable(f"{path}:{line}: this is not valid YAML: {error.problem}.{hint}")) from None
        except yaml.YAMLError as error:
            reason = str(error).splitlines()[0]
            raise self.error((), f"this is not text in UTF-8, or in UTF-16 with a byte-order mark: {reason}.") from None

    def _parse(self, data: bytes) -> Any:
        loader = _Loader(data)
        root = loader.get_single_node()
        if root is None:
            raise self.error((), "the file is empty. It needs at least `model: PATH`.")
        self._note_lines(root, ())
        return loader.construct_document(root)

    def _note_lines(self, node: yaml.Node, where: Where) -> None:
        self._lines.setdefault(where, node.start_mark.line + 1)
        if len(self._lines) > MOST_VALUES:
            raise self.error(where[:1], f"the file stands for more than {MOST_VALUES:,} values.")
        if len(where) > MOST_DEPTH:
            raise self.error(where, f"aliases nest more than {MOST_DEPTH} levels deep, or one holds itself.")
        if isinstance(node, yaml.SequenceNode):
            for position, item in enumerate(node.value):
                self._note_lines(item, (*where, position))
        elif isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    raise _problem("a key must be a name", key.start_mark)
                inner = (*where, key.value)
                earlier, self._lines[inner] = self._lines.get(inner), key.start_mark.line + 1
                if earlier:
                    raise self.error(inner, f"the key '{key.value}' is already set on line {earlier}.")
                self._note_lines(value, inner)

    def error(self, where: Sequence[str | int], message: str) -> ConfigError:
        """An error at the line of the nearest key that the file has."""
        known = (tuple(where[:depth]) for depth in range(len(where), -1, -1))
        line = next((self._lines[place] for place in known if place in self._lines), 1)
        return ConfigError(printable(f"{self.path}:{line}: {message}"))

    @contextmanager
    def blame(self, where: Where, prefix: str = "") -> Iterator[None]:
        """Gives any error the line of a key."""
        try:
            yield
        except SettingError as error:
            raise self.error((*where, error.key), str(error)) from error.__cause__
        except SampanError as error:
            raise self.error(where, f"{prefix}{error}") from error.__cause__


def _problem(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


class _Loader(yaml.SafeLoader):
    _depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._depth += 1
        if self._depth > MOST_DEPTH:
            raise _problem(f"it nests more than {MOST_DEPTH} levels deep", self.get_mark())
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        if node.tag.endswith((":int", ":float")) and len(node.value) > 100:  # in base 60 they take quadratic time
            raise _problem("the number is too long", node.start_mark)
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError, TypeError):  # such as `!!int x`, or a 13th month
            raise _problem(f"{node.value!r:.80} is no {node.tag.rpartition(':')[2]}", node.start_mark) from None
