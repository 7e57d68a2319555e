"""Each method with each shared option: it equals an outside oracle, or is refused by name."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.metrics import ndcg_score, roc_auc_score

import spark_featimp as sfi
from spark_featimp.data.identity import row_keys
from spark_featimp.methods.registry import METHODS
from tests import local

FEATURES = [*"abc"]
LEVELS = [0.0, 1.0, 2.0, 3.0]  # few, so that every grid holds them all
N_REPEATS = 200


def make_rows(n_rows, seed):
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(random.choice(LEVELS, (n_rows, 3)), columns=FEATURES)
    offset = random.normal(size=n_rows)
    margin = rows["a"] * (rows["b"] - 1) / 2 - rows["c"] / 2 + offset
    return rows.assign(
        y=(margin + random.logistic(size=n_rows) > 0).astype(int),
        w=random.exponential(size=n_rows) * (1 + 3 * (rows["b"] > 1)),
        offset=offset,
        side=np.where(rows["b"] + random.normal(size=n_rows) > 1.5, "east", "west"),
        query=np.arange(n_rows) % 8,
    )


TRAIN, TEST = make_rows(400, 0), make_rows(160, 1)
BOOSTER = xgboost.XGBClassifier(n_estimators=10, max_depth=3, n_jobs=1)


@dataclass(frozen=True)
class Meaning:
    """What a run should compute, in terms of XGBoost's and scikit-learn's own functions."""

    rows: pd.DataFrame
    is_weighted: bool = False
    has_offset: bool = False
    is_mirrored: bool = False
    by_query: bool = False

    def fit(self, columns=FEATURES, train=TRAIN):
        weights = train["w"] if self.is_weighted else None
        offsets = train["offset"] if self.has_offset else None
        return clone(BOOSTER).fit(
            train[columns], train["y"], sample_weight=weights, base_margin=offsets
        )

    @property
    def weights(self):
        return self.rows["w"].to_numpy() if self.is_weighted else np.ones(len(self.rows))

    def mean(self, values):
        return np.average(values, axis=0, weights=self.weights)

    def predict(self, model, **changes):
        rows = self.rows.assign(**changes)
        offsets = rows["offset"] if self.has_offset else None
        chances = model.predict_proba(rows[model.feature_names_in_], base_margin=offsets)
        return chances[:, 0 if self.is_mirrored else 1].astype(float)

    def score(self, model, **changes):
        y, chances = self.rows["y"].to_numpy() ^ self.is_mirrored, self.predict(model, **changes)
        if not self.by_query:
            return roc_auc_score(y, chances, sample_weight=self.weights)
        queries = self.rows.groupby("query").indices.values()
        return np.mean([ndcg_score([y[rows]], [chances[rows]]) for rows in queries])

    def contributions(self, model, **kind):
        offsets = self.rows["offset"] if self.has_offset else None
        matrix = xgboost.DMatrix(self.rows[FEATURES], base_margin=offsets)
        return model.get_booster().predict(matrix, **kind) * (-1 if self.is_mirrored else 1)


def by_feature(table, column="mean"):
    return table.sort_values("feature", kind="stable")[column].to_numpy()


def by_pair(table, column):
    pairs = table[table["feature_x"] != table["feature_y"]]
    return pairs.sort_values(["feature_x", "feature_y"])[column].to_numpy()


def check_impurity(table, meaning, model, result):
    gains = pd.Series(model.get_booster().get_score(importance_type="total_gain"))[FEATURES]
    assert_allclose(by_feature(table), gains / gains.sum(), atol=1e-6)
    assert set(table["output"]) == {"0" if meaning.is_mirrored else "1"}


def check_permutation(table, meaning, model, result):
    """The baseline is exact. The oracle has shuffles of its own, so the means agree loosely."""
    repeats = result.tables["importance_repeats"]
    if "segment" in table:
        repeats = repeats[repeats["segment"] == table["segment"].iloc[0]]
    assert_allclose(repeats["baseline_score"], meaning.score(model), atol=1e-6)
    random = np.random.default_rng(0)
    drops = np.array(
        [
            meaning.score(model) - meaning.score(model, b=random.permutation(meaning.rows["b"]))
            for _ in range(40)
        ]
    )
    assert by_feature(table)[1] == pytest.approx(drops.mean(), abs=4 * drops.std() / 40**0.5)


def check_drop_column(table, meaning, model, result):
    train, kept = TRAIN, [[name for name in FEATURES if name != gone] for gone in FEATURES]
    if result.plan.options.max_samples:  # which samples the training rows
        train, meaning = sampled(TRAIN), replace(meaning, rows=TEST)
    scores = [meaning.score(meaning.fit(columns, train)) for columns in (FEATURES, *kept)]
    assert_allclose(by_feature(table), scores[0] - np.array(scores[1:]), atol=1e-6)


def check_dependence(table, meaning, model, result):
    curves = [meaning.predict(model, **{name: level}) for name in FEATURES for level in LEVELS]
    assert_allclose(by_feature(table), meaning.mean(np.transpose(curves)), atol=1e-6)
    assert set(table["n_rows"]) == {len(meaning.rows)}


def check_ale(table, meaning, model, result):
    upper = meaning.rows["b"].clip(lower=1).to_numpy()
    changes = meaning.predict(model, b=upper) - meaning.predict(model, b=upper - 1)
    members = [meaning.weights * (upper == level) for level in LEVELS[1:]]
    effects = np.cumsum([0, *(np.average(changes, weights=weights) for weights in members)])
    middle = np.average((effects[1:] + effects[:-1]) / 2, weights=np.sum(members, axis=1))
    assert_allclose(table.query("feature == 'b'")["effect"], effects - middle, atol=1e-6)


def check_interaction_strength(table, meaning, model, result):
    def centred_dependence(*names):
        points = list(meaning.rows[list(names)].itertuples(index=False))
        at = {
            point: meaning.mean(meaning.predict(model, **point._asdict())) for point in set(points)
        }
        values = np.array([at[point] for point in points])
        return values - meaning.mean(values)

    expected = []
    for x, y in combinations(FEATURES, 2):
        joint = centred_dependence(x, y)
        rest = joint - centred_dependence(x) - centred_dependence(y)
        expected.append(meaning.mean(rest**2) / meaning.mean(joint**2))
    assert_allclose(by_pair(table, "h_squared"), expected, atol=1e-5)


def check_shap(table, meaning, model, result):
    values = meaning.contributions(model, pred_contribs=True)
    assert_allclose(by_feature(table), meaning.mean(np.abs(values[:, :-1])), atol=1e-5)
    stored = result.run.table("shap_sample").to_pandas().set_index("row_id").loc[meaning.rows.index]
    assert_allclose(stored["base_value"], values[:, -1], atol=1e-5)


def check_shap_interactions(table, meaning, model, result):
    values = meaning.contributions(model, pred_interactions=True)[:, [0, 0, 1], [1, 2, 2]]
    assert_allclose(by_pair(table, "mean_abs"), meaning.mean(np.abs(values)), atol=1e-5)
    assert_allclose(by_pair(table, "mean"), meaning.mean(values), atol=1e-5)


def sampled(rows):
    """The rows of `max_samples=90`. Which they are is the product's own choice."""
    return rows.iloc[np.sort(np.argsort(row_keys(rows.index.to_series(), 0))[:90])]


