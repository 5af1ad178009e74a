"""Save a model after the passes, as one file that starts quickly."""

import argparse
import os

from ..errors import printable
from ..runtime.tuner import RUNS_BEFORE_TACTICS
from ..suffixes import SAVED_MODEL
from .arguments import add_input_arguments, add_model_arguments, add_output_argument, load_predictor, read_inputs
from .output import print_json

LEAST_RUNS, MOST_RUNS = RUNS_BEFORE_TACTICS + 2, 1000  # the tuner has begun after the first


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_output_argument(parser, "--output", "-o", writes=SAVED_MODEL, required=True, help="the file to write")
    add_input_arguments(parser)


def execute(args: argparse.Namespace) -> int:
    predictor, output = load_predictor(args), str(args.output)
    if args.input or args.shape or args.lod or args.random:
        feeds, lods = read_inputs(args, predictor)
        for runs in range(MOST_RUNS):
            predictor.run(feeds, lods)
            if runs >= LEAST_RUNS and all(choice["settled"] for choice in predictor.stats()["l3"]["choices"]):
                break
    predictor.save(output)
    choices = len(predictor.stats()["l3"]["choices"])
    report = {"output": output, "bytes": os.path.getsize(output), "operators": len(predictor.ops), "choices": choices}
    if args.json:
        print_json(report)
    else:
        print(
            printable(
                "Wrote '{output}': {bytes:,} bytes, {operators} operators, {choices} tuned shapes.".format_map(report)
            )
        )
    return 0
