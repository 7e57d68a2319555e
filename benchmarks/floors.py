"""SHAP and `explain` on wide tables, in floors: what they cost beside Spark's own share."""

from functools import partial
from typing import NamedTuple

import numpy as np
import shap
from lightgbm import LGBMRegressor
from sklearn.base import clone
from sklearn.linear_model import ElasticNet, Ridge

import spark_featimp as sfi
from benchmarks.measure import Multiple, require_equal
from benchmarks.on_spark import our_explain, our_shap, stored_shap, warm_up_rows
from benchmarks.workloads import boosted, generated

_TRAIN_ROWS, _COMPARED_ROWS = 8_000, 200


class Shape(NamedTuple):
    """A table, the models that are timed on it, and the limit and the aim of each method."""

    n_rows: int
    n_features: int
    models: dict
    shap_bars: tuple
    explain_bars: tuple


_LONG_BARS, _WIDE_BARS = [(0.9, 0.5), (2, 1.4)], [(0.5, 0.3), (1.2, 0.7)]
_XGBOOST = {"XGBoost of 100 trees": boosted()}
_LIGHTGBM = {
    "LightGBM of 120 trees": LGBMRegressor(n_estimators=120, max_bin=63, n_jobs=1, verbose=-1)
}
TUNED_ON = [
    Shape(400_000, 100, _XGBOOST | {"ridge": Ridge()}, *_LONG_BARS),
    Shape(20_000, 1_000, _XGBOOST, *_WIDE_BARS),
]
HELD_OUT = [
    Shape(300_000, 120, _LIGHTGBM | {"elastic net": ElasticNet(alpha=0.01)}, *_LONG_BARS),
    Shape(25_000, 800, _LIGHTGBM, *_WIDE_BARS),
]


def compare_shap(run, model, X):
    """Require a run's stored SHAP values of the first rows to equal shap's, or a linear model's."""
    X = X[:_COMPARED_ROWS]
    ours = stored_shap(run, len(X))
    if hasattr(model, "coef_"):  # differences between rows do not depend on the background
        require_equal(np.diff(ours, axis=0), np.diff(X, axis=0) * model.coef_)
    else:
        require_equal(ours, shap.TreeExplainer(model).shap_values(X))


def compare_explain(run, model, X):
    """Require a run's SHAP values, and one point of its partial dependence, to be right."""
    compare_shap(run, model, X)
    point = sfi.load_results(run).dependence.table.query("feature == 'x0'").iloc[0]
    require_equal(point["mean"], model.predict(X.assign(x0=point["value"])).mean())


def run_shape(bench, effort, shape):
    rows = generated(effort.rows(shape.n_rows), shape.n_features)
    train = generated(effort.rows(_TRAIN_ROWS), shape.n_features, seed=1)
    few = warm_up_rows(rows)
    path, few_path = bench.save(rows), bench.save(few, "few")
    floor = effort.time(partial(bench.floor, path), partial(bench.floor, few_path))
    for model_name, estimator in shape.models.items():
        model = clone(estimator).fit(train.iloc[:, :-2], train["label"])
        for name, method, compare, bars in [
            ("SHAP", our_shap, compare_shap, shape.shap_bars),
            ("`explain`", our_explain, compare_explain, shape.explain_bars),
        ]:
            compare(method(bench, model, few_path), model, few.iloc[:, :-2])
            work = f"{name}, {len(rows):,} x {shape.n_features:,}, {model_name}"
            yield Multiple(work, effort.time(partial(method, bench, model, path)), floor, *bars)


def run(shapes, bench, effort):
    for shape in shapes:
        yield from run_shape(bench, effort, shape)
