"""Just past each limit, the refusal names it, within a cap on memory and time."""

import resource
import time
from contextlib import contextmanager

import numpy as np
import pandas as pd
import psutil
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import make_scorer

import spark_featimp as sfi
from spark_featimp import limits
from tests.conftest import ROOT

LIMITS = {name: one for name, one in vars(limits).items() if isinstance(one, limits.Limit)}
SLOW = {"MODEL_BYTES", "TRAINING_CELLS", "POOLED_PREDICTIONS", "BACKGROUND_CELLS"}


def linear(n_columns=2, n_rows=4):
    values = np.random.default_rng(0).random((max(n_rows, 4), n_columns), np.float32)
    X = pd.DataFrame(values).add_prefix("x")
    return LinearRegression().fit(X[:4], X["x0"][:4]), X.assign(y=X["x0"])


def in_spark(spark, n_rows, names):
    return spark.range(n_rows).selectExpr("id", *(f"float(id) AS {name}" for name in names))


class Heavy:
    feature_names_in_ = ("x0",)

    def __init__(self, n_bytes):
        self.weights = bytes(n_bytes)

    def predict(self, X):
        return X["x0"]


def too_many_result_rows(spark, n):
    model, data = linear(n // limits.REPEATS.most + 1)
    sfi.permutation_importance(model, data, "y", n_repeats=limits.REPEATS.most)


def too_many_background_cells(spark, n):
    model, data = linear(201)
    sfi.shap_values(model, data, background=in_spark(spark, n // 201 + 1, data))


def too_many_training_cells(spark, n):
    model, data = linear(9)
    sfi.drop_column_importance(model, in_spark(spark, n // 10 + 1, data), data, "y", id_col="x0")


def too_many_pooled_predictions(spark, n):
    model, data = linear()
    scorer = make_scorer(lambda y, predicted: np.ptp(y - predicted))
    sfi.permutation_importance(model, in_spark(spark, n, data), "y", scoring=scorer, id_col="id")


def too_many_segments(spark, n):
    model, data = linear(n_rows=n)
    sfi.shap_values(model, data.assign(shop=range(n)), by="shop")


def too_many_pairs(spark, n):
    model, data = linear(101)
    pairs = [(f"x{i}", f"x{j}") for i in range(101) for j in range(i)]
    sfi.partial_dependence(model, data, pairs[:n])


PAST = {
    "FEATURES": lambda _, n: sfi.shap_values(*linear(n)),
    "CLASSES": lambda _, n: sfi.shap_values(
        lambda X: np.ones((len(X), n)), linear()[1], feature_cols=["x0"]
    ),
    "MODEL_BYTES": lambda _, n: sfi.partial_dependence(Heavy(n), linear()[1]),
    "GRID_POINTS": lambda _, n: sfi.partial_dependence(*linear(), grid_resolution=n),
    "ICE_ROWS": lambda _, n: sfi.partial_dependence(*linear(), ice_rows=n),
    "REPEATS": lambda _, n: sfi.permutation_importance(*linear(), "y", n_repeats=n),
    "BACKGROUND_ROWS": lambda _, n: sfi.shap_values(*linear(), background=linear(n_rows=n)[1]),
    "BACKGROUND_CELLS": too_many_background_cells,
    "SEGMENTS": too_many_segments,
    "PAIRS": too_many_pairs,
    "INTERACTION_FEATURES": lambda _, n: sfi.shap_interactions(*linear(n)),
    "RESULT_CELLS": too_many_result_rows,
    "TRAINING_CELLS": too_many_training_cells,
    "POOLED_PREDICTIONS": too_many_pooled_predictions,
}


@contextmanager
def capped(more_bytes, seconds):
    before, start = resource.getrlimit(resource.RLIMIT_AS), time.monotonic()
    most = psutil.Process().memory_info().vms + more_bytes
    resource.setrlimit(resource.RLIMIT_AS, (most, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
    assert time.monotonic() - start < seconds


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in LIMITS]
)
def test_just_past_a_limit(spark, name):
    limit = LIMITS[name]
    more_bytes = 2**30 + (3 * limit.most if name == "MODEL_BYTES" else 0)
    with capped(more_bytes, 120), pytest.raises(sfi.LimitError) as caught:
        PAST[name](spark, limit.most + 1)
    assert f"limit of {limit.most:,}" in str(caught.value)
    assert limit.what in str(caught.value)
    assert limit.remedy in str(caught.value)


@pytest.mark.parametrize("name", LIMITS)
def test_a_limit_allows_its_own_value_and_is_documented(name):
    limit = LIMITS[name]
    limit.check(limit.most)
    assert f"| {limit.what} | {limit.most:,} |" in (ROOT / "docs" / "limits.md").read_text()
