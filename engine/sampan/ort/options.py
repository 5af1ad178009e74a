"""The options of sessions and runs. Those that only tune ONNX Runtime's own machinery are kept, and change nothing."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from ..errors import ConfigError, SampanError
from ..runtime.device import DeviceContext


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


# Nearly all entries tune threads, memory or optimisers. These ask for other results or other files, unless they have
# the value that describes what sampan does.
_FIXED_ENTRIES = {
    "ep.context_enable": "0",
    "optimization.enable_gelu_approximation": "0",
    "session.load_model_format": "ONNX",
    "session.model_external_initializers_file_folder_path": "",
    "session.save_model_format": "ONNX",
}


class _Entries(dict[str, str]):
    def add(self, key: str, value: str) -> None:
        if _FIXED_ENTRIES.get(key, value) != value:
            raise ConfigError(f"sampan cannot honour the entry {key}={value!r}. Leave it out.")
        self[key] = value

    def __missing__(self, key: str) -> str:
        raise ConfigError(f"No entry {key!r} has been added.")


@dataclass(slots=True, eq=False, weakref_slot=True)
class SessionOptions:
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    intra_op_num_threads: int = 0
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""

    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    inter_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    free_dimensions: dict[str, int] = field(default_factory=dict, init=False)
    _entries: _Entries = field(default_factory=_Entries, init=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries.add(key, value)

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self.free_dimensions[name] = size

    def register_custom_ops_library(self, path: str) -> None:
        raise ConfigError("sampan cannot load ONNX Runtime's operator libraries. Use sampan.register_operator.")


def sampan_options(options: SessionOptions, is_saved: bool) -> dict[str, Any]:
    """A model that `optimized_model_filepath` has saved is meant to be loaded with ORT_DISABLE_ALL."""
    plain = options.graph_optimization_level == GraphOptimizationLevel.ORT_DISABLE_ALL and not is_saved
    return {
        "threads": options.intra_op_num_threads if options.intra_op_num_threads > 0 else None,
        "optimize": False if plain else None,
        "plans": True,  # the levels choose rewrites of the graph, not how it is run
    }


@dataclass(slots=True, eq=False)
class RunOptions:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False

    _entries: _Entries = field(default_factory=_Entries, init=False)
    _terminate: bool = field(default=False, init=False)
    _running: list[DeviceContext] = field(default_factory=list, init=False)

    @property
    def terminate(self) -> bool:
        """Setting it, from any thread, stops the runs that were given these options."""
        return self._terminate

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._terminate = value
        for context in list(self._running) if value else ():
            context.deadline = -math.inf

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries.add(key, value)

    def get_run_config_entry(self, key: str) -> str:
        return self._entries[key]

    @contextmanager
    def watching(self, context: DeviceContext) -> Iterator[None]:
        self._stop_if_asked()
        self._running.append(context)
        try:
            yield
        finally:
            self._running.remove(context)
            self._stop_if_asked()

    def _stop_if_asked(self) -> None:
        if self._terminate:
            raise SampanError("The run was stopped, since RunOptions.terminate is set.") from None
