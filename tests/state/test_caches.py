"""Caches that grow in place give what ONNX Runtime gives when the cache is passed in and out."""

import signal

import numpy as np
import pytest

import sampan
from sampan.runtime.segment import SegmentRunner
from sampan.state import slabs
from support.models import assert_same, graph, model, node, noise, oracle

F, MICROSOFT = np.float32, {"domain": "com.microsoft"}
PAIRS = {"nk": "pk", "nv": "pv"}
HEADS, DEPTH = 2, 16


def ints(*values):
    return np.array(values, np.int64)


def repeated(name):
    """As transformers writes `repeat_kv`, for three heads of the query to each."""
    return [
        node("Shape", name, f"{name}_batch", end=1),
        node("Shape", name, f"{name}_rest", start=2),
        node("Unsqueeze", f"{name} two", f"{name}_5"),
        node("Concat", f"{name}_batch groups {name}_rest", f"{name}_wide", axis=0),
        node("Expand", f"{name}_5 {name}_wide", f"{name}_spread"),
        node("Concat", f"{name}_batch six {name}_rest", f"{name}_shape", axis=0),
        node("Reshape", f"{name}_spread {name}_shape", f"{name}_all"),
    ]


def plain_export():
    """As PyTorch writes its attention: the root of the scale goes to both sides, and follows from the depth."""
    nodes = [node("Reshape", f"{n} split", f"{n}_4") for n in "qkv"]
    nodes += [node("Transpose", f"{n}_4", f"{n}_heads", perm=[0, 2, 1, 3]) for n in "qkv"]
    nodes += [node("Concat", f"p{n} {n}_heads", f"n{n}", axis=-2) for n in "kv"] + repeated("nk") + repeated("nv")
    nodes += [node("Shape", "q_heads", "shape"), node("Slice", "shape last end", "depth")]
    nodes += [node("Cast", "depth", "real", to=1), node("Sqrt", "real", "root"), node("Div", "one root", "scale")]
    nodes += [node("Sqrt", "scale", "half"), node("Transpose", "nk_all", "kt", perm=[0, 1, 3, 2])]
    nodes += [node("Mul", "q_heads half", "qs"), node("Mul", "kt half", "ks"), node("MatMul", "qs ks", "scores")]
    nodes += [node("Softmax", "scores", "weights"), node("MatMul", "weights nv_all")]
    constants = {"split": ints(0, 0, -1, DEPTH), "two": ints(2), "groups": ints(HEADS, 3), "six": ints(6)}
    return nodes, constants | {"last": ints(-1), "end": ints(2**63 - 1), "one": F([1])}


