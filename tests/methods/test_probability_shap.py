"""SHAP values on the probability scale, against a background."""

from functools import partial

import lightgbm
import numpy as np
import pandas as pd
import pytest
import shap
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from spark_featimp.models import rescaling
from tests import local, oracles

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(600, 4)), columns=list("abcd")).round(2)
SIGNAL = X["a"] * X["b"] + 2 * X["c"] + RANDOM.logistic(size=len(X))
RARE, GRADES = SIGNAL.rank(pct=True) > 0.93, pd.qcut(SIGNAL, 3, labels=False)
QUIET = {"verbose": -1, "n_jobs": 1}


def explained(model, rows, background=None, **common):
    options = {"background": background, "model_output": "probability"}
    result = local.run(model, rows, "shap", options, **common)
    assert result.method.record.path in ("trees", "linear")
    return result


def against_one_row(margin, rows, other):
    """The margin's values by enumeration, of shape (rows, players, outputs)."""
    worth = oracles.interventional_worth(margin, rows, other)
    return oracles.shapley(worth, rows.shape[1]).swapaxes(0, 1)


@pytest.mark.parametrize(
    "model",
    [
        xgboost.XGBClassifier(n_estimators=20, max_depth=5, n_jobs=1),
        lightgbm.LGBMClassifier(n_estimators=20, min_child_samples=3, **QUIET),
    ],
    ids=["xgboost", "lightgbm"],
)
def test_boosted_trees_equal_shap(model):
    # Whole numbers, since shap rounds values and thresholds to float32.
    holed = (X * 8).round().mask(np.random.default_rng(1).random(X.shape) < 0.05)
    model.fit(holed, RARE)
    rows, background = holed[:150], holed[100:200]
    expected = shap.TreeExplainer(model, background, model_output="probability").shap_values(rows)
    result = explained(model, rows, background)
    assert_allclose(result.stacked("shap")[..., 0], expected, atol=1e-6)
    mean = model.predict_proba(background)[:, 1].mean()
    assert_allclose(result.stacked("base_value"), mean, atol=1e-6)


def assert_rescales_each_pair(model, margin, probability, rows, background):
    """Compare with enumeration, for a model whose margins each give one probability."""
    expected = 0
    for other in (background[i : i + 1] for i in range(len(background))):
        gaps = margin(rows) - margin(other)  # zero if all leaves are shared, as the values then are
        slopes = (probability(rows) - probability(other)) / np.where(gaps == 0, 1, gaps)
        expected += against_one_row(margin, rows, other) * slopes.reshape(len(rows), 1, -1)
    values = explained(model, rows, background).stacked("shap")
    assert_allclose(values, expected / len(background), atol=1e-5)  # XGBoost sums in float32


def test_category_splits_and_a_steep_link_are_rescaled_pair_by_pair():
    frame = X.assign(c=pd.qcut(X["c"], 6, labels=False).astype("category"))
    model = lightgbm.LGBMClassifier(n_estimators=8, sigmoid=2.0, min_data_per_group=5, **QUIET)
    booster = model.fit(frame, GRADES == 2).booster_
    margin = partial(booster.predict, raw_score=True)
    assert_rescales_each_pair(model, margin, booster.predict, frame[:4], frame[4:7])


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (xgboost.XGBRegressor(objective="reg:logistic"), expit(SIGNAL)),
        (xgboost.XGBClassifier(), np.column_stack([GRADES == 2, X["d"] > X["a"]])),
    ],
    ids=["regressor of a probability", "two labels"],
)
def test_other_models_of_a_probability_are_rescaled_pair_by_pair(model, target):
    model.set_params(n_estimators=8, n_jobs=1).fit(X, target)
    margin = partial(model.predict, output_margin=True)
    probability = getattr(model, "predict_proba", model.predict)
    assert_rescales_each_pair(model, margin, probability, X[:4], X[4:7])


