"""Derives from the kernels' sources all that others must know of them. kernels/kernel.h has the rules.

generate.py headers FOLDER writes the list of kernels and their arguments, and needs only the standard library.
generate.py ffi FILE writes the cffi module, so that nothing parses C at import.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

NATIVE = Path(__file__).parent

KERNEL = re.compile(r"^KERNEL\((\w+)([^)]*)\)", re.MULTILINE)
FORMAT, TILE = (re.compile(rf"^{macro}\((\w+)", re.MULTILINE) for macro in ("FORMAT", "TILE"))
NUMBER = re.compile(r"^#define (SAMPAN_\w+) (\d+)\s*$", re.MULTILINE)
ENUM = re.compile(r"^enum sampan_\w+ \{[^}]*\};", re.MULTILINE)
TYPE = re.compile(r"^typedef (?:struct \{(?P<fields>[^}]*)\}|(?P<same>sampan_\w+)) (?P<name>sampan_\w+);", re.MULTILINE)
DECLARATOR = re.compile(r"(?P<pointer>\*)?\w+(\[(?P<length>\w+)\])?")
SCALARS = "int64_t", "double"


class DescriptionError(Exception):
    pass


class Struct(NamedTuple):
    declaration: str
    access: str  # as in sampan_kernel


def read(*patterns: str) -> str:
    """The files, one after another and without their comments."""
    paths = [path for pattern in patterns for path in sorted(NATIVE.glob(pattern))]
    return re.sub(r"(?s) */\*.*?\*/", "", "".join(path.read_text("utf-8") for path in paths))


class Kernels:
    def __init__(self) -> None:
        source = self._source = read("kernels/**/*.h", "kernels/**/*.c")
        self._numbers = dict(NUMBER.findall(read("include/sampan.h") + source))
        self._types = {match["name"]: match for match in TYPE.finditer(source)}
        self._structs: dict[str, Struct] = {}  # each after those that it holds
        options = dict(sorted(KERNEL.findall(source)))
        self.access = {name: "-" + self._struct(f"sampan_{name}_args").access for name in options}
        self.formats, self.tiles = sorted(FORMAT.findall(source)), sorted(TILE.findall(source))
        self.on_cuda = sorted(name for name, _ in KERNEL.findall(read("cuda/kernels/**/*.cu")))

        if unused := self._types.keys() - self._structs.keys():
            raise DescriptionError(f"no KERNEL takes {', '.join(sorted(unused))}")
        if strays := set(self.on_cuda) - self.access.keys():
            raise DescriptionError(f"only CUDA has a KERNEL for {', '.join(sorted(strays))}")
        for name, access in self.access.items():
            if "w" not in access:
                raise DescriptionError(f"{name} writes nothing: all its pointers are const")
            if "in_place" in options[name] and access.count("w") > 1:
                raise DescriptionError(f"{name} works in place, so all its pointers but one must be const")

    def _struct(self, name: str) -> Struct:
        if name not in self._types:
            raise DescriptionError(f"no file declares `typedef struct {{ ... }} {name};`")
        declared = self._types[name]
        access = self._struct(declared["same"]).access if declared["same"] else "".join(self._fields(declared))
        return self._structs.setdefault(name, Struct(declared[0], access))

    def _fields(self, struct: re.Match[str]) -> Iterator[str]:
        for line in filter(None, map(str.strip, struct["fields"].split(";"))):
            kind, _, declarators = line.removeprefix("const ").partition(" ")
            for declarator in declarators.split(","):
                field = DECLARATOR.fullmatch(declarator.strip())
                length = self._numbers.get(field["length"], field["length"] or "1") if field else ""
                if not field or not length.isdigit() or not (field["pointer"] or kind in (*SCALARS, *self._types)):
                    wanted = "int64_t, double, a pointer or a sampan_ struct, or a SAMPAN_ number of those"
                    raise DescriptionError(f"`{line}` in {struct['name']} must be {wanted}")
                access = "w" if field["pointer"] else "-" if kind in SCALARS else self._struct(kind).access
                yield (access.replace("w", "r") if line.startswith("const ") else access) * int(length)

    def declarations(self) -> str:
        numbers = [f"#define {name} {value}" for name, value in NUMBER.findall(self._source)]
        numbers += [f"#define SAMPAN_FORMAT_{name.upper()} {number}" for number, name in enumerate(self.formats)]
        structs = [struct.declaration for struct in self._structs.values()]
        return "\n".join([*numbers, *ENUM.findall(self._source), *structs]) + "\n"

    def lists(self) -> str:
        """A kernel's number is its position."""
        names = list(self.access)
        on_cpu = [f'X({name}, "{access}")' for name, access in self.access.items()]
        on_cuda = [f"X({name}, {names.index(name)})" for name in self.on_cuda]
        macros = [
            ["FOR_EACH_KERNEL(X)", *on_cpu],
            ["FOR_EACH_CUDA_KERNEL(X)", *on_cuda],
            [f"KERNEL_COUNT {len(names)}"],
            ["FOR_EACH_FORMAT(X)", *map("X({})".format, self.formats)],
            ["FOR_EACH_TILE(X)", *map("X({})".format, self.tiles)],
        ]
        return "".join("#define " + " \\\n    ".join(lines) + "\n" for lines in macros)


def write_headers(kernels: Kernels, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    arguments = '#include "sampan.h"\n' + kernels.declarations()
    for name, body in (("kernel_list.h", kernels.lists()), ("kernel_arguments.h", arguments)):
        path, text = folder / name, f"/* Made by generate.py. */\n#pragma once\n{body}"
        if not path.exists() or path.read_text() != text:  # or all that includes it would be compiled again
            path.write_text(text)


def write_ffi(kernels: Kernels, path: Path) -> None:
    import cffi

    boundary = read("include/sampan.h", "include/sampan_cuda.h")
    ffi = cffi.FFI()
    ffi.cdef(re.sub(r"(?m)^#(?!define \w+ \d).*$", "", boundary) + kernels.declarations())
    ffi.set_source("sampan._ffi", None)
    ffi.emit_python_code(str(path))


if __name__ == "__main__":
    product, target = sys.argv[1:]
    try:
        {"headers": write_headers, "ffi": write_ffi}[product](Kernels(), Path(target))
    except DescriptionError as error:
        sys.exit(f"A kernel's description is wrong: {error}.")