def grouped_query(more="", **options):
    options |= {"num_heads": 6, "kv_num_heads": HEADS, "do_rotary": 1, **MICROSOFT}
    tables = {"cos": noise(99, DEPTH // 2), "sin": noise(99, DEPTH // 2, seed=1)}
    return [node("GroupQueryAttention", "q k v pk pv lengths total cos sin" + more, "y nk nv", **options)], tables


def window_and_sinks():
    nodes, tables = grouped_query(" _ _ sinks", local_window_size=6)
    return nodes, tables | {"sinks": noise(6)}


def multi_head():
    options = {"num_heads": HEADS, "unidirectional": 1, **MICROSOFT}
    return [node("MultiHeadAttention", "v k v _ _ _ pk pv", "y nk nv", **options)], {}


def standard():
    return [node("Attention", "q k v _ pk pv", "y nk nv", q_num_heads=6, kv_num_heads=HEADS, is_causal=1)], {}


LAYERS = [plain_export, grouped_query, window_and_sinks, multi_head, standard]


def layer(kind, depth=DEPTH):
    nodes, constants = kind()
    inputs = {name: (F, ["batch", "tokens", None]) for name in "qkv"}
    inputs |= {"lengths": (np.int32, ["batch"]), "total": (np.int32, [])}
    inputs |= {name: (F, ["batch", HEADS, "past", depth]) for name in ("pk", "pv")}
    return model(nodes, inputs, constants, "y nk nv", opset=23)


def step(tokens, past, batch=1, seed=0):
    sizes = {"q": 6, "k": HEADS, "v": HEADS}
    feeds = {n: noise(batch, tokens, heads * DEPTH, seed=99 * seed + past + ord(n)) for n, heads in sizes.items()}
    return feeds | {"lengths": np.full(batch, past + tokens - 1, np.int32), "total": np.array(past + tokens, np.int32)}


def steps(*counts, batch=1):
    return [step(tokens, sum(counts[:i]), batch) for i, tokens in enumerate(counts)]


def follow(stream, source, runs, state=None):
    """Checks each run against ONNX Runtime's, and returns the state."""
    reference, empty = oracle(source), np.zeros((len(runs[0]["q"]), HEADS, 0, DEPTH), F)
    state = state or {"pk": empty, "pv": empty}
    for feeds in runs:
        want, state["pk"], state["pv"] = reference(feeds | state)
        assert_same(stream.run(feeds)["y"], want)
        for name, cache in stream.state.items():
            assert_same(cache, state[name])
    return state


def grew_in_place(stream, feeds, name="pk"):
    before = stream.state[name]
    stream.run(feeds)
    return np.shares_memory(before, stream.state[name])


@pytest.fixture
def little_room(monkeypatch):
    monkeypatch.setattr(slabs, "LEAST_SPARE", 2)
    monkeypatch.setattr(slabs, "MOST_HUGE_BYTES", 8000)


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("options", [{}, {"optimize": False}, {"optimize": False, "plans": True}])
@pytest.mark.parametrize(("batch", "depth"), [(1, DEPTH), (3, DEPTH), (1, "depth")])
def test_decoding(kind, options, batch, depth, little_room):
    source = layer(kind, depth if kind is grouped_query else DEPTH)
    stream = sampan.load(source, threads=2, **options).stream(PAIRS)
    follow(stream, source, steps(5, 1, 1, 7 if batch == 1 else 1, *[1] * 14, batch=batch))


@pytest.mark.cpu
@pytest.mark.parametrize("kind", LAYERS)
def test_a_token_takes_no_copy_of_the_past_and_no_trace(kind):
    predictor, runs = sampan.load(layer(kind)), steps(20, *[1] * 40)
    stream = predictor.stream(PAIRS)
    stream.run(runs[0]), stream.run(runs[1])
    traces = predictor.stats()["plans"]["traces"]
    assert all(grew_in_place(stream, feeds) for feeds in runs[2:])
    other = predictor.clone().stream(PAIRS)
    other.run(runs[0]), other.run(runs[1])
    assert predictor.stats()["plans"]["traces"] == traces and other._predictor.stats()["plans"]["traces"] == 0


@pytest.mark.cpu
@pytest.mark.parametrize("kind", LAYERS)
def test_no_step_but_attention_reads_the_past(kind):
    """A repeated, scaled or transposed copy of the cache would lie in the arena, and not show in the state."""
    predictor, runs = sampan.load(layer(kind)), steps(90, 1, 1)
    stream = predictor.stream(PAIRS)
    stream.run(runs[0]), stream.run(runs[1])
    predictor.try_shrink_memory()
    stream.run(runs[2])
    assert 0 < predictor.stats()["arena_bytes"] < stream.state["pk"].nbytes / 2


@pytest.mark.cpu
def test_more_room_takes_no_trace(little_room):
    predictor, runs = sampan.load(layer(standard)), steps(2, *[1] * 30)
    stream = predictor.stream(PAIRS)
    stream.run(runs[0])
    moves = [not grew_in_place(stream, feeds) for feeds in runs[1:]]
    assert 2 <= sum(moves) <= 6 and predictor.stats()["plans"]["traces"] == 2


@pytest.mark.parametrize("kind", LAYERS)
def test_clones_and_arrays_that_were_handed_out_stay_apart(kind):
    source = layer(kind)
    stream = sampan.load(source).stream(PAIRS)
    state = follow(stream, source, steps(4, 1))
    clone, seen = stream.clone(), stream.state
    kept = {name: cache.copy() for name, cache in seen.items()}
    ours, theirs = dict(state), dict(state)
    for past in range(5, 8):
        follow(stream, source, [step(1, past, seed=1)], ours)
        follow(clone, source, [step(1, past, seed=2)], theirs)
    stream.run(step(1, 2) | {name: cache[:, :, :2] for name, cache in seen.items()})
    assert stream.state["pk"].shape[2] == 3
    stream.reset()
    follow(stream, source, [step(6, 0, seed=3)])
    assert all((seen[name] == kept[name]).all() for name in seen)


@pytest.mark.parametrize("fault", ["index", "timeout", "interrupt"])
def test_a_run_that_fails_after_it_has_appended(fault, monkeypatch):
    nodes = [node("Concat", "past x", "present", axis=0), node("Gather", "present pick")]
    source = model(
        nodes, {"x": (F, [None, 3]), "pick": (np.int64, [None]), "past": (F, [None, 3])}, outputs="y present"
    )
    stream, run = sampan.load(source).stream({"present": "past"}), SegmentRunner.run
    stream.run({"x": noise(2, 3), "pick": [0]})

    def interrupted(*arguments):
        run(*arguments)
        signal.raise_signal(signal.SIGINT)

    with (
        monkeypatch.context() as patch,
        pytest.raises(KeyboardInterrupt if fault == "interrupt" else sampan.SampanError),
    ):
        if fault == "interrupt":
            patch.setattr(SegmentRunner, "run", interrupted)
        stream.run({"x": noise(4, 3), "pick": [9 * (fault == "index")]}, timeout=0 if fault == "timeout" else None)
    assert_same(stream.state["past"], noise(2, 3))
    assert_same(stream.run({"x": noise(1, 3), "pick": [-1]})["y"], noise(1, 3))


def test_tokens_that_overwrite_the_cache():
    """The second sequence is padded on the right, so its next token lands inside the past."""
    source, runs = layer(grouped_query), steps(5, 1, 1, 1, 1, batch=2)
    for feeds in runs:
        feeds["lengths"][1] -= 2
    stream, reference = sampan.load(source).stream(PAIRS), sampan.load(source)
    state = dict.fromkeys(PAIRS.values(), np.zeros((2, HEADS, 0, DEPTH), F))
    for feeds in runs:
        seen = stream.state
        want, *caches = reference.run(feeds | state).values()
        assert_same(stream.run(feeds)["y"], want)
        assert all((cache == state[name]).all() for name, cache in seen.items())
        state = dict(zip(state, caches, strict=True))


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("dtype", [np.int64, np.uint8, np.float16, np.str_])
def test_any_axis_and_type(axis, dtype, little_room):
    pieces = [np.moveaxis((noise(n, 2, 3) * 50 + 50).astype(dtype), 0, axis) for n in (2, 0, 1, 9, 1)]
    declared = dtype, [size or None for size in pieces[1].shape]
    source = model([node("Concat", "past x x", axis=axis)], {"x": declared, "past": declared})
    stream = sampan.load(source).stream({"y": "past"})
    for piece in pieces:
        stream.run({"x": piece})
    assert (stream.state["past"] == np.concatenate([piece for piece in pieces for _ in "xx"], axis)).all()


@pytest.mark.cpu
def test_caches_that_grow_by_different_amounts():
    nodes = [node("Concat", "a x", "na", axis=0), node("Concat", "b x x", "nb", axis=0)]
    stream = sampan.load(model(nodes, dict.fromkeys("xab", (F, [None, 3])), outputs="na nb")).stream(
        {"na": "a", "nb": "b"}
    )
    stream.run({"x": noise(2, 3)}), stream.run({"x": noise(2, 3)})
    assert grew_in_place(stream, {"x": noise(2, 3)}, "b")
    assert [len(cache) for cache in stream.state.values()] == [6, 12]


@pytest.mark.cpu
def test_a_float16_cache_is_kept_wide():
    nodes = [node("Sin", "x", "new"), node("Concat", "past new", "present", axis=0), node("ReduceSum", "present")]
    nodes += [node("Shape", "past", "before")]
    inputs = dict.fromkeys(["x", "past"], (np.float16, [None, 3]))
    stream = sampan.load(model(nodes, inputs, outputs="y present before")).stream({"present": "past"})
    x = noise(2, 3).astype(np.float16)
    for count in range(1, 4):
        outputs, want = stream.run({"x": x}), np.tile(np.sin(x.astype(F)).astype(np.float16), (count, 1))
        assert_same(stream.state["past"], want, 1e-3)
        assert_same(outputs["y"], want.astype(F).sum(keepdims=True).astype(np.float16), 1e-3)
        assert outputs["before"].tolist() == [2 * count - 2, 3]
    assert [inputs.group.dtype for inputs in stream._state.in_place.slabs] == [F]


def test_a_cache_that_other_stages_and_outputs_read():
    nodes = [node("Concat", "past x", "present", axis=0), node("NonZero", "present", "places")]
    nodes += [node("Identity", "present", "all"), node("Neg", "past", "old")]
    source = model(nodes, dict.fromkeys(["x", "past"], (F, [None, 3])), outputs="present places all old")
    stream, reference, past = sampan.load(source).stream({"present": "past"}), oracle(source), noise(0, 3)
    for count in (2, 1, 3):
        past, *wanted = reference({"x": noise(count, 3), "past": past})
        outputs = stream.run({"x": noise(count, 3)})
        for got, want in zip(outputs.values(), wanted, strict=True):
            assert_same(got, want)
        outputs["all"][:] = 0


def merged_decoder():
    """Its first step starts the cache and computes the memory. Later ones append, and hand the memory on."""
    first = graph([node("Neg", "x", "a"), node("Exp", "x", "b"), node("ReduceSum", "a", "c")], {}, outputs="a b c")
    later = [node("Concat", "past x", "d", axis=0), node("Identity", "memory", "e"), node("ReduceSum", "d", "f")]
    branch = node("If", "flag", "present kept y", then_branch=graph(later, {}, outputs="d e f"), else_branch=first)
    inputs = {"flag": (np.bool_, [1]), "x": (F, [None, 3]), "past": (F, [None, 3]), "memory": (F, [None, 3])}
    return model([branch], inputs, outputs="y present kept")


@pytest.mark.cpu
def test_a_merged_decoder_appends_and_hands_on_without_copies():
    stream, x = sampan.load(merged_decoder()).stream({"present": "past", "kept": "memory"}), noise(1, 3)
    for _ in range(2):
        stream.run({"flag": [False], "x": noise(4, 3)}), stream.run({"flag": [True], "x": x})
        assert grew_in_place(stream, {"flag": [True], "x": x}, "past")
        assert grew_in_place(stream, {"flag": [True], "x": x}, "memory")
        assert_same(stream.state["past"], np.concatenate([-noise(4, 3), x, x, x]))
        assert_same(stream.state["memory"], np.exp(noise(4, 3)))
    fed = noise(2, 3)
    stream.run({"flag": [True], "x": x, "memory": fed})
    fed[:] = 0
    assert_same(stream.state["memory"], noise(2, 3))


@pytest.mark.cpu
def test_a_growing_state_meets_the_memory_limit():
    source = model([node("Concat", "past x", axis=0)], dict.fromkeys(["x", "past"], (F, [None, 256])))
    stream = sampan.load(source, memory_limit=100_000).stream({"y": "past"})
    with pytest.raises(sampan.SampanError, match="memory_limit"):
        for _ in range(20):
            stream.run({"x": noise(10, 256)})
    assert len(stream.state["past"]) == 90


@pytest.mark.parametrize("budget", [0, 30_000])
def test_one_plan_follows_streams_of_different_lengths(budget):
    """Tensors in the arena, a table and an output all follow the length. The longer stream outgrows the budget."""
    nodes = [
        node("Concat", "past x", "present", axis=0),
        node("Shape", "present", "shape"),
        node("Exp", "present", "e"),
    ]
    nodes += [node("Softmax", "e", "weights", axis=0), node("Mul", "e weights", "all"), node("Neg", "shape", "sizes")]
    source = model(nodes, dict.fromkeys(["x", "past"], (F, [None, 32])), outputs="present all sizes")
    predictor, reference = sampan.load(source, l3_size=budget), oracle(source)
    streams, pasts = [predictor.stream({"present": "past"}) for _ in "ab"], [noise(0, 32)] * 2
    for turn in range(40):
        for which, x in enumerate([noise(2, 32, seed=turn), noise(2 + turn % 7, 32, seed=turn)]):
            pasts[which], *wanted = reference({"x": x, "past": pasts[which]})
            for got, want in zip(streams[which].run({"x": x}).values(), wanted, strict=True):
                assert_same(got, want)
