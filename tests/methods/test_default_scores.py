"""Each kind of model gets a score that suits it, with scikit-learn's value."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRanker
from numpy.testing import assert_allclose
from sklearn import linear_model as lm
from sklearn import metrics
from sklearn.cluster import KMeans
from sklearn.ensemble import IsolationForest, VotingClassifier
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import spark_featimp as sfi
from tests import local

pytestmark = pytest.mark.filterwarnings("ignore")

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(600, 2)), columns=["a", "b"])
SIGNAL = X["a"] + 0.5 * X["b"] + 0.5 * RANDOM.normal(size=600)
LABELS = {
    "binary": (SIGNAL > 1).astype(int),
    "multiclass": np.digitize(SIGNAL, [-1, 1]),
    "amount": np.exp(SIGNAL / 2),
}


class ScoredByMedian(lm.Ridge):
    def score(self, X, y):
        return -np.median(np.abs(self.predict(X) - y))


def search(**options):
    return GridSearchCV(lm.LogisticRegression(), {"C": [1.0]}, cv=2, **options)


def permuted(model, frame, options=None, **common):
    return local.run(model, frame, "permutation", options, **{"label_col": "y", **common})


@pytest.mark.parametrize(
    ("model", "task", "name", "scoring"),
    [
        (lm.LogisticRegression(), "binary", "roc_auc", "roc_auc"),
        (LinearSVC(), "binary", "roc_auc", "roc_auc"),
        (lm.LogisticRegression(), "multiclass", "neg_log_loss", "neg_log_loss"),
        (
            VotingClassifier([("only", lm.LogisticRegression())]),
            "binary",
            "balanced_accuracy",
            "balanced_accuracy",
        ),
        (lm.Ridge(), "amount", "r2", None),
        (lm.PoissonRegressor(), "amount", "d2_tweedie_score", None),
        (make_pipeline(StandardScaler(), lm.GammaRegressor()), "amount", "d2_tweedie_score", None),
        (lm.TweedieRegressor(power=1.5), "amount", "d2_tweedie_score", None),
        (ScoredByMedian(), "amount", "score", None),
        (search(), "binary", "roc_auc", "roc_auc"),
        (search(scoring="average_precision"), "binary", "average_precision", None),
        (search(scoring=["f1", "recall"], refit="recall"), "binary", "recall", None),
    ],
)
def test_the_default_score(model, task, name, scoring):
    y = LABELS[task]
    model.fit(X, y)
    result = permuted(model, X.assign(y=y))
    expected = permutation_importance(model, X, y, scoring=scoring, random_state=0)
    assert set(result.table["metric"]) == {name}
    assert_allclose(result.by_feature(), expected.importances_mean)


def test_the_default_score_is_one_that_the_labels_allow():
    y = LABELS["binary"]
    model = lm.LogisticRegression().fit(X, y)
    assert permuted(model, X.assign(y=0)).table["metric"][0] == "neg_log_loss"
    with_unseen = X.assign(y=y.mask(X["b"] > 2, 7))
    assert permuted(model, with_unseen).table["metric"][0] == "balanced_accuracy"


def test_a_model_of_several_labels_is_scored_on_each():
    Y = (X + RANDOM.normal(size=X.shape) > 0).astype(int).add_prefix("is_")
    model, frame = OneVsRestClassifier(lm.LogisticRegression()).fit(X, Y), X.join(Y)
    for scoring in (None, "average_precision", "f1_micro", "accuracy"):
        result = permuted(model, frame, {"scoring": scoring}, label_col=list(Y))
        expected = permutation_importance(model, X, Y, scoring=scoring or "roc_auc", random_state=0)
        assert_allclose(result.by_feature(), expected.importances_mean)


def test_clusters_are_compared_with_known_groups_whatever_their_names():
    model, y = KMeans(3, n_init=1, random_state=0).fit(X), np.where(X["a"] > 0, "east", "west")
    expected = permutation_importance(model, X, y, scoring="adjusted_rand_score", random_state=0)
    assert_allclose(permuted(model, X.assign(y=y)).by_feature(), expected.importances_mean)


def test_an_anomaly_score_is_not_compared_with_a_label_unless_asked():
    model = IsolationForest(n_estimators=10, random_state=0).fit(X)
    frame = X.assign(y=np.where(X["a"].abs() > 2, -1, 1))
    with pytest.raises(sfi.OptionError, match=r"anomaly detector.*roc_auc"):
        permuted(model, frame)
    repeats = permuted(model, frame, {"scoring": "roc_auc"}).tables["importance_repeats"]
    expected = metrics.roc_auc_score(frame["y"], model.decision_function(X))
    assert repeats["baseline_score"][0] == pytest.approx(expected)


@pytest.fixture(scope="module")
def ranking():
    queries = np.sort(np.arange(600) % 47)
    frame = X.assign(y=LABELS["multiclass"], query=queries, weight=1.0 + queries % 3)
    model = LGBMRanker(n_estimators=5, num_leaves=4, verbose=-1, n_jobs=1)
    return model.fit(X, frame["y"], group=np.bincount(queries)), frame.sample(
        frac=1, random_state=0
    )


def mean_ndcg(model, frame, k=None, weighted=False):
    queries = [rows for _, rows in frame.groupby("query")]
    scores = [metrics.ndcg_score([q["y"]], [model.predict(q[list(X)])], k=k) for q in queries]
    return np.average(scores, weights=[q["weight"].mean() if weighted else 1 for q in queries])


@pytest.mark.parametrize("n_blocks", [1, 3])
@pytest.mark.parametrize(("scoring", "k", "weighted"), [(None, None, False), ("ndcg@3", 3, True)])
def test_a_ranker_is_scored_by_ndcg_within_each_query(ranking, scoring, k, weighted, n_blocks):
    model, frame = ranking
    options = {"scoring": scoring, "weight_col": "weight" if weighted else None}
    result = permuted(model, frame, options, query_col="query", n_blocks=n_blocks)
    repeats = result.tables["importance_repeats"]
    assert_allclose(repeats["baseline_score"], mean_ndcg(model, frame, k, weighted))
    assert result.table["feature"][0] == "a"
    assert result.table["ci_low"][0] > 0


def test_a_rankers_importance_equals_scikit_learns_with_that_scorer(ranking):
    model, frame = ranking

    def scorer(model, rows, y):
        return mean_ndcg(model, frame.assign(**rows))

    settings = {"n_repeats": 2, "random_state": 0}
    expected = permutation_importance(model, frame[list(X)], frame["y"], scoring=scorer, **settings)
    ours = permuted(model, frame, {"n_repeats": 2}, query_col="query").by_feature()
    assert_allclose(ours, expected.importances_mean)


def test_a_ranker_without_its_queries_is_refused(ranking):
    with pytest.raises(sfi.OptionError, match="query_col"):
        permuted(*ranking)


def test_queries_stay_whole_in_the_blocks_that_spark_deals(ranking, spark, monkeypatch):
    monkeypatch.setattr("spark_featimp.data.dataset.MOST_BLOCK_ROWS", 200)
    model, frame = ranking
    result = sfi.explain(model, frame, "y", methods=["permutation"], query_col="query")
    assert_allclose(result.permutation.repeats["baseline_score"], mean_ndcg(model, frame))
    assert result.info.advice.score == pytest.approx(mean_ndcg(model, frame))
    with pytest.raises(sfi.LimitError, match="query"):
        sfi.permutation_importance(model, frame.assign(query=0), "y", query_col="query")


def test_a_models_own_score_gives_way_where_it_cannot_be_computed():
    y = LABELS["binary"]
    by_auc = search(scoring="roc_auc").fit(X, y)
    assert permuted(by_auc, X.assign(y=0)).table["metric"][0] == "neg_log_loss"
    unweighted = ScoredByMedian().fit(X, SIGNAL)
    result = permuted(unweighted, X.assign(y=SIGNAL, w=1.0), {"weight_col": "w"})
    assert result.table["metric"][0] == "r2"


def test_a_sample_that_may_lack_the_rare_class_is_not_scored_by_auc():
    y = (SIGNAL > 2.3).astype(int)
    model = lm.LogisticRegression().fit(X, y)
    assert permuted(model, X.assign(y=y), {"max_samples": 50}).table["metric"][0] == "neg_log_loss"
    with pytest.raises(sfi.DataError, match="a class has no weight"):
        permuted(model, X.assign(y=y, w=1 - y), {"weight_col": "w"})


def test_a_segment_without_weight_or_without_counts_has_no_absurd_importance():
    side, y = np.where(X["b"] > 1, "east", "west"), LABELS["binary"]
    options = {"weight_col": "w", "scoring": "balanced_accuracy"}
    frame = X.assign(y=y, side=side, w=1.0 * (side == "west"))
    table = permuted(lm.LogisticRegression().fit(X, y), frame, options, by="side").table
    assert list(table["mean"].isna()) == list(table["segment"] == "east")
    counts = LABELS["amount"].round() * (side == "west")
    table = permuted(lm.PoissonRegressor().fit(X, counts), frame.assign(y=counts), by="side").table
    assert (table[["ci_low", "ci_high"]].abs() < 10).all(axis=None)


def test_one_query_gives_no_interval(ranking):
    model, frame = ranking
    assert permuted(model, frame.assign(query=0), query_col="query").table["ci_low"].isna().all()
