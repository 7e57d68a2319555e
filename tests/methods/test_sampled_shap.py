"""Model-agnostic SHAP for more players than can be enumerated."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from tests import local, oracles
from tests.models.families import fitted

N_PLAYERS = 11
RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.normal(size=(N_PLAYERS, 4))
X = pd.DataFrame(RANDOM.normal(size=(140, N_PLAYERS))).add_prefix("x")


def network(frame):
    return np.tanh(frame.to_numpy() @ WEIGHTS / 2).prod(axis=1)


def explained(model, rows, background, **options):
    return local.run(
        model, rows, "shap", {"background": background, **options}, feature_cols=list(X)
    )


@pytest.mark.parametrize("n_background", [1, 30])
def test_intervals_cover_the_exact_values_about_95_percent_of_the_time(n_background):
    rows, background = X[:100], X[100 : 100 + n_background]
    exact = oracles.shapley(oracles.interventional_worth(network, rows, background), N_PLAYERS)
    result = explained(network, rows, background, tolerance=0.05)
    errors = np.abs(result.stacked("shap") - exact.swapaxes(0, 1))
    assert 0.92 < (errors <= 1.96 * result.stacked("stderr")).mean() < 0.98
    assert_allclose(result.stacked("prediction")[:, 0], network(rows), atol=1e-12)
    assert "stderr" in result.method.record.sampling[0]


def test_sampling_goes_on_until_the_tolerance():
    stderr = explained(network, X[:5], X[40:], tolerance=0.03).stacked("stderr").max(axis=1)
    target = 0.03 * network(X[40:]).std()
    assert ((stderr > target / 3) & (stderr <= target)).all()


def test_pairwise_interactions_are_exact_and_an_unused_column_gets_zero():
    def model(frame):
        return frame["x0"] * frame["x1"] + frame["x2"]

    result = explained(model, X[:3], X[3:9])
    exact = oracles.shapley(oracles.interventional_worth(model, X[:3], X[3:9]), N_PLAYERS)
    assert_allclose(result.stacked("shap"), exact.swapaxes(0, 1), atol=1e-14)
    assert_allclose(result.stacked("stderr"), 0, atol=1e-14)


def test_the_order_of_the_background_changes_no_value():
    forward, backward = (explained(network, X[:3], rows) for rows in (X[130:], X[130:][::-1]))
    assert_array_equal(forward.stacked("shap"), backward.stacked("shap"))


def test_a_rows_values_do_not_depend_on_its_batch():
    result = explained(network, X[:6], X[100:], tolerance=0.1)
    (some,) = result.method.chunks(result.block.take(np.array([4, 1])))
    assert_array_equal(some.columns["shap"].T, result.stacked("shap")[[4, 1], :, 0])


def test_probability_values_of_a_boosted_model_are_its_log_odds_values_rescaled():
    model, rows, _ = fitted("lightgbm", "binary")
    raw = local.run(model, rows, "shap")
    base, total = raw.stacked("base_value"), raw.stacked("prediction")
    slope = (expit(total) - expit(base)) / (total - base)
    values = local.run(model, rows, "shap", {"model_output": "probability"}).stacked("shap")
    assert_allclose(values, raw.stacked("shap") * slope[:, None], atol=1e-12)
