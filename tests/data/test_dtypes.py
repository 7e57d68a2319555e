"""Any pandas dtype that a model was fitted on gives the model's own numbers."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

import spark_featimp as sfi
from spark_featimp.data.wire import Field
from spark_featimp.methods.blocks import segment_names
from spark_featimp.methods.twins import find_twins
from spark_featimp.models.columns import Column
from spark_featimp.models.hashing import hash_column
from spark_featimp.models.model import ColumnSpec
from tests import local
from tests.data.dtypes import CODES, COLUMNS, N, on_the_wire
from tests.data.helpers import predictions

slow = pytest.mark.slow
A = np.random.default_rng(1).normal(size=N)
Y = A + CODES.to_numpy()


class Spelling:
    """Takes any dtype, and predicts from how each value is spelled."""

    def fit(self, X, _y):
        self.feature_names_in_ = list(X)
        return self

    def predict(self, X):
        def digest(value):
            value = float(value) if isinstance(value, Decimal | np.floating) else value
            return 0 if pd.isna(value) else sum(str(value).encode()) % 7

        return X["a"].to_numpy() + sum(np.array([digest(v) for v in X[c]]) for c in X if c != "a")


def one_hot():
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_pipeline(
        make_column_transformer((encoder, ["c"]), remainder="passthrough"), Ridge()
    )


def booster(library, name, **options):
    return lambda: getattr(pytest.importorskip(library), name)(n_estimators=3, n_jobs=1, **options)


MODELS = {
    "function": Spelling,
    "tree": lambda: DecisionTreeRegressor(max_depth=4, random_state=0),
    "ridge": Ridge,
    "one-hot": one_hot,
    "lightgbm": booster("lightgbm", "LGBMRegressor", min_child_samples=5, verbose=-1),
    "xgboost": booster("xgboost", "XGBRegressor", enable_categorical=True, tree_method="hist"),
}


@pytest.mark.parametrize("dtype", [name for name in COLUMNS if name != "object decimals"])
def test_a_column_is_restored_alike_in_every_batch_and_from_a_stored_table(dtype):
    column = COLUMNS[dtype].rename("c")
    layout, wire = on_the_wire(column.to_frame())
    stored = layout.by_name["c"].to_arrow(column)
    for rows in (
        wire,
        wire[:1],
        wire[1:3],
        wire[3:4],
        layout.to_wire({"c": stored}, pa.array(range(N))),
    ):
        found = layout.restore(rows)[0]["c"]
        pd.testing.assert_series_equal(found, column[rows.index], check_index=False)
        assert list(segment_names(found)) == list(segment_names(column)[rows.index])
        assert list(hash_column(found)) == list(hash_column(column)[rows.index])


@pytest.mark.filterwarnings("ignore")  # the libraries' own, about odd dtypes
@pytest.mark.parametrize("dtype", COLUMNS)
@pytest.mark.parametrize(
    "family", ["function", "tree", *(pytest.param(name, marks=slow) for name in list(MODELS)[2:])]
)
def test_every_method_gives_the_models_own_numbers(family, dtype):
    X, model = pd.DataFrame({"a": A, "c": COLUMNS[dtype]}), MODELS[family]()
    try:
        own = model.fit(X, Y).predict(X)
    except (TypeError, ValueError, AttributeError, NotImplementedError, KeyError):
        pytest.skip("the library itself refuses this dtype")
    layout, wire = on_the_wire(X.assign(y=Y))
    frame = layout.restore(wire)[0]
    predictor = local.predictor_of(model, frame, targets=["y"])

    def run(method, **options):
        return local.run(model, frame, method, options, predictor=predictor, label_col="y")

    shap = run("shap", background=frame[:2])
    np.testing.assert_allclose(shap.stacked("prediction")[:, 0], own, atol=1e-5)
    scores = run("permutation", n_repeats=1, scoring="neg_mean_absolute_error")
    baseline = scores.tables["importance_repeats"]["baseline_score"][0]
    assert baseline == pytest.approx(-np.abs(own - Y).mean(), abs=1e-5)
    first = X["c"].array.take([0] * N)
    curve = run("dependence", features=["c"], custom_values={"c": [frame["c"][0]]}).table
    assert curve["mean"][0] == pytest.approx(model.predict(X.assign(c=first)).mean(), abs=1e-5)
    uniform = run("dependence", features=["c"], grid="uniform", grid_resolution=4).table
    assert np.isfinite(uniform["mean"]).all()


@pytest.mark.parametrize("dtype", COLUMNS)
def test_a_copy_of_a_column_is_its_twin(dtype):
    X = pd.DataFrame({"a": A, "c": COLUMNS[dtype], "copy": COLUMNS[dtype]})
    columns = [Column(name, name, name, i, ColumnSpec()) for i, name in enumerate(X)]
    assert find_twins(X, columns)["twin"].to_dict() == {"c": "copy", "copy": "c"}


def test_all_dtypes_cross_spark(spark, any_size):
    X = pd.DataFrame({"a": A, **COLUMNS})
    model = Spelling().fit(X, Y)
    result = sfi.partial_dependence(model, X, "a", custom_values={"a": [0.0]}, by="period")
    curves = result.run.table("ice_sample")["predictions"].to_pylist()
    np.testing.assert_array_equal(np.ravel(curves), model.predict(X.assign(a=0.0)))


@slow
def test_a_default_run_takes_odd_dtypes(spark, tmp_path):
    X = pd.DataFrame({"a": A, **COLUMNS})
    used = ["a", "category of intervals", "period", "timedelta", "sparse float", "zoned time"]
    model = Spelling().fit(X[used], Y)
    result = sfi.explain(model, X.assign(y=Y), "y", output=tmp_path)
    np.testing.assert_allclose(predictions(result.shap), model.predict(X[used]))
    assert set(result.table["feature"]) == set(used)


def test_intervals_that_a_file_holds_as_text_become_the_levels_in_dtypes():
    bands = COLUMNS["category of intervals"]
    field = Field("c", pa.string(), dtype=bands.dtype)
    pd.testing.assert_series_equal(
        field.restore(bands.astype(object).map(str, na_action="ignore")), bands
    )


def test_durations_get_a_grid_of_seconds():
    X = pd.DataFrame({"wait": pd.to_timedelta(np.arange(N), "ms")})
    options = {"grid": "uniform", "grid_resolution": 5}
    table = local.run(
        lambda X: X["wait"].dt.total_seconds(), X, "dependence", options, feature_cols=["wait"]
    ).table
    np.testing.assert_allclose(table["mean"], table["value"])
    assert list(table["kind"]) == ["number"] * 5


def test_segments_of_a_zoned_time_have_one_name_in_every_block():
    times = pd.to_datetime(["2024-03-01 00:00", "2024-03-01 12:00"]).tz_localize("Asia/Seoul")
    frame = pd.DataFrame({"a": A, "when": times[[0] * (N - 1) + [1]]})
    model = Ridge().fit(frame[["a"]], Y)
    table = local.run(model, frame, "dependence", by="when", n_blocks=3).table
    assert dict(table.groupby("segment")["n_rows"].max()) == {
        "2024-03-01": N - 1,
        "2024-03-01 12:00:00+09:00": 1,
    }
