import numpy as np
import pytest

from support.models import check, kernels, node, noise

ROWS = [1, 2, 3, 4, 5, 6, 7, 13, 25]
COLUMNS = [1, 3, 4, 7, 8, 9, 15, 16, 17, 24, 31, 33, 47, 48, 63, 64, 65, 127, 129, 200]


def product(a, b):
    return np.matmul(a.astype(np.float64), b.astype(np.float64)).astype(np.float32)


@pytest.mark.parametrize("columns", COLUMNS)
def test_linear_at_every_tile_edge(isa, columns):
    constants = {"w": noise(19, columns), "b": noise(columns)}
    nodes = [node("MatMul", "x w", "p"), node("Add", "p b", "q"), node("Add", "q r", "s"), node("Relu", "s")]
    runs = [{"x": noise(rows, 19), "r": noise(rows, columns, seed=1)} for rows in ROWS]

    def reference(feeds):
        return [np.maximum(product(feeds["x"], constants["w"]) + constants["b"] + feeds["r"], 0)]

    assert kernels(check(nodes, runs, constants, reference=reference), runs[-1]) == ["linear"]


@pytest.mark.parametrize(("rows", "depth", "columns"), [(7, 1100, 70), (300, 530, 20), (270, 40, 300), (1, 2050, 150)])
def test_linear_in_several_blocks_and_slices(isa, rows, depth, columns):
    constants = {"w": noise(depth, columns) / 8, "b": noise(columns)}
    nodes = [node("Gemm", "x w b", "p"), node("Tanh", "p")]
    reference = lambda feeds: [np.tanh(product(feeds["x"], constants["w"]) + constants["b"])]  # noqa: E731
    check(nodes, {"x": noise(rows, depth)}, constants, reference=reference)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((5,), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 4, 5), (5,)),
        ((2, 7, 5), (5, 70)),
        ((3, 1, 7, 5), (2, 5, 17)),
        ((2, 1, 3, 4, 5), (1, 2, 1, 5, 6)),
        ((4, 0), (0, 3)),
        ((0, 4), (4, 3)),
        ((9, 700), (700, 90)),
    ],
)
def test_product_of_two_inputs(isa, a, b):
    feeds = {"a": noise(*a), "b": noise(*b, seed=1)}
    check([node("MatMul", "a b")], feeds, reference=lambda feeds: [np.asarray(product(*feeds.values()))])


@pytest.mark.parametrize("transposes", [(0, 0), (0, 1), (1, 0), (1, 1)])
@pytest.mark.parametrize("constant", [False, True])
def test_gemm_with_transposes_and_factors(isa, transposes, constant):
    a, b = noise(*(7, 21)[:: 1 - 2 * transposes[0]]), noise(*(21, 35)[:: 1 - 2 * transposes[1]])
    gemm = node("Gemm", "a b c", transA=transposes[0], transB=transposes[1], alpha=0.5, beta=2.0)
    others = {"b": b, "c": noise(7, 1)}
    check([gemm], {"a": a} if constant else {"a": a} | others, others if constant else None)


def test_empty_depth_gives_the_bias(isa):
    constants = {"w": noise(0, 5), "b": noise(5)}
    check([node("Gemm", "x w b")], {"x": noise(3, 0)}, constants, reference=lambda _: [np.tile(constants["b"], (3, 1))])


@pytest.mark.parametrize("columns", [1, 2])
@pytest.mark.parametrize("depth", [32, 45])
def test_one_or_two_columns_run_along_the_depth(isa, columns, depth):
    nodes = [node("Gemm", "x w b", "p"), node("Add", "p r", "s"), node("Tanh", "s")]
    for rows in (1, 9, 300):
        feeds = {"x": noise(rows, depth), "r": noise(rows, columns)}
        check(nodes, feeds, {"w": noise(depth, columns), "b": noise(columns)})
    check([node("Conv", "x w", pads=[1] * 4)], {"x": noise(2, depth, 5, 7)}, {"w": noise(columns, depth, 3, 3)})
