"""A CSV file, however it was saved, gives the rows of its Parquet twin or says why not."""

import bz2
import gzip

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import spark_featimp as sfi
from spark_featimp.spark.inputs import csv_files
from tests.data.helpers import FEATURES, as_read, assert_same, make_cars, read_columns

slow = pytest.mark.slow


def saved(cars, **options):
    return cars.to_csv(index=False, **options).encode()


def with_empty_rows(cars):
    gap = b"\n,,,,,,,,\n   \n"
    return gap + saved(cars[:50]) + gap + saved(cars[50:], header=False) + gap


def from_european_excel(cars):
    rows = saved(cars, sep=";", decimal=",", na_rep="NA", lineterminator="\r\n")
    return b"\xef\xbb\xbfCars for sale;;;\r\n;;;\r\n" + rows.replace(b"two\r\n", b"two\n")


FORMS = {
    "clean.csv": saved,
    "european.csv": from_european_excel,
    "tabs.tsv.gz": lambda cars: gzip.compress(saved(cars, sep="\t")),
    "empty rows.csv": with_empty_rows,
    "header.CSV": lambda cars: saved(cars.rename(columns=lambda name: f" {name.upper()} ")),
}
MORE_FORMS = {
    "semicolons.csv": lambda cars: saved(cars, sep=";"),
    "pipes.txt": lambda cars: saved(cars, sep="|"),
    "quoted decimal commas.csv": lambda cars: saved(cars, decimal=","),
    "bom.csv": lambda cars: b"\xef\xbb\xbf" + saved(cars, quoting=1),
    "crlf.csv": lambda cars: saved(cars, lineterminator="\r\n"),
    "title.csv": lambda cars: b'Cars, by year\n"Exported ""today"""\n\n' + saved(cars),
    "sep line.csv": lambda cars: b"sep=;\n" + saved(cars, sep=";"),
    "na.csv": lambda cars: saved(cars, na_rep="#N/A"),
    "index.csv": lambda cars: cars.to_csv().encode(),
    "trailing.csv": lambda cars: saved(cars, lineterminator=",\n").replace(b",\n", b"\n", 1),
    "reordered.csv.bz2": lambda cars: bz2.compress(saved(cars.iloc[:, ::-1])),
    "thousands.csv": lambda cars: saved(cars.assign(price=cars["price"].map("{:,}".format))),
}
ONE_LINE_FORMS = {
    "mixed line ends.csv": lambda cars: saved(cars).replace(b"\n", b"\r\n", 9),
    "cr.csv": lambda cars: saved(cars, lineterminator="\r"),
}


def car_rows(model, path, **options):
    data = {"path": path, "options": options}
    return as_read(model, data, id_col="id", label_col="price")


