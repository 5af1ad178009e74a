"""Lowerings of the com.microsoft operators whose weights are quantised in blocks."""

import dataclasses
import math

import numpy as np

from ....errors import OperandError
from ....graph.dtypes import FLOAT16, FLOAT32, INT64, Array, bit_width, kind_of
from ....graph.mapping import evict
from ....graph.shapes import ceil_div, normalize_axis, replace, show
from ....ops.movement.copies import Gather
from ....ops.products.blocks import CODEBOOKS, MOST_BLOCK, UINT8, Blocks, join_codes, split_codes, unsigned_codes
from ....ops.products.matmul import MatMul
from ....ops.products.tables import GatherBlocks
from ...builder import GraphBuilder, Unsupported
from ..node import OnnxNode, lowers

DOMAIN = "com.microsoft"


def _constants(g: GraphBuilder, *names: str) -> list[Array]:
    """None stands for one that is left out."""
    arrays = [g.known(name) if name else None for name in names]
    if any(name and not isinstance(array, np.ndarray) for name, array in zip(names, arrays, strict=True)):
        raise Unsupported("with weights that are not constant")
    return arrays  # type: ignore[return-value]


def _sizes(node: OnnxNode) -> tuple[int, int, int]:
    columns, depth, block = (node.required(name, int) for name in ("N", "K", "block_size"))
    if min(columns, depth, block) <= 0:
        raise OperandError(f"weights cannot be {columns} x {depth} in blocks of {block}")
    if block % 8 or block > MOST_BLOCK:
        raise Unsupported(f"with block_size {block}")
    return columns, depth, block


def _product(g: GraphBuilder, node: OnnxNode, weights: Blocks | Array, bias: str = "") -> str:
    x = node.inputs[0]
    if kind_of(g.dtype(x)) != "f":
        raise OperandError(f"the input must be of a float type, not {g.dtype(x)}")
    op = weights.linear() if isinstance(weights, Blocks) else MatMul()
    result = g.add(op, g.cast(x, FLOAT32), g.graph.add_constant(node.inputs[1], weights))
    return g.cast(g.apply("Add", result, g.cast(bias, FLOAT32)) if bias else result, g.dtype(x))


@lowers("MatMulNBits", domain=DOMAIN)
def _matmul_bits(g: GraphBuilder, node: OnnxNode) -> str:
    (columns, depth, block), bits = _sizes(node), node.get("bits", 4)
    if bits not in (2, 4, 8) or node.flag("weight_prepacked"):
        raise Unsupported(f"with {bits} bits" if bits not in (2, 4, 8) else "with prepacked weights")
    codes, scales, zeros, groups = _constants(g, *node.first(3)[1:], node.input(3), node.input(4))
    blocks = ceil_div(depth, block)
    if codes.dtype != UINT8:
        raise OperandError(f"the weights must be uint8, not {codes.dtype}")
    fits = (codes.size * 8, scales.size) == (columns * blocks * block * bits, columns * blocks)
    if zeros is not None:
        each = ceil_div(blocks * bits, 8) if zeros.dtype == UINT8 else blocks
        fits = fits and zeros.size == columns * each and (zeros.dtype == UINT8 or kind_of(zeros.dtype) == "f")
    if not fits or kind_of(scales.dtype) != "f":
        raise OperandError(f"its weights, scales or zero points do not suit {columns} x {depth} in blocks of {block}")
    codes, scales = codes.reshape(columns, -1), scales.reshape(columns, blocks)
    if zeros is not None:
        zeros = zeros.reshape(columns, -1)
        zeros = split_codes(zeros, bits)[:, :blocks] if zeros.dtype == UINT8 else zeros
    if groups is not None and (order := _order_of_groups(groups, depth, block)) is not None:
        codes = join_codes(split_codes(codes, bits)[:, order], bits)
        node = dataclasses.replace(node, inputs=list(node.inputs))
        node.inputs[0] = g.add(Gather(axis=-1), node.inputs[0], g.constant(order))
    weights = Blocks(codes, scales, zeros, depth, bits, block, rounds_left=node.get("accuracy_level", 0) == 4)
    return _product(g, node, weights, node.input(5))


def _order_of_groups(groups: Array, depth: int, block: int) -> Array | None:
    """GPTQ names the block of each depth. This order brings each block's together; None if they are so already."""
    usual, groups = np.arange(depth) // block, groups.ravel()[:depth]
    if groups.dtype.kind != "i" or not np.array_equal(np.sort(groups), usual):
        raise Unsupported("with a g_idx whose groups are not of block_size")
    return None if np.array_equal(groups, usual) else np.argsort(groups, kind="stable")


