"""The first pass over rows in Spark, and how often a run evaluates the caller's plan."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F
from sklearn.ensemble import HistGradientBoostingRegressor

import spark_featimp as sfi
from spark_featimp.data import dataset
from spark_featimp.data.identity import row_keys
from spark_featimp.data.wire import Field, Layout
from spark_featimp.methods.profile import Profiling
from spark_featimp.spark import first_pass, merging
from spark_featimp.spark.engine import SparkEngine
from spark_featimp.spark.packing import Packing
from tests.data.helpers import opened

N_ROWS, BLOCK_ROWS = 6_000, 2_000
FEATURES = ["a", "b", "c", "d", "count", "flag"]


def rows():
    """The nulls of `count` and `flag` are all far from the first rows."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(N_ROWS, 4)), columns=FEATURES[:4])
    is_late = np.arange(N_ROWS) > N_ROWS - 300
    frame["count"] = pd.Series(random.integers(5, size=N_ROWS), dtype="Int64").mask(is_late)
    frame["flag"] = pd.Series(random.random(N_ROWS) < 0.5, dtype="boolean").mask(is_late)
    numbers = frame.astype(float)
    y = numbers["a"] * numbers["flag"].fillna(3) + numbers["count"].fillna(9)
    return frame.assign(y=y, key=np.arange(N_ROWS) * 3)


ROWS = rows()
X = ROWS[FEATURES].astype(float)
MODEL = HistGradientBoostingRegressor(max_iter=10).fit(X, ROWS["y"])


