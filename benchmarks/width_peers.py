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
from benchmarks.measure import ONCE, SCIKIT_LEARN_ROWS
from benchmarks.one_core import shap_peers

N_REPEATS, GRID_POINTS = 5, 20


def peer_seconds(work, rows, fewest):
    """Return the seconds for all of `rows`, from two sizes of which the first takes a second."""
    if fewest < len(rows):
        work(rows[:32])
    while 2 * fewest < len(rows) and ONCE.seconds(partial(work, rows[:fewest])) < 1:
        fewest *= 2
    return ONCE.peer_seconds(lambda n: work(rows[:n]), len(rows), fewest)[0]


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
def shap_seconds(case, model, name, peer, X):
    """Return the faster peer's name and seconds. On deep trees woodelf races the exact peer."""
    peers = {name: peer} | ({"woodelf": shap_peers(model)["woodelf"]} if case.is_deep else {})
    X = X[: len(X) // recipes.CORES]
    # woodelf and CatBoost first build tables, which only many rows repay.
    fewest = {"shap": 32, "CatBoost": 100_000, "woodelf": len(X)}
    times = {name: peer_seconds(peer, X, fewest[name]) for name, peer in peers.items()}
    return min(times.items(), key=lambda item: item[1])


@threadpool_limits.wrap(limits=1)
def permutation_seconds(case, model, rows, one_prediction):
    X, y = rows.iloc[:, :-2], rows["label"]
    if case.is_spark_ml or case.n_features > 100:
        return "a predict loop", one_prediction() * case.n_features * N_REPEATS

    def work(part):
        recipes.scikit_learn_permutation(model, part, y[: len(part)], N_REPEATS)

    return "scikit-learn", peer_seconds(work, X, SCIKIT_LEARN_ROWS)


@threadpool_limits.wrap(limits=1)
def pdp_seconds(case, model, rows, one_prediction):
    X = rows.iloc[:, :-2]
    if case.is_spark_ml:
        return "a predict loop", one_prediction() * case.n_features * GRID_POINTS
    if case.suits_woodelf:
        X = X[: len(X) // recipes.CORES]
        return "woodelf", ONCE.seconds(lambda: woodelf_pdp(model, X, k=GRID_POINTS, verbose=False))
    work = partial(recipes.scikit_learn_pdp, model)
    return "scikit-learn", peer_seconds(work, X, SCIKIT_LEARN_ROWS)
