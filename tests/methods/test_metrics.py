"""Every scorer against scikit-learn's, on one block and pooled over many."""

import inspect
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn import metrics
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge

import spark_featimp as sfi
from spark_featimp.methods.importance import IMPORTANCE, error_notes
from spark_featimp.methods.metrics import regression
from spark_featimp.methods.metrics.curves import AveragePrecision, RocAuc
from spark_featimp.methods.metrics.custom import Pooled
from spark_featimp.methods.metrics.histogram import Histogram, Resolution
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
    made = scored(model, X, y, weights, list(expected), n_blocks=5).tables
    bounds = made["importance"].groupby("metric")["error_bound"].min()
    baselines = made["importance_repeats"].groupby("metric")["baseline_score"].first()
    for name, ours in baselines.items():
        close = {"rel": 1e-9}
        if "roc_auc" in name or name == "average_precision":
            close = {"abs": min(bounds[name] + 1e-12, 1e-4 if "roc_auc" in name else 1e-3)}
        elif "median" in name or "d2_absolute" in name:
            close = {"abs": min(bounds[name], 1e-3 * abs(expected[name]))}
        else:
            assert not bounds[name] > 0, name
        assert ours == pytest.approx(expected[name], nan_ok=True, **close), name


def banded_scores(n_rows, width):
    """80% of the scores lie in a narrow band, and the rest are spread wide."""
    random = np.random.default_rng(0)
    margin = random.normal(size=n_rows)
    y = (margin + 0.6 * random.normal(size=n_rows) > 0).astype(int)
    scores = np.where(random.random(n_rows) < 0.8, 0.5 + width * margin, expit(8 * margin))
    return pd.DataFrame({"score": scores, "y": y})


@pytest.mark.parametrize("n_blocks", [2, 40])
@pytest.mark.parametrize("width", [1e-3, 1e-7, 1e-13])
def test_binned_scores_are_within_the_bound_that_the_run_computes(width, n_blocks):
    frame = banded_scores(100_000, width)
    options = {"scoring": ["roc_auc", "average_precision"], "n_repeats": 1}
    result = local.run(
        lambda rows: rows["score"].to_numpy(),
        frame,
        "permutation",
        options,
        n_blocks=n_blocks,
        label_col="y",
        feature_cols=["score"],
        classes=[0, 1],
    )
    exact = [
        function(frame["y"], frame["score"])
        for function in (metrics.roc_auc_score, metrics.average_precision_score)
    ]
    errors = np.abs(result.tables["importance_repeats"]["baseline_score"] - exact)
    assert (errors <= result.table["error_bound"]).all()
    assert (result.table["error_bound"] < 1e-3).all()
    assert (errors < 1e-4).all()


@pytest.mark.parametrize("seed", range(20))
def test_the_bound_holds_for_bins_so_coarse_that_the_score_is_wrong(monkeypatch, seed):
    for kind in (RocAuc, AveragePrecision):
        monkeypatch.setattr(kind, "resolution", Resolution(of_all=1 / (2 + seed)))
    monkeypatch.setattr(regression, "_MEDIAN_RESOLUTION", Resolution(of_all=1 / (2 + seed)))
    n_classes, names = [
        (0, ["neg_median_absolute_error"]),
        (2, ["roc_auc", "average_precision"]),
        (3, ["roc_auc_ovo", "roc_auc_ovr_weighted"]),
    ][seed % 3]
    model, X, y, _ = problem(n_classes, 300 + seed)
    made = scored(model, X, y, None, names, n_blocks=3, random_state=seed).tables
    for name in names:
        ours = made["importance_repeats"].query("metric == @name")["baseline_score"].iloc[0]
        bound = made["importance"].query("metric == @name")["error_bound"].min()
        assert 0 < abs(ours - metrics.get_scorer(name)(model, X, y)) <= bound


def test_the_note_on_binning_rounds_the_bound_up_and_is_absent_for_exact_scores():
    bounds = {
        "method": "permutation",
        "metric": ["auc", "auc", "r2"],
        "error_bound": [1.01e-4, 1e-5, 0],
    }
    (note,) = error_notes(IMPORTANCE.of([bounds])["importance"])["permutation"]
    assert note.startswith("auc ")
    assert "within 0.00011 " in note


def test_bins_stay_few_however_many_blocks_merge():
    random, merged = np.random.default_rng(0), None
    for _ in range(300):
        scores = random.standard_cauchy(size=500)
        exact, _ = Histogram.of(scores, np.zeros(500, np.uint16), 1, np.ones(500))
        block = exact.coarsened(Resolution(of_all=1 / 100))
        merged = block if merged is None else merged.merge(block)
    assert merged.sums.sum() == 150_000
    assert 20 < len(merged.starts) < 400
    assert (merged.starts[1:] > merged.ends[:-1]).all()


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


