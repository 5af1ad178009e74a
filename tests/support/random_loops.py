"""Random loops, scans and branches within each other, over the feeds that `loop_feeds` makes."""

import itertools
import random

import numpy as np
import onnx
from onnx import helper

from .models import model, node, noise

BOOL, FLOAT, INT64 = onnx.TensorProto.BOOL, onnx.TensorProto.FLOAT, onnx.TensorProto.INT64
CONSTANTS = {
    "w": noise(4, 4),
    "row": noise(4),
    "half": np.float32(0.5),
    "nought": np.float32(0),
    "yes": np.array(True),
    **{f"n{n}": np.array(n) for n in range(5)},
    **{f"v{n}": np.array([n]) for n in range(3)},
}


def loop_feeds(rounds, batch, seed=0):
    return {"n": np.array(rounds), "xs": noise(rounds + 5, batch, 4, seed=seed), "h": noise(batch, 4, seed=seed + 1)}


class _Scope:
    """`states` are [batch, 4], `tapes` are [any, batch, 4], and each of the `indices` and the next lie within `xs`."""

    def __init__(self, rng, names, states, tapes, indices, depth):
        self.rng, self.names, self.depth, self.nodes = rng, names, depth, []
        self.states, self.tapes, self.indices = list(states), list(tapes), list(indices)

    def fresh(self, count):
        return [f"t{next(self.names)}" for _ in range(count)]

    def add(self, kind, *inputs, **attributes):
        [name] = self.fresh(1)
        self.nodes.append(node(kind, " ".join(inputs), name, **attributes))
        return name

    def state(self):
        return self.rng.choice(self.states[-5:] + self.states[:1])

    def index(self):
        return self.rng.choice(self.indices[-3:])

    def inner(self, states=(), tapes=(), indices=()):
        states, tapes, indices = [*self.states, *states], [*self.tapes, *tapes], [*self.indices, *indices]
        scope = _Scope(self.rng, self.names, states, tapes, indices, self.depth + 1)
        for _ in range(self.rng.randint(0, 5)):
            scope.step()
        return scope

    def close(self, inputs, outputs, shape=None):
        """`inputs` has types and shapes. ONNX Runtime wants a tensor for each output, a Scan's with a shape."""
        infos = [helper.make_tensor_value_info(name, *described) for name, described in inputs.items()]
        names = [self.add("Identity", name) for name in outputs]
        results = [
            helper.make_tensor_value_info(name, FLOAT, shape) if shape else onnx.ValueInfoProto(name=name)
            for name in names
        ]
        return helper.make_graph(self.nodes, "body", infos, results)

    def step(self):
        simple = [self.mix, self.mix, self.product, self.pick, self.window, self.count, self.grow, self.summary]
        self.rng.choice(simple + [self.branch, self.loop, self.scan] * (self.depth < 3))()

    def mix(self):
        mixed = self.add(self.rng.choice(["Add", "Sub", "Max"]), self.state(), self.rng.choice([self.state(), "row"]))
        self.states.append(self.add("Mul", mixed, "half"))

    def product(self):
        self.states.append(self.add("Tanh", self.add("MatMul", self.state(), "w")))

    def pick(self):
        self.states.append(self.add("Gather", "xs", self.index()))

    def window(self):
        start = self.add("Unsqueeze", self.index(), "v0")
        end = self.add("Add", start, self.rng.choice(["v1", "v2"]))
        self.tapes.append(self.add("Slice", "xs", self.rng.choice([start, "v0"]), end, "v0"))
        self.summary(self.tapes[-1])

    def count(self):
        self.indices.append(
            self.add(self.rng.choice(["Mod", "Div", "Min"]), self.index(), self.rng.choice(["n2", "n3"]))
        )
        number = self.add("Cast", self.index(), to=FLOAT)
        self.states.append(self.add("Sin", self.add("Add", self.state(), number)))

    def grow(self):
        tape = self.rng.choice(self.tapes[-3:])
        self.tapes.append(self.add("Concat", tape, self.add("Unsqueeze", self.state(), "v0"), axis=0))

    def summary(self, tape=None):
        self.states.append(self.add("ReduceMax", tape or self.rng.choice(self.tapes[-3:]), "v0", keepdims=0))

    def condition(self):
        """Those on numbers read the feeds alone, so that no rounding can turn them."""
        if self.rng.random() < 0.5:
            return self.add("Less", self.add("Mod", self.index(), "n4"), "n3")
        return self.add("Less", self.add("ReduceMin", self.add("Gather", "xs", self.index()), keepdims=0), "nought")

    def branch(self):
        branches = {}
        for side in ("then_branch", "else_branch"):
            scope = self.inner()
            branches[side] = scope.close({}, [scope.state(), scope.rng.choice(scope.tapes)])
        state, tape = self.fresh(2)
        self.nodes.append(node("If", self.condition(), f"{state} {tape}", **branches))
        self.states.append(state), self.tapes.append(tape)

    def loop(self):
        (counter, going, tape), states = self.fresh(3), self.fresh(self.rng.randint(1, 3))
        scope, stacked = self.inner(states, [tape], [counter]), self.rng.randint(0, 2)
        more = self.rng.choice([going, "yes", scope.condition()])
        results = [more, scope.rng.choice(scope.tapes[-2:]), *[scope.state() for _ in range(len(states) + stacked)]]
        kinds = {counter: (INT64, []), going: (BOOL, [])}
        body = scope.close(kinds | dict.fromkeys([tape, *states], (FLOAT, None)), results)
        limit = self.rng.choice(["n1", "n3"] + ["n0"] * (not stacked)) if self.depth else "n"
        given = [limit, self.rng.choice(["yes", "_"]), self.rng.choice(self.tapes), *[self.state() for _ in states]]
        outputs = self.fresh(len(results) - 1)
        self.nodes.append(node("Loop", " ".join(given), " ".join(outputs), body=body))
        self.states += outputs[1 : 1 + len(states)]
        self.tapes += [outputs[0], *outputs[1 + len(states) :]]

    def scan(self):
        states, slices = self.fresh(self.rng.randint(1, 2)), self.fresh(self.rng.randint(1, 2))
        scope, turned = self.inner([*states, *slices]), self.depth == 0 and self.rng.random() < 0.5
        results = [scope.state() for _ in range(len(states) + 1)]
        body = scope.close(dict.fromkeys([*states, *slices], (FLOAT, None)), results, ["batch", 4])
        whole = self.add("Slice", "xs", "v0", "v2", "v0") if self.depth else "xs"
        whole = self.add("Transpose", whole, perm=[1, 0, 2]) if turned else whole
        ways = {
            "scan_input_axes": [int(turned)] * len(slices),
            "scan_input_directions": [self.rng.randint(0, 1) for _ in slices],
            "scan_output_axes": [int(turned)],
            "scan_output_directions": [self.rng.randint(0, 1) if self.depth == 0 else 0],
        }
        given, outputs = [self.state() for _ in states] + [whole] * len(slices), self.fresh(len(results))
        self.nodes.append(
            node("Scan", " ".join(given), " ".join(outputs), body=body, num_scan_inputs=len(slices), **ways)
        )
        self.states += outputs[:-1]
        self.tapes.append(self.add("Transpose", outputs[-1], perm=[1, 0, 2]) if turned else outputs[-1])


def random_loop(seed):
    scope = _Scope(random.Random(seed), itertools.count(), ["h"], ["xs"], ["n1"], 0)
    scope.rng.choice([scope.loop, scope.loop, scope.scan])()
    return model(scope.nodes, loop_feeds(1, 1), CONSTANTS, " ".join(scope.states[1:] + scope.tapes[1:]))
