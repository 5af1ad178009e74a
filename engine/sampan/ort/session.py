"""InferenceSession, over a Predictor."""

import os
import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ..config import Config
from ..errors import ConfigError, InputError, suggestion
from ..feeds import as_array
from ..graph.dtypes import is_container, kind_of
from ..graph.graph import TensorInfo
from ..loaders import Source, is_saved_model
from ..predictor import Outputs, create_predictor
from ..runtime.profile import StepTime
from .element_types import type_name
from .options import RunOptions, SessionOptions, sampan_options
from .profiling import Profile
from .values import IOBinding, OrtValue

PROVIDER = "CPUExecutionProvider"
Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]]

_seed: int | None = None


def set_seed(seed: int) -> None:
    """For the random operators of the sessions that are made from now on."""
    global _seed
    _seed = seed % (1 << 64)


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    description: str = ""
    domain: str = ""
    graph_description: str = ""
    graph_name: str = ""
    producer_name: str = ""
    version: int = (1 << 63) - 1  # where the model has none


def _with_sizes(info: TensorInfo, sizes: Mapping[Any, int]) -> TensorInfo:
    return info._replace(shape=info.shape and tuple(sizes.get(size, size) for size in info.shape))


def _as_feed(value: Any, info: TensorInfo | None) -> Any:
    """As in ONNX Runtime, truth values in a list count as numbers, and the other way round."""
    if isinstance(value, OrtValue):
        return value.numpy()
    if not info or not isinstance(value, list) or kind_of(info.dtype) not in "biuf":
        return value
    array = as_array(value, info.name)
    if array.dtype == bool or (info.dtype == bool and np.isin(array, (0, 1)).all()):
        value = array.astype(info.dtype).tolist()
    return value


class InferenceSession:
    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        disabled_optimizers: Sequence[str] | None = None,
        enable_fallback: bool = True,
    ) -> None:
        self._sess_options = options = sess_options or SessionOptions()
        self._model_path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._providers, self._provider_options = [PROVIDER], {PROVIDER: dict[str, str]()}
        self.set_providers(providers, provider_options)
        self._profile = Profile(options.profile_file_prefix, PROVIDER) if options.enable_profiling else None
        config = Config(path_or_bytes, seed=_seed, **sampan_options(options, is_saved_model(path_or_bytes)))
        self._predictor = create_predictor(config)
        self._graph = graph = self._predictor._model.graph
        for infos in (graph.inputs, graph.outputs):
            infos[:] = [_with_sizes(info, options.free_dimensions) for info in infos]
        # ONNX Runtime takes any shape for a scalar, and packages send vectors of one element.
        graph.inputs[:] = [info._replace(shape=info.shape or None) for info in graph.inputs]
        self._inputs = {info.name: info for info in graph.inputs + self._predictor.optional_inputs}
        self._output_names = self._predictor.get_output_names()
        self._left_out = {info.name: None for info in graph.inputs if is_container(info.dtype, "optional")}
        if options.optimized_model_filepath:
            self._predictor.save(options.optimized_model_filepath)
        if self._profile:
            self._profile.add_span("session_initialization", self._profile.start_ns, [])

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """The named outputs, or all of them."""
        for name in output_names or ():
            if name not in self._output_names:
                raise InputError(f"The model has no output {name!r}. {suggestion(name, self._output_names)}")
        if not isinstance(input_feed, Mapping):
            raise InputError(f"input_feed must be a dict of arrays, not {type(input_feed).__name__}.")
        feeds: dict[str, Any] = dict(self._left_out)
        for name, value in input_feed.items():
            if type(value) is np.ndarray:
                feeds[name] = value
            elif value is not None:
                feeds[name] = _as_feed(value, self._inputs.get(name))
        if run_options is None:
            outputs = self._run(feeds)
        else:
            with run_options.watching(self._predictor._serving(feeds).context):
                outputs = self._run(feeds)
        return [outputs[name] for name in output_names or self._output_names]

    def _run(self, feeds: dict[str, Any]) -> Outputs:
        if not (profile := self._profile):
            return self._predictor.run(feeds)
        start, steps = time.time_ns(), list[StepTime]()
        outputs = self._predictor._serving(feeds)._run(feeds, None, None, steps)
        profile.add_span("model_run", start, steps)
        return outputs

    def end_profiling(self) -> str:
        """Writes the profile and gives its path, which is empty if there is none."""
        path = self._profile.write() if self._profile else ""
        self._profile = None
        return path

    def get_profiling_start_time_ns(self) -> int:
        return self._profile.start_ns if self._profile else 0

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if not iobinding.targets:
            raise InputError("No output is bound: call bind_output first.")
        iobinding.receive(self.run(list(iobinding.targets), iobinding.inputs, run_options))

    def get_inputs(self) -> list[NodeArg]:
        return list(map(_node_arg, self._predictor.inputs))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(_node_arg, self._predictor.outputs))

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(map(_node_arg, self._predictor.optional_inputs))

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(dict(self._graph.metadata), **self._graph.provenance)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return self._providers

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        """Like ONNX Runtime, warns of providers that it lacks and goes on with the CPU, whose options tune memory."""
        if isinstance(providers, str):
            raise ConfigError(f"providers must be a list, such as [{providers!r}].")
        for provider in providers or ():
            if (name := provider if isinstance(provider, str) else provider[0]) != PROVIDER:
                warnings.warn(f"The provider {name!r} is not available, so {PROVIDER} is used.", stacklevel=3)

    def disable_fallback(self) -> None:
        """There is only one provider, and so nothing to fall back on."""

    enable_fallback = disable_fallback


def _node_arg(info: TensorInfo) -> NodeArg:
    return NodeArg(info.name, type_name(info.dtype), list(info.shape or ()))
