"""Spark ML models on their fast paths. The judge is `model.transform`."""

import numpy as np
import pandas as pd
import pytest
from pyspark.ml import Pipeline, PipelineModel, classification, feature, regression, tuning
from pyspark.ml.evaluation import RegressionEvaluator
from sklearn.metrics import accuracy_score, r2_score

import spark_featimp as sfi
from tests import oracles
from tests.data.helpers import opened
from tests.spark.ml import (
    FEATURES,
    houses,
    means,
    permutation_loop,
    pipeline,
    to_spark,
    transformed,
)

C, R = classification, regression
HOUSES = houses()


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def predictor_for(model, data, **common):
    return opened(model, data, **common)[0]


def answers(predictor, frame, *responses):
    return predictor.bind(predictor.conform(frame)).predict(responses)


def assert_predicts_like(spark, model, predictor, frame):
    if predictor.classes is None:
        ours = answers(predictor, frame, "prediction")["prediction"][:, 0]
        np.testing.assert_allclose(ours, transformed(spark, model, frame), rtol=1e-5, atol=1e-6)
        return
    ours = answers(predictor, frame, "prediction", "label")
    column = "probability" if predictor.has_probability else "rawPrediction"
    own = transformed(spark, model, frame, column)[:, -len(predictor.outputs) :]
    np.testing.assert_allclose(ours["prediction"], own, rtol=1e-5, atol=1e-6)
    np.testing.assert_array_equal(ours["label"][:, 0], transformed(spark, model, frame))


@pytest.fixture(scope="module")
def train(spark):
    return to_spark(spark, HOUSES)


@pytest.fixture(scope="module")
def forest(train):
    estimator = R.RandomForestRegressor(numTrees=4, maxDepth=4, seed=1)
    return pipeline(estimator, "price").fit(train)


@pytest.mark.parametrize(
    ("kind", "options", "label"),
    [
        (C.RandomForestClassifier, {"numTrees": 3, "thresholds": [0.2, 0.3, 0.5]}, "grade"),
        (C.GBTClassifier, {"maxIter": 2, "maxDepth": 2, "thresholds": [0.3, 0.7]}, "sold"),
        (C.LogisticRegression, {"maxIter": 3, "threshold": 0.7}, "sold"),
        slow(C.DecisionTreeClassifier, {"weightCol": "weight", "thresholds": [0.7, 0.3]}, "sold"),
        slow(C.RandomForestClassifier, {"numTrees": 3, "rawPredictionCol": ""}, "sold"),
        slow(C.LogisticRegression, {"maxIter": 3, "thresholds": [0.2, 0.3, 0.5]}, "grade"),
        slow(C.LogisticRegression, {"maxIter": 3, "family": "multinomial"}, "sold"),
        slow(C.LinearSVC, {"maxIter": 3, "threshold": 0.2}, "sold"),
        slow(R.DecisionTreeRegressor, {"maxDepth": 8}, "price"),
        slow(R.DecisionTreeRegressor, {"maxDepth": 0}, "price"),
        slow(R.GBTRegressor, {"maxIter": 3, "lossType": "absolute"}, "price"),
        slow(R.LinearRegression, {}, "price"),
        slow(R.LinearRegression, {"regParam": 0.8, "elasticNetParam": 1.0}, "price"),
        slow(C.LogisticRegression, {"regParam": 0.2, "elasticNetParam": 1.0}, "sold"),
        slow(R.GeneralizedLinearRegression, {"family": "poisson"}, "visits"),
        slow(R.GeneralizedLinearRegression, {"family": "tweedie"}, "price"),
    ],
)
def test_each_family_predicts_as_transform_does(spark, train, kind, options, label):
    is_linear = not kind().hasParam("maxDepth")
    estimator = kind()
    for name, value in options.items():
        estimator.set(estimator.getParam(name), value)
    model = pipeline(estimator, label, one_hot=is_linear, invalid="keep").fit(train)
    predictor = predictor_for(model, HOUSES)
    assert predictor.path == ("linear" if is_linear else "trees"), predictor.why_not_fast
    assert predictor.features == FEATURES
    if label in ("sold", "grade"):
        assert predictor.classes == sorted(set(HOUSES[label]))
    unseen = houses(200, seed=1)[FEATURES]
    unseen.loc[:20, "city"] = ["Quito", None, "Rome"] * 7
    if not is_linear:
        unseen.loc[10:40, "area"] = np.nan
    assert_predicts_like(spark, model, predictor, unseen)


