"""The `sampan` command. A subcommand is a module with `add_arguments` and `execute`, and its docstring is its help."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from ..errors import SampanError
from ..version import __version__
from . import batch, bench, check, inspect, optimize, profile, run, serve
from .output import report_error, report_warning

SUBCOMMANDS = (run, batch, serve, inspect, bench, profile, check, optimize)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="sampan", description="Runs models on CPUs.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"sampan {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND", parser_class=_Subparser)
    for module in SUBCOMMANDS:
        name, summary = module.__name__.rpartition(".")[2], module.__doc__
        subparser = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        module.add_arguments(subparser)
        subparser.add_argument("--json", action="store_true", help="print the result as JSON")
        subparser.set_defaults(execute=module.execute)
    return parser


class _Subparser(argparse.ArgumentParser):
    """Lets flags stand between positional arguments, which argparse's subcommands otherwise do not."""

    _intermixing = False

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self._intermixing:
            return super().parse_known_args(args, namespace)
        self._intermixing = True
        try:
            return self.parse_known_intermixed_args(args, namespace)
        finally:
            self._intermixing = False


def main(arguments: Sequence[str] | None = None) -> int:
    args = make_parser().parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = report_warning
            status: int = args.execute(args)
        sys.stdout.flush()
    except SampanError as error:
        report_error(error)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit complains again
        return 1
    return status
