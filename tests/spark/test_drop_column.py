"""Drop-column importance on Spark equals a plain refit loop."""

from dataclasses import replace

import numpy as np
import pytest
from lightgbm import LGBMRanker
from pyspark.ml import Pipeline, PipelineModel, classification, feature, regression, tuning
from pyspark.ml.evaluation import RegressionEvaluator
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import (
    accuracy_score,
    average_precision_score,
    ndcg_score,
    r2_score,
    roc_auc_score,
)
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import spark_featimp as sfi
from spark_featimp import limits
from spark_featimp.data import dataset
from spark_featimp.methods import drop_column
from spark_featimp.methods.refits import refitters
from tests.spark.ml import FEATURES, houses, means, pipeline, to_spark, transformed

TRAIN, TEST = houses(), houses(200, seed=1)
NUMBERS = ["rooms", "area"]


def refit_loop(score_with, columns, groups=None):
    baseline, groups = score_with(columns), groups or {name: [name] for name in columns}
    return {
        name: baseline - score_with([column for column in columns if column not in members])
        for name, members in groups.items()
    }


def encoded(estimator, columns):
    hot = (OneHotEncoder(), [name for name in columns if name == "city"])
    return make_pipeline(make_column_transformer(hot, remainder="passthrough"), estimator)


def test_a_scikit_learn_pipeline_equals_the_loop(spark):
    def fitted(columns):
        forest = RandomForestRegressor(5, max_depth=4, random_state=0)
        return encoded(forest, columns).fit(TRAIN[columns], TRAIN.price)

    train, test = to_spark(spark, TRAIN).repartition(3), to_spark(spark, TEST)
    result = sfi.drop_column_importance(fitted(FEATURES), train, test, "price", id_col="id")
    expected = refit_loop(lambda kept: fitted(kept).score(TEST[kept], TEST.price), FEATURES)
    assert means(result) == pytest.approx(expected)


@pytest.mark.slow
def test_an_unfitted_classifier_over_many_blocks_and_waves(spark, monkeypatch):
    monkeypatch.setattr(dataset, "MOST_BLOCK_ROWS", 64)
    monkeypatch.setattr(refitters, "_WAVE_BYTES", 1)
    forest = RandomForestClassifier(5, random_state=0)

    def score_with(kept):
        return forest.fit(TRAIN[kept], TRAIN.sold).score(TEST[kept], TEST.sold)

    train, test = (to_spark(spark, one[["id", *NUMBERS, "sold"]]) for one in (TRAIN, TEST))
    result = sfi.drop_column_importance(
        forest, train, test, "sold", id_col="id", n_repeats=2, scoring="accuracy"
    )
    first = result.repeats.query("repeat == 0")
    assert dict(zip(first.feature, first.importance, strict=True)) == pytest.approx(
        refit_loop(score_with, NUMBERS)
    )
    assert (result.table["variance"] > 0).any()


def test_too_many_training_rows_need_max_samples(spark, monkeypatch):
    monkeypatch.setattr(limits, "TRAINING_CELLS", replace(limits.TRAINING_CELLS, most=600))
    model = RandomForestRegressor(2, random_state=0).fit(TRAIN[NUMBERS], TRAIN.price)
    with pytest.raises(sfi.LimitError, match="max_samples"):
        sfi.drop_column_importance(model, TRAIN, TEST, "price")
    result = sfi.drop_column_importance(model, TRAIN, TEST, "price", max_samples=100)
    assert "sample of 100 training rows" in result.made.sampling[0]
    assert "not compared with the given model" in result.made.sampling[0]


def weighted_r2(model, kept):
    return r2_score(TEST.price, model.predict(TEST[kept]), sample_weight=TEST.weight)


@pytest.mark.parametrize("is_fitted", [True, False])
def test_weight_col_weighs_the_refits_and_the_score(spark, is_fitted):
    estimator = make_pipeline(StandardScaler(), Ridge())

    def fitted(kept):
        return clone(estimator).fit(TRAIN[kept], TRAIN.price, ridge__sample_weight=TRAIN.weight)

    train = TRAIN.set_index("id")[[*NUMBERS, "price", "weight"]]
    model = fitted(NUMBERS) if is_fitted else estimator
    result = sfi.drop_column_importance(model, train, TEST, "price", weight_col="weight")
    expected = refit_loop(lambda kept: weighted_r2(fitted(kept), kept), NUMBERS)
    assert means(result) == pytest.approx(expected)


