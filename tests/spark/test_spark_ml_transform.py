"""Spark ML models without a fast path, explained through their own `transform`."""

import numpy as np
import pandas as pd
import pytest
from pyspark.ml import Pipeline, PipelineModel, classification, clustering, feature, regression
from sklearn.metrics import accuracy_score, log_loss, r2_score

import spark_featimp as sfi
from spark_featimp.data import dataset
from spark_featimp.models.readers.spark_ml import saved_trees
from tests.spark.ml import (
    FEATURES,
    houses,
    means,
    permutation_loop,
    pipeline,
    to_spark,
    transformed,
)

HOUSES = houses()


@pytest.fixture(scope="module")
def train(spark):
    return to_spark(spark, HOUSES)


@pytest.fixture(scope="module")
def bayes(train):
    return pipeline(classification.NaiveBayes(modelType="gaussian"), "grade").fit(train)


def r2_loop(spark, model, columns):
    return permutation_loop(spark, model, HOUSES, columns, lambda y: r2_score(HOUSES.price, y))


def test_permutation_importance_equals_a_loop_over_transform(spark, bayes):
    truth = HOUSES.grade.map({"low": 0, "mid": 1, "top": 2})
    scores = {
        "accuracy": lambda p: accuracy_score(truth, p.argmax(axis=1)),
        "neg_log_loss": lambda p: -log_loss(truth, p),
    }
    result = sfi.permutation_importance(bayes, HOUSES, "grade", scoring=list(scores), n_repeats=2)
    assert result.made.path == "transform"
    for metric, score in scores.items():
        expected = permutation_loop(spark, bayes, HOUSES, FEATURES, score, 2, "probability")
        assert means(result, metric) == pytest.approx(expected)


@pytest.mark.parametrize("block_rows", [pytest.param(1000, marks=pytest.mark.slow), 100])
def test_ice_curves_are_the_models_own(spark, train, bayes, monkeypatch, block_rows):
    monkeypatch.setattr(dataset, "MOST_BLOCK_ROWS", block_rows)
    cities = ["Oslo", "Rome"]
    result = sfi.partial_dependence(
        bayes, train, ["city"], custom_values={"city": cities}, ice_rows="all", id_col="id"
    )
    own = [transformed(spark, bayes, HOUSES.assign(city=c), "probability")[:, 2] for c in cities]
    curves = sorted(result.ice.where("output = 'top'").select("id", "predictions").collect())
    np.testing.assert_allclose([row[1] for row in curves], np.transpose(own), rtol=1e-6)
    np.testing.assert_allclose(result.table.query("output == 'top'")["mean"], np.mean(own, axis=1))


def test_shap_is_refused_with_the_reason(bayes):
    with pytest.raises(sfi.ModelError, match=r"SHAP is not available.*NaiveBayesModel"):
        sfi.shap_values(bayes, HOUSES)


@pytest.mark.slow
def test_over_many_blocks_transform_equals_the_fast_path(train, monkeypatch):
    """A stage that changes nothing hides the same model from its reader."""
    monkeypatch.setattr(dataset, "MOST_BLOCK_ROWS", 100)
    model = pipeline(regression.DecisionTreeRegressor(), "price").fit(train)
    hidden = PipelineModel([model, feature.SQLTransformer(statement="SELECT * FROM __THIS__")])
    methods = ["permutation", "ale", "interaction_strength"]
    fast, plain = (
        sfi.explain(one, train, "price", methods=methods, id_col="id") for one in (model, hidden)
    )
    for method in methods:
        ours, own = getattr(fast, method), getattr(plain, method)
        assert (ours.made.path, own.made.path) == ("trees", "transform")
        pd.testing.assert_frame_equal(own.table, ours.table)


@pytest.mark.slow
def test_a_formula_needs_feature_cols(spark, train):
    formula = feature.RFormula(formula="price ~ city + rooms:area")
    model = Pipeline(stages=[formula, regression.LinearRegression()]).fit(train)
    with pytest.raises(sfi.OptionError, match="feature_cols"):
        sfi.permutation_importance(model, train, "price")
    result = sfi.permutation_importance(model, HOUSES, "price", feature_cols=FEATURES, n_repeats=1)
    assert means(result) == pytest.approx(r2_loop(spark, model, FEATURES))


@pytest.mark.slow
def test_a_stage_that_mixes_columns_goes_through_transform(spark, train):
    stages = [
        feature.VectorAssembler(inputCols=["rooms", "area"], outputCol="both"),
        feature.PolynomialExpansion(inputCol="both", outputCol="features"),
        regression.LinearRegression(labelCol="price"),
    ]
    model = Pipeline(stages=stages).fit(train)
    result = sfi.permutation_importance(model, HOUSES, "price", n_repeats=1)
    assert means(result) == pytest.approx(r2_loop(spark, model, ["rooms", "area"]))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["one_versus_rest", "clusters"])
def test_models_without_probabilities(spark, train, kind):
    if kind == "clusters":
        assembler = feature.VectorAssembler(inputCols=["rooms", "area"], outputCol="features")
        model = Pipeline(stages=[assembler, clustering.KMeans(k=3, seed=1)]).fit(train)
        own = np.eye(3)[transformed(spark, model, HOUSES.assign(area=0.5))]
    else:
        each = classification.OneVsRest(classifier=classification.LinearSVC(maxIter=2))
        model = pipeline(each, "grade").fit(train)
        own = transformed(spark, model, HOUSES.assign(area=0.5), "rawPrediction")
    result = sfi.partial_dependence(model, HOUSES, ["area"], custom_values={"area": [0.5]})
    np.testing.assert_allclose(result.table["mean"], own.mean(axis=0))


@pytest.mark.slow
def test_rows_that_a_stage_skips_are_not_lost_silently(bayes):
    label, city, *rest = bayes.stages
    skipping = PipelineModel([label, city.copy().setHandleInvalid("skip"), *rest])
    # The driver tries the last row itself, but not the one before it.
    for row, error, message in [
        (299, sfi.DataError, "'Quito', which the model's StringIndexer rejects or skips"),
        (298, sfi.ModelError, "dropped or reordered rows"),
    ]:
        frame = HOUSES.assign(city=HOUSES.city.mask(HOUSES.id == row, "Quito"))
        with pytest.raises(error, match=message):
            sfi.permutation_importance(skipping, frame, "grade")


@pytest.mark.slow
def test_trees_that_cannot_be_saved_go_through_transform(spark, train, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setattr(saved_trees, "gettempdir", lambda: str(tmp_path / "file"))
    model = pipeline(regression.DecisionTreeRegressor(), "price").fit(train)
    result = sfi.permutation_importance(model, HOUSES, "price", n_repeats=1)
    assert "staging_dir" in result.info.why_not_fast
    assert means(result) == pytest.approx(r2_loop(spark, model, FEATURES))
    staged = sfi.permutation_importance(
        model, HOUSES, "price", staging_dir=str(tmp_path / "shared")
    )
    assert staged.made.path == "trees"
    assert not list((tmp_path / "shared").iterdir())
