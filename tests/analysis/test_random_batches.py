"""In random graphs, whatever is proved to share a batch gets its own results there."""

import random
from collections import Counter

import numpy as np
import pytest

import sampan
from support.batches import TEXT_INPUTS, padded_batch, runs_of, text
from support.models import assert_same, model, node, noise

WIDTH = 3  # as large as some batches and texts, so that axes can be mistaken for each other


class Graph:
    """Grows by random nodes, and keeps those that run."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.constants = {"table": noise(11, WIDTH), "w": noise(WIDTH, WIDTH), "two": [2]}
        self.nodes = [
            node("Gather", "table ids", "x"),
            node("Cast", "mask", "m", to=1),
            node("Unsqueeze", "m two", "c"),
        ]
        self.ranks = {"m": 2, "c": 3, "x": 3}

    def constant(self, value):
        self.constants[name := f"k{len(self.constants)}"] = value
        return name

    def add(self, kind, *inputs, **attributes):
        self.nodes.append(node(kind, " ".join(inputs), name := f"t{len(self.nodes)}", **attributes))
        return name

    def proposal(self, a):
        pick, add, constant, rank = self.random.choice, self.add, self.constant, self.ranks[a]
        b, axis = pick(list(self.ranks)), self.random.randrange(max(rank, 1))
        axes, fill = constant([axis]), constant(np.float32(pick([0, 1, -np.inf, -3e38, -30])))

        def size(of=b):
            return add("Gather", add("Shape", of), constant([self.random.randrange(max(self.ranks[of], 1))]))

        def count():
            return add("Range", constant(0), add("Squeeze", size(a)), constant(1))

        ways = [
            lambda: add(pick(["Add", "Mul", "Max", "Sub"]), a, b),
            lambda: add("Mul", a, pick("mc")),
            lambda: add("Where", add("Cast", pick("mc"), to=9), a, fill),
            lambda: add(pick(["Tanh", "Relu", "Neg", "Sigmoid"]), a),
            lambda: add("MatMul", a, pick([b, "w"])),
            lambda: add("Transpose", a, perm=self.random.sample(range(rank), rank)),
            lambda: add(pick(["ReduceSum", "ReduceMax", "ReduceMin", "ReduceMean"]), a, axes, keepdims=pick([0, 1])),
            lambda: add(pick(["Softmax", "Softmax", "LogSoftmax"]), a, axis=axis),
            lambda: add("CumSum", a, constant(axis), reverse=pick([0, 1]), exclusive=pick([0, 1])),
            lambda: add("Slice", a, constant([pick([0, 1, -2])]), pick([size(), constant([pick([2, -1, 99])])]), axes),
            lambda: add(
                "Slice", a, constant([pick([0, -1])]), constant([pick([99, -99])]), axes, constant([pick([2, -1])])
            ),
            lambda: add("Gather", a, pick([constant(pick([0, 1, -1, [0, 1]])), "mask", count()]), axis=axis),
            lambda: add("Concat", a, b, axis=axis),
            lambda: add("Reshape", a, add("Concat", *self.random.sample([size(a), constant([-1])], 2), axis=0)),
            lambda: add("Reshape", a, add("Shape", b)),
            lambda: add("Flatten", a, axis=axis),
            lambda: add("Unsqueeze", a, axes),
            lambda: add("Squeeze", a),
            lambda: add("Expand", a, pick([add("Shape", b), add("Concat", size(), constant([1] * rank), axis=0)])),
            lambda: add("Tile", a, constant([pick([1, 1, 2]) for _ in range(rank)])),
            lambda: add("Pad", a, constant([pick([0, 1, -1]), pick([0, 1])]), "_", axes),
            lambda: add("Trilu", a, upper=pick([0, 1])),
            lambda: add("Add", a, add("Cast", pick([size, count])(), to=1)),
            lambda: add("Einsum", a, b, equation=pick(["ijk,ilk->ijl", "ijk,ljk->il", "ijk,ij->ik", "ij,ij->ji"])),
            lambda: add("AveragePool", a, kernel_shape=[2]),
            lambda: add("Resize", a, "_", constant(np.float32([pick([1, 1, 2]) for _ in range(rank)]))),
        ]
        return pick(ways)()

    def source(self, output):
        return model(self.nodes, TEXT_INPUTS, self.constants, output)

    def grown(self, length):
        last, feeds = "x", text(4).feeds
        while len(self.ranks) < 3 + length:
            kept = len(self.nodes)
            name = self.proposal(last)
            try:
                result = sampan.load(self.source(name), optimize=False).run(feeds)[name]
            except (sampan.InputError, sampan.ModelError):
                del self.nodes[kept:]
            else:
                last, self.ranks[name] = name, result.ndim
        return self.source(last)


def outcomes(seeds):
    counts = Counter()
    for seed in seeds:
        predictor = sampan.load(Graph(seed).grown(1 + seed % 4), optimize=seed % 3 > 0)
        for lengths in [(3, 3, 3), (2, 2), (2, 3, 3), (2, 4), (1, 2), (4, 5, 6, 6)]:
            runs = runs_of(predictor, [text(length, item) for item, length in enumerate(lengths)])
            counts["alone" if runs > 1 else "padded" if len(set(lengths)) > 1 else "joined"] += 1
    return counts


@pytest.mark.cpu
@pytest.mark.parametrize("cost_of_a_run", [0, 0.5])
def test_leaving_the_padding_out_changes_no_result(monkeypatch, cost_of_a_run):
    monkeypatch.setattr("sampan.unpadding.groups.PRODUCTS_A_RUN", 0)
    monkeypatch.setattr("sampan.unpadding.groups.TOKENS_A_THREAD", cost_of_a_run)
    unpadded = 0
    for seed in range(100):
        graph = Graph(seed)
        graph.grown(1 + seed % 4)
        last, rank = [*graph.ranks.items()][-1]
        first_token = graph.add("Gather", last, graph.constant(0), axis=1) if rank > 1 else last
        predictor = sampan.load(source := graph.source(first_token), threads=2)
        for lengths, width in [((1, 5, 3), 6), ((2,), 4), ((3, 2, 2), 3)]:
            feeds = padded_batch(lengths, width)
            try:
                wanted = sampan.load(source, optimize=False).run(feeds)[first_token]
            except sampan.InputError:
                continue
            largest = np.abs(wanted, dtype=float).max(initial=1, where=np.isfinite(wanted))
            assert_same(predictor.run(feeds)[first_token], wanted, 2e-5, 2e-5 * largest)
            unpadded += predictor._model.run_unpadded(predictor._session(), feeds, None)
    assert unpadded >= 30


@pytest.mark.parametrize("first", range(0, 120, 30))
def test_a_batch_changes_no_result(first):
    counts = outcomes(range(first, first + 30))
    assert min(counts["padded"], counts["joined"], counts["alone"]) >= 15
