"""Fuses batch normalisation, bias, residual and activation into the product or convolution before them."""

import numpy as np

from ..graph.dtypes import FLOAT32, FLOAT64, Array, is_half
from ..graph.mapping import evict
from ..ops.base import Operator, OpGraph
from ..ops.elementwise.functions import FUNCTIONS
from ..ops.elementwise.maps import ChannelAffine, Elementwise
from ..ops.products.conv_transpose import ConvTranspose
from ..ops.products.product import Product
from .matcher import Index


def fuse_epilogues(graph: OpGraph) -> None:
    index = Index(graph)
    open_ends: dict[str, Product] = {}  # by output: products that one operator reads, and no other
    nodes: dict[str, Operator] = {}
    for op in graph.nodes:
        for side, name in enumerate(op.inputs):
            if name in open_ends and (fused := _Fusion(index, open_ends[name]).absorb(op, side)):
                # It takes the place of its reader, where a residual has surely been computed.
                del nodes[name]
                op = fused.replaced(outputs=op.outputs)
                break
        key = next(filter(None, op.outputs))
        nodes[key] = op
        if isinstance(op, Product) and index.readers[key] == 1 and graph.dtypes[key] == FLOAT32:
            open_ends[key] = op
    graph.nodes = list(nodes.values())


class _Fusion:
    def __init__(self, index: Index, product: Product) -> None:
        self.index, self.product = index, product
        self.weights = index.graph.constants.get(product.inputs[1])

    def absorb(self, op: Operator, side: int) -> Product | None:
        """The product that also does the work of `op`, whose operand at `side` it gives."""
        product = self.product
        if isinstance(op, ChannelAffine) and side == 0 and product.channel_axis() == 1:
            scale, shift = (self.index.constant(name) for name in op.inputs[1:])
            if scale is None or shift is None or not scale.size == shift.size == self._channels():
                return None
            if self.weights is None or product.least_rank > len(self.weights.shape):  # the channels have moved
                return None
            return self._affine(scale.ravel(), shift.ravel(), 0)
        if not isinstance(op, Elementwise):
            return None
        if len(op.inputs) == 1:
            function = FUNCTIONS[op.function]
            if not function.kernel or function.gives_bool or self._is_finished():
                return None
            return product.replaced(activation=op, least_rank=max(product.least_rank, op.least_rank))
        if len(op.inputs) != 2:
            return None
        constant = self.index.constant(op.inputs[1 - side])
        if constant is not None and self._is_per_channel(constant) and (fused := self._arithmetic(op, side, constant)):
            return fused
        if op.function == "Add" and not self._is_finished() and not product.operand(3):
            inputs = (*product.inputs[:2], product.operand(2), op.inputs[1 - side], *product.inputs[4:])
            return product.replaced(inputs=inputs, residual_first=side == 1)
        return None

    def _is_finished(self) -> bool:
        return self.product.activation is not None or (self.product.scale, self.product.shift) != (1, 0)

    def _channels(self) -> int | None:
        if self.weights is None or len(self.weights.shape) < 2:
            return None
        if isinstance(self.product, ConvTranspose):
            return int(self.weights.shape[1] * self.product.groups)
        return int(self.weights.shape[0 if self.product.channel_axis() == 1 else 1])

    def _is_per_channel(self, constant: Array) -> bool:
        if constant.size <= 1 or self.weights is None:
            return constant.size == 1
        trailing = 0 if self.product.channel_axis() == -1 else len(self.weights.shape) - 2
        shape = (self._channels(), *[1] * trailing)
        return constant.size == self._channels() and constant.shape[-len(shape) :] == shape

    def _arithmetic(self, op: Elementwise, side: int, constant: Array) -> Product | None:
        values = constant.ravel().astype(FLOAT64)
        one, zero = np.ones(1), np.zeros(1)
        if op.function == "Add":
            return self._affine(one, values, constant.ndim)
        if op.function == "Sub":
            return self._affine(*((one, -values) if side == 0 else (-one, values)), constant.ndim)
        if op.function == "Mul":
            return self._affine(values, zero, constant.ndim)
        # Only a power of two has an exact reciprocal. With another, 41 / 41 could fall just short of 1.
        exact = op.function == "Div" and side == 0 and (np.abs(np.frexp(values)[0]) == 0.5).all()
        return self._affine(1 / values, zero, constant.ndim) if exact else None

    def _affine(self, scale: Array, shift: Array, rank: int) -> Product | None:
        product = self.product.replaced(least_rank=max(self.product.least_rank, rank))
        if not _is_moderate(scale * product.scale, shift):
            return None
        bias, channels = self.index.constant(product.operand(2)), self._channels()
        scales = bool((scale != 1).any())
        bias_is_open = not product.operand(2) or (bias is not None and bias.size == channels)
        absorbs = not scales or (not product.operand(3) and self._may_be_scaled(scale.size == shift.size == 1))
        if channels and bias_is_open and not self._is_finished() and absorbs:
            merged = np.broadcast_to((0 if bias is None else bias.ravel()) * scale + shift, channels)
            factors = scale if product.weight_scale is None else scale * product.weight_scale
            if scales and not self._survive(factors, merged):
                return None
            name = self.index.graph.add_constant(product.name + ".bias", merged.astype(FLOAT32))
            if scales:
                product = product.replaced(weight_scale=np.broadcast_to(factors, channels).astype(FLOAT32))
            return product.replaced(inputs=(*product.inputs[:2], name, *product.inputs[3:]))
        if scale.size != 1 or shift.size != 1:
            return None
        total_shift = product.shift * scale.item() + shift.item() or -0.0  # adding -0 keeps the sign of a zero
        return product.replaced(scale=product.scale * scale.item(), shift=total_shift)

    def _may_be_scaled(self, by_epilogue_too: bool) -> bool:
        """Weights in blocks cannot. Those of 16 bits would need 32."""
        return isinstance(self.weights, np.ndarray) and not (by_epilogue_too and is_half(self.weights.dtype))

    def _survive(self, factors: Array, bias: Array) -> bool:
        """Whether the weights and the bias stay far from both ends of float32's range once they are scaled."""
        assert isinstance(self.weights, np.ndarray)
        largest = max(float(self.weights.max(initial=0)), -float(self.weights.min(initial=0)))
        evict(self.weights)
        sizes = np.abs(factors[factors != 0]) * (largest or 1)
        return bool(((sizes > 1e-25) & (sizes < 1e30)).all() and (np.abs(bias) < 1e30).all())


def _is_moderate(scale: Array, shift: Array) -> bool:
    """Merging extreme constants could overflow, vanish, or lose a cancellation that a mask or a rounding relies on."""
    sizes, steps = np.abs(scale[scale != 0]), np.abs(shift)
    vanishes = 0 < steps.max(initial=0) < 1e-30  # as a bias it would be flushed within the product
    return bool(((sizes > 1e-12) & (sizes < 1e4)).all() and (steps < 1e4).all()) and not vanishes
