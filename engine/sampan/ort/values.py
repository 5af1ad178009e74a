"""OrtValue and IOBinding, over NumPy arrays."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import ConfigError, InputError
from ..graph.dtypes import Array, dtype_name
from ..graph.shapes import show
from .element_types import as_dtype, type_name


def _at_address(address: int, shape: Sequence[int], element_type: Any) -> Array:
    """The caller keeps the memory alive, as with ONNX Runtime."""
    dtype, sizes = as_dtype(element_type), tuple(map(int, shape))
    length = dtype.itemsize * math.prod(sizes)
    if dtype.hasobject or min(sizes, default=0) < 0 or (length and not address):
        raise InputError(f"The address {address:#x} cannot hold a tensor of {dtype_name(dtype)} {show(sizes)}.")
    memory = memoryview((ctypes.c_char * length).from_address(address)) if length else bytearray()
    return np.frombuffer(memory, dtype).reshape(sizes)


def _check_device(device_type: str) -> None:
    if device_type != "cpu":
        raise ConfigError(f"The device must be 'cpu', not {device_type!r}.")


class OrtValue:
    """Shares its memory with the array that it was made from."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @staticmethod
    def ortvalue_from_numpy(numpy_obj: Array, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        _check_device(device_type)
        return OrtValue(numpy_obj)

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        _check_device(device_type)
        return OrtValue(np.zeros(shape, as_dtype(element_type)))

    def numpy(self) -> Array:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def has_value(self) -> bool:
        return self._array is not None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype, copy=copy)

    def data_type(self) -> str:
        return type_name(self._array.dtype)

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return isinstance(self._array, np.ndarray)

    def update_inplace(self, np_arr: Array) -> None:
        if (np_arr.shape, np_arr.dtype) != (self._array.shape, self._array.dtype):
            held, given = (f"{dtype_name(array.dtype)} {show(array.shape)}" for array in (self._array, np_arr))
            raise InputError(f"An OrtValue of {held} cannot take {given}.")
        self._array[...] = np_arr


class IOBinding:
    """Names the inputs and outputs of `run_with_iobinding`."""

    def __init__(self, session: object = None) -> None:
        self.inputs: dict[str, Any] = {}
        self.targets: dict[str, OrtValue | None] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self.inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.inputs[name] = ortvalue

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        _check_device(device_type)
        self.inputs[name] = _at_address(buffer_ptr, shape, element_type)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _check_device(device_type)
        if buffer_ptr is None:
            self.targets[name] = None
        elif element_type is None or shape is None:
            raise InputError(f"To write '{name}' to an address, its element_type and shape must be given.")
        else:
            self.targets[name] = OrtValue(_at_address(buffer_ptr, shape, element_type))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self.targets[name] = ortvalue

    def clear_binding_inputs(self) -> None:
        self.inputs.clear()

    def clear_binding_outputs(self) -> None:
        self.targets.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """A run on the CPU has ended when its call returns."""

    synchronize_outputs = synchronize_inputs

    def receive(self, results: Sequence[Array]) -> None:
        self._results = []
        for target, result in zip(self.targets.values(), results, strict=True):
            if target:
                target.update_inplace(result)
            self._results.append(target or OrtValue(result))

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [value.numpy().copy() for value in self._results]
