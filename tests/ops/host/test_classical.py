"""The operators of ai.onnx.ml, and those that converters of scikit-learn add, beside ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import sampan
from support.models import assert_same, check, model, node, noise

ML, MICROSOFT = {"domain": "ai.onnx.ml"}, {"domain": "com.microsoft"}
X = {"x": noise(40, 3) * 2}
TRANSFORMS = ["NONE", "LOGISTIC"]  # ONNX Runtime skips a softmax over one score, against the standard


def numbers(*shape, seed=0):
    return noise(*shape, seed=seed).ravel().tolist()


def stumps(classes, weights):
    return {
        "nodes_treeids": [0] * 3 + [1] * 3,
        "nodes_nodeids": [0, 1, 2] * 2,
        "nodes_featureids": [0, 0, 0, 1, 0, 0],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"] * 2,
        "nodes_values": [0.0] * 6,
        "nodes_truenodeids": [1, 0, 0] * 2,
        "nodes_falsenodeids": [2, 0, 0] * 2,
        "class_treeids": [0, 0, 1, 1],
        "class_nodeids": [1, 2, 1, 2],
        "class_ids": classes,
        "class_weights": weights,
    }


SHARES, MARGINS = [0.1, 0.45, 0.0, 0.3], [-1.0, 0.75, -0.5, 1.1]


@pytest.mark.parametrize(("weights", "transform"), [(SHARES, "NONE"), (MARGINS, "NONE"), (MARGINS, "LOGISTIC")])
@pytest.mark.parametrize(
    ("voted", "base"), [(0, {}), (0, {"base_values": [0.125]}), (0, {"base_values": [0.2, 0.0]}), (1, {})]
)
def test_trees_with_one_score_for_two_classes(weights, transform, voted, base):
    attributes = stumps([voted] * 4, weights) | base | {"classlabels_int64s": [5, 7], "post_transform": transform}
    check([node("TreeEnsembleClassifier", "x", "y z", **ML, **attributes)], X, outputs="y z")


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_linear_classifier_with_one_score(transform):
    attributes = {"coefficients": numbers(3), "intercepts": [0.1], "classlabels_strings": ["no", "yes"]}
    check([node("LinearClassifier", "x", "y z", **ML, **attributes, post_transform=transform)], X, outputs="y z")


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("counts", [[2, 3], [2, 1, 3, 2]])
@pytest.mark.parametrize("way", [*TRANSFORMS, "probabilities"])
def test_support_vector_classifiers(kernel, counts, way):
    pairs, vectors = len(counts) * (len(counts) - 1) // 2, sum(counts)
    attributes = {"kernel_type": kernel, "kernel_params": [0.4, 0.3, 3.0], "vectors_per_class": counts}
    attributes |= {"support_vectors": numbers(vectors, 3), "coefficients": numbers(len(counts) - 1, vectors)}
    attributes |= {"rho": numbers(pairs), "classlabels_ints": list(range(3, 3 + len(counts)))}
    attributes |= {"post_transform": way} if way in TRANSFORMS else {"prob_a": [-2.0] * pairs, "prob_b": numbers(pairs)}
    check([node("SVMClassifier", "x", "y z", **ML, **attributes)], X, outputs="y z")


def test_a_support_vector_classifier_without_vectors(classes=3):
    attributes = {"coefficients": numbers(classes, 3), "rho": [0.2], "classlabels_ints": list(range(classes))}
    check([node("SVMClassifier", "x", "y z", **ML, **attributes, kernel_params=[0.0] * 3)], X, outputs="y z")


@pytest.mark.parametrize("vectors", [0, 4])
@pytest.mark.parametrize("one_class", [0, 1])
def test_support_vector_regressors(vectors, one_class):
    attributes = {"coefficients": numbers(vectors or 3), "rho": [0.05], "n_supports": vectors, "one_class": one_class}
    attributes |= {"support_vectors": numbers(vectors, 3), "kernel_type": "RBF"} if vectors else {}
    check([node("SVMRegressor", "x", **ML, **attributes, kernel_params=[0.4, 0.0, 0.0])], X)


@pytest.mark.parametrize(
    ("x", "categories"),
    [
        (np.array([[3, 9], [1, 3]]), {"cats_int64s": [1, 3, 5]}),
        (np.float32([3.7, 1, 0]), {"cats_int64s": [1, 3, 5]}),
        (np.array([["b"], ["z"]], object), {"cats_strings": ["a", "b"]}),
    ],
)
def test_one_hot_encoders(x, categories):
    check([node("OneHotEncoder", "x", **ML, **categories)], {"x": x})
    with pytest.raises(sampan.InputError, match="none of its categories"):
        sampan.load(model([node("OneHotEncoder", "x", **ML, **categories, zeros=0)], {"x": x})).run({"x": x})


def test_features_are_cut_or_filled_to_their_widths():
    check([node("FeatureVectorizer", "a b", **ML, inputdimensions=[2, 4])], {"a": noise(5, 3), "b": noise(5, 2)})


@pytest.mark.parametrize(
    ("kind", "attributes", "given", "wanted"),
    [
        (
            "DictVectorizer",
            {"string_vocabulary": ["a", "b", "c"]},
            {"c": 2.5, "a": 1.0, "z": 9.0},
            np.float32([[1, 0, 2.5]]),
        ),
        ("DictVectorizer", {"int64_vocabulary": [4, 2]}, {2: "two"}, np.array([["", "two"]], object)),
        ("CastMap", {"cast_to": "TO_INT64"}, {7: 2.5, 1: 4.0}, np.array([[4, 2]])),
        ("CastMap", {"map_form": "SPARSE", "max_map": 4}, {2: "1.5", 0: "3"}, np.float32([[3, 0, 1.5, 0]])),
    ],
)
def test_maps_become_rows(kind, attributes, given, wanted):
    codes = {str: TensorProto.STRING, int: TensorProto.INT64, float: TensorProto.FLOAT}
    key, value = (codes[type(part)] for part in next(iter(given.items())))
    x = helper.make_value_info("x", helper.make_map_type_proto(key, helper.make_tensor_type_proto(value, [])))
    graph = helper.make_graph(
        [node(kind, "x", **ML, **attributes)], "g", [x], [helper.make_empty_tensor_value_info("y")]
    )
    source = helper.make_model(graph, opset_imports=[helper.make_opsetid(ML["domain"], 1)], ir_version=10)
    predictor = sampan.load(source.SerializeToString())
    assert_same(predictor.run({"x": given})["y"], wanted)
    assert predictor.run({"x": {}})["y"].dtype == predictor.outputs[0].dtype


@pytest.mark.parametrize(
    "rule", [{"tokenexp": "[a-zé]+|[a-z]+'s"}, {"separators": [" ", "[,.]+"]}, {"separators": [""], "mincharnum": 1}]
)
@pytest.mark.parametrize("mark", [0, 1])
@pytest.mark.parametrize("least", [1, 3])
def test_tokenizers(rule, mark, least):
    runs = [["the café's, a  boat.", "", "é.x 7"], [["a"], ["b c"]], ["", ""]]
    tokenizer = node("Tokenizer", "x", **MICROSOFT, **{"mincharnum": least} | rule, mark=mark, pad_value="#")
    for texts in runs:
        check([tokenizer], {"x": np.array(texts, object)})


@pytest.mark.parametrize(
    "x", [np.array(["", "a", "café", "eight by"], object), np.int32([[-1, 3]]), noise(3), np.arange(3)]
)
@pytest.mark.parametrize("positive", [0, 1])
def test_hashes(x, positive):
    check([node("MurmurHash3", "x", **MICROSOFT, seed=42, positive=positive)], {"x": x})


@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean"])
def test_distances(metric):
    check([node("CDist", "x c", **MICROSOFT, metric=metric)], X, {"c": noise(5, 3)})


@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("Affine", {"alpha": 2.0, "beta": 0.5}),
        ("Scale", {"scale": 3.0}),
        ("ScaledTanh", {"alpha": 2.0, "beta": 0.5}),
        ("ParametricSoftplus", {"alpha": 2.0, "beta": 0.5}),
        ("ImageScaler", {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}),
        ("Crop", {"border": [1, 2, 0, 1]}),
        ("Crop", {"border": [1, 2, 0, 0], "scale": [2, 3]}),
    ],
)
def test_operators_that_the_standard_has_dropped(kind, attributes):
    check([node(kind, "x", **attributes)], {"x": noise(2, 3, 5, 6)}, opset=8)
