"""Paddle-Lite's configuration."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

from ..config import Config
from ..errors import ConfigError
from ..loaders import Source
from .places import PROCESSORS, Place, PowerMode, PrecisionType, TargetType

_WITHOUT_MEANING = {
    name: reason
    for reason, names in {
        "sampan chooses its own passes": "set_passes_internal add_discarded_pass",
        "sampan has no OpenCL back end": "set_opencl_binary_path_name set_opencl_tune set_opencl_precision",
        "sampan has no Metal back end": "set_metal_use_mps set_metal_use_memory_reuse set_metal_lib_path",
        "sampan has no NNAdapter back end": """set_nnadapter_device_names set_nnadapter_context_properties
            set_nnadapter_model_cache_dir set_nnadapter_subgraph_partition_config_path
            set_nnadapter_mixed_precision_quantization_config_path set_nnadapter_dynamic_shape_info
            set_nnadapter_model_cache_buffers""",
    }.items()
    for name in names.split()
}


def warn_caller(message: str) -> None:
    warnings.warn(message, stacklevel=3)


class BaseConfig:
    """The model, and how to run it. `options` is the `sampan.Config` behind it."""

    MODEL_SETTERS: ClassVar[str]

    def __init__(self) -> None:
        self.options = Config()
        self._folder = self._model_file = self._param_file = ""
        self._buffers: bytes | tuple[bytes, bytes] | None = None
        self._power_mode = PowerMode.LITE_POWER_NO_BIND
        self._ignored: dict[str, Any] = {}

    def set_model_dir(self, model_dir: str | os.PathLike[str]) -> None:
        self._folder = os.fspath(model_dir)

    def model_dir(self) -> str:
        return self._folder

    def set_model_buffer(
        self, model_buffer: bytes, model_buffer_size: int, param_buffer: bytes, param_buffer_size: int
    ) -> None:
        for buffer, size in ((model_buffer, model_buffer_size), (param_buffer, param_buffer_size)):
            if not isinstance(buffer, bytes | bytearray | memoryview) or size not in range(len(buffer) + 1):
                raise ConfigError(
                    "set_model_buffer takes the model's bytes, their number, the parameters' bytes and theirs."
                )
        self._buffers = bytes(model_buffer[:model_buffer_size]), bytes(param_buffer[:param_buffer_size])

    def is_model_from_memory(self) -> bool:
        return self._buffers is not None

    def set_threads(self, threads: int) -> None:
        self.options.set_threads(threads)

    def threads(self) -> int:
        return self.options.settings().threads

    def set_power_mode(self, mode: PowerMode) -> None:
        if mode != PowerMode.LITE_POWER_NO_BIND:
            warn_caller("set_power_mode has no effect: choose the cores with taskset or the cgroup.")
        self._power_mode = mode

    def power_mode(self) -> PowerMode:
        return self._power_mode

    def set_xpu_l3_cache_method(self, l3_size: int, locked: bool = False) -> None:
        self.options.set_xpu_l3_cache_method(l3_size, locked)

    def set_xpu_workspace_l3_size_per_thread(self, l3_size: int = 64 << 20) -> None:
        self.options.set_xpu_workspace_l3_size_per_thread(l3_size)

    def set_xpu_l3_cache_autotune(self, autotune: bool = True) -> None:
        self.options.set_xpu_l3_cache_autotune(autotune)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """The setters that mean nothing here warn, and their getters give back what was set."""
        if name.startswith("nnadapter_") and f"set_{name}" in _WITHOUT_MEANING:
            return lambda: self._ignored.get(f"set_{name}", [] if name.endswith("names") else "")
        if name not in _WITHOUT_MEANING:
            raise AttributeError(f"{type(self).__name__} has no method {name!r}")

        def ignore(value: Any = None, *_: Any, **__: Any) -> None:
            self._ignored[name] = value
            warn_caller(f"{name} has no effect: {_WITHOUT_MEANING[name]}.")

        return ignore

    def source(self) -> Source:
        if self._buffers is not None:
            return self._buffers
        if not (model := self._model_file or self._folder):
            raise ConfigError(f"The configuration names no model: call {self.MODEL_SETTERS} first.")
        return (model, self._param_file) if self._param_file else model


class CxxConfig(BaseConfig):
    """For a model as it was exported."""

    MODEL_SETTERS = "set_model_dir or set_model_file"

    def set_model_file(self, model_file: str | os.PathLike[str]) -> None:
        self._model_file = os.fspath(model_file)

    def model_file(self) -> str:
        return self._model_file

    def set_param_file(self, param_file: str | os.PathLike[str]) -> None:
        self._param_file = os.fspath(param_file)

    def param_file(self) -> str:
        return self._param_file

    def set_valid_places(self, valid_places: Iterable[Place]) -> None:
        """Every model runs on this machine's processor, which Paddle-Lite also falls back to."""
        places = list(valid_places) if isinstance(valid_places, Iterable) else []
        if not places or not all(isinstance(place, Place) and place.is_valid() for place in places):
            raise ConfigError("set_valid_places takes a list of valid places, such as [Place(TargetType.X86)].")
        chosen = next((place for place in places if place.target in PROCESSORS), None)
        if passed_over := places[: places.index(chosen)] if chosen else places:
            targets = " or ".join(dict.fromkeys(TargetType(place.target).name for place in passed_over))
            warn_caller(f"sampan has no {targets} back end, so the model runs on the CPU.")
        if chosen and chosen.percision == PrecisionType.FP16:
            warn_caller("A place's precision has no effect: sampan computes in the model's own types.")


class MobileConfig(BaseConfig):
    """For a model that `Opt` or `save_optimized_model` wrote."""

    MODEL_SETTERS = "set_model_from_file or set_model_from_buffer"

    def set_model_from_file(self, model_file: str | os.PathLike[str]) -> None:
        self._model_file, self._buffers = os.fspath(model_file), None

    def set_model_from_buffer(self, model_buffer: bytes) -> None:
        if not isinstance(model_buffer, bytes | bytearray | memoryview):
            raise ConfigError(f"set_model_from_buffer takes the file's bytes, not {type(model_buffer).__name__}.")
        self._buffers = bytes(model_buffer)
