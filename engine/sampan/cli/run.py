"""Run a model on arrays, or a deployment file on pictures, text or arrays."""

from __future__ import annotations

import argparse
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from ..errors import ConfigError, InputError, SampanError
from ..graph.dtypes import STRING, Array, dtype_name
from ..predictor import Outputs
from ..suffixes import NPZ
from ..writing import write_file
from .arguments import (
    UTF8,
    add_input_arguments,
    add_item_file_arguments,
    add_model_arguments,
    add_output_argument,
    is_deployment,
    load_deployment,
    load_predictor,
    read_inputs,
)
from .output import print_json, report_error
from .results import print_arrays, print_results

if TYPE_CHECKING:
    from ..deploy import Deployment

_STRUCTURED_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument(
        "items", nargs="*", metavar="INPUT", help="for a deployment file: pictures, texts, text files or array files"
    )
    add_item_file_arguments(parser)
    add_input_arguments(parser)
    add_output_argument(parser, "--output", "-o", writes=NPZ, help="write the model's outputs here")


def execute(args: argparse.Namespace) -> int:
    has_arrays = args.input or args.shape or args.random
    if args.items and not is_deployment(args):
        raise ConfigError(
            f"A model takes arrays, as in --input NAME=FILE.npy. '{args.items[0]}' needs a deployment file."
        )
    if args.items and (has_arrays or args.lod or args.output):
        raise ConfigError("--input, --shape, --lod, --random and --output are for arrays, and do not go with INPUT.")
    deployment = load_deployment(args) if is_deployment(args) else None
    if _describes_files(args) and not (deployment and args.items and deployment.takes == "text"):
        raise ConfigError("--field and --encoding are for files of texts, given to a deployment file as INPUT.")
    if deployment and args.items:
        return _run_items(deployment, args)
    if deployment and not has_arrays and any(predictor.inputs for predictor in deployment.predictors.values()):
        raise InputError(f"Name the inputs to run on: sampan run {args.model} INPUT...")

    predictor = deployment.predictor if deployment else load_predictor(args)
    outputs = predictor.run(*read_inputs(args, predictor))
    results = deployment.results(outputs) if deployment else outputs
    if args.output:
        write_file(args.output, lambda file: _write_npz(file, outputs))
    if results.keys() != outputs.keys() or any(results[name] is not outputs[name] for name in outputs):
        print_json(results) if args.json else print_results("Results", results)
    elif args.json:
        print_json({"outputs": {name: _described(name, outputs, not args.output) for name in outputs}})
    else:
        print_arrays("Outputs", outputs, outputs.lods)
    return 0


def _describes_files(args: argparse.Namespace) -> bool:
    return bool(args.field) or args.encoding != UTF8


def _run_items(deployment: Deployment, args: argparse.Namespace) -> int:
    failed, records, as_json = False, [], args.json
    for label, item in _texts(args) if deployment.takes == "text" else zip(args.items, args.items, strict=True):
        try:
            if isinstance(item, SampanError):
                raise item
            results = deployment.run(item)
        except SampanError as error:
            report_error(error if f"'{label}'" in str(error) else type(error)(f"{label!r:.80}: {error}"))
            failed, results = True, {"error": str(error)}
        else:
            if not as_json:
                print_results(label, results)
        if as_json:
            records.append({"input": label, **results})
    if as_json:
        print_json(records)
    return int(failed)


def _texts(args: argparse.Namespace) -> Iterator[tuple[str, Any]]:
    """Items with their labels. An argument is a text, unless it names a file of texts."""
    for argument in args.items:
        if not os.path.exists(argument) or os.path.isdir(argument):
            yield argument, argument.encode(errors="surrogateescape")  # an ASCII locale leaves UTF-8 undecoded
            continue
        try:
            if not (items := _texts_in(argument, args)):
                raise InputError(f"'{argument}' has no text.")
            yield from items
        except InputError as error:
            yield argument, error


def _texts_in(path: str, args: argparse.Namespace) -> list[tuple[str, Any]]:
    """Plain lines may also come from a pipe, which a batch job's reader refuses."""
    from ..deploy.batch.inputs import Inputs
    from ..deploy.items import open_text

    if _describes_files(args) or path.lower().endswith(_STRUCTURED_SUFFIXES):
        entries = Inputs((path,), "text", args.encoding, args.field, ())
        return [(origin.get("input", f"{path}:{origin['line']}"), item) for origin, item in entries]
    return [(line, line) for line in open_text(Path(path)).split("\n") if line.strip()]


def _described(name: str, outputs: Outputs, with_values: bool) -> dict[str, Any]:
    array = outputs[name]
    if not isinstance(array, np.ndarray):
        return {"values": array}
    optional = ({"lod": outputs.lods[name]} if name in outputs.lods else {}) | (
        {"values": array} if with_values else {}
    )
    return {"dtype": dtype_name(array.dtype), "shape": array.shape, **optional}


def _write_npz(file: IO[bytes], outputs: Outputs) -> None:
    """numpy.savez would take outputs named 'file' or 'allow_pickle' for its own arguments."""
    arrays: dict[str, Array] = {}
    for name, output in outputs.items():
        parts = dict(enumerate(output)) if isinstance(output, list) else {} if output is None else {None: output}
        arrays |= {name if index is None else f"{name}:{index}": part for index, part in parts.items()}
        arrays |= {f"{name}:lod:{depth}": np.array(level) for depth, level in enumerate(outputs.lods.get(name, []))}
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(name + ".npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(str) if array.dtype == STRING else array, allow_pickle=False)
