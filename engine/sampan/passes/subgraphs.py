"""Brings outer constants into branches and bodies, and keeps one copy of what several graphs derive from them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import native
from ..graph.dtypes import STRING, Array
from ..graph.mapping import evict, mapping_of
from ..ops.base import OpGraph
from ..ops.control import Carrier, If, Repeat
from .simplify import bypass_output_copies

LEAST_SHARED_BYTES = 1 << 10
SAMPLES = 8


def sink_constants(graph: OpGraph) -> None:
    """The loaders do this for a file's own constants. Here come those that were folded, or that a loop hands on."""
    for position, op in enumerate(graph.nodes):
        for inner in op.subgraphs:
            bypass_output_copies(inner)
        if isinstance(op, Carrier):
            op = _without_carried_constants(op, graph)
        if isinstance(op, If | Repeat):
            graph.nodes[position] = _without_captured_constants(op, graph)


def _without_carried_constants(op: Carrier, graph: OpGraph) -> Carrier:
    """TensorFlow carries every weight through the loop that reads it."""
    for index in reversed(range(op.carried)):
        initial, taken, given, final = op.carried_names(index)
        if taken == given and initial in graph.constants:
            op = op.without_carried(index)
            op.body.constants[taken] = graph.constants[final] = graph.constants[initial]
    return op


def _without_captured_constants(op: If | Repeat, graph: OpGraph) -> If | Repeat:
    """A subgraph knows what it captures by the outer name."""
    if isinstance(op, If):
        kept = [position == 0 or name not in graph.constants for position, name in enumerate(op.inputs)]
    else:
        kept = [info.name not in graph.constants for info in op.body.inputs[: len(op.inputs)]]
    for inner in op.subgraphs:
        inner.constants |= {i.name: graph.constants[i.name] for i in inner.inputs if i.name in graph.constants}
        inner.inputs = [info for info in inner.inputs if info.name not in inner.constants]
    return op.replaced(inputs=tuple(name for name, keep in zip(op.inputs, kept, strict=True) if keep))


def share_equal_constants(graph: OpGraph) -> None:
    """Each graph widens, folds and aligns the weights for itself. Equal results become one array again."""
    graphs, first = list(all_graphs(graph)), dict[Any, Array]()
    for owner in graphs if len(graphs) > 1 else ():
        for name, array in owner.constants.items():
            if isinstance(array, np.ndarray) and array.nbytes >= LEAST_SHARED_BYTES and _is_plain(array):
                earlier = first.setdefault(_fingerprint(array), array)
                if native.address_of(earlier) == native.address_of(array) or _same_bits(earlier, array):
                    owner.constants[name] = earlier
                evict(array)
                evict(earlier)


def all_graphs(graph: OpGraph) -> Iterator[OpGraph]:
    yield graph
    for op in graph.nodes:
        for inner in op.subgraphs:
            yield from all_graphs(inner)


def _is_plain(array: Array) -> bool:
    return array.dtype != STRING and array.itemsize in (1, 2, 4, 8)


def _fingerprint(array: Array) -> Any:
    samples = array.flat[:: array.size // SAMPLES + 1].tobytes()
    return array.dtype, array.shape, array.strides, array.flags.aligned, mapping_of(array) is None, samples


def _same_bits(a: Array, b: Array) -> bool:
    return np.array_equal(a.view(f"u{a.itemsize}"), b.view(f"u{b.itemsize}"))
