"""Arguments that benchmarks have in common, and their tables."""

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Collection


def add_names(parser: ArgumentParser, kind: str, names: Collection[str]) -> None:
    """A positional argument that takes some of the names, and is all of them by default."""

    def known(name: str) -> str:
        if name not in names:
            raise ArgumentTypeError(f"'{name}' is none of {', '.join(names)}")
        return name

    parser.add_argument(kind, nargs="*", type=known, default=list(names), help=f"default: {' '.join(names)}")


def run_parts(parser: ArgumentParser, *parts: Callable[[], None]) -> None:
    """Runs the functions that the command line names."""
    by_name = {part.__name__: part for part in parts}
    add_names(parser, "parts", by_name)
    for name in parser.parse_args().parts:
        by_name[name]()


def table(*columns: str) -> None:
    print(f"\n| {' | '.join(columns)} |\n|---|{'--:|' * (len(columns) - 1)}", flush=True)


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
