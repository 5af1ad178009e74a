"""Lowerings of the operators that rearrange tensors."""

from ...graph.dtypes import FLOAT32, INT32, INT64
from ...ops.axes import MergeAxes
from ...ops.movement import Concat
from ...ops.sizes import ShapeOf, Size
from ...ops.views import Flatten, Reshape, Transpose
from ..builder import GraphBuilder
from .node import PaddleNode, lowers


@lowers("assign(X)", "assign_out(X)", "share_data(X)", "memcpy(X)", "memcpy_d2h(X)", "memcpy_h2d(X)")
def _assign(g: GraphBuilder, node: PaddleNode) -> str:
    return node["X"]


@lowers("cast(X dtype=out_dtype)")
def _cast(g: GraphBuilder, node: PaddleNode) -> str:
    return g.cast(node["X"], node.dtype("out_dtype", FLOAT32))


@lowers("shape(Input)", "shape64(Input)")
def _shape(g: GraphBuilder, node: PaddleNode) -> str:
    return g.cast(g.add(ShapeOf(), node["Input"]), INT32 if node.type == "shape" else INT64)


@lowers("size", "numel(Input)")
def _size(g: GraphBuilder, node: PaddleNode) -> str:
    return g.add(Size(), node["Input"])


@lowers("reshape2", "reshape(X shape)")
def _reshape(g: GraphBuilder, node: PaddleNode) -> str:
    return g.add(Reshape(), node["X"], node.sizes("shape", "ShapeTensor", "Shape"))


@lowers("flatten_contiguous_range", "flatten2", "flatten(X)")
def _flatten(g: GraphBuilder, node: PaddleNode) -> str:
    if node.type == "flatten2":
        return g.add(Flatten(axis=node.get("axis", 1)), node["X"])
    return g.add(MergeAxes(first=node.get("start_axis", 1), last=node.get("stop_axis", 1)), node["X"])


@lowers("transpose2", "transpose(X perm=axis)")
def _transpose(g: GraphBuilder, node: PaddleNode) -> str:
    return g.add(Transpose(permutation=node.ints("axis")), node["X"])


@lowers("concat(X axis)")
def _concat(g: GraphBuilder, node: PaddleNode) -> str:
    return g.add(Concat(axis=node.get("AxisTensor" if node.input("AxisTensor") else "axis", 0)), *node.inputs("X"))
