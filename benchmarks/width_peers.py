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
from benchmarks.measure import ONCE, SCIKIT_LEARN_ROWS, require_equal
from benchmarks.one_core import shap_peers

N_REPEATS, GRID_POINTS = 5, 20


def time_on_rows(work, rows, n_rows):
    """Time a peer on `rows`, scaling from a sample of at least `n_rows` if that saves time.

    The sample grows until the peer's cost per row stands well clear of its fixed cost.
    """

    def on_first(count):
        work(rows[:count])

    few = max(n_rows // 100, 8)
    if n_rows < len(rows):
        fixed = ONCE.time(partial(on_first, few), partial(on_first, few)).seconds
        while n_rows < len(rows) and ONCE.time(partial(on_first, n_rows)).seconds < 1 + 2 * fixed:
            n_rows *= 2
    return ONCE.time_peer(on_first, len(rows), (few, n_rows))


def predict_loop(bench, case, model, rows, path, n_predictions):
    """Time a loop that predicts all rows so many times, from loops of one and of four steps."""
    X = rows.iloc[: len(rows) // recipes.CORES, :-2]

    def loop(n_steps):
        if case.is_spark_ml:
            bench.evaluate_in_loop(model, path, n_steps)
        else:
            for _ in range(n_steps):
                model.predict(X)

    loop(1)
    return "a predict loop", ONCE.time_peer(loop, n_predictions, (1, 4), "steps")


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
def time_shap(case, model, name, peer, X):
    """Return the fastest peer's name and time. On deep trees, all that take the model race."""
    peers = {name: peer}
    if case.is_deep:
        known = shap_peers(model)
        peers |= {other: known[other] for other in ("woodelf", "shapiq") if other in known}
    if "shapiq" in peers:
        require_equal(peers["shapiq"](X[:20]), peer(X[:20]))
    X = X[: len(X) // recipes.CORES]
    # woodelf and CatBoost first build tables, which only many rows repay.
    fewest = {"shap": 32, "shapiq": 256, "CatBoost": 100_000, "woodelf": len(X)}
    times = {name: time_on_rows(peer, X, fewest[name]) for name, peer in peers.items()}
    return min(times.items(), key=lambda item: item[1].seconds)


@threadpool_limits.wrap(limits=1)
def time_permutation(bench, case, model, rows, path):
    X, y = rows.iloc[:, :-2], rows["label"]
    if case.is_spark_ml or case.n_features > 100:
        return predict_loop(bench, case, model, rows, path, case.n_features * N_REPEATS)

    def work(part):
        recipes.scikit_learn_permutation(model, part, y[: len(part)], N_REPEATS)

    return "scikit-learn", time_on_rows(work, X, SCIKIT_LEARN_ROWS)


@threadpool_limits.wrap(limits=1)
def time_pdp(bench, case, model, rows, path):
    X = rows.iloc[:, :-2]
    if case.is_spark_ml:
        return predict_loop(bench, case, model, rows, path, case.n_features * GRID_POINTS)
    if case.suits_woodelf:
        X = X[: len(X) // recipes.CORES]
        return "woodelf", ONCE.time(lambda: woodelf_pdp(model, X, k=GRID_POINTS, verbose=False))
    work = partial(recipes.scikit_learn_pdp, model)
    return "scikit-learn", time_on_rows(work, X, SCIKIT_LEARN_ROWS)
