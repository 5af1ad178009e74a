"""What a lower precision costs: a model's outputs and layers against those of its original, on the same inputs."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..analysis import BatchProofs, Extent
from ..compiler import CompiledModel
from ..config import Config
from ..errors import ConfigError
from ..graph.dtypes import FLOAT32, Array, kind_of
from ..graph.graph import TensorInfo
from ..ops.base import Operator, OpGraph
from ..predictor import Lods, Predictor
from .inspect import format_of
from .output import print_table

SAMPLES_A_RUN = 4  # every layer's result is held twice
LISTED_LAYERS = 10


@dataclass
class Loss:
    """One tensor's differences from the original's, summed over the runs."""

    squared_error: float = 0.0
    squared_size: float = 0.0
    choices: int = 0  # rows of floats, or other values one by one
    same_choices: int = 0

    def add(self, got: Any, want: Any) -> None:
        if isinstance(want, dict) and isinstance(got, dict) and got.keys() == want.keys():
            got, want = np.array([got[key] for key in want]), np.array(list(want.values()))
        if isinstance(want, list) and isinstance(got, list) and len(got) == len(want):
            for pair in zip(got, want, strict=True):
                self.add(*pair)
        elif not isinstance(want, np.ndarray) or not isinstance(got, np.ndarray) or got.shape != want.shape:
            self.squared_error += 0 if got is want else math.inf
        elif kind_of(want.dtype) in "fc":
            self._add_floats(got, want)
        else:
            self._add_choices(got == want)

    def _add_floats(self, got: Array, want: Array) -> None:
        wide = complex if want.dtype.kind == "c" else float
        got, want = got.astype(wide), want.astype(wide)
        with np.errstate(all="ignore"):
            errors = np.where((got == want) | (np.isnan(got) & np.isnan(want)), 0, np.abs(got - want) ** 2)
            self.squared_error += math.inf if np.isnan(errors).any() else float(errors.sum())
            self.squared_size += float(np.sum(np.abs(want) ** 2, where=np.isfinite(want)))
        if want.ndim and want.shape[-1] > 1 and wide is float:
            self._add_choices(got.argmax(-1) == want.argmax(-1))

    def _add_choices(self, same: Array) -> None:
        self.choices += np.size(same)
        self.same_choices += int(np.count_nonzero(same))

    @property
    def agreement(self) -> float | None:
        return self.same_choices / self.choices if self.choices else None

    @property
    def error(self) -> float:
        """The relative L2 distance. Without floats, it is the share of the values that differ."""
        if self.squared_error:
            return math.sqrt(self.squared_error / self.squared_size) if self.squared_size else math.inf
        return 1 - self.same_choices / self.choices if self.choices else 0.0


def measure_costs(
    model: Predictor, load_original: Callable[..., Predictor], feeds: Mapping[str, Array], lods: Lods
) -> dict[str, Any]:
    graph, original = model._model.graph, load_original()
    known = original._model.graph.dtypes if original._model.is_saved else _as_written(load_original)
    if missing := [name for name in model.get_output_names() if name not in known]:
        raise ConfigError(f"The model of --against has no tensor {missing[0]!r}, so it cannot be the original.")
    written = [name for op in original.ops for name in op.outputs if name in known]
    shared = {name for name in written if graph.dtypes.get(name) == known[name] == FLOAT32}
    layers = _layers(graph, shared)
    shared &= {name for op in graph.nodes for name in op.outputs}
    original = load_original(outputs=list(dict.fromkeys([*model.get_output_names(), *sorted(shared)])))
    apart, own_names = _cut_apart(graph, shared, list(layers))
    whole = model._model
    layer_by_layer = Predictor(
        CompiledModel(apart, whole.settings, whole.unused_inputs, Config(map_weights=True), True)
    )

    losses: dict[str, Loss] = defaultdict(Loss)
    layer_losses: dict[str, Loss] = defaultdict(Loss)
    for piece in _pieces(model, feeds, lods):
        want = original.run(piece, lods)
        for name, got in model.run(piece, lods).items():
            losses[name].add(got, want[name])
        levels = {**(lods or {}), **{name: lod for name, lod in want.lods.items() if name in shared}}
        alone = layer_by_layer.run({**piece, **{name: want[name] for name in shared}}, levels)
        for name in layers:
            layer_losses[name].add(alone[own_names[name]], want[name])
    ranked = sorted(layers, key=lambda name: -layer_losses[name].error)
    return {
        "outputs": {name: {"error": loss.error, "top_class": loss.agreement} for name, loss in losses.items()},
        "layers": [{"tensor": name, **layers[name], "error": layer_losses[name].error} for name in ranked],
    }


def _as_written(load_original: Callable[..., Predictor]) -> Mapping[str, Any]:
    """`outputs` cannot ask for the tensors that the passes make."""
    return load_original(optimize=False)._model.graph.dtypes


def _layers(graph: OpGraph, shared: set[str]) -> dict[str, dict[str, str]]:
    """The shared tensors that have weights between them and the shared tensors before, with the last such node."""
    behind: dict[str, Operator | None] = {}
    for op in graph.nodes:
        before = [behind.get(name) for name in op.inputs if name not in shared]
        behind |= dict.fromkeys(op.outputs, op if format_of(op, graph) else next(filter(None, before), None))
    return {
        name: {"node": last.name, "type": last.type, "format": format_of(last, graph)}
        for name, last in behind.items()
        if last and name in shared
    }


def _cut_apart(graph: OpGraph, shared: set[str], wanted: list[str]) -> tuple[OpGraph, dict[str, str]]:
    """A graph whose nodes read the shared tensors from outside, so that each layer shows its own error alone."""
    apart, own_names = replace(graph, dtypes=dict(graph.dtypes)), {}
    for name in shared:
        own_names[name] = apart.unused_name(name)
        apart.dtypes[own_names[name]] = FLOAT32
    apart.nodes = [op.replaced(outputs=tuple(own_names.get(name, name) for name in op.outputs)) for op in graph.nodes]
    apart.inputs = graph.inputs + [TensorInfo(name, FLOAT32, None) for name in sorted(shared)]
    apart.outputs = [TensorInfo(own_names[name], FLOAT32, None) for name in wanted]
    return apart, own_names


def _pieces(model: Predictor, feeds: Mapping[str, Array], lods: Lods) -> Iterator[Mapping[str, Array]]:
    """Takes samples apart where the model cannot take them together, or is proved not to need that."""
    counts = {array.shape[:1] for array in feeds.values()}
    declared = {info.name: info.shape for info in model.inputs}
    if lods or len(counts) != 1 or counts <= {(), (0,)} or feeds.keys() != declared.keys():
        yield feeds
        return
    [(count,)] = counts
    if all(shape is not None and len(shape) == feeds[name].ndim - 1 for name, shape in declared.items()):
        yield from ({name: array[index, ...] for name, array in feeds.items()} for index in range(count))
        return
    if all(shape and shape[0] == 1 for shape in declared.values()):
        step = 1
    else:
        whole = {name: Extent(array.shape) for name, array in model._checker.arrays(feeds).items()}
        part = {name: Extent((1, *extent.shape[1:])) for name, extent in whole.items()}
        is_open = not any(shape and type(shape[0]) is int for shape in declared.values())
        step = SAMPLES_A_RUN if is_open and BatchProofs(model._model).relate(whole, part) else count
    yield from ({name: array[at : at + step] for name, array in feeds.items()} for at in range(0, count, step))


def print_costs(report: Mapping[str, Any]) -> None:
    rows = [
        (name, f"{output['error']:.1e}", "" if output["top_class"] is None else f"{output['top_class']:.1%}")
        for name, output in report["outputs"].items()
    ]
    print_table(f"Against '{report['against']}'", ["output", ">error", ">same top class"], rows)
    if layers := [layer for layer in report["layers"][:LISTED_LAYERS] if layer["error"]]:
        columns = ["node", "type", "format", "tensor"]
        listed = [(*map(layer.get, columns), f"{layer['error']:.1e}") for layer in layers]
        print_table("The layers that lose most, each on the original's inputs", [*columns, ">error"], listed)
