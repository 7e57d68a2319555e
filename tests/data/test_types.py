"""Each column reaches the model as it did in training, in every batch."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.linalg import Vectors
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import spark_featimp as sfi
from tests.data.helpers import as_read, assert_same, means, predictions, read_columns

N = 40


def typed_frame():
    """Missing values are rare, so that most batches have none."""
    i = pd.Series(np.arange(N))
    times = pd.Timestamp("2024-03-10 00:30") + pd.to_timedelta(i, "h")  # over a change of clocks
    return pd.DataFrame(
        {
            "id": 2**63 - 1 - i[::-1].to_numpy(),
            "nullable": i.astype("Int64").mask(i == 3),
            "huge": (i + 2**53 + 1).astype("Int64").mask(i == 5),
            "unsigned": np.uint64(2**64 - 1) - np.arange(N, dtype=np.uint64),
            "tiny": i.astype("int8"),
            "single": (i / 7).astype("float32").mask(i == 7),
            "infinite": (i / 3).mask(i == 1, np.inf).mask(i == 2, -np.inf),
            "flag": i % 2 == 0,
            "maybe": (i % 3 == 0).astype("boolean").mask(i == 9),
            "day": times.dt.date,
            "time": times.mask(i == 11),
            "zoned": times.dt.tz_localize("UTC").dt.tz_convert("Asia/Seoul").mask(i == 12),
            "span": pd.to_timedelta(i, "s"),
            "zip": i.map("{:05}".format).mask(i == 13),
            "size": pd.Categorical.from_codes(i % 4 - 1, ["small", "medium", "large"], True),
        }
    )


class Strict:
    """Refuses a dtype that it was not trained on, and predicts a digest of each row's text."""

    def __init__(self, frame):
        self.feature_names_in_, self.dtypes = list(frame), frame.dtypes

    def predict(self, X):
        for name, dtype in self.dtypes.items():
            assert X[name].dtype == dtype, f"{name} is {X[name].dtype!r}, not {dtype!r}"
        rows = ("|".join(map(str, row)).encode() for row in X.astype(object).to_numpy())
        return np.array([np.dot(list(row), np.arange(len(row))) for row in rows], float)


@pytest.fixture
def session_zone(spark):
    def use(zone):
        spark.conf.set("spark.sql.session.timeZone", zone)

    before = spark.conf.get("spark.sql.session.timeZone")
    yield use
    use(before)


def ice_at_own_values(model, data, **options):
    """Each row's prediction on a worker, with `tiny` set to 0."""
    result = sfi.partial_dependence(
        model, data, "tiny", custom_values={"tiny": [0]}, id_col="id", **options
    )
    return {row["id"]: row["predictions"][0] for row in result.run.table("ice_sample").to_pylist()}


@pytest.mark.parametrize(
    "source", ["pandas", *(pytest.param(s, marks=pytest.mark.slow) for s in ("parquet", "csv"))]
)
@pytest.mark.parametrize("size", ["one block", "many blocks"])
def test_every_type_reaches_the_model_on_the_workers(
    spark, request, session_zone, tmp_path, source, size
):
    if size == "many blocks":
        request.getfixturevalue("many_blocks")
    session_zone("America/Los_Angeles")
    frame = typed_frame().drop(columns=["span", "day"] if source == "csv" else [])
    X, data, options = frame.drop(columns="id"), frame, {}
    if source != "pandas":
        data, options = tmp_path / f"data.{source}", {"dtypes": X.dtypes.to_dict()}
        getattr(frame, f"to_{source}")(data, index=False)
    model = Strict(X)
    expected = model.predict(X.assign(tiny=np.int8(0)))
    assert ice_at_own_values(model, data, **options) == dict(
        zip(frame["id"], expected, strict=True)
    )


@pytest.mark.slow
def test_shap_stores_every_type(spark, any_size):
    frame = typed_frame()
    X = frame.drop(columns="id")
    result = sfi.shap_values(
        lambda X: X["tiny"] * 2.0, frame, feature_cols=list(X), id_col="id", background=frame[:2]
    )
    rows = sorted(result.values.select("id", "value.huge", "value.zip", "prediction").collect())
    assert [tuple(row) for row in rows[4:6]] == [
        (frame["id"][4], 2**53 + 5, "00004", 8),
        (frame["id"][5], None, "00005", 10),
    ]
    assert result.sample["value"][0].as_py()["unsigned"] == 2**64 - 1


@pytest.mark.parametrize("zone", ["Asia/Seoul", pytest.param("UTC", marks=pytest.mark.slow)])
def test_spark_columns_arrive_as_to_pandas_gives_them(spark, session_zone, any_size, zone):
    session_zone(zone)
    data = spark.range(N, numPartitions=3).selectExpr(
        "id",
        "CAST(id / 10 AS DECIMAL(38, 18)) AS money",
        "IF(id = 1, NULL, int(id)) AS count",
        "IF(id = 2, NULL, id + 9007199254740993) AS huge",
        "IF(id = 3, NULL, id > 5) AS flag",
        "date_add(DATE '2024-02-28', int(id)) AS day",
        "timestamp_seconds(id * 3600) AS instant",
        "TIMESTAMP_NTZ '2024-03-10 02:30:00' AS clock",
        "NULL AS nothing",
    )
    found = read_columns(data, *data.columns[1:], id_col="id")
    assert found["money"].tolist() == [float(Decimal(i) / 10) for i in range(N)]
    assert found["count"].fillna(-1).tolist()[:3] == [0, -1, 2]
    assert found["huge"].fillna(0).tolist()[1:3] == [2**53 + 2, 0]
    assert found["flag"].isna().sum() == 1
    assert found["flag"][6] is True
    assert found["day"][1] == pd.Timestamp("2024-02-29")
    assert found["instant"][1] == pd.Timestamp(3600, unit="s", tz=zone).tz_localize(None)
    assert found["clock"][0] == pd.Timestamp("2024-03-10 02:30")
    assert found["nothing"].isna().all()


