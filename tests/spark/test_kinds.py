"""Whole runs on each kind of model, and with a positive class, on real Spark."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import average_precision_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import OneClassSVM

import spark_featimp as sfi
from tests.spark.ml import means

pytestmark = pytest.mark.usefixtures("spark")

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(120, 2)), columns=["a", "b"])
FLAGS = (X > 0).astype(int).add_prefix("high_")
RISK = np.where(X["a"] + X["b"] / 2 + RANDOM.normal(size=120) > 1, "bad", "good")


def test_workers_have_the_drivers_scikit_learn_settings():
    by_name = make_column_transformer((StandardScaler(), ["a"]), remainder="passthrough")
    with sklearn.config_context(transform_output="pandas"):
        model = make_pipeline(SimpleImputer(), by_name, Ridge()).fit(X, X["a"])
        result = sfi.permutation_importance(model, X.assign(y=X["a"]), "y")
        expected = permutation_importance(model, X, X["a"], random_state=0).importances_mean
    assert means(result) == pytest.approx(dict(zip(X, expected, strict=True)))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["multilabel", "clusterer", "anomaly_detector"])
def test_explain_takes_each_kind_by_default(kind, tmp_path):
    if kind == "multilabel":
        model = RandomForestClassifier(3, random_state=0).fit(X, FLAGS)
        expected = np.column_stack([label[:, 1] for label in model.predict_proba(X)])
    elif kind == "clusterer":
        model = KMeans(3, n_init=1, random_state=0).fit(X)
        expected = np.eye(3)[model.predict(X)]
    else:
        model = OneClassSVM().fit(X)
        expected = model.decision_function(X)
    labels = list(FLAGS) if kind == "multilabel" else None
    run = sfi.explain(model, X.join(FLAGS), labels, output=tmp_path)
    values = run.shap.to_shap()
    assert run.info.model_kind == kind
    assert_allclose(values.base_values + values.values.sum(axis=1), expected, atol=1e-6)


@pytest.mark.slow
def test_refits_are_scored_for_the_positive_class():
    def precision(columns):
        bad = LogisticRegression().fit(X[columns], RISK).predict_proba(X[columns])[:, 0]
        return average_precision_score(RISK == "bad", bad)

    rows, model = X.assign(y=RISK), LogisticRegression().fit(X, RISK)
    result = sfi.drop_column_importance(
        model, rows, rows, "y", scoring="average_precision", positive_class="bad"
    )
    whole = precision(["a", "b"])
    assert means(result) == pytest.approx(
        {"a": whole - precision(["b"]), "b": whole - precision(["a"])}
    )


@pytest.mark.slow
def test_a_text_pipeline_is_refitted_on_its_column():
    rows = pd.DataFrame({"note": np.where(RISK == "bad", "very late", "on time"), "y": RISK})
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(rows["note"], RISK)
    result = sfi.drop_column_importance(
        model, rows, rows, "y", scoring="roc_auc", feature_cols=["note"]
    )
    assert means(result) == pytest.approx({"note": 0.5})  # from perfect to chance
