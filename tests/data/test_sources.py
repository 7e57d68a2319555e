"""Every kind of source gives the original rows."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import spark_featimp as sfi
from tests.data.helpers import as_read, assert_same, read_columns

slow = pytest.mark.slow


def write_csv_folder(cars, path):
    for code, rows in cars.groupby("zip"):
        (path / f"zip={code}").mkdir(parents=True)
        rows.drop(columns="zip").to_csv(path / f"zip={code}" / "part.csv.gz", index=False)


WRITERS = {
    "odd [name] {1} %20.parquet": lambda cars, path: cars.to_parquet(path),
    "partitioned": lambda cars, path: cars.to_parquet(path, partition_cols=["zip", "year"]),
    "csv folder": write_csv_folder,
    "cars.jsonl": lambda cars, path: cars.to_json(path, orient="records", lines=True),
    "cars.orc": lambda cars, path: cars.to_orc(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_file_format(spark, tmp_path, cars, car_model, name):
    WRITERS[name](cars, tmp_path / name)
    found = as_read(car_model, tmp_path / name, id_col="id", label_col="price")
    assert_same(found.astype({"year": "int64"}), cars.set_index("id"))


def test_a_catalog_table_with_a_filter(spark, cars, car_model, car_files):
    spark.read.parquet(str(car_files / "cars.parquet")).createOrReplaceTempView("cars_for_sale")
    data = {"table": "cars_for_sale", "where": "`engine size` > 2 AND zip = '00501'"}
    expected = cars[(cars["engine size"] > 2) & (cars["zip"] == "00501")].set_index("id")
    assert_same(as_read(car_model, data, id_col="id", label_col="price"), expected)


def test_a_filter_on_csv_compares_numbers_even_in_a_column_that_the_model_lacks(spark, tmp_path):
    (tmp_path / "data").write_text("id;x;Share\n1;5;9,5\n2;6;10,5\n3;7;NA\n")
    data = {"path": tmp_path / "data", "format": "csv", "where": "share > 10 AND x IS NOT NULL"}
    assert read_columns(data, "x", id_col="id")["x"].to_dict() == {2: 6}


@slow
def test_any_other_format_goes_to_spark_with_its_options(spark, tmp_path):
    (tmp_path / "data").write_text("a|b|")
    data = {"path": tmp_path / "data", "format": "text", "options": {"lineSep": "|"}}
    assert sorted(read_columns(data, "value")["value"]) == ["a", "b"]


def test_parquet_types_that_spark_refuses_or_forgets(spark, tmp_path):
    times = pd.Series(pd.to_datetime(["1969-03-10 02:30:00.25", None])).astype("datetime64[ns]")
    frame = pd.DataFrame(
        {
            "id": np.array([1, 2**64 - 1], np.uint64),
            "nanos": times,
            "zoned": times.dt.tz_localize("Asia/Seoul"),
            "span": pd.to_timedelta(["1 day 2 s", "-3 ms"]),
            "small": np.array([1, 255], np.uint8),
            "kind": pd.Categorical(["a", "b"]),
            "unused": [datetime.time(1), datetime.time(2)],
        }
    )
    pq.write_table(pa.table(frame), tmp_path / "data.parquet", version="2.6")
    found = read_columns(tmp_path / "data.parquet", *frame.columns[1:-1], id_col="id")
    assert list(found.index) == [1, 2**64 - 1]
    for name in found:
        assert list(map(str, found[name])) == list(map(str, frame[name]))
    with pytest.raises(sfi.DataError, match=r"'unused' has the type time64.*Save it as"):
        read_columns(tmp_path / "data.parquet", "unused")


@slow
@pytest.mark.parametrize("form", ["json", "partitioned"])
def test_dates_and_booleans_that_are_stored_as_text(spark, tmp_path, form):
    days = [datetime.date(2024, 1, 31), datetime.date(2024, 2, 1)]
    frame = pd.DataFrame({"id": [1, 2], "day": days, "flag": [True, False]})
    steps = make_column_transformer((OneHotEncoder(), ["day", "flag"]))
    model = make_pipeline(steps, LinearRegression()).fit(frame[["day", "flag"]], [3, 5])
    path = tmp_path / f"data.{form}"
    if form == "json":
        frame.astype({"day": str}).to_json(path, orient="records", lines=True)
    else:
        frame.to_parquet(path, partition_cols=["day", "flag"])
    result = sfi.shap_values(model, path, id_col="id", background=frame)
    np.testing.assert_allclose(result.sample["prediction"], [3, 5])
    assert result.info.unseen == {}


@slow
@pytest.mark.parametrize(
    ("line", "message"),
    [('{"x": 2', "end-of-input.*multiLine"), ('{"x": "2 km"}', "'x' has '2 km', which is not a")],
)
def test_a_broken_json_line_is_an_error(spark, tmp_path, line, message):
    (tmp_path / "data.jsonl").write_text(f'{{"x": 1}}\n{line}\n')
    model = LinearRegression().fit(pd.DataFrame({"x": [0]}), [0])
    with pytest.raises(sfi.DataError, match=message):
        as_read(model, tmp_path / "data.jsonl")


@pytest.fixture
def nested(spark):
    address = "named_struct('floor', id, 'the.place', named_struct('x', id / 2)) AS address"
    return spark.range(3).selectExpr("id", address)


def test_a_field_of_a_struct_is_found_by_its_path(nested):
    X = pd.DataFrame({"address.floor": [0, 1, 2], "address.the.place.x": [0, 0.5, 1]})
    assert_same(
        as_read(LinearRegression().fit(X, [1, 2, 4]), nested, id_col="id"), X.rename_axis("id")
    )


@pytest.mark.parametrize("name", ["floor", "address"])
def test_a_bare_field_or_a_whole_struct_is_refused_with_the_way_to_select_it(nested, name):
    with pytest.raises(sfi.DataError, match=r"""'address'.*df\.select\("\*", "address\.\*"\)"""):
        read_columns(nested, name)
    assert list(read_columns(nested.select("*", "address.*"), "floor", id_col="id")["floor"]) == [
        0,
        1,
        2,
    ]
