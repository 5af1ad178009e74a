"""Lowerings of tensor arrays, which are what Python lists become in exported loops."""

from ....graph.dtypes import FLOAT32, INT64, is_container
from ....ops.host.containers import ConcatFromSequence, SequenceAt, SequenceConstruct, SequenceLength, SequencePut
from ...builder import GraphBuilder
from ...documents import at
from ..node import PaddleNode, lowers
from .compose import reshaped


@lowers("create_array()")
def _create(g: GraphBuilder, node: PaddleNode) -> str:
    return g.add(SequenceConstruct(element=node.dtype("dtype", FLOAT32)))


@lowers("write_to_array", "array_write(Array X I)")
def _write(g: GraphBuilder, node: PaddleNode) -> str:
    """In the protobuf format the array is only named as the output, and its first write creates it."""
    array = node.input("Array") or node.scope.find(at(node.operation.outputs, "Out", 0))
    if not array or not is_container(g.dtype(array)):
        array = g.add(SequenceConstruct(element=g.dtype(node["X"])))
    return g.add(SequencePut(), array, node["X"], node["I"])


@lowers("read_from_array", "array_read(X I)", "slice_array_dense(X I)")
def _read(g: GraphBuilder, node: PaddleNode) -> str:
    return g.add(SequenceAt(), node["X"], node["I"])


@lowers("lod_array_length", "array_length(X)")
def _length(g: GraphBuilder, node: PaddleNode) -> str:
    array = node.scope.find(at(node.operation.inputs, "X", 0))
    exists = array and is_container(g.dtype(array))
    return reshaped(g, g.add(SequenceLength(), array) if exists else g.constant(0, INT64), 1)


@lowers("tensor_array_to_tensor", "array_to_tensor(X)")
def _join(g: GraphBuilder, node: PaddleNode) -> str:
    return g.add(ConcatFromSequence(axis=node.get("axis", 0), stacks=node.flag("use_stack")), node["X"])
