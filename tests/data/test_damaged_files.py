"""An error about a file's content names the column, or the real cause."""

import bz2
import gzip

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import spark_featimp as sfi
from tests import local
from tests.data.helpers import as_read, read_columns

slow = pytest.mark.slow
N = 300
ROWS = pd.DataFrame(
    {
        "size": np.random.default_rng(0).normal(size=N),
        "ratio": np.arange(N) / 7,
        "sold": pd.date_range("2024-01-01", periods=N),
        "city": "Köln",
    }
)
CSV = ROWS.to_csv(index=False).encode()
JSON = ROWS[["size", "city"]].to_json(orient="records", lines=True, force_ascii=False)
FILES = {
    "cut.csv.gz": (gzip.compress(CSV)[:-500], "cut off or damaged"),
    "cut.csv.bz2": (bz2.compress(CSV)[:-500], "cut off or damaged"),
    "cut.jsonl.gz": (gzip.compress(JSON.encode())[:-500], "cut off or damaged"),
    "plain.csv.gz": (CSV, "not compressed"),
    "cp1252.jsonl": (JSON.encode("cp1252"), "is not UTF-8"),
    "utf-16.jsonl": (JSON.encode("utf-16"), "is not UTF-8"),
}


@pytest.mark.parametrize("name", FILES)
def test_an_unreadable_file_gets_its_real_cause(spark, tmp_path, name):
    content, cause = FILES[name]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(sfi.DataError, match=f"{name}: .*{cause}"):
        read_columns(tmp_path / name, "size", "city")


def test_dates_that_stayed_text_are_named_when_the_model_fails(spark, tmp_path):
    month = FunctionTransformer(lambda X: X["sold"].dt.month.to_frame())
    model = make_pipeline(make_column_transformer((month, ["sold"])), Ridge())
    model.fit(ROWS[["sold"]], ROWS["size"])
    ROWS.to_csv(path := tmp_path / "data.csv", date_format="%d/%m/%Y")
    with pytest.raises(sfi.ModelError, match=r"dates as text in 'sold'.*dateFormat"):
        as_read(model, path)
    found = as_read(model, {"path": path, "options": {"dateFormat": "dd/MM/yyyy"}})
    assert sorted(found["sold"]) == list(ROWS["sold"])


def with_infinity(row):
    return ROWS.assign(ratio=ROWS["ratio"].mask(ROWS.index == row, np.inf))


@pytest.mark.parametrize("row", [0, N - 1])
@pytest.mark.parametrize(
    "model", [Ridge(), DecisionTreeRegressor(), make_pipeline(StandardScaler(), Ridge())]
)
def test_a_column_with_infinity_is_named_when_the_model_refuses_it(model, row):
    model.fit(ROWS[["size", "ratio"]], ROWS["size"])
    with pytest.raises(sfi.ModelError, match=r"infinite values in 'ratio'\. Replace"):
        local.run(model, with_infinity(row), "permutation", label_col="size")


@slow
def test_the_name_arrives_from_a_worker_that_read_it_in_a_csv_file(spark, many_blocks, tmp_path):
    model = Ridge().fit(ROWS[["ratio"]], ROWS["size"])
    with_infinity(N - 1).to_csv(tmp_path / "data.csv")
    with pytest.raises(sfi.ModelError, match="infinite values in 'ratio'"):
        sfi.permutation_importance(model, tmp_path / "data.csv", "size", n_repeats=1)
