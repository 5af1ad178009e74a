import numpy as np
import pytest

import sampan
from support.models import check, kernels, model, node, noise


def integers(low, high, *shape, dtype=np.int64):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def run(nodes, feeds, constants=None, **options):
    return list(sampan.load(model(nodes, feeds, constants, **options)).run(feeds).values())


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize(("dtype", "index"), [(np.float32, np.int64), (np.int8, np.int32)])
def test_gather_elements_of_a_view(isa, axis, dtype, index):
    nodes = [node("Transpose", "x", "t", perm=[2, 0, 1]), node("GatherElements", "t i", axis=axis)]
    shapes = [(4, 3, 2), (1, 1, 1), (5, 6, 5), (2, 0, 2)]
    check(
        nodes, [{"x": integers(-99, 99, 6, 5, 7, dtype=dtype), "i": integers(-5, 5, *s, dtype=index)} for s in shapes]
    )


@pytest.mark.parametrize(("batch", "shape"), [(0, (2,)), (0, (7, 3)), (0, (2, 5, 1)), (1, (3, 4, 2)), (2, (3, 4, 1))])
def test_gather_nd(isa, batch, shape):
    check([node("GatherND", "x i", batch_dims=batch)], {"x": noise(3, 4, 5), "i": integers(-3, 3, *shape)})


@pytest.mark.parametrize("reduction", ["add", "mul", "min", "max"])
@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64, np.float64])
def test_scatter_combines_repeated_indices(isa, reduction, dtype):
    x = integers(-4, 5, 3, 4, 5, dtype=dtype)
    feeds = {"x": x, "i": integers(-4, 4, 2, 9, 5), "u": integers(-3, 4, 2, 9, 5, dtype=dtype)}
    check([node("ScatterElements", "x i u", axis=1, reduction=reduction)], feeds)
    feeds = {"x": x, "i": integers(-3, 3, 20, 2), "u": integers(-3, 4, 20, 5, dtype=dtype)}
    check([node("ScatterND", "x i u", reduction=reduction)], feeds)


def test_scatter_leaves_its_input_for_other_readers(isa):
    nodes = [node("Relu", "x", "r"), node("ScatterND", "r i u", "s"), node("Sub", "s r")]
    check(nodes, [{"x": noise(5, 3), "i": np.array([[4], [-5], [2]])[:n], "u": noise(n, 3)} for n in (3, 0, 1)])


def test_scatter_mean_of_integers_rounds_down_without_overflow():
    feeds = {"x": np.array([127, -2, 9], np.int8), "i": np.array([0, 0, 1]), "u": np.array([127, 126, 1], np.int8)}
    [y] = run([node("ScatterElements", "x i u", reduction="mean")], feeds, opset=29)
    assert y.tolist() == [126, -1, 9]


@pytest.mark.parametrize("dtype", [np.float32, object])
@pytest.mark.parametrize("kind", ["GatherElements", "GatherND", "ScatterElements", "ScatterND"])
@pytest.mark.parametrize("index", [3, -4, -(2**63)])
def test_an_index_out_of_range_is_named(kind, index, dtype):
    x = noise(3, 1) if dtype is np.float32 else np.full((3, 1), "a", object)
    feeds = {"x": x, "i": np.array([[index]])} | ({"u": x[:1]} if "Scatter" in kind else {})
    with pytest.raises(sampan.InputError, match=f"index {index} is out of range for an axis of size 3"):
        run([node(kind, " ".join(feeds))], feeds)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize(("axis", "largest"), [(-1, 1), (-1, 0), (0, 1)])
def test_top_k_breaks_ties_by_position(isa, dtype, axis, largest):
    sizes = [(1, 1), (5, 5), (9, 0), (300, 1), (700, 16), (700, 17), (257, 257)]
    shape = lambda length: (3, length) if axis else (length, 3)  # noqa: E731
    runs = [{"x": integers(-40, 40, *shape(length), dtype=dtype), "k": np.array([k])} for length, k in sizes]
    check([node("TopK", "x k", "y i", axis=axis, largest=largest)], runs, outputs="y i")


def test_top_k_puts_nan_first_and_equates_the_zeros():
    x = np.array([-0.0, np.nan, -np.inf, 0.0, np.inf], np.float32)
    [indices] = run([node("TopK", "x k", "v y")], {"x": x}, {"k": [5]})
    assert indices.tolist() == [1, 4, 0, 3, 2]


@pytest.mark.parametrize("count", [2, 20])
def test_top_k_is_not_misled_by_runs_of_nan(isa, count):
    x = np.float32([*[np.nan] * 70, *noise(90), *[np.nan] * 40])
    [indices] = run([node("TopK", "x k", "v y", largest=0)], {"x": x}, {"k": [count]})
    assert indices.tolist() == np.argsort(x)[:count].tolist()
    [indices] = run([node("TopK", "x k", "v y")], {"x": x[70:]}, {"k": [count]})
    assert indices.tolist() == list(range(90, 90 + count))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
