"""Per-row tables of data that stays in Spark: what they store, and the samples behind them."""

import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

import spark_featimp as sfi
from spark_featimp.data import dataset


def test_stored_values_are_the_datas_own(spark, tmp_path, monkeypatch, writer):
    """For times under any dtype, and where all values that a task sees are null."""
    monkeypatch.setattr(dataset, "MOST_BLOCK_ROWS", 8)
    monkeypatch.setattr("spark_featimp.methods.shap._MOST_SAMPLE_ROWS", 5)
    data = spark.range(20, numPartitions=2).selectExpr(
        "id AS `row.id`",
        "double(id) AS x",
        "TIMESTAMP_NTZ '2024-01-01 12:00:00' AS clock",
        "DATE '2024-01-01' AS day",
        "TIMESTAMP_NTZ '2024-01-01 12:00:00' AS level",
        "make_dt_interval(0, 0, 0, 90) AS span",
        "IF(id = 0, DATE '2024-02-29', NULL) AS rare",
    )
    berlin = "datetime64[ns, Europe/Berlin]"
    result = sfi.shap_values(
        lambda X: X["x"] + X["clock"].dt.hour,
        data,
        feature_cols=data.columns[1:],
        background=data,
        id_col="row.id",
        dtypes={"clock": berlin, "day": berlin, "rare": "category", "level": "category"},
    )
    stored = pd.read_parquet(f"{result.write(tmp_path)}/shap_values").sort_values("row.id")
    span = sfi.load_results(tmp_path).shap.values.first()["value"]["span"]
    assert span == datetime.timedelta(seconds=90)
    same = {"clock": datetime.datetime(2024, 1, 1, 12), "day": datetime.date(2024, 1, 1)}
    same |= {"level": same["clock"], "span": 90_000_000}  # Spark stores microseconds
    assert list(stored["value"]) == [
        {"x": i, **same, "rare": None if i else datetime.date(2024, 2, 29)} for i in range(20)
    ]
    assert_allclose(stored["prediction"], np.arange(20) + 12)
    assert result.table.set_index("feature")["mean"]["x"] == pytest.approx(5)


def test_the_default_background_is_one_sample_however_it_is_drawn(spark, monkeypatch):
    """On the driver, or in a survey for it alone or for grids too."""
    data = spark.range(0, 600, 2).selectExpr("id AS key", "double(id) AS x")
    model = LinearRegression().fit(pd.DataFrame({"x": [0.0, 1.0]}), [0.0, 1.0])

    def base_value(*others):
        result = sfi.explain(model, data, methods=["shap", *others], id_col="key")
        return result.shap.sample["base_value"][0].as_py()

    on_driver = base_value()
    assert on_driver != pytest.approx(299)  # the mean of all rows
    monkeypatch.setattr(dataset, "MOST_BLOCK_ROWS", 150)
    assert [base_value(), base_value("dependence")] == pytest.approx([on_driver] * 2)


def test_distinct_integer_ids_pass_and_a_null_does_not(spark, monkeypatch):
    monkeypatch.setattr(dataset, "MOST_BLOCK_ROWS", 16)
    rows = spark.range(-128, 128).selectExpr(
        "tinyint(id) AS small", "nullif(id, 7) AS holed", "1D x"
    )

    def n_rows(id_col):
        return sfi.shap_values(np.ravel, rows, feature_cols=["x"], id_col=id_col).info.n_rows

    assert n_rows("small") == 256
    with pytest.raises(sfi.DataError, match="'holed' is null in some rows"):
        n_rows("holed")


@pytest.mark.parametrize("ice_rows", [30, 70])
def test_sampled_curves_are_stored_from_kept_rows_or_from_a_pass(
    spark, tmp_path, monkeypatch, ice_rows
):
    """Both numbers are past what comes to the driver for plots; only the first fits a block."""
    monkeypatch.setattr(dataset, "MOST_BLOCK_ROWS", 50)
    monkeypatch.setattr("spark_featimp.methods.dependence._MOST_SAMPLE_ROWS", 5)
    result = sfi.partial_dependence(
        lambda X: X["a"] + X["b"],
        spark.range(200).selectExpr("id", "0D AS a", "double(id) AS b"),
        "a",
        feature_cols=["a", "b"],
        custom_values={"a": [0, 0.5]},
        ice_rows=ice_rows,
        id_col="id",
    )
    lazy = sorted(row["id"] for row in result.ice.collect())
    stored = pd.read_parquet(f"{result.write(tmp_path)}/ice").sort_values("id")
    assert list(stored["id"]) == lazy
    assert len(set(lazy)) == ice_rows
    assert set(result.run.table("ice_sample")["id"].to_pylist()) < set(lazy)
    assert_allclose(np.stack(stored["predictions"]), np.add.outer(lazy, [0, 0.5]))
