"""What workers can do when a large model stays on the driver."""

import pickle
import tracemalloc
from dataclasses import replace

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, KBinsDiscretizer, StandardScaler

import spark_featimp as sfi
from spark_featimp import limits
from spark_featimp.models.fingerprints import fingerprint_of
from spark_featimp.trees.flatten import packed_bytes
from tests import local

X = pd.DataFrame(np.random.default_rng(0).normal(size=(2_000, 3)), columns=[*"abc"])
Y = X["a"] + X["b"] * X["c"]


@pytest.fixture(autouse=True)
def every_model_is_large(monkeypatch):
    monkeypatch.setattr(limits, "SPARE_MODEL_BYTES", 0)


def on_a_worker(model):
    predictor = local.predictor_of(model, X)
    assert predictor.model_stays_on_driver
    return pickle.loads(
        cloudpickle.dumps(predictor.with_model(predictor.serialized.fetched_by(None)))
    )


def forest():
    return RandomForestRegressor(3, random_state=0)


def binned_in_front():
    """Its first step rejects a missing `a`, and lets a missing `b` through."""
    bins = KBinsDiscretizer(encode="ordinal", strategy="uniform", subsample=None)
    return make_pipeline(make_column_transformer((bins, ["a"]), remainder="passthrough"), forest())


MODELS = {
    "forest": forest,
    "boosting": lambda: GradientBoostingRegressor(n_estimators=3),
    "scaled": lambda: make_pipeline(StandardScaler(), forest()),
    "binned": binned_in_front,
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", MODELS)
def test_a_worker_without_the_model_accepts_and_rejects_what_the_model_does(name):
    model = MODELS[name]().fit(X, Y)
    predictor = on_a_worker(model)
    for column in "ab":
        for value in [0.5, np.nan, np.inf, -np.inf, 1e300]:
            rows = X[:20].copy()
            rows.loc[7, column] = value
            try:
                expected = model.predict(rows)
            except ValueError as own:
                with pytest.raises(sfi.ModelError) as caught:
                    predictor.predict(rows, "prediction")
                assert str(own).splitlines()[0] in str(caught.value)
            else:
                assert_allclose(predictor.predict(rows, "prediction")[:, 0], expected)


def test_a_rejected_value_is_traced_to_its_column():
    with pytest.raises(sfi.ModelError, match="infinite values in 'b'"):
        on_a_worker(forest().fit(X, Y)).predict(X.assign(b=np.inf), "prediction")


def test_a_worker_that_asks_for_the_absent_model_is_told_why():
    with pytest.raises(sfi.ModelError, match="stays on the driver"):
        on_a_worker(forest().fit(X, Y)).serialized.predict(X, "prediction")


@pytest.mark.parametrize("model", [KNeighborsRegressor(), LinearRegression()])
def test_a_model_goes_along_if_only_it_can_answer_or_judge(model):
    assert not local.predictor_of(model.fit(X, Y), X).model_stays_on_driver


@pytest.mark.parametrize("n_classes", [0, 2, 5])
def test_the_size_of_the_trees_is_foretold_from_above(n_classes):
    model = RandomForestClassifier(5, random_state=0) if n_classes else forest()
    model.fit(X, np.arange(len(X)) % n_classes if n_classes else Y)
    predictor = local.predictor_of(model, X)
    size = len(pickle.dumps(predictor.ensemble))
    assert size - 2_000 < packed_bytes(predictor.model.structure(X).trees) < 1.2 * size
    assert size < len(pickle.dumps(model)) / 2.5


def test_the_limit_is_on_the_trees_and_not_on_the_pickle(monkeypatch):
    model = forest().fit(X, Y)
    size = len(pickle.dumps(model))
    monkeypatch.setattr(limits, "MODEL_BYTES", replace(limits.MODEL_BYTES, most=size // 2))
    assert local.predictor_of(model, X).path == "trees"


def test_trees_past_the_limit_are_refused_before_they_are_flattened():
    model = RandomForestRegressor(1).fit(
        rows := np.random.default_rng(0).random((60_000, 1)), rows[:, 0]
    )
    model.estimators_ *= 1_000
    frame = pd.DataFrame(rows[:10], columns=["a"])
    tracemalloc.start()
    try:
        with pytest.raises(sfi.LimitError, match="bytes of model"):
            local.predictor_of(model, frame, feature_cols=["a"])
        assert tracemalloc.get_traced_memory()[1] < 100_000_000
    finally:
        tracemalloc.stop()


def test_a_fingerprint_holds_no_copy_of_the_forest():
    model = RandomForestRegressor(20).fit(X, Y)
    size = len(pickle.dumps(model))
    tracemalloc.start()
    try:
        fingerprint_of(model)
        assert tracemalloc.get_traced_memory()[1] < size / 3
    finally:
        tracemalloc.stop()


def test_a_model_that_only_cloudpickle_takes_has_a_fingerprint_at_any_size(monkeypatch):
    models = [make_pipeline(FunctionTransformer(lambda x: x), forest()).fit(X, y) for y in (Y, -Y)]
    first, second = (local.predictor_of(model, X) for model in models)
    monkeypatch.setattr(limits, "MODEL_BYTES", replace(limits.MODEL_BYTES, most=1))
    assert first.fingerprint() == first.fingerprint() != second.fingerprint()
