"""Lowerings of Fourier transforms, and of the complex numbers that they give."""

from ....errors import OperandError
from ....graph.dtypes import INT64
from ....ops.host.complex_numbers import AsComplex, AsPairs
from ....ops.movement.copies import Gather
from ....ops.movement.sizes import Range
from ....ops.signals.fourier import DFT
from ...builder import GraphBuilder, Unsupported
from ...norms import euclidean_norm
from ..node import PaddleNode, lowers
from .compose import counting, scaled, size_of, unsqueezed


@lowers("frame(X)")
def _frame(g: GraphBuilder, node: PaddleNode) -> str:
    """Along the last axis the frames are the columns, and along the first the rows."""
    length, hop, axis = node.get("frame_length", 1), node.get("hop_length", 1), node.get("axis", -1)
    if min(length, hop) < 1:
        raise OperandError("the length of a frame and the hop must be above 0")
    end = scaled(g, size_of(g, node["X"], axis), 1, 1 - length)
    starts, within = g.add(Range(), g.constant(0), end, g.constant(hop)), counting(g, g.constant(length))
    rows, columns = (starts, within) if axis == 0 else (within, starts)
    return g.add(Gather(axis=axis), node["X"], g.apply("Add", unsqueezed(g, rows, 1), columns))


@lowers("fft_r2c(X)", "fft_c2c(X)")
def _fourier(g: GraphBuilder, node: PaddleNode) -> str:
    x, is_real, forward = node["X"], node.type == "fft_r2c", node.flag("forward", True)
    pairs, axes = unsqueezed(g, x, -1) if is_real else g.add(AsPairs(), x), node.ints("axes")
    if not axes or not node.rank("X"):
        raise Unsupported("without an axis")
    conjugate = g.constant([1, -1], g.dtype(pairs))
    pairs = pairs if forward or is_real else g.apply("Mul", pairs, conjugate)
    count = g.constant([1], INT64)
    for axis in reversed(axes):
        op = DFT(one_sided=is_real and axis == axes[-1] and node.flag("onesided"))
        pairs, count = g.add(op, pairs, g.constant(axis % node.rank("X"))), g.apply("Mul", count, size_of(g, x, axis))
    pairs = pairs if forward else g.apply("Mul", pairs, conjugate)
    divided, count = node.choice("normalization", "backward", "forward", "ortho"), g.cast(count, g.dtype(pairs))
    if divided != ("backward" if forward else "forward"):
        pairs = g.apply("Div", pairs, g.apply("Sqrt", count) if divided == "ortho" else count)
    return g.add(AsComplex(), pairs)


@lowers("as_complex(X)", "as_real(X)")
def _reinterpret(g: GraphBuilder, node: PaddleNode) -> str:
    return g.add(AsComplex() if node.type == "as_complex" else AsPairs(), node["X"])


@lowers("real(X)", "imag(X)")
def _part(g: GraphBuilder, node: PaddleNode) -> str:
    return g.add(Gather(axis=-1), g.add(AsPairs(), node["X"]), g.constant(int(node.type == "imag")))


@lowers("abs(X)")
def _magnitude(g: GraphBuilder, node: PaddleNode) -> str:
    if g.dtype(node["X"]).kind != "c":
        return g.apply("Abs", node["X"])
    return euclidean_norm(g, g.add(AsPairs(), node["X"]), g.constant([-1]), False)
