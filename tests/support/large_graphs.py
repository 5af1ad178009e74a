"""Graphs of about any number of nodes, in the forms that could make loading or planning quadratic."""

import numpy as np

from .models import graph, model, node, noise
from .program_files import program
from .programs import op

X = {"x": noise(2, 8)}


def _chain(count, block, constants=None, feeds=X):
    """`block` gives the nodes from one name to the next."""
    blocks = count // len(block("a", "b"))
    names = ["x", *[f"t{i}" for i in range(1, blocks)], "y"]
    return model([n for i in range(blocks) for n in block(names[i], names[i + 1])], feeds, constants), feeds


def elementwise(count):
    return _chain(count, lambda a, b: [node("Add", f"{a} x", f"{b}.sum"), node("Tanh", f"{b}.sum", b)])


def residual_layers(count):
    def block(a, b):
        product = [
            node("MatMul", f"{a} w", f"{b}.1"),
            node("Add", f"{b}.1 c", f"{b}.2"),
            node("Relu", f"{b}.2", f"{b}.3"),
        ]
        return [*product, node("Add", f"{b}.3 {a}", f"{b}.4"), node("Softmax", f"{b}.4", b)]

    return _chain(count, block, {"w": noise(8, 8), "c": noise(8)})


def shape_arithmetic(count):
    def block(a, b):
        sizes = [node("Shape", a, f"{b}.shape"), node("Mul", f"{b}.shape one", f"{b}.sizes")]
        return [*sizes, node("Reshape", f"{a} {b}.sizes", f"{b}.same"), node("Neg", f"{b}.same", b)]

    return _chain(count, block, {"one": np.array(1)})


def numpy_between_segments(count):
    return _chain(count, lambda a, b: [node("Neg", a, f"{b}.1"), node("Asinh", f"{b}.1", b)])


def branches(count):
    def block(a, b):
        then, otherwise = (graph([node(kind, a, f"{b}.in")], {}, outputs=f"{b}.in") for kind in ("Neg", "Abs"))
        return [node("If", "go", b, then_branch=then, else_branch=otherwise)]

    return _chain(count // 3, block, feeds={"x": X["x"].astype(np.float16), "go": np.array(True)})


def all_alive_at_once(count):
    nodes = [node("LeakyRelu", "x", f"t{i}", alpha=i / count) for i in range(count)]
    return model([*nodes, node("Concat", " ".join(f"t{i}" for i in range(count)), axis=0)], X), X


def many_inputs_and_outputs(count):
    feeds = {f"x{i}": X["x"] for i in range(count)}
    nodes = [node("Neg", f"x{i}", f"y{i}") for i in range(count)]
    return model(nodes, feeds, outputs=" ".join(f"y{i}" for i in range(count))), feeds


def one_wide_split(count):
    names, feeds = " ".join(f"t{i}" for i in range(count)), {"x": noise(count, 2)}
    return model([node("Split", "x", names, num_outputs=count), node("Sum", names)], feeds), feeds


def unsorted_constants(count):
    nodes = [node("Neg", f"t{i}", f"t{i + 1}") for i in reversed(range(count))]
    return model([node("Add", f"x t{count}"), *nodes], X, {"t0": noise(8)}), X


def paddle_in_place(count):
    ops = [op("scale", "X=x", scale=1.0), *[op(kind, "X=y") for kind in ("tanh", "softmax") * (count // 2)]]
    return program(ops, {"x": ("float32", [-1, 8])}), X


LARGE_GRAPHS = (
    elementwise,
    residual_layers,
    shape_arithmetic,
    numpy_between_segments,
    branches,
    all_alive_at_once,
    many_inputs_and_outputs,
    one_wide_split,
    unsorted_constants,
    paddle_in_place,
)
