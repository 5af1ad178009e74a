"""Each operator on a whole batch, against a plain definition for one sequence."""

from itertools import groupby, product

import numpy as np
import pytest

import sampan
from sampan import pack_sequences, unpack_sequences
from support.models import assert_same, noise
from support.programs import load_program, op

BATCHES = [[3, 1, 4], [2, 0, 5, 0], [0, 0], [1], [6, 2, 9, 1, 7, 0, 20] * 10]
WIDTHS = [1, 7, 16, 37]


def batch(lengths, *row):
    return [noise(length, *row, seed=seed) for seed, length in enumerate(lengths)]


def run(predictor, **sequences):
    packed = {name: pack_sequences(parts) for name, parts in sequences.items()}
    return predictor.run(*[{name: pair[side] for name, pair in packed.items()} for side in (0, 1)])


def assert_sequences(outputs, wanted, name="y"):
    rows, lod = pack_sequences(wanted)
    assert outputs.lods[name] == lod
    assert_same(outputs[name], rows)


def check_each(operations, function, *row, weights=None):
    predictor = load_program(operations, {"x": noise(0, *row)}, weights)
    for parts in (batch(lengths, *row) for lengths in BATCHES):
        assert_sequences(run(predictor, x=parts), [function(part) for part in parts])


SUMMARIES = {
    "SUM": lambda x: x.sum(0),
    "AVERAGE": lambda x: x.mean(0),
    "SQRT": lambda x: x.sum(0) / len(x) ** 0.5,
    "MAX": lambda x: x.max(0),
    "FIRST": lambda x: x[0],
    "LAST": lambda x: x[-1],
}


@pytest.mark.parametrize("kind", SUMMARIES)
def test_pool(isa, kind):
    predictor = load_program([op("sequence_pool", "X=x", pooltype=kind, pad_value=0.5)], {"x": noise(0, 0, 0)})
    for lengths, width in product(BATCHES, WIDTHS):
        parts = batch(lengths, 1, width)
        outputs = run(predictor, x=parts)
        assert_same(
            outputs["y"], np.float32([SUMMARIES[kind](x) if len(x) else np.full((1, width), 0.5) for x in parts])
        )
        assert not outputs.lods


def test_each_pool_removes_one_level():
    operations = [op("sequence_pool", f"X={a}", f"Out={b}", pooltype="SUM") for a, b in ("xp", "pq", "qy")]
    words = batch([2, 1, 0, 3], 4)
    outputs = run(load_program(operations, {"x": words[0]}, outputs="p q y"), x=[[words[:2], []], [words[2:]]])
    assert outputs.lods == {"p": [[0, 2, 3], [0, 2, 2, 4]], "q": [[0, 2, 3]]}
    assert_same(outputs["y"], np.array([np.concatenate(words[:2]).sum(0), words[3].sum(0)]))


def test_softmax(isa):
    check_each([op("sequence_softmax", "X=x")], lambda x: np.exp(x) / np.exp(x).sum(), 1)


def test_reverse(isa):
    check_each([op("sequence_reverse", "X=x", "Y=y")], lambda x: x[::-1], 2, 3)


def test_reshape():
    check_each([op("sequence_reshape", "X=x", new_dim=2)], lambda x: x.reshape(-1, 2), 6)


@pytest.mark.parametrize(("start", "taps"), [(-1, 3), (-4, 2), (1, 3)])
@pytest.mark.parametrize("trainable", [False, True])
def test_convolution(isa, start, taps, trainable):
    before, after = max(0, -start), max(0, start + taps - 1)
    weights = {"w": noise(5 * taps, 3), "p": noise(before + after, 5)}

    def convolve(x):
        padded = np.concatenate([weights["p"][:before] * trainable, x, weights["p"][before:] * trainable])
        return np.hstack([padded[before + start + tap :][: len(x)] for tap in range(taps)]) @ weights["w"]

    attributes = {"contextStart": start, "contextLength": taps, "paddingTrainable": trainable}
    check_each([op("sequence_conv", "X=x Filter=w PaddingData=p", **attributes)], convolve, 5, weights=weights)


def test_concat(isa):
    predictor = load_program([op("sequence_concat", "X=a,b,a")], {"a": noise(0, 3), "b": noise(0, 3)})
    for lengths in BATCHES:
        a, b = batch(lengths, 3), batch(lengths[::-1], 3)
        assert_sequences(run(predictor, a=a, b=b), [np.concatenate(parts) for parts in zip(a, b, a, strict=True)])


