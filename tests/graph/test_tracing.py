"""A replayed trace must give what plain integers give."""

import operator
import random

import numpy as np
import pytest

import sampan
from sampan.graph.shapes import reshaped_strides
from sampan.graph.tracing import Tape, identical, maximum, minimum, pin, replayed
from support.models import assert_same, model, node, noise, oracle

OPERATIONS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, minimum, maximum]
OPERATIONS += [lambda a, b: a if a < b else b + 1, lambda a, b: 3 if a == b else -a, lambda a, b: int(a) + b]


def random_program(seed, inputs):
    choose, values = random.Random(seed).choice, [*inputs, 0, 1, 2, -3, 4]
    for _ in range(8):
        values.append(choose(OPERATIONS)(choose(values), choose(values[:2] + values[-4:])))
    return values


def test_random_arithmetic_replays_or_fails_a_guard():
    replays = 0
    for seed in range(400):
        tape = Tape()
        try:
            traced = random_program(seed, [tape.input(6), tape.input(4)])
        except ZeroDivisionError:
            continue
        for inputs in ([6, 4], [7, 4], [6, 5], [12, 8], [2, 9], [1, 1], [0, 3], [5, 0]):
            if (values := tape.replay(inputs)) is not None:
                assert replayed(traced, values) == random_program(seed, inputs), seed
                replays += 1
    assert replays > 500


