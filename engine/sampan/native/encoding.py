"""Writes a kernel's arguments as the words of its struct."""

import struct
from collections.abc import Mapping
from functools import cache
from typing import Any

from .library import ffi, lib

_WIDTHS = {"float *": 4, "int32_t *": 4, "int64_t *": 8}
_as_double, _as_word = struct.Struct("d").pack, struct.Struct("q").unpack


# A layout is a word's C type name, a (length, words, layout) for an array, or a struct's {field: (word, layout)}.
def _layout(ctype: Any) -> Any:
    if ctype.kind == "struct":
        return {name: (field.offset // 8, _layout(field.type)) for name, field in ctype.fields}
    if ctype.kind == "array":
        return ctype.length, ffi.sizeof(ctype.item) // 8, _layout(ctype.item)
    return ctype.cname


@cache
def _kernel(name: str) -> tuple[list[int], Any]:
    ctype = ffi.typeof(f"sampan_{name}_args")
    return [lib.sampan_find_kernel(name.encode())] + [0] * (ffi.sizeof(ctype) // 8), _layout(ctype)


def encode_step(kernel: str, arguments: Mapping[str, Any], words: list[int]) -> list[tuple[int, Any]]:
    """Appends a step to `words`. Arguments left out are zero; those that are no plain numbers are returned."""
    blank, layout = _kernel(kernel)
    start, unresolved = len(words), []
    words += blank
    pending: list[tuple[int, Any, Any]] = [(start + 1, layout, arguments)]
    for word, layout, given in pending:
        if type(layout) is dict:
            pending += [(word + layout[name][0], layout[name][1], field) for name, field in given.items()]
        elif type(layout) is tuple:
            if len(given) > layout[0]:
                raise ValueError(f"the {kernel} kernel takes at most {layout[0]} axes or operands, not {len(given)}")
            pending += [(word + i * layout[1], layout[2], item) for i, item in enumerate(given)]
        elif layout == "double":
            [words[word]] = _as_word(_as_double(given))
        elif isinstance(given, int):
            words[word] = given
        elif given is not None:
            # The integer kernels share the windows of the others, and point them at bytes.
            if layout in _WIDTHS and given.dtype.itemsize != _WIDTHS[layout] and not kernel.startswith("integer_"):
                raise ValueError(f"the {kernel} kernel cannot read {given.dtype} as {layout.removesuffix(' *')}")
            unresolved.append((word, given))
    return unresolved
