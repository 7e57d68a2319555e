"""Offsets and exposures, judged by each library's own way to add them."""

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

import spark_featimp as sfi
from tests import local

pytestmark = pytest.mark.filterwarnings("ignore")

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(4000, 3)), columns=["age", "power", "noise"])
EXPOSURE = RANDOM.uniform(0.01, 1, len(X))
CLAIMS = RANDOM.poisson(0.2 * np.exp(0.5 * X["age"] + 0.4 * X["power"] - 0.2) * EXPOSURE)
OFFSET = np.log(EXPOSURE)
ROWS = X.assign(y=CLAIMS, log_exposure=OFFSET)


def with_xgboost(columns=X):
    model = xgboost.XGBRegressor(objective="count:poisson", n_estimators=40, max_depth=2)
    model.fit(X[list(columns)], CLAIMS, base_margin=OFFSET)
    return model, lambda rows: model.predict(rows[list(columns)], base_margin=OFFSET)


def with_native_xgboost():
    model = with_xgboost()[0].get_booster()
    return model, lambda rows: model.predict(xgboost.DMatrix(rows, base_margin=OFFSET))


def with_a_mixing_pipeline():
    booster = xgboost.XGBRegressor(objective="count:poisson", n_estimators=5)
    model = make_pipeline(Normalizer(), booster).fit(X, CLAIMS, xgbregressor__base_margin=OFFSET)
    return model, lambda rows: model.predict(rows, base_margin=OFFSET)


def with_lightgbm(columns=X):
    model = lightgbm.LGBMRegressor(objective="poisson", n_estimators=10, verbose=-1)
    model.fit(X[list(columns)], CLAIMS, init_score=OFFSET)
    return model, lambda rows: np.exp(model.predict(rows[list(columns)], raw_score=True) + OFFSET)


def with_catboost(columns=X):
    model = catboost.CatBoostRegressor(
        10, loss_function="Poisson", verbose=0, allow_writing_files=False
    )
    model.fit(X[list(columns)], CLAIMS, baseline=OFFSET)
    return model, lambda rows: model.predict(catboost.Pool(rows[list(columns)], baseline=OFFSET))


def with_a_rate(estimator):
    model = estimator.fit(X, CLAIMS / EXPOSURE, sample_weight=EXPOSURE)
    return model, lambda rows: model.predict(rows) * EXPOSURE


FITS = {
    "xgboost": with_xgboost,
    "native xgboost": with_native_xgboost,
    "no fast path": with_a_mixing_pipeline,
    "lightgbm": with_lightgbm,
    "catboost": with_catboost,
    "glm": lambda: with_a_rate(PoissonRegressor(alpha=0)),
    "hist": lambda: with_a_rate(HistGradientBoostingRegressor(loss="poisson", max_iter=10)),
}


@pytest.mark.parametrize("name", FITS)
def test_curves_scores_and_shap_values_include_the_offset(name):
    model, predict = FITS[name]()
    methods = {
        "permutation": {"scoring": "r2", "n_repeats": 1},
        "dependence": {"features": "age", "custom_values": {"age": [-1.0, 1.0]}},
        "shap": {"background": X[:3], "max_samples": 10},
    }
    tables = local.explain(
        model, ROWS, methods=methods, label_col="y", offset_col="log_exposure"
    ).tables
    assert_allclose(
        tables["pdp"]["mean"], [predict(X.assign(age=x)).mean() for x in (-1.0, 1.0)], rtol=1e-5
    )
    assert_allclose(
        tables["importance_repeats"]["baseline_score"], r2_score(CLAIMS, predict(X)), atol=1e-6
    )
    sample = tables["shap_sample"]
    assert_allclose(np.exp(sample["prediction"]), predict(X)[sample["row_id"]], rtol=1e-5)


def test_an_offset_of_zero_gives_the_rate():
    table = local.run(
        with_xgboost()[0],
        ROWS.assign(log_exposure=0.0),
        "dependence",
        {"features": "noise"},
        offset_col="log_exposure",
    ).table
    assert table["mean"].median() == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize("fit", [with_xgboost, with_lightgbm, with_catboost])
def test_refits_are_given_the_offset(fit):
    (model, predict), (_, without) = fit(), fit(["power", "noise"])
    options = {"train_data": ROWS, "features": "age", "scoring": "r2"}
    table = local.run(
        model, ROWS, "drop_column", options, label_col="y", offset_col="log_exposure"
    ).table
    assert_allclose(
        table["mean"], r2_score(CLAIMS, predict(X)) - r2_score(CLAIMS, without(X)), atol=1e-6
    )


@pytest.mark.parametrize("positive_class", [0, 1])
def test_predicted_labels_include_the_offset(positive_class):
    y, offset = (CLAIMS > 0).astype(int), OFFSET + 2
    model = xgboost.XGBClassifier(n_estimators=3).fit(X, y, base_margin=offset)
    options = {"label_col": "y", "offset_col": "o", "positive_class": positive_class}
    result = local.run(model, X.assign(y=y, o=offset), "permutation", scoring="accuracy", **options)
    expected = accuracy_score(y, model.predict(X, base_margin=offset))
    assert_allclose(result.tables["importance_repeats"]["baseline_score"], expected)


def test_the_exposures_own_gain_is_not_the_models():
    model, predict = FITS["glm"]()
    _, advice = local.rank(model, ROWS, ["permutation"], scoring="r2", offset_col="log_exposure")
    one_rate = EXPOSURE * predict(X).sum() / EXPOSURE.sum()
    assert advice.constant_score == pytest.approx(r2_score(CLAIMS, one_rate))


@pytest.mark.parametrize(
    ("model", "method", "options"),
    [
        (RandomForestRegressor(2), "dependence", {}),
        (xgboost.XGBClassifier(n_estimators=1), "dependence", {}),  # of several classes
        (PoissonRegressor(), "permutation", {"scoring": lambda model, X, y: 0.0}),
        (PoissonRegressor(), "drop_column", {"train_data": ROWS}),
        (
            xgboost.XGBRegressor(n_estimators=1),
            "drop_column",
            {"train_data": ROWS, "features": {"all": list(X)}},
        ),
    ],
    ids=["forest", "multiclass", "own scorer", "fit without one", "nothing left"],
)
def test_an_offset_that_cannot_be_honoured_is_refused(model, method, options):
    with pytest.raises(sfi.OptionError, match="offset_col"):
        local.run(
            model.fit(X, CLAIMS.clip(0, 2)),
            ROWS,
            method,
            options,
            label_col="y",
            offset_col="log_exposure",
        )
