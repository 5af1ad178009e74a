"""Converts small fitted estimators to ONNX, and writes each model with its inputs: scikit_learn.py FOLDER"""

import pickle
import sys
import warnings
from pathlib import Path

import lightgbm
import numpy as np
import onnxmltools
import pandas as pd
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType as BoostedInput
from skl2onnx import convert_sklearn, supported_converters, to_onnx
from skl2onnx.common.data_types import DictionaryType, FloatTensorType, StringTensorType
from sklearn import compose, feature_extraction, impute, linear_model, pipeline, preprocessing, svm
from sklearn.base import is_classifier
from sklearn.feature_extraction import text
from sklearn.utils import all_estimators

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.uniform(0.1, 2, (120, 6)).astype(np.float32)
UNSEEN = RANDOM.uniform(0.2, 1.9, (30, 6)).astype(np.float32)
TARGET = ROWS @ RANDOM.uniform(0.2, 1, 6) + np.sin(3 * ROWS[:, 0])
LABELS = {2: (np.median(TARGET) < TARGET).astype(int), 3: np.digitize(TARGET, np.quantile(TARGET, [0.3, 0.7]))}
WORDS = "the a light boat paddle river delta fish rice village carries moves slowly".split()
TEXTS = np.array([" ".join(RANDOM.choice(WORDS, 7)).capitalize() + "." for _ in ROWS], object)
SMALL = {"n_estimators": 8, "n_components": 2, "k": 3, "n_clusters": 3, "random_state": 0}


def plain(kind, classes=None, **settings):
    estimator = kind(**settings)
    estimator.set_params(**{key: value for key, value in SMALL.items() if key in estimator.get_params()})
    model = to_onnx(estimator.fit(ROWS, LABELS[classes] if classes else TARGET), ROWS[:1], target_opset=OPSETS)
    return model, {"X": UNSEEN}


def on_texts(vectorizer):
    fitted = pipeline.make_pipeline(vectorizer, linear_model.LogisticRegression()).fit(TEXTS, LABELS[3])
    locale = {type(vectorizer): {"locale": "C"}}
    model = convert_sklearn(
        fitted, initial_types=[("X", StringTensorType([None, 1]))], options=locale, target_opset=OPSETS
    )
    return model, {"X": np.array([[TEXTS[0]], ["An unknown, light word"], ["fish"]], object)}


def on_a_table():
    table = pd.DataFrame(
        {"size": np.where(ROWS[:, 0] < 0.4, np.nan, ROWS[:, 1]), "kind": RANDOM.choice(WORDS[:4], 120)}
    )
    table["rank"] = LABELS[3]
    numbers = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    columns = compose.make_column_transformer(
        (numbers, ["size"]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["kind", "rank"]),
        (preprocessing.OrdinalEncoder(), ["kind"]),
    )
    fitted = pipeline.make_pipeline(columns, svm.SVC()).fit(table := table.astype({"kind": object}), LABELS[2])
    return to_onnx(fitted, table[:1], target_opset=OPSETS), {name: table[[name]].to_numpy() for name in table}


def on_dicts():
    rows = [dict(zip(WORDS[row % 3 :], map(float, values), strict=False)) for row, values in enumerate(ROWS)]
    fitted = pipeline.make_pipeline(feature_extraction.DictVectorizer(), linear_model.Ridge()).fit(rows, TARGET)
    kinds = [("X", DictionaryType(StringTensorType([1]), FloatTensorType([1])))]
    return convert_sklearn(fitted, initial_types=kinds, target_opset=OPSETS), {"X": rows[0]}


def hashed():
    fitted = feature_extraction.FeatureHasher(8, input_type="string", dtype=np.float32).fit([WORDS])
    model = convert_sklearn(fitted, initial_types=[("X", StringTensorType([None, 1]))], target_opset=OPSETS)
    return model, {"X": np.array(WORDS, object)[:, None]}


def boosted(kind, classes):
    holed, unseen = (np.where(rows < 0.3, np.nan, rows) for rows in (ROWS, UNSEEN))
    is_xgboost = kind.__name__.startswith("XGB")
    estimator = kind(n_estimators=12, **({} if is_xgboost else {"verbose": -1, "min_child_samples": 3}))
    convert = onnxmltools.convert_xgboost if is_xgboost else onnxmltools.convert_lightgbm
    fitted = estimator.fit(holed, LABELS[classes] if classes else TARGET)
    return convert(fitted, initial_types=[("X", BoostedInput([None, 6]))]), {"X": unseen}


def cases():
    for name, kind in all_estimators():
        if name in supported_converters(from_sklearn=True):
            for classes in LABELS if hasattr(kind, "predict") and _classifies(kind) else [None]:
                yield f"{name}-{classes or 'plain'}", plain, kind, classes
    for classes in LABELS:
        yield f"SVC-probabilities-{classes}", lambda classes: plain(svm.SVC, classes, probability=True), classes
    for kind in xgboost.XGBClassifier, xgboost.XGBRegressor, lightgbm.LGBMClassifier, lightgbm.LGBMRegressor:
        for classes in LABELS if "Classifier" in kind.__name__ else [None]:
            yield f"{kind.__name__}-{classes or 'plain'}", boosted, kind, classes
    yield "counts", on_texts, text.CountVectorizer()
    yield "tf-idf", on_texts, text.TfidfVectorizer(ngram_range=(1, 2), stop_words=["the", "a"], sublinear_tf=True)
    yield "characters", on_texts, text.TfidfVectorizer(analyzer="char", ngram_range=(2, 3))
    yield from (("table", on_a_table), ("dicts", on_dicts), ("hashed", hashed))


def _classifies(kind):
    try:
        return is_classifier(kind())
    except TypeError:  # it wraps another estimator
        return False


OPSETS = {"": 21, "ai.onnx.ml": 3}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name, make, *arguments in cases():
        try:
            model, feeds = make(*arguments)
        except Exception as error:  # many need arguments or other data
            print(f"{name} is not converted: {error!r:.100}")
        else:
            Path(sys.argv[1], f"{name}.onnx").write_bytes(model.SerializeToString())
            Path(sys.argv[1], f"{name}.feeds").write_bytes(pickle.dumps(feeds))
