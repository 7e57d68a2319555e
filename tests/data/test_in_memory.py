"""Arrays, Polars frames, Arrow tables and separate labels give the pandas frame's result."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import spark_featimp as sfi
from spark_featimp.data.frames import as_frame, separate_labels
from tests.data.helpers import FEATURES, means

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(100, 3)), columns=["a", "y", "c"])
Y = (X @ [3, 2, 1] + RANDOM.normal(size=100)).to_numpy()
FORMS = {
    "array": lambda: (X.to_numpy(), Y),
    "frame and list": lambda: (X, Y.tolist()),
    "frame and series": lambda: (X, pd.Series(Y, name="y")),
    "polars": lambda: (pl.from_pandas(X), pl.Series("target", Y)),
    "arrow": lambda: (pa.Table.from_pandas(X), pa.array(Y)),
}


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("has_names", [True, False])
@pytest.mark.parametrize("form", FORMS)
def test_model_x_y_equals_scikit_learn(spark, form, has_names):
    rows = X if has_names else X.to_numpy()
    model = Ridge().fit(rows, Y)
    result = sfi.permutation_importance(model, *FORMS[form]())
    names = ["x0", "x1", "x2"] if form == "array" and not has_names else list(X)
    expected = permutation_importance(model, rows, Y, random_state=0).importances_mean
    assert_allclose(means(result)[names], expected)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_text_and_missing_values_arrive_as_from_pandas(spark, cars, car_model, convert):
    result = sfi.shap_values(car_model, convert(cars), id_col="id", background=convert(cars[:4]))
    assert_allclose(result.sample["prediction"], car_model.predict(cars[FEATURES]))
    assert result.sample["id"].to_pylist() == cars["id"].tolist()


def test_a_pipeline_that_was_fitted_on_polars(spark):
    labels, rows = np.where(Y > 0, "yes", "no"), pl.from_pandas(X)
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(rows, labels)
    result = sfi.explain(model, rows, labels, background=X[:5].to_numpy())
    assert_allclose(result.shap.sample["prediction"], model.decision_function(rows))
    assert "yes" not in str(result.info.options)


@pytest.mark.parametrize("is_fitted", [True, False])
def test_drop_column_takes_pairs_of_arrays(spark, is_fitted):
    rows, model = X.to_numpy(), Ridge().fit(X[:60].to_numpy(), Y[:60])
    given = model if is_fitted else Ridge()
    result = sfi.drop_column_importance(given, (rows[:60], Y[:60]), rows[60:], Y[60:])
    without = Ridge().fit(rows[:60, 1:], Y[:60]).score(rows[60:, 1:], Y[60:])
    assert means(result)["x0"] == pytest.approx(model.score(rows[60:], Y[60:]) - without)


@pytest.mark.parametrize(
    ("label_col", "expected"),
    [
        (["a", "c"], ["a", "c"]),
        (np.array(["a", "c"]), ["a", "c"]),
        ([2024], [2024]),
        (np.column_stack([Y, Y]), ["y0", "y1"]),
        (pd.DataFrame({"price": Y, "A": Y}), ["price", "A (label)"]),
    ],
)
def test_names_are_told_from_labels(label_col, expected):
    assert list(separate_labels(X, label_col)[1]) == expected


def test_labels_that_cannot_be_matched_are_refused(spark):
    with pytest.raises(sfi.DataError, match="in another order"):
        as_frame((X, pd.Series(Y)[::-1]), [], ["target"])
    with pytest.raises(sfi.DataError, match="only with data in memory"):
        sfi.permutation_importance(Ridge().fit(X, Y), spark.createDataFrame(X), Y)
    with pytest.raises(sfi.DataError, match=r"shape \(100,\)"):
        sfi.partial_dependence(Ridge().fit(X, Y), Y)
