"""Ordinary data that breaks tools of this kind, through the API and through the command line."""

import joblib
import numpy as np
import pandas as pd
import pytest
import yaml
from sklearn.compose import make_column_transformer
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

import spark_featimp as sfi
from spark_featimp.spark.engine import SparkEngine
from tests.data.helpers import FEATURES, means, predictions
from tests.plots.drawn import row_names

slow = pytest.mark.slow
MSE = "neg_mean_squared_error"
ODD_NAMES = ["a.b", "with space", "back`tick", "연식", "x" * 100, "it's; -- ${x}"]


@pytest.fixture(params=["api", pytest.param("command line", marks=slow)])
def explain(request, spark, featimp, tmp_path):
    """Takes a pandas frame, or a Spark one whose partitions become files."""

    def through_api(model, data, methods, **keys):
        return sfi.explain(model, data, methods=methods, **keys)

    def through_command_line(model, data, methods, **keys):
        paths = {key: str(tmp_path / key) for key in ("model", "data", "output")}
        joblib.dump(model, paths["model"])
        if isinstance(data, pd.DataFrame):
            data.to_parquet(paths["data"], index=False)
        else:
            data.write.mode("overwrite").parquet(paths["data"])
        (tmp_path / "job.yaml").write_text(yaml.safe_dump(paths | keys | {"methods": methods}))
        featimp("run", "--config", tmp_path / "job.yaml", "--no-report")
        return sfi.load_results(paths["output"])

    return through_api if request.param == "api" else through_command_line


def linear(X, weights):
    y = X.to_numpy() @ weights
    return LinearRegression().fit(X, y), X.assign(y=y, key=range(len(X)))


def normal(n_rows, names):
    return pd.DataFrame(np.random.default_rng(0).normal(size=(n_rows, len(names))), columns=names)


def test_columns_in_another_order_and_values_that_start_with_a_space(explain, cars, car_model):
    methods = {"permutation": {"n_repeats": 2}, "dependence": {"features": ["model"]}}
    result = explain(car_model, cars.iloc[:, ::-1], methods, label_col="price", id_col="id")
    expected = permutation_importance(
        car_model, cars[FEATURES], cars["price"], n_repeats=2, random_state=0
    )
    found = means(result.permutation)[FEATURES]
    np.testing.assert_allclose(found, expected.importances_mean, atol=1e-12)
    assert set(result.dependence.table["category"]) == {" 5 Series", " X1", "i3"}
    assert result.info.unseen == {}


def test_odd_names_stay_in_every_table_and_plot(explain):
    model, data = linear(normal(100, ODD_NAMES), np.arange(1, 7))
    data = data.rename(columns={"y": "the.label", "key": "the `id`"})
    methods = ["permutation", "dependence", "shap"]
    result = explain(model, data, methods, label_col="the.label", id_col="the `id`")
    for table in result.tables.values():
        assert set(table["feature"]) == set(ODD_NAMES)
    assert result.shap.values.schema["shap"].dataType.names == ODD_NAMES
    assert result.shap.values.columns[0] == "the `id`"
    assert result.shap.to_shap().feature_names == ODD_NAMES
    drawn = row_names(result.permutation.plot.bar())
    assert {name[:20] for name in drawn} == {name[:20] for name in ODD_NAMES}  # long ones are cut


@slow
def test_lightgbm_names_get_their_spaces_back(explain):
    lightgbm = pytest.importorskip("lightgbm")
    X = normal(60, ["engine size", "fuel_type", "연식 년"])
    model = lightgbm.LGBMRegressor(n_estimators=3, verbose=-1).fit(X, X["engine size"])
    assert set(explain(model, X, ["impurity", "shap"]).table["feature"]) == set(X)


def test_an_absent_column_is_named_with_its_near_match(explain, cars, car_model):
    with pytest.raises((sfi.DataError, SystemExit), match=r"'owners' \(did you mean 'owner'"):
        explain(car_model, cars.rename(columns={"owners": "owner"}), ["shap"])


