"""Seeded random models across each library's options."""

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose
from sklearn import ensemble as en

from spark_featimp.models.rows import Replacement
from tests import local
from tests.models.families import own_prediction, own_raw

pytestmark = pytest.mark.filterwarnings("ignore")


def xgboost_model(pick, classifies):
    options = {
        "n_estimators": pick(1, 7),
        "max_depth": pick(1, 4, 12),
        "booster": pick("gbtree", "dart"),
        "tree_method": pick("hist", "exact", "approx"),
        "num_parallel_tree": pick(1, 3),
        "gamma": pick(0, 2),
        "missing": pick(np.nan, np.nan, 0.0),
        "base_score": pick(None, 0.3),
    }
    if options["booster"] == "dart":
        options["rate_drop"] = 0.4
    if classifies:
        return xgboost.XGBClassifier(scale_pos_weight=pick(1, 3), **options)
    names = ["squarederror", "absoluteerror", "gamma", "tweedie", "pseudohubererror"]
    return xgboost.XGBRegressor(
        objective=pick("count:poisson", *(f"reg:{n}" for n in names)), **options
    )


def lightgbm_model(pick, classifies):
    options = {
        "n_estimators": pick(1, 7),
        "num_leaves": pick(2, 15, 90),
        "min_child_samples": pick(1, 20, 400),
        "boosting_type": pick("gbdt", "dart", "rf"),
        "zero_as_missing": pick(False, True),
        "extra_trees": pick(False, True),
        "subsample": 0.7,
        "subsample_freq": 1,
        "verbose": -1,
    }
    if classifies:
        return lightgbm.LGBMClassifier(sigmoid=pick(1.0, 0.5), **options)
    return lightgbm.LGBMRegressor(
        objective=pick("l2", "l1", "huber", "quantile", "poisson", "gamma", "tweedie"), **options
    )


def catboost_model(pick, classifies):
    options = {
        "iterations": pick(1, 6),
        "depth": pick(1, 4, 7),
        "grow_policy": pick("SymmetricTree", "Depthwise", "Lossguide"),
        "nan_mode": pick("Min", "Max"),
        "verbose": 0,
        "thread_count": 1,
        "allow_writing_files": False,
    }
    if classifies:
        return catboost.CatBoostClassifier(**options)
    return catboost.CatBoostRegressor(
        loss_function=pick("RMSE", "MAE", "Poisson", "Quantile"), **options
    )


def scikit_learn_model(pick, classifies):
    kind = pick("RandomForest", "ExtraTrees", "GradientBoosting", "HistGradientBoosting")
    options = {"max_iter" if kind.startswith("Hist") else "n_estimators": pick(1, 5)}
    options |= {"max_depth": pick(1, 4, 30), "min_samples_leaf": pick(1, 7), "random_state": 0}
    if "Boosting" in kind and not classifies:
        options["loss"] = pick(
            "squared_error", "absolute_error", "poisson" if "Hist" in kind else "huber"
        )
    if classifies and kind != "GradientBoosting":
        options["class_weight"] = pick(None, "balanced")
    return getattr(en, kind + ("Classifier" if classifies else "Regressor"))(**options)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize(
    "make", [xgboost_model, lightgbm_model, catboost_model, scikit_learn_model]
)
def test_shap_sums_and_replaced_predictions_equal_the_models_own(make, seed):
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    n_classes = pick(0, 0, 2, 3)
    model = make(pick, n_classes > 0)
    X = pd.DataFrame(random.normal(size=(300, 5)).round(pick(0, 2, 9))).add_prefix("x")
    signal = X["x0"] * X["x1"] + X["x2"] + random.normal(size=300)
    y = pd.qcut(signal, n_classes, labels=False) if n_classes else np.exp(signal / 3)
    if make is not scikit_learn_model or "Hist" in type(model).__name__:
        X = X.mask(random.random(X.shape) < pick(0, 0.2))
    X = X.astype(pick("float32", "float64"))
    model.fit(X, y, sample_weight=pick(None, random.uniform(0.5, 2, 300)))

    result = local.run(model, X, "shap", {"background": pick(None, X[:20])})
    predictor = result.block.predictor
    assert predictor.path == "trees", predictor.why_not_fast
    expected = np.reshape(own_raw(model)(X), (300, -1))
    if getattr(model, "boosting_type", "") == "rf":  # LightGBM's raw score is the sum
        expected = expected / model.booster_.current_iteration()
    assert_allclose(
        result.stacked("base_value") + result.stacked("shap").sum(axis=1),
        expected,
        rtol=1e-5,
        atol=1e-5,
    )

    picks = random.integers(300, size=(pick(1, 3, 17), 300))
    groups = [("x0",), ("x1", "x2"), ("x2",), ("x4",)]
    answers = predictor.bind(X).replaced(
        [Replacement(g, None, picks) for g in groups], ["prediction"]
    )
    for group, answer in zip(groups, answers, strict=True):
        stacked = pd.concat([X.assign(**{c: X[c].to_numpy()[p] for c in group}) for p in picks])
        own = np.reshape(own_prediction(model)(stacked), answer["prediction"].shape)
        assert_allclose(answer["prediction"], own, rtol=1e-5, atol=1e-5)
