"""Operators of ONNX Runtime's own domain that converters write, and those that ONNX dropped after opset 9."""

from ....errors import OperandError
from ....graph.dtypes import INT64
from ....ops.host.support_vectors import SquaredDistances
from ....ops.host.tokens import MurmurHash3, Tokenizer
from ....ops.movement.views import Reshape, Slice, Unsqueeze
from ...builder import GraphBuilder
from ..node import OnnxNode, lowers

MICROSOFT = "com.microsoft"
END = (1 << 63) - 1


@lowers("Tokenizer", domain=MICROSOFT)
def _tokenizer(g: GraphBuilder, node: OnnxNode) -> str:
    pattern, separators = node.get("tokenexp", ""), node.texts("separators")
    if bool(pattern) == bool(separators):
        raise OperandError("it needs either tokenexp or separators")
    rules = {"least_length": node.get("mincharnum", 1), "marks": node.flag("mark"), "filler": node.get("pad_value", "")}
    op = Tokenizer(pattern=pattern, separators=separators).replaced(**rules)
    op.compiled()  # refuses a bad pattern at load
    return g.add(op, *node.exactly(1))


@lowers("MurmurHash3", domain=MICROSOFT)
def _murmur(g: GraphBuilder, node: OnnxNode) -> str:
    return g.add(MurmurHash3(seed=node.get("seed", 0), unsigned=node.flag("positive", True)), *node.inputs)


@lowers("CDist", domain=MICROSOFT)
def _distances(g: GraphBuilder, node: OnnxNode) -> str:
    squares = g.add(SquaredDistances(), *node.inputs)
    return squares if node.choice("metric", "sqeuclidean", "euclidean") == "sqeuclidean" else g.apply("Sqrt", squares)


@lowers("ExpandDims", domain=MICROSOFT)
def _expand_dims(g: GraphBuilder, node: OnnxNode) -> str:
    x, axis = node.exactly(2)
    return g.add(Unsqueeze(), x, g.add(Reshape(), g.cast(axis, INT64), g.constant([1])))


@lowers("Affine")
def _affine(g: GraphBuilder, node: OnnxNode) -> str:
    return g.apply("Add", g.apply("Mul", *node.exactly(1), node.get("alpha", 1.0)), node.get("beta", 0.0))


@lowers("Scale")
def _scale(g: GraphBuilder, node: OnnxNode) -> str:
    return g.apply("Mul", *node.exactly(1), node.get("scale", 1.0))


@lowers("ScaledTanh", "ParametricSoftplus")
def _scaled_function(g: GraphBuilder, node: OnnxNode) -> str:
    inner = g.apply("Mul", node.exactly(1)[0], node.required("beta", float))
    return g.apply(
        "Mul", g.apply("Tanh" if node.type == "ScaledTanh" else "Softplus", inner), node.required("alpha", float)
    )


@lowers("ImageScaler")
def _image_scaler(g: GraphBuilder, node: OnnxNode) -> str:
    [x] = node.exactly(1)
    scaled = g.apply("Mul", x, node.get("scale", 1.0))
    return g.apply("Add", scaled, g.constant(node.floats("bias") or 0, g.dtype(x), (-1, 1, 1)))


@lowers("Crop")
def _crop(g: GraphBuilder, node: OnnxNode) -> str:
    border, sizes = node.ints("border"), node.ints("scale")
    if len(border) != 4 or len(sizes) not in (0, 2) or min(*border, *sizes) < 0:
        raise OperandError("it needs four borders, and perhaps two sizes")
    left, top, right, bottom = border
    ends = [top + sizes[0], left + sizes[1]] if sizes else [-bottom or END, -right or END]
    return g.add(Slice(), *node.exactly(1), *map(g.constant, ([top, left], ends, [2, 3])))


@lowers("DynamicSlice")
def _dynamic_slice(g: GraphBuilder, node: OnnxNode) -> str:
    return g.add(Slice(), *node.inputs)
