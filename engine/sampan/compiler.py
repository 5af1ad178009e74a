"""Takes a configuration through the loader and the passes to a model that is ready to run."""

import warnings
from collections.abc import Sequence

from . import native, passes
from .config import Config
from .errors import ConfigError, suggestion
from .graph.graph import TensorInfo
from .loaders import load_graph
from .ops.base import OpGraph
from .ops.steps import WeightSteps
from .passes.precision import lower_to_bf16
from .passes.prune import prune
from .passes.widen import widen_halves
from .runtime.session import Model


def compile_model(config: Config) -> Model:
    if config.model is None:
        raise ConfigError("The configuration names no model: call set_model_file first.")
    settings, graph = config.settings(), load_graph(config.model)
    unused = _choose_outputs(graph, config.outputs) if config.outputs else []
    prune(graph)
    widen_halves(graph)
    if config.optimize:
        passes.optimize(graph)
    if config.precision == "bf16" and native.has_bf16(settings.isa):
        lower_to_bf16(graph)
    elif config.precision == "bf16":
        message = f"The {settings.isa} kernels have no bfloat16 instructions on this CPU, so the model runs in fp32."
        warnings.warn(message, stacklevel=3)
    passes.prepare(graph, WeightSteps(native.Context(settings.isa, settings.threads)))
    return Model(graph, settings, unused)


def _choose_outputs(graph: OpGraph, names: Sequence[str]) -> list[str]:
    """Returns the inputs that these outputs do not need."""
    declared = {info.name: info for info in graph.inputs + graph.outputs}
    visible = dict.fromkeys([*declared, *graph.constants, *(name for op in graph.nodes for name in op.outputs)])
    for name in names:
        if name not in visible:
            raise ConfigError(f"The graph has no tensor {name!r} to return. {suggestion(name, visible)}")
    graph.outputs = [declared.get(name) or TensorInfo(name, graph.dtypes[name], None) for name in names]
    prune(graph)
    needed = {*names, *(name for op in graph.nodes for name in op.inputs)}
    unused = [info.name for info in graph.inputs if info.name not in needed]
    graph.inputs = [info for info in graph.inputs if info.name in needed]
    return unused
