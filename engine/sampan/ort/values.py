"""OrtValue and IOBinding, over NumPy arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import ConfigError, InputError
from ..graph.dtypes import Array, DType, content_of, dtype_name
from ..graph.shapes import show


def type_name(dtype: DType) -> str:
    """As ONNX writes it: tensor(float), seq(tensor(int64))."""
    if dtype.names:
        return f"{dtype.names[0].replace('sequence', 'seq')}({type_name(content_of(dtype))})"
    name = dtype_name(dtype).replace("_", "")
    return f"tensor({ {'float32': 'float', 'float64': 'double'}.get(name, name) })"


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
        return OrtValue(np.zeros(shape, element_type))

    def numpy(self) -> Array:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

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

    def bind_output(self, name: str, device_type: str = "cpu", device_id: int = 0) -> None:
        _check_device(device_type)
        self.targets[name] = None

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