def test_permutation_importance_equals_a_loop_over_transform(spark, train, forest):
    result = sfi.permutation_importance(forest, train, "price", n_repeats=2, id_col="id")
    expected = permutation_loop(
        spark, forest, HOUSES, FEATURES, lambda y: r2_score(HOUSES.price, y), 2
    )
    assert result.made.path == "trees"
    assert means(result) == pytest.approx(expected, abs=1e-10)


def test_interventional_shap_equals_enumeration(spark, forest):
    rows, background = HOUSES[FEATURES][:4], HOUSES[FEATURES][10:16]
    worth = oracles.interventional_worth(lambda x: transformed(spark, forest, x), rows, background)
    explanation = sfi.shap_values(forest, rows, background=background).to_shap()
    np.testing.assert_allclose(explanation.values, oracles.shapley(worth, 3)[..., 0].T, atol=1e-10)


def test_shap_is_the_same_after_save_and_load(spark, forest, tmp_path):
    forest.write().save(str(tmp_path / "model"))
    live, loaded = (
        sfi.shap_values(model, HOUSES).to_shap()
        for model in (forest, sfi.load_model(tmp_path / "model"))
    )
    assert list(loaded.feature_names) == FEATURES
    np.testing.assert_array_equal(live.values, loaded.values)
    total = loaded.base_values + loaded.values.sum(axis=1)
    np.testing.assert_allclose(total, transformed(spark, forest, HOUSES), atol=1e-10)


def test_cover_counts_weights(spark, train):
    """A tree's base value is then the weighted mean of its training labels."""
    model = pipeline(C.DecisionTreeClassifier(weightCol="weight", maxDepth=3), "sold").fit(train)
    base = predictor_for(model, HOUSES).ensemble.expected_value
    assert base == pytest.approx([np.average(HOUSES.sold == "yes", weights=HOUSES.weight)])


def test_impurity_is_summed_to_source_columns(train):
    estimator = R.RandomForestRegressor(numTrees=3, maxDepth=3, seed=1)
    model = pipeline(estimator, "price", one_hot=True).fit(train)
    *levels, rooms, area = model.stages[-1].featureImportances.toArray()
    expected = {"city": sum(levels), "rooms": rooms, "area": area}
    assert means(sfi.impurity_importance(model)) == pytest.approx(expected)


def scalers():
    return {
        "standard": feature.StandardScaler(withMean=True),
        "min_max": feature.MinMaxScaler(min=-1.0),
        "max_abs": feature.MaxAbsScaler(),
        "robust": feature.RobustScaler(withCentering=True),
        "indexer": feature.VectorIndexer(maxCategories=6),
        "slicer": feature.VectorSlicer(indices=[3, 0, 1]),
        "selector": feature.VarianceThresholdSelector(varianceThreshold=0.1),
    }


