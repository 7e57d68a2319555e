"""Models in a real MLflow store on local disk."""

import importlib
import inspect
import sys
import threading

import catboost
import lightgbm
import mlflow
import numpy as np
import pandas as pd
import pytest
import xgboost
from mlflow.models import infer_signature
from pyspark.ml import regression
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.inspection import permutation_importance

import spark_featimp as sfi
from spark_featimp import cli
from tests import local
from tests.spark.ml import houses, means, pipeline, to_spark, transformed

HOUSES = houses()
X, PRICE = HOUSES[["rooms", "area"]], HOUSES.price
QUICKLY = {"pip_requirements": []}  # inferring them takes a subprocess
PICKLED = {"serialization_format": "cloudpickle", **QUICKLY}

pytestmark = pytest.mark.filterwarnings("ignore:.*(Inferred schema|type hint|CloudPickle)")


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    uri = (tmp_path / "mlruns").as_uri()
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "houses")
    mlflow.set_tracking_uri(uri)
    yield
    mlflow.set_tracking_uri(None)


def predictions(predictor, frame):
    return predictor.bind(predictor.conform(frame)).predict(["prediction"])["prediction"]


@pytest.mark.parametrize("scheme", ["models", pytest.param("runs", marks=pytest.mark.slow)])
def test_a_logged_model_is_explained_from_its_uri(spark, tmp_path, scheme):
    model = RandomForestRegressor(5, max_depth=4, random_state=0).fit(X, PRICE)
    with mlflow.start_run() as run:
        mlflow.sklearn.log_model(model, "model", registered_model_name="houses", **PICKLED)
    uri = "models:/houses/1" if scheme == "models" else f"runs:/{run.info.run_id}/model"
    HOUSES.to_parquet(tmp_path / "houses.parquet")
    flags = {"model": uri, "data": tmp_path / "houses.parquet", "output": tmp_path / "out"}
    flags |= {"label-col": "price", "id-col": "id", "methods": "permutation"}
    cli.main(["run", *(f"--{flag}={value}" for flag, value in flags.items())])

    result = sfi.load_results(tmp_path / "out").permutation
    expected = permutation_importance(model, X, PRICE, random_state=0).importances_mean
    assert result.made.path == "trees"
    assert means(result) == pytest.approx(dict(zip(X, expected, strict=True)))


def test_drop_column_asks_for_the_estimator_of_a_logged_xgboost_model(spark, tmp_path):
    model = xgboost.XGBRegressor(n_estimators=5, max_depth=2, n_jobs=1).fit(X, PRICE)
    mlflow.xgboost.save_model(model, tmp_path / "model", **QUICKLY)
    loaded, rows = sfi.load_model(tmp_path / "model"), X.assign(price=PRICE)
    with pytest.raises(sfi.ModelError, match="pass the estimator with its hyperparameters"):
        sfi.drop_column_importance(loaded, rows, rows, "price", feature_cols=list(X))


def test_a_three_level_name_is_looked_up_in_unity_catalog(monkeypatch):
    registries = ["databricks"]

    def download(_uri, dst_path):
        raise OSError(f"looked in {registries[-1]}")

    monkeypatch.setattr(mlflow, "get_registry_uri", lambda: registries[-1])
    monkeypatch.setattr(mlflow, "set_registry_uri", registries.append)
    monkeypatch.setattr(mlflow.artifacts, "download_artifacts", download)
    with pytest.raises(sfi.ModelError, match="looked in databricks-uc"):
        sfi.load_model("models:/main.ml.houses@champion")
    assert registries[-1] == "databricks"


def test_an_unknown_uri_gets_a_short_error():
    with pytest.raises(sfi.ModelError, match=r"models:/absent/1.*MLFLOW_TRACKING_URI"):
        sfi.load_model("models:/absent/1")


@pytest.mark.parametrize(
    ("flavour", "estimator", "options"),
    [
        ("sklearn", RandomForestClassifier(3, random_state=0), PICKLED),
        ("xgboost", xgboost.XGBClassifier(n_estimators=3), QUICKLY),
        ("lightgbm", lightgbm.LGBMClassifier(n_estimators=3, verbose=-1), QUICKLY),
        ("catboost", catboost.CatBoostClassifier(3, verbose=0, allow_writing_files=False), QUICKLY),
    ],
)
def test_a_signature_names_the_inputs_of_a_known_flavour(tmp_path, flavour, estimator, options):
    model = estimator.fit(X.to_numpy(), (PRICE > 1).to_numpy(int))
    save = getattr(mlflow, flavour).save_model
    if "serialization_format" in inspect.signature(save).parameters:
        options = PICKLED
    save(model, str(tmp_path / "model"), signature=infer_signature(X), **options)
    predictor = local.predictor_of(sfi.load_model(tmp_path / "model"), HOUSES[::-1])
    assert (predictor.path, predictor.features) == ("trees", list(X)), predictor.why_not_fast
    own = model.predict_proba(X.to_numpy())[:, 1:]
    np.testing.assert_allclose(predictions(predictor, HOUSES), own, rtol=1e-5)