@pytest.mark.parametrize("kind", ["vector", pytest.param("array", marks=pytest.mark.slow)])
def test_a_vector_column_stands_for_a_models_inputs(spark, any_size, kind):
    X = np.random.default_rng(0).normal(size=(N, 3)) * [1, 0, 1]
    model = LinearRegression().fit(X, X @ [1, 2, 3])

    def cell(i, x):
        if kind == "array":
            return x.tolist()
        return Vectors.dense(x) if i % 2 else Vectors.sparse(3, [0, 2], x[[0, 2]])

    data = spark.createDataFrame([(i, cell(i, x)) for i, x in enumerate(X)], ["id", "v"])
    found = as_read(model, data, feature_cols="v", id_col="id")
    assert_same(found, pd.DataFrame(X, found.index, ["v[0]", "v[1]", "v[2]"]))


def test_pandas_decimals_become_the_nearest_floats(spark):
    values = [Decimal("0.1"), Decimal("1234567.891"), Decimal("-0.000000000000000003")]
    assert read_columns(pd.DataFrame({"x": values}), "x")["x"].tolist() == list(map(float, values))


@pytest.mark.parametrize(
    "spell",
    [
        str,
        *(pytest.param(f, marks=pytest.mark.slow) for f in (float, bool, lambda y: str(y == 1))),
    ],
)
def test_labels_find_their_class_however_they_are_spelled(spark, spell):
    frame = pd.DataFrame({"x": np.arange(N) - 19.5, "y": (np.arange(N) % 17 > 3).astype(int)})
    model = LogisticRegression().fit(frame[["x"]], frame["y"])
    spelled = frame.assign(y=frame["y"].map(spell))
    result = sfi.permutation_importance(model, spelled, "y", scoring="accuracy", n_repeats=1)
    assert result.repeats["baseline_score"][0] == model.score(frame[["x"]], frame["y"])


def test_unseen_categories_and_labels_are_counted(spark, any_size, caplog):
    days = [datetime.date(2024, 1, 1 + i % 2) for i in range(N)]
    frame = pd.DataFrame({"c": ["a", "b"] * (N // 2), "day": days, "y": [0, 1] * (N // 2)})
    steps = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["c", "day"]))
    model = make_pipeline(steps, LogisticRegression()).fit(frame[["c", "day"]], frame["y"])
    frame.loc[:2, "c"], frame.loc[38:, "y"] = "new", 7
    result = sfi.permutation_importance(model, frame, "y", scoring="accuracy", n_repeats=1)
    assert result.info.unseen == {"c": 3, "y": 2}
    assert result.repeats["baseline_score"][0] == model.score(frame[["c", "day"]], frame["y"])
    assert "'c' has a value that the model never saw in 3 rows" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_category_codes_are_the_training_ones_in_every_batch(spark, any_size, tmp_path, library):
    module = pytest.importorskip(library)
    levels = ["z", "007", "m"]
    X = pd.DataFrame({"c": pd.Categorical(np.repeat(levels, 30), levels), "x": np.arange(90.0)})
    if library == "xgboost":
        model = module.XGBRegressor(n_estimators=3, enable_categorical=True)
    else:
        model = module.LGBMRegressor(n_estimators=3, min_data_per_group=1, verbose=-1)
    model.fit(X.assign(x=0.0), X["c"].cat.codes ** 2)
    X[30:].to_csv(tmp_path / "data.csv", index=False)
    result = sfi.shap_values(model, tmp_path / "data.csv", id_col="x", dtypes={"c": levels})
    np.testing.assert_allclose(predictions(result), model.predict(X[30:]), rtol=1e-6)
    assert means(result)["c"] > 0


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([5, 5, 8, 8], "repeats values such as 5, 8"),
        ([-1, -1, 63, 2**63 - 1], "repeats values such as -1"),
        pytest.param(["a", None, "b", "c"], "is null in some rows", marks=pytest.mark.slow),
        pytest.param([1.0, np.nan, 2.0, 2.0], r"is null.*such as 2\.0", marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("source", ["pandas", "parquet"])
def test_null_or_repeated_ids_are_refused(spark, any_size, tmp_path, source, ids, message):
    data = pd.DataFrame({"id": ids + [type(ids[0])(i) for i in range(100, 120)], "x": 1.0})
    if source == "parquet":
        data.to_parquet(data := tmp_path / "data.parquet")
    with pytest.raises(sfi.DataError, match=f"The id column 'id' {message}"):
        read_columns(data, "x", id_col="id")
