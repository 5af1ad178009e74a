"""Reads a YAML file, and remembers the line of each key for error messages."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from ..errors import ConfigError, printable

Where = tuple[str | int, ...]  # the keys and positions that lead to a value

MOST_VALUES = 100_000  # aliases can make a short file stand for very many values


class Document:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[tuple[str | int, ...], int] = {}
        try:
            loader = yaml.SafeLoader(path.read_bytes())
            root = loader.get_single_node()
            if root is None:
                raise self.error((), "the file is empty. It needs at least `model: PATH`.")
            self._note_lines(root, ())
            self.content: Any = loader.construct_document(root)
        except OSError as error:
            raise ConfigError(f"Cannot read '{path}': {error.strerror}.") from None
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise ConfigError(printable(f"{path}:{line}: this is not valid YAML: {error.problem}.")) from None
        except (yaml.YAMLError, ValueError) as error:
            raise ConfigError(printable(f"{path}: this is not YAML in UTF-8 or UTF-16: {error}")) from None
        except RecursionError:
            raise self.error((), "the file nests too deeply, or an alias holds itself.") from None

    def _note_lines(self, node: yaml.Node, where: tuple[str | int, ...]) -> None:
        self._lines.setdefault(where, node.start_mark.line + 1)
        if len(self._lines) > MOST_VALUES:
            raise self.error((), f"the file stands for more than {MOST_VALUES:,} values.")
        if isinstance(node, yaml.SequenceNode):
            for position, item in enumerate(node.value):
                self._note_lines(item, (*where, position))
        elif isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                inner = (*where, key.value if isinstance(key.value, str) else "?")
                earlier, self._lines[inner] = self._lines.get(inner), key.start_mark.line + 1
                if earlier:
                    raise self.error(inner, f"the key '{inner[-1]}' is already set on line {earlier}.")
                self._note_lines(value, inner)

    def error(self, where: Sequence[str | int], message: str) -> ConfigError:
        """An error at the line of the nearest key that the file has."""
        known = (tuple(where[:depth]) for depth in range(len(where), -1, -1))
        line = next((self._lines[place] for place in known if place in self._lines), 1)
        return ConfigError(printable(f"{self.path}:{line}: {message}"))
