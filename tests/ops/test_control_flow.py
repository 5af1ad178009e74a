"""Loops, scans, functions, sequences and optionals."""

import numpy as np
import pytest
from onnx import parser

import sampan
from support.models import assert_same, noise, oracle, three_ways, types


def source(text, opset=21):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    return parser.parse_model(
        header + text.replace("FUNCTION", f'<domain: "local", opset_import: ["": {opset}, "local": 1]>')
    ).SerializeToString()


def check(text, *runs, opset=21):
    data = source(text, opset)
    reference, predictors = oracle(data), three_ways(data)
    for feeds in runs:
        for predictor in predictors:
            for got, want in zip(predictor.run(feeds).values(), reference(feeds), strict=True):
                for pair in zip(got, want, strict=True) if isinstance(want, list) else [(got, want)]:
                    assert_same(*pair)
    return predictors[-1]


GROWING = """
g (int64 n, float[N] x, float limit) => (float[M] y, float[K] sums) <float[1] two = {2}> {
    go = Constant <value = bool {1}> ()
    step = Neg (x)
    y, sums = Loop (n, go, x) <body = b (int64 i, bool c, float[L] v) => (bool more, float[P] w, float sum) {
        doubled = Mul (v, two)
        w = Concat <axis = 0> (doubled, step)
        size = Abs (w)
        sum = ReduceSum <keepdims = 0> (size)
        more = Less (sum, limit)
    }>
}"""


def test_a_loop_grows_its_value_and_stops_at_its_count_or_its_condition():
    runs = [(0, 9), (1, 9), (5, 1e9), (50, 40), (-1, 9)]
    check(GROWING, *[{"n": np.array(n), "x": noise(3), "limit": np.array(limit, np.float32)} for n, limit in runs])


def test_the_bodys_condition_counts_also_without_a_first_one():
    check(
        GROWING.replace("(n, go, x)", '(n, "", x)'), {"n": np.array(9), "x": noise(3), "limit": np.array(9, np.float32)}
    )


def test_nested_bodies_capture_from_every_level_and_index_by_the_round():
    text = """
    g (float[N, 4] x, int64 n) => (float[4] y) {
        start = Constant <value = float[4] {0, 1, 2, 3}> ()
        y = Loop (n, "", start) <body = b (int64 i, bool c, float[4] v) => (bool d, float[4] w) {
            d = Identity (c)
            row = Gather (x, i)
            w = Loop (i, "", v) <body = inner (int64 j, bool e, float[4] u) => (bool f, float[4] t) {
                f = Identity (e)
                other = Gather (x, j)
                product = Mul (row, other)
                t = Add (u, product)
            }>
        }>
    }"""
    check(text, *[{"x": noise(n, 4), "n": np.array(n)} for n in (1, 5, 3)])


def test_a_body_may_swap_its_values_and_the_result_is_the_callers_own():
    text = """
    g (int64 n, float[2] a, float[2] b) => (float[2] y, float[2] z) {
        y, z = Loop (n, "", a, b)
            <body = swap (int64 i, bool c, float[2] p, float[2] q) => (bool c, float[2] q, float[2] p) {}>
    }"""
    a, b = noise(2), noise(2, seed=1)
    for n, wanted in ((2, (a, b)), (3, (b, a))):
        for got, want in zip(sampan.load(source(text)).run({"n": n, "a": a, "b": b}).values(), wanted, strict=True):
            assert_same(got, want)
            assert not np.shares_memory(got, want)


def test_what_a_body_only_hands_on_is_not_copied():
    text = """
    g (int64 n, float[N] a, float[N] b) => (float[N] y, float[N] z) {
        y, z = Loop (n, "", a, b)
            <body = f (int64 i, bool c, float[N] p, float[N] q) => (bool d, float[N] r, float[N] s) {
                d = Identity (c)
                t = Identity (p)
                r = Identity (t)
                s = Add (t, q)
            }>
    }"""
    [loop] = check(text, {"n": np.array(3), "a": noise(5), "b": noise(5, seed=1)}).ops
    assert [op.type for op in loop.body.nodes] == ["Add"]


