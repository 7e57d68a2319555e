"""The fastest existing tool for each case of the width benchmark.

Peers work from memory, so none pays for Spark or for files. A one-core peer is timed on one core's
share of the rows, as if the cores worked side by side at no cost.
"""

from functools import partial

import numpy as np
import pandas as pd
import shap
from catboost import CatBoostRegressor, Pool
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import Pipeline
from threadpoolctl import threadpool_limits
from woodelf.pdp import woodelf_pdp

from benchmarks import recipes
from benchmarks.measure import ONCE
from benchmarks.one_core import shap_peers

N_REPEATS, GRID_POINTS = 5, 20


def scaled_seconds(work, rows, start):
    """For all of `rows`, from as many as it takes for the fixed costs not to matter."""
    if start < len(rows):
        work(rows[: min(start, 32)])
    while (seconds := ONCE.seconds(partial(work, rows[:start]))) < 1.5 and start < len(rows):
        start *= 4 if seconds < 0.6 else 2
    return seconds * len(rows) / min(start, len(rows))


def shap_peer_of(case, model, background):
    """Its name, and a function from rows to their SHAP values."""
    if case.is_spark_ml:
        explainer = shap.TreeExplainer(model.stages[-1])
        return "shap", partial(explainer.shap_values, check_additivity=False)
    if isinstance(model, Ridge):
        return "shap", shap.LinearExplainer(model, background).shap_values
    if isinstance(model, MLPRegressor):  # at its default budget
        explainer = shap.PermutationExplainer(model.predict, background, seed=0)
        return "shap", lambda X: explainer(X, silent=True).values
    if isinstance(model, Pipeline):
        return "woodelf", partial(_on_encoded, model)
    if isinstance(model, CatBoostRegressor):  # woodelf's values are NaN for it
        options = {"type": "ShapValues", "shap_mode": "UsePreCalc", "thread_count": 1}
        return "CatBoost", lambda X: model.get_feature_importance(Pool(X), **options)[:, :-1]
    name = "woodelf" if case.suits_woodelf else "shap"
    return name, shap_peers(model)[name]


def _on_encoded(pipeline, X):
    values = shap_peers(pipeline[-1])["woodelf"](pd.DataFrame(pipeline[0].transform(X)))
    levels, others = np.split(np.asarray(values), [1 - X.shape[1]], axis=1)
    return np.column_stack([levels.sum(axis=1), others])


@threadpool_limits.wrap(limits=1)
def shap_seconds(name, peer, X):
    X = X[: len(X) // recipes.CORES]
    # woodelf and CatBoost first build tables, which only many rows repay.
    starts = {"shap": 32, "CatBoost": 100_000, "woodelf": len(X)}
    return name, scaled_seconds(peer, X, starts[name])


@threadpool_limits.wrap(limits=1)
def permutation_seconds(case, model, rows, one_prediction):
    X, y = rows.iloc[:, :-2], rows["label"]
    if case.is_spark_ml or case.n_features > 100:
        return "a predict loop", one_prediction() * case.n_features * N_REPEATS

    def work(part):
        recipes.scikit_learn_permutation(model, part, y[: len(part)], N_REPEATS)

    return "scikit-learn", scaled_seconds(work, X, 10_000)


@threadpool_limits.wrap(limits=1)
def pdp_seconds(case, model, rows, one_prediction):
    X = rows.iloc[:, :-2]
    if case.is_spark_ml:
        return "a predict loop", one_prediction() * case.n_features * GRID_POINTS
    if case.suits_woodelf:
        X = X[: len(X) // recipes.CORES]
        return "woodelf", ONCE.seconds(lambda: woodelf_pdp(model, X, k=GRID_POINTS, verbose=False))
    return "scikit-learn", scaled_seconds(partial(recipes.scikit_learn_pdp, model), X, 8_000)
