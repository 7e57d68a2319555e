"""Partial dependence, accumulated local effects and Friedman's H."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.inspection import partial_dependence

import spark_featimp as sfi
from spark_featimp.execution.runner import execute
from spark_featimp.methods.engine import Engine
from tests import local, oracles
from tests.models.families import fitted


def correlated(n_rows, rho, n_columns=3):
    covariance = np.eye(n_columns)
    covariance[0, 1] = covariance[1, 0] = rho
    values = np.random.default_rng(0).multivariate_normal(np.zeros(n_columns), covariance, n_rows)
    return pd.DataFrame(values).add_prefix("x")


def on(function, X, method, options=None, **settings):
    return local.run(function, X, method, options, feature_cols=list(X), **settings)


def test_the_percentile_grid_holds_values_of_the_data_and_then_the_missing_point():
    X = pd.DataFrame({"x": [*np.arange(101.0) ** 2, np.nan, np.inf]})
    table = on(
        lambda f: f["x"].fillna(-1).clip(upper=1e9), X, "dependence", {"grid_resolution": 5}
    ).table
    assert_allclose(table["value"], [0, 625, 2500, 5625, 10_000, np.nan])
    assert_allclose(table["mean"], [0, 625, 2500, 5625, 10_000, -1])
    assert list(table["is_missing"]) == [False] * 5 + [True]
    assert table["data_share"].sum() == pytest.approx(1)


def test_blocks_merge_into_the_one_block_result():
    model, X, _ = fitted("one-hot forest", "multiclass")
    for method, options in [
        ("dependence", None),
        ("dependence", {"features": [("city", "age")]}),
        ("ale", None),
        ("interaction_strength", None),
        ("shap", None),
        ("shap_interactions", None),
    ]:
        whole = local.run(model, X, method, options)
        blocks = replace(whole.plan.dataset, block_rows=len(X) // 3)
        split = replace(whole.plan, dataset=blocks, engine=Engine(n_cores=2))
        parts = local.Local(split, execute(split))
        assert_frame_equal(whole.table, parts.table, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("task", ["regression", "binary"])
def test_pair_dependence_equals_scikit_learns(task):
    model, X, _ = fitted("forest", task)
    options = {"features": [("size", "age")], "grid": "uniform", "grid_resolution": 9}
    table = local.run(model, X, "dependence", options).table
    expected = partial_dependence(model, X, ["size", "age"], grid_resolution=9, method="brute")
    assert_allclose(table["mean"], expected["average"].ravel(), atol=1e-12)
    assert_allclose(table["value_y"][:9], expected["grid_values"][1])


def test_pair_dependence_with_a_category_equals_scikit_learns():
    model, X, _ = fitted("one-hot forest", "regression")
    options = {"features": [("city", "size")], "grid": "uniform", "grid_resolution": 4}
    table = local.run(model, X, "dependence", options).table
    expected = partial_dependence(
        model, X, ["city", "size"], categorical_features=["city"], grid_resolution=4
    )
    assert list(table["category_x"].unique()) == list(expected["grid_values"][0])
    assert_allclose(table["mean"], expected["average"].ravel(), atol=1e-12)


def test_centered_curves_start_at_zero():
    model, X, _ = fitted("forest", "regression")
    result = local.run(model, X, "dependence", {"features": "size", "centered": True})
    curves = oracles.ice(model.predict, X, "size", result.table["value"])
    assert_allclose(result.stacked("predictions"), curves - curves[:, :1], atol=1e-12)
    assert_allclose(
        result.table["variance"], (curves - curves[:, :1]).var(axis=0)[:, 0], atol=1e-12
    )


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("dependence", {"features": ["size"], "custom_values": {"size": [-1, 0, 2]}}),
        ("shap", {"background": fitted("one-hot linear", "binary")[1][:30]}),
    ],
)
def test_a_segment_equals_a_run_on_its_rows_alone(method, options):
    model, X, _ = fitted("one-hot linear", "binary")
    table = local.run(model, X, method, options, by="city", n_blocks=3).table
    for city, rows in X.groupby("city"):
        alone = local.run(model, rows, method, options).table
        ours = table[table["segment"] == city].reset_index(drop=True)
        columns = ["feature", "mean", "variance", "n_rows"]
        assert_frame_equal(ours[columns], alone[columns], atol=1e-12)


def test_ale_of_a_product_of_correlated_features_is_a_parabola():
    # The local effect of x0 in x0 * x1 is E[x1 | x0] = rho x0, where partial dependence is flat.
    X = correlated(100_000, rho=0.9)
    options = {"features": ["x0", "x2"], "grid_resolution": 200}
    table = on(lambda f: f["x0"] * f["x1"] + 3 * f["x2"], X, "ale", options).table
    curved, straight = (rows[1:-1] for _, rows in table.groupby("feature"))
    assert_allclose(curved["effect"], 0.9 * (curved["value"] ** 2 - 1) / 2, atol=0.04)
    assert_allclose(straight["effect"], 3 * straight["value"], atol=0.04)


def test_ale_equals_pyales():
    from PyALE._src.ALE_1D import aleplot_1D_continuous

    model, X, _ = fitted("forest", "regression")
    # Eleven equally common values, so that both libraries choose the same intervals.
    X = X[:220].assign(size=(X["size"][:220].rank() - 1) // 20 / 3 - 2)
    expected = aleplot_1D_continuous(X, model, "size", grid_size=10, include_CI=False)
    table = local.run(model, X, "ale", {"features": "size", "grid_resolution": 11}).table
    assert_allclose(table["value"], expected.index)
    assert_allclose(table["effect"], expected["eff"], atol=1e-12)
    assert_allclose(table["n_rows"], expected["size"])


def test_ale_refuses_a_category():
    model, X, _ = fitted("one-hot forest", "regression")
    assert set(local.run(model, X, "ale").table["feature"]) == {"size", "age", "rooms"}
    with pytest.raises(sfi.OptionError, match="partial_dependence"):
        local.run(model, X, "ale", {"features": ["city"]})


@pytest.mark.parametrize("rho", [0.0, 0.6])
def test_h_matches_its_closed_form(rho):
    # For centred features, the interaction in x0 + x1 + x0 x1 is exactly the product.
    X = correlated(20_000, rho)
    X -= X.mean()
    product = X["x0"] * X["x1"]
    expected = product.var() / (product + X["x0"] + X["x1"]).var()
    assert expected == pytest.approx((1 + rho**2) / (3 + 2 * rho + rho**2), abs=0.02)
    table = on(
        lambda f: f["x0"] + f["x1"] + f["x0"] * f["x1"] + f["x2"], X, "interaction_strength"
    ).table
    assert tuple(table.iloc[0][["feature_x", "feature_y", "rank"]]) == ("x0", "x1", 1)
    assert_allclose(table["h_squared"], [expected, 0, 0], atol=0.015)


def test_h_finds_a_pure_interaction_among_many_features():
    X = correlated(300, 0, n_columns=14)
    options = {"grid_resolution": 4}
    result = on(
        lambda f: f["x12"] * f["x13"] + 0.1 * f.iloc[:, :12].sum(axis=1),
        X,
        "interaction_strength",
        options,
    )
    assert tuple(result.table.iloc[0][["feature_x", "feature_y"]]) == ("x12", "x13")
    assert len(result.table) == 45
    assert any("10 features" in note for note in result.method.record.sampling)


def test_grid_points_may_be_arrays_without_dimensions_and_a_masked_one_is_missing():
    X = pd.DataFrame({"x": [1.0, 2.0, np.nan]})
    points = {"x": [np.array(1.5), np.ma.masked]}
    options = {"custom_values": points, "grid_resolution": np.array(5)}
    table = local.run(lambda X: X["x"].fillna(7), X, "dependence", options, feature_cols="x").table
    assert table["mean"].tolist() == [1.5, 7]
    assert table["is_missing"].tolist() == [False, True]