def test_an_endless_loop_stops_at_the_timeout():
    text = """
    g (float[2] x) => (float[2] y) {
        y = Loop ("", "", x) <body = b (int64 i, bool c, float[2] v) => (bool c, float[2] v) {}>
    }"""
    with pytest.raises(sampan.SampanError, match="timeout"):
        sampan.load(source(text)).run({"x": noise(2)}, timeout=0.01)


def test_stacked_outputs_count_against_the_memory_limit():
    text = """
    g (float[N] x) => (float[K, N] y) {
        y = Loop ("", "") <body = b (int64 i, bool c) => (bool c, float[N] v) { v = Neg (x) }>
    }"""
    with pytest.raises(sampan.SampanError, match="memory_limit"):
        sampan.load(source(text), memory_limit=1 << 20).run({"x": noise(10_000)})


def test_a_stacked_output_must_keep_its_shape():
    predictor = sampan.load(source(GROWING.replace("float[P] w, float sum)", "float[P] w, float[P] w)")))
    with pytest.raises(sampan.InputError, match="changes its shape"):
        predictor.run({"n": 2, "x": noise(3), "limit": 1e9})


def test_a_loops_limit_and_condition_must_have_their_types():
    for text in (GROWING.replace("int64 n", "float n"), GROWING.replace("bool {1}", 'string {"yes"}')):
        with pytest.raises(sampan.ModelError, match="the limit must be int64 and the conditions bool"):
            sampan.load(source(text))


def test_a_scan_follows_its_axes_and_directions():
    text = """
    g (float[2] s, float[2, T] a, float[T, 2] b, float[2] k) => (float[2] y, float[2, T] z) {
        y, z = Scan (s, a, b) <num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [0, 1],
                               scan_output_axes = [1], scan_output_directions = [1],
            body = f (float[2] v, float[2] p, float[2] q) => (float[2] w, float[2] r) {
                m = Mul (v, p)
                w = Add (m, q)
                r = Sub (w, k)
            }>
    }"""
    check(text, *[{"s": noise(2), "a": noise(2, t), "b": noise(t, 2), "k": noise(2, seed=1)} for t in (1, 4)])


def test_functions_nest_with_attributes_defaults_and_missing_inputs():
    text = """
    g (float[N] x) => (float[N] y, float[N] z) {
        t = local.Twice <slope = 0.5> (x)
        y = local.Leak (t)
        low = Constant <value = float {-0.1}> ()
        z = local.Leak <a = 0.9> (x, low)
    }
    FUNCTION Leak <a: float = 0.25> (x, low) => (y) {
        t = LeakyRelu <alpha: float = @a> (x)
        y = Clip (t, low)
    }
    FUNCTION Twice <slope> (x) => (y) {
        t = local.Leak <a: float = @slope> (x)
        y = local.Leak <a: float = @slope> (t)
    }"""
    x = noise(9)
    y, z = sampan.load(source(text)).run({"x": x}).values()
    assert_same(y, np.where(x < 0, x / 16, x))
    assert_same(z, np.maximum(np.where(x < 0, x * np.float32(0.9), x), np.float32(-0.1)))


def test_a_graph_within_a_function_sees_its_inputs_and_attributes():
    text = """
    g (bool c, float[N] x) => (float[N] y) { t = local.Maybe <a = 0.5> (c, x)  y = local.Maybe <a = 0.1> (c, t) }
    FUNCTION Maybe <a> (c, v) => (w) {
        w = If (c) <then_branch = p () => (float[N] r) { r = LeakyRelu <alpha: float = @a> (v) },
                    else_branch = q () => (float[N] r) { r = Neg (v) }>
    }"""
    check(text, *[{"c": np.array(c), "x": noise(7)} for c in (True, False)])


def test_fusions_reach_across_functions():
    text = """
    g (float[N] x) => (float[N] y) { t = local.Gate (x)  y = Mul (x, t) }
    FUNCTION Gate (x) => (y) { y = Sigmoid (x) }"""
    assert types(check(text, {"x": noise(7)})) == ["Swish"]


def test_a_function_that_calls_itself_is_refused():
    text = "g (float[N] x) => (float[N] y) { y = local.F (x) } FUNCTION F (x) => (y) { y = local.F (x) }"
    with pytest.raises(sampan.ModelError, match="nests graphs or functions"):
        sampan.load(source(text))


