"""Every scorer against scikit-learn's, on one block and pooled over many."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge

import spark_featimp as sfi
from spark_featimp.methods.metrics.custom import Pooled
from tests import local

pytestmark = pytest.mark.filterwarnings("ignore")

CLUSTERING = ("mutual_info", "rand_score", "completeness", "homogeneity", "v_measure", "fowlkes")
NAMES = [
    n for n in metrics.get_scorer_names() if not any(w in n for w in (*CLUSTERING, "_samples"))
]
REGRESSION = [n for n in NAMES if any(w in n for w in ("error", "deviance", "r2", "explained"))]
BINARY = [n for n in NAMES if n not in REGRESSION]


def problem(n_classes, n_rows, *, offset=0.0):
    random = np.random.default_rng(n_classes)
    X = pd.DataFrame(random.normal(size=(n_rows, 2)), columns=["a", "b"])
    if n_classes:
        scores = X @ random.normal(size=(2, n_classes)) + random.gumbel(size=(n_rows, n_classes))
        y = (scores.to_numpy() + offset * np.arange(n_classes)).argmax(axis=1)
    else:
        y = np.exp(0.5 * X["a"] + 0.3 * random.normal(size=n_rows))
    model = (LogisticRegression() if n_classes else PoissonRegressor()).fit(X, y)
    return model, X, y, random.gamma(2, size=n_rows)


def accepted(names, model, X, y, weights):
    """The scorers that scikit-learn itself can compute on this problem, with their values."""
    values = {}
    for name in names:
        try:
            options = {} if weights is None else {"sample_weight": weights}
            values[name] = metrics.get_scorer(name)(model, X, y, **options)
        except (TypeError, ValueError):
            continue
    return values


def scored(model, X, y, weights, scoring, **settings):
    options = {"scoring": scoring, "n_repeats": 2, "weight_col": None if weights is None else "w"}
    return local.run(
        model, X.assign(y=y, w=weights), "permutation", options, label_col="y", **settings
    )


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_each_scorer_equals_scikit_learns_on_one_block(n_classes, weighted):
    model, X, y, weights = problem(n_classes, 400)
    weights = weights if weighted else None
    names = list(accepted(BINARY if n_classes else REGRESSION, model, X, y, weights))
    assert len(names) >= 10
    result = scored(model, X, y, weights, names)
    assert not any(isinstance(metric, Pooled) for metric in result.method._scoring.metrics)
    for name in names:
        expected = permutation_importance(
            model, X, y, scoring=name, n_repeats=2, sample_weight=weights, random_state=0
        )
        ours = result.tables["importance_repeats"].query("metric == @name")["importance"]
        assert_allclose(ours, expected.importances.ravel(), rtol=1e-9, atol=1e-12, err_msg=name)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("n_classes", "offset"), [(0, 0), (2, 0), (2, -7), (3, 0)])
def test_each_scorer_over_many_blocks_is_that_of_the_pooled_rows(n_classes, offset, weighted):
    model, X, y, weights = problem(n_classes, 100_000, offset=offset)  # -7: 0.2% positives
    weights = weights if weighted else None
    expected = accepted(BINARY if n_classes else REGRESSION, model, X, y, weights)
    repeats = scored(model, X, y, weights, list(expected), n_blocks=5).tables["importance_repeats"]
    for name, ours in repeats.groupby("metric")["baseline_score"].first().items():
        close = {"rel": 1e-9}
        if "roc_auc" in name or name == "average_precision":
            close = {"abs": 1e-4 if "roc_auc" in name else 1e-3}
        elif "median" in name or "d2_absolute" in name:
            close = {"rel": 1e-3}
        assert ours == pytest.approx(expected[name], nan_ok=True, **close), name


def test_auc_bins_adapt_to_scores_in_a_narrow_range():
    model, X, y, _ = problem(2, 100_000)
    model.coef_ *= 1e-6
    result = scored(model, X, y, None, "roc_auc", n_blocks=4)
    expected = metrics.roc_auc_score(y, model.decision_function(X))
    assert_allclose(result.tables["importance_repeats"]["baseline_score"], expected, atol=1e-4)
    assert "1e-4" in result.method.record.sampling[0]


def mean_of_the_worst_tenth(y, predicted, sample_weight=None):
    return np.sort(np.abs(y - predicted))[-len(y) // 10 :].mean()


@pytest.mark.parametrize(
    ("n_classes", "scorer"),
    [
        (0, metrics.make_scorer(mean_of_the_worst_tenth, greater_is_better=False)),
        (0, metrics.make_scorer(metrics.mean_pinball_loss, alpha=0.9, greater_is_better=False)),
        (0, metrics.make_scorer(metrics.mean_tweedie_deviance, power=1.5, greater_is_better=False)),
        (2, metrics.make_scorer(metrics.fbeta_score, beta=2, pos_label=0)),
        (4, metrics.make_scorer(metrics.cohen_kappa_score, weights="quadratic")),
        (4, metrics.get_scorer("adjusted_rand_score")),
    ],
)
def test_make_scorer_objects_are_pooled(n_classes, scorer):
    model, X, y, _ = problem(n_classes, 600)
    expected = permutation_importance(model, X, y, scoring=scorer, n_repeats=2, random_state=0)
    assert_allclose(
        scored(model, X, y, None, scorer).by_feature(), expected.importances_mean, atol=1e-12
    )
    repeats = scored(model, X, y, None, scorer, n_blocks=7).tables["importance_repeats"]
    assert_allclose(repeats["baseline_score"], scorer(model, X, y))
    assert set(repeats["metric"]) == {scorer._score_func.__name__}


def test_a_callable_gets_the_model_and_the_shuffled_rows_or_is_refused():
    def profit(model, X, y):
        return (np.sign(model.predict(X) - 1) * (y - 1) * X["b"].abs()).mean()

    model, X, y, _ = problem(0, 300)
    expected = permutation_importance(model, X, y, scoring=profit, n_repeats=2, random_state=0)
    assert_allclose(scored(model, X, y, None, profit).by_feature(), expected.importances_mean)
    with pytest.raises(sfi.LimitError, match="max_samples"):
        scored(model, X, y, None, profit, n_blocks=2)


@pytest.mark.parametrize("labels", [["no", "yes"], [1, 2], [False, True]])
def test_the_positive_class_follows_scikit_learn_or_is_the_second(labels):
    _, X, y, _ = problem(2, 300)
    y = np.array(labels)[y]
    model, positive = LogisticRegression().fit(X, y), 1 if 1 in labels else labels[1]
    repeats = scored(model, X, y, None, ["f1", "average_precision"]).tables["importance_repeats"]
    probability = model.predict_proba(X)[:, labels.index(positive)]
    expected = [
        metrics.f1_score(y, model.predict(X), pos_label=positive),
        metrics.average_precision_score(y == positive, probability),
    ]
    assert_allclose(repeats["baseline_score"].unique(), expected)


def test_r2_of_targets_far_from_zero_loses_no_digits():
    _, X, y, _ = problem(0, 2000)
    model = Ridge().fit(X, y + 1e9)
    repeats = scored(model, X, y + 1e9, None, "r2", n_blocks=9).tables["importance_repeats"]
    assert_allclose(repeats["baseline_score"], model.score(X, y + 1e9), rtol=1e-6)
