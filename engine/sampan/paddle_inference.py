"""Paddle Inference's Python interface on sampan. docs/paddle.md lists what differs."""

import os
import sys
import warnings
from collections.abc import Sequence
from enum import IntEnum
from importlib import import_module
from typing import Any

import numpy as np

from . import predictor as own
from .errors import ConfigError, InputError
from .graph.dtypes import Array, dtype_name
from .graph.graph import TensorInfo
from .handles import InputHandle, OutputHandle
from .loaders import Source
from .native import usable_cores

VERSION = "3.3.1"  # of the interface, since scripts compare it with what they need
__all__ = [
    "Config",
    "DataType",
    "PlaceType",
    "PrecisionType",
    "Predictor",
    "PredictorPool",
    "Tensor",
    "create_predictor",
    "get_version",
]

DataType = IntEnum("DataType", "FLOAT32 INT64 INT32 UINT8 INT8 FLOAT16 BOOL FLOAT64 BFLOAT16", start=0)
PlaceType = IntEnum("PlaceType", "UNK CPU GPU XPU", start=-1)
PrecisionType = IntEnum("PrecisionType", "Float32 Int8 Half Bfloat16", start=0)


class Config:
    """Takes a folder or a prefix, or the program's file and that of the parameters."""

    Precision = PrecisionType

    def __init__(self, model: Any = "", params_file: str | os.PathLike[str] = "") -> None:
        self._options: dict[str, Any] = {}
        self._uses_mkldnn = False
        self.set_model(model, params_file)
        if isinstance(model, Config):
            vars(self).update(vars(model), _options=dict(model._options))

    def set_model(self, model: Any, params_file: str | os.PathLike[str] = "") -> None:
        self._model, self._parameters = model, params_file
        if params_file and os.path.isdir(model):  # Paddle 3 also takes a folder and the files' stem
            self._model, self._parameters = os.path.join(model, params_file), ""

    def set_prog_file(self, path: str | os.PathLike[str]) -> None:
        self._model = path

    def set_params_file(self, path: str | os.PathLike[str]) -> None:
        self._parameters = path

    def set_model_buffer(self, program: bytes, program_size: int, parameters: bytes, parameters_size: int) -> None:
        self._model, self._parameters = program[:program_size], parameters[:parameters_size]  # type: ignore[assignment]

    def model_from_memory(self) -> bool:
        return isinstance(self._model, bytes)

    def model_dir(self) -> str:
        return os.fspath(self._model) if not self.model_from_memory() and os.path.isdir(self._model) else ""

    def prog_file(self) -> str:
        return "" if self.model_from_memory() or self.model_dir() else os.fspath(self._model)

    def params_file(self) -> str:
        return "" if self.model_from_memory() else os.fspath(self._parameters)

    def set_cpu_math_library_num_threads(self, threads: int) -> None:
        """Scripts ask for 10 by default, whatever the machine has."""
        self._options["threads"] = min(threads, usable_cores()) if threads > 0 else None

    def cpu_math_library_num_threads(self) -> int:
        return self._options.get("threads") or usable_cores()

    def switch_ir_optim(self, x: bool = True) -> None:
        self._options["optimize"] = bool(x)

    def ir_optim(self) -> bool:
        return bool(self._options.get("optimize", True))

    def enable_mkldnn_bfloat16(self) -> None:
        self._options["precision"] = "bf16"

    enable_onednn_bfloat16 = enable_mkldnn_bfloat16

    def enable_use_gpu(self, memory_pool_init_size_mb: int = 0, device_id: int = 0, precision_mode: int = 0) -> None:
        """As in a Paddle that was built for the CPU."""
        warnings.warn("sampan.paddle_inference runs on the CPU. For a GPU, use sampan.load's place.", stacklevel=2)

    def use_gpu(self) -> bool:
        return False

    def enable_mkldnn(self) -> None:
        self._uses_mkldnn = True

    def disable_mkldnn(self) -> None:
        self._uses_mkldnn = False

    def mkldnn_enabled(self) -> bool:
        return self._uses_mkldnn

    enable_onednn, disable_onednn, onednn_enabled = enable_mkldnn, disable_mkldnn, mkldnn_enabled

    def enable_profile(self) -> None:
        raise ConfigError("enable_profile is not supported. Use `sampan profile MODEL`.")

    def _tune(self, *arguments: Any, **options: Any) -> None:
        """These choose among Paddle's own executors, passes, caches and logs, and change no result."""

    disable_gpu = disable_glog_info = enable_memory_optim = delete_pass = set_optimization_level = _tune
    enable_new_ir = enable_new_executor = switch_ir_debug = switch_use_feed_fetch_ops = _tune
    switch_specify_input_names = set_mkldnn_cache_capacity = set_onednn_cache_capacity = _tune
    disable_mkldnn_fc_passes = disable_onednn_fc_passes = disable_onnxruntime = set_optim_cache_dir = _tune

    def _source(self) -> Source:
        if not self._model:
            raise ConfigError("The configuration names no model: call set_model first.")
        return (self._model, self._parameters) if self._parameters else self._model


