"""What is proved to share a batch, and what is not. Every result is also checked against the item's own run."""

import numpy as np
import pytest

import sampan
from sampan.analysis import BatchProofs
from sampan.deploy.batching import Batcher
from sampan.deploy.steps.base import Sample
from sampan.ops.elementwise.maps import Elementwise
from support.batches import TEXT_INPUTS, grouping, runs_of, text
from support.models import graph, model, node, noise

LOWEST = np.finfo(np.float32).min
CONSTANTS = {
    "table": noise(11, 4),
    "holed": np.float32([[np.nan] * 4, *noise(10, 4)]),
    "zeroed": np.float32([[0] * 4, *noise(10, 4)]),
    "places": noise(16, 4),
    "w": noise(4, 4),
    "taps": noise(4, 4, 3),
    "gates": noise(1, 4, 4),
    "gain": noise(4),
    "start": noise(1, 1, 4),
    **{"zero": np.float32(0), "one": np.float32(1), "lowest": LOWEST, "never": np.float32(-np.inf)},
    **{"low": np.float32(-10_000), "mild": np.float32(-20)},
    **{"i0": np.int64(0), "i1": np.int64(1), "last": np.int64(-1)},
    **{"a0": [0], "a1": [1], "a2": [2], "a3": [3], "end": [1 << 40], "back": [-1], "rows": [-1, 4], "same": [1, 4]},
}


def parsed(*lines):
    """Each line is `result = Type operand ... key=value ...`."""
    nodes = []
    for line in "\n".join(lines).replace(";", "\n").splitlines():
        results, _, call = line.partition(" = ")
        kind, *words = call.split()
        attributes = {key: eval(value) for key, _, value in (word.partition("=") for word in words if "=" in word)}
        nodes.append(node(kind, " ".join(word for word in words if "=" not in word), results, **attributes))
    return nodes


STATES = "x = Gather table ids; m = Cast mask to=1; column = Unsqueeze m a2; shape = Shape x"
MASKED_SUM = "kept = Mul h column; y = ReduceSum kept a1"
# The mask as PyTorch's exporters spread it, for each item and key.
INDICES = """b = Gather shape i0; n = Gather shape i1; items = Range i0 b i1; keys = Range i0 n i1
    item = Unsqueeze items a1; key = Unsqueeze keys a0"""
BY_FLAT_INDEX = INDICES + "; first = Mul item n; at = Add first key; flat = Reshape m back; seen = Gather flat at"
BY_PAIRS = (
    INDICES
    + """; both = Max item key; size = Shape both; i = Expand item size; k = Expand key size
    i3 = Unsqueeze i a2; k3 = Unsqueeze k a2; at = Concat i3 k3 axis=-1; seen = GatherND m at"""
)


def attention(hidden, mask="m", states="x"):
    return f"""flags = Cast {mask} to=9; bias = Where flags zero {hidden}; row = Unsqueeze bias a1
        q = MatMul {states} w; t = Transpose {states} perm=[0,2,1]; s = MatMul q t; masked = Add s row
        p = Softmax masked; y = MatMul p {states}"""