def file_of(folder, content, name="data.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


@pytest.mark.parametrize("name", [*FORMS, *(pytest.param(n, marks=slow) for n in MORE_FORMS)])
def test_each_saved_form_gives_the_original_rows(spark, tmp_path, cars, car_model, name):
    path = file_of(tmp_path, (FORMS | MORE_FORMS)[name](cars), name)
    assert_same(car_rows(car_model, path), cars.set_index("id"))


@slow
@pytest.mark.parametrize("name", [*FORMS, *MORE_FORMS, *ONE_LINE_FORMS])
def test_each_saved_form_when_it_can_be_split_among_tasks(spark, tmp_path, car_model, name):
    cars = make_cars(200).replace({"two\nlines": "one line", '17" rims': '"17" rims'})
    path = file_of(tmp_path, (FORMS | MORE_FORMS | ONE_LINE_FORMS)[name](cars), name)
    assert_same(car_rows(car_model, path), cars.set_index("id"))


def test_a_large_file_is_split_among_tasks(spark, tmp_path):
    path = file_of(tmp_path, "a,b\n" + '1,"x, y"\n' * 1_200_000)
    cells, _ = csv_files.read_cells(spark, str(path), ["a"], {})
    assert cells.rdd.getNumPartitions() > 1


def test_without_ids_the_rows_get_the_ids_of_their_parquet_twin(
    spark, tmp_path, cars, car_model, car_files, any_size
):
    twin = as_read(car_model, car_files / "cars.parquet", label_col="price")
    path = file_of(tmp_path, from_european_excel(cars))
    assert_same(as_read(car_model, path, label_col="price"), twin)


@slow
@pytest.mark.parametrize("id_col", [None, "id"])
def test_all_results_equal_the_parquet_twins(
    spark, tmp_path, cars, car_model, car_files, any_size, id_col
):
    paths = file_of(tmp_path, from_european_excel(cars)), car_files / "cars.parquet"
    found, twin = (sfi.explain(car_model, path, "price", id_col=id_col) for path in paths)
    for name, table in twin.tables.items():
        pd.testing.assert_frame_equal(found.tables[name], table, rtol=1e-9)


@pytest.mark.parametrize(
    ("encoding", "word"),
    [("cp949", "서울"), *(pytest.param(e, "Zürich €", marks=slow) for e in ("cp1252", "utf-16"))],
)
def test_another_encoding_is_refused_until_it_is_named(spark, tmp_path, encoding, word):
    path = file_of(tmp_path, f'x,{word}\n1,"{word}, 1"\n2,\n'.encode(encoding))
    with pytest.raises(sfi.DataError, match=r"not utf-8 text.*--data-option encoding="):
        read_columns(path, "x", word)
    found = read_columns({"path": path, "options": {"encoding": encoding}}, word, id_col="x")
    assert found[word].fillna("none").tolist() == [f"{word}, 1", "none"]


@pytest.mark.parametrize(
    ("last_row", "message"),
    [
        (b"3,12 km,b", r"Column 'x' has '12 km', which is not a number.*nullValue"),
        (b"3,4,b,c", r"does not have the header's 3 cells: 3,4,b,c\. Correct"),
        pytest.param(b"3,4", "does not have the header's 3 cells: 3,4", marks=slow),
        pytest.param(b"3,4,caf\xe9", r"Column 'c' has 'caf.', which is not utf-8", marks=slow),
        pytest.param(b'3,"4,5",b', "both decimal points.*'4,5' in column 'x'", marks=slow),
        pytest.param(b'3,4,"a \\"b\\" c"', r"escape=\\", marks=slow),
        pytest.param(b'3,4,"open\n4,5,b\n5,6,c\n', "quote", marks=slow),
        pytest.param(b"Total,1250,", "starts with Total, as a row of totals", marks=slow),
        pytest.param(b"x,id,c", "different headers", marks=slow),
    ],
)
def test_a_fault_far_down_the_file_is_an_error(spark, tmp_path, last_row, message):
    path = file_of(tmp_path, b"id,x,c\n" + b"1,2.5,a\n" * 500 + last_row)
    with pytest.raises(sfi.DataError, match=message) as caught:
        read_columns(path, "x", "c")
    assert len(str(caught.value)) < 500


@pytest.mark.parametrize(
    ("text", "as_point", "as_comma"),
    [
        ("id;x\n1;1.234\n2;7\n", 1.234, 1234),
        pytest.param('id,x\n1,"1,234"\n2,7\n', 1234, 1.234, marks=slow),
    ],
)
def test_an_ambiguous_number_is_refused_until_decimal_is_named(
    spark, tmp_path, text, as_point, as_comma
):
    path, model = file_of(tmp_path, text), LinearRegression().fit(pd.DataFrame({"x": [0]}), [0])
    with pytest.raises(sfi.DataError, match=r"'1.234' in column 'x' may have.*`decimal`"):
        as_read(model, path)
    for mark, value in ((".", as_point), (",", as_comma)):
        found = as_read(model, {"path": path, "options": {"decimal": mark}}, id_col="id")
        assert found["x"].tolist() == [value, 7]


def test_columns_that_the_model_says_nothing_about_are_typed_by_all_their_cells(spark, tmp_path):
    frame = pd.DataFrame(
        {
            "id": ["007", "08", "9"],
            "long": [-(2**63), 2**63 - 1, 2**53 + 1],
            "float": [np.inf, -np.inf, 1.2345678901234567e-300],
            "flag": [True, False, True],
            "code": ["12", "A3", "4"],
            "day": pd.to_datetime(["2024-01-31", None, "1999-12-01"]),
            "time": pd.to_datetime(["2024-03-10 02:30:00.5", "2024-01-01 00:00:00.0", None]),
            "zoned": pd.to_datetime(["2024-01-01 09:00"] * 3).tz_localize("+09:00"),
        }
    )
    frame.to_parquet(tmp_path / "twin.parquet")
    found, twin = (
        read_columns(path, *frame.columns[1:], id_col="id")
        for path in (file_of(tmp_path, saved(frame)), tmp_path / "twin.parquet")
    )
    assert_same(found, twin)
    assert found.astype(str).equals(frame.set_index("id").astype(str))


@slow
def test_dates_in_another_order_are_refused_until_their_pattern_is_named(spark, tmp_path):
    path, dtypes = file_of(tmp_path, "id,day\n1,01/02/2024\n"), {"day": "datetime64[ns]"}
    with pytest.raises(sfi.DataError, match=r"'day' has '01/02/2024'.*timestampFormat"):
        read_columns(path, "day", dtypes=dtypes)
    data = {"path": path, "options": {"dateFormat": "dd/MM/yyyy"}}
    assert read_columns(data, "day", dtypes=dtypes)["day"].tolist() == [pd.Timestamp("2024-02-01")]


@slow
def test_times_with_several_offsets_need_their_zone(spark, tmp_path):
    path = file_of(tmp_path, "id,t\n1,2024-01-01 12:00:00+01:00\n2,2024-07-01T12:00:00+02:00\n")
    with pytest.raises(sfi.DataError, match=r"several offsets.*dtypes"):
        read_columns(path, "t")
    found = read_columns(path, "t", dtypes={"t": "datetime64[ns, Europe/Berlin]"})
    assert found["t"].dt.hour.tolist() == [12, 12]


@slow
def test_null_value_replaces_the_usual_markers(spark, tmp_path, caplog):
    path = file_of(tmp_path, "id,x,c\n1,-999,NA\n2,2.5,b\n")
    assert read_columns(path, "c", id_col="id")["c"].isna().tolist() == [True, False]
    assert "'c' has values such as 'NA', which are read as missing" in caplog.text
    found = read_columns({"path": path, "options": {"nullValue": -999}}, "x", "c", id_col="id")
    assert found.fillna(0).to_dict("list") == {"x": [0, 2.5], "c": ["NA", "b"]}


@slow
def test_a_file_without_a_header_has_sparks_column_names(spark, tmp_path):
    data = {"path": file_of(tmp_path, "1;5\n2;6\n"), "options": {"header": False}}
    assert read_columns(data, "_c1", id_col="_c0")["_c1"].tolist() == [5, 6]


@slow
@pytest.mark.parametrize("content", ["", "\n\n", ",".join([*FEATURES, "id", "price"]) + "\n"])
def test_an_empty_file_says_so(spark, tmp_path, car_model, content):
    with pytest.raises(sfi.DataError, match="The data has no rows"):
        car_rows(car_model, file_of(tmp_path, content))