@pytest.mark.parametrize(("exclusive", "reverse"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_cumulative_sum(isa, dtype, exclusive, reverse):
    runs = [{"x": integers(-9, 9, 3, 5, 67, dtype=dtype), "axis": np.array(axis)} for axis in (0, 1, -1)]
    check([node("CumSum", "x axis", exclusive=exclusive, reverse=reverse)], runs)


def test_cumulative_product(isa):
    reference = lambda feeds: [feeds["x"].cumprod(1)]  # noqa: E731
    check([node("CumProd", "x axis")], {"x": noise(2, 6, 3)}, {"axis": 1}, opset=26, reference=reference)


def test_nonzero_and_compress_follow_the_data(isa):
    nodes = [node("Relu", "x", "r"), node("NonZero", "r"), node("Compress", "x c", "z", axis=1)]
    runs = [{"x": noise(2, 5, 7) + shift, "c": noise(4) > shift} for shift in (0, 0.5, -2, 2, -0.5)]
    assert "numpy" not in kernels(check(nodes, runs, outputs="y z"), runs[0])


@pytest.mark.parametrize("centered", [0, 1])
def test_non_max_suppression(isa, centered):
    def feeds(count, most, least):
        boxes = noise(2, count, 4) * [3, 3, 0.4, 0.4] + [0, 0, 1, 1] if centered else noise(2, count, 4)
        limits = {"most": np.array([most]), "overlap": np.float32([0.3]), "least": np.float32([least])}
        return {"boxes": boxes.astype(np.float32), "scores": noise(2, 3, count).round(1)} | limits

    runs = [
        feeds(*case)
        for case in [(90, 2**62, -2), (90, 17, 0), (900, 3, -2), (900, 40, -2), (1, 5, -2), (40, 0, 0), (40, 9, 2)]
    ]
    check([node("NonMaxSuppression", "boxes scores most overlap least", center_point_box=centered)], runs)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_one_hot(isa, axis):
    runs = [{"i": integers(-7, 7, 3, 4), "depth": np.array([depth])} for depth in (5, 1, 9)]
    check([node("OneHot", "i depth values", axis=axis)], runs, {"values": np.float32([-1, 3])})


@pytest.mark.parametrize("upper", [0, 1])
def test_triangle(isa, upper):
    cases = [(4, 4, 0), (3, 19, 2), (19, 3, -4), (1, 5, 1), (5, 1, -1), (3, 3, 9), (0, 3, 0)]
    check([node("Trilu", "x k", upper=upper)], [{"x": noise(2, *shape), "k": np.array(k)} for *shape, k in cases])


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_blocks_move_between_depth_and_space(isa, mode):
    nodes = [node("Conv", "x w", "c"), node("DepthToSpace", "c", blocksize=2, mode=mode)]
    nodes.append(node("SpaceToDepth", "y", "z", blocksize=3))
    check(nodes, [{"x": noise(2, 2, 3, 6)}, {"x": noise(1, 2, 9, 3)}], {"w": noise(12, 2, 1, 1)}, outputs="y z")


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("bqc,bchw->bqhw", [(2, 3, 4), (2, 4, 5, 6)]),
        ("...ij, ...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("abcij,abcjk->kcbai", [(2, 3, 2, 4, 5), (2, 3, 2, 5, 3)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("iij,kl->ik", [(3, 3, 2), (4, 5)]),
        ("i,j", [(3,), (4,)]),
        ("i,i", [(3,), (3,)]),
        ("ij,ij->i", [(3, 1), (3, 4)]),
        ("ii", [(4, 4)]),
        ("bA", [(2, 3)]),
        (",i->i", [(), (3,)]),
        ("ij,jk", [(2, 0), (0, 3)]),
    ],
)
def test_einsum(isa, equation, shapes):
    for dtype in (np.float32, np.float64):
        feeds = {f"x{i}": np.asarray(noise(*shape, seed=i), dtype) for i, shape in enumerate(shapes)}
        reference = lambda feeds: [np.asarray(np.einsum(equation, *feeds.values()))]  # noqa: E731
        check([node("Einsum", " ".join(feeds), equation=equation)], feeds, reference=reference)


@pytest.mark.parametrize("equation", ["ij->k", "ij->ii", "i.j", "ij,jk"])
def test_a_faulty_equation_is_refused_at_load(equation):
    with pytest.raises(sampan.ModelError, match="equation|operand for each term"):
        sampan.load(model([node("Einsum", "x", equation=equation)], {"x": noise(2, 2)}))
