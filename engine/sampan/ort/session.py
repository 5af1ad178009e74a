"""InferenceSession, over a Predictor."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from ..compiler import compile_model
from ..config import Config
from ..errors import ConfigError, InputError, suggestion
from ..graph.dtypes import is_container
from ..graph.graph import TensorInfo
from ..loaders import Source
from ..predictor import Predictor
from .options import RunOptions, SessionOptions, sampan_options
from .values import IOBinding, OrtValue, type_name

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
        self._options = sess_options or SessionOptions()
        if disabled_optimizers:
            raise ConfigError("sampan has other optimisers than ONNX Runtime. ORT_DISABLE_ALL switches them all off.")
        self.set_providers(providers, provider_options)
        model = compile_model(Config(path_or_bytes, seed=_seed, **sampan_options(self._options)))
        self._graph = model.graph
        for infos in (model.graph.inputs, model.graph.outputs):
            infos[:] = [_with_sizes(info, self._options.free_dimensions) for info in infos]
        self._predictor = Predictor(model)
        self._output_names = self._predictor.get_output_names()
        self._optional_inputs = {info.name: None for info in model.graph.inputs if is_container(info.dtype, "optional")}

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """The named outputs, or all of them."""
        for name in output_names or ():
            if name not in self._output_names:
                raise InputError(f"The model has no output {name!r}. {suggestion(name, self._output_names)}")
        if not isinstance(input_feed, Mapping):
            raise InputError(f"input_feed must be a dict of arrays, not {type(input_feed).__name__}.")
        feeds: dict[str, Any] = dict(self._optional_inputs)
        for name, value in input_feed.items():
            feeds[name] = value.numpy() if isinstance(value, OrtValue) else value
        if run_options is None:
            outputs = self._predictor.run(feeds)
        else:
            with run_options.watching(self._predictor.context):
                outputs = self._predictor.run(feeds)
        return [outputs[name] for name in output_names or self._output_names]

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
        """Initializers are folded and packed at load, so none can be fed."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(dict(self._graph.metadata), **self._graph.provenance)

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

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
