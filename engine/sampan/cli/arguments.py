"""The arguments that subcommands share: the model with its options, and its inputs."""

import argparse
import codecs
import io
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..array_files import read_arrays
from ..config import OPTIONS, parse_switch
from ..errors import ConfigError, InputError, suggestion
from ..graph.dtypes import STRING, Array
from ..graph.graph import TensorInfo
from ..graph.shapes import show
from ..predictor import Predictor, load
from ..suffixes import FileFormat

if TYPE_CHECKING:
    from ..deploy import Deployment

UTF8 = "utf-8-sig"  # with or without a byte-order mark


def at_least(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"must be a whole number from {least} up, not {text!r}")
        return int(text)

    return parse


def _encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"must be a text encoding, such as utf-16 or cp1252, not {name!r}") from None
    name = codecs.lookup(name).name
    return UTF8 if name == "utf-8" else name


def add_item_file_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--encoding", type=_encoding, default=UTF8, help="of text, CSV and JSON Lines files; default: utf-8")
    add("--field", metavar="NAME", help="the column or JSON key that holds the item; default: text, or path")


def add_output_argument(parser: argparse.ArgumentParser, *flags: str, writes: FileFormat, **settings: Any) -> None:
    """`main` checks this file's name before the command starts, and keeps the command from reading it."""
    metavar = "FILE" + writes.suffixes[0]
    action = parser.add_argument(*flags, type=lambda text: Path(os.path.expanduser(text)), metavar=metavar, **settings)
    parser.set_defaults(writes=parser.get_default("writes") | {action.dest: writes})


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model, hf://owner/repository/file, or a deployment file (.yaml)")
    parser.add_argument("--only", metavar="NAME", help="one of a deployment file's models, with those that lead to it")
    group = parser.add_argument_group("options of the predictor")
    for name, option in OPTIONS.items():
        flag = "--" + name.replace("_", "-")
        if option.parse is parse_switch:
            group.add_argument(flag, action=argparse.BooleanOptionalAction, help=option.help)
        elif name == "outputs":
            group.add_argument(
                flag, action="extend", type=lambda text: text.split(","), metavar="A,B", help=option.help
            )
        else:
            group.add_argument(flag, help=option.help)


def options_of(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in OPTIONS if getattr(args, name) is not None}


def is_deployment(args: argparse.Namespace) -> bool:
    return Path(args.model).suffix.lower() in (".yaml", ".yml")


def load_deployment(args: argparse.Namespace, **overrides: Any) -> "Deployment":
    from ..deploy import Deployment

    return Deployment.from_yaml(args.model, only=args.only, **options_of(args) | overrides)


def load_predictor(args: argparse.Namespace, **overrides: Any) -> Predictor:
    if is_deployment(args):
        return load_deployment(args, **overrides).predictor
    if args.only:
        raise ConfigError("--only picks a model of a deployment file, and does not go with a model's own file.")
    return load(args.model, **options_of(args) | overrides)


def add_input_arguments(parser: argparse.ArgumentParser, random_by_default: bool = False) -> None:
    group = parser.add_argument_group("inputs (NAME= may be left out if the model has one input)")
    repeated: dict[str, Any] = {"action": "append", "default": []}
    group.add_argument("--input", "-i", metavar="NAME=FILE.npy", help="an input, or a .npz of several", **repeated)
    group.add_argument("--shape", metavar="NAME=1,3,224,224", help="fill an input with random values", **repeated)
    group.add_argument("--lod", metavar="NAME=0,3,7", help="an input's offsets; repeat for deeper levels", **repeated)
    always = " (the default here)" if random_by_default else ""
    group.add_argument("--random", action="store_true", help=f"fill all other inputs with random values{always}")
    parser.set_defaults(random=random_by_default)


def _named(text: str, flag: str, names: list[str]) -> tuple[str, str]:
    for name in sorted(names, key=len, reverse=True):
        if text.startswith(name + "="):
            return name, text[len(name) + 1 :]
    if "=" in text and not Path(text).exists():
        name = text.partition("=")[0]
        raise InputError(f"The model has no input {name!r}. {suggestion(name, names)}")
    if len(names) != 1:
        raise InputError(f"Write {flag} NAME={text} with the name of an input. {suggestion('', names)}")
    return names[0], text


def _numbers(text: str, flag: str) -> list[int]:
    parts = [part for part in re.split(r"[,x\s]+", text.strip("[]() ").lower()) if part]
    if not all(part.isdecimal() for part in parts):
        raise InputError(f"{flag} takes whole numbers with commas between them, not {text!r}.")
    return list(map(int, parts))


def _random(info: TensorInfo, shape: list[int], generator: np.random.Generator) -> Array:
    """Integers are 1, which suits masks and is a valid index almost everywhere."""
    try:
        if info.dtype == STRING or info.dtype.kind in "iub":
            return np.full(shape, "1" if info.dtype == STRING else 1, info.dtype)
        return np.asarray(generator.uniform(-1, 1, shape)).astype(info.dtype)
    except (MemoryError, ValueError):
        raise InputError(f"There is no room for an input '{info.name}' of shape {show(shape)}.") from None


def _filled_shape(info: TensorInfo, sizes: dict[str, int]) -> list[int]:
    """An open size is taken from another input that names it too; an open first axis is a batch of 1."""
    shape = [sizes.get(size) if isinstance(size, str) else size for size in info.shape or ()]
    if info.shape is None or None in shape[1:]:
        example = ",".join(str(size or 1) if size or not axis else "N" for axis, size in enumerate(shape)) or "N,N"
        raise InputError(f"input '{info.name}' is {info.describe()}. Give its sizes: --shape {info.name}={example}")
    return [1 if size is None else size for size in shape]


def read_inputs(args: argparse.Namespace, predictor: Predictor) -> tuple[dict[str, Array], dict[str, list[list[int]]]]:
    infos = {info.name: info for info in predictor.inputs}
    names, generator = list(infos), np.random.default_rng(0)
    given: list[tuple[str, Array]] = []
    for text in args.input:
        name, path = ("", text) if text.lower().endswith(".npz") and "=" not in text else _named(text, "--input", names)
        content = read_arrays(path)
        if isinstance(content, dict) and name and name not in content:
            raise InputError(f"'{path}' has no array {name!r}. {suggestion(name, content)}")
        arrays = content if isinstance(content, dict) else {name: content}
        given += [(name, arrays[name])] if name else arrays.items()
    for name, text in (_named(text, "--shape", names) for text in args.shape):
        given.append((name, _random(infos[name], _numbers(text, "--shape"), generator)))
    feeds = dict(given)
    if len(feeds) < len(given):
        raise InputError("An input is given twice. Give each one --input or one --shape.")

    lods: dict[str, list[list[int]]] = {}
    for name, text in (_named(text, "--lod", names) for text in args.lod):
        lods.setdefault(name, []).append(_numbers(text, "--lod"))
    declared = [zip(infos[name].shape or (), feeds[name].shape, strict=False) for name in feeds if name in infos]
    sizes = {label: size for pairs in declared for label, size in pairs if isinstance(label, str)}
    for name in [name for name in names if name not in feeds]:
        if not args.random:
            raise InputError(f"input '{name}' ({infos[name].describe()}) needs --input {name}=FILE.npy, or --random.")
        shape = _filled_shape(infos[name], sizes)
        if shape and lods.get(name, [[]])[-1]:
            shape[0] = lods[name][-1][-1]
        feeds[name] = _random(infos[name], shape, generator)
    return feeds, lods
