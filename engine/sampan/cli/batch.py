"""Run a deployment file on a folder, a glob, or a text, CSV, JSON Lines or Parquet file."""

import argparse
import os
import sys
import time
from pathlib import Path

from ..errors import ConfigError, printable
from ..extras import import_extra
from .arguments import add_item_file_arguments, add_model_arguments, at_least, is_deployment, options_of
from .output import print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add, existing = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("sources", nargs="+", metavar="INPUTS", help="folders, quoted globs, and text, CSV, JSON Lines or other files")
    add(
        "--output",
        "-o",
        type=Path,
        required=True,
        metavar="FILE",
        help=".jsonl, .csv, .parquet or .npy, with a row for each item",
    )
    existing("--resume", action="store_true", help="go on where an earlier job with this output stopped")
    existing("--overwrite", action="store_true", help="replace the output if it exists")
    add_item_file_arguments(parser)
    add("--workers", type=at_least(1), metavar="N", help="loader threads, or Ray actors; default: enough for all cores")
    add(
        "--window", type=at_least(1), metavar="N", help="items that a worker sorts and batches; default: 256 texts or 8"
    )
    add("--ray", nargs="?", const="", metavar="ADDRESS", help="run on this Ray cluster, or a running or new local one")


def execute(args: argparse.Namespace) -> int:
    if not is_deployment(args):
        raise ConfigError(f"sampan batch needs a deployment file (.yaml) that names the model, not '{args.model}'.")
    if args.ray is not None:
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        import_extra("ray.data", "'ray[data]'", "--ray")
    from ..deploy.batch.job import Job

    flags = {name: getattr(args, name) for name in Job._fields[3:]}
    start = time.perf_counter()
    try:
        summary = Job(Path(args.model), options_of(args), tuple(args.sources), **flags).run()
    except KeyboardInterrupt:
        print("Interrupted. Run the same command with --resume to go on.", file=sys.stderr)
        raise
    seconds = time.perf_counter() - start
    if args.json:
        print_json({"output": str(args.output), **summary._asdict(), "seconds": seconds})
    else:
        noun = "record" if summary.items == 1 else "records"
        earlier = f", {summary.resumed:,} of them from before" if summary.resumed else ""
        print(printable(f"{args.output} holds {summary.items:,} {noun}{earlier}. It took {seconds:.1f} s."))
    if summary.failures:
        message = f"{summary.failures:,} of {summary.items:,} items failed. The first is {summary.first_failure}"
        print(printable(message), file=sys.stderr)
    return int(summary.failures > 0)
