"""Run a model on arrays, or a deployment file on pictures."""

import argparse
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from ..errors import ConfigError, InputError
from ..graph.dtypes import STRING, Array, dtype_name
from ..graph.shapes import show
from ..predictor import Outputs
from ..writing import write_file
from .arguments import add_input_arguments, add_model_arguments, is_deployment, load_predictor, options_of, read_inputs
from .output import print_json, print_table, report_error

SHOWN_VALUES = 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("items", nargs="*", metavar="INPUT", help="pictures, for a deployment file")
    add_input_arguments(parser)
    parser.add_argument("--output", "-o", type=Path, metavar="FILE.npz", help="write the model's outputs here")


def execute(args: argparse.Namespace) -> int:
    if args.items:
        return _run_items(args)
    if is_deployment(args):
        from ..deploy import Deployment

        deployment = Deployment.from_yaml(args.model, **options_of(args))
        if not (args.input or args.shape or args.random) and deployment.predictor.inputs:
            raise InputError(f"Name the inputs to run on: sampan run {args.model} INPUT...")
        outputs = deployment.predictor.run(*read_inputs(args, deployment.predictor))
        results = deployment.results(outputs)
    else:
        predictor = load_predictor(args)
        results = outputs = predictor.run(*read_inputs(args, predictor))
    if args.output:
        write_file(args.output, lambda file: _write_npz(file, outputs))
    if results.keys() != outputs.keys():
        print_json(results) if args.json else _print_results("Results", results)
    elif args.json:
        print_json({"outputs": {name: _described(name, outputs, not args.output) for name in outputs}})
    else:
        _print_arrays("Outputs", outputs, outputs.lods)
    return 0


def _run_items(args: argparse.Namespace) -> int:
    from ..deploy import Deployment

    if not is_deployment(args):
        raise ConfigError(
            f"A model takes arrays, as in --input NAME=FILE.npy. '{args.items[0]}' needs a deployment file."
        )
    if args.input or args.shape or args.lod or args.random or args.output:
        raise ConfigError("--input, --shape, --lod, --random and --output are for arrays, and do not go with INPUT.")
    deployment, failures, records = Deployment.from_yaml(args.model, **options_of(args)), 0, []
    for item in args.items:
        try:
            results = deployment.run(item)
        except InputError as error:
            report_error(error)
            failures += 1
            records.append({"input": item, "error": str(error)})
            continue
        records.append({"input": item, **results})
        if not args.json:
            _print_results(item, results)
    if args.json:
        print_json(records)
    return int(failures > 0)


def _print_results(title: str, results: Mapping[str, Any]) -> None:
    if all(isinstance(result, np.ndarray) for result in results.values()):
        _print_arrays(title, results, {})
        return
    for best in results.values():
        print_table(title, ["label", ">score"], [(entry["label"], f"{entry['score']:.4f}") for entry in best])


def _described(name: str, outputs: Outputs, with_values: bool) -> dict[str, Any]:
    array = outputs[name]
    if not isinstance(array, np.ndarray):
        return {"values": array}
    optional = ({"lod": outputs.lods[name]} if name in outputs.lods else {}) | (
        {"values": array} if with_values else {}
    )
    return {"dtype": dtype_name(array.dtype), "shape": array.shape, **optional}


def _print_arrays(title: str, arrays: Mapping[str, Any], lods: Mapping[str, Any]) -> None:
    rows = []
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray):
            rows.append((name, type(array).__name__, "", f"{array!r:.60}"))
            continue
        first = [f"{v:.5g}" if isinstance(v, float) else str(v) for v in array.flat[:SHOWN_VALUES].tolist()]
        shape = show(array.shape) + (f" LoD {lods[name]}" if name in lods else "")
        rows.append((name, dtype_name(array.dtype), shape, " ".join(first + ["..."] * (array.size > SHOWN_VALUES))))
    print_table(title, ["name", "dtype", "shape", "values"], rows)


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
