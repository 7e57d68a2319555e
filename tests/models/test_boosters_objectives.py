"""Every objective of the three boosters gets its kind, its scale and the library's own numbers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import catboost
import lightgbm
import numpy as np
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import spark_featimp as sfi
from spark_featimp.execution.model import open_model
from spark_featimp.models.formats import load_file
from spark_featimp.models.links import MeanAndVariance
from spark_featimp.options import RunOptions
from tests import local
from tests.models.families import make_data

pytestmark = pytest.mark.filterwarnings("ignore")

X, SIGNAL = make_data(n_rows=120)
BINARY, GRADES = (SIGNAL > -1).astype(int), np.digitize(SIGNAL, [-3, 1])
POSITIVE, SHARES = np.exp(SIGNAL / 9), expit(SIGNAL)
TWO_LABELS = np.column_stack([BINARY, X["age"] > 2]).astype(int)
QUERIES = np.arange(120) // 10
XGBOOST_VERSION = tuple(map(int, xgboost.__version__.split(".")[:2]))


def logistic_loss(y, margin):
    p = expit(margin)
    return p - y, p * (1 - p)


def softmax_loss(y, margins):
    p = np.exp(margins) / np.exp(margins).sum(axis=1, keepdims=True)
    return p - np.eye(3)[y.astype(int)], 2 * p * (1 - p)


class CatBoostLogisticLoss:
    def calc_ders_range(self, margins, y, weights):
        gradient, hessian = logistic_loss(np.array(y), np.array(margins))
        return list(zip(-gradient, -hessian, strict=True))


def xgb(kind, objective, y, **options):
    model = getattr(xgboost, f"XGB{kind}")(objective=objective, n_estimators=4, n_jobs=1, **options)
    return model.fit(X, y, **({"qid": QUERIES} if kind == "Ranker" else {}))


def native_xgb(objective, y, **options):
    rows = xgboost.DMatrix(X, y, label_lower_bound=POSITIVE, label_upper_bound=POSITIVE + 1)
    return xgboost.train({"objective": objective, "nthread": 1, **options}, rows, 4)


def lgb(kind, objective, y, **options):
    options = {"n_estimators": 4, "verbose": -1, "n_jobs": 1, **options}
    model = getattr(lightgbm, f"LGBM{kind}")(objective=objective, **options)
    return model.fit(X, y, **({"group": [10] * 12} if kind == "Ranker" else {}))


def cat(kind, loss, y, **options):
    options = {"depth": 2, "verbose": 0, "allow_writing_files": False, "thread_count": 1, **options}
    model = getattr(catboost, f"CatBoost{kind}")(loss_function=loss, iterations=4, **options)
    return model.fit(X, y, **({"group_id": QUERIES} if kind == "Ranker" else {}))


def predict(model):
    return model.predict(xgboost.DMatrix(X) if isinstance(model, xgboost.Booster) else X)


def probabilities(model):
    return model.predict_proba(X)


def positive(model):
    return model.predict_proba(X)[:, 1]


def xgb_margin(model):
    return model.predict(X, output_margin=True)


def lgb_margin(model):
    return model.predict(X, raw_score=True)


def two_columns(model):
    """An older LGBMClassifier garbles two columns of probabilities, so ask its booster."""
    return model.booster_.predict(X)[:, 1]


def with_threshold(model):
    model.set_probability_threshold(0.7)
    return model


def summed(model):
    return catboost.sum_models([model, model], weights=[0.5, 0.25])


@dataclass
class Case:
    make: Callable
    kind: str
    scale: str
    prediction: Callable = predict
    path: str = "trees"


def binary(make, prediction=positive):
    return Case(make, "classifier", "log_odds", prediction)


def each(names, case):
    return {name: case(name.partition(" ")[2]) for name in names}


CASES = {
    **each(
        [
            f"xgboost reg:{name}error"
            for name in ("squared", "squaredlog", "pseudohuber", "absolute")
        ],
        lambda name: Case(lambda: xgb("Regressor", name, POSITIVE), "regressor", "prediction"),
    ),
    **each(
        ["xgboost count:poisson", "xgboost reg:gamma", "xgboost reg:tweedie"],
        lambda name: Case(lambda: xgb("Regressor", name, POSITIVE), "regressor", "log"),
    ),
    **each(
        ["xgboost reg:logistic", "xgboost binary:logistic"],
        lambda name: Case(lambda: xgb("Regressor", name, SHARES), "regressor", "log_odds"),
    ),
    **each(
        ["xgboost rank:ndcg", "xgboost rank:pairwise", "xgboost rank:map"],
        lambda name: Case(lambda: xgb("Ranker", name, BINARY), "ranker", "prediction"),
    ),
    **each(
        ["xgboost survival:cox", "xgboost survival:aft"],
        lambda name: Case(lambda: native_xgb(name, POSITIVE), "survival", "log"),
    ),
    **each(
        ["xgboost multi:softprob", "xgboost multi:softmax"],
        lambda name: binary(lambda: xgb("Classifier", name, BINARY, num_class=2)),
    ),
    "xgboost native softprob": binary(
        lambda: native_xgb("multi:softprob", BINARY, num_class=2), lambda m: predict(m)[:, 1]
    ),
    "xgboost native ranker": Case(lambda: native_xgb("rank:ndcg", GRADES), "ranker", "prediction"),
    "xgboost logitraw": binary(
        lambda: xgb("Classifier", "binary:logitraw", BINARY), lambda m: expit(xgb_margin(m))
    ),
    "xgboost native logitraw": binary(
        lambda: native_xgb("binary:logitraw", BINARY), lambda m: expit(predict(m))
    ),
    "xgboost hinge": Case(
        lambda: xgb("Classifier", "binary:hinge", BINARY), "classifier", "decision", xgb_margin
    ),
    "xgboost classifier by squared error": Case(
        lambda: xgb("Classifier", "reg:squarederror", BINARY), "classifier", "decision", xgb_margin
    ),
    "xgboost custom": binary(lambda: xgb("Classifier", logistic_loss, BINARY)),
    "xgboost two labels": Case(
        lambda: xgb("Classifier", "binary:logistic", TWO_LABELS),
        "multilabel",
        "log_odds",
        probabilities,
    ),
    "xgboost native two labels": Case(
        lambda: native_xgb("binary:logistic", TWO_LABELS), "multilabel", "log_odds"
    ),
    "xgboost quantile": Case(
        lambda: xgb("Regressor", "reg:quantileerror", SIGNAL, quantile_alpha=0.9),
        "regressor",
        "prediction",
    ),
    "xgboost crossing quantiles": Case(
        lambda: xgb("Regressor", "reg:quantileerror", SIGNAL, quantile_alpha=[0.45, 0.5, 0.55]),
        "regressor",
        "prediction",
        path="predict" if XGBOOST_VERSION > (3, 0) else "trees",
    ),
    **each(
        [f"lightgbm {name}" for name in ("l2", "l1", "huber", "fair", "quantile", "mape")],
        lambda name: Case(lambda: lgb("Regressor", name, SIGNAL), "regressor", "prediction"),
    ),
    **each(
        ["lightgbm poisson", "lightgbm gamma", "lightgbm tweedie"],
        lambda name: Case(lambda: lgb("Regressor", name, POSITIVE), "regressor", "log"),
    ),
    **each(
        ["lightgbm cross_entropy", "lightgbm binary"],
        lambda name: Case(lambda: lgb("Regressor", name, BINARY), "regressor", "log_odds"),
    ),
    **each(
        ["lightgbm lambdarank", "lightgbm rank_xendcg"],
        lambda name: Case(lambda: lgb("Ranker", name, GRADES), "ranker", "prediction"),
    ),
    **each(
        ["lightgbm multiclass", "lightgbm multiclassova"],
        lambda name: binary(lambda: lgb("Classifier", name, BINARY, num_class=2), two_columns),
    ),
    "lightgbm cross_entropy_lambda": Case(
        lambda: lgb("Regressor", "cross_entropy_lambda", SHARES),
        "regressor",
        "margin",
        path="predict",
    ),
    "lightgbm native ranker": Case(
        lambda: lgb("Ranker", "lambdarank", GRADES).booster_, "ranker", "prediction"
    ),
    "lightgbm classifier by cross_entropy": binary(
        lambda: lgb("Classifier", "cross_entropy", BINARY)
    ),
    "lightgbm classifier by l2": Case(
        lambda: lgb("Classifier", "l2", BINARY), "classifier", "decision", lgb_margin
    ),
    "lightgbm three against all": Case(
        lambda: lgb("Classifier", "multiclassova", GRADES), "classifier", "log_odds", probabilities
    ),
    "lightgbm custom binary": Case(
        lambda: lgb("Classifier", logistic_loss, BINARY), "classifier", "decision", lgb_margin
    ),
    "lightgbm custom multiclass": Case(
        lambda: lgb("Classifier", softmax_loss, GRADES), "classifier", "decision", lgb_margin
    ),
    "lightgbm custom regressor": Case(
        lambda: lgb("Regressor", logistic_loss, BINARY), "regressor", "prediction"
    ),
    **each(
        [
            f"catboost {name}"
            for name in ("MAE", "Huber:delta=1", "LogLinQuantile", "Expectile:alpha=0.3")
        ],
        lambda name: Case(lambda: cat("Regressor", name, POSITIVE), "regressor", "prediction"),
    ),
    **each(
        ["catboost Poisson", "catboost Tweedie:variance_power=1.5"],
        lambda name: Case(lambda: cat("Regressor", name, POSITIVE), "regressor", "log"),
    ),
    **each(
        [f"catboost {name}" for name in ("YetiRank", "PairLogit", "QueryRMSE", "QuerySoftMax")],
        lambda name: Case(lambda: cat("Ranker", name, GRADES), "ranker", "prediction"),
    ),
    **each(
        [
            "catboost CrossEntropy",
            "catboost Focal:focal_alpha=0.3;focal_gamma=2",
            "catboost MultiClass",
            "catboost MultiClassOneVsAll",
        ],
        lambda name: binary(lambda: cat("Classifier", name, BINARY)),
    ),
    **each(
        ["catboost MultiLogloss", "catboost MultiCrossEntropy"],
        lambda name: Case(
            lambda: cat("Classifier", name, TWO_LABELS), "multilabel", "log_odds", probabilities
        ),
    ),
    "catboost custom": binary(
        lambda: cat("Classifier", CatBoostLogisticLoss(), BINARY, eval_metric="Logloss")
    ),
    "catboost own threshold": binary(lambda: with_threshold(cat("Classifier", "Logloss", BINARY))),
    "catboost Cox": Case(lambda: cat("Regressor", "Cox", POSITIVE), "survival", "prediction"),
    "catboost SurvivalAft": Case(
        lambda: cat("Regressor", "SurvivalAft", np.column_stack([POSITIVE, POSITIVE + 1])),
        "survival",
        "prediction",
    ),
    "catboost uncertainty": Case(
        lambda: cat("Regressor", "RMSEWithUncertainty", SIGNAL), "regressor", "margin"
    ),
    "catboost quantiles": Case(
        lambda: cat("Regressor", "MultiQuantile:alpha=0.1,0.5,0.9", SIGNAL),
        "regressor",
        "prediction",
    ),
    "catboost sum of regressors": Case(
        lambda: catboost.sum_models([cat("Regressor", loss, SIGNAL) for loss in ("MAE", "RMSE")]),
        "regressor",
        "prediction",
    ),
    "catboost sum of classifiers": binary(
        lambda: summed(cat("Classifier", "Logloss", np.array(["no", "yes"])[BINARY])),
        lambda model: model.predict(X, "Probability")[:, 1],
    ),
    "catboost sum of three classes": Case(
        lambda: summed(cat("Classifier", "MultiClass", GRADES)),
        "classifier",
        "margin",
        lambda model: model.predict(X, "Probability"),
    ),
    "catboost sum of three against all": Case(
        lambda: summed(cat("Classifier", "MultiClassOneVsAll", GRADES)),
        "classifier",
        "log_odds",
        lambda model: model.predict(X, "Probability"),
    ),
}
if XGBOOST_VERSION >= (3, 4):
    CASES["xgboost expectiles"] = Case(
        lambda: xgb("Regressor", "reg:expectileerror", SIGNAL, expectile_alpha=[0.1, 0.5, 0.9]),
        "regressor",
        "prediction",
        path="predict",
    )
    CASES["xgboost expectile"] = Case(
        lambda: xgb("Regressor", "reg:expectileerror", SIGNAL, expectile_alpha=0.9),
        "regressor",
        "prediction",
    )


@cache
def fitted(name):
    return CASES[name].make()


def answer(predictor, response):
    return np.squeeze(predictor.bind(predictor.conform(X)).predict([response])[response])


def shap_totals(model, rows=X, options=None, **common):
    result = local.run(model, rows, "shap", options, **common)
    return np.squeeze(result.stacked("base_value") + result.stacked("shap").sum(axis=1))


@pytest.mark.parametrize("name", CASES)
def test_an_objective_has_its_kind_scale_and_the_librarys_predictions(name):
    case, model = CASES[name], fitted(name)
    predictor, expected = local.predictor_of(model, X), case.prediction(model)
    assert (predictor.kind, predictor.scale) == (case.kind, case.scale)
    assert predictor.path == case.path, predictor.why_not_fast
    assert np.ptp(expected) > 0
    assert_allclose(answer(predictor, "prediction"), expected, rtol=1e-5, atol=1e-6)
    if to_scale := {"log_odds": logit, "log": np.log}.get(case.scale):
        assert_allclose(answer(predictor, "raw"), to_scale(expected), atol=1e-5)
    is_softmax = case.kind == "classifier" and case.scale == "margin"
    has_probabilities = is_softmax or case.scale == "log_odds"
    assert (predictor.prediction_scale == "probability") == has_probabilities


@pytest.mark.parametrize(
    "name",
    [
        "xgboost hinge",
        "xgboost logitraw",
        "xgboost multi:softmax",
        "xgboost classifier by squared error",
        "lightgbm classifier by l2",
        "catboost MultiClass",
        "catboost MultiClassOneVsAll",
        "catboost own threshold",
        "xgboost two labels",
        "catboost MultiLogloss",
    ],
)
def test_a_classifier_picks_the_labels_that_its_library_does(name):
    model = fitted(name)
    assert_array_equal(answer(local.predictor_of(model, X), "label"), np.squeeze(predict(model)))


@pytest.mark.parametrize(
    "name", ["xgboost multi:softprob", "lightgbm multiclass", "catboost MultiClass"]
)
def test_shap_of_two_classes_under_a_softmax_adds_up_to_the_log_odds(name):
    expected = logit(CASES[name].prediction(fitted(name)))
    assert_allclose(shap_totals(fitted(name)), expected, atol=1e-5)


def test_two_classes_with_different_trees_against_all_keep_their_own_labels():
    model = lgb("Classifier", "multiclassova", BINARY, num_class=2, colsample_bytree=0.4).booster_
    predictor, expected = local.predictor_of(model, X), model.predict(X)
    assert (expected.argmax(axis=1) != (expected[:, 1] > 0.5)).any()
    assert_array_equal(answer(predictor, "label"), expected.argmax(axis=1))
    assert_allclose(answer(predictor, "raw"), logit(expected[:, 1]))
    assert "different trees" in predictor.why_not_fast


@pytest.mark.parametrize(
    "name",
    ["xgboost reg:logistic", "xgboost logitraw", "lightgbm cross_entropy", "catboost MultiLogloss"],
)
def test_any_probability_can_be_the_model_output(name):
    totals = shap_totals(fitted(name), options={"model_output": "probability"})
    assert_allclose(totals, CASES[name].prediction(fitted(name)), atol=1e-6)


@pytest.mark.parametrize("form", ["estimator", "booster", "pipeline"])
def test_the_margins_of_a_custom_objective_are_scored_as_margins(form):
    model = fitted("lightgbm custom binary")
    if form == "pipeline":
        model = make_pipeline(StandardScaler(), lgb("Classifier", logistic_loss, BINARY))
        model.fit(X, BINARY)
    margins = lgb_margin(model)
    common = {"classes": [0, 1]} if form == "booster" else {}
    model = model.booster_ if form == "booster" else model
    options = {"scoring": ["roc_auc", "accuracy"]}
    result = local.run(model, X.assign(y=BINARY), "permutation", options, label_col="y", **common)
    scores = result.tables["importance_repeats"].groupby("metric")["baseline_score"].first()
    assert scores["roc_auc"] == pytest.approx(roc_auc_score(BINARY, margins))
    assert scores["accuracy"] == pytest.approx(np.mean((margins > 0) == BINARY))
    assert result.block.predictor.prediction_scale == "decision"


@pytest.mark.parametrize(
    ("name", "centre"),
    [("catboost uncertainty", 0), ("catboost quantiles", 1), ("xgboost crossing quantiles", 1)],
)
def test_one_label_is_compared_with_the_mean_or_median(name, centre):
    model, frame = fitted(name), X.assign(y=SIGNAL)
    expected = model.predict(X)[:, centre]
    result = local.run(model, frame, "permutation", label_col="y")
    scores = result.tables["importance_repeats"]["baseline_score"]
    assert_allclose(scores, r2_score(SIGNAL, expected), atol=1e-6)
    assert (result.block.predictor.outputs, result.block.predictor.scale) == (["y"], "prediction")
    totals = shap_totals(model, frame[:5], {"background": X[:5]}, label_col="y")
    assert_allclose(totals, expected[:5], atol=1e-5)


def test_quantiles_without_a_median_are_refused_with_a_remedy_that_works():
    model, frame = cat("Regressor", "MultiQuantile:alpha=0.1,0.9", SIGNAL), X.assign(y=SIGNAL)
    with pytest.raises(sfi.OptionError, match=r"lambda rows: model.predict\(rows\)\[:, 0\]"):
        local.run(model, frame, "permutation", label_col="y")
    lowest = local.run(
        lambda rows: model.predict(rows)[:, 0],
        frame,
        "permutation",
        label_col="y",
        feature_cols=list(X),
    )
    scores = lowest.tables["importance_repeats"]["baseline_score"]
    assert_allclose(scores, r2_score(SIGNAL, model.predict(X)[:, 0]))


def test_the_slope_of_mean_and_variance_is_its_derivative():
    link, raw, direction = MeanAndVariance(), np.array([[0.3, -0.4]]), np.array([2.0, 3.0])
    expected = (link(raw + 1e-7 * direction) - link(raw)) / 1e-7
    assert_allclose(link.slope(raw, direction), expected, rtol=1e-5)


def reloaded(model, path, **options):
    model.save_model(str(path), **options)
    return load_file(path.read_bytes(), path.name)


@pytest.mark.parametrize("name", [name for name in CASES if not name.startswith("lightgbm")])
def test_a_saved_model_predicts_as_its_object_did(name, tmp_path):
    model = fitted(name)
    formats = [{"format": "cbm"}, {"format": "json"}] if name.startswith("catboost") else [{}]
    for options in formats:
        loaded = reloaded(model, tmp_path / "model.json", **options)
        assert type(loaded) is type(model)
        assert_allclose(predict(loaded), predict(model), atol=1e-9)
        predictor = local.predictor_of(loaded, X)
        assert (predictor.kind, predictor.scale) == (CASES[name].kind, CASES[name].scale)


def test_a_saved_ranker_still_stops_early(tmp_path):
    model = xgboost.XGBRanker(n_estimators=30, early_stopping_rounds=3, n_jobs=1)
    held_out = {"eval_set": [(X, GRADES[::-1])], "eval_qid": [QUERIES]}
    model.fit(X, GRADES, qid=QUERIES, verbose=False, **held_out)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    predictor = local.predictor_of(reloaded(model, tmp_path / "model.ubj"), X)
    assert predictor.path == "trees"
    assert_allclose(answer(predictor, "prediction"), model.predict(X), atol=1e-6)


@pytest.mark.parametrize("name", ["xgboost hinge", "xgboost logitraw", "lightgbm multiclass"])
def test_the_first_class_can_be_the_positive_one(name):
    case, model = CASES[name], fitted(name)
    opened = open_model(model, RunOptions(positive_class=0))
    predictor, own = local.predictor_of(opened, X), case.prediction(model)
    assert predictor.path == "trees", predictor.why_not_fast
    expected = -own if case.scale == "decision" else 1 - own
    assert_allclose(answer(predictor, "prediction"), expected, atol=1e-6)
