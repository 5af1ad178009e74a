"""Puts constants into the forms that kernels read, once, at load."""

from collections import Counter
from typing import Any

import numpy as np

from .. import native
from ..errors import ModelError, OperandError, printable
from ..graph.dtypes import FLOAT32, Array, widened
from ..graph.mapping import evict, evict_file, mapping_of
from ..graph.value import Packed, Value
from ..ops.base import Operator, OpGraph
from ..ops.movement.copies import Gather
from ..ops.products.blocks import Blocks
from ..ops.products.conv import Conv
from ..ops.products.formats import F32, Multiplier
from ..ops.products.matmul import Linear, MatMul
from ..ops.products.tables import GatherColumns
from ..ops.steps import Steps, WeightSteps
from ..runtime.schedule import has_kernel

_EPILOGUE = ("activation", "scale", "shift", "least_rank", "residual_first", "quantizer")
_BESIDE_PACKING = {*Operator.declared_fields(), *_EPILOGUE}


def choose_linear(graph: OpGraph) -> None:
    """A product with a constant matrix can pack it."""
    for position, op in enumerate(graph.nodes):
        weights = graph.constants.get(op.inputs[1]) if isinstance(op, MatMul) else None
        if weights is not None and len(weights.shape) == 2 and weights.dtype == FLOAT32:
            graph.nodes[position] = Linear(name=op.name, inputs=op.inputs, outputs=op.outputs)


def allow_winograd(graph: OpGraph) -> None:
    """An unoptimised graph keeps to the direct sum. In any other, `winograd_forms` says which layers may leave it."""
    graph.nodes = [op.replaced(allow_winograd=True) if isinstance(op, Conv) else op for op in graph.nodes]


def pack_weights(graph: OpGraph, steps: WeightSteps, done: dict[Any, Packed], map_weights: bool) -> None:
    """`done` has what any graph of the model has packed, since the branches of a decoder use the same matrices."""
    readers = Counter([name for op in graph.nodes for name in op.inputs] + [info.name for info in graph.outputs])
    layers = {
        op.inputs[1]: at for at, op in enumerate(graph.nodes) if isinstance(op, Linear) and op.weight_scale is None
    }
    for position, op in enumerate(graph.nodes):
        if not (isinstance(op, Multiplier) and op.packs and has_kernel(op, graph)) or isinstance(op, GatherColumns):
            continue
        if isinstance(source := graph.constants.get(name := op.inputs[1]), Blocks):
            source.fill(steps if source.format is op.weight_format else steps.temporary())
        if source is None or (isinstance(source, Packed) and source.format is op.weight_format):
            continue
        key = identity(source), _way_of_packing(op)
        if key not in done:
            done[key] = (
                _repacked(op, source, steps) if isinstance(source, Packed) else _packed(op, source, steps, map_weights)
            )
        graph.nodes[position] = op.replaced(inputs=(op.inputs[0], graph.add_constant(name, done[key]), *op.inputs[2:]))
        readers[name] -= 1
        if not readers[name]:
            del graph.constants[name]  # widened and folded weights are copies, which should not pile up
    for position, op in enumerate(graph.nodes):
        if isinstance(op, GatherColumns) and op.inputs[1] in layers:  # a tied table follows its layer
            packed = graph.constants[name := graph.nodes[layers[op.inputs[1]]].inputs[1]]
            assert isinstance(packed, Packed)
            graph.nodes[position] = op.replaced(inputs=(op.inputs[0], name), weight_format=packed.format)
    _align_remaining_constants(graph)
    # Parsing has touched pages all over the file, which stays mapped while a table or waiting weights refer to it.
    arrays = [constant.source if isinstance(constant, Packed) else constant for constant in graph.constants.values()]
    for array in {mapping_of(array): array for array in arrays if array is not None}.values():
        evict_file(array)


def identity(source: Array | Packed) -> Any:
    """Equal for views of the same elements, whatever their names."""
    if isinstance(source, Packed):
        return source
    return native.address_of(source), source.dtype, source.shape, source.strides


def _way_of_packing(op: Operator) -> Any:
    """Equal for operators that derive the same forms from the same weights."""
    fields = [getattr(op, name) for name in op.declared_fields() if name not in _BESIDE_PACKING]
    return type(op), *[field.tobytes() if isinstance(field, np.ndarray) else field for field in fields]


def _packed(op: Multiplier, source: Array, steps: WeightSteps, map_weights: bool) -> Packed:
    """Where only a run can tell which form is needed, mapped weights wait in their file, so one copy is resident."""
    packed = Packed(source.shape, widened(source.dtype), {}, op.weight_format)
    try:
        if map_weights and op.lazy_forms(Value.of(packed)) and mapping_of(source) is not None:
            op.pack(Steps(), Value.of(source))  # only checks them
            packed.source = source
        else:
            packed.forms = op.pack(steps, Value.of(source)) or {}
    except OperandError as cause:
        raise ModelError(printable(f"node '{op.name}' ({op.type}): {cause}.")) from cause
    evict(source)
    return packed


def _repacked(op: Multiplier, old: Packed, steps: WeightSteps) -> Packed:
    forms = {}
    as_floats = op.replaced(weight_format=F32).pack(Steps(), Value.dense(old.shape, old.dtype)) or {}
    for key, blank in as_floats.items():
        forms[key] = op.weight_format.converted(steps, old.forms[key], blank.shape[2:-1], old.format)
        evict(old.forms[key].memory)
    return Packed(old.shape, old.dtype, forms, op.weight_format)


def _align_remaining_constants(graph: OpGraph) -> None:
    """Kernels want them aligned and contiguous. An embedding table is read as it lies, so it can stay mapped."""
    tables = {op.inputs[0] for op in graph.nodes if isinstance(op, Gather) and op.inputs[1] not in graph.constants}
    others = {name for op in graph.nodes for name in op.inputs[isinstance(op, Gather) and op.inputs[0] in tables :]}
    for name in (others | tables) & graph.constants.keys():
        constant = graph.constants[name]
        if isinstance(constant, Packed) or (constant.flags.c_contiguous and name not in others and constant.ndim > 1):
            continue
        if not constant.flags.owndata or not constant.flags.c_contiguous:
            graph.constants[name] = constant.copy()
            evict(constant)
