"""The kind and the positive class of Spark ML models. The judge is `model.transform`."""

import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyspark.ml import Pipeline, classification, clustering, feature, regression
from pyspark.sql import functions as F

import spark_featimp as sfi
from tests.models.asking import answer
from tests.spark.ml import houses, pipeline, to_spark, transformed
from tests.spark.test_spark_ml import predictor_for, slow

HOUSES = houses()


@pytest.fixture(scope="module")
def train(spark):
    return to_spark(spark, HOUSES)


def boosted():
    from xgboost.spark import SparkXGBClassifier

    return SparkXGBClassifier(n_estimators=3, max_depth=2)


@pytest.mark.parametrize(
    ("make", "path"),
    [
        (lambda: classification.LogisticRegression(maxIter=3, threshold=0.7), "linear"),
        slow(lambda: classification.RandomForestClassifier(numTrees=2, maxDepth=9), "trees"),
        slow(lambda: classification.GBTClassifier(maxIter=2).setThresholds([0.3, 0.7]), "trees"),
        slow(lambda: classification.LinearSVC(maxIter=3, threshold=0.2), "linear"),
        slow(boosted, "trees"),
    ],
)
def test_the_fast_path_answers_for_the_positive_class(spark, train, make, path):
    model = pipeline(make(), "sold").fit(train.repartition(1))  # XGBoost takes no coalesce
    predictor = predictor_for(model, HOUSES, positive_class="no")
    assert (predictor.path, predictor.classes) == (path, ["yes", "no"])
    column = "probability" if predictor.has_probability else "rawPrediction"
    expected = transformed(spark, model, HOUSES, column)[:, 0]
    assert_allclose(answer(predictor, HOUSES)[:, 0], expected, atol=1e-6)
    is_no = transformed(spark, model, HOUSES) == 0
    assert_array_equal(answer(predictor, HOUSES, "label")[:, 0], is_no)


def test_transform_answers_for_the_positive_class(spark, train):
    model = pipeline(classification.NaiveBayes(modelType="gaussian"), "sold").fit(train)
    result = sfi.partial_dependence(
        model, HOUSES, ["area"], custom_values={"area": [0.5]}, positive_class="no"
    )
    assert (result.made.path, result.info.outputs) == ("transform", ["no"])
    own = transformed(spark, model, HOUSES.assign(area=0.5), "probability")
    assert_allclose(result.table["mean"], own[:, 0].mean())


@pytest.mark.slow
def test_a_model_has_its_kind_and_scale(train):
    rows = train.withColumn("label", F.col("visits") + 1).withColumn("censor", F.lit(1.0))
    rows = rows.withColumn("flag", (F.col("sold") == "yes").cast("double"))
    assembler = feature.VectorAssembler(inputCols=["rooms", "area"], outputCol="features")
    probit = regression.GeneralizedLinearRegression(
        family="binomial", link="probit", labelCol="flag", maxIter=2
    )
    expected = [
        (clustering.KMeans(k=3, maxIter=1), "clusterer", "probability", "probability"),
        (regression.AFTSurvivalRegression(maxIter=2), "survival", "survival_time", "survival_time"),
        (probit, "regressor", "probability", "margin"),
    ]
    for estimator, *meaning in expected:
        found = predictor_for(Pipeline(stages=[assembler, estimator]).fit(rows), HOUSES)
        assert [found.kind, found.prediction_scale, found.scale] == meaning
