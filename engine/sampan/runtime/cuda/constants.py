"""Constants on a GPU. Each is copied once, for all threads, and stays as long as the host's array does."""

import weakref
from collections.abc import Hashable
from typing import NamedTuple

from numpy.lib.array_utils import byte_bounds

from ... import native
from ...graph.dtypes import Array
from ...native import cuda
from .device import CUDADeviceContext

_copies: dict[Hashable, tuple[cuda.Memory, int]] = {}


class Panels(NamedTuple):
    """A stretch of packed weights that cuBLAS is to read, so each column must become contiguous."""

    offset: int
    number: int
    depth: int


def address_on_device(device: CUDADeviceContext, constant: Array, panels: Panels | None = None) -> int:
    key = id(constant), device.get_place().index, panels
    if key not in _copies:
        # Of two threads that copy it at once, both use the first one's copy.
        _copies.setdefault(key, _upload(device, constant if panels is None else _columns(constant, *panels)))
        weakref.finalize(constant, _copies.pop, key, None).atexit = False
    memory, offset = _copies[key]
    return memory.address + offset


def _columns(packed: Array, offset: int, count: int, depth: int) -> Array:
    panels = packed.reshape(-1)[offset : offset + count * depth * native.PANEL]
    return panels.reshape(count, depth, native.PANEL).swapaxes(1, 2).copy()


def _upload(device: CUDADeviceContext, array: Array) -> tuple[cuda.Memory, int]:
    """Copies all that a view spans, so its strides hold on the device too. Also gives where in that it starts."""
    start, index = native.address_of(array), device.get_place().index
    low, high = byte_bounds(array) if array.size else (start, start)
    memory = cuda.Memory(index, high - low)
    device.gpu.copy(memory.address, index, low, cuda.HOST, high - low)
    return memory, start - low
