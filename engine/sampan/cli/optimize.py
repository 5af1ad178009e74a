"""Save a model after the passes, as one file that starts quickly."""

import argparse
import os

from ..errors import ConfigError, printable
from .arguments import add_input_arguments, add_model_arguments, load_predictor, read_inputs
from .output import print_json

TUNING_RUNS = 6  # the tuner settles within five


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--output", "-o", required=True, metavar="FILE.sampan", help="the file to write")
    add_input_arguments(parser)


def execute(args: argparse.Namespace) -> int:
    output = os.path.expanduser(args.output)
    predictor, source = load_predictor(args), os.path.expanduser(args.model)
    if os.path.exists(output) and os.path.exists(source) and os.path.samefile(output, source):
        raise ConfigError(printable(f"'{output}' is the model itself. Give the result another name."))
    if args.input or args.shape or args.lod or args.random:
        feeds, lods = read_inputs(args, predictor)
        for _ in range(TUNING_RUNS):
            predictor.run(feeds, lods)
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
