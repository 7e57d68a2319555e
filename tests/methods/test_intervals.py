"""The 95% intervals, in simulation: how often they hold the importance of the whole population."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression

from tests import local

pytestmark = pytest.mark.filterwarnings("ignore")

FEATURES = ["strong", "weak", "noise"]
TRUE_WEIGHTS = np.array([1.5, 0.3, 0.0])


def draw(task, n_rows, seed):
    random = np.random.default_rng([seed, n_rows])
    X = pd.DataFrame(random.normal(size=(n_rows, 3)), columns=FEATURES)
    if task == "regression":
        return X.assign(y=X @ TRUE_WEIGHTS + 0.5 * random.normal(size=n_rows))
    return X.assign(y=(random.random(n_rows) < expit(X @ TRUE_WEIGHTS - 2)).astype(int))


@cache
def fitted(task):
    """On so few rows that the model uses the noise column too."""
    train = draw(task, 150, 10**6)
    kind = LinearRegression if task == "regression" else LogisticRegression
    return kind().fit(train[FEATURES], train["y"])


@cache
def true_importance(task, scorer):
    """By scikit-learn's scorer, on rows enough to stand for the population."""
    rows, others = draw(task, 1_000_000, 1), draw(task, 1_000_000, 2)
    scorer, model, X = metrics.get_scorer(scorer), fitted(task), rows[FEATURES]
    baseline = scorer(model, X, rows["y"])
    shuffled = (X.assign(**{name: others[name]}) for name in FEATURES)
    return np.array([baseline - scorer(model, one, rows["y"]) for one in shuffled])


def coverage(task, scorers, n_trials, *, n_rows=2000, n_blocks=1, n_repeats=5):
    """The share of test sets whose interval holds the truth, by scorer and feature."""
    truth = np.array([true_importance(task, scorer) for scorer in scorers.values()])
    predictor = local.predictor_of(fitted(task), draw(task, 200, 0))
    options, hits = {"scoring": scorers, "n_repeats": n_repeats}, []
    for seed in range(n_trials):
        table = local.run(
            None,
            draw(task, n_rows, seed),
            "permutation",
            options,
            predictor=predictor,
            n_blocks=n_blocks,
            label_col="y",
            random_state=seed,
        ).table.set_index(["metric", "feature"])
        low, high = (
            table[end].unstack().loc[list(scorers), FEATURES] for end in ("ci_low", "ci_high")
        )
        hits.append((low.to_numpy() <= truth) & (truth <= high.to_numpy()))
    return pd.DataFrame(np.mean(hits, axis=0), list(scorers), FEATURES)


MAIN = {
    "regression": {"rmse": "neg_root_mean_squared_error", "r2": "r2"},
    "binary": {"log_loss": "neg_log_loss", "auc": "roc_auc"},
}


@pytest.mark.parametrize("task", MAIN)
def test_intervals_cover_the_true_importance(task):
    covered = coverage(task, MAIN[task], 120, n_blocks=2).mean(axis=1)
    assert covered.between(0.90, 0.98).all(), covered


@pytest.mark.slow
@pytest.mark.parametrize(("n_blocks", "n_repeats"), [(1, 5), (8, 5), (1, 1), (1, 30)])
@pytest.mark.parametrize("task", MAIN)
def test_intervals_cover_each_features_importance(task, n_blocks, n_repeats):
    covered = coverage(task, MAIN[task], 600, n_blocks=n_blocks, n_repeats=n_repeats)
    print(covered)
    assert covered.stack().between(0.90, 0.98).all(), covered


def profit(y, predicted):
    return float((predicted * (3 * y - 1)).sum())


def mean_profit(y, predicted):
    return profit(y, predicted) / len(y)


def on_model(model, X, y):
    return mean_profit(y, model.predict(X))


def widths(task, scoring, n_rows=4000, **settings):
    table = local.run(
        fitted(task),
        draw(task, n_rows, 0),
        "permutation",
        {"scoring": scoring},
        label_col="y",
        **settings,
    ).table.set_index(["feature", "metric"])
    return (table["ci_high"] - table["ci_low"])["strong"]


@pytest.mark.parametrize("n_rows", [600, 6000])  # with few rows of a class, groups are left out
@pytest.mark.parametrize(
    ("task", "name", "function"),
    [
        ("regression", "neg_mean_absolute_error", metrics.mean_absolute_error),
        ("regression", "explained_variance", metrics.explained_variance_score),
        ("binary", "f1", metrics.f1_score),
        ("binary", "balanced_accuracy", metrics.balanced_accuracy_score),
    ],
)
def test_a_users_own_function_gets_about_the_interval_of_the_known_one(
    task, name, function, n_rows
):
    own = metrics.make_scorer(lambda y, predicted: function(y, predicted))
    found = widths(task, {"known": name, "own": own}, n_rows)
    assert 0.6 < found["own"] / found["known"] < 2


def test_the_interval_of_a_total_is_that_of_its_mean_times_the_rows():
    scoring = {"total": metrics.make_scorer(profit), "mean": metrics.make_scorer(mean_profit)}
    for n_blocks in (1, 3):
        found = widths("binary", scoring, n_blocks=n_blocks)
        assert found["total"] == pytest.approx(4000 * found["mean"])
    assert widths("binary", {"asks": on_model})["asks"] == pytest.approx(
        widths("binary", scoring)["mean"]
    )


def test_a_scorer_that_is_tied_to_the_whole_table_has_an_importance_but_no_interval():
    stakes = np.linspace(0, 1, 4000)
    scorer = metrics.make_scorer(lambda y, predicted: (stakes * (y == predicted)).mean())
    table = local.run(
        fitted("binary"), draw("binary", 4000, 0), "permutation", {"scoring": scorer}, label_col="y"
    ).table
    assert table["mean"].iloc[0] > 0
    assert table["ci_low"].isna().all()


def test_noise_columns_have_intervals_that_include_zero_however_many_repeats():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(2000, 11))).add_prefix("x")
    frame = X.assign(y=X["x0"] + random.normal(size=2000))
    model = RandomForestRegressor(30, min_samples_leaf=3, random_state=0)
    model.fit(X[:1000], frame["y"][:1000])
    table = local.run(model, frame[1000:], "permutation", {"n_repeats": 50}, label_col="y").table
    noise = table[table["feature"] != "x0"]
    assert (noise["mean"].abs() > 2 * noise["stderr"]).sum() >= 3  # which is why stderr won't do
    assert ((noise["ci_low"] < 0) & (noise["ci_high"] > 0)).sum() >= 9
    assert table["ci_low"].iloc[0] > 0.5


@pytest.mark.parametrize("name", ["ci_low", "ci_high"])
def test_intervals_do_not_depend_on_how_the_tasks_are_split(name):
    options = {"scoring": ["roc_auc", "average_precision", "f1"], "n_repeats": 20}
    whole, split = (
        local.run(
            fitted("binary"),
            draw("binary", 500, 0),
            "permutation",
            options,
            label_col="y",
            n_parts=n,
        ).table[name]
        for n in (1, 5)
    )
    pd.testing.assert_series_equal(whole, split)
