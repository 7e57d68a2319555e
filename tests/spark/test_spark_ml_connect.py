"""Spark ML models through Spark Connect, where the client has no JVM."""

import numpy as np
import pyspark
import pytest
from pyspark.ml import classification, regression
from sklearn.metrics import accuracy_score, r2_score

import spark_featimp as sfi
from spark_featimp.spark.session import get_session
from tests.cluster import platforms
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

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(pyspark.__version__ < "4", reason="Connect 3.5 has no pyspark.ml"),
]


def explain_a_saved_forest(folder):
    spark = get_session()
    forest = classification.RandomForestClassifier(numTrees=3, maxDepth=3)
    model = pipeline(forest, "sold", one_hot=True).fit(train := to_spark(spark, HOUSES))
    model.write().save(str(folder / "model"))
    loaded = sfi.load_model(folder / "model")
    run = sfi.explain(
        loaded, train, id_col="id", methods=["impurity", "shap"], output=folder / "out"
    )
    explanation = run.shap.to_shap()
    total = explanation.base_values + explanation.values.sum(axis=1)
    np.testing.assert_allclose(total, transformed(spark, model, HOUSES, "probability")[:, 1])
    assert means(run.impurity)["area"] == pytest.approx(model.stages[-1].featureImportances[5])


def permute_through_transform(_folder):
    spark = get_session()
    bayes = classification.NaiveBayes(modelType="gaussian")
    model = pipeline(bayes, "sold").fit(to_spark(spark, HOUSES))
    expected = permutation_loop(
        spark, model, HOUSES, FEATURES, lambda y: accuracy_score(HOUSES.sold == "yes", y)
    )
    result = sfi.permutation_importance(model, HOUSES, "sold", scoring="accuracy", n_repeats=1)
    assert means(result) == pytest.approx(expected)


def refit_a_linear_model(_folder):
    spark = get_session()
    train = to_spark(spark, HOUSES)
    whole, part = (
        pipeline(regression.GeneralizedLinearRegression(), "price", kept)
        for kept in (FEATURES, FEATURES[:2])
    )
    scores = [
        r2_score(HOUSES.price, transformed(spark, p.fit(train), HOUSES)) for p in (whole, part)
    ]
    result = sfi.drop_column_importance(whole, train, train, "price", features=["area"])
    assert result.info.why_not_fast is None
    assert means(result) == pytest.approx({"area": scores[0] - scores[1]})


@pytest.fixture(scope="module")
def on_connect(tmp_path_factory):
    folder = tmp_path_factory.mktemp("connect")
    with (
        platforms.connect_server(folder) as url,
        platforms.driver(platforms.start_serverless, folder, url) as call,
    ):
        yield call


@pytest.mark.parametrize(
    "scenario", [explain_a_saved_forest, permute_through_transform, refit_a_linear_model]
)
def test_on_connect(on_connect, tmp_path, scenario):
    on_connect(scenario, tmp_path)
