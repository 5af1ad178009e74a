"""Joins two recurrent layers over one input, whose results are concatenated, into one layer with two directions.

The directions then run side by side, one product projects for both, and the concatenation needs no copy.
"""

import numpy as np

from ..graph.dtypes import FLOAT32, Array
from ..ops.base import Operator, OpGraph
from ..ops.movement.copies import Concat
from ..ops.products.matmul import Linear
from ..ops.sequences.recurrent import Recurrent
from .matcher import Index

_LENGTHS, _TERMS = 2, 5


def join_recurrences(graph: OpGraph) -> None:
    index = Index(graph)
    graph.nodes = [new for op in graph.nodes for new in (isinstance(op, Concat) and _joined(op, index)) or [op]]


def _layer(name: str, index: Index) -> tuple[Linear, Recurrent] | None:
    """A projection and the loop after it, if they start from zeros, have constant weights and give only `name`."""
    loop = index.producers.get(name)
    if not isinstance(loop, Recurrent) or len(loop.outputs) > 1 or len(loop.directions) > 1:
        return None
    linear = index.producers.get(loop.inputs[0])
    if not isinstance(linear, Linear) or linear.type != "Linear" or (linear.scale, linear.shift) != (1, 0):
        return None
    if index.readers[name] > 1 or index.readers[loop.inputs[0]] > 1 or any(loop.inputs[_LENGTHS + 1 : _TERMS]):
        return None
    weights = [*linear.inputs[1:], loop.inputs[1], *loop.inputs[_TERMS:]]
    return (linear, loop) if all(index.constant(weight) is not None for weight in weights) else None


def _traits(linear: Linear, loop: Recurrent, index: Index) -> tuple[object, ...]:
    """What two layers must have in common."""
    own = ("name", "inputs", "outputs", "directions")
    settings = {key: value for key, value in vars(loop).items() if key not in own}
    shapes = [index.graph.constants[name].shape for name in (*linear.inputs[1:], loop.inputs[1], *loop.inputs[_TERMS:])]
    return linear.inputs[0], linear.least_rank, loop.inputs[_LENGTHS : _LENGTHS + 1], settings, shapes


def _joined(concat: Concat, index: Index) -> list[Operator] | None:
    layers = [layer for name in concat.inputs if (layer := _layer(name, index))]
    if not len(layers) == len(concat.inputs) == 2 or _traits(*layers[0], index) != _traits(*layers[1], index):
        return None
    graph, (linear, loop) = index.graph, layers[0]
    if concat.axis not in (-1, 1 if loop.ragged else 2):
        return None

    def both(arrays: list[Array], axis: int = 0) -> str:
        return graph.add_constant(loop.name + ".joined", np.concatenate(arrays, axis, dtype=FLOAT32))

    def operands(part: int, position: int) -> list[Array]:
        return [np.asarray(graph.constants[layer[part].inputs[position]]) for layer in layers]

    factors = [1 if own.weight_scale is None else own.weight_scale for own, _ in layers]
    weights = both([matrix * factor for matrix, factor in zip(operands(0, 1), factors, strict=True)], 1)
    bias = [both([bias.ravel() for bias in operands(0, 2)])] if linear.operand(2) else []
    projected = graph.unused_name(loop.name + ".projected")
    graph.dtypes[projected] = FLOAT32
    terms = [both(operands(1, _TERMS))] if len(loop.inputs) > _TERMS else []
    return [
        linear.replaced(inputs=(linear.inputs[0], weights, *bias), outputs=(projected,), weight_scale=None),
        loop.replaced(
            inputs=(projected, both(operands(1, 1)), *loop.inputs[_LENGTHS:_TERMS], *terms),
            outputs=concat.outputs,
            directions=loop.directions + layers[1][1].directions,
        ),
    ]