@pytest.mark.parametrize(
    "name",
    ["standard", *map(slow, ["min_max", "max_abs", "robust", "indexer", "slicer", "selector"])],
)
def test_feature_stages_are_redone_exactly(spark, name):
    """An integer column's mean is truncated, and an integer's label is "3" and not "3.0"."""
    frame = HOUSES.assign(
        rooms=HOUSES.rooms.astype("Int64").mask(HOUSES.id % 7 == 0),
        floor=(HOUSES.id % 4).astype("Int64").mask(HOUSES.id % 11 == 0),
        area=HOUSES.area.mask(HOUSES.id % 5 == 0),
        flat=1.5,
        spare=HOUSES.area,
    )
    scaler = scalers()[name]
    scaler.set(scaler.inputCol if scaler.hasParam("inputCol") else scaler.featuresCol, "joined")
    stages = [
        feature.Imputer(inputCols=["rooms", "spare"], outputCols=["filled", "unused"]),
        feature.StringIndexer(
            inputCols=["floor", "city"], outputCols=["f", "c"], handleInvalid="keep"
        ),
        feature.OneHotEncoder(inputCols=["f"], outputCols=["hot"], handleInvalid="keep"),
        feature.QuantileDiscretizer(
            inputCol="area", outputCol="bin", numBuckets=4, handleInvalid="keep"
        ),
        feature.VectorAssembler(inputCols=["filled", "bin", "flat", "hot"], outputCol="joined"),
        scaler.setOutputCol("features"),
        R.LinearRegression(labelCol="price", regParam=0.01),
    ]

    class WithNan:  # a discretizer has a bucket for NaN, and none for null
        def __init__(self, inner):
            self.transform = lambda rows: inner.transform(rows.fillna(np.nan, "area"))

    data = to_spark(spark, frame).fillna(np.nan, "area")
    model = Pipeline(stages=stages).fit(data)
    predictor = predictor_for(model, data.drop("spare", "city", "price"))
    assert predictor.path == "linear", predictor.why_not_fast
    assert predictor.features == ["rooms", "area", "flat", "floor"]
    assert_predicts_like(spark, WithNan(model), predictor, frame)


def test_a_bare_model_is_explained_by_its_vectors_elements(spark, train, forest):
    assembled, bare = PipelineModel(forest.stages[:-1]).transform(train), forest.stages[-1]
    result = sfi.explain(
        bare, assembled.select("id", "features"), methods=["impurity", "shap"], id_col="id"
    )
    explanation = result.shap.to_shap()
    assert list(explanation.feature_names) == ["code", "rooms", "area"]
    total = explanation.base_values + explanation.values.sum(axis=1)
    np.testing.assert_allclose(total, transformed(spark, forest, HOUSES), atol=1e-10)


def test_a_bare_model_takes_feature_cols_and_codes_outside_its_levels(spark, forest):
    names, bare = ["code", "rooms", "area"], forest.stages[-1]
    frame = HOUSES[names[1:]].assign(code=np.resize([0, 1, 2, 3, 4, 0.5, 9, -1], len(HOUSES)))
    predictor = predictor_for(bare, frame, feature_cols=names)
    assert predictor.path == "trees"
    own = PipelineModel([feature.VectorAssembler(inputCols=names, outputCol="features"), bare])
    assert_predicts_like(spark, own, predictor, frame)
    importance = sfi.impurity_importance(bare, feature_cols=names)
    assert means(importance) == pytest.approx(
        dict(zip(names, bare.featureImportances, strict=True))
    )


@pytest.mark.parametrize(
    ("row", "column", "value", "message"),
    [
        (0, "city", "Quito", "'city' has the values 'Quito', which the model's StringIndexer"),
        (0, "area", np.nan, "'area' has missing values, which the model's VectorAssembler"),
        (299, "city", "Quito", "'city' has the values 'Quito'"),  # only a worker meets this row
    ],
)
def test_a_value_that_a_stage_rejects_is_named(forest, row, column, value, message):
    frame = HOUSES.copy()
    frame.loc[row, column] = value
    with pytest.raises(sfi.DataError, match=message):
        sfi.permutation_importance(forest, frame, "price")


