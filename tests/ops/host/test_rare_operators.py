"""What the standard's own cases leave out of narrow types, old opsets, and the operators on NumPy."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import sampan
from support.models import assert_same, check, graph, kernels, model, node, noise, oracle


def run(nodes, feeds, constants=None, seed=None, **options):
    return list(sampan.load(model(nodes, feeds, constants, **options), seed=seed).run(feeds).values())


@pytest.mark.parametrize("code", range(TensorProto.BFLOAT16, TensorProto.FLOAT6E3M2 + 1))
@pytest.mark.parametrize("raw", [False, True])
def test_narrow_constants_are_read_as_onnx_writes_them(code, raw):
    array = np.array([1, 0.5, 1, 0.25, -1, 2, 1]).clip(0 if code in (21, 24, 25) else -1, 1)
    array = array.astype(helper.tensor_dtype_to_np_dtype(code))
    tensor = numpy_helper.from_array(array) if raw else helper.make_tensor("", code, [7], array)
    [got] = run([node("Constant", "", value=tensor)], {})
    assert got.dtype == array.dtype
    assert_same(got.astype(np.float32), array.astype(np.float32), 0, 0)


def test_narrow_inputs_must_fit():
    predictor = sampan.load(model([node("Cast", "x", to=TensorProto.FLOAT)], {"x": (ml_dtypes.int4, [None])}))
    assert predictor.run({"x": np.array([-8, 7])})["y"].tolist() == [-8, 7]
    with pytest.raises(sampan.InputError, match="holds 8"):
        predictor.run({"x": np.array([8])})
    with pytest.raises(sampan.InputError, match="must be int4, but is bfloat16"):
        predictor.run({"x": np.ones(1, ml_dtypes.bfloat16)})


@pytest.mark.parametrize(
    ("attributes", "want"),
    [
        ({}, [2, 2, 4, 2.0**-127, 2.0**127]),
        ({"round_mode": "down"}, [1, 1, 4, 2.0**-127, 2.0**127]),
        ({"round_mode": "nearest", "saturate": 0}, [1, 2, 4, np.nan, np.nan]),
    ],
)
def test_casts_to_powers_of_two(attributes, want):
    x = np.array([1.25, 1.5, 4, 0, np.inf], np.float32)
    [got] = run([node("Cast", "x", to=TensorProto.FLOAT8E8M0, **attributes)], {"x": x}, opset=24)
    np.testing.assert_array_equal(got.astype(np.float64), want)


@pytest.mark.parametrize(("opset", "want"), [(23, np.nan), (24, 240)])
def test_infinity_saturates_in_unsigned_zero_types_only_from_opset_24(opset, want):
    [got] = run([node("Cast", "x", to=TensorProto.FLOAT8E4M3FNUZ)], {"x": np.float32([np.inf, 1e9])}, opset=opset)
    np.testing.assert_array_equal(got.astype(np.float32), [want, 240])


def test_casts_of_strings():
    def cast(values, dtype, to):
        return run([node("Cast", "x", to=to)], {"x": np.array(values, dtype)})[0].tolist()

    assert cast([0.1, 3, -np.inf, np.nan], np.float32, TensorProto.STRING) == ["0.1", "3", "-INF", "NaN"]
    assert cast([-(1 << 62) - 1], np.int64, TensorProto.STRING) == ["-4611686018427387905"]
    assert cast(["4611686018427387905", "-100.5"], object, TensorProto.INT64) == [(1 << 62) + 1, -100]
    assert cast(["1E3", "+inf"], object, TensorProto.DOUBLE) == [1000, np.inf]
    with pytest.raises(sampan.InputError, match="'boat' is no number"):
        cast(["boat"], object, TensorProto.FLOAT)


@pytest.mark.parametrize("kind", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize(
    "attributes",
    [{}, {"group": 2, "strides": [2, 3], "pads": [1, 0, 2, 3]}, {"dilations": [2, 1], "pads": [4, 1, 0, 1]}],
)
def test_float64_convolutions(kind, attributes):
    nodes, feeds = [node(kind, "x w b", **attributes)], {"x": noise(2, 4, 7, 6), "b": noise(4)}
    feeds["w"] = noise(4, 4 // attributes.get("group", 1), 3, 2)
    [want] = oracle(model(nodes, feeds))(feeds)
    [got] = run(nodes, {name: array.astype(np.float64) for name, array in feeds.items()})
    assert_same(got, want.astype(np.float64))


def test_integer_gemm_takes_fractional_factors():
    a = np.array([[3, 4]], np.int32)
    [got] = run([node("Gemm", "a a c", transB=1, alpha=0.5, beta=1.5)], {"a": a, "c": a[:, :1]})
    assert_same(got, np.array([[17]], np.int32))


def test_layer_normalization_with_its_statistics_keeps_its_kernel():
    feeds = {"x": noise(2, 3, 8)}
    nodes = [node("LayerNormalization", "x s", "y mean inverse", axis=-2)]
    assert "normalize" in kernels(check(nodes, feeds, {"s": noise(3, 8)}, outputs="y mean inverse"), feeds)


def test_broadcasting_before_opset_7():
    feeds = {"x": noise(2, 3, 3, 3), "z": noise(3)}
    x, z = feeds["x"], feeds["z"][:, None, None]
    check([node("Sub", "x z", broadcast=1, axis=1)], feeds, opset=6, reference=lambda _: [x - z])
    check([node("Sub", "x z", broadcast=1)], feeds, opset=6, reference=lambda _: [x - z.ravel()])
    check([node("PRelu", "x z")], feeds, opset=6, reference=lambda _: [np.where(x < 0, x * z, x)])


def test_older_forms_of_hardmax_and_batch_normalization():
    check([node("Hardmax", "x")], {"x": noise(2, 3, 4)}, opset=11)
    statistics = {name: noise(3, 4, seed=seed) + 2 for seed, name in enumerate("sbmv")}
    check([node("BatchNormalization", "x s b m v", spatial=0)], {"x": noise(2, 3, 4)}, statistics, opset=7)


@pytest.mark.parametrize(
    ("nodes", "feeds", "message"),
    [
        ([node("Reshape", "_ x")], {"x": np.array([1])}, "an input that it needs is left out"),
        ([node("Pad", "x _ x")], {"x": noise(1)}, "an input that it needs is left out"),
        ([node("Col2Im", "x _ b")], {"x": noise(1), "b": np.array([1])}, "an input that it needs is left out"),
        ([node("Expand", "x x")], {"x": np.array([True])}, "must be integers, not bool"),
        ([node("Pack", "x", bits=4, output_type=-3)], {"x": np.ones(2, np.uint8)}, "is not valid"),
        ([node("StringNormalizer", "x")], {"x": np.array(["a", 1], object)}, "holds a value of type int"),
    ],
)
def test_bad_operands_are_named(nodes, feeds, message):
    with pytest.raises(sampan.SampanError, match=message):
        run(nodes, feeds, opset=29)


def test_bytes_count_as_strings():
    feeds = {"x": np.array(["é".encode(), "a"], object)}
    assert run([node("StringConcat", "x x")], feeds)[0].tolist() == ["éé", "aa"]


def test_unique_rows_of_strings():
    x = np.array([["b", "a"], ["a", "c"], ["b", "a"]], object)
    outputs = run([node("Unique", "x", "y i j n", axis=0, sorted=0)], {"x": x}, outputs="y i j n")
    assert [output.tolist() for output in outputs] == [[["b", "a"], ["a", "c"]], [0, 1], [0, 1, 0], [2, 1]]


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_weighted_n_grams(mode):
    pool = {"pool_int64s": [0, 2, 0, 1, 2, 2, 1, 0, 2], "ngram_counts": [0, 2, 6], "ngram_indexes": [0, 1, 2, 3, 4]}
    lengths = {"min_gram_length": 1, "max_gram_length": 3, "max_skip_count": 2}
    nodes = [node("TfIdfVectorizer", "x", mode=mode, weights=[0.5, 2.0, 3.0, 4.0, 5.0], **pool, **lengths)]
    check(nodes, {"x": np.random.default_rng(0).integers(0, 3, (3, 20))})


def test_bytes_that_are_no_image_give_an_empty_one():
    assert run([node("ImageDecoder", "x")], {"x": np.arange(40, dtype=np.uint8)})[0].shape == (0, 0, 3)


@pytest.mark.parametrize(
    ("pattern", "matching", "other"),
    [
        ("[[:alpha:]]+", "boat", "a]"),
        (r"\p{Greek}+\z", "βάρκα", "boat"),
        (r"\w.", "aé", "éa"),
        ("(?i)é", "É", "e"),
        ("a{,2}", "a{,2}", "aa"),
        (".", "\udc80", "\n"),
        (r"(\w+\s?)*", "a boat", "boat" * 10_000 + "!"),  # backtracking would never end
    ],
    ids=range(7),
)
def test_patterns_follow_re2(pattern, matching, other):
    [matches] = run([node("RegexFullMatch", "x", pattern=pattern)], {"x": np.array([matching, other], object)})
    assert matches.tolist() == [True, False]


@pytest.mark.parametrize("pattern", [r"(a)\1", "a(?=b)", "(", "(a{1000}){1000}"])
def test_a_pattern_that_re2_lacks_is_refused_quietly(pattern, capfd):
    with pytest.raises(sampan.ModelError, match="RE2"):
        run([node("RegexFullMatch", "x", pattern=pattern)], {"x": np.array(["a"], object)})
    assert not capfd.readouterr().err


def test_draws_follow_their_distributions_and_the_seed():
    chances = np.tile(np.float32([0, 0.2, 1]), (4000, 1))
    first, again, other = (run([node("Bernoulli", "x")], {"x": chances}, seed=seed)[0] for seed in (1, 1, 2))
    assert_same(first.mean(0), chances[0], 0.1, 0)
    assert (first == again).all()
    assert (first != other).any()

    logits = np.float32([[100, -np.inf, 100 + np.log(3)]])
    [classes] = run([node("Multinomial", "x", sample_size=4000)], {"x": logits}, seed=1)
    np.testing.assert_allclose(np.bincount(classes[0]) / 4000, [0.25, 0, 0.75], 0.1)

    feeds = {"x": np.ones(4000, np.float32), "r": np.array(0.75, np.float32), "t": np.array(True)}
    y, kept = run([node("Dropout", "x r t", "y kept")], feeds, outputs="y kept", seed=1)
    assert_same(y, kept * np.float32(4))
    assert kept.mean() == pytest.approx(0.25, 0.1)
    assert (run([node("Dropout", "x r t")], feeds | {"t": np.array(False)})[0] == 1).all()


def classical(kind, x, outputs="y", opset=1, **attributes):
    """Both sampan's outputs and ONNX Runtime's."""
    nodes = [node(kind, "x", outputs, domain="ai.onnx.ml", **attributes)]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", opset)]
    source = helper.make_model(graph(nodes, {"x": x}, outputs=outputs), opset_imports=opsets, ir_version=10)
    source = source.SerializeToString()
    return zip(sampan.load(source).run({"x": x}).values(), oracle(source)({"x": x}), strict=True)


TREES = {
    "nodes_treeids": [0, 0, 0, 0, 0, 1, 1, 1],
    "nodes_nodeids": [0, 1, 2, 3, 4, 0, 1, 2],
    "nodes_featureids": [0, 2, 0, 0, 0, 1, 0, 0],
    "nodes_modes": ["BRANCH_LEQ", "BRANCH_GT", "LEAF", "LEAF", "LEAF", "BRANCH_LT", "LEAF", "LEAF"],
    "nodes_values": [0.1, -0.2, 0, 0, 0, 0.3, 0, 0],
    "nodes_truenodeids": [1, 3, 0, 0, 0, 1, 0, 0],
    "nodes_falsenodeids": [2, 4, 0, 0, 0, 2, 0, 0],
    "nodes_missing_value_tracks_true": [1, 0, 0, 0, 0, 0, 0, 0],
}
VOTES = {"treeids": [0, 0, 0, 0, 1, 1], "nodeids": [2, 2, 3, 4, 1, 2], "ids": [0, 1, 1, 2, 0, 2]}
VOTES["weights"] = [0.1, 0.2, 0.3, 0.45, 0.25, 0.15]
LINEAR = {"coefficients": noise(9).tolist(), "intercepts": [0.1, 0.2, 0.3]}


@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("Scaler", {"offset": [1.0, 2.0, 3.0], "scale": [0.5, 2.0, 1.0]}),
        *[("Normalizer", {"norm": norm}) for norm in ("MAX", "L1", "L2")],
        ("Imputer", {"imputed_value_floats": [1.0, 2.0, 3.0], "replaced_value_float": np.nan}),
        ("LinearRegressor", LINEAR | {"targets": 3}),
        ("LinearClassifier", LINEAR | {"classlabels_strings": list("abc"), "post_transform": "SOFTMAX"}),
        ("LinearClassifier", LINEAR | {"classlabels_ints": [7, 8, 9], "post_transform": "LOGISTIC"}),
        *[
            ("TreeEnsembleRegressor", {"aggregate_function": how, "n_targets": 3})
            for how in ("SUM", "AVERAGE", "MIN", "MAX")
        ],
        *[
            ("TreeEnsembleClassifier", {"classlabels_int64s": [7, 8, 9], "post_transform": transform})
            for transform in ("NONE", "SOFTMAX", "SOFTMAX_ZERO")
        ],
    ],
)
def test_classical_models(kind, attributes):
    x, classifies = noise(40, 3), "Classifier" in kind
    x[0] = np.nan if kind[0] in "IT" else 0
    if kind.startswith("Tree"):
        attributes = attributes | TREES | {("class_" if classifies else "target_") + k: v for k, v in VOTES.items()}
    for got, want in classical(kind, x, "y z" if classifies else "y", **attributes):
        assert_same(got, want)


def test_labels_map_both_ways_and_into_dicts():
    categories = {"cats_strings": ["a", "b"], "cats_int64s": [5, 6], "default_int64": 9, "default_string": "?"}
    for x in (np.array(["b", "z", "a"], object), np.array([6, 1])):
        assert_same(*next(classical("CategoryMapper", x, **categories)))
    got, want = next(classical("ZipMap", noise(2, 2), classlabels_strings=["a", "b"]))
    assert got == want


def test_base_values_are_added_also_where_no_leaf_votes():
    """ONNX Runtime leaves them out there, against the standard's text."""
    trees = TREES | {"n_targets": 3} | {"target_" + k: v for k, v in VOTES.items()}
    [(_, plain)] = classical("TreeEnsembleRegressor", noise(40, 3), **trees)
    [(got, _)] = classical("TreeEnsembleRegressor", noise(40, 3), base_values=[1.0, 2.0, 3.0], **trees)
    assert_same(got, plain + np.float32([1, 2, 3]))


def test_a_tree_with_a_cycle_is_refused():
    cycle = TREES | {"nodes_truenodeids": [0] * 8, "n_targets": 3} | {"target_" + k: v for k, v in VOTES.items()}
    with pytest.raises(sampan.ModelError, match="cycle"):
        classical("TreeEnsembleRegressor", -np.ones((1, 3), np.float32), **cycle)
