"""Turns the headers into a cffi module, so that nothing parses C at import: generate_ffi.py HEADER OUTPUT."""

import re
import sys
from pathlib import Path

import cffi


def with_includes(header: Path) -> str:
    return re.sub(r'#include "(.*)"', lambda match: with_includes(header.parent / match[1]), header.read_text())


def main(header: str, output: str) -> None:
    directives_but_numbers = r"(?m)^#(?!define \w+ \d).*$"
    ffi = cffi.FFI()
    ffi.cdef(re.sub(directives_but_numbers, "", with_includes(Path(header))))
    ffi.set_source("sampan._ffi", None)
    ffi.emit_python_code(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
