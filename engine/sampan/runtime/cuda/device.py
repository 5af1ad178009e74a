"""What kernels need on a GPU."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from ... import native
from ...errors import InputError
from ...graph.dtypes import Array, DType
from ...graph.shapes import Shape
from ...native import cuda
from ..device import DeviceContext, Settings
from ..place import Place
from .arena import CudaArena, shared_hot_region


def fitted_to_device(settings: Settings, l3_size: int | None, memory_limit: int | None) -> Settings:
    """Takes the limits that were left open from the device. This is also where a missing device shows."""
    memory, window = cuda.describe(settings.place.index)
    return settings._replace(
        l3_size=window if l3_size is None else min(l3_size, window), memory_limit=memory_limit or memory
    )


@dataclass(frozen=True, eq=False)
class DeviceTensor:
    """A dense tensor on a GPU. Its memory is freed with it."""

    shape: Shape
    dtype: DType
    place: Place
    memory: cuda.Memory = field(repr=False)


class CUDADeviceContext(DeviceContext):
    """Adds a stream with its cuBLAS handle. The CPU's threads serve the steps that have no CUDA kernel."""

    arena: CudaArena

    def __init__(self, settings: Settings, serial: int = 0) -> None:
        super().__init__(settings, serial)
        self.gpu = cuda.CudaStream(settings.place.index)
        self.arena = CudaArena(settings.place.index)

    def copy(self, tensor: Array | DeviceTensor, place: Place | str) -> Array | DeviceTensor:
        """A copy at any place, made on this context's stream: an array on the CPU, and a DeviceTensor on a GPU."""
        place = place if isinstance(place, Place) else Place.parse(str(place))
        if not isinstance(tensor, DeviceTensor):
            tensor = np.asarray(tensor, order="C")
            if tensor.dtype.hasobject:
                raise InputError(f"A tensor of {tensor.dtype} cannot be copied between places.")
        size = math.prod(tensor.shape) * tensor.dtype.itemsize
        copy: Array | DeviceTensor
        if place.kind == "cpu":
            copy = np.empty(tensor.shape, tensor.dtype)
        else:
            copy = DeviceTensor(tensor.shape, tensor.dtype, place, cuda.Memory(place.index, size))
        self.gpu.copy(*_address_and_device(copy), *_address_and_device(tensor), size)
        return copy

    def shrink(self) -> None:
        super().shrink()
        self.gpu.release_scratch()
        if self.settings.l3_locked:
            shared_hot_region(self.settings.place.index).release()


def _address_and_device(tensor: Array | DeviceTensor) -> tuple[int, int]:
    if isinstance(tensor, DeviceTensor):
        return tensor.memory.address, tensor.place.index
    return native.address_of(tensor), cuda.HOST