def test_expand(isa):
    operations = [op("sequence_expand", "X=x Y=r"), op("sequence_expand_as", "X=d Y=r", "Out=spread")]
    operations.append(op("sequence_expand", "X=d Y=r", "Out=dense"))
    predictor = load_program(operations, dict.fromkeys("xdr", noise(0, 3)), outputs="y spread dense")
    for counts in BATCHES:
        parts, rows = batch(counts[::-1], 3), noise(len(counts), 3)
        (x, lod), (r, repeats) = pack_sequences(parts), pack_sequences(batch(counts, 0))
        outputs = predictor.run({"x": x, "d": rows, "r": r}, {"x": lod, "r": repeats})
        wanted = [part for part, count in zip(parts, counts, strict=True) for _ in range(count)]
        assert_same(outputs["y"], np.concatenate([x[:0], *wanted]))
        assert outputs.lods == {"y": [[0, *np.cumsum([len(part) for part in wanted])]], "spread": repeats}
        assert_same(outputs["spread"], rows.repeat(counts, 0))
        assert_same(outputs["dense"], rows.repeat(counts, 0))


@pytest.mark.parametrize("lengths_from", ["n", "copied"])
def test_pad_and_unpad(isa, lengths_from):
    operations = [
        op("sequence_pad", "X=x PadValue=fill", "Out=padded Length=n"),
        op("cast", "X=n", "Out=copied", out_dtype=2),
        op("sequence_unpad", f"X=padded Length={lengths_from}"),
    ]
    predictor = load_program(operations, {"x": noise(0, 3)}, {"fill": noise(3)}, "y padded n")
    for lengths in BATCHES:
        outputs = run(predictor, x=(parts := batch(lengths, 3)))
        assert_sequences(outputs, parts)
        assert outputs["n"].tolist() == lengths
        wanted = [np.vstack([x, np.tile(noise(3), (max(lengths) - len(x), 1))]) for x in parts]
        assert_same(outputs["padded"], np.array(wanted))


def viterbi(emissions, transitions):
    """Keeps the whole best path to each tag."""
    if not len(emissions):
        return np.zeros((0, 1), np.int64)
    scores, paths = transitions[0] + emissions[0], [[tag] for tag in range(emissions.shape[1])]
    for emission in emissions[1:]:
        moves = scores[:, None] + transitions[2:]
        scores, paths = moves.max(0) + emission, [[*paths[best], tag] for tag, best in enumerate(moves.argmax(0))]
    return np.array(paths[(scores + transitions[1]).argmax()])[:, None]


@pytest.mark.parametrize("tags", [1, 5, 16, 33, 70])
def test_crf(isa, tags):
    weights = {"w": (noise(tags + 2, tags) * 3).round()}  # whole numbers make ties
    operations = [op("round", "X=x", "Out=e"), op("crf_decoding", "Emission=e Transition=w", "ViterbiPath=y")]
    check_each(operations, lambda x: viterbi(x.round(), weights["w"]), tags, weights=weights)


def test_ctc_align(isa):
    predictor = load_program([op("ctc_align", "Input=x", "Output=y", blank=1)], {"x": np.int32([[0]])})
    for lengths in BATCHES:
        parts = [(abs(x) * 3).astype(np.int32) for x in batch(lengths, 1)]
        wanted = [np.int32([token for token, _ in groupby(x.ravel()) if token != 1])[:, None] for x in parts]
        outputs = run(predictor, x=parts)
        assert outputs.lods["y"] == pack_sequences(wanted)[1]
        assert outputs["y"].tolist() == (np.concatenate(wanted).tolist() or [[-1]])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@pytest.mark.parametrize(("width", "clip", "reverse"), [(3, 0.0, False), (19, 0.3, True), (32, 0.0, True)])
def test_lstm(isa, width, clip, reverse):
    weights = {"w": noise(width, 4 * width) / 3, "b": noise(1, 7 * width)}
    bias, peepholes = weights["b"][0, : 4 * width], weights["b"][0, 4 * width :].reshape(3, width)

    def lstm(x):
        hidden = cell = np.zeros(width, np.float32)
        result = x[:, :width].copy()
        for step in range(len(x))[:: -1 if reverse else 1]:
            fresh, into, forget, out_of = (x[step] + bias + hidden @ weights["w"]).reshape(4, width)
            cell = np.tanh(fresh) * sigmoid(into + peepholes[0] * cell) + cell * sigmoid(forget + peepholes[1] * cell)
            cell = cell.clip(-clip, clip) if clip else cell
            result[step] = hidden = sigmoid(out_of + peepholes[2] * cell) * np.tanh(cell)
        return result

    operation = op("lstm", "Input=x Weight=w Bias=b", "Hidden=y", is_reverse=reverse, cell_clip=clip)
    check_each([operation], lstm, 4 * width, weights=weights)