class Reordered:
    """A classifier that lists its classes in another order than the sorted one."""

    def __init__(self, model, order):
        self.model, self.order, self.classes_ = model, order, model.classes_[order]
        self.feature_names_in_ = model.feature_names_in_

    def predict(self, X):
        return self.model.predict(X)

    def predict_proba(self, X):
        return self.model.predict_proba(X)[:, self.order]


def on_probabilities(function, **options):
    """`make_scorer` for any version of scikit-learn."""
    if "response_method" in inspect.signature(metrics.make_scorer).parameters:
        return metrics.make_scorer(function, response_method="predict_proba", **options)
    return metrics.make_scorer(function, needs_proba=True, **options)


def own_auc(y, scores):
    return metrics.roc_auc_score(y, scores, multi_class="ovr")


def own_log_loss(y, scores):
    return metrics.log_loss(y, scores)


@pytest.mark.parametrize(
    ("order", "scorer"),
    [
        ([1, 0], on_probabilities(metrics.roc_auc_score, max_fpr=0.999)),
        ([1, 0], on_probabilities(own_auc)),
        ([1, 0], on_probabilities(own_log_loss)),
        ([2, 0, 1], on_probabilities(own_auc)),
        ([2, 0, 1], on_probabilities(metrics.roc_auc_score, multi_class="ovr", average="micro")),
    ],
)
def test_a_scorer_gets_scores_in_sorted_order_whatever_the_models_is(order, scorer):
    _, X, y, _ = problem(len(order), 400)
    y = np.array(["bad", "good", "ugly"])[y]
    model = LogisticRegression().fit(X, y)
    expected = permutation_importance(model, X, y, scoring=scorer, n_repeats=2, random_state=0)
    ours = scored(Reordered(model, order), X, y, None, scorer).by_feature()
    # The partial AUC is that of the model's own positive class, and so differs a little.
    assert_allclose(ours, expected.importances_mean, atol=1e-3 if "max_fpr" in repr(scorer) else 0)


def several_scores(model, X, y):
    return {"fit": model.score(X, y), "bias": -abs((model.predict(X) - y).mean())}


def other_forms_of_scoring(model):
    yield ("r2", "neg_mean_absolute_error")
    yield {"own": None, "named": "r2"}
    yield several_scores
    yield {"passthrough": metrics.check_scoring(model)}
    pinball = partial(metrics.mean_pinball_loss, alpha=0.2)
    try:
        repr(metrics.make_scorer(pinball))
    except AttributeError:  # older scikit-learn takes only a function that has a name
        pinball.__name__ = "pinball"
    yield {"partial": metrics.make_scorer(pinball)}


def test_any_form_of_scoring_that_scikit_learn_takes_gives_its_numbers():
    model, X, y, _ = problem(0, 300)
    for scoring in other_forms_of_scoring(model):
        expected = permutation_importance(model, X, y, scoring=scoring, n_repeats=2, random_state=0)
        table = scored(model, X, y, None, scoring).table.set_index(["metric", "feature"])
        assert set(table.index.levels[0]) == set(expected)
        for name, found in expected.items():
            assert_allclose(table.loc[name].loc[list(X), "mean"], found.importances_mean)


def test_a_scorer_of_log_probabilities_gives_scikit_learns_numbers():
    if "response_method" not in inspect.signature(metrics.make_scorer).parameters:
        pytest.skip("this scikit-learn has no such scorer")
    model, X, y, _ = problem(2, 300)
    scorer = metrics.make_scorer(own_auc, response_method=["predict_log_proba"])
    expected = permutation_importance(model, X, y, scoring=scorer, n_repeats=2, random_state=0)
    assert_allclose(scored(model, X, y, None, scorer).by_feature(), expected.importances_mean)


@pytest.mark.parametrize("positive", [0, 1])
def test_positive_class_is_the_class_that_is_scored(positive):
    model, X, y, _ = problem(2, 400, offset=-1)
    is_positive, probability = y == positive, model.predict_proba(X)[:, positive]
    expected = {
        "f1": metrics.f1_score(y, model.predict(X), pos_label=positive),
        "average_precision": metrics.average_precision_score(is_positive, probability),
        "roc_auc": metrics.roc_auc_score(is_positive, probability),
        "neg_log_loss": -metrics.log_loss(is_positive, probability),
        "positive_likelihood_ratio": metrics.class_likelihood_ratios(
            is_positive, model.predict(X) == positive
        )[0],
        "partial": metrics.roc_auc_score(is_positive, probability, max_fpr=0.2),
        "own": metrics.roc_auc_score(is_positive, probability),
    }
    scoring = {name: name for name in expected}
    scoring["partial"] = on_probabilities(metrics.roc_auc_score, max_fpr=0.2)
    scoring["own"] = on_probabilities(own_auc)
    repeats = scored(model, X, y, None, scoring, positive_class=positive).tables[
        "importance_repeats"
    ]
    assert repeats.groupby("metric")["baseline_score"].first().to_dict() == pytest.approx(expected)
