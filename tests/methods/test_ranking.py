"""`explain`'s advice: the order of the features, twins, what to prune, and when to hold back."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from scipy.stats import entropy
from scipy.stats.contingency import association
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.inspection import permutation_importance
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import log_loss, make_scorer, r2_score, roc_auc_score
from sklearn.tree import DecisionTreeClassifier

import spark_featimp as sfi
from spark_featimp.methods.twins import find_twins
from spark_featimp.models.columns import Column
from spark_featimp.models.model import ColumnSpec
from tests import local, real_data

pytestmark = pytest.mark.filterwarnings("ignore")


def normal(n_rows, columns, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(random.normal(size=(n_rows, len(columns))), columns=columns), random


def ranked(model, frame, options=None, *, with_shap=False, **common):
    methods = {"permutation": options} | ({"shap": None} if with_shap else {})
    return local.rank(model, frame, methods, **common)


def pruned(ranking):
    return sorted(ranking.index[ranking["prune"].eq(True)])


def test_the_prune_list_is_exactly_the_noise_columns():
    X, random = normal(8000, [*"abcd", "noise1", "noise2", "noise3"])
    X["noise3"] = X["noise2"] + 0.1 * X["noise3"]
    y = 2 * X["a"] + X["b"] * X["c"] + 0.4 * X["d"] + random.normal(size=8000)
    model = HistGradientBoostingRegressor(random_state=0).fit(X[:4000], y[:4000])
    test = X.assign(y=y)[4000:]

    ranking, advice = ranked(model, test, with_shap=True)
    assert pruned(ranking) == ["noise1", "noise2", "noise3"]
    assert ranking["twin"].dropna().to_dict() == {"noise2": "noise3", "noise3": "noise2"}
    assert (ranking["shap_share"] > 0.005).all()  # which is why SHAP has no vote
    assert list(ranking.iloc[0].filter(like="_rank").dropna()) == [1, 1]
    assert (advice.score, advice.constant_score) == pytest.approx(
        (model.score(X[4000:], y[4000:]), 0)
    )
    assert advice.prune_cost < advice.prune_cost_high <= 0.01 * advice.score
    assert advice.warning is None
    assert "d" in pruned(ranked(model, test, prune_share=0.1)[0])


def test_of_many_equally_useful_features_at_most_a_few_go():
    X, random = normal(6000, [f"x{i}" for i in range(300)])
    y = X.sum(axis=1) + random.normal(size=6000)
    model = LinearRegression().fit(X[:3000], y[:3000])
    assert len(pruned(ranked(model, X.assign(y=y)[3000:])[0])) <= 3


def test_a_rare_class_does_not_hide_the_best_feature():
    train, test, _ = real_data.split("lending_club", 0)
    model = LGBMClassifier(n_estimators=100, learning_rate=0.03, verbose=-1, n_jobs=1)
    model.fit(train.drop(columns="y"), train["y"])
    ranking, advice = ranked(model, test)
    assert ranking.index[0] == "int_rate"
    assert (ranking["twin"]["int_rate"], ranking["twin"]["sub_grade"]) == ("sub_grade", "int_rate")
    assert not {"int_rate", "sub_grade"} <= set(pruned(ranking))
    assert advice.metric == "roc_auc"


def test_following_the_advice_keeps_a_class_weighted_models_score():
    train, test, untouched = real_data.split("lending_club", 1)
    features = list(train.columns.drop("y"))

    def fit(columns):
        model = LGBMClassifier(
            n_estimators=100, learning_rate=0.03, class_weight="balanced", verbose=-1, n_jobs=1
        )
        model.fit(train[columns], train["y"])
        return model, roc_auc_score(untouched["y"], model.predict_proba(untouched[columns])[:, 1])

    model, before = fit(features)
    dropped = pruned(ranked(model, test)[0])
    assert dropped
    assert fit([name for name in features if name not in dropped])[1] > before - 0.02


def test_drop_column_never_prunes_both_of_two_twins(spark):
    train, test, untouched = real_data.split("mlc_churn", 0)
    pairs = [[f"total_{time}_{what}" for what in ("minutes", "charge")] for time in ("day", "eve")]
    columns = [*pairs[0], *pairs[1], "number_customer_service_calls", "account_length"]
    model = RandomForestClassifier(30, min_samples_leaf=5, random_state=0)
    model.fit(train[columns], train["y"])
    methods = {"drop_column": {"train_data": train, "scoring": "roc_auc"}}
    result = sfi.explain(model, test, "y", methods=methods)
    alone = result.drop_column.table.set_index("feature")
    assert (alone["ci_low"][pairs[0]] < 0.01).all()  # each looks nearly useless by itself
    assert not any(set(pair) <= set(result.prune) for pair in pairs)
    assert result.info.advice.method == "drop_column"

    def auc_with(names):
        refitted = clone(model).fit(train[names], train["y"])
        return roc_auc_score(untouched["y"], refitted.predict_proba(untouched[names])[:, 1])

    kept = [name for name in columns if name not in result.prune]
    assert auc_with(kept) > auc_with(columns) - 0.02
    assert auc_with(columns[4:]) < auc_with(columns) - 0.1  # what dropping the pairs would cost


@pytest.mark.parametrize("scoring", [None, "accuracy", "log_loss"])
def test_a_leak_is_named_and_only_unused_features_are_offered(scoring):
    X, random = normal(2000, ["a", "b", "noise"])
    y = (X["a"] + X["b"] + random.normal(size=2000) > 1).astype(int)
    X = X.assign(refund=y + 0.01 * random.normal(size=2000), empty=0.0)
    model = RandomForestClassifier(20, random_state=0).fit(X[:1000], y[:1000])
    ranking, advice = ranked(model, X.assign(y=y)[1000:], {"scoring": scoring})
    assert advice.doubt == "leak"
    assert "'refund' for a leak" in advice.warning
    assert (ranking.index[0], pruned(ranking)) == ("refund", ["empty"])


@pytest.mark.parametrize("seed", [0, 2, 3, 4])  # with 1, as once in forty, luck makes it better
def test_a_model_of_pure_noise_is_said_to_be_no_better_than_a_constant(seed):
    X, random = normal(1200, [f"x{i}" for i in range(20)], seed)
    X, y = X.assign(empty=0.0), random.integers(2, size=1200)
    model = RandomForestClassifier(10, max_depth=4, random_state=0).fit(X[:600], y[:600])
    ranking, advice = ranked(model, X.assign(y=y)[600:], with_shap=True)
    assert advice.doubt == "no_better_than_constant"
    assert "ranked by SHAP" in advice.warning
    assert ranking["shap_rank"].is_monotonic_increasing
    assert pruned(ranking) == ["empty"]


def test_accuracy_on_a_rare_class_is_no_ground_for_advice():
    X, random = normal(4000, ["a", "b"])
    y = (X["a"] + 2 * random.normal(size=4000) > 4).astype(int)
    model = LogisticRegression().fit(X, y)
    ranking, advice = ranked(model, X.assign(y=y), {"scoring": "accuracy"}, with_shap=True)
    assert (advice.doubt, ranking.index[0], pruned(ranking)) == ("no_better_than_constant", "a", [])


def test_features_that_all_cover_for_each_other_have_no_importance():
    X, _ = normal(500, ["a"])
    X = X.assign(b=X["a"], c=X["a"], unused=np.arange(500.0))

    def median(rows):
        return np.median(rows[["a", "b", "c"]], axis=1)

    ranking, advice = ranked(median, X.assign(y=X["a"]), feature_cols=list(X))
    assert (advice.doubt, pruned(ranking)) == ("no_importance", ["unused"])


def test_class_weights_do_not_make_a_multiclass_model_look_useless():
    X, random = normal(6000, ["a", "b", "noise"])
    y = np.digitize(X["a"] + X["b"] + 2 * random.normal(size=6000), [3, 4.5])
    model = LogisticRegression(class_weight="balanced").fit(X, y)
    ranking, advice = ranked(model, X.assign(y=y))
    assert log_loss(y, model.predict_proba(X)) > entropy(np.bincount(y))
    assert (advice.doubt, advice.metric, ranking.index[-1]) == (None, "roc_auc_ovr", "noise")


def test_a_column_with_one_value_here_is_kept_if_the_model_uses_it():
    X, random = normal(2000, ["a", "b", "month", "unused"])
    y = X["a"] + X["b"] + X["month"] + random.normal(size=2000)
    model = Lasso(alpha=0.1).fit(X, y)
    ranking, _ = ranked(model, X.assign(y=y - X["month"], month=0.0, unused=0.0))
    assert pruned(ranking) == ["unused"]


def correlation(y, predicted):
    return np.corrcoef(y, predicted)[0, 1]


@pytest.mark.parametrize(
    "scoring",
    [
        make_scorer(correlation),  # undefined for a constant
        lambda model, X, y: r2_score(y, model.predict(X)),
        "neg_median_absolute_error",
        {"worst": make_scorer(lambda y, p: -np.abs(y - p).mean())},
    ],
)
def test_any_scorer_leads_to_advice(scoring):
    X, random = normal(20_000, ["a", "b", "noise"])
    y = X["a"] + X["b"] + random.normal(size=20_000)
    model = LinearRegression().fit(X, y)
    assert pruned(ranked(model, X.assign(y=y), {"scoring": scoring})[0]) == ["noise"]


def test_the_cost_of_the_list_is_that_of_shuffling_it_together():
    X, random = normal(5000, [*"abcd"])
    y = X @ [1, 0.05, 0.04, 1] + 0.1 * random.normal(size=5000)
    model = LinearRegression().fit(X, y)
    ranking, advice = ranked(model, X.assign(y=y))
    alone = permutation_importance(model, X, y, random_state=0).importances_mean
    assert pruned(ranking) == ["b", "c"]
    assert advice.prune_cost == pytest.approx(alone[1] + alone[2], rel=0.1)


def test_a_black_box_on_large_data_is_checked_on_a_recorded_sample(spark, monkeypatch):
    monkeypatch.setattr("spark_featimp.data.dataset.MOST_BLOCK_ROWS", 6000)
    X, random = normal(12_000, ["a", "b", "noise"])
    frame = X.assign(y=(X["a"] + X["b"] + random.normal(size=12_000) > 0).astype(int))

    def model(rows):
        return 1 / (1 + np.exp(-rows["a"] - rows["b"] - 0.01 * rows["noise"]))

    result = sfi.explain(
        model, frame, "y", methods="permutation", feature_cols=list(X), classes=[0, 1]
    )
    assert (result.prune, result.warning) == (["noise"], None)
    assert "pruning is checked on a seeded sample of 6,000 rows" in result.info.sampling["ranking"]
    bound = result.permutation.table["error_bound"].max()
    (note,) = [note for note in result.info.sampling["permutation"] if "bins" in note]
    assert bound <= float(note.split("within ")[1].split()[0]) <= 1.1 * bound


def test_twins_are_found_across_numbers_and_categories():
    X, random = normal(3000, ["rate", "other"])
    sample = X.assign(
        falling=-np.exp(X["rate"]) + 0.5 * random.normal(size=3000) * (X["rate"] > 0),
        band=pd.qcut(X["other"], 20, labels=False).astype(str),
        city=(city := random.choice(list("abcdef"), 3000)),
        town=np.where(random.random(3000) < 0.9, city, "z"),
        name=[f"customer {i}" for i in range(3000)],
        few=random.choice(list("xy"), 3000),
        same=1.0,
    )
    columns = [Column(name, name, name, i, ColumnSpec()) for i, name in enumerate(sample)]
    twins = find_twins(sample, columns)
    pairs = {"rate": "falling", "other": "band", "city": "town"}
    assert twins["twin"].to_dict() == pairs | {second: first for first, second in pairs.items()}
    strengths = twins["twin_correlation"]
    assert strengths["rate"] == pytest.approx(sample["rate"].corr(sample["falling"], "spearman"))
    assert strengths["city"] == pytest.approx(association(pd.crosstab(city, sample["town"])))
    assert strengths["band"] == pytest.approx(np.sqrt(1 - 1 / 20**2), abs=1e-4)


@pytest.mark.parametrize(("n_classes", "absent"), [(26, None), (10, 3)])
def test_probabilities_of_zero_do_not_make_a_good_tree_look_useless(n_classes, absent):
    values, y = make_blobs(3000, 4, centers=n_classes, cluster_std=3, random_state=0)
    X = pd.DataFrame(values).add_prefix("x")
    model = DecisionTreeClassifier(random_state=0).fit(X[:1500], y[:1500])
    _, advice = ranked(model, X.assign(y=y)[1500:].loc[lambda rows: rows["y"] != absent])
    assert (advice.doubt, advice.metric) == (None, "balanced_accuracy")


def test_a_leak_is_found_in_several_copies_but_not_among_a_few_weak_features():
    X, random = normal(1200, [*"abc"])
    y = X @ [2, 2, 0.5] + 0.05 * random.normal(size=1200)
    plain = LinearRegression().fit(X, y)
    assert ranked(plain, X.assign(y=y), {"features": ["c"]})[1].doubt is None

    y += random.normal(size=1200)
    for pair in "pq":
        copy = y + 0.01 * random.normal(size=1200)
        X = X.assign(**{f"{pair}{i}": copy + 1e-4 * random.normal(size=1200) for i in (1, 2)})
    ranking, advice = ranked(Ridge().fit(X, y), X.assign(y=y))
    assert (advice.doubt, pruned(ranking)) == ("leak", [])