@pytest.mark.parametrize(
    "model", [lightgbm.LGBMClassifier(n_estimators=5, **QUIET), LogisticRegression()]
)
def test_the_other_class_has_the_opposite_values(model):
    model.fit(X, np.where(RARE, "bad", "good"))
    good, bad = (explained(model, X[:9], X[9:40], positive_class=name) for name in ("good", "bad"))
    assert_allclose(bad.stacked("shap"), -good.stacked("shap"), atol=1e-12)
    assert_allclose(bad.stacked("base_value"), model.predict_proba(X[9:40])[:, 0].mean())


def test_a_logistic_pipeline_rescales_each_pair_of_its_default_background():
    frame = X[:100].assign(d=pd.qcut(X["d"][:100], 3, labels=False), same=0.3)
    steps = make_column_transformer((OneHotEncoder(), ["d"]), remainder="passthrough")
    model = make_pipeline(steps, LogisticRegression()).fit(frame, RARE[:100])
    margins, chances = model.decision_function(frame), model.predict_proba(frame)[:, 1]
    # The first row against itself has no values, and against each other row a secant.
    others, slopes = frame[1:], (chances[0] - chances[1:]) / (margins[0] - margins[1:])
    moved = [model.decision_function(others.assign(**{name: frame[name][0]})) for name in frame]
    expected = (moved - margins[1:]) @ slopes / len(frame)
    result = explained(model, frame)
    assert_allclose(result.stacked("shap")[0, :, 0], expected, atol=1e-12)
    assert_allclose(result.stacked("base_value"), chances.mean())
    assert_allclose(result.stacked("prediction")[:, 0], chances)
    assert_array_equal(result.stacked("shap")[:, -1], 0)


def test_a_pair_of_equal_margins_takes_the_links_own_slope():
    model = LogisticRegression().fit(X[["a", "b"]], RARE)
    model.coef_[:], model.intercept_[:] = 1.0, -2.0
    pair = pd.DataFrame({"a": [1.0, 0.0], "b": [0.0, 1.0]})
    slope = expit(-1) * expit(1)
    assert_allclose(explained(model, pair[:1], pair[1:]).stacked("shap").ravel(), [slope, -slope])


@pytest.mark.parametrize(
    "model",
    [
        lightgbm.LGBMClassifier(n_estimators=8, **QUIET),
        lightgbm.LGBMClassifier(n_estimators=8, objective="multiclassova", **QUIET),
        LogisticRegression(),
        SGDClassifier(loss="log_loss", random_state=0),
    ],
    ids=["softmax trees", "sigmoid trees", "softmax linear", "one versus rest"],
)
def test_several_classes_add_up_from_the_mean_probability(model):
    model.fit(X, GRADES)
    rows, background = X[:40], X[30:60]
    result = explained(model, rows, background)
    total = result.stacked("base_value") + result.stacked("shap").sum(axis=1)
    assert_allclose(total, model.predict_proba(rows), atol=1e-10)
    assert_allclose(result.stacked("base_value")[0], model.predict_proba(background).mean(axis=0))


def test_softmax_values_follow_the_documented_formula():
    model = lightgbm.LGBMClassifier(n_estimators=8, **QUIET).fit(X, GRADES)
    rows, other = X[:5], X[50:51]
    margin = against_one_row(lambda frame: model.predict(frame, raw_score=True), rows, other)
    own, others = model.predict_proba(rows)[:, None], model.predict_proba(other)
    secants = (own - others) / np.log(own / others)
    shared = (secants * margin).sum(axis=-1, keepdims=True) / secants.sum(axis=-1, keepdims=True)
    values = explained(model, rows, other).stacked("shap")
    assert_allclose(values, secants * (margin - shared), atol=1e-10)
    assert_allclose(values.sum(axis=-1), 0, atol=1e-12)


def test_values_do_not_depend_on_the_steps_of_rows_and_background(monkeypatch):
    model = lightgbm.LGBMClassifier(n_estimators=5, **QUIET).fit(X, RARE)
    whole = explained(model, X[:20], X[20:50]).stacked("shap")
    monkeypatch.setattr(rescaling, "_STEP_ROWS", 3)
    assert_array_equal(explained(model, X[:20], X[20:50]).stacked("shap"), whole)
    monkeypatch.setattr(rescaling, "_STEP_BACKGROUND", 7)
    assert_allclose(explained(model, X[:20], X[20:50]).stacked("shap"), whole, atol=1e-15)
