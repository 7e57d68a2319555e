"""Stored runs that all tests draw from. Each comes with its model and data, for the oracles."""

from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import spark_featimp as sfi
from tests.plots.data import (
    HANGUL,
    LONG,
    MATH,
    MEASURES,
    QUOTES,
    SCRIPT,
    hostile_frame,
    house_frame,
    patient_frame,
)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def stored(folders, model, frame, features, label, **options):
    live = sfi.explain(model, frame, label, output=folders.mktemp("runs"), **options)
    return SimpleNamespace(
        result=sfi.load_results(live.path), live=live, model=model, frame=frame, X=frame[features]
    )


def all_methods(features, pair):
    names = ["impurity", "permutation", "ale", "interaction_strength", "shap"]
    return dict.fromkeys(names) | {"dependence": {"features": [*features, pair]}}


@pytest.fixture(scope="session")
def houses(spark, tmp_path_factory):
    """A regression."""
    train, frame = house_frame(1_300)[:1_000], house_frame(1_300)[1_000:].reset_index(drop=True)
    features = ["size", "rooms", "age", "noise"]
    model = RandomForestRegressor(8, max_depth=6, random_state=0).fit(train[features], train.price)
    methods = all_methods(features, ("size", "rooms")) | {
        "permutation": {"scoring": ["neg_root_mean_squared_error", "r2"]},
        "drop_column": {"train_data": train},
    }
    run = stored(tmp_path_factory, model, frame, features, "price", methods=methods, by="town")
    run.train = train
    return run


@pytest.fixture(scope="session")
def hostile(spark, tmp_path_factory):
    """A three-class pipeline, with hostile names and values."""
    frame, features = hostile_frame(400), [MATH, HANGUL, SCRIPT, LONG, QUOTES]
    encoder = make_column_transformer(
        (OneHotEncoder(sparse_output=False), [SCRIPT, LONG]),
        remainder=SimpleImputer(strategy="constant", fill_value=-1),
    )
    forest = RandomForestClassifier(6, max_depth=5, max_features=0.4, random_state=0)
    model = make_pipeline(encoder, forest).fit(frame[features], frame["label"])
    methods = all_methods(features, (MATH, SCRIPT)) | {"shap_interactions": None}
    methods["interaction_strength"] = {"features": [MATH, HANGUL, SCRIPT]}
    options = {"methods": methods, "by": "site", "id_col": "id"}
    return stored(tmp_path_factory, model, frame, features, "label", **options)


@pytest.fixture(scope="session")
def churn(spark, tmp_path_factory):
    """A binary classifier, on more rows than the stored sample holds."""
    rng = np.random.default_rng(2)
    frame = pd.DataFrame(rng.normal(size=(10_200, 3)), columns=["calls", "fee", "years"])
    frame["left"] = (frame @ [2, 1, -0.5] + rng.logistic(size=len(frame)) > 1).astype(int)
    features = ["calls", "fee", "years"]
    model = LogisticRegression().fit(frame[features], frame["left"])
    methods = {"shap": {"background": frame[:50]}, "dependence": {"ice_rows": 0}}
    return stored(tmp_path_factory, model, frame, features, "left", methods=methods)


@pytest.fixture(scope="session")
def patients(spark, tmp_path_factory):
    """Three classes, with ids as a feature, as categories, as a segment and in an option."""
    frame, features = patient_frame(300), [*MEASURES, "number", "surname"]
    encoder = make_column_transformer(
        (OneHotEncoder(sparse_output=False), ["surname"]), remainder=SimpleImputer()
    )
    forest = RandomForestClassifier(6, max_depth=7, max_features=None, random_state=0)
    model = make_pipeline(encoder, forest).fit(frame[features], frame["outcome"])
    pairs = [("weight", "pulse"), ("sugar", "surname"), ("dose", "number")]
    methods = {
        "permutation": {"n_repeats": 1},
        "dependence": {"features": [*features, *pairs], "grid_resolution": 6},
        "ale": None,
        "shap": {"background": frame[:10]},
    }
    options = {"by": "ward", "id_col": "number", "dtypes": {"surname": [*frame.surname.unique()]}}
    return stored(tmp_path_factory, model, frame, features, "outcome", methods=methods, **options)