def test_forgotten_weights_stop_the_run_before_any_scoring(spark, monkeypatch):
    monkeypatch.setattr(refitters, "RESEEDED", refitters.RESEEDED[:2])
    monkeypatch.setattr(drop_column, "ScoreRefitsTask", None)  # nothing may be scored
    model = Ridge().fit(TRAIN[NUMBERS], TRAIN.price, sample_weight=np.exp(TRAIN.price))
    with pytest.raises(sfi.ModelError, match=r"does not give this model back.*weight_col"):
        sfi.drop_column_importance(model, TRAIN, TEST, "price")


@pytest.mark.slow
def test_an_unseeded_forest_passes_on_rows_in_another_order(spark):
    np.random.seed(0)
    model = RandomForestRegressor(10).fit(TRAIN[NUMBERS], TRAIN.price)
    result = sfi.drop_column_importance(model, to_spark(spark, TRAIN), TEST, "price")
    assert means(result)["area"] > 0.3


@pytest.mark.parametrize("is_fitted", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_values_for_each_row_in_fit_params_follow_their_sampled_rows(spark, is_fitted):
    """Only rows that follow one rule have any weight, so any misaligned weight would show."""
    train = TRAIN.sample(frac=1, random_state=0)[["id", *NUMBERS]]
    counts = (train.id % 2).to_numpy()
    train["price"] = np.where(counts, train.area + train.rooms, -9)
    model = LinearRegression().fit(train[NUMBERS], train.price) if is_fitted else LinearRegression()
    test = TEST.assign(price=TEST.area + TEST.rooms)
    options = {"fit_params": {"sample_weight": counts}, "id_col": "id", "features": ["area"]}
    result = sfi.drop_column_importance(model, train, test, "price", max_samples=100, **options)
    assert result.repeats.baseline_score.item() == pytest.approx(1)
    with pytest.raises(sfi.OptionError, match="name a column in weight_col"):
        sfi.drop_column_importance(model, to_spark(spark, train), test, "price", **options)


def test_refits_learn_the_models_own_labels_and_are_scored_for_the_positive_class(spark):
    def fitted(kept):
        model = LogisticRegression(class_weight={0: 1, 1: 4})
        return model.fit(TRAIN[kept], (TRAIN.sold == "yes").astype(int))

    def score_with(kept):
        return average_precision_score(
            TEST.sold == "no", fitted(kept).predict_proba(TEST[kept])[:, 0]
        )

    options = {"classes": ["no", "yes"], "positive_class": "no", "scoring": "average_precision"}
    result = sfi.drop_column_importance(fitted(NUMBERS), TRAIN, TEST, "sold", **options)
    assert means(result) == pytest.approx(refit_loop(score_with, NUMBERS))


@pytest.mark.slow
def test_an_unfitted_search_gets_its_groups_and_its_winner_is_refitted(spark):
    search = GridSearchCV(Ridge(), {"alpha": [1, 500]}, cv=GroupKFold(2))
    train, params = TRAIN[[*NUMBERS, "price"]], {"groups": TRAIN.city}
    result = sfi.drop_column_importance(search, train, TEST, "price", fit_params=params)
    best = search.fit(TRAIN[NUMBERS], TRAIN.price, **params).best_estimator_

    def score_with(kept):
        return best.fit(TRAIN[kept], TRAIN.price).score(TEST[kept], TEST.price)

    assert means(result) == pytest.approx(refit_loop(score_with, NUMBERS))


@pytest.mark.parametrize("weight", [np.nan, -1.0])
def test_bad_training_weights_are_refused(spark, weight):
    train = TRAIN.assign(weight=TRAIN.weight.mask(TRAIN.id == 7, weight))
    with pytest.raises(sfi.DataError, match="In train_data: the weight"):
        sfi.drop_column_importance(
            Ridge(), train, TEST, "price", weight_col="weight", feature_cols=NUMBERS
        )


def test_a_clusterer_is_refused(spark):
    model = KMeans(2, n_init=1).fit(TRAIN[NUMBERS])
    with pytest.raises(sfi.FeatimpError, match="cluster"):
        sfi.drop_column_importance(model, TRAIN, TEST, "rooms")


@pytest.fixture(scope="module")
def train(spark):
    return to_spark(spark, TRAIN)


def test_a_spark_ml_pipeline_equals_the_loop(spark, train):
    def unfitted(columns):
        return pipeline(
            regression.LinearRegression(weightCol="weight"), "price", columns, one_hot=True
        )

    def score_with(kept):
        return r2_score(TEST.price, transformed(spark, unfitted(kept).fit(train), TEST))

    groups, estimator = {"place": ["city"], "size": NUMBERS}, unfitted(FEATURES)
    result = sfi.drop_column_importance(estimator, train, TEST, "price", features=groups)
    assert means(result) == pytest.approx(refit_loop(score_with, FEATURES, groups))
    assert estimator.getStages()[2].getInputCols() == ["hot", *NUMBERS]


@pytest.mark.slow
def test_weight_col_becomes_the_weight_column_of_a_spark_ml_estimator(spark, train):
    def unfitted(columns, **params):
        return pipeline(regression.LinearRegression(**params), "price", columns)

    def score_with(kept):
        predicted = transformed(spark, unfitted(kept, weightCol="weight").fit(train), TEST)
        return r2_score(TEST.price, predicted, sample_weight=TEST.weight)

    estimator, options = unfitted(NUMBERS), {"features": ["area"], "weight_col": "weight"}
    result = sfi.drop_column_importance(estimator, train, TEST, "price", **options)
    assert means(result) == pytest.approx(refit_loop(score_with, NUMBERS, {"area": ["area"]}))
    assert not estimator.getStages()[-1].isSet("weightCol")


def test_options_that_a_spark_ml_estimator_cannot_take_are_refused(train):
    for last, options, message in [
        (regression.LinearRegression(), {"fit_params": {"maxIter": 1}}, "on the estimator itself"),
        (regression.LinearRegression(weightCol="visits"), {"weight_col": "weight"}, "same column"),
        (classification.MultilayerPerceptronClassifier(), {"weight_col": "weight"}, "no weightCol"),
    ]:
        with pytest.raises(sfi.OptionError, match=message):
            sfi.drop_column_importance(pipeline(last, "price"), train, TEST, "price", **options)


@pytest.mark.slow
def test_a_spark_ml_forest_keeps_its_seed_in_the_first_repeat(spark, train):
    def unfitted(columns):
        forest = classification.RandomForestClassifier(numTrees=3, maxDepth=3, seed=5)
        return pipeline(forest, "sold", columns)

    def score_with(kept):
        probability = transformed(spark, unfitted(kept).fit(train), TEST, "probability")
        return roc_auc_score(TEST.sold, probability[:, 1])

    result = sfi.drop_column_importance(
        unfitted(FEATURES), train, TEST, "sold", features=["city"], scoring="roc_auc", n_repeats=2
    )
    first, second = result.repeats.sort_values("repeat").importance
    assert first == pytest.approx(refit_loop(score_with, FEATURES, {"city": ["city"]})["city"])
    assert second != pytest.approx(first)


@pytest.mark.slow
def test_a_bare_estimator_loses_elements_of_its_vector(spark, train):
    """The city stays a category in the refits, and without any column the model is a constant."""

    def tree():
        return classification.DecisionTreeClassifier(maxDepth=2, labelCol="y")

    def score_with(kept):
        if not kept:
            return accuracy_score(TEST.sold, [TRAIN.sold.mode()[0]] * len(TEST))
        own = transformed(spark, pipeline(tree(), "sold", kept).fit(train), TEST)
        return accuracy_score(TEST.sold == "yes", own)

    steps = PipelineModel(pipeline(tree(), "sold").fit(train).stages[:-1])
    vectors = [
        steps.transform(one).select("features", "y") for one in (train, to_spark(spark, TEST))
    ]
    for groups in ({"rooms": ["rooms"], "area": ["area"]}, {"all": FEATURES}):
        named = {k: [name.replace("city", "code") for name in v] for k, v in groups.items()}
        result = sfi.drop_column_importance(
            tree(), *vectors, "y", features=named, scoring="accuracy"
        )
        assert means(result) == pytest.approx(refit_loop(score_with, FEATURES, groups))


@pytest.mark.slow
def test_a_spark_ml_search_is_repeated_in_each_refit(spark, train):
    def search(columns):
        linear = regression.LinearRegression()
        return tuning.TrainValidationSplit(
            estimator=pipeline(linear, "price", columns),
            estimatorParamMaps=[{linear.regParam: 9.0}, {linear.regParam: 0.5}],
            evaluator=RegressionEvaluator(labelCol="price"),
            seed=1,
        )

    def score_with(kept):
        return r2_score(TEST.price, transformed(spark, search(kept).fit(train), TEST))

    result = sfi.drop_column_importance(search(NUMBERS), train, TEST, "price", features=["area"])
    assert means(result) == pytest.approx(refit_loop(score_with, NUMBERS, {"area": ["area"]}))


@pytest.mark.slow
def test_spark_ml_samples_the_same_rows_whatever_the_partitions(train, tmp_path):
    estimator = pipeline(regression.LinearRegression(), "price", NUMBERS)
    options = {"features": ["area"], "max_samples": 0.5}
    train = train.selectExpr("*", "map(1, 2) AS unhashable")
    if not train.sparkSession.version.startswith("3."):
        train = train.selectExpr("*", "array(parse_json('1')) AS also_unhashable")
    one, other = (
        sfi.drop_column_importance(estimator, rows, TEST, "price", **options)
        for rows in (train, train.repartition(3))
    )
    assert means(one) == pytest.approx(means(other))
    assert (
        "about 150 training rows"
        in sfi.load_results(one.write(tmp_path)).info.sampling["drop_column"][0]
    )


def test_spark_ml_models_that_cannot_be_refitted_are_refused(train):
    estimator = pipeline(regression.LinearRegression(), "price", NUMBERS)
    with pytest.raises(sfi.OptionError, match="pass the unfitted Pipeline"):
        sfi.drop_column_importance(PipelineModel([]), train, TEST, "price")
    formula = Pipeline(stages=[feature.RFormula(formula="price ~ area"), estimator])
    with pytest.raises(sfi.ModelError, match="out of a RFormula stage"):
        sfi.drop_column_importance(formula, train, TEST, "price")


@pytest.mark.slow
def test_a_ranker_equals_the_loop_on_its_queries(spark):
    train, test = (
        one.assign(query=one.id % 10, gain=one.visits.clip(0, 1)) for one in (TRAIN, TEST)
    )

    def fitted(kept):
        rows = train.sort_values("query", kind="stable")
        ranker = LGBMRanker(n_estimators=5, verbose=-1, n_jobs=1)
        return ranker.fit(rows[kept], rows.gain, group=[30] * 10)

    def score_with(kept):
        model, queries = fitted(kept), [rows for _, rows in test.groupby("query")]
        return np.mean([ndcg_score([rows.gain], [model.predict(rows[kept])]) for rows in queries])

    result = sfi.drop_column_importance(fitted(NUMBERS), train, test, "gain", query_col="query")
    assert means(result) == pytest.approx(refit_loop(score_with, NUMBERS))


@pytest.mark.slow
def test_a_model_of_two_labels_equals_the_loop(spark):
    train, test = (one.assign(dear=one.price > 1, big=one.rooms > 3) for one in (TRAIN, TEST))
    labels, forest = ["dear", "big"], RandomForestClassifier(5, max_depth=3, random_state=0)

    def score_with(kept):
        by_label = forest.fit(train[kept], train[labels]).predict_proba(test[kept])
        return roc_auc_score(test[labels], np.column_stack([one[:, 1] for one in by_label]))

    options = {"feature_cols": NUMBERS, "scoring": "roc_auc"}
    result = sfi.drop_column_importance(forest, train, test, labels, **options)
    assert means(result) == pytest.approx(refit_loop(score_with, NUMBERS))