PADDED = {
    "each token alone": "h = MatMul x w; y = LayerNormalization h gain",
    "a sum under the mask": "h = Tanh x;" + MASKED_SUM,
    "a mean under the mask": "kept = Mul x column; sum = ReduceSum kept a1; n = ReduceSum column a1; y = Div sum n",
    "a maximum under the mask": "flags = Cast column to=9; kept = Where flags x lowest; y = ReduceMax kept a1",
    "NaN that is selected away": "h = Gather holed ids; f = Cast column to=9; k = Where f h zero; y = ReduceSum k a1",
    "attention": attention("lowest"),
    "attention with infinity": attention("never"),
    "attention with a mask that outweighs every score": attention("low"),
    "a mask gathered by flat indices": BY_FLAT_INDEX + ";" + attention("lowest", "seen"),
    "a mask gathered by pairs": BY_PAIRS + ";" + attention("lowest", "seen"),
    "the first token": "y = Gather x i0 axis=1",
    "all but the first token": "y = Slice x a1 end a1",
    "positions from a table": "n = Slice shape a1 a2; p = Slice places a0 n; y = Add x p",
    "running sums": "y = CumSum x i1",
    "tokens as rows": "flat = Reshape x rows; h = Gemm flat w; y = Reshape h shape",
    "time first": "t = Transpose x perm=[1,0,2]; y = Reshape t rows",
    "a constant": "y = Neg gain",
}
JOINED = {
    "a mean that counts padding": "kept = Mul x column; mean = ReduceMean kept a1; y = ArgMax mean axis=2",
    "a sum over the padded length": "n = Gather shape i1; f = Cast n to=1; h = Div x f;" + MASKED_SUM,
    "a sum without the mask": "y = ReduceSum x a1",
    "a maximum of zeroed padding": "kept = Mul x column; y = ReduceMax kept a1",
    "padding that is NaN": "h = Gather holed ids;" + MASKED_SUM,
    "padding that becomes NaN": "z = Gather zeroed ids; n = ReduceL2 z a2; h = Div z n;" + MASKED_SUM,
    "padding that becomes infinite": "h = Div x column;" + MASKED_SUM,
    "a bias after the mask": "kept = Mul x column; h = Add kept gain; y = ReduceSum h a1",
    "a mask that scores can outweigh": attention("mild"),
    "attention to NaN": "h = Gather holed ids;" + attention("lowest", states="h"),
    "a mask on the queries": "t = Transpose x perm=[0,2,1]; s = MatMul x t; k = Mul s column; y = Softmax k",
    "the last token": "y = Gather x last axis=1",
    "the last token by a slice": "y = Slice x back end a1",
    "tokens in reverse": "y = Slice x back a0 a1 back",
    "a mask that is moved": "h = Slice x a1 end a1; c = Slice column a0 back a1; k = Mul h c; y = ReduceSum k a1",
    "running sums from the end": "y = CumSum x i1 reverse=1",
    "a convolution": "t = Transpose x perm=[0,2,1]; y = Conv t taps pads=[1,1]",
    "a recurrent layer": "t = Transpose x perm=[1,0,2]; _ y = RNN t gates gates hidden_size=4",
    "a token put in front": """b = Slice shape a0 a1; to = Concat b same axis=0; s = Expand start to
        y = Concat s x axis=1""",
    "the best tokens": "y _ = TopK x a2 axis=1",
}
ALONE = {
    "a mean over items": "mean = ReduceMean x a0; y = Sub x mean",
    "the number of items": "b = Gather shape i0; f = Cast b to=1; y = Mul x f",
    "the shape itself": "y = Identity shape",
    "the item's number": INDICES + "; y = Add ids item",
    "the first item": "y = Slice x a0 a1 a0",
    "the first item by its index": "first = Gather x i0; y = Add x first",
    "items in reverse": "r = Slice x back a0 a0 back; y = ReduceSum r a0",
    "running sums over items": "y = CumSum x i0",
    "items as time": "y = RNN x gates gates hidden_size=4",
    "scores between items": "flat = Reshape x rows; t = Transpose flat; s = MatMul flat t; y = MatMul s flat",
    "indices into all items": "flat = Reshape x rows; y = Gather flat mask",
    "the first item's mask": BY_FLAT_INDEX.replace("Mul item n", "Mul item i0") + "; y = Add ids at",
    "a shape that interleaves items": "n = Slice shape a1 a2; to = Concat n back axis=0; y = Reshape x to",
    "one scale for all": "y _ _ = DynamicQuantizeLinear x",
    "positions in the whole tensor": "t = Transpose x perm=[0,2,1]; _ y = MaxPool t kernel_shape=[2]",
    "a triangle of items": "y = Trilu m",
    "axes of size 1": "first = Gather x i0 axis=1; y = Squeeze first",
}


def text_model(lines):
    return model(parsed(STATES, lines), TEXT_INPUTS, CONSTANTS)


CASES = {"padded": PADDED, "joined": JOINED, "alone": ALONE}


