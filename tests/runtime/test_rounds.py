"""Loops whose rounds run in C, against ONNX Runtime and against rounds in Python without plans."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import parser

import sampan
from sampan.native.scripts import KernelScript
from sampan.runtime import device
from sampan.runtime.session import Session
from support.models import assert_same, noise, oracle, three_ways
from support.random_loops import loop_feeds, random_loop
from support.saved import reloaded, same_bits


@pytest.fixture
def calls(monkeypatch):
    """The calls of C for scripts, and the graphs that Python has run."""
    made = []

    def count(cls, method, name):
        original = getattr(cls, method)
        monkeypatch.setattr(cls, method, lambda *arguments: made.append(name) or original(*arguments))

    count(KernelScript, "run", "C")
    count(Session, "run_graph", "Python")
    return made


def load(source, **options):
    return sampan.load(source, **{"place": "cpu"} | options)


def looped(body, signature="(float[N] y)", results="y", given='n, "", x', before="", constants=""):
    """`body` continues the signature of a body that starts with the counter and the condition."""
    text = f"""<ir_version: 10, opset_import: ["": 21]>
    g (int64 n, float[N] x) => {signature}
    <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64 two = {{2}}{constants}> {{
        {before}
        {results} = Loop ({given}) <body = b (int64 i, bool c, {body}>
    }}"""
    return parser.parse_model(text).SerializeToString()


def feeds(rounds, size=8):
    return {"n": np.array(rounds), "x": noise(size)}


def assert_results(got, wanted):
    for result, want in zip(got.values(), wanted, strict=True):
        for pair in zip(result, want, strict=True) if isinstance(want, list) else [(result, want)]:
            assert_same(*pair)


@pytest.mark.parametrize("seed", range(30))
def test_random_bodies(seed, calls):
    source = random_loop(seed)
    reference, predictors = oracle(source), three_ways(source, place="cpu")
    predictors.append(reloaded(predictors[-1]))
    for run in (loop_feeds(6, 2), loop_feeds(1, 3), loop_feeds(9, 1, seed=2), loop_feeds(6, 2, seed=4)):
        wanted = reference(run)
        for predictor in predictors:
            calls.clear()
            assert_results(predictor.run(run), wanted)
            assert predictor is not predictors[2] or "Python" not in calls


ONE_CALL = {
    "counted": looped("float[N] v) => (bool c, float[N] w) { w = Sin (v) }"),
    "ended by its condition": looped(
        "float[N] v) => (bool d, float[N] w) { w = Sin (v)  d = Less (i, n) }", given='"", "", x'
    ),
    "stacked": looped(
        "float[N] v) => (bool c, float[N] w, float[N] s) { w = Sin (v)  s = Neg (v) }",
        "(float[N] y, float[K, N] z)",
        "y, z",
    ),
    "sliced and scaled by the counter": looped(
        """float[N] v) => (bool c, float[N] w) {
            at = Unsqueeze (i, zero)  end = Add (at, one)  item = Slice (x, at, end)
            scale = Cast <to = 1> (end)  part = Div (item, scale)  w = Add (v, part) }"""
    ),
    "sliced by a carried counter that falls": looped(
        """float[N] v, int64[1] end) => (bool c, float[N] w, int64[1] at) {
            at = Sub (end, one)  item = Slice (x, at, end)  w = Add (v, item) }""",
        results="y, last",
        given='n, "", x, first',
        before="first = Neg (one)",
    ),
    "sliced where a table and a real number say": looped(
        """float[N] v) => (bool c, float[N] w) {
            real = Cast <to = 1> (i)  root = Sqrt (real)  whole = Cast <to = 7> (root)  at = Unsqueeze (whole, zero)
            length = Gather (lengths, at)  end = Add (at, length)  part = Slice (x, at, end)
            top = ReduceMax (part)  w = Add (v, top) }""",
        constants=", int64[16] lengths = {3, 4, 5, 6, 3, 4, 5, 6, 7, 8, 9, 2, 3, 4, 5, 6}",
    ),
    "as tf2onnx writes it": looped(
        """int32 t, int32 most, float[N] v) => (bool d, int32 u, int32 same, float[N] w, float[N] s) {
            step = Cast <to = 6> (unit)  u = Add (t, step)  same = Identity (most)  d = Less (u, most)
            first = Unsqueeze (t, zero)  last = Unsqueeze (u, zero)  at = Cast <to = 7> (first)
            end = Cast <to = 7> (last)  row = Slice (x, at, end)  item = Squeeze (row, zero)
            sum = Add (v, item)  w = Tanh (sum)  s = Identity (w) }""",
        "(float[N] y, float[K, N] z)",
        "count, bound, y, z",
        "endless, go, start, limit, x",
        "limit = Cast <to = 6> (n)  start = Sub (limit, limit)  go = Less (start, limit)",
        constants=", int64 unit = {1}, int64 endless = {9223372036854775807}",
    ),
    "growing past what it declares": looped(
        """float[300] v) => (bool c, float[M] w) {
            s = Sin (v)  item = Slice (s, zero, one)  w = Concat <axis = 0> (s, item) }""",
        "(float[M] y)",
    ),
    "shrinking": looped(
        "float[L] v) => (bool c, float[M] w) { size = Shape (v)  w = Slice (v, one, size) }", "(float[M] y)"
    ),
    "appended to a list": looped(
        """float[N] v, seq(float[N]) s) => (bool c, float[N] w, seq(float[N]) t) {
            w = Sin (v)  t = SequenceInsert (s, w) }""",
        "(float[N] y, seq(float[N]) z)",
        "y, z",
        'n, "", x, list',
        "list = SequenceConstruct (x)",
    ),
    "picked from a list": looped(
        "float[N] v) => (bool c, float[N] w) { back = Neg (i)  item = SequenceAt (items, back)  w = Add (v, item) }",
        given='count, "", x',
        before="items = SplitToSequence <keepdims = 0> (x)  count = SequenceLength (items)",
    ),
}


@pytest.mark.parametrize("case", ONE_CALL)
def test_all_rounds_take_one_call_and_few_traces(case, calls):
    source, run = ONE_CALL[case], feeds(200, 300)
    predictor, wanted = load(source), oracle(source)(run)
    assert_results(predictor.run(run), wanted)
    assert "Python" not in calls and predictor.stats()["plans"]["traces"] <= 5
    predictor.run(run)  # the buffers may have changed places
    calls.clear()
    first = predictor.run(run)
    assert calls == ["C"]
    predictor.run(feeds(3, 300) | {"x": noise(300, seed=1)})
    assert_results(first, wanted)
    assert_results(reloaded(predictor).run(run), wanted)
    assert_results(load(source, optimize=False).run(run), wanted)


@pytest.mark.parametrize("case", ["growing past what it declares", "sliced by a carried counter that falls"])
def test_rounds_in_python_do_not_trace_again_either(case, calls):
    predictor, run = load(ONE_CALL[case], l3_locked=True), feeds(50, 300)
    assert_results(predictor.run(run), oracle(ONE_CALL[case])(run))
    assert calls == ["Python"] * 50 and predictor.stats()["plans"]["traces"] <= 3


@pytest.mark.parametrize("case", ONE_CALL)
def test_a_script_goes_on_after_a_pause_anywhere(case, monkeypatch, calls):
    predictor, run = load(ONE_CALL[case]), feeds(40, 300)
    wanted = predictor.run(run)
    monkeypatch.setattr(device, "PAUSE_SECONDS", 0)
    calls.clear()
    assert same_bits(predictor.run(run), wanted) and len(calls) > 40


def test_no_round_gives_the_first_values_and_empty_stacks():
    for rounds in (0, -3):
        y, z = load(ONE_CALL["stacked"]).run(feeds(rounds)).values()
        assert_same(y, noise(8))
        assert z.shape == (0, 0)


def test_python_takes_over_where_every_round_needs_its_own_table(calls):
    body = """float[N] v) => (bool c, float[N] w, float s) {
        at = Unsqueeze (i, zero)  pads = Concat <axis = 0> (at, zero)  padded = Pad <mode = "edge"> (v, pads)
        s = ReduceMean <keepdims = 0> (padded)  w = Sub (v, s) }"""
    source = looped(body, "(float[N] y, float[K] z)", "y, z")
    predictor = load(source)
    for ways in ({"C", "Python"}, {"Python"}):
        calls.clear()
        assert_results(predictor.run(feeds(60)), oracle(source)(feeds(60)))
        assert set(calls) == ways


def test_listed_tensors_may_change_their_shape():
    body = """float[L] v, seq(float[L]) s) => (bool c, float[M] w, seq(float[M]) t) {
        half = Div (i, two)  at = Unsqueeze (half, zero)  w = Slice (x, zero, at)  t = SequenceInsert (s, w) }"""
    source = looped(body, "(float[M] y, seq(float[M]) z)", "y, z", 'n, "", x, list', "list = SequenceEmpty ()")
    for rounds in (0, 1, 7):
        assert_results(load(source).run(feeds(rounds)), oracle(source)(feeds(rounds)))


def test_large_tensors_and_those_of_many_axes(calls):
    assert_results(load(ONE_CALL["stacked"]).run(run := feeds(9, 100_000)), oracle(ONE_CALL["stacked"])(run))
    assert "Python" not in calls
    for rank in (8, 9):
        body = "float[N] v) => (bool c, float[N] w, float[] s) { w = Sin (v)  s = Reshape (w, deep) }"
        sizes = f", int64[{rank}] deep = {{{'1, ' * (rank - 1)}-1}}"
        source = looped(body, "(float[N] y, float[] z)", "y, z", constants=sizes)
        assert_results(load(source).run(feeds(3)), oracle(source)(feeds(3)))


@pytest.mark.parametrize("slicing", ["", "at = Unsqueeze (i, zero)  v = Slice (x, at, one)"], ids=["kernel", "trace"])
def test_a_bad_index_names_its_node_and_spoils_no_later_run(slicing):
    """Where a shape depends on the counter, planning knows the index too."""
    total = "s = ReduceSum <keepdims = 0> (v)  t = Add (s, item)  w = Add (u, t)" if slicing else "w = Add (u, item)"
    source = looped(f"float[N] u) => (bool c, float[N] w) {{ {slicing}  item = Gather (x, i)  {total} }}")
    predictor = load(source)
    with pytest.raises(
        sampan.InputError, match=r"node 'item' \(Gather\): index 8 is out of range for an axis of size 8"
    ):
        predictor.run(feeds(20))
    assert_results(predictor.run(feeds(8)), oracle(source)(feeds(8)))


def test_the_memory_limit_bounds_what_grows_and_no_more():
    assert load(ONE_CALL["stacked"], memory_limit=1 << 20).run(feeds(120, 1000))["z"].shape == (120, 1000)
    doubling = looped("float[L] v) => (bool c, float[M] w) { w = Concat <axis = 0> (v, v) }", "(float[M] y)")
    for source in (ONE_CALL["stacked"], ONE_CALL["appended to a list"], doubling):
        with pytest.raises(sampan.SampanError, match="memory_limit"):
            load(source, memory_limit=1 << 20).run(feeds(1 << 62, 1000))


def test_an_endless_inner_loop_stops_at_the_timeout():
    inner = 'w = Loop ("", "", v) <body = e (int64 j, bool d, float[N] u) => (bool d, float[N] u) {}>'
    predictor = load(looped(f"float[N] v) => (bool c, float[N] w) {{ {inner} }}"))
    with pytest.raises(sampan.SampanError, match="timeout"):
        predictor.run(feeds(2), timeout=0.02)


@pytest.mark.parametrize("options", [{}, {"l3_locked": True}, {"optimize": False}])
def test_a_profile_sums_each_step_of_a_body_over_the_rounds(options):
    body = """float[L] v) => (bool c, float[M] w) {
        dot = MatMul (v, v)  small = Sin (dot)  item = Unsqueeze (small, zero)  w = Concat <axis = 0> (v, item) }"""
    predictor = load(looped(body, "(float[M] y)"), **options)
    for _ in range(2):
        loop, *steps = predictor.profile(feeds(30))
        assert (loop.type, loop.kernel) == ("Loop", "numpy" if options else "rounds")
        [product] = [step for step in steps if step.kernel == "matmul"]
        assert (product.node, product.flops) == ("dot", 2 * sum(range(8, 38))) and product.seconds > 0
        assert steps[-1].shape == (38,)
    assert predictor.ops[0].body.nodes[-1].last_output_shapes == [(38,)]


def test_threads_run_one_loop_at_once_and_leave_nothing_behind():
    predictor = load(ONE_CALL["growing past what it declares"])
    runs = [feeds(rounds, 300) for rounds in range(50, 58)]
    wanted, contexts = list(map(predictor.run, runs)), []
    gc.disable()
    try:
        with ThreadPoolExecutor(4) as pool:
            got = pool.map(lambda run: contexts.append(weakref.ref(predictor.context)) or predictor.run(run), runs)
            assert same_bits(list(got), wanted)
        assert not any(context() for context in contexts)
    finally:
        gc.enable()
