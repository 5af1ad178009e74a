"""Seeded random graphs. A size is a number, or a label for one that follows from the inputs' sizes."""

import random

import numpy as np

from .models import model, node, noise

UNARY = "Relu Tanh Sigmoid Neg Abs Erf HardSwish HardSigmoid LeakyRelu Softplus Gelu Identity".split()


def broadcasts_to(shape, target):
    return len(shape) <= len(target) and all(a in (1, b) for a, b in zip(shape[::-1], target[::-1], strict=False))


def changed(shape, axis, *sizes):
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


class RandomGraph:
    """Each `add_` method appends operators that read `x`, or does nothing if they do not suit its shape."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        channels = self.random.choice([1, 3, 8, 17])
        self.inputs = {"image": ("n", channels, "h", "w"), "rows": ("n", "w", channels), "line": ("w",)}
        self.shapes, self.nodes, self.constants = dict(self.inputs), [], {}
        methods = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        methods += [self.add_unary, self.add_binary, self.add_constant_operand, self.add_convolution] * 3
        results = []
        while len(results) < 12:
            # Mostly the latest result, which makes chains to fuse; else any, which makes shared ones.
            recent = results and self.random.random() < 0.7
            x = results[-1] if recent else self.random.choice([*results, "image", "image", "rows"])
            results += filter(None, [self.random.choice(methods)(x, self.shapes[x])])
        read = {name for op in self.nodes for name in op.input}
        self.outputs = [name for name in results if name not in read or self.random.random() < 0.15]

    def source(self):
        declared = {name: ("float32", shape) for name, shape in self.inputs.items()}
        return model(self.nodes, declared, self.constants, " ".join(self.outputs))

    def feeds(self, **sizes):
        return {name: noise(*[sizes.get(size, size) for size in shape]) for name, shape in self.inputs.items()}

    def op(self, kind, shape, *operands, **attributes):
        """An operand that is no name becomes a constant."""
        names = []
        for operand in operands:
            names.append(operand if isinstance(operand, str) else f"c{len(self.constants)}")
            self.constants |= {} if isinstance(operand, str) else {names[-1]: operand}
        name = f"t{len(self.nodes)}"
        self.nodes.append(node(kind, " ".join(names), name, **attributes))
        self.shapes[name] = shape
        return name

    def weights(self, *shape):
        return np.asarray(noise(*shape, seed=len(self.nodes)))

    def axis(self, shape, fixed=False):
        return self.random.choice([i for i, size in enumerate(shape) if not fixed or isinstance(size, int)] or [None])

    def partner(self, shape):
        fitting = [name for name, other in self.shapes.items() if other is not None and broadcasts_to(other, shape)]
        return self.random.choice(fitting)

    def add_unary(self, x, shape):
        return self.op(self.random.choice(UNARY), shape, x)

    def add_binary(self, x, shape):
        operands = self.random.sample([x, self.partner(shape)], 2)
        return self.op(self.random.choice(["Add", "Add", "Sub", "Mul", "Max", "Min"]), shape, *operands)

    def add_constant_operand(self, x, shape):
        sizes = [size if isinstance(size, int) and self.random.random() < 0.7 else 1 for size in shape]
        constant = np.asarray(self.weights(*sizes[self.random.randint(0, len(sizes)) :]) / 2 + 1, np.float32)
        kind = self.random.choice(["Add", "Sub", "Mul", "Div"])
        return self.op(kind, shape, *([x, constant] if kind == "Div" else self.random.sample([x, constant], 2)))

    def add_choice(self, x, shape):
        if shape[-1:] == ("w",):
            return self.op("Where", shape, self.op("Less", None, "line", np.float32(0)), x, self.partner(shape))

    def add_transpose(self, x, shape):
        if order := self.random.sample(range(len(shape)), len(shape)):
            return self.op("Transpose", tuple(shape[axis] for axis in order), x, perm=order)

    def add_unsqueeze(self, x, shape):
        if len(shape) < 5:
            axis = self.random.randint(0, len(shape))
            return self.op("Unsqueeze", (*shape[:axis], 1, *shape[axis:]), x, [axis])

    def add_merge(self, x, shape):
        """Joins two axes, with the target computed from the shape as exporters do it."""
        if len(shape) > 1:
            axis = self.random.randrange(len(shape) - 1)
            a, b = shape[axis : axis + 2]
            bounds = [(0, axis), (axis, axis + 1), (axis + 1, axis + 2), (axis + 2, len(shape))]
            before, first, second, after = (self.op("Shape", None, x, start=start, end=end) for start, end in bounds)
            target = self.op("Concat", None, before, self.op("Mul", None, first, second), after, axis=0)
            size = a * b if isinstance(a, int) and isinstance(b, int) else f"({a}*{b})"
            return self.op("Reshape", (*shape[:axis], size, *shape[axis + 2 :]), x, target, allowzero=1)

    def add_expand(self, x, shape):
        if (other := self.partner(shape)) != x:
            return self.op("Expand", shape, other, self.op("Shape", None, x))

    def add_slice(self, x, shape):
        if (axis := self.axis(shape)) is not None:
            cut = self.random.choice([slice(1, 99, 1), slice(0, -1, 1), slice(0, 99, 2), slice(-1, -99, -1)])
            size = len(range(shape[axis])[cut]) if isinstance(shape[axis], int) else f"{shape[axis]}[{cut}]"
            if size:
                return self.op("Slice", changed(shape, axis, size), x, [cut.start], [cut.stop], [axis], [cut.step])

    def add_gather(self, x, shape):
        if (axis := self.axis(shape, fixed=True)) is not None:
            indices = np.array(self.random.choice([-1, [0, -1, 0]]))
            return self.op("Gather", changed(shape, axis, *indices.shape), x, indices, axis=axis)

    def grown(self, shape, axis, more):
        size = shape[axis]
        return changed(shape, axis, size + more if isinstance(size, int) else f"({size}+{more})")

    def add_concat(self, x, shape):
        if (axis := self.axis(shape)) is not None:
            other = self.random.choice([name for name in self.shapes if self.shapes[name] == shape])
            return self.op("Concat", self.grown(shape, axis, shape[axis]), x, other, axis=axis)

    def add_pad(self, x, shape):
        if (axis := self.axis(shape)) is not None:
            pads = np.zeros((2, len(shape)), np.int64)
            pads[:, axis] = 1, self.random.randint(0, 2)
            return self.op("Pad", self.grown(shape, axis, int(pads.sum())), x, pads.ravel())

    def add_reduction(self, x, shape):
        kind, keep = self.random.choice(["ReduceSum", "ReduceMean", "ReduceMax"]), self.random.randint(0, 1)
        if (axis := self.axis(shape, fixed=kind != "ReduceSum")) is not None:  # only a sum of nothing is finite
            return self.op(kind, changed(shape, axis, *[1] * keep), x, [axis], keepdims=keep)

    def add_softmax(self, x, shape):
        if shape:
            return self.op("Softmax", shape, x, axis=self.axis(shape))

    def add_layer_norm(self, x, shape):
        if shape and isinstance(shape[-1], int):
            return self.op("LayerNormalization", shape, x, *self.weights(2, shape[-1]), epsilon=0.1)

    def add_batch_norm(self, x, shape):
        if len(shape) > 2 and isinstance(shape[1], int):
            return self.op("BatchNormalization", shape, x, *self.weights(4, shape[1]) / 2 + 1)

    def add_linear(self, x, shape):
        if shape and isinstance(shape[-1], int):
            columns = self.random.choice([1, 5, 18, shape[-1]])
            return self.op("MatMul", (*shape[:-1], columns), x, self.weights(shape[-1], columns) / shape[-1] ** 0.5)

    def add_attention(self, x, shape):
        if len(shape) > 1 and isinstance(shape[-1], int):
            bounded, square = self.op("Tanh", shape, x), (*shape[:-1], shape[-2])
            order = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
            scores = self.op("MatMul", square, bounded, self.op("Transpose", None, bounded, perm=order))
            scores = self.op("Add", square, scores, self.partner(square))
            return self.op("MatMul", shape, self.op("Softmax", square, scores), x)

    def add_convolution(self, x, shape):
        if len(shape) in (3, 4) and isinstance(channels := shape[1], int) and channels < 40:
            groups, side, axes = self.random.choice([1, 1, channels]), self.random.choice([1, 3]), len(shape) - 2
            outputs = self.random.choice([channels, 2 * channels] + [20] * (groups == 1))
            weights = self.weights(outputs, channels // groups, *[side] * axes) / (side * (channels // groups) ** 0.5)
            bias = [self.weights(outputs)] * self.random.randint(0, 1)
            result = changed(shape, 1, outputs)
            return self.op("Conv", result, x, weights, *bias, group=groups, pads=[side // 2] * 2 * axes)

    def add_pool(self, x, shape):
        if len(shape) in (3, 4):
            window = {"kernel_shape": [3] * (len(shape) - 2), "pads": [1] * 2 * (len(shape) - 2)}
            return self.op(self.random.choice(["MaxPool", "AveragePool"]), shape, x, **window)