class Tensor:
    """A handle to an input or an output."""

    def __init__(self, info: TensorInfo, handle: InputHandle | OutputHandle) -> None:
        self._info, self._handle = info, handle

    def _input(self) -> InputHandle:
        if not isinstance(self._handle, InputHandle):
            raise InputError(f"'{self._info.name}' is an output, which can only be read.")
        return self._handle

    def name(self) -> str:
        return self._info.name

    def type(self) -> DataType:
        return DataType[dtype_name(self._info.dtype).upper()]

    def reshape(self, shape: Sequence[int]) -> None:
        """As in Paddle, `copy_from_cpu` takes the shape from its array anyway."""
        self._info = self._info._replace(shape=tuple(shape))

    def copy_from_cpu(self, data: Any) -> None:
        self._input().from_numpy(data)

    share_external_data = copy_from_cpu

    def set_lod(self, lod: Sequence[Sequence[int]]) -> None:
        self._input().set_lod(lod)

    def lod(self) -> list[list[int]]:
        return self._handle.lod()

    def copy_to_cpu(self) -> Array:
        return self._handle.numpy().copy()

    def shape(self) -> list[int]:
        try:
            return self._handle.shape()
        except InputError:  # it holds nothing yet
            return [size if isinstance(size, int) else -1 for size in self._info.shape or ()]


class Predictor:
    def __init__(self, inner: own.Predictor) -> None:
        self._inner = inner

    def get_input_names(self) -> list[str]:
        return self._inner.get_input_names()

    def get_output_names(self) -> list[str]:
        return self._inner.get_output_names()

    def get_input_handle(self, name: str) -> Tensor:
        handle = self._inner.get_input(name)
        return Tensor(self._inner.inputs[self.get_input_names().index(name)], handle)

    def get_output_handle(self, name: str) -> Tensor:
        handle = self._inner.get_output(name)
        return Tensor(self._inner.outputs[self.get_output_names().index(name)], handle)

    get_input_tensor, get_output_tensor = get_input_handle, get_output_handle

    def run(self, inputs: Sequence[Any] | None = None) -> Any:
        """Given all inputs in their order, it returns the outputs. Else it uses the handles."""
        if inputs is None:
            self._inner.run()
            return True
        names = self.get_input_names()
        if len(inputs) != len(names):
            raise InputError(f"The model has {len(names)} inputs, not {len(inputs)}.")
        return [array.view(_Result) for array in self._inner.run(dict(zip(names, inputs, strict=True))).values()]

    zero_copy_run = run

    def clone(self) -> "Predictor":
        return Predictor(self._inner.clone())

    def try_shrink_memory(self) -> None:
        self._inner.try_shrink_memory()

    def clear_intermediate_tensor(self) -> None:
        """They share one arena, which `try_shrink_memory` frees."""


class _Result(np.ndarray[Any, Any]):
    def numpy(self) -> Array:
        """As Paddle's tensors have it."""
        return np.asarray(self)


def create_predictor(config: Config) -> Predictor:
    return Predictor(own.load(config._source(), plans=True, **config._options))


class PredictorPool:
    def __init__(self, config: Config, size: int = 1) -> None:
        first = create_predictor(config)
        self._predictors = [first, *(first.clone() for _ in range(size - 1))]

    def retrieve(self, index: int) -> Predictor:
        return self._predictors[index]

    retrive = retrieve  # Paddle 2 spells it so


def get_version() -> str:
    return f"version: {VERSION}"


def install() -> None:
    """Makes `paddle.inference` this module, in this process. Without Paddle, `paddle` holds little else."""
    this = sys.modules[__name__]
    if sys.modules.get("paddle.inference") is this:
        return
    from importlib.util import find_spec

    from .standing_in import add_module, announce

    if find_spec("paddle"):
        import_module("paddle")
    else:
        on_the_cpu = dict.fromkeys([f"is_compiled_with_{kind}" for kind in ("cuda", "rocm", "xpu")], lambda: False)
        add_module("paddle", on_the_cpu | {"__version__": VERSION, "enable_static": lambda: None})
        add_module("paddle.device", on_the_cpu | {"get_device": lambda: "cpu"})
        announce("paddlepaddle", VERSION)
    sys.modules["paddle.inference"] = vars(sys.modules["paddle"])["inference"] = this
