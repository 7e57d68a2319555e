"""Each check of the model catches its fault, and lets ordinary noise pass."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from threadpoolctl import threadpool_limits

import spark_featimp as sfi
from spark_featimp.execution.guards import Guards
from spark_featimp.models.cores import LinearCore, TreeCore
from tests import faults, local
from tests.models.families import FAMILIES, fitted

pytestmark = pytest.mark.filterwarnings("ignore")

RANDOM = np.random.default_rng(0)
X = pd.DataFrame({"a": RANDOM.normal(size=300), "shop": RANDOM.integers(40, size=300) * 1.0})


def guarded(model, rows=X, **options):
    """A predictor, its guards after the checks on the driver, and what a worker must answer."""
    predictor = local.predictor_of(model, rows, feature_cols=list(rows), **options)
    guards = Guards(predictor, len(rows)).tried_on(rows)
    return predictor, guards, guards.reference


def check_shap(model, rows=X, **options):
    predictor, guards, _ = guarded(model, rows)
    options = {"background": rows[-4:]} | options
    result = local.run(model, rows[:30], "shap", options, predictor=predictor)
    response = "prediction" if options.get("model_output") == "probability" else "raw"
    return guards.with_shap_checked(rows[:30], list(result.method.chunks(result.block)), response)


BY_BATCH = {
    "rank": lambda f: f["a"].rank(pct=True),
    "group mean": lambda f: f.groupby("shop")["a"].transform("mean"),
    "standardising": lambda f: (f["a"] - f["a"].mean()) / f["a"].std(),
    "share of the largest": lambda f: f["a"] / f["a"].max(),
    "codes": lambda f: f["shop"].astype("category").cat.codes,
    "lag": lambda f: f["a"].shift(fill_value=0),
    "length": lambda f: f["a"] / len(f),
    "outputs": lambda f: pd.get_dummies(f["a"] > 0, dtype=float),
    "noisy rank": lambda f: f["a"].rank(pct=True) + RANDOM.normal(0, 0.001, len(f)),
    "far from zero": lambda f: 1000 + f["a"].rank(pct=True),
}


@pytest.mark.parametrize("name", BY_BATCH)
def test_a_function_that_depends_on_the_batch_is_refused(name):
    with pytest.raises(sfi.ModelError, match="The model depends on the batch"):
        guarded(BY_BATCH[name])


def test_a_group_mean_is_refused_though_no_two_rows_share_a_group():
    with pytest.raises(sfi.ModelError, match="depends on the batch"):
        guarded(BY_BATCH["group mean"], X.assign(shop=np.arange(300.0)))


def test_filling_one_late_gap_with_the_batchs_mean_is_refused():
    rows = X.assign(a=X["a"].mask(X.index == 250))
    with pytest.raises(sfi.ModelError, match="depends on the batch"):
        guarded(lambda f: f["a"].fillna(f["a"].mean()), rows)


@pytest.mark.parametrize("is_per_column", [False, True])
def test_the_step_that_depends_on_the_batch_is_named(is_per_column):
    """On one column alone, such a step leaves the pipeline its fast path."""
    step = FunctionTransformer(lambda f: f - f.mean(axis=0))
    if is_per_column:
        step = make_column_transformer((step, [0]), remainder="passthrough")
    model = make_pipeline(StandardScaler(), step, Ridge()).fit(X, X["a"])
    with pytest.raises(sfi.ModelError, match=f"step '{type(step).__name__.lower()}'.*the batch"):
        guarded(model)


def test_a_background_shows_a_dependence_on_the_batch_that_one_row_cannot():
    _, guards, _ = guarded(BY_BATCH["rank"], X[:1])
    with pytest.raises(sfi.ModelError, match="depends on the batch"):
        guards.tried_on_background(X)


def in_float32(frame):
    """Rounding that goes by the batch and the call, behind an answer in float64."""
    return frame["a"] * (1 + 1e-6 * RANDOM.normal(size=len(frame)))


RANDOM_BY_DESIGN = {
    "noise": lambda f: f["a"] + RANDOM.normal(size=len(f)),
    "slight noise": lambda f: f["a"] + RANDOM.normal(0, 0.002, len(f)),
    "heavy tails": lambda f: f["a"] + RANDOM.standard_cauchy(len(f)),
    "one draw per call": lambda f: f["a"] + RANDOM.normal(),
    "seed reset in each call": lambda f: f["a"] + np.random.default_rng(1).normal(size=len(f)),
    "coin flips": lambda f: 1.0 * (RANDOM.random(len(f)) < 1 / (1 + np.exp(f["a"]))),
}
STEADY = {
    "float32 noise": in_float32,
    "float16": lambda f: (f["a"] + 100 + 0.03 * (len(f) % 2)).astype(np.float16),
    "NaN for some rows": lambda f: np.log(f["a"]),
    "NaN for mixed rows": lambda f: f["a"].where(f["a"].map(X.set_index("a")["shop"]) == f["shop"]),
    "NaN for all rows": lambda f: f["a"] * np.nan,
    "infinities": lambda f: 1 / f["a"].round(),
    "constant": lambda f: np.zeros(len(f)),
}
RARELY_RANDOM = {"rare jumps": lambda f: f["a"] + 5 * (RANDOM.random(len(f)) < 0.003)}


@pytest.mark.parametrize("name", [*RANDOM_BY_DESIGN, *STEADY, *RARELY_RANDOM])
def test_no_guard_stops_an_ordinary_function(name):
    function = (RANDOM_BY_DESIGN | STEADY | RARELY_RANDOM)[name]
    for _ in range(3):
        predictor, guards, reference = guarded(function)
        reference.check_worker(predictor)
        assert reference.is_confirmed
    assert len(check_shap(function).notes) <= 1
    if name not in RARELY_RANDOM:
        assert ["is random" in note for note in guards.notes] == [True] * (name not in STEADY)


def test_a_seeded_dummy_is_taken_for_random():
    model = DummyClassifier(strategy="stratified", random_state=0).fit(X, X["a"] > 0)
    assert check_shap(model).is_random


def test_ties_that_go_by_the_number_of_threads_stop_nothing():
    rows = pd.DataFrame(RANDOM.integers(2, size=(3000, 16)) * 1.0).add_prefix("x")
    model = KNeighborsRegressor(3).fit(rows, RANDOM.normal(size=3000))
    with threadpool_limits(3):
        predictor, guards, reference = guarded(model, rows.sample(300, random_state=0))
    with threadpool_limits(1):
        is_other = predictor.predict(reference.rows, "prediction") != reference.answers[0]
        reference.check_worker(predictor)
    assert is_other.mean() > 0.1
    assert reference.is_confirmed
    assert not guards.is_random


@pytest.mark.parametrize("name", FAMILIES)
def test_no_guard_stops_a_family_or_costs_it_its_fast_path(name):
    model, rows, _ = fitted(name, "binary")
    guards = guarded(model, rows)[1].tried_on_sample(rows)
    guards.reference.check_worker(guards.predictor)
    assert (guards.predictor.path, guards.notes) == (FAMILIES[name].path, [])


@pytest.mark.parametrize("name", ["noise", "float32 noise", "NaN for some rows"])
def test_a_worker_that_answers_otherwise_is_caught(name):
    predictor, _, reference = guarded((RANDOM_BY_DESIGN | STEADY)[name])
    shift = 100 if name == "noise" else 0.01
    on_worker = replace(predictor, stand_in=lambda *question: predictor.predict(*question) + shift)
    with pytest.raises(sfi.SetupError, match="worker's predictions differ from the driver's"):
        reference.check_worker(on_worker)


def test_a_leaf_that_the_first_rows_never_reach_costs_the_fast_path(monkeypatch):
    model, rows = faults.misread_tree(monkeypatch, 1000)
    predictor = local.predictor_of(model, rows)
    assert predictor.path == "trees"
    sample = rows.sample(frac=1, random_state=0)
    predictor = Guards(predictor, len(rows)).tried_on_sample(sample).predictor
    assert "seeded sample" in predictor.why_not_fast
    answers = predictor.bind(rows).predict(["prediction"])
    assert_allclose(answers["prediction"].ravel(), model.predict(rows))


@pytest.mark.parametrize(
    ("name", "task", "core", "output"),
    [
        ("forest", "regression", TreeCore, "raw"),
        ("xgboost", "multiclass", TreeCore, "raw"),
        ("linear", "binary", LinearCore, "raw"),
        ("forest", "binary", TreeCore, "probability"),
    ],
)
def test_shap_values_that_do_not_add_up_are_caught(monkeypatch, name, task, core, output):
    model, rows, _ = fitted(name, task)
    assert check_shap(model, rows, model_output=output).notes == []
    faults.spoil_shap(monkeypatch, core)
    with pytest.raises(sfi.ModelError, match="Base value plus SHAP values differs"):
        check_shap(model, rows, model_output=output)


def test_a_black_boxs_shap_values_are_checked_too():
    predictor, guards, _ = guarded(function := lambda f: f["a"] * f["shop"])
    result = local.run(function, X[:30], "shap", {"background": X[-4:]}, predictor=predictor)
    (chunk,) = result.method.chunks(result.block)
    chunk.columns["base_value"] += 1
    with pytest.raises(sfi.ModelError, match="for 30 of 30 rows"):
        guards.with_shap_checked(X[:30], [chunk], "raw")


NUMBERS = np.arange(300) % 4 + 1
COLUMNS = {
    "category of numbers": pd.Categorical(NUMBERS),
    "category of booleans": pd.Categorical(NUMBERS > 2),
    "numbers as objects": NUMBERS.astype(object),
    "sparse": pd.arrays.SparseArray(NUMBERS - 1.0, fill_value=0.0),
    "nullable": pd.array(NUMBERS, "Int8"),
    "arrow": pd.array(NUMBERS, "int64[pyarrow]"),
}


@pytest.mark.parametrize("model", [RandomForestRegressor(3), Ridge()], ids=["trees", "linear"])
@pytest.mark.parametrize("name", COLUMNS)
def test_our_own_probes_stop_no_column_that_the_model_takes(model, name):
    rows = X.assign(rooms=COLUMNS[name])
    predictor = local.predictor_of(model.fit(rows, X["a"] + NUMBERS), rows)
    is_unreadable = name == "sparse" and pd.__version__ < "2"  # by the fast path
    assert predictor.why_not_fast is None or is_unreadable
    answers = predictor.bind(predictor.conform(rows)).predict(["prediction"])
    assert_allclose(answers["prediction"].ravel(), model.predict(rows).astype(float))


@pytest.mark.parametrize(
    "values",
    [
        pd.cut(NUMBERS, 2),
        pd.arrays.IntervalArray.from_breaks(np.arange(301)),
        pd.period_range("2020-01", periods=4, freq="M")[NUMBERS - 1],
        pd.Categorical(pd.to_datetime(NUMBERS, unit="D")),
    ],
    ids=["category of intervals", "intervals", "periods", "category of dates"],
)
def test_our_own_probes_stop_no_column_that_a_step_takes(values):
    rows = X.assign(odd=values)
    length = FunctionTransformer(lambda f: f.astype(str).apply(lambda text: text.str.len()))
    steps = make_column_transformer((length, ["odd"]), remainder="passthrough")
    model = make_pipeline(steps, Ridge()).fit(rows, X["a"])
    assert local.predictor_of(model, rows).path == "linear"