OPTIONS = {
    "weight_col": ("w", Meaning(TEST, is_weighted=True)),
    "offset_col": ("offset", Meaning(TEST, has_offset=True)),
    "by": ("side", Meaning(TEST[TEST["side"] == "east"])),
    "max_samples": (90, Meaning(sampled(TEST))),
    "positive_class": (0, Meaning(TEST, is_mirrored=True)),
    "query_col": ("query", Meaning(TEST, by_query=True)),
}
OWN_OPTIONS = {"permutation": {"n_repeats": N_REPEATS}, "drop_column": {"train_data": TRAIN}}
SCORED = ("permutation", "drop_column")


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize("method", [method.name for method in METHODS])
def test_a_method_honours_a_shared_option_or_refuses_it_by_name(method, option):
    value, meaning = OPTIONS[option]
    model = meaning.fit()
    call = {"methods": {method: OWN_OPTIONS.get(method)}, "label_col": "y", option: value}
    if option != "positive_class" and (
        method == "impurity" or (option == "query_col" and method not in SCORED)
    ):
        with pytest.raises(sfi.OptionError, match=f"No method of this run can honour {option}"):
            local.explain(model, TEST, **call)
        return
    result = local.explain(model, TEST, **call)
    table = result.table.query("segment == 'east'") if option == "by" else result.table
    globals()[f"check_{method}"](table, meaning, model, result)
    assert ("max_samples" in str(result.run.record.sampling)) == (option == "max_samples")