def test_two_columns_of_one_name_in_spark_and_in_a_file(spark, featimp, tmp_path, cars, car_files):
    model, twice = car_files / "model.joblib", pd.concat([cars, cars[["year"]]], axis=1)
    rows = spark.read.parquet(str(car_files / "cars.parquet")).selectExpr("*", "1 AS year")
    with pytest.raises(sfi.DataError, match="2 columns for 'year'"):
        sfi.explain(joblib.load(model), rows)
    twice.to_csv(tmp_path / "data.csv")
    with pytest.raises(SystemExit, match="2 columns for 'year'"):
        featimp("check", "--model", model, "--data", tmp_path / "data.csv")


@slow
def test_data_sorted_and_partitioned_by_the_strongest_feature(spark, explain):
    model, data = linear(normal(150_000, ["a", "b"]), [3, 1])
    rows = spark.createDataFrame(data).repartitionByRange(8, "a").sortWithinPartitions("a")
    methods = {"permutation": {"scoring": MSE, "n_repeats": 2}}
    result = explain(model, rows, methods, label_col="y")
    np.testing.assert_allclose(means(result)[["a", "b"]], [2 * 3**2, 2 * 1**2], rtol=0.02)


@slow
def test_many_copies_of_eight_rows_are_shuffled_fairly_on_all_cores(spark, explain, monkeypatch):
    model, data = linear(
        pd.DataFrame(np.indices([2] * 3).reshape(3, -1).T, columns=[*"abc"]), [3, 2, 1]
    )
    rows = spark.createDataFrame(data.drop(columns="key")).crossJoin(spark.range(25_000)).drop("id")
    planned, plan = [], SparkEngine.partitioned
    monkeypatch.setattr(
        SparkEngine, "partitioned", lambda *a: planned.append(plan(*a)) or planned[-1]
    )
    result = explain(model, rows, {"permutation": {"scoring": MSE}}, label_col="y")
    np.testing.assert_allclose(means(result)[[*"abc"]], [9 / 2, 4 / 2, 1 / 2], rtol=0.01)
    sizes = planned[-1][0].rdd.glom().map(len).collect()
    assert len(sizes) >= 2
    assert max(sizes) < 0.6 * sum(sizes)


def test_partitions_that_each_hold_one_class_give_the_pooled_auc(spark, explain, any_size):
    X = normal(60, ["a", "b"])
    y = (X["a"] + np.cos(np.arange(60)) > 0).astype(int)
    model = LogisticRegression().fit(X, y)
    rows = spark.createDataFrame(X.assign(y=y)).repartitionByRange(2, "y")
    methods = {"permutation": {"scoring": "roc_auc", "n_repeats": 1}}
    scores = explain(model, rows, methods, label_col="y").permutation.repeats["baseline_score"]
    np.testing.assert_allclose(scores, roc_auc_score(y, model.decision_function(X)), atol=1e-4)


def test_three_rows_in_64_partitions(spark, explain):
    _, data = linear(normal(3, ["a", "b"]), [3, 1])
    model = DecisionTreeRegressor().fit(data[["a", "b"]], data["y"])
    rows = spark.createDataFrame(data).repartition(64)
    result = explain(model, rows, None, label_col="y", id_col="key")
    np.testing.assert_allclose(predictions(result.shap), data["y"])
    assert set(result.permutation.table["n_rows"]) == {3}


class Typed:
    """Adds up its columns, and refuses any that has lost its type."""

    feature_names_in_ = ("count", "single", "gaps", "word")

    def predict(self, X):
        assert list(map(str, X.dtypes[:2])) == ["int32", "float32"]
        words = X["word"].map({"a": 1, "b": 2}).fillna(50).astype(float)
        return X["count"] + X["single"].astype(float) + X["gaps"].fillna(100) + words


