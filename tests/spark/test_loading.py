"""Saved models of every format, and the errors for files that are not models."""

import pickle
import sys
import types

import catboost
import joblib
import lightgbm
import numpy as np
import pytest
import sklearn
import xgboost
from pyspark.ml import regression
from sklearn.linear_model import LinearRegression

import spark_featimp as sfi
from spark_featimp.models import loading
from tests.local import predictor_of
from tests.spark.ml import houses, pipeline, to_spark, transformed

HOUSES = houses()
X, PRICE, SOLD = HOUSES[["rooms", "area"]], HOUSES.price, (HOUSES.sold == "yes").astype(int)


def load(path):
    return loading.load_model(path, session=lambda: pytest.fail("this needs no Spark"))


def assert_fast_and_equal(path, expected):
    predictor = predictor_of(load(path), X)
    assert predictor.fast is not None, predictor.why_not_fast
    assert predictor.features == list(X)
    ours = predictor.bind(predictor.conform(X)).predict(["prediction"])["prediction"]
    np.testing.assert_allclose(ours[:, 0], expected, rtol=1e-5, atol=1e-5)


@pytest.fixture(scope="module")
def linear():
    return LinearRegression().fit(X, PRICE)


@pytest.mark.parametrize("how", [0, 3, "gzip", "bz2", "lzma", "xz", "pickle", "text pickle"])
def test_pickles_load_whatever_their_name(linear, tmp_path, how):
    path = tmp_path / "model.bin"
    if "pickle" in str(how):
        path.write_bytes(pickle.dumps(linear, 0 if how == "text pickle" else None))
    else:
        joblib.dump(linear, path, compress=how)
    assert_fast_and_equal(path, linear.predict(X))


@pytest.mark.parametrize("suffix", ["json", "ubj"])
def test_a_saved_xgboost_estimator_still_stops_early(tmp_path, suffix):
    model = xgboost.XGBClassifier(n_estimators=60, early_stopping_rounds=5, learning_rate=1.0)
    model.fit(X[:200], SOLD[:200], eval_set=[(X[200:], SOLD[200:])], verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    model.save_model(tmp_path / f"model.{suffix}")
    assert_fast_and_equal(tmp_path / f"model.{suffix}", model.predict_proba(X)[:, 1])


def saved_natively(library, path):
    """The model's predictions."""
    if library == "xgboost":
        booster = xgboost.train({}, xgboost.DMatrix(X, PRICE), 3)
        path.write_bytes(booster.save_raw("ubj"))
        return booster.predict(xgboost.DMatrix(X))
    if library == "lightgbm":
        model = lightgbm.LGBMClassifier(n_estimators=3, verbose=-1).fit(X, SOLD)
        model.booster_.save_model(path)
    else:
        model = catboost.CatBoostClassifier(3, verbose=False, allow_writing_files=False)
        model.fit(X, HOUSES.sold).save_model(str(path), format=library.split()[1])
    return model.predict_proba(X)[:, 1]


NATIVE = ["xgboost", "lightgbm", "catboost cbm", "catboost json"]


@pytest.mark.parametrize("library", NATIVE)
def test_native_files_are_told_by_their_content(tmp_path, library):
    assert_fast_and_equal(tmp_path / "model", saved_natively(library, tmp_path / "model"))


@pytest.mark.parametrize("library", [*NATIVE, "joblib"])
def test_half_a_file_gets_a_short_error(linear, tmp_path, library):
    path = tmp_path / "model"
    joblib.dump(linear, path) if library == "joblib" else saved_natively(library, path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(sfi.ModelError, match=r"Cannot load .*model: .*damaged") as raised:
        load(path)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "There is no model at"),
        (b"", "is empty"),
        (b"x,y\n1,2\n", "not a model file"),
        (b"PAR1\x15\x04", "not a model file"),
        (b'{"rooms": 3}', "not a model file"),
    ],
)
def test_other_files_are_refused(tmp_path, content, message):
    if content is not None:
        (tmp_path / "model").write_bytes(content)
    with pytest.raises(sfi.ModelError, match=message):
        load(tmp_path / "model")


def test_another_folder_is_refused_with_its_content(tmp_path):
    (tmp_path / "model.pkl").touch()
    with pytest.raises(sfi.ModelError, match=r"neither a Spark ML model.*'model.pkl'"):
        load(tmp_path)


def test_a_missing_library_is_named(tmp_path, monkeypatch):
    saved_natively("lightgbm", tmp_path / "model")
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    with pytest.raises(sfi.ModelError, match="pip install lightgbm"):
        load(tmp_path / "model")


@pytest.mark.parametrize(
    ("name", "message"), [("house_code", "module 'house_code'"), ("__main__", "cloudpickle")]
)
def test_missing_code_of_the_users_is_named(tmp_path, monkeypatch, name, message):
    module = types.ModuleType(name)
    module.Cleaner = type("Cleaner", (), {"__module__": name})
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, name, module)
        joblib.dump(module.Cleaner(), tmp_path / "model")
    with pytest.raises(sfi.ModelError, match=message):
        load(tmp_path / "model")


def test_another_version_of_scikit_learn_is_reported(linear, tmp_path, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(sklearn.base, "__version__", "1.1.3")
        joblib.dump(linear, tmp_path / "model")
    load(tmp_path / "model")
    assert "pip install scikit-learn==1.1.3" in caplog.text


@pytest.fixture
def only_for_spark(spark, tmp_path):
    """`tmp_path`, under a URI that Hadoop resolves from its own settings and pyarrow cannot."""
    hadoop = spark.sparkContext._jsc.hadoopConfiguration()
    hadoop.set("fs.viewfs.impl.disable.cache", "true")
    hadoop.set("fs.viewfs.mounttable.default.link./models", tmp_path.as_uri())
    yield "viewfs:///models"
    hadoop.unset("fs.viewfs.mounttable.default.link./models")


def test_a_file_loads_from_storage_that_only_spark_reads(linear, tmp_path, only_for_spark):
    joblib.dump(linear, tmp_path / "my model.joblib")
    loaded = sfi.load_model(f"{only_for_spark}/my model.joblib")
    np.testing.assert_array_equal(loaded.coef_, linear.coef_)
    with pytest.raises(sfi.ModelError, match=r"absent.*Check the path"):
        sfi.load_model(f"{only_for_spark}/absent")


@pytest.mark.slow
def test_a_spark_ml_folder_loads_from_there_too(spark, tmp_path, only_for_spark):
    model = pipeline(regression.LinearRegression(), "price").fit(to_spark(spark, HOUSES))
    model.write().save(str(tmp_path / "model"))
    loaded = sfi.load_model(f"{only_for_spark}/model")
    np.testing.assert_array_equal(*(transformed(spark, one, HOUSES) for one in (loaded, model)))

    for file in tmp_path.glob("model/stages/2_*/data/*.parquet"):
        file.unlink()
    with pytest.raises(sfi.ModelError, match=r"Cannot load .*Save it again"):
        sfi.load_model(tmp_path / "model")
