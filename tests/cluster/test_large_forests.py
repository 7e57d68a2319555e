"""A forest whose pickle is past the limit, on real Spark. The limits are lowered to suit it."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import shap
from numpy.testing import assert_allclose
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.inspection import partial_dependence

import spark_featimp as sfi
from spark_featimp import limits
from spark_featimp.data import dataset
from spark_featimp.spark import shipping

pytestmark = pytest.mark.slow

X = pd.DataFrame(np.random.default_rng(0).normal(size=(3_000, 3)), columns=[*"abc"])
Y = X["a"] + X["b"] * X["c"]
ROWS = X[:400]


def past_the_limit(model, monkeypatch):
    most = len(pickle.dumps(model)) // 2
    monkeypatch.setattr(limits, "MODEL_BYTES", replace(limits.MODEL_BYTES, most=most))
    monkeypatch.setattr(limits, "SPARE_MODEL_BYTES", most // 10)
    monkeypatch.setattr(shipping, "_MOST_LOCAL_BROADCAST_BYTES", most // 10)
    return model


@pytest.fixture
def forest(spark, monkeypatch):
    return past_the_limit(RandomForestRegressor(10, random_state=0).fit(X, Y), monkeypatch)


@pytest.fixture
def several_blocks(monkeypatch):
    monkeypatch.setattr(dataset, "MOST_BLOCK_ROWS", 150)


def shap_of(table):
    return pd.DataFrame(list(table.sort_values("row_id")["shap"])).to_numpy()


@pytest.mark.parametrize("is_classifier", [False, True])
def test_explain_writes_what_shap_and_scikit_learn_find(
    spark, monkeypatch, tmp_path, is_classifier
):
    kind, y = (RandomForestClassifier, Y > 0) if is_classifier else (RandomForestRegressor, Y)
    model = past_the_limit(kind(10, random_state=0).fit(X, y), monkeypatch)
    sfi.explain(model, ROWS.assign(y=y), "y", output=tmp_path)
    (run,) = tmp_path.iterdir()

    expected = np.array(shap.TreeExplainer(model).shap_values(ROWS))
    if is_classifier:  # older versions of shap put the classes first
        expected = expected[1] if len(expected) == 2 else expected[..., 1]
    assert_allclose(shap_of(pd.read_parquet(run / "shap_values")), expected, atol=1e-9)

    curve = sfi.partial_dependence(model, ROWS.round(), ["a"]).table
    expected = partial_dependence(model, ROWS.round(), ["a"], method="brute")["average"][0]
    assert_allclose(curve["mean"], expected)
    assert not shipping.local_folder().children()


def test_the_results_are_those_with_the_model_on_the_workers(forest, monkeypatch):
    without = sfi.permutation_importance(forest, ROWS.assign(y=Y), "y").table
    monkeypatch.undo()
    with_model = sfi.permutation_importance(forest, ROWS.assign(y=Y), "y").table
    pd.testing.assert_frame_equal(without, with_model)


def test_an_infinity_that_only_a_worker_sees_fails_with_the_models_error(
    spark, forest, several_blocks
):
    rows = X.assign(y=Y)
    rows.loc[2_990, "b"] = np.inf
    with pytest.raises(sfi.ModelError, match=r"(?s)contains infinity.*infinite values in 'b'"):
        sfi.permutation_importance(forest, spark.createDataFrame(rows), "y").table  # noqa: B018


def test_a_lazy_table_is_verified_on_a_sample(spark, forest, several_blocks, monkeypatch):
    data = spark.createDataFrame(ROWS.reset_index())
    lazy = sfi.shap_values(forest, data, id_col="index").values.orderBy("index")
    assert_allclose(lazy.select("prediction").toPandas()["prediction"], forest.predict(ROWS))

    def differs_in_the_last_row(model, rows, honest=RandomForestRegressor.predict):
        return honest(model, rows) + (np.asarray(rows)[:, 0] == ROWS["a"].iloc[-1])

    monkeypatch.setattr(RandomForestRegressor, "predict", differs_in_the_last_row)
    with pytest.raises(sfi.ModelError, match="On a seeded sample of the data"):
        sfi.shap_values(forest, data, id_col="index").values  # noqa: B018


def own_score(model, rows, y):
    return model.score(rows, y)


WORK_ON_THE_MODEL = {
    "scorer": lambda model, rows: sfi.permutation_importance(model, rows, "y", scoring=own_score),
    "refits": lambda model, rows: sfi.drop_column_importance(model, X.assign(y=Y), rows, "y"),
}


@pytest.mark.parametrize("name", WORK_ON_THE_MODEL)
def test_work_that_calls_the_model_gets_it_within_the_limit(forest, monkeypatch, name):
    work, rows = WORK_ON_THE_MODEL[name], ROWS.assign(y=Y)
    with pytest.raises(sfi.LimitError, match="bytes of model"):
        work(forest, rows)
    monkeypatch.setattr(limits, "MODEL_BYTES", replace(limits.MODEL_BYTES, most=10**9))
    assert len(work(forest, rows).table) == 3
