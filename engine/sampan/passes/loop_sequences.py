"""Takes sequences out of loops, since C can run only rounds that deal in tensors. Exporters write lists as these."""

import numpy as np

from ..graph.dtypes import INT32, INT64, DType, container_of
from ..graph.graph import TensorInfo
from ..ops.base import Operator, OpGraph
from ..ops.control import If, Loop
from ..ops.host.containers import (
    SequenceAt,
    SequenceExtend,
    SequenceInsert,
    SequenceLength,
    SequencePut,
    SplitToSequence,
)
from ..ops.movement.copies import Gather
from ..ops.movement.sizes import ShapeOf
from ..ops.movement.views import Identity, Reshape, View
from .matcher import Index
from .prune import prune


def _fresh(graph: OpGraph, stem: str, dtype: DType) -> str:
    name = graph.unused_name(stem)
    graph.dtypes[name] = dtype
    return name


def collect_appends(graph: OpGraph) -> None:
    """A sequence that each round only writes to is extended once, after the loop, by what the rounds have given."""
    nodes: list[Operator] = []
    for op in graph.nodes:
        extensions: list[Operator] = []
        for index in reversed(range(op.carried)) if isinstance(op, Loop) else ():
            assert isinstance(op, Loop)
            initial, taken, given, final = op.carried_names(index)
            if written := _written(op.body, taken, given):
                lists = [_fresh(graph, final, container_of("sequence", graph.dtypes[name])) for name in written]
                extensions.append(SequenceExtend(name=op.name, inputs=(initial, *lists), outputs=(final,)))
                op = op.without_carried(index)
                op.body.outputs += [TensorInfo(name, graph.dtypes[name], None) for name in written]
                op = op.replaced(outputs=(*op.outputs, *lists), listed=op.listed + len(lists))
                prune(op.body)
        nodes += [op, *extensions]
    graph.nodes = nodes


def _written(body: OpGraph, taken: str, given: str) -> tuple[str, ...]:
    """The tensor that a round writes, with its position unless that is the end. Nothing if it does more."""
    if not body.dtypes[taken].names:
        return ()
    index = Index(body)
    write = index.producers.get(given)
    if not isinstance(write, SequenceInsert) or write.inputs[0] != taken or index.readers[given] != 1:
        return ()
    if len(write.inputs) == 3 and _is_only_the_length(write.inputs[2], taken, index):
        return write.inputs[1:2] if index.readers[taken] == 2 else ()
    shifts_none = len(write.inputs) == 2 or isinstance(write, SequencePut)
    return write.inputs[1:] if shifts_none and index.readers[taken] == 1 else ()


def _is_only_the_length(position: str, sequence: str, index: Index) -> bool:
    """Paddle appends by writing at the length."""
    while isinstance(op := index.producers.get(position), View | Identity) and index.readers[position] == 1:
        position = op.inputs[0]
    return isinstance(op, SequenceLength) and op.inputs[0] == sequence and index.readers[position] == 1


def gather_from_splits(graph: OpGraph) -> None:
    """A tensor that is cut into single slices, only for a loop to pick them, stays whole."""
    for split in [op for op in graph.nodes if isinstance(op, SplitToSequence)]:
        size = graph.constants.get(split.inputs[1]) if len(split.inputs) > 1 else np.array(1)
        if not isinstance(size, np.ndarray) or size.shape or size != 1 or not _is_only_picked(graph, split.outputs[0]):
            continue
        if any(op.subgraphs and split.outputs[0] in op.inputs for op in graph.nodes):
            whole = _fresh(graph, split.outputs[0], graph.dtypes[split.inputs[0]])
            graph.nodes[graph.nodes.index(split)] = Identity(name=split.name, inputs=split.inputs[:1], outputs=(whole,))
            _pick_from(whole, split, graph)


def _is_only_picked(graph: OpGraph, sequence: str) -> bool:
    for op in [op for op in graph.nodes if sequence in op.inputs]:
        if isinstance(op, If) or (isinstance(op, Loop) and sequence not in op.inputs[: 2 + op.carried]):
            if not all(_is_only_picked(inner, sequence) for inner in op.subgraphs):
                return False
        elif isinstance(op, SequenceAt):
            if graph.dtypes[op.inputs[1]] not in (INT32, INT64):
                return False
        elif not isinstance(op, SequenceLength):
            return False
    return all(info.name != sequence for info in graph.outputs)


def _pick_from(whole: str, split: SplitToSequence, graph: OpGraph) -> None:
    [sequence], nodes = split.outputs, list[Operator]()

    def add(op: Operator, reader: Operator, *inputs: str, dtype: DType | None = None) -> str:
        """Without a dtype, the result is the reader's."""
        outputs = reader.outputs if dtype is None else (_fresh(graph, reader.name + ".part", dtype),)
        nodes.append(op.replaced(name=reader.name, inputs=inputs, outputs=outputs))
        return outputs[0]

    for op in graph.nodes:
        if sequence not in op.inputs:
            nodes.append(op)
        elif isinstance(op, SequenceLength):
            axis = graph.add_constant(op.name + ".axis", np.array(split.axis, INT64))
            add(Gather(), op, add(ShapeOf(), op, whole, dtype=INT64), axis)
        elif isinstance(op, SequenceAt):
            shape = graph.add_constant(op.name + ".shape", np.ones(int(split.keep_dims), INT64))
            position = add(Reshape(), op, op.inputs[1], shape, dtype=graph.dtypes[op.inputs[1]])
            add(Gather(axis=split.axis), op, whole, position)
        else:
            for inner in op.subgraphs:
                inner.inputs = [
                    TensorInfo(whole, graph.dtypes[whole], None) if info.name == sequence else info
                    for info in inner.inputs
                ]
                _pick_from(whole, split, inner)
            nodes.append(op.replaced(inputs=tuple(whole if name == sequence else name for name in op.inputs)))
    graph.nodes = nodes
