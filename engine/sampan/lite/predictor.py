"""Paddle-Lite's predictor and tensors."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn, overload

import numpy as np

from ..errors import ConfigError, InputError
from ..graph.dtypes import Array, DType
from ..graph.graph import TensorInfo
from ..handles import InputHandle, OutputHandle
from ..predictor import Predictor, create_predictor
from ..version import __version__
from .config import CxxConfig, MobileConfig, warn_caller
from .places import PROCESSORS, PrecisionType, TargetType

_LISTED_TYPES: tuple[type[np.generic], ...] = (np.float32, np.int8, np.uint8, np.int32)


def _reader(dtype: type[np.generic]) -> Callable[[Tensor], list[Any]]:
    def read(tensor: Tensor) -> list[Any]:
        if (array := tensor.numpy()).dtype != dtype:
            raise InputError(f"The tensor holds {array.dtype}, not {dtype.__name__}: use numpy().")
        return list(array.ravel().tolist())

    return read


def _writer(dtype: type[np.generic]) -> Callable[..., None]:
    def write(tensor: Tensor, data: Iterable[Any], type: TargetType = TargetType.Host) -> None:
        try:
            with np.errstate(over="raise"):
                array = np.array(data, dtype).reshape(tensor.shape())
        except (ValueError, TypeError, OverflowError, FloatingPointError) as error:
            raise InputError(f"The data do not make a {dtype.__name__} tensor of {tensor.shape()}: {error}.") from None
        tensor.from_numpy(array, type)

    return write


class Tensor:
    """An input or output of a predictor. It stays valid across runs."""

    def __init__(self, handle: OutputHandle, dtype: DType) -> None:
        self._handle, self._dtype = handle, dtype

    def _input(self) -> InputHandle:
        if not isinstance(self._handle, InputHandle):
            raise InputError(f"{self._handle.name!r} is an output, and cannot be set.")
        return self._handle

    def from_numpy(self, array: Array, place: TargetType = TargetType.Host) -> None:
        if place not in PROCESSORS:
            warn_caller("The place of a tensor has no effect: sampan keeps it in host memory.")
        self._input().from_numpy(array)

    def resize(self, shape: Iterable[int]) -> None:
        """Keeps the elements if their number stays, and else starts from zeros."""
        try:
            blank = np.zeros(tuple(shape), self._dtype)
        except (ValueError, TypeError, MemoryError) as error:
            raise InputError(f"A tensor cannot have the shape {shape!r}: {error}.") from None
        with suppress(InputError, ValueError):
            blank = self.numpy().reshape(blank.shape)
        self._input().from_numpy(blank)

    def set_lod(self, lod: Iterable[Iterable[int]]) -> None:
        self._input().set_lod(lod)

    def numpy(self) -> Array:
        return self._handle.numpy()

    def shape(self) -> list[int]:
        return self._handle.shape()

    def lod(self) -> list[list[int]]:
        return self._handle.lod()

    def target(self) -> TargetType:
        return TargetType.Host

    def precision(self) -> PrecisionType:
        name = self.numpy().dtype.name.replace("float", "fp").upper()
        return PrecisionType.__members__.get(name, PrecisionType.Unk)

    float_data, int8_data, uint8_data, int32_data = map(_reader, _LISTED_TYPES)
    set_float_data, set_int8_data, set_uint8_data, set_int32_data = map(_writer, _LISTED_TYPES)


class LightPredictor:
    """Made by `create_paddle_predictor`. `predictor` is the `sampan.Predictor` behind it."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    def get_input(self, index: int | str) -> Tensor:
        return _tensor(self.predictor.get_input(index), self.predictor.inputs)

    def get_output(self, index: int | str) -> Tensor:
        return _tensor(self.predictor.get_output(index), self.predictor.outputs)

    get_input_by_name, get_output_by_name = get_input, get_output

    def get_input_names(self) -> list[str]:
        return self.predictor.get_input_names()

    def get_output_names(self) -> list[str]:
        return self.predictor.get_output_names()

    def run(self) -> None:
        self.predictor.run()

    def get_version(self) -> str:
        return f"sampan {__version__}"


class CxxPredictor(LightPredictor):
    def save_optimized_model(self, output_dir: str | os.PathLike[str]) -> None:
        """Adds `.nb` to the name as Paddle-Lite does, since scripts go on to load that. The format is sampan's."""
        self.predictor.save(optimized_file(output_dir))

    def save_optimized_pb_model(self, output_dir: str | os.PathLike[str]) -> NoReturn:
        raise ConfigError("sampan's optimised graphs are no Paddle programs. Use save_optimized_model.")

    def Synchronize(self) -> None:
        """A run is complete when it returns, so there is nothing to wait for."""


def optimized_file(name: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(name) + ".nb")


def _tensor(handle: OutputHandle, infos: Iterable[TensorInfo]) -> Tensor:
    return Tensor(handle, next(info.dtype for info in infos if info.name == handle.name))


@overload
def create_paddle_predictor(config: CxxConfig) -> CxxPredictor: ...
@overload
def create_paddle_predictor(config: MobileConfig) -> LightPredictor: ...
def create_paddle_predictor(config: CxxConfig | MobileConfig) -> LightPredictor:
    if not isinstance(config, CxxConfig | MobileConfig):
        raise ConfigError(f"create_paddle_predictor takes a CxxConfig or a MobileConfig, not {type(config).__name__}.")
    config.options.model = config.source()
    return (CxxPredictor if isinstance(config, CxxConfig) else LightPredictor)(create_predictor(config.options))