def test_a_float32_signature_rounds_the_data(tmp_path):
    from sklearn.linear_model import LinearRegression

    narrow = X.astype({"area": np.float32})
    model = LinearRegression().fit(X, PRICE)
    folder = str(tmp_path / "model")
    mlflow.sklearn.save_model(model, folder, signature=infer_signature(narrow), **PICKLED)
    predictor = local.predictor_of(mlflow.pyfunc.load_model(folder), X)
    assert predictor.path == "linear"
    np.testing.assert_allclose(predictions(predictor, X)[:, 0], model.predict(narrow), atol=1e-12)


def priced(frame, factor=2.0):
    return factor * frame.area * frame.rooms + (frame.city == "Oslo")


@pytest.fixture
def pyfunc_folder(tmp_path):
    """It needs an artifact, holds a lock once loaded, and has a signature of narrow types."""

    class Pricer(mlflow.pyfunc.PythonModel):
        def load_context(self, context):
            with open(context.artifacts["factor"]) as file:
                self.factor = float(file.read())
            if file.name != str(tmp_path / "factor.txt"):  # MLflow 3.0 also calls this to save
                self.lock = threading.Lock()

        def predict(self, context, model_input, params=None):
            rows = model_input
            return pd.DataFrame(
                {"price": self.factor * rows.area * rows.rooms + (rows.city == "Oslo")}
            )

    (tmp_path / "factor.txt").write_text("2")
    example = HOUSES[["area", "city", "rooms"]].astype({"area": np.float32, "rooms": np.int32})
    mlflow.pyfunc.save_model(
        str(tmp_path / "model"),
        python_model=Pricer(),
        artifacts={"factor": str(tmp_path / "factor.txt")},
        signature=infer_signature(example.astype({"city": object})),
        **QUICKLY,
    )
    return tmp_path / "model"


def test_any_other_pyfunc_predicts_on_the_workers(spark, pyfunc_folder):
    model = sfi.load_model(pyfunc_folder)
    result = sfi.partial_dependence(model, to_spark(spark, HOUSES), ["rooms"])
    assert (result.made.path, result.info.features) == ("predict", ["area", "city", "rooms"])
    expected = [priced(HOUSES.assign(rooms=rooms)).mean() for rooms in range(1, 7)]
    np.testing.assert_allclose(result.table["mean"], expected, atol=1e-6)


def test_a_pyfunc_that_does_not_pickle_is_pointed_to_load_model(spark, pyfunc_folder):
    with pytest.raises(sfi.ModelError, match=r"lock.*load_model"):
        sfi.partial_dependence(mlflow.pyfunc.load_model(str(pyfunc_folder)), HOUSES, ["rooms"])


def test_a_value_outside_the_signature_is_named(pyfunc_folder):
    with pytest.raises(sfi.DataError, match=r"rooms.*float64 to int32"):
        local.predictor_of(sfi.load_model(pyfunc_folder), HOUSES.assign(rooms=2.5))


def test_a_tensor_signature_gets_an_array(tmp_path):
    class Summer(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input, params=None):
            return {"total": model_input @ np.array([1, 10], np.float32)}

    signature = infer_signature(X.to_numpy(np.float32))
    folder = str(tmp_path / "model")
    mlflow.pyfunc.save_model(folder, python_model=Summer(), signature=signature, **QUICKLY)
    predictor = local.predictor_of(sfi.load_model(folder), X, feature_cols=list(X))
    np.testing.assert_allclose(predictions(predictor, X)[:, 0], X.rooms + 10 * X.area, atol=1e-5)


@pytest.mark.slow
def test_code_that_was_logged_with_a_pipeline_reaches_the_workers(spark, tmp_path, monkeypatch):
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    (tmp_path / "house_steps.py").write_text("def doubled(rows):\n    return rows * 2\n")
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        step = FunctionTransformer(importlib.import_module("house_steps").doubled)
        model = make_pipeline(step, RandomForestRegressor(3, random_state=0)).fit(X, PRICE)
        code = [str(tmp_path / "house_steps.py")]
        mlflow.sklearn.save_model(model, str(tmp_path / "model"), code_paths=code, **PICKLED)
    del sys.modules["house_steps"]
    result = sfi.permutation_importance(sfi.load_model(tmp_path / "model"), HOUSES, "price")
    expected = permutation_importance(model, X, PRICE, random_state=0).importances_mean
    assert means(result) == pytest.approx(dict(zip(X, expected, strict=True)))


@pytest.mark.slow
def test_the_spark_flavour_is_unwrapped(spark, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DFS_TMP", str(tmp_path / "dfs"))
    model = pipeline(regression.DecisionTreeRegressor(), "price").fit(to_spark(spark, HOUSES))
    mlflow.spark.save_model(model, str(tmp_path / "model"), **QUICKLY)
    explanation = sfi.shap_values(sfi.load_model(tmp_path / "model"), HOUSES).to_shap()
    total = explanation.base_values + explanation.values.sum(axis=1)
    np.testing.assert_allclose(total, transformed(spark, model, HOUSES), atol=1e-10)
