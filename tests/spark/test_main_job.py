"""The main job through Spark: its tables, its numbers, and how often it reads and computes."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shap
import xgboost
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from pyspark.sql import functions as F
from sklearn.inspection import permutation_importance

import spark_featimp as sfi
from spark_featimp.data import dataset
from spark_featimp.methods import dependence
from spark_featimp.methods import shap as shap_method
from tests import oracles
from tests.models.families import FAMILIES, fitted, make_data, own_prediction, own_raw

N_ROWS = 3000


@pytest.fixture(scope="module")
def model():
    return xgboost.XGBRegressor(n_estimators=20, max_depth=4).fit(*make_data("missing", 1000))


@pytest.fixture(scope="module")
def frame():
    X, y = make_data("missing", N_ROWS, seed=1)
    return X.assign(
        y=y, key=np.arange(N_ROWS) * 7, region=np.where(X["size"] > 1, "north", "south")
    )


@pytest.fixture(scope="module")
def table(spark, frame, tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "rows.parquet"
    frame.sample(frac=1, random_state=0).to_parquet(path, index=False)
    return spark.read.parquet(str(path))


@pytest.fixture
def many_blocks(monkeypatch):
    """Makes the 3,000 rows behave as large data: four blocks, and samples smaller than tables."""
    monkeypatch.setattr(dataset, "MOST_BLOCK_ROWS", 800)
    monkeypatch.setattr(shap_method, "_MOST_SAMPLE_ROWS", 100)
    monkeypatch.setattr(dependence, "_MOST_SAMPLE_ROWS", 100)


def test_explain_writes_the_declared_tables_with_the_right_numbers(model, frame, table, tmp_path):
    sfi.explain(model, table, "y", id_col="key", output=tmp_path, random_state=3)
    result, X = sfi.load_results(tmp_path), frame[model.feature_names_in_]
    stored = {path.name: pd.read_parquet(path) for path in Path(result.path).iterdir()}
    contract = {
        "importance": "method metric output feature mean variance std stderr "
        "normalized share rank n_repeats n_rows",
        "importance_repeats": "method metric feature repeat baseline_score score importance",
        "pdp": "feature output grid_index value category mean variance n_rows",
        "ice": "key feature output predictions",
        "shap_values": "key output base_value prediction shap value",
        "run": "format_version run_id started_at finished_at versions "
        "model_fingerprint options paths sampling",
    }
    for name, columns in contract.items():
        assert set(columns.split()) <= set(stored[name]), name
    assert set(stored) == {*contract, "ranking", "ice_sample", "shap_sample"}
    paths = json.loads(stored["run"]["paths"].item())
    assert paths == dict.fromkeys(["impurity", "permutation", "dependence", "shap"], "trees")

    expected = permutation_importance(model, X, frame["y"], random_state=3).importances_mean
    assert_allclose(
        result.permutation.table.set_index("feature")["mean"][list(X)], expected, atol=1e-6
    )
    values = shap.TreeExplainer(model).shap_values(X)
    assert_allclose(pd.DataFrame(list(stored["shap_values"]["shap"])), values, atol=1e-5)
    assert_allclose(result.shap.to_shap().values, values, atol=1e-5)
    assert_allclose(result.shap.to_shap().data, X)
    assert_allclose(
        result.shap.table.set_index("feature")["mean"][list(X)], np.abs(values).mean(0), rtol=1e-5
    )
    grid = result.dependence.table.query("feature == 'age'")
    curves = oracles.ice(model.predict, X, "age", grid["value"])[..., 0]
    assert_allclose(grid["mean"], curves.mean(axis=0), atol=1e-5)
    ice = stored["ice"].query("feature == 'age'")
    assert len(ice) == 1000
    assert_allclose(np.stack(ice["predictions"]), curves[ice["key"] // 7], atol=1e-5)


@pytest.mark.parametrize("id_col", ["key", None])
def test_large_data_gives_one_result_for_any_partitioning(
    model, frame, table, many_blocks, tmp_path, id_col
):
    methods = {
        "permutation": {"scoring": ["r2", "neg_median_absolute_error"]},
        "dependence": {"ice_rows": 300},
        "shap": {},
    }
    first = sfi.explain(
        model, table, "y", methods=methods, id_col=id_col, by="region", output=tmp_path
    )
    second = sfi.explain(
        model, table.repartition(5), "y", methods=methods, id_col=id_col, by="region"
    )
    for name, one in first.tables.items():
        assert_frame_equal(one, second.tables[name], rtol=1e-9, atol=1e-12)
    assert_allclose(first.shap.to_shap().values, second.shap.to_shap().values, atol=1e-12)
    assert first.shap.to_shap().shape == (100, 3)
    ids = [{row[0] for row in result.dependence.ice.collect()} for result in (first, second)]
    assert ids[0] == ids[1]
    assert len(ids[0]) == 300

    values = first.shap.values.selectExpr(first.info.id_col, "prediction", "value.*").toPandas()
    assert values.iloc[:, 0].nunique() == N_ROWS
    assert_allclose(
        values["prediction"],
        model.predict(values.iloc[:, 2:]),
        atol=1e-5,
    )
    baselines = (
        first.permutation.repeats.query("metric == 'r2'")
        .groupby("segment")["baseline_score"]
        .first()
    )
    for region, rows in frame.groupby("region"):
        assert baselines[region] == pytest.approx(
            model.score(rows[model.feature_names_in_], rows["y"]), abs=1e-6
        )


def counted(folder):
    """A function that notes how many rows it is given, from whichever process calls it."""

    def note(n_rows):
        with open(folder / "count", "a") as file:
            file.write(f"{n_rows}\n")

    return note, lambda: sum(map(int, (folder / "count").read_text().split()))


def test_write_computes_each_row_once_for_the_table_and_its_summary(table, many_blocks, tmp_path):
    note, total = counted(tmp_path)

    def function(rows):
        note(int((rows["size"] == 99).sum()))
        return rows["size"] * rows["rooms"]

    options = {
        "custom_values": {"size": [99]},
        "ice_rows": "all",
        "feature_cols": ["size", "rooms", "y"],
    }
    result = sfi.partial_dependence(function, table, "size", id_col="key", **options)
    result.write(tmp_path / "out")
    assert result.table["mean"].item() == pytest.approx(99 * table.agg(F.mean("rooms")).first()[0])
    assert result.ice.count() == total() == N_ROWS


def test_one_input_file_is_worked_on_by_every_core(table, many_blocks, tmp_path):
    def slow(rows):
        import time

        from pyspark import TaskContext

        if task := TaskContext.get():
            (tmp_path / str(task.partitionId())).touch()
        else:
            time.sleep(len(rows) * 1e-3)  # on the driver, where its cost is estimated
        return rows["size"]

    assert table.select(F.spark_partition_id()).distinct().count() == 1
    sfi.partial_dependence(
        slow, table, "size", grid_resolution=2, id_col="key", feature_cols=["size"]
    )
    assert len(list(tmp_path.iterdir())) >= 2


@pytest.mark.parametrize("is_large", [False, True])
def test_max_samples_is_one_seeded_sample(model, table, request, is_large):
    if is_large:
        request.getfixturevalue("many_blocks")
    options = {"max_samples": 0.4, "id_col": "key", "n_repeats": 2}
    plain = sfi.permutation_importance(model, table, "y", **options)
    weighted = sfi.permutation_importance(
        model, table.repartition(3).withColumn("w", F.lit(1)), "y", weight_col="w", **options
    )
    assert_frame_equal(plain.table, weighted.table, rtol=1e-9)
    assert set(plain.table["n_rows"]) == {1200}
    assert "1,200 rows" in plain.info.sampling["permutation"][0]


def test_text_columns_and_ids_that_span_several_arrow_batches(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(dataset, "MOST_BLOCK_ROWS", 24_000)
    model, X, _ = fitted("one-hot linear", "regression")
    X = X.sample(50_000, replace=True, random_state=0, ignore_index=True)
    X.assign(key=X.index.astype(str)).to_parquet(tmp_path / "rows.parquet")
    result = sfi.shap_values(model, tmp_path / "rows.parquet", id_col="key")
    stored = pd.read_parquet(f"{result.write(tmp_path)}/shap_values")
    rows = X.loc[stored["key"].astype(int)]
    assert_allclose(stored["prediction"], model.predict(rows), atol=1e-9)
    assert [value["city"] for value in stored["value"]] == list(rows["city"])


def test_a_negative_zero_is_not_taken_for_a_changed_input(spark, many_blocks):
    rows = spark.range(1000).selectExpr("id / 1000 AS x", "-(id % 2 * 1D) AS y")
    result = sfi.permutation_importance(lambda f: 0 * f["x"], rows, "y", feature_cols=["x"])
    assert_allclose(result.repeats["baseline_score"], -1)


def test_long_form_top_reasons_and_single_rows(model, frame, table, many_blocks):
    result = sfi.shap_values(model, table, id_col="key")
    X = frame.set_index("key")[model.feature_names_in_]
    expected = pd.DataFrame(shap.TreeExplainer(model).shap_values(X), X.index, X.columns)
    long = result.long().toPandas()
    assert_allclose(
        long.pivot(index="key", columns="feature", values="shap")[list(X)], expected, atol=1e-5
    )
    reasons = result.top_reasons(2).toPandas()
    best = reasons[reasons["rank"] == 1].set_index("key").sort_index()
    assert len(reasons) == 2 * N_ROWS
    assert list(best["feature"]) == list(expected.abs().idxmax(axis=1))
    assert_allclose(best["value"], [X.at[key, name] for key, name in best["feature"].items()])
    outside = min(set(X.index) - set(result.sample["key"].to_pylist()))
    assert result.row(outside)["shap"][0].as_py() == pytest.approx(
        expected.loc[outside].to_dict(), abs=1e-5
    )


def test_interaction_values_per_row_and_their_means(model, frame, spark, tmp_path):
    X = frame[model.feature_names_in_][:200]
    expected = shap.TreeExplainer(model).shap_interaction_values(X)
    result = sfi.shap_interactions(model, X, per_row=True)
    stored = sfi.load_results(result.write(tmp_path)).shap_interactions
    lines = stored.values.where("feature = 'age'").orderBy("row_id").select("interactions.*")
    assert_allclose(lines.toPandas(), expected[:, 1], atol=1e-5)
    means = stored.table.set_index(["feature_x", "feature_y"])["mean_abs"]
    assert means["size", "age"] == pytest.approx(np.abs(expected[:, 0, 1]).mean(), rel=1e-5)


def test_strata_of_20_rows_survive_200_blocks(spark, monkeypatch):
    random = np.random.default_rng(0)
    shop = np.repeat(np.arange(1200), 20)
    x = random.normal(size=1200)[shop] * 5 + random.normal(size=len(shop))
    rows = pd.DataFrame({"shop": shop.astype(str), "x": x, "y": x})
    options = {
        "within": "shop",
        "scoring": "neg_mean_squared_error",
        "feature_cols": ["x"],
        "n_repeats": 3,
    }
    one = sfi.permutation_importance(lambda f: f["x"], rows, "y", **options).table
    monkeypatch.setattr(dataset, "MOST_BLOCK_ROWS", 200)  # shared blocks are filled to 60%
    many = sfi.permutation_importance(lambda f: f["x"], rows, "y", **options).table
    assert one["mean"].item() == pytest.approx(2 * 19 / 20, rel=0.04)
    assert many["mean"].item() == pytest.approx(one["mean"].item(), rel=0.04)


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_runs_on_spark(spark, name):
    model, X, y = fitted(name, "multiclass")
    X, y = X[:24], y[:24]
    plain = X.astype({"city": object}) if "city" in X else X
    rows = spark.createDataFrame(plain.assign(y=y, key=range(24))).coalesce(1)
    methods = {
        "permutation": {"n_repeats": 2, "scoring": "accuracy"},
        "dependence": {"features": "size", "grid_resolution": 2},
        "shap": {} if FAMILIES[name].path == "trees" else {"background": X},
    }
    keeps_levels = name != "xgboost categories" or hasattr(xgboost.Booster, "get_categories")
    dtypes = None if keeps_levels else {"city": X["city"].dtype}
    result = sfi.explain(model, rows, "y", id_col="key", methods=methods, dtypes=dtypes)
    assert result.permutation.made.path == FAMILIES[name].path
    expected = permutation_importance(model, X, y, scoring="accuracy", n_repeats=2, random_state=0)
    assert_allclose(
        result.permutation.table.set_index("feature")["mean"][list(X)],
        expected.importances_mean,
        atol=1e-12,
    )
    curves = oracles.ice(own_prediction(model), X, "size", [X["size"].min(), X["size"].max()])
    assert_allclose(result.dependence.table["mean"], curves.mean(axis=0).T.ravel(), atol=1e-5)
    explanation = result.shap.to_shap()
    assert_allclose(
        explanation.base_values + explanation.values.sum(axis=1), own_raw(model)(X), atol=1e-5
    )
