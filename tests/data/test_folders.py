"""Partition values keep their text, and Delta's files are never read as plain Parquet."""

import numpy as np
import pandas as pd
import pytest
from pyspark.sql import types as T

import spark_featimp as sfi
from spark_featimp.models.model import ColumnSpec
from spark_featimp.parsing import parse_data
from spark_featimp.spark.inputs.folders import loses_text
from spark_featimp.spark.inputs.reading import format_of
from tests.data.helpers import as_read, means, read_columns

slow = pytest.mark.slow
CODES = {
    "zip": ["00501", "02134", "90210"],
    "version": ["1.1", "1.10", "2"],
    "country": ["NA", "NO", "SE"],
    "prefix": ["+1", "+49", "1"],
    "day": ["2024-01-01", "2024-01-02", "2024-01-03"],
    "floor": [1, 2, 3],
}


def remote(folder, inside=""):
    """Hadoop's viewfs stands for a store that only Spark can reach."""
    mount = {
        "fs.viewfs.mounttable.store.link./table": folder.as_uri(),
        "fs.viewfs.impl.disable.cache": True,
    }
    return {"path": f"viewfs://store/table/{inside}", "options": mount}


@pytest.fixture(scope="module")
def coded():
    """A frame of codes that look like other types, and a CatBoost model of it."""
    catboost = pytest.importorskip("catboost")
    level = np.arange(30) % 3
    X = pd.DataFrame({name: np.array(codes)[level] for name, codes in CODES.items()})
    model = catboost.CatBoostRegressor(
        20, depth=2, cat_features=list(X), verbose=0, thread_count=1, allow_writing_files=False
    )
    return X.assign(id=range(30), y=level**2), model.fit(X, level**2)


def test_catboost_gives_the_frames_result_on_partitioned_data(spark, tmp_path, coded):
    frame, model = coded
    frame.to_parquet(tmp_path, partition_cols=list(CODES))
    on_files, on_frame = (
        sfi.permutation_importance(model, data, "y", id_col="id", n_repeats=1)
        for data in (tmp_path, frame)
    )
    assert on_files.repeats["baseline_score"][0] == pytest.approx(
        model.score(frame[list(CODES)], frame["y"])
    )
    pd.testing.assert_series_equal(means(on_files), means(on_frame))


@pytest.mark.parametrize("form", ["csv", pytest.param("jsonl", marks=slow)])
def test_catboosts_codes_keep_their_text_in_text_files(spark, tmp_path, coded, form):
    frame, model = coded
    path = tmp_path / f"data.{form}"
    frame.to_csv(path) if form == "csv" else frame.to_json(path, orient="records", lines=True)
    assert as_read(model, path, id_col="id").to_dict("list") == frame[list(CODES)].to_dict("list")


@pytest.mark.parametrize(
    "form", ["parquet", *(pytest.param(form, marks=slow) for form in ("csv", "json"))]
)
def test_leading_zeros_stay_in_a_remote_folder_for_any_model(spark, tmp_path, form):
    rows = spark.createDataFrame(
        [(1, "00501", 2024), (2, "90210", 2025)], "id long, zip string, year int"
    )
    rows.write.partitionBy("zip", "year").save(str(tmp_path / "t"), form, header=True)
    found = read_columns(remote(tmp_path / "t") | {"format": form}, "zip", "year", id_col="id")
    assert found.to_dict("list") == {"zip": ["00501", "90210"], "year": [2024, 2025]}


@pytest.mark.parametrize(
    ("spellings", "inferred", "kinds_that_lose"),
    [
        ({"7", "-3", "0"}, T.IntegerType(), {"text"}),
        ({"007"}, T.IntegerType(), {"text", "code", "any"}),
        ({"12d", "3f"}, T.DoubleType(), {"text", "code", "any"}),
        ({"1.5", "1.0E-5", "1e-05"}, T.DoubleType(), {"text", "code"}),
        ({"2024-01-31"}, T.DateType(), {"text", "code"}),
    ],
)
def test_which_partition_values_are_read_as_text(spellings, inferred, kinds_that_lose):
    kinds = ("text", "code", "any", "number", "date")
    assert {k for k in kinds if loses_text(spellings, inferred, ColumnSpec(k))} == kinds_that_lose


@pytest.fixture
def delta_table(tmp_path):
    table = tmp_path / "table"
    (table / "year=2024" / "month=1").mkdir(parents=True)
    pd.DataFrame({"x": [1.0]}).to_parquet(table / "year=2024" / "month=1" / "part-0.parquet")
    (table / "_delta_log").mkdir()
    (table / "_delta_log" / "0.json").write_text("{}")
    return table


PARTS = ["year=2024", "year=2024/month=1", "year=2024/month=1/part-0.parquet"]


def test_a_delta_table_is_read_as_delta(delta_table):
    assert format_of(parse_data(delta_table, "data")) == "delta"


@pytest.mark.parametrize(
    ("part", "named"), [*((part, None) for part in PARTS), ("..", None), ("", "parquet")]
)
def test_its_files_are_refused_as_parquet(delta_table, part, named):
    with pytest.raises(sfi.DataError, match=f"Delta table {delta_table},.*`where`"):
        format_of(parse_data({"path": delta_table / part, "format": named}, "data"))


def test_the_same_holds_for_a_remote_table(spark, delta_table):
    with pytest.raises(sfi.DataError, match="is a Delta table, for which Spark needs"):
        read_columns(remote(delta_table), "x")
    for part in PARTS:
        with pytest.raises(sfi.DataError, match=r"Delta table viewfs://store/table,.*`where`"):
            read_columns(remote(delta_table, part), "x")
    (delta_table / "_delta_log").rename(delta_table / "_other")
    assert list(read_columns(remote(delta_table, PARTS[0]), "x")["x"]) == [1.0]
