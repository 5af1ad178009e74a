"""Keeps constants that a DequantizeLinear would widen in their few bits, where a product or a lookup reads them."""

from typing import NamedTuple

import numpy as np

from ..graph.dtypes import FLOAT16, FLOAT32, Array, bit_width, is_half, kind_of
from ..graph.mapping import evict
from ..graph.shapes import ceil_div
from ..graph.value import Value
from ..ops.base import Operator, OpGraph
from ..ops.elementwise.conversion import Convert, conversion
from ..ops.elementwise.maps import Cast
from ..ops.elementwise.quantization import Dequantize
from ..ops.movement.copies import Gather
from ..ops.movement.views import Transpose
from ..ops.products.blocks import MOST_BLOCK, Blocks, join_codes, unsigned_codes
from ..ops.products.matmul import MatMul
from ..ops.products.tables import GatherBlocks
from .matcher import Index


class _Rows(NamedTuple):
    """A matrix in blocks along its rows. The codes are packed, and they and the zero points are unsigned."""

    codes: Array
    scales: Array
    zeros: Array
    width: int
    bits: int
    block: int


def choose_blocks(graph: OpGraph) -> None:
    if not any(isinstance(op, Dequantize) for op in graph.nodes):
        return
    index = Index(graph)
    nodes, graph.nodes = graph.nodes, []
    for op in nodes:
        if not (small := _as_product(op, index) or _as_lookup(op, index)):
            graph.nodes.append(op)
        elif (dtype := graph.dtypes[op.outputs[0]]) == FLOAT32:
            graph.nodes.append(small.replaced(name=op.name, outputs=op.outputs))
        else:
            graph.dtypes[wide := graph.unused_name(op.outputs[0] + ".float32")] = FLOAT32
            graph.nodes.append(small.replaced(name=op.name, outputs=(wide,)))
            graph.nodes.append(conversion(FLOAT32, dtype).replaced(name=op.name, inputs=(wide,), outputs=op.outputs))


def _as_product(op: Operator, index: Index) -> Operator | None:
    if not isinstance(op, MatMul) or index.graph.dtypes[op.inputs[0]] != FLOAT32:
        return None
    if not (rows := _dequantized(op.inputs[1], index, transposed=True)):
        return None
    weights = Blocks(*rows)
    return weights.linear().replaced(inputs=(op.inputs[0], index.graph.add_constant(op.inputs[1], weights)))


def _as_lookup(op: Operator, index: Index) -> Operator | None:
    if type(op) is not Gather or op.axis != 0 or op.inputs[1] in index.graph.constants:
        return None
    if not (rows := _dequantized(op.inputs[0], index, transposed=False)):
        return None
    scales = np.ascontiguousarray(rows.scales, FLOAT16 if rows.scales.dtype == FLOAT16 else FLOAT32)
    arrays = [rows.codes, scales, *[join_codes(rows.zeros, rows.bits)] * bool((rows.zeros != 1 << rows.bits - 1).any())]
    table, *parameters = (index.graph.add_constant(op.inputs[0], array) for array in arrays)
    lookup = GatherBlocks(bits=rows.bits, block=rows.block, spare=-rows.width % (8 // rows.bits), wraps=op.wraps)
    return lookup.replaced(inputs=(table, op.inputs[1], *parameters))


def _dequantized(name: str, index: Index, transposed: bool) -> _Rows | None:
    """A 16-bit result is taken as it is before its rounding, as everywhere in a graph that computes in float32."""
    op = index.producers.get(name)
    while True:
        if isinstance(op, Transpose) and op.permutation in (None, (1, 0)):
            transposed = not transposed
        elif not (isinstance(op, Cast | Convert) and op.to == FLOAT32):
            break
        op = index.producers.get(op.inputs[0])
    if not isinstance(op, Dequantize) or not (op.to == FLOAT32 or is_half(op.to)):
        return None
    operands = [array for name in op.inputs if (array := index.constant(name)) is not None]
    if len(operands) < len(op.inputs) or operands[0].ndim != 2 or operands[0].size == 0:
        return None
    if kind_of(operands[0].dtype) not in "iu" or bit_width(operands[0].dtype) > 8:
        return None
    op.output_shapes(*map(Value.of, operands))
    return _along_rows(op, transposed, *operands)


def _along_rows(
    op: Dequantize, transposed: bool, codes: Array, scales: Array, zeros: Array | None = None
) -> _Rows | None:
    """One scale for the matrix, or for each row, makes each row a block."""
    zeros, along = np.zeros((), codes.dtype) if zeros is None else zeros, 0 if transposed else 1
    single, width = scales.size == zeros.size == 1, codes.shape[along]
    if not single and (op.axis % 2 == along) != bool(op.block_size):
        return None
    whole = single or not op.block_size or op.block_size >= width
    block = min(width + -width % 8, MOST_BLOCK) if whole else op.block_size
    if block % 8 or block > MOST_BLOCK:
        return None
    shape = codes.shape[1 - along], ceil_div(width, block)
    scales, zeros = (
        np.broadcast_to(part.reshape(-1, 1) if part.ndim != 2 else part.T if transposed else part, shape)
        for part in (scales, unsigned_codes(zeros))
    )
    bits = bit_width(codes.dtype)
    packed = join_codes(unsigned_codes(codes.T if transposed else codes), bits)
    evict(codes)
    return _Rows(packed, scales, zeros, width, bits, block)