def test_products_cancel_and_offsets_vanish():
    length = Tape().input(7)
    assert identical(length * 384 // (12 * length), 32)
    assert identical((length + 2 - 3) // 1 + 1, length)


def test_a_reshape_is_a_view_exactly_when_numpy_makes_one():
    base = np.arange(240).reshape(2, 4, 5, 6)
    views = [base.transpose(0, 2, 3, 1), base[:, :2, :, ::2].repeat(4, 3), base.transpose(1, 0, 2, 3), base[::-1]]
    for view in views:
        for target in [(240,), (2, 120), (2, 30, 4), (8, 30), (2, 2, 2, 30), (4, 2, 1, 30), (2, 5, 2, 3, 4), (3, 80)]:
            strides = reshaped_strides(view.shape, tuple(s // 8 for s in view.strides), target)
            assert (strides is not None) == np.shares_memory(view.reshape(target), view)
            if strides:
                shown = np.lib.stride_tricks.as_strided(view, target, [s * 8 for s in strides])
                np.testing.assert_array_equal(shown, view.reshape(target))


SHAPE_ARITHMETIC = [
    node("Shape", "x", "shape"),
    node("Gather", "shape one", "length"),
    node("Cast", "length", "real", to=1),
    node("Mul", "real factor", "scaled"),
    node("Ceil", "scaled", "rounded"),
    node("Cast", "rounded", "kept", to=7),
    node("Slice", "x zero kept one", "head"),
    node("Concat", "minus kept", "target", axis=0),
    node("Reshape", "head target", "rows"),
    node("Div", "rows real"),
]


@pytest.mark.parametrize("optimize", [True, False])
def test_shape_arithmetic_is_traced_once_and_leaves_no_step(optimize):
    constants = {"zero": np.array([0]), "one": np.array([1]), "minus": np.array([-1]), "factor": np.float32([0.6])}
    source = model(SHAPE_ARITHMETIC, {"x": noise(2, 5)}, constants)
    predictor, reference = sampan.load(source, optimize=optimize, plans=True), oracle(source)
    for shape in [(2, 9), (3, 20), (7, 11), (4, 4), (2, 9)]:
        assert_same(predictor.run({"x": noise(*shape)})["y"], reference({"x": noise(*shape)})[0])
    assert predictor.stats()["plans"] == {"hits": 1, "misses": 4, "traces": 1}
    assert [step.kernel for step in predictor.profile({"x": noise(5, 8)})] == ["map"]


def test_sizes_that_happen_to_match_or_be_one_are_not_baked_in():
    source = model([node("Add", "a b")], {"a": noise(1, 1), "b": noise(1, 1)})
    predictor = sampan.load(source)
    for a, b in [
        ((1, 1), (1, 1)),
        ((3, 3), (3, 3)),
        ((3, 4), (3, 4)),
        ((3, 1), (3, 5)),
        ((0, 2), (1, 2)),
        ((2, 4), (1, 4)),
    ]:
        assert_same(predictor.run({"a": noise(*a), "b": noise(*b)})["y"], noise(*a) + noise(*b))
    with pytest.raises(sampan.InputError, match=r"\[3, 4\] and \[3, 5\] do not broadcast"):
        predictor.run({"a": noise(3, 4), "b": noise(3, 5)})


def test_traced_products_wrap_as_the_kernels_do():
    nodes = [node("Shape", "x", "s"), node("Cast", "s", "n", to=6), node("Mul", "n big", "p"), node("Div", "p seven")]
    predictor = sampan.load(model(nodes, {"x": noise(1)}, {"big": np.int32(500_000_000), "seven": np.int32(7)}))
    for length in (2, 3, 5, 9, 4):
        wrapped = (np.int32([length]) * np.int32(500_000_000)).item()
        assert predictor.run({"x": noise(length)})["y"].tolist() == [int(wrapped / 7)]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64, np.uint64])
@pytest.mark.parametrize(("kind", "function"), [("Add", np.add), ("Sub", np.subtract), ("Mul", np.multiply)])
def test_a_replay_wraps_where_a_fresh_trace_does(kind, function, dtype):
    nodes = [node(kind, "t step", "z"), node("Mod", "z seven", "n"), node("Cast", "n", "end", to=7)]
    limits = np.iinfo(dtype)
    for step in (3, -3, limits.min + 50) if limits.min else (3,):
        constants = {"step": np.array([step], dtype), "seven": np.array([7], dtype)}
        source = model([*nodes, node("ConstantOfShape", "end")], {"t": (dtype, [1])}, constants)
        predictor = sampan.load(source)
        for number in (5, 6, limits.max - 1, 9, limits.max // 2, 100, 2, limits.min, limits.max):
            t = np.array([number], dtype)
            assert predictor.run({"t": t})["y"].shape == tuple(function(t, constants["step"]) % 7)


@pytest.mark.parametrize(
    ("nodes", "function"),
    [
        ([node("ReduceProd", "t", "z")], lambda t: t.prod()),
        ([node("ReduceSum", "t", "z")], lambda t: t.sum()),
        ([node("Cast", "t", "n", to=6), node("Cast", "n", "w", to=7), node("ReduceMax", "w", "z")],
         lambda t: t.astype(np.int32).max()),
    ],
)  # fmt: skip
def test_reductions_and_casts_of_traced_numbers_wrap(nodes, function):
    nodes = [*nodes, node("Mod", "z seven", "end"), node("ConstantOfShape", "end")]
    predictor = sampan.load(model(nodes, {"t": (np.int64, [2])}, {"seven": np.int64([7])}))
    for t in np.int64([[3, 4], [2**62 + 1, 2**62 + 3], [2**32 + 5, 2**33 + 2], [5, 9]]):
        assert predictor.run({"t": t})["y"].shape == (function(t) % 7,)


@pytest.mark.parametrize(("pinned", "other"), [(float("nan"), 1.0), (0.0, -0.0)])
def test_a_pinned_float_admits_no_other(pinned, other):
    tape = Tape()
    pin(tape.input(pinned))
    assert tape.replay([pinned]) is not None and tape.replay([other]) is None


def test_a_size_that_comes_from_data_starts_a_new_segment():
    nodes = [
        node("ReduceSum", "x", "total", keepdims=0),
        node("Cast", "total", "count", to=7),
        node("Range", "zero count one"),
    ]
    predictor = sampan.load(model(nodes, {"x": noise(3)}, {"zero": np.array(0), "one": np.array(1)}))
    for total in (6, 9, 0, 300, 12):
        assert predictor.run({"x": np.full(3, total / 3, np.float32)})["y"].tolist() == list(range(total))
    assert predictor.stats()["plans"]["traces"] == 3  # the sum, the ranges, and the empty range
