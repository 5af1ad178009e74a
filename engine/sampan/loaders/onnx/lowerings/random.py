"""Lowerings of the operators that draw random numbers."""

from ....graph.dtypes import BOOL, FLOAT32, FLOAT64, DType
from ....ops.host.random import Dropout, Multinomial, Random
from ....ops.movement.sizes import ShapeOf
from ....ops.movement.views import Expand
from ...builder import GraphBuilder, array_of
from ..data import element_type
from ..node import OnnxNode, lowers


def _seed(node: OnnxNode) -> int | None:
    if "seed" not in node.attributes:
        return None
    return int.from_bytes(array_of(node.attributes["seed"], FLOAT32, ()).tobytes())


def _dtype(g: GraphBuilder, node: OnnxNode) -> DType:
    return (
        g.dtype(node.input(0))
        if node.input(0) and "dtype" not in node.attributes
        else element_type(node.get("dtype", 1))
    )


@lowers("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def _random(g: GraphBuilder, node: OnnxNode) -> str:
    like, normal = node.input(0), "Normal" in node.type
    first, second = ("mean", "scale") if normal else ("low", "high")
    op = Random(
        distribution="normal" if normal else "uniform",
        parameters=(node.get(first, 0.0), node.get(second, 1.0)),
        dtype=_dtype(g, node),
        seed=_seed(node),
    )
    return g.add(op, g.add(ShapeOf(), like) if like else g.constant(node.ints("shape")))


@lowers("Bernoulli")
def _bernoulli(g: GraphBuilder, node: OnnxNode) -> str:
    [chance] = node.exactly(1)
    op = Random(distribution="uniform", parameters=(0.0, 1.0), dtype=FLOAT64, seed=_seed(node))
    return g.cast(g.apply("Less", g.add(op, g.add(ShapeOf(), chance)), g.cast(chance, FLOAT64)), _dtype(g, node))


@lowers("Multinomial")
def _multinomial(g: GraphBuilder, node: OnnxNode) -> str:
    op = Multinomial(count=node.get("sample_size", 1), dtype=element_type(node.get("dtype", 6)), seed=_seed(node))
    return g.add(op, *node.inputs)


@lowers("Dropout")
def _dropout(g: GraphBuilder, node: OnnxNode) -> list[str]:
    x, training = node.inputs[0], node.input(2)
    if training and (g.known(training) is None or g.known(training).any()):
        return g.add_many(Dropout(seed=_seed(node)), [x, node.input(1) or g.constant(0.5, FLOAT64), training], 2)
    kept = g.constant(1, BOOL if node.opset >= 10 else g.dtype(x))
    return [x, g.add(Expand(), kept, g.add(ShapeOf(), x))]