@pytest.fixture
def table(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(dataset, "MOST_BLOCK_ROWS", BLOCK_ROWS)
    pq.write_table(pa.Table.from_pandas(ROWS), tmp_path / "rows.parquet")
    return spark.read.parquet(str(tmp_path / "rows.parquet"))


def watched(table, log):
    """Return a plan that cannot be pruned, and a function for the rows of each of its tasks."""

    def note(batches):
        batches = list(batches)
        with open(log, "a") as file:
            file.write(f"{sum(map(len, batches))}\n")
        yield from batches

    def counts():
        return [int(line) for line in log.read_text().split()]

    return table.repartition(8, "key").mapInArrow(note, table.schema), counts


@pytest.mark.parametrize("id_col", ["key", None])
def test_explain_evaluates_the_plan_twice_besides_its_first_rows(table, tmp_path, id_col):
    plan, counts = watched(table, tmp_path / "log")
    result = sfi.explain(MODEL, plan, "y", id_col=id_col, output=tmp_path / "out")
    first, *others = counts()
    assert first < N_ROWS / 6
    assert sum(others) == 2 * N_ROWS

    # The late nulls reach the grids and the model.
    curve = result.dependence.table.query("feature == 'count'")
    assert list(curve["is_missing"]) == [False] * 5 + [True]
    expected = [MODEL.predict(X.assign(count=value)).mean() for value in [*range(5), np.nan]]
    np.testing.assert_allclose(curve["mean"], expected)
    stored = pd.read_parquet(f"{result.path}/shap_values")
    np.testing.assert_allclose(np.sort(stored["prediction"]), np.sort(MODEL.predict(X)))


def test_data_that_fits_a_block_is_evaluated_twice_at_most(table, tmp_path):
    for n_rows in (300, BLOCK_ROWS):
        plan, counts = watched(table.where(f"key < {3 * n_rows}"), tmp_path / f"log{n_rows}")
        result = sfi.permutation_importance(MODEL, plan, "y", id_col="key")
        expected = sfi.permutation_importance(MODEL, ROWS[:n_rows], "y", id_col="key")
        pd.testing.assert_frame_equal(result.table, expected.table)
        assert sum(counts()) <= 2 * n_rows + (0 if n_rows == 300 else 0.7 * n_rows)


def test_sorted_data_that_fits_a_block_is_judged_by_all_its_rows(table):
    def scores(frame):  # which look like probabilities in the first rows
        return np.where(frame["key"] < 3_000, 0.5, frame["a"] * 4)

    def labels(frame):  # which look like one class there
        return np.where(frame["key"] < 3_000, "low", "high")

    data = table.where(f"key < {3 * BLOCK_ROWS}").selectExpr("a", "key", "key AS id")
    in_memory = data.toPandas()
    for model, classes in [(scores, [0, 1]), (labels, ["low", "high"]), (late_flags, None)]:
        options = {"feature_cols": ["a", "key"], "id_col": "id", "classes": classes}
        found, expected = (sfi.partial_dependence(model, x, **options) for x in (data, in_memory))
        assert found.info.model_kind == expected.info.model_kind
        pd.testing.assert_frame_equal(found.table, expected.table)


def late_flags(frame):
    """Return whole numbers that the first rows show to be 2, and the others to be many."""
    return np.where(frame["key"] < 3_000, 2, frame["key"] + frame["a"]).astype(int)


def test_tree_shap_reads_a_feature_once(table, tmp_path):
    log = tmp_path / "log"

    def note(values: pd.Series) -> pd.Series:
        with open(log, "a") as file:
            file.write(f"{len(values)}\n")
        return values

    plan = table.repartition(8, "key").withColumn("a", F.pandas_udf(note, "double")("a"))
    sfi.shap_values(MODEL, plan, id_col="key").write(tmp_path / "out")
    first, *others = map(int, log.read_text().split())
    assert (first < N_ROWS / 6, sum(others)) == (True, N_ROWS)


@pytest.mark.parametrize("on_a_cluster", [False, True])
def test_the_sample_is_the_rows_of_smallest_key(table, monkeypatch, on_a_cluster):
    if on_a_cluster:  # where it comes in slices, which merge on the executors
        monkeypatch.setattr(first_pass, "is_local", lambda _: False)
        monkeypatch.setattr(merging, "DRIVER_MERGE_BYTES", 0)
    skewed = table.where("key < 150").union(table.where("key >= 150").repartition(3))
    counted = opened(MODEL, skewed, id_col="key", random_state=4)[1]
    _, _, sample = SparkEngine(table, None).profile(counted, Profiling(sample_rows=1_600))
    expected = X.take(np.argsort(row_keys(ROWS["key"], 4))[:1_600]).reset_index(drop=True)
    pd.testing.assert_frame_equal(sample.astype(float), expected)


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("IF(key = 17997, 6, key)", "repeats values such as 6"),
        ("IF(key = 17997, NULL, key)", "is null in some rows"),
        ("int(IF(key = 17997, -63, -key))", "repeats values such as -63"),
        ("concat('id', IF(key = 17997, 6, key))", "repeats values such as 'id6'"),
        ("IF(key = 17997, double('nan'), key)", "is null in some rows"),
    ],
)
def test_a_late_bad_id_is_refused_before_the_work(table, key, message):
    data = table.selectExpr(*FEATURES, "y", f"{key} AS key").repartition(3)
    with pytest.raises(sfi.DataError, match=message):
        sfi.partial_dependence(MODEL, data, id_col="key")


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("kind", [pa.float64(), pa.float32(), pa.int64(), pa.int8()])
def test_unpacking_gives_back_the_columns(kind, seed):
    random = np.random.default_rng(seed)
    n_rows, width = random.integers(2, 3_000), random.integers(4, 40)
    cells = random.integers(100, size=(n_rows, width)) + (2**62 if kind == pa.int64() else 0)
    is_null = random.random(cells.shape) < random.choice([0, 0.001, 0.5])
    flat = pa.array(cells.ravel(), mask=is_null.ravel()).cast(kind)
    arrays = pa.ListArray.from_arrays(np.arange(n_rows + 1, dtype=np.int32) * width, flat)
    cut = random.integers(1, n_rows)
    packed = pa.table({"array0": pa.chunked_array([arrays[:cut], arrays[cut:]])})
    layout = Layout([Field(f"x{i}", kind) for i in range(width)], Field("id", pa.int64()))
    columns = Packing.of(layout).unpacked(packed)
    order = random.permutation(n_rows)[:cut]
    some = Packing.of(layout).unpacked(packed, order)
    for i in range(width):
        expected = pa.chunked_array([pa.array(cells[:, i], mask=is_null[:, i]).cast(kind)])
        assert columns[f"x{i}"].equals(expected)
        assert some[f"x{i}"].equals(expected.take(order))
