"""Write a deployment file from what lies beside an exported model."""

import argparse
import sys
from pathlib import Path

from ..errors import ConfigError, printable
from ..suffixes import YAML
from ..writing import write_file
from .arguments import add_output_argument
from .output import print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", help="an export's folder or model, or hf://owner/repository")
    add_output_argument(parser, "--output", "-o", writes=YAML, default=Path("deploy.yaml"), help="default: deploy.yaml")
    parser.add_argument("--model", metavar="FILE", help="one of several models in the folder")
    parser.add_argument("--overwrite", action="store_true", help="replace the output if it exists")


def execute(args: argparse.Namespace) -> int:
    from ..deploy.init import draft_deployment

    if args.output.is_file() and args.output.stat().st_size and not args.overwrite:
        raise ConfigError(f"'{args.output}' already exists. Pass --overwrite to replace it.")
    draft = draft_deployment(args.folder, args.model, args.output.parent)
    write_file(args.output, lambda file: file.write(draft.text(args.output.name).encode()))
    if args.json:
        print_json({"output": str(args.output), "unknown": draft.unknown})
        return 0
    print(printable(f"Wrote {args.output}. Try: sampan run {args.output} {draft.example}"))
    for note in draft.unknown:
        print(printable(f"To check: {note}"), file=sys.stderr)
    return 0
