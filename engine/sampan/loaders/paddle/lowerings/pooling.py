"""Lowerings of pooling with indices, of its inverse, and of the Lp norm over windows."""

import numpy as np

from ....graph.dtypes import FLOAT32, INT32
from ....ops.reductions.pooling import MaxUnpool, Pool
from ....ops.window import LooseWindow
from ...builder import GraphBuilder
from ..node import PaddleNode, lowers
from .compose import from_channels_first, to_channels_first
from .nn import window_of


@lowers(*[f"max_pool{axes}d_with_index(X kernel_size=ksize) Out Mask" for axes in (2, 3)])
def _max_pool(g: GraphBuilder, node: PaddleNode) -> dict[str, str]:
    sizes = node.ints("ksize")
    if node.flag("global_pooling") or node.flag("adaptive"):
        op = Pool(kernel=sizes if node.flag("adaptive") else (1,) * len(sizes), adaptive=True)
    else:
        op = Pool(kernel=sizes, window=window_of(node, LooseWindow))
    maxima, indices = g.add_many(op.replaced(numbering="plane"), [node["X"]], 2)
    return {"Out": maxima, "Mask": g.cast(indices, INT32)}


@lowers("unpool(X Indices output_size padding=paddings)", "unpool3d(X Indices)")
def _unpool(g: GraphBuilder, node: PaddleNode) -> str:
    sizes = node.sizes("output_size")
    op = MaxUnpool(
        kernel=node.ints("ksize"), strides=node.ints("strides"), pads=node.ints("paddings") * 2, numbering="plane"
    )
    return g.add(op, node["X"], node["Indices"], sizes if g.known(sizes) is None or np.any(g.known(sizes)) else "")


@lowers("lp_pool2d(X kernel_size=ksize)")
def _lp_pool(g: GraphBuilder, node: PaddleNode) -> str:
    """Paddle takes no absolute values first."""
    x, order = to_channels_first(g, node, "X"), node.divisor("norm_type", 2.0)
    op = Pool(kernel=node.ints("ksize"), window=window_of(node, LooseWindow), pooling="sum")
    sums = g.add(op, g.apply("Pow", g.cast(x, np.result_type(g.dtype(x), FLOAT32)), order))
    return from_channels_first(g, node, "X", g.cast(g.apply("Pow", sums, 1 / order), g.dtype(x)))