@pytest.mark.parametrize(("want", "case"), [(want, case) for want, cases in CASES.items() for case in cases])
def test_texts_share_a_batch_only_by_proof(want, case):
    source = text_model(CASES[want][case])
    assert grouping(source) == want
    assert grouping(source, optimize=False) == want


@pytest.mark.parametrize(("hidden", "want"), [("lowest", "padded"), ("mild", "joined")])
def test_attention_as_one_operator(hidden, want):
    lines = f"""flags = Cast m to=9; bias = Where flags zero {hidden}; row = Unsqueeze bias a1; all = Unsqueeze row a1
        y = Attention x x x all q_num_heads=2 kv_num_heads=2"""
    assert grouping(model(parsed(STATES, lines), TEXT_INPUTS, CONSTANTS, opset=23)) == want


@pytest.mark.parametrize(("size", "want"), [("last", "padded"), ("i1", "joined"), ("i0", "alone")])
def test_a_branch_must_be_the_items_own(size, want):
    then, otherwise = (graph([node(kind, "x", "z")], {}, outputs="z") for kind in ("Relu", "Neg"))
    nodes = parsed(STATES, f"n = Gather shape {size}; odd = Mod n two; c = Equal odd i1")
    nodes.append(node("If", "c", then_branch=then, else_branch=otherwise))
    assert grouping(model(nodes, TEXT_INPUTS, CONSTANTS | {"two": np.int64(2)})) == want


def test_random_numbers_are_drawn_for_each_item():
    predictor = sampan.load(text_model("r = RandomUniformLike x; z = Mul r zero; y = Add x z"))
    assert runs_of(predictor, [text(3), text(3, 1)]) == 2


def test_a_proof_serves_all_sizes_that_take_its_path(monkeypatch):
    proofs, prove = [], BatchProofs._prove
    monkeypatch.setattr(BatchProofs, "_prove", lambda *arguments: (proofs.append(1), prove(*arguments))[1])
    samples = [text(length, seed) for length in range(5, 60) for seed in range(2)]
    assert runs_of(sampan.load(text_model(PADDED["attention"])), samples) < 20
    assert len(proofs) == 2  # for the longest texts of a batch, and for those that are padded


def test_a_proof_ends_where_sizes_take_another_path():
    """The slice keeps a batch of two items whole."""
    predictor = sampan.load(text_model("r = Slice x a0 a2 a0; y = Neg r"))
    assert runs_of(predictor, [text(3), text(3, 1)]) == 1
    assert runs_of(predictor, [text(3, seed) for seed in range(3)]) == 3


def test_items_of_several_rows_keep_their_own():
    source = model(parsed("t = Transpose x perm=[1,0]; y = MatMul x t"), {"x": ("float32", [None, 3])})
    assert runs_of(sampan.load(source), [Sample(None, {"x": noise(rows, 3)}) for rows in (2, 1, 4)]) == 1


@pytest.mark.parametrize(("batch_dims", "runs"), [(0, 3), (1, 1)])
def test_tuples_of_indices_whose_length_is_open(batch_dims, runs):
    inputs = {"x": ("float32", [None] * 3), "at": ("int64", [None] * 2)}
    predictor = sampan.load(model([node("GatherND", "x at", batch_dims=batch_dims)], inputs))
    samples = [Sample(None, {"x": noise(1, 3, 3, seed=i), "at": np.array([[0, i]])}) for i in range(3)]
    assert runs_of(predictor, samples) == runs


def test_a_fault_in_a_proof_loses_no_item(monkeypatch):
    monkeypatch.setattr(Elementwise, "axis_flow", None)
    predictor = sampan.load(model([node("Neg", "x")], {"x": ("float32", [None])}))
    samples = [Sample(None, {"x": np.float32([i])}) for i in (1, 2)]
    assert [outputs["y"].tolist() for outputs in Batcher(predictor).run(samples)] == [[-1], [-2]]
    with pytest.raises(AssertionError, match="fault in sampan.*to prove"):
        runs_of(predictor, samples)
