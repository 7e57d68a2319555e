"""`positive_class` and `classes`. The judge is the user's own object."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble as en
from sklearn import linear_model as lm
from sklearn.metrics import average_precision_score

import spark_featimp as sfi
from spark_featimp.models.readers.registry import read
from tests import local
from tests.models.asking import answer, opened, shap_totals
from tests.models.families import FAMILIES, fitted, own_raw

pytestmark = pytest.mark.filterwarnings("ignore")
CLOSE = {"rtol": 1e-5, "atol": 2e-6}  # XGBoost sums in float32

X = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 2)), columns=["a", "b"])
RISK = np.where(X["a"] + np.random.default_rng(1).normal(size=120) > 1, "bad", "good")
MODEL = lm.LogisticRegression().fit(X, RISK)


@pytest.mark.parametrize("name", FAMILIES)
def test_every_answer_is_for_the_positive_class(name):
    model, X, _ = fitted(name, "binary")
    first, second = model.classes_.tolist()
    predictor = opened(model, X, positive_class=first)
    assert (predictor.classes, predictor.outputs) == ([second, first], [str(first)])
    assert predictor.path == FAMILIES[name].path, predictor.why_not_fast
    has_probability = hasattr(model, "predict_proba")
    expected = model.predict_proba(X)[:, 0] if has_probability else -model.decision_function(X)
    assert_allclose(answer(predictor, X)[:, 0], expected, **CLOSE)
    assert_array_equal(answer(predictor, X, "label")[:, 0], np.ravel(model.predict(X)) == first)
    raw = expected if predictor.scale == "probability" else -np.ravel(own_raw(model)(X))
    assert_allclose(shap_totals(predictor, X[:2])[:, 0], raw[:2], **CLOSE)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_a_native_booster_takes_names_and_a_positive_class(library):
    if library == "xgboost":
        rows = xgboost.DMatrix(X, RISK == "good")
        booster = xgboost.train({"objective": "binary:logistic", "nthread": 1}, rows, 3)
    else:
        rows, options = X, {"objective": "binary", "verbose": -1, "num_threads": 1}
        booster = lightgbm.train(options, lightgbm.Dataset(X, RISK == "good"), 20)
    predictor = opened(booster, X, classes=["bad", "good"], positive_class="bad")
    assert (predictor.path, predictor.outputs, predictor.own_labels) == ("trees", ["bad"], [1, 0])
    assert_allclose(answer(predictor, X)[:, 0], 1 - booster.predict(rows), **CLOSE)
    assert_array_equal(answer(predictor, X, "label")[:, 0], booster.predict(rows) <= 0.5)


def test_a_tied_vote_still_goes_to_the_class_that_the_model_picks():
    model = en.RandomForestClassifier(2, random_state=0).fit(X, RISK)
    assert (model.predict_proba(X)[:, 0] == 0.5).any()
    predictor = opened(model, X, positive_class="bad")
    assert predictor.path == "trees"
    assert_array_equal(answer(predictor, X, "label")[:, 0], model.predict(X) == "bad")


@pytest.mark.parametrize(
    "function", [MODEL.predict, MODEL.predict_proba, lambda rows: MODEL.predict_proba(rows)[:, 1]]
)
def test_a_function_takes_a_positive_class(function):
    predictor = opened(function, X, classes=["bad", "good"], positive_class="bad")
    is_bad = MODEL.predict(X) == "bad"
    expected = is_bad if predictor.gives_only_labels else MODEL.predict_proba(X)[:, 0]
    assert_allclose(answer(predictor, X)[:, 0], expected)
    assert_array_equal(answer(predictor, X, "label")[:, 0], is_bad)


def test_the_positive_class_is_the_one_that_is_scored():
    predictor, options = opened(MODEL, X, positive_class="bad"), {"scoring": "average_precision"}
    rows = X.assign(y=RISK)
    result = local.run(None, rows, "permutation", options, predictor=predictor, label_col="y")
    expected = average_precision_score(RISK == "bad", MODEL.predict_proba(X)[:, 0])
    assert_allclose(result.tables["importance_repeats"]["baseline_score"], expected)


@pytest.mark.parametrize("dtype", [int, float, bool])
def test_any_spelling_finds_the_positive_class(dtype):
    model = lm.LogisticRegression().fit(X, (RISK == "bad").astype(dtype))
    for spelling in (0, 0.0, "0", False, "false"):
        assert opened(model, X, positive_class=spelling).classes == [1, 0]
    assert opened(model, X, positive_class="1").classes == [0, 1]


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (MODEL, {"positive_class": "ugly"}),
        (MODEL, {"classes": ["good", "bad"]}),
        (MODEL, {"classes": ["good", "other"]}),
        (MODEL.predict_proba, {"classes": ["good", "bad"]}),
        (lm.LogisticRegression().fit(X, RISK == "bad"), {"classes": ["1", "0"]}),
        (lm.LogisticRegression().fit(X, np.arange(120) % 3), {"classes": [0, 2, 1]}),
        (lm.LogisticRegression().fit(X, np.arange(120) % 3), {"positive_class": 1}),
        (lm.Ridge().fit(X, X["a"]), {"positive_class": 1}),
        (lm.RidgeClassifier().fit(X, X > 0), {"positive_class": 1}),
    ],
)
def test_a_choice_of_class_that_cannot_be_honoured_names_positive_class(model, options):
    with pytest.raises(sfi.OptionError, match="positive_class"):
        opened(model, X, **options)


def test_classes_may_rename_numbers_that_overlap():
    model = lm.LogisticRegression().fit(X, (RISK == "bad").astype(int))
    predictor = opened(model, X, classes=[1, 2])
    assert predictor.outputs == ["2"]
    assert_allclose(answer(predictor, X)[:, 0], model.predict_proba(X)[:, 1])


def test_a_refitted_model_takes_the_runs_classes():
    run = opened(MODEL, X, classes=["default", "repaid"], positive_class="default")
    refitted = read(lm.LogisticRegression().fit(X, RISK))
    refitted = refitted.with_classes_of_run(run.classes, run.own_labels)
    assert refitted.classes == ["repaid", "default"]
    assert_allclose(refitted.respond(X, "prediction"), answer(run, X))
    with pytest.raises(sfi.DataError, match="train_data"):
        read(lm.LogisticRegression().fit(X, X["a"] > 0)).with_classes_of_run(
            run.classes, run.own_labels
        )
