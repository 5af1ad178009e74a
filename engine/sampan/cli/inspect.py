"""Show a model's inputs, outputs and operators, before and after optimisation."""

import argparse
from collections import Counter
from typing import Any

from ..graph.dtypes import dtype_name
from ..graph.graph import TensorInfo
from ..graph.shapes import show
from ..loaders.builder import UnsupportedOperators
from ..ops.base import Operator
from .arguments import add_model_arguments, load_predictor
from .output import print_json, print_table, report_error


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--ops", action="store_true", help="list every operator, however many there are")


LISTED_UNASKED = 30


def _tensor(info: TensorInfo) -> dict[str, Any]:
    return {"name": info.name, "dtype": dtype_name(info.dtype), "shape": info.shape}


def _op(op: Operator) -> dict[str, Any]:
    return {"name": op.name, "type": op.type, "inputs": op.inputs, "outputs": op.outputs}


def execute(args: argparse.Namespace) -> int:
    failure = None
    try:
        predictor = load_predictor(args)
        saved = predictor._model.container is not None  # then the graph before the passes is gone
        before = [] if saved else [_op(op) for op in load_predictor(args, optimize=False).ops]
        inputs, outputs, after = predictor.inputs, predictor.outputs, [_op(op) for op in predictor.ops]
    except UnsupportedOperators as error:
        failure, inputs, outputs, before, after = error, error.inputs, error.outputs, [], []
    report = {
        "inputs": list(map(_tensor, inputs)),
        "outputs": list(map(_tensor, outputs)),
        "ops_before": before,
        "ops_after": after,
        "unsupported": failure.counts if failure else {},
    }
    print_json(report) if args.json else _print(report, args.ops)
    if failure:
        report_error(failure)
    return int(failure is not None)


def _print(report: dict[str, Any], all_ops: bool) -> None:
    for side in ("inputs", "outputs"):
        rows = [(t["name"], t["dtype"], "any" if t["shape"] is None else show(t["shape"])) for t in report[side]]
        print_table(side.title(), ["name", "dtype", "shape"], rows)
    if report["unsupported"]:
        print_table("Unsupported operators", ["type", ">count"], report["unsupported"].items())
        return
    for title, ops in (("Before passes", report["ops_before"]), ("After passes", report["ops_after"])):
        if not ops:
            continue
        if all_ops or len(report["ops_before"] or ops) <= LISTED_UNASKED:
            listed = [(op["type"], ", ".join(filter(None, op["inputs"])), ", ".join(op["outputs"])) for op in ops]
            print_table(f"{title}: {len(ops)} operators", ["type", "inputs", "outputs"], listed)
        else:
            counts = Counter(op["type"] for op in ops).most_common()
            print_table(f"{title}: {len(ops)} operators (--ops lists them)", ["type", ">count"], counts)