def test_unknown_operators_within_a_function_are_named():
    text = """g (float[N] x) => (float[N] y) { t = local.F (x)  y = Other (t) }
    FUNCTION F (x) => (y) { t = Novel (x)  y = Neg (t) }"""
    with pytest.raises(sampan.ModelError, match="unsupported operators: Novel, Other"):
        sampan.load(source(text))


def test_the_standards_function_does_not_hide_an_unknown_attribute_value():
    with pytest.raises(sampan.ModelError, match="Gelu with approximate 'fast'"):
        sampan.load(source('g (float[N] x) => (float[N] y) { y = Gelu <approximate = "fast"> (x) }'))


EDITS = """
g (seq(float[N]) s, float[M] x, int64 at) => (seq(float[N]) t, float[K] y, int64 n) {
    longer = SequenceInsert (s, x, at)
    t = SequenceErase (longer)
    y = ConcatFromSequence <axis = 0> (longer)
    n = SequenceLength (s)
}"""


def test_sequences_go_in_and_out_and_are_never_changed():
    given = [noise(2), noise(0), noise(3)]
    predictor = check(EDITS, *[{"s": given, "x": noise(4), "at": np.array(at)} for at in (0, -1, 2)])
    assert len(given) == 3
    assert predictor.inputs[0].describe() == "sequence(float32)"
    outputs = predictor.run({"s": [given[0], [1.0]], "x": noise(4), "at": 2})
    assert not np.shares_memory(outputs["t"][0], given[0])
    assert outputs["t"][1].dtype == np.float32


@pytest.mark.parametrize(
    ("given", "at", "message"),
    [(noise(2), 0, "takes a list"), ([np.arange(2)], 0, "must be float32"), ([], 1, "position 1 is out of range")],
)
def test_bad_sequences_are_refused(given, at, message):
    with pytest.raises(sampan.InputError, match=message):
        sampan.load(source(EDITS)).run({"s": given, "x": noise(4), "at": at})


@pytest.mark.parametrize("size", ["int64 {1}", "int64[3] {1, 1, 1}", "int64[2] {0, 3}"])
def test_only_a_single_size_of_one_lets_a_split_drop_its_axis(size):
    split = "s = SplitToSequence <axis = 1, keepdims = 0> (x, size)"
    check(
        f"g (float[2, 3] x) => (seq(float[]) s) {{ size = Constant <value = {size}> ()  {split} }}", {"x": noise(2, 3)}
    )


def test_a_sequence_is_no_tensor():
    with pytest.raises(sampan.ModelError, match=r"takes tensors, not a sequence\(float32\)"):
        sampan.load(source("g (seq(float[N]) s) => (float[N] y) { y = Neg (s) }"))


def test_an_optional_may_be_empty():
    text = """
    g (optional(float[N]) x) => (float[N] y) {
        there = OptionalHasElement (x)
        y = If (there) <then_branch = p () => (float[N] r) { v = OptionalGetElement (x)  r = Neg (v) },
                        else_branch = q () => (float[N] r) { r = Constant <value = float[1] {7}> () }>
    }"""
    predictor = sampan.load(source(text))
    assert [predictor.run({"x": x})["y"].tolist() for x in (None, [1, 2])] == [[7], [-1, -2]]
    with pytest.raises(sampan.InputError, match="is empty"):
        sampan.load(source("g (optional(float[N]) x) => (float[N] y) { y = OptionalGetElement (x) }")).run({"x": None})


def test_a_scan_of_opset_8_stops_each_entry_at_its_length():
    text = """g (int64[B] n, float[B, 2] s, float[B, T, 2] x) => (float[B, 2] last, float[B, T, 2] all) {
        last, all = Scan (n, s, x) <num_scan_inputs = 1, directions = [1], body = b (float[2] v, float[2] e)
            => (float[2] w, float[2] out) { w = Add (v, e) out = Neg (w) }>
    }"""
    check(text, {"n": np.int64([4, 1, 2]), "s": noise(3, 2), "x": noise(3, 4, 2)}, opset=8)
