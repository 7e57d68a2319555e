import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LinearRegression

from spark_featimp.methods.engine import aggregate
from spark_featimp.methods.importance import ScoreDrops
from spark_featimp.methods.metrics.base import Metric
from spark_featimp.methods.metrics.drops import Drop, Yardstick
from tests import local
from tests.models.families import fitted

MSE = "neg_mean_squared_error"
R2 = Yardstick(Metric(name="r2"), 9, 9, None)


def correlated(n_rows, rho=0.8):
    """y = 2 a + b exactly, for standard normal a and b."""
    values = np.random.default_rng(0).multivariate_normal([0, 0], [[1, rho], [rho, 1]], n_rows)
    X = pd.DataFrame(values, columns=["a", "b"])
    y = 2 * X["a"] + X["b"]
    return LinearRegression().fit(X, y), X.assign(y=y)


@pytest.mark.parametrize("n_parts", [1, 2, 7])
@pytest.mark.parametrize("name", ["forest", "svm"])
def test_any_split_of_the_tasks_gives_scikit_learns_repeats(name, n_parts):
    model, X, y = fitted(name, "regression")
    result = local.run(
        model,
        X.assign(y=y),
        "permutation",
        {"n_repeats": 35},
        label_col="y",
        n_parts=n_parts,
        random_state=5,
    )
    expected = permutation_importance(model, X, y, n_repeats=35, random_state=5).importances
    assert_allclose(result.tables["importance_repeats"]["importance"], expected.ravel(), atol=1e-12)


def test_the_columns_of_the_importance_table():
    drops = ScoreDrops("permutation", ["harmful", "strong", "weak"], ["y"])
    scores = np.array([[11, 11], [2, 6], [8, 8.0]])
    drops.add(R2, None, [Drop(np.array([10.0]), repeats, 0.5) for repeats in scores])
    table = drops.tables()["importance"].to_pydict()
    assert table["feature"] == ["strong", "weak", "harmful"]
    assert table["mean"] == [6, 2, -1]
    assert (table["variance"][0], table["std"][0], table["stderr"][0]) == pytest.approx((4, 2, 2))
    assert (table["ci_low"], table["ci_high"]) == ([5.5, 1.5, -1.5], [6.5, 2.5, -0.5])
    assert table["normalized"] == pytest.approx([1, 3 / 7, 0])
    assert (table["share"], table["rank"]) == ([0.75, 0.25, 0], [1, 2, 3])


def test_tied_features_and_a_single_repeat():
    drops = ScoreDrops("permutation", ["a", "b"], ["y"])
    drops.add(R2, None, [Drop(np.ones(1), np.ones(1))] * 2)
    table = drops.tables()["importance"].to_pydict()
    assert (table["normalized"], table["share"]) == ([0, 0], [0, 0])
    assert (table["rank"], table["stderr"]) == ([1, 1], [None, None])


def test_a_group_is_shuffled_together():
    model, frame = correlated(40_000)
    options = {"scoring": MSE, "features": {"both": ["a", "b"], "a alone": "a"}}
    means = local.run(model, frame, "permutation", options, label_col="y").table.set_index(
        "feature"
    )["mean"]
    assert means.to_dict() == pytest.approx({"both": 2 * (4 + 1 + 4 * 0.8), "a alone": 8}, rel=0.02)


def test_conditional_importance_is_twice_the_conditional_variance():
    model, frame = correlated(60_000)
    options = {"scoring": MSE, "features": ["a"], "within": "b", "within_bins": 200}
    table = local.run(model, frame, "permutation", options, label_col="y").table
    assert table["mean"].item() == pytest.approx(2 * 4 * (1 - 0.8**2), rel=0.02)


def test_shuffling_within_a_column_makes_no_impossible_rows():
    frame = pd.DataFrame(
        {"kind": ["x", "y", None] * 50, "size": np.arange(150) % 3 * 1000 + np.arange(150)}
    )
    frame["y"] = frame["size"] * 1.0

    def model(rows):
        assert (rows["kind"].map({"x": 0, "y": 1}).fillna(2) == rows["size"] // 1000).all()
        return rows["size"]

    options = {"features": ["size"], "within": ["kind"]}
    result = local.run(
        model, frame, "permutation", options, label_col="y", feature_cols=["kind", "size"]
    )
    assert 0 < result.table["mean"].item() < 0.01


def test_a_segment_is_shuffled_and_scored_by_itself():
    model, frame = correlated(30_000)
    frame["side"] = np.where(frame["a"] > 1, "high", "rest")
    table = local.run(model, frame, "permutation", label_col="y", by="side").table
    for side, rows in [*frame.groupby("side"), (None, frame)]:
        ours = table[table["segment"] == side if side else table["segment"].isna()]
        alone = local.run(model, rows, "permutation", label_col="y").table
        assert_allclose(ours["mean"], alone["mean"], rtol=0.04)
        assert set(ours["n_rows"]) == {len(rows)}


def test_a_black_box_is_spared_unchanged_and_repeated_rows():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"flag": random.integers(2, size=500), "x": random.normal(size=500)})
    model, asked = LinearRegression().fit(X, X["flag"] + X["x"]), []

    def counting(rows):
        asked.append(len(rows))
        return model.predict(rows)

    frame = X.assign(y=X["flag"] + X["x"])
    options = {"features": ["flag"], "n_repeats": 64}
    result = local.run(counting, frame, "permutation", options, feature_cols=list(X), label_col="y")
    table = result.table
    asked.clear()
    aggregate(result.method, [result.block])
    assert sum(asked) <= 500 * 5  # each row as it is, and with the other flag once per 16 repeats
    expected = permutation_importance(model, X, frame["y"], n_repeats=64, random_state=0)
    assert table["mean"].item() == pytest.approx(expected.importances_mean[0])
