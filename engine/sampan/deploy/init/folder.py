"""The files of an export, on disk or on Hugging Face."""

import json
import os
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from ...errors import ConfigError, printable
from ...extras import import_extra
from ...graph.graph import Graph
from ...loaders import load_graph
from ...loaders.files import hub_address
from ..sources import read_text

MODEL_SUFFIXES = (".onnx", ".pdmodel", ".pdiparams", ".sampan")


class ExportFolder:
    def __init__(self, source: str, model: str | None, home: Path) -> None:
        self.is_remote, self._home = source.startswith("hf://"), home
        source = source.rstrip("/") if self.is_remote else os.path.abspath(os.path.expanduser(source))
        if source.lower().endswith(MODEL_SUFFIXES) and not os.path.isdir(source):
            source, model = source.rpartition("/")[::2] if self.is_remote else os.path.split(source)
        self._source, self._chosen, self.graph = source, model, cache(self._graph)
        self.names = self._on_hub() if self.is_remote else self._on_disk()
        if model and model not in self.names:
            raise ConfigError(printable(f"'{source}' has no file '{model}'."))

    def _on_disk(self) -> list[str]:
        if not os.path.isdir(folder := Path(self._source)):
            raise ConfigError(printable(f"There is no folder '{folder}'."))
        found = (path for pattern in ("[!.]*", "[!.]*/[!.]*") for path in folder.glob(pattern) if path.is_file())
        return sorted(path.relative_to(folder).as_posix() for path in found)

    def _on_hub(self) -> list[str]:
        hub = import_extra("huggingface_hub", "huggingface_hub", "hf://")
        repository, revision, inner = hub_address(self._source + "/.")
        try:
            names = map(PurePosixPath, hub.list_repo_files(repository, revision=revision))
        except Exception as error:  # its errors differ between versions and HTTP libraries
            raise ConfigError(f"Cannot list '{repository}': {str(error).strip()}") from error
        return sorted(str(name.relative_to(inner)) for name in names if name.is_relative_to(inner))

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def address(self, name: str) -> str:
        """As the deployment file names it."""
        if name not in self:
            raise ConfigError(printable(f"'{self._source}' has no {name}, which this model's deployment needs."))
        whole = f"{self._source}/{name}"
        if self.is_remote:
            return whole
        return Path(os.path.relpath(whole, os.path.realpath(self._home))).as_posix()  # ".." leaves a link's target

    def settings(self, name: str) -> Any:
        """Of a JSON or YAML file; empty if there is none."""
        if name not in self:
            return {}
        text = read_text(f"{self._source}/{name}")
        try:
            return json.loads(text) if name.endswith(".json") else yaml.safe_load(text)
        except (ValueError, yaml.YAMLError, RecursionError) as error:
            raise ConfigError(
                printable(f"'{self._source}/{name}' is damaged: {' '.join(str(error).split())}")
            ) from None

    def model(self, *usual: str) -> str:
        """The one that was named, else one of the usual names, else the only one."""
        places = [place for name in (*usual, "model.onnx") for place in (name, f"onnx/{name}") if place in self]
        found = places[:1] or [name for name in self.names if name.lower().endswith((".onnx", ".sampan"))]
        if self._chosen or len(found) == 1:
            return self._chosen or found[0]
        if found:
            raise ConfigError(
                printable(f"'{self._source}' holds several models. Name one with --model: {', '.join(found)}.")
            )
        raise ConfigError(
            printable(f"'{self._source}' holds no ONNX model. Export one: optimum-cli export onnx --model NAME FOLDER")
        )

    def beside(self, model: str, *names: str) -> str:
        """The first of these files that lies in the model's folder."""
        places = [str(PurePosixPath(model).with_name(name)) for name in names]
        return self.address(next((place for place in places if place in self), places[0]))

    def _graph(self, name: str) -> Graph[Any]:
        loaded = load_graph(f"{self._source}/{name}")
        return loaded if isinstance(loaded, Graph) else loaded.graph
