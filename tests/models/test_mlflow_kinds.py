"""A model keeps its kind, and takes a positive class, inside MLflow's wrapper."""

import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow.models import infer_signature
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.svm import OneClassSVM

import spark_featimp as sfi
from tests.models.asking import answer, opened

pytestmark = pytest.mark.filterwarnings("ignore")

X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["a", "b"])
SAVING = {"signature": infer_signature(X), "pip_requirements": []}


def through_mlflow(model, folder):
    mlflow.sklearn.save_model(model, str(folder), serialization_format="cloudpickle", **SAVING)
    return mlflow.pyfunc.load_model(str(folder))


def test_an_anomaly_detector_is_explained_by_its_score(tmp_path):
    model = OneClassSVM().fit(X)
    predictor = opened(through_mlflow(model, tmp_path / "model"), X)
    assert (predictor.kind, predictor.scale) == ("anomaly_detector", "normality_score")
    assert_allclose(answer(predictor, X)[:, 0], model.decision_function(X))


def test_a_classifier_answers_for_the_positive_class(tmp_path):
    model = LogisticRegression().fit(X, X["a"] > 0)
    predictor = opened(through_mlflow(model, tmp_path / "model"), X, positive_class=False)
    assert (predictor.path, predictor.outputs) == ("linear", ["False"])
    assert_allclose(answer(predictor, X)[:, 0], model.predict_proba(X)[:, 0])


@pytest.mark.parametrize("dtype", [int, float])
def test_a_pyfunc_that_returns_labels_as_numbers_needs_classes(tmp_path, dtype):
    class Grader(mlflow.pyfunc.PythonModel):
        def __init__(self, classifier):
            self.classifier = classifier

        def predict(self, context, model_input, params=None):
            return self.classifier.predict(model_input)

    model = LogisticRegression().fit(X, np.digitize(X["a"], [-0.5, 0.5]).astype(dtype))
    mlflow.pyfunc.save_model(str(tmp_path / "model"), python_model=Grader(model), **SAVING)
    pyfunc = mlflow.pyfunc.load_model(str(tmp_path / "model"))
    with pytest.raises(sfi.ModelError, match="classes="):
        opened(pyfunc, X)
    predictor = opened(pyfunc, X, classes=[0, 1, 2])
    assert_allclose(answer(predictor, X), np.eye(3)[model.predict(X).astype(int)])