def test_grids_keep_their_columns_type_and_end_with_one_missing_point(explain, any_size):
    i = pd.Series(np.arange(45))
    data = pd.DataFrame(
        {
            "count": (i**2).astype("int32"),
            "single": (i / 7).astype("float32"),
            "gaps": (i / 3).mask(i % 5 == 0),
            "word": pd.Series(["a", "b", None] * 15),
        }
    )
    pdp = explain(Typed(), data, {"dependence": {"grid_resolution": 6}}).dependence.table
    for name, grid in pdp.groupby("feature"):
        values = grid["category" if name == "word" else "value"].where(grid["kind"] != "missing")
        assert values.isna().tolist() == [False] * (len(grid) - 1) + [data[name].hasnans]
        assert set(values.dropna()) <= set(data[name].dropna().tolist())
        scored = (data.assign(**{name: v}).astype(data.dtypes[:2].to_dict()) for v in values)
        np.testing.assert_allclose(grid["mean"], [Typed().predict(X).mean() for X in scored])


def test_a_nearly_constant_column_and_a_constant_one(explain):
    X = normal(200, ["a"]).assign(rare=[0.0] * 194 + [1, 2, 3, 4, 5, 6], constant=7.0)
    y = X["a"] + X["rare"]
    model = KNeighborsRegressor(2).fit(X, y)
    result = explain(model, X.assign(y=y), ["permutation", "dependence"], label_col="y")
    grids = result.dependence.table.groupby("feature")["value"].agg(list)
    assert (grids["rare"], grids["constant"]) == ([0, 1, 2, 3, 4, 5, 6], [7])
    assert means(result.permutation)["constant"] == 0


def test_unit_weights_with_max_samples_give_the_unweighted_result(spark, explain, any_size):
    model, data = linear(normal(100, ["a", "b"]), [3, 1])
    rows = spark.createDataFrame(data.assign(w=1))  # without ids, which then come from content
    plain, weighted = (
        explain(model, rows, {"permutation": {"max_samples": 40} | more}, label_col="y")
        for more in ({}, {"weight_col": "w"})
    )
    np.testing.assert_allclose(means(weighted), means(plain), rtol=1e-9)
    assert set(weighted.table["n_rows"]) == {40}


def test_dependence_on_correlated_binary_features(explain):
    cells = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "y": [0.3, 0.7, 0.9, 0.1]})
    data = cells.loc[cells.index.repeat([160, 40, 40, 160])]
    model = DecisionTreeRegressor().fit(data[["a", "b"]], data["y"])
    pdp = explain(model, data, ["dependence"]).dependence.table
    np.testing.assert_allclose(pdp["mean"], [0.5, 0.5, 0.6, 0.4])


@slow
def test_a_real_csv_whose_values_start_with_a_space(spark, reference_data):
    data = pd.read_csv(reference_data / "bmw.csv")
    steps = make_column_transformer((OneHotEncoder(), ["model"]), remainder="passthrough")
    model = make_pipeline(steps, LinearRegression()).fit(data[["model", "mpg"]], data["price"])
    result = sfi.permutation_importance(model, reference_data / "bmw.csv", "price", n_repeats=1)
    expected = model.score(data[["model", "mpg"]], data["price"])
    np.testing.assert_allclose(result.repeats["baseline_score"], expected)


@slow
def test_sampled_shap_values_do_not_depend_on_batching(spark, explain, tmp_path):
    X = normal(24, [f"x{i}" for i in range(20)])
    X.to_parquet(background := str(tmp_path / "background.parquet"))
    model = KNeighborsRegressor(3, weights="distance").fit(X + 0.1, X["x0"] * X["x1"])
    rows = spark.createDataFrame(X.assign(key=range(24)))
    first, second = (
        explain(
            model, data, {"shap": {"tolerance": 0.2, "background": background}}, id_col="key"
        ).shap.sample
        for data in (rows.coalesce(1), rows.repartition(7))
    )
    assert "stderr" in first.column_names
    assert first["shap"].equals(second["shap"])
