"""A pandas frame's unique index is its row id, and its rows keep their order."""

import numpy as np
import pandas as pd
import pytest
from sklearn import inspection
from sklearn.linear_model import SGDRegressor
from sklearn.tree import DecisionTreeRegressor

import spark_featimp as sfi
from spark_featimp.data.pandas_frames import index_ids
from spark_featimp.methods import shap as shap_method
from tests.data.helpers import means, predictions, read_columns

N = 40
ORDER = np.random.default_rng(0).permutation(N)
DAYS = pd.date_range("2024-03-01", periods=N)[ORDER]
INDEXES = {
    "integers": pd.Index(ORDER, name="customer"),
    "text": pd.Index([f"c{i}" for i in ORDER]),
    "times": DAYS,
    "zoned times": DAYS.tz_localize("Europe/Berlin"),
    "dates": pd.Index(DAYS.date),
    "periods": DAYS.to_period("D"),
    "categories": pd.CategoricalIndex([f"c{i}" for i in ORDER]),
    "two levels": pd.MultiIndex.from_arrays([ORDER % 2, DAYS], names=["shop", "day"]),
}


def customers(index=INDEXES["integers"]):
    X = pd.DataFrame(np.random.default_rng(1).normal(size=(N, 2)), index, ["a", "b"])
    return X, 2 * X["a"] + X["b"] ** 2


@pytest.mark.parametrize("kind", INDEXES)
def test_shap_rows_are_found_by_label_and_keep_their_order(spark, any_size, kind):
    X, y = customers(INDEXES[kind])
    model = DecisionTreeRegressor().fit(X, y)
    result = sfi.shap_values(model, X)
    np.testing.assert_allclose(predictions(result), model.predict(X))
    np.testing.assert_array_equal(result.to_shap().data, X)
    assert result.row(X.index[7])["value"].to_pylist() == [X.iloc[7].to_dict()]


def test_the_ids_are_in_to_shap_and_in_a_stored_run(spark, tmp_path):
    X, y = customers()
    result = sfi.shap_values(DecisionTreeRegressor().fit(X, y), X)
    assert list(result.to_shap().instance_names) == list(map(str, X.index))
    stored = pd.read_parquet(f"{result.write(tmp_path)}/shap_values").set_index("customer")
    np.testing.assert_allclose(stored["prediction"][X.index], y)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["integers", "times", "zoned times", "two levels"])
def test_a_row_outside_the_sample_is_found(spark, any_size, monkeypatch, tmp_path, kind):
    monkeypatch.setattr(shap_method, "_MOST_SAMPLE_ROWS", 1)
    X, y = customers(INDEXES[kind])
    result = sfi.shap_values(DecisionTreeRegressor().fit(X, y), X)
    assert len(result.sample) == 1
    found = [result.row(label)["prediction"][0].as_py() for label in X.index[:2]]
    result.write(tmp_path)
    found += [result.row(label)["prediction"][0].as_py() for label in X.index[2:4]]
    np.testing.assert_allclose(found, y.iloc[:4])


def test_permutation_importance_equals_scikit_learns_on_the_frame_as_given(spark):
    X, y = customers()
    model = DecisionTreeRegressor(max_depth=4).fit(X, y)
    result = sfi.permutation_importance(model, X.assign(y=y), "y", scoring="r2", n_repeats=2)
    expected = inspection.permutation_importance(model, X, y, n_repeats=2, random_state=0)
    np.testing.assert_allclose(means(result)[["a", "b"]], expected.importances_mean)


def test_drop_column_refits_in_the_frames_order(spark, any_size):
    X, y = customers()

    def fit(columns):
        return SGDRegressor(shuffle=False, max_iter=2, tol=None).fit(X[columns], y)

    frame, model = X.assign(y=y), fit(["a", "b"])
    result = sfi.drop_column_importance(model, frame, frame, "y", scoring="r2")
    expected = model.score(X, y) - fit(["b"]).score(X[["b"]], y)
    assert means(result)["a"] == pytest.approx(expected, abs=1e-12)


def test_id_col_still_orders_and_names_the_rows(spark):
    X, _ = customers()
    assert list(read_columns(X, "a", id_col="customer").index) == list(range(N))
    assert list(read_columns(X, "a", id_col="b").index) == sorted(X["b"])


def test_the_levels_of_an_index_can_be_named_as_columns(spark):
    X, _ = customers(INDEXES["two levels"])
    assert list(read_columns(X, "shop")["shop"]) == list(ORDER % 2)


@pytest.mark.parametrize(
    ("index", "name", "ids"),
    [
        (pd.RangeIndex(2), "row_id", [0, 1]),
        (pd.Index([9, 4]), "row_id", [9, 4]),
        (pd.Index([9, 4], name="customer"), "customer", [9, 4]),
        (pd.Index([9, 4], name="same"), "same", [9, 4]),
        (pd.Index([9, 4], name="other"), "row_id", [9, 4]),
        (pd.Index([9, 4], name="Prediction"), "row_id", [9, 4]),
        (pd.Index([9, 4], name=0), "row_id", [9, 4]),
        (pd.Index([2**64 - 1, 4], dtype="uint64"), "row_id", [2**64 - 1, 4]),
        (pd.Index([9, "a"]), "row_id", ["9", "a"]),
        (pd.MultiIndex.from_tuples([("a", 9), ("a", 4)]), "row_id", ["(a, 9)", "(a, 4)"]),
        (pd.Index([9, 9], name="repeated"), "row_id", [0, 1]),
        (pd.Index([9, np.nan], name="incomplete"), "row_id", [0, 1]),
        (pd.to_datetime([1, 2]).rename("within a microsecond"), "row_id", [0, 1]),
    ],
)
def test_the_name_and_values_of_the_ids(index, name, ids):
    field, found = index_ids(
        pd.DataFrame({"same": [9, 4], "other": [4, 9]}, index),
        {"prediction", "rank", "shap", "value"},
    )
    assert (field.name, found.to_pylist()) == (name, ids)
