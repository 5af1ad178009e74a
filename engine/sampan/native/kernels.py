"""The library's kernels, as they describe themselves, and their arguments as the words of a step."""

import itertools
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


class Kernel:
    """A `sampan_kernel` of sampan.h."""

    def __init__(self, name: str) -> None:
        self.name, number = name, _numbers()[name]
        descriptor = lib.sampan_kernel_at(number)
        self.in_place = bool(descriptor.in_place)
        self._access = ffi.string(descriptor.access).decode()
        self._blank = [number] + [0] * (len(self._access) - 1)
        self._layout = _layout(ffi.typeof(f"sampan_{name}_args"))

    def encode(self, arguments: Mapping[str, Any], words: list[int]) -> list[tuple[int, Any, bool]]:
        """Appends a step to `words`. Arguments left out are zero.

        Those that are no plain numbers are returned, each with its word and with whether the kernel writes to it.
        """
        start, unresolved = len(words), []
        words += self._blank
        pending: list[tuple[int, Any, Any]] = [(start + 1, self._layout, arguments)]
        for word, layout, given in pending:
            if type(layout) is dict:
                pending += [(word + layout[name][0], layout[name][1], field) for name, field in given.items()]
            elif type(layout) is tuple:
                if len(given) > layout[0]:
                    raise ValueError(
                        f"the {self.name} kernel takes at most {layout[0]} axes or operands, not {len(given)}"
                    )
                pending += [(word + i * layout[1], layout[2], item) for i, item in enumerate(given)]
            elif layout == "double":
                [words[word]] = _as_word(_as_double(given))
            elif isinstance(given, int):
                words[word] = given
            elif given is not None:
                # The integer kernels share the windows of the others, and point them at bytes.
                if layout in _WIDTHS and given.dtype.itemsize != _WIDTHS[layout] and "integer_" not in self.name:
                    raise ValueError(f"the {self.name} kernel cannot read {given.dtype} as {layout.removesuffix(' *')}")
                unresolved.append((word, given, self._access[word - start] == "w"))
        return unresolved


@cache
def _numbers() -> dict[str, int]:
    descriptors = itertools.takewhile(bool, map(lib.sampan_kernel_at, itertools.count()))
    return {ffi.string(descriptor.name).decode(): number for number, descriptor in enumerate(descriptors)}


@cache
def kernel(name: str) -> Kernel:
    return Kernel(name)


@cache
def cuda_kernels() -> frozenset[str]:
    """The kernels that have a CUDA form, whether or not the CUDA library was built."""
    return frozenset(name for name, number in _numbers().items() if lib.sampan_has_cuda_form(number))
