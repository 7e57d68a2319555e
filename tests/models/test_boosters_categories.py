"""A booster's category columns get their training codes, whatever type the data gives them."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import spark_featimp as sfi
from spark_featimp.models.formats import load_file
from tests import local

pytestmark = pytest.mark.filterwarnings("ignore")
keeps_no_levels = pytest.mark.skipif(
    hasattr(xgboost.Booster, "get_categories"), reason="XGBoost keeps the levels since 3.1"
)
N_ROWS = 300


def shops(levels, *, ordered=True):
    """`size` is a pandas category. `floor` and `open` hold integers that could be its codes."""
    random = np.random.default_rng(0)
    codes = random.integers(len(levels), size=N_ROWS)
    X = pd.DataFrame(
        {
            "floor": random.integers(len(levels), size=N_ROWS),
            "size": pd.Categorical.from_codes(codes, levels, ordered=ordered),
            "open": random.integers(2, size=N_ROWS),
            "rent": random.normal(size=N_ROWS),
        }
    )
    return X, 3 * codes + 2 * (X["floor"] % 2) + X["open"] + X["rent"]


def as_from_spark(X):
    return X.astype({name: X[name].cat.categories.dtype for name in X.select_dtypes("category")})


def fit_lightgbm(X, y, **options):
    return lightgbm.LGBMRegressor(n_estimators=5, verbose=-1, n_jobs=1).fit(X, y, **options)


def assert_predicts(model, data, expected):
    predictor = local.predictor_of(model, data)
    assert predictor.path == "trees", predictor.why_not_fast
    rows = predictor.conform(data)
    assert_allclose(predictor.bind(rows).predict(["raw"])["raw"][:, 0], expected, atol=1e-5)
    assert_allclose(predictor.predict(rows, "prediction")[:, 0], expected, atol=1e-5)


@pytest.mark.parametrize("declared", ["auto", ["floor"], ["floor", "size"]], ids=str)
@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.parametrize("levels", [[10, 20, 30], [1, 2, 3], [0, 1, 2], ["S", "M", "L"]], ids=str)
def test_lightgbm_levels_go_to_the_column_that_had_them(levels, ordered, declared):
    X, y = shops(levels, ordered=ordered)
    model = fit_lightgbm(X, y, categorical_feature=declared)
    saved = load_file(model.booster_.model_to_string().encode(), "model.txt")
    assert_predicts(model, X, model.predict(X))
    assert_predicts(saved, as_from_spark(X), model.predict(X))


def test_lightgbm_levels_of_several_columns_keep_their_order():
    X, y = shops([10, 20, 30])
    X["city"] = pd.Categorical(np.where(X["rent"] > 0, "Seoul", "Busan"))
    X["year"] = pd.Categorical([2024] * N_ROWS, [2023, 2024])
    X.insert(0, "grade", pd.Categorical(np.where(y > 4, 1, 2), [3, 2, 1], ordered=True))
    model = fit_lightgbm(X, y)
    assert_predicts(model, as_from_spark(X), model.predict(X))


@pytest.mark.parametrize("declared", ["auto", [1]], ids=str)
def test_lightgbm_levels_find_their_column_through_a_pipeline(declared):
    X, y = shops([10, 20, 30])
    scale = make_column_transformer((StandardScaler(), ["rent"]), remainder="passthrough")
    last = lightgbm.LGBMRegressor(n_estimators=5, verbose=-1, n_jobs=1)
    model = make_pipeline(scale.set_output(transform="pandas"), last)
    model.fit(X, y, lgbmregressor__categorical_feature=declared)
    assert_predicts(model, as_from_spark(X), model.predict(X))


def test_lightgbm_levels_that_fit_two_columns_are_refused_with_a_remedy_that_works():
    X, y = shops([2, 0, 1])
    model = fit_lightgbm(X, y, categorical_feature=["floor"])
    with pytest.raises(sfi.DataError, match=r"Both 'floor' and 'size'.*dtypes="):
        local.predictor_of(model, as_from_spark(X))
    assert_predicts(model, as_from_spark(X).astype({"size": "category"}), model.predict(X))


def test_lightgbm_levels_never_go_to_a_column_that_was_marked_by_mistake():
    X, y = shops([10, 20, 30])
    model = fit_lightgbm(X, y, categorical_feature=["floor"])
    with pytest.raises(sfi.DataError, match="values of 'floor' fit none"):
        local.predictor_of(model, as_from_spark(X).astype({"floor": "category"}))


@pytest.mark.parametrize("dtypes", [{}, {"size": "category"}], ids=str)
def test_lightgbm_takes_an_ordered_integer_category_from_spark(spark, dtypes):
    X, y = shops([10, 20, 30])
    model = fit_lightgbm(X, y, categorical_feature=["floor"])
    data = spark.createDataFrame(as_from_spark(X).assign(id=range(N_ROWS)))
    values = sfi.shap_values(model, data, id_col="id", dtypes=dtypes).to_shap()
    assert_allclose(values.values, model.predict(X, pred_contrib=True)[:, :-1], atol=1e-6)


def fit_xgboost(X, y, **options):
    options = {"n_estimators": 5, "enable_categorical": True, "max_cat_to_onehot": 1, **options}
    return xgboost.XGBRegressor(n_jobs=1, **options).fit(X, y)


@pytest.mark.parametrize("number", ["q", "float"])
def test_xgboost_takes_integer_codes_that_were_declared_categories(number):
    X, y = shops([0, 2, 3, 7])
    X = as_from_spark(X)
    model = fit_xgboost(X, y, feature_types=["c", "c", number, number])
    X.loc[:5, "size"] = [1, 9, -1, 2, 0, 7]
    assert_predicts(model, X, model.predict(X))
    if number == "q":
        assert_predicts(model.get_booster(), X, model.predict(X))


def test_xgboost_codes_that_could_be_levels_are_refused_with_a_remedy_that_works(tmp_path):
    X, y = shops([0, 2, 3, 7])
    X = as_from_spark(X)
    model = fit_xgboost(X, y, feature_types=["int", "c", "int", "float"])
    model.save_model(tmp_path / "model.json")
    loaded = sfi.load_model(tmp_path / "model.json")
    with pytest.raises(sfi.DataError, match="fitted on integer codes, list 0, 1, 2"):
        local.predictor_of(loaded, X)
    assert_predicts(loaded, X.astype({"size": pd.CategoricalDtype(range(8))}), model.predict(X))


@keeps_no_levels
def test_an_older_xgboost_never_takes_integer_levels_for_codes():
    X, y = shops([10, 20, 30], ordered=False)
    with pytest.raises(sfi.DataError, match="does not keep its levels"):
        local.predictor_of(fit_xgboost(X, y), as_from_spark(X))


@keeps_no_levels
def test_an_older_xgboost_needs_its_levels_listed(spark):
    X, y = shops(["L", "M", "S"], ordered=False)
    model = fit_xgboost(X, y)
    X = X.sort_values("size", ascending=False, ignore_index=True)[:220]
    data = spark.createDataFrame(as_from_spark(X).assign(id=range(len(X))))
    with pytest.raises(sfi.OptionError, match=r"training order: dtypes=\{'size'"):
        sfi.shap_values(model, data, id_col="id", dtypes={"size": "category"})
    values = sfi.shap_values(model, data, id_col="id", dtypes={"size": ["L", "M", "S"]}).to_shap()
    assert_allclose(values.values.sum(axis=1) + values.base_values, model.predict(X), atol=1e-5)