def test_one_strict_stage_does_not_bar_missing_values_from_other_columns(spark, forest):
    indexer, assembler, trees = forest.stages
    model = PipelineModel([indexer, assembler.copy().setHandleInvalid("keep"), trees])
    frame = HOUSES.assign(area=HOUSES.area.mask(HOUSES.id % 3 == 0))
    explanation = sfi.shap_values(model, frame).to_shap()
    total = explanation.base_values + explanation.values.sum(axis=1)
    np.testing.assert_allclose(total, transformed(spark, model, frame), atol=1e-10)


def test_a_pipeline_that_predicts_nothing_is_refused(forest):
    with pytest.raises(sfi.ModelError, match="predicts nothing"):
        sfi.impurity_importance(PipelineModel(forest.stages[:-1]))


@pytest.mark.slow
def test_a_search_stands_for_its_best_model(spark, train, tmp_path):
    linear = R.LinearRegression()
    search = tuning.TrainValidationSplit(
        estimator=pipeline(linear, "price", one_hot=True),
        estimatorParamMaps=tuning.ParamGridBuilder().addGrid(linear.regParam, [9.0, 0.0]).build(),
        evaluator=RegressionEvaluator(labelCol="price"),
    ).fit(train)
    search.write().save(str(tmp_path / "search"))
    predictor = predictor_for(sfi.load_model(tmp_path / "search"), HOUSES)
    assert predictor.path == "linear"
    assert_predicts_like(spark, search, predictor, HOUSES)


@pytest.mark.slow
def test_labels_are_scored_under_their_own_names(spark, train):
    stages = pipeline(C.DecisionTreeClassifier(maxDepth=3), "grade").getStages()
    stages[0].setStringOrderType("frequencyDesc")
    model = Pipeline(stages=stages).fit(train)
    labels = np.array(model.stages[0].labels)
    expected = permutation_loop(
        spark,
        model,
        HOUSES,
        FEATURES,
        lambda y: accuracy_score(HOUSES.grade, labels[y.astype(int)]),
    )
    methods = {"permutation": {"n_repeats": 1, "scoring": "accuracy"}, "shap": {}}
    run = sfi.explain(model, HOUSES, "grade", methods=methods)
    assert means(run.permutation) == pytest.approx(expected)
    assert set(run.shap.table.output.dropna()) == set(labels)


@pytest.mark.slow
@pytest.mark.parametrize("label", ["visits", "sold", "grade"])
def test_xgboost_spark_models_take_the_fast_path(spark, train, label, tmp_path):
    from xgboost.spark import SparkXGBClassifier, SparkXGBRegressor

    if label == "visits":
        columns = ["rooms", "area"]
        estimator = SparkXGBRegressor(
            features_col=columns, label_col=label, objective="count:poisson", n_estimators=5
        )
    else:
        columns = FEATURES
        estimator = pipeline(SparkXGBClassifier(n_estimators=5, missing=0.0), label, one_hot=True)
    try:
        model = estimator.fit(train.repartition(1))  # its barrier stage takes no coalesce
    except ValueError as error:
        if "features_col" not in str(error):
            raise
        pytest.skip("this XGBoost takes a list of columns only on a GPU")
    model.write().save(str(tmp_path / "model"))
    loaded = sfi.load_model(tmp_path / "model")
    predictor = predictor_for(loaded, HOUSES)
    assert (predictor.path, predictor.features) == ("trees", columns), predictor.why_not_fast
    assert_predicts_like(spark, model, predictor, houses(100, seed=1))
    assert sum(means(sfi.impurity_importance(loaded)).values()) == pytest.approx(1)


@pytest.mark.slow
def test_names_with_spaces_and_hangul_are_kept(spark):
    names = {"rooms": "방 수", "area": "area (m2)"}
    frame = pd.DataFrame(HOUSES.rename(columns=names))
    model = pipeline(R.LinearRegression(), "price", list(names.values())).fit(
        to_spark(spark, frame)
    )
    predictor = predictor_for(model, frame)
    assert (predictor.path, predictor.features) == ("linear", list(names.values()))
    assert_predicts_like(spark, model, predictor, frame)
