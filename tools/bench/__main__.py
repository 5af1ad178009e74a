"""Runs one benchmark, which prints its figures as Markdown. `make bench` installs the peers that they need."""

import ast
import os
import sys
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from importlib import import_module
from pathlib import Path

FOLDER = Path(__file__).resolve().parent


def main() -> None:
    sys.path[:1] = [str(FOLDER.parent), str(FOLDER.parents[1] / "tests")]
    os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}
    parser = ArgumentParser("tools/bench", description=__doc__)
    commands = parser.add_subparsers(dest="command", metavar="BENCHMARK", required=True)
    for path in sorted(FOLDER.glob("[a-z]*.py")):
        text = ast.get_docstring(ast.parse(path.read_text("utf-8"))) or ""  # an import would need its peers
        commands.add_parser(
            path.stem, help=text.splitlines()[0], description=text, formatter_class=RawDescriptionHelpFormatter
        )
    command = parser.parse_args(sys.argv[1:2]).command
    del sys.argv[1]
    import_module(f"bench.{command}").main(commands.choices[command])


if __name__ == "__main__":
    main()
