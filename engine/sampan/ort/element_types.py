"""The names and numbers that ONNX gives to types."""

from importlib import import_module
from typing import Any

import numpy as np

from ..errors import InputError
from ..graph.dtypes import DType, content_of, dtype_name

_PLAIN = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64 complex64 complex128".split()


def type_name(dtype: DType) -> str:
    """As ONNX writes it: tensor(float), seq(tensor(int64))."""
    if dtype.names:
        return f"{dtype.names[0].replace('sequence', 'seq')}({type_name(content_of(dtype))})"
    name = dtype_name(dtype).replace("_", "")
    return f"tensor({ {'float32': 'float', 'float64': 'double'}.get(name, name) })"


def as_dtype(element_type: Any) -> DType:
    """From a NumPy type, or from ONNX's number for it."""
    from ..loaders.onnx.data import element_type as numbered

    return numbered(element_type) if isinstance(element_type, int) else np.dtype(element_type)


class TypeHelper:
    """What packages use of the class in `onnxruntime.transformers.io_binding_helper`."""

    @staticmethod
    def get_input_type(ort_session: Any, name: str) -> str:
        return _type_among(ort_session.get_inputs(), name)

    @staticmethod
    def get_output_type(ort_session: Any, name: str) -> str:
        return _type_among(ort_session.get_outputs(), name)

    @staticmethod
    def get_io_numpy_type_map(ort_session: Any) -> dict[str, Any]:
        arguments = ort_session.get_inputs() + ort_session.get_outputs()
        return {argument.name: TypeHelper.ort_type_to_numpy_type(argument.type) for argument in arguments}

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        for dtype in (dtype for dtype in map(np.dtype, _PLAIN) if type_name(dtype) == ort_type):
            return dtype.type
        raise InputError(f"NumPy has no type for {ort_type!r}.")

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        if ort_type == "tensor(bfloat16)":
            return import_module("torch").bfloat16
        return TypeHelper.numpy_type_to_torch_type(TypeHelper.ort_type_to_numpy_type(ort_type))

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        return getattr(import_module("torch"), np.dtype(numpy_type).name)

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> Any:
        return np.dtype(str(torch_type).removeprefix("torch.")).type


def _type_among(arguments: list[Any], name: str) -> str:
    for argument in (argument for argument in arguments if argument.name == name):
        return str(argument.type)
    raise InputError(f"The model has no tensor {name!r} there.")