@lowers("MatMulBnb4", domain=DOMAIN)
def _matmul_bnb4(g: GraphBuilder, node: OnnxNode) -> str:
    """Blocks run through the flattened [N, K] matrix, and a byte has its first code in the high half."""
    (columns, depth, block), kind = _sizes(node), node.required("quant_type", int)
    if kind not in (0, 1):
        raise Unsupported(f"with quant_type {kind}")
    given, scales = _constants(g, *node.first(3)[1:])
    count, codebook = columns * depth, ("fp4", "nf4")[kind]
    fits = (given.dtype, given.size, scales.size) == (UINT8, ceil_div(count, 2), ceil_div(count, block))
    if not fits or kind_of(scales.dtype) != "f":
        raise OperandError(f"its weights or scales do not suit {columns} x {depth} in blocks of {block}")
    codes, scales, common = given.ravel() >> 4 | given.ravel() << 4, scales.ravel(), math.gcd(depth, block)
    evict(given)
    if common % 8 == 0 and node.flag("transB", True):
        scales = scales[np.arange(0, count, common) // block].reshape(columns, -1)
        return _product(g, node, Blocks(codes.reshape(columns, -1), scales, None, depth, 4, common, codebook=codebook))
    wide = CODEBOOKS[codebook][split_codes(codes, 4)[:count]] * scales.astype(FLOAT32)[np.arange(count) // block]
    matrix = wide.reshape(columns, depth)
    return _product(g, node, matrix.T if node.flag("transB", True) else matrix)


@lowers("GatherBlockQuantized", domain=DOMAIN)
def _gather_blocks(g: GraphBuilder, node: OnnxNode) -> str:
    (data, indices, scales), zeros = node.first(3), node.input(3)
    [known_scales], stored, result = _constants(g, scales), g.dtype(data), g.dtype(scales)
    axis, blocked = (
        normalize_axis(node.get(name, default), known_scales.ndim)
        for name, default in (("gather_axis", 0), ("quantize_axis", 1))
    )
    bits, block = node.get("bits", 4) if stored == UINT8 else bit_width(stored), node.get("block_size", 128)
    if kind_of(result) != "f" or (zeros and g.dtype(zeros) != stored):
        raise OperandError("the scales must be floats, and the zero points of the table's type")
    if bits not in (2, 4, 8) or block < 0 or (kind_of(stored) != "f" and stored.name not in ("uint8", "int4", "uint4")):
        raise Unsupported(f"on {bits} bits of {stored} in blocks of {block}")
    if kind_of(stored) == "f" or axis != 0 or blocked != known_scales.ndim - 1 or blocked == 0 or block * bits % 8:
        table = _widened_table(_constants(g, data, scales, zeros), bits, block, blocked)
        return g.cast(_gather_or_zeros(g, table, indices, axis), result)
    op = GatherBlocks(bits=bits, block=block, forgives=True)
    if stored != UINT8:
        codes, points = _constants(g, data, zeros)
        if codes.ndim != known_scales.ndim or (points is not None and points.shape != known_scales.shape):
            raise OperandError(f"scales of {show(known_scales.shape)} do not suit the table or its zero points")
        points = np.zeros(known_scales.shape, stored) if points is None else points
        op = op.replaced(spare=codes.shape[-1] % 2)
        data, zeros = (g.graph.add_constant(data, join_codes(unsigned_codes(part), 4)) for part in (codes, points))
    wide = scales if result in (FLOAT16, FLOAT32) else g.graph.add_constant(scales, known_scales.astype(FLOAT32))
    return g.cast(g.add(op, data, indices, wide, zeros), result)


def _widened_table(operands: list[Array], bits: int, block: int, axis: int) -> Array:
    data, scales, zeros = operands
    if data.ndim != scales.ndim or (zeros is not None and zeros.ndim != scales.ndim):
        raise OperandError("the table, the scales and the zero points must have one rank")
    if data.dtype == UINT8:
        data = split_codes(data, bits)
        middle = np.full(scales.shape, 1 << bits - 1)
        zeros = middle if zeros is None else split_codes(zeros, bits)[..., : scales.shape[-1]]
    blocks = np.arange(data.shape[axis]) // (block or max(data.shape[axis], 1))
    wanted = replace(data.shape, axis, int(blocks.max(initial=-1)) + 1)
    spreads = scales.shape[axis] == wanted[axis] and all(a in (1, b) for a, b in zip(scales.shape, wanted, strict=True))
    if not spreads or (zeros is not None and zeros.shape != scales.shape):
        raise OperandError(f"the scales and zero points must have the shape {show(wanted)}")
    wide = data.astype(FLOAT32) - (0 if zeros is None else zeros.astype(FLOAT32).take(blocks, axis))
    return np.asarray(wide * scales.astype(FLOAT32).take(blocks, axis), FLOAT32)


def _gather_or_zeros(g: GraphBuilder, table: Array, indices: str, axis: int) -> str:
    """An index out of range picks a slice of zeros that is added for it."""
    length, indices = table.shape[axis], g.cast(indices, INT64)
    padded = np.concatenate([table, np.zeros(replace(table.shape, axis, 1), FLOAT32)], axis)
    index = g.apply("Where", g.apply("Less", indices, 0), g.apply("Add", indices, length), indices)
    index = g.apply("Where", g.apply("Less", index, 0), length, g.apply("Min", index, length))
    return g.add(Gather(axis=axis), g.graph.add_constant(g.node_name + ".table", padded), index)