@pytest.mark.parametrize("method", [one.name for one in METHODS if one.honours("weight_col")])
def test_unit_weights_equal_none(method):
    model, call = (
        Meaning(TEST).fit(),
        {"methods": {method: OWN_OPTIONS.get(method)}, "label_col": "y"},
    )
    if method == "drop_column":
        call["methods"] = {method: {"train_data": TRAIN.assign(w=1.0)}}
    plain = local.explain(model, TEST, **call).table
    weighted = local.explain(model, TEST.assign(w=1.0), weight_col="w", **call).table
    pd.testing.assert_frame_equal(weighted, plain, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("method", ["dependence", "ale", "interaction_strength", "shap"])
def test_a_segment_without_weight_has_no_mean(method):
    rows = TEST.assign(w=1.0 * (TEST["side"] == "west"))
    table = local.run(Meaning(TEST).fit(), rows, method, weight_col="w", by="side").table
    column = {"ale": "effect", "interaction_strength": "h"}.get(method, "mean")
    assert list(table[column].isna()) == list(table["segment"] == "east")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"w": -1.0}, "must not be negative"),
        ({"w": False}, "nor all zero"),
        ({"w": np.nan}, "weight column 'w' is missing"),
        ({"offset": -np.inf}, "offset column 'offset' is missing or infinite"),
    ],
)
def test_bad_weights_and_offsets_are_refused_for_any_method(changes, message):
    with pytest.raises(sfi.DataError, match=message):
        local.run(
            Meaning(TEST).fit(), TEST.assign(**changes), "shap", weight_col="w", offset_col="offset"
        )


def test_a_drawn_background_follows_the_weights():
    def line(rows):
        return rows["a"]

    rows = TEST.assign(w=TEST["a"] ** 2)
    result = local.run(line, rows, "shap", weight_col="w", feature_cols=FEATURES)
    assert_allclose(
        result.stacked("base_value"), np.average(rows["a"], weights=rows["w"]), atol=0.1
    )
    assert "drawn by weight" in result.method.record.sampling[0]


def test_explain_hands_its_options_on_and_says_which_method_ran_without(spark, tmp_path):
    meaning = Meaning(TEST, is_weighted=True)
    options = {
        "scoring": "neg_log_loss",
        "n_repeats": 2,
        "background": TRAIN[:7],
        "weight_col": "w",
    }
    result = sfi.explain(model := meaning.fit(), TEST, "y", output=tmp_path, **options)
    assert result.methods == ["impurity", "permutation", "dependence", "shap"]
    assert result.permutation.table[["metric", "n_repeats"]].iloc[0].tolist() == ["neg_log_loss", 2]
    assert result.shap.background.n_rows == 7
    check_dependence(result.dependence.table, meaning, model, None)
    caveat = "Method impurity ran without"
    stored = sfi.load_results(tmp_path)
    with open(stored.report(), encoding="utf-8") as page:
        assert all(caveat in text for text in (repr(stored), stored._repr_html_(), page.read()))


def test_the_options_hold_for_tables_that_executors_write(spark, monkeypatch, tmp_path, writer):
    monkeypatch.setattr("spark_featimp.data.dataset.MOST_BLOCK_ROWS", 50)
    monkeypatch.setattr("spark_featimp.methods.shap._MOST_SAMPLE_ROWS", 5)
    monkeypatch.setattr("spark_featimp.methods.dependence._MOST_SAMPLE_ROWS", 5)
    meaning = Meaning(TEST, is_weighted=True, has_offset=True)
    options = {"weight_col": "w", "offset_col": "offset", "by": "side", "max_samples": 120}
    methods = {"shap": None, "dependence": {"ice_rows": 20}}
    result = sfi.explain(model := meaning.fit(), TEST, methods=methods, output=tmp_path, **options)

    stored = pd.read_parquet(f"{result.path}/shap_values").sort_values("row_id")
    meaning = replace(meaning, rows=TEST.loc[stored["row_id"]])
    values = meaning.contributions(model, pred_contribs=True)
    assert_allclose(stored["prediction"], values.sum(axis=1), atol=1e-5)
    overall = {
        name: table[table["segment"].isna()]
        for name, table in result.tables.items()
        if name != "ranking"
    }
    assert_allclose(
        by_feature(overall["importance"]), meaning.mean(np.abs(values[:, :-1])), atol=1e-5
    )
    check_dependence(overall["pdp"], meaning, model, None)
    curves = set(pd.read_parquet(f"{result.path}/ice")["row_id"])
    assert (len(stored), len(curves)) == (120, 20)
    assert (
        set(result.run.table("ice_sample")["row_id"].to_pylist()) < curves < set(stored["row_id"])
    )