@pytest.mark.parametrize(
    ("second", "outputs", "joined"),
    [
        ({"is_reverse": True}, "y", True),
        ({"activation": "relu"}, "y", True),
        ({"origin_mode": True}, "y", False),
        ({"is_reverse": True}, "y b", False),
    ],
)
def test_two_layers_over_one_input_are_joined_where_they_can_be(isa, second, outputs, joined):
    shapes = {"x": (4, 15), "h": (5, 15), "b": (1, 15)}
    weights = {f"{name}{side}": noise(*shape, seed=ord(side)) for side in "ab" for name, shape in shapes.items()}
    operations = [
        op("fusion_gru", f"X=x WeightX=x{side} WeightH=h{side} Bias=b{side}", f"Hidden={side}", **attributes)
        for side, attributes in (("a", {}), ("b", second))
    ]
    operations.append(op("concat", "X=a,b", axis=1))
    plain, fast = (load_program(operations, {"x": noise(0, 4)}, weights, outputs, optimize=on) for on in (False, True))
    assert ([op.type for op in fast.ops] == ["Linear", "GRU"]) == joined
    for parts in (batch(lengths, 4) for lengths in BATCHES):
        wanted = run(plain, x=parts)
        assert_sequences(run(fast, x=parts), unpack_sequences(wanted["y"], wanted.lods["y"]))


WEIGHTS = {"one": noise(1), "gru": noise(2, 6), "lstm": noise(1, 4), "crf": noise(8, 6), "filter": noise(18, 2)}
FEEDS = {
    "x": noise(5, 6),
    "s": noise(5, 1),
    "q": noise(5, 4),
    "i": np.ones((5, 1), np.int64),
    "n": np.int64([2, 9, 0, 0, 0]),
}
NEED_A_LOD = [
    op("sequence_pool", "X=x"),
    op("sequence_softmax", "X=s"),
    op("sequence_conv", "X=x Filter=filter", contextLength=3),
    op("sequence_expand", "X=s Y=x"),
    op("sequence_concat", "X=x,x"),
    op("sequence_reverse", "X=x"),
    op("sequence_reshape", "X=x", new_dim=3),
    op("sequence_pad", "X=x PadValue=one"),
    op("lod_reset", "X=s Y=x"),
    op("gru", "Input=x Weight=gru", "Hidden=y"),
    op("lstm", "Input=q Weight=lstm Bias=lstm", "Hidden=y", use_peepholes=False),
    op("crf_decoding", "Emission=x Transition=crf", "ViterbiPath=y"),
    op("ctc_align", "Input=i", "Output=y"),
]


@pytest.mark.parametrize("operation", NEED_A_LOD, ids=lambda operation: operation.type)
def test_a_missing_lod_is_named_and_another_lod_needs_no_trace(operation):
    predictor = load_program([operation], FEEDS, WEIGHTS)
    with pytest.raises(sampan.InputError, match="has no LoD: give the model's input one"):
        predictor.run(FEEDS)
    traces = []
    for offsets in ([0, 2, 5], [0, 1, 1, 3, 5], [0, 4, 7, 9]):
        feeds = {name: np.resize(array, (offsets[-1], *array.shape[1:])) for name, array in FEEDS.items()}
        predictor.run(feeds, dict.fromkeys(feeds, (offsets,)))
        traces.append(predictor.stats()["plans"]["traces"])
    assert len(set(traces)) == 1


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (op("sequence_softmax", "X=x"), "each row must hold one value"),
        (op("sequence_expand_as", "X=s Y=x"), "2 repeat counts for 5 rows"),
        (op("sequence_expand", "X=x Y=s"), "3 repeat counts for 2 sequences"),
        (op("sequence_expand", "X=x Y=x", ref_level=1), "has no level 1"),
        (op("sequence_concat", "X=x,s"), r"equally many sequences, not \[2, 3\]"),
        (op("sequence_reshape", "X=x", new_dim=5), "whole rows of 5"),
        (op("sequence_pad", "X=x PadValue=one", padded_length=2), "3 rows cannot be padded to 2"),
        (op("sequence_pad", "X=x PadValue=gru"), "pads with one value or with a row"),
        (op("sequence_unpad", "X=x Length=n"), "must be from 0 to 6, the number of steps, but is 9"),
        (op("sequence_unpad", "X=crf Length=n"), "5 lengths do not suit"),
        (op("ctc_align", "Input=i InputLength=n", "Output=y"), "must be from 0 to 1, the number of steps, but is 2"),
        (op("crf_decoding", "Emission=x Transition=gru", "ViterbiPath=y"), r"6 tags need transitions of \[8, 6\]"),
        (op("lod_reset", "X=x", target_lod=(0, 4)), "offsets that end at 4 cannot cut"),
        (op("lookup_table", "W=lstm Ids=i"), "index 1 is out of range"),
        (op("gru", "Input=x Weight=gru H0=q", "Hidden=y"), "the first hidden state must have the shape"),
    ],
)
def test_bad_operands(operation, message):
    with pytest.raises(sampan.InputError, match=message):
        load_program([operation], FEEDS, WEIGHTS).run(FEEDS, {"x": [[0, 2, 5]], "s": [[0, 1, 2, 5]]})
